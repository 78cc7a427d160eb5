"""The README's commands run, the examples load, and the reference leaves no key out."""

import re
import tomllib

import pytest

from positions_pipeline.checks import CHECKS
from positions_pipeline.config import load_settings
from positions_pipeline.settings import Monitor, Settings
from positions_pipeline.settings.feeds import Feed
from positions_pipeline_tests.support.project import MON, ROOT, TOOLS, TUE, WED, Project, book

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    (project.folder / ".venv/bin").mkdir(parents=True)
    (project.folder / ".venv/bin/activate").write_text(f"PATH={TOOLS}:$PATH")
    commands = "".join(blocks("sh", ROOT / "README.md")).replace("make demo", "positions demo")
    output = run_in_shell(project, re.sub(r"^(make test|positions ui).*", "", commands, flags=re.M))
    for said in (
        "refused by not_empty",
        "cut short, so the day is partial",
        "Suspects: ",
        "17 rows",
        "RUN_SUCCESS",
    ):
        assert said in output
    board = (project.folder / "positions-demo/report.html").read_text(encoding="utf-8")
    assert "<h1>10 trading days need attention</h1>" in board


@pytest.mark.slow
def test_the_first_run_can_be_followed(project):
    page = ROOT / "docs/first-run.md"
    project.file.write_text(blocks("toml", page)[0])
    for day, price in (("20240307", 100), ("20240308", 101)):
        project.write(f"holdings-{day}.csv", f"Symbol,Shares,Value / A,1,{price}")
        project.write(f"index-{day}.csv", f"Ticker,Price,Weight / A,{price},60 / B,5,40")
    assert "Wrote 1 periods" in run_in_shell(project, "".join(blocks("sh", page)))


@pytest.mark.parametrize("example", blocks("toml"), ids=lambda example: example.split()[0])
def test_every_configuration_example_loads(tmp_path, monkeypatch, example):
    for name in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(name, "xoxb-1234-abcd")  # Slack insists on this shape
    keys = tomllib.loads(example)
    settings = load_settings(Project(tmp_path, **{"end": "2030-01-01", **keys}).file)
    assert settings.model_fields_set >= keys.keys()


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
        "preset_columns",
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
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page, target)
