"""Every example in the manual runs and prints what it shows, and no key is left out."""

import re
import shlex
import shutil
import tomllib

import pytest

from positions_pipeline.checks import CHECKS
from positions_pipeline.config import load_settings
from positions_pipeline.settings import Settings
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.sections import Monitor
from positions_pipeline_tests.support.no_event_log import install_command
from positions_pipeline_tests.support.project import MON, ROOT, TUE, WED, Project, book

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block, with the name of the file that it shows if that stands above it.
BLOCK = re.compile(r"(?:^`([\w.-]+)`\n\n)?^```(\w+)\n(.*?)^```", re.S | re.M)
# The events that a page tells of in words, by the command that it shows next.
EDITS_BEFORE = {
    ("checks", "positions rerun"): ("trades-20240308.csv", "Bought,BBB,50,2010\n", ""),
    ("firm", "positions rerun"): ("holdings-20240308.csv", "6120", "6121"),
    ("runbook", "positions status"): ("holdings-20240308.csv", "6120", "6121"),
}
# These examples need more than the first run's pipeline, and have tests of their own.
TESTED_ELSEWHERE = {"architecture", "deployment", "first-run", "reading"}


def blocks(language, *pages):
    texts = (page.read_text(encoding="utf-8") for page in pages or PAGES)
    return [
        block for text in texts for block in re.findall(rf"```{language}\n(.*?)```", text, re.S)
    ]


def run_in_shell(project, commands):
    process = project.start("bash", "-e", "-c", commands)
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return output


@pytest.mark.slow
def test_the_readmes_commands_run(project):
    """But for `make`'s set-up, which CI does itself, and the UI, which has a test of its own."""
    tools = install_command(project.folder / ".venv/bin")
    (tools / "activate").write_text(f"PATH={tools}:$PATH")
    commands = "".join(blocks("sh", ROOT / "README.md"))
    commands = commands.replace("make demo", ".venv/bin/positions demo")
    output = run_in_shell(project, re.sub(r"^(make test|positions ui).*", "", commands, flags=re.M))
    for said in (
        "refused by not_empty",
        "cut short, so the day is partial",
        "Suspects: ",
        "does not roll forward",
        "US_EQUITY against",
        "RUN_SUCCESS",
    ):
        assert said in output
    board = (project.folder / "positions-demo/report.html").read_text(encoding="utf-8")
    assert "<h1>11 trading days need attention</h1>" in board


def run_console(project, block):
    """Runs each `$` line. The lines under it must be printed, with `...` for any text."""
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
        printed = " ".join(project.start("bash", "-c", command).communicate()[0].split())
        for line in shown.splitlines():
            parts = (re.escape(part) for part in " ".join(line.split()).split("..."))
            assert re.search(".*".join(parts), printed), (command, line, printed)


def follow(project, page):
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    for name, language, block in BLOCK.findall(text):
        if edit := EDITS_BEFORE.get((page, " ".join(block.split()[1:3]))):
            file = project.folder / edit[0]
            file.write_text(file.read_text().replace(*edit[1:]))
        if language == "csv":
            (project.folder / name).write_text(block)
        elif language == "toml" and page == "first-run":
            project.file.write_text(project.file.read_text() + block)
        elif language == "sh":
            run_in_shell(project, block)
        elif language == "console":
            run_console(project, block)
        elif language == "python":
            run_in_shell(project, f"python -c {shlex.quote(block)}")


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The folder in which the first run was followed, and a copy of it as it then was."""
    project = Project(tmp_path_factory.mktemp("first-run"))
    project.file.write_text("")
    follow(project, "first-run")
    return project, shutil.copytree(project.folder, tmp_path_factory.mktemp("kept") / "copy")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        page.stem
        for page in PAGES[2:]
        if page.stem not in TESTED_ELSEWHERE and blocks("(?:sh|console|python)", page)
    ],
)
def test_each_pages_examples_run_on_the_pipeline_of_the_first_run(first_run, page):
    project, kept = first_run
    shutil.rmtree(project.folder)
    shutil.copytree(kept, project.folder)
    follow(project, page)


@pytest.mark.parametrize("example", blocks("toml"), ids=lambda example: example.split()[0])
def test_every_configuration_example_loads(tmp_path, monkeypatch, example):
    for name in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(name, "xoxb-1234-abcd")  # Slack insists on this shape
    keys = tomllib.loads(example)
    settings = load_settings(Project(tmp_path, **{"end": "2030-01-01", **keys}).file)
    assert settings.model_fields_set >= keys.keys()


@pytest.mark.slow
def test_the_documented_queries_find_what_they_say(project, server):
    project.configure(timing="open", end=WED, positions={"may_be_empty": True})
    project.configure(constituents={"source": server.url, "backoff_seconds": 0})
    server.answer_in_turn((503, ""), (200, "ticker,weight\nS1,1"))
    for day, file in ((MON, book(20)), (MON, book(21)), (TUE, "")):
        project.deliver(day, file)
        project("run", day)
    never, empty, retried, durations, restated = map(
        project.sql, blocks("sql", ROOT / "docs/history.md")
    )
    assert [row["logical_period"] for row in never] == [WED] * 5
    assert {row["logical_period"] for row in empty} == {TUE}
    assert retried == [{"task": "fetch_constituents", "retries": 1}]
    assert [row["seconds"] > 0 for row in durations] == [True] * 5
    assert restated == [{"earliest_day": MON}]


def test_the_other_pages_queries_run(project):
    for query in blocks("sql", ROOT / "docs/numbers.md", ROOT / "docs/firm.md"):
        assert project.sql(query) == []


def test_every_key_and_check_is_documented():
    keys = {*Settings.model_fields, *Feed.model_fields, *Monitor.model_fields} - {
        "file",
        "is_store_named",
        "preset_columns",
        "needed_by_holdings",
        "kind",
    }
    configuration, checks = (
        "".join((ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in names)
        for names in (("configuration", "sources", "reading", "alerts"), ("checks",))
    )
    assert not [key for key in keys if f"`{key}`" not in configuration]
    for name, (check, *_) in CHECKS.items():
        (row,) = re.findall(rf"^\| `{name}` .*", checks, re.M)
        assert all(
            f"`{key}` {'' if default is None else str(default).lower()}" in row
            for key, default in check.limits.items()
        )


def test_every_link_leads_somewhere():
    for page in PAGES:
        links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
        for target, anchor in links:
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert not anchor or anchor in slugs, (page, target, anchor)
