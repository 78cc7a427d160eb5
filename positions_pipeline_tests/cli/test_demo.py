import datetime as dt
import hashlib
import shlex
from pathlib import Path

import pytest

from positions_pipeline.config import load_settings
from positions_pipeline.defs.instance import Ran
from positions_pipeline.demo.folder import is_untouched_demo, write_demo
from positions_pipeline.demo.ledger import keep_books, security
from positions_pipeline.demo.market import made_up_file
from positions_pipeline.store.calendars import load_calendar


def four_weeks(project, first):
    project.configure(start=first, end="2030-01-01")
    return load_calendar(load_settings(project.file)).between()[:20]


@pytest.mark.slow
def test_the_demo_replaces_an_earlier_one_and_its_next_steps_publish_every_day(
    project,
):
    folder = project.folder / "my demo"
    write_demo(folder, four_weeks(project, "2024-03-04"))

    said = project("demo", folder).stdout
    assert not (folder / "feeds/new_york-2024-03-08.csv").exists()
    assert said.count("so the day is partial") == 5
    for cause in ("Suspects: PEHA", "times its last price. At stake", "a missing purchase"):
        assert cause in said
    assert "cash_basis" not in said  # the demo's custodian has that key already
    for page in ("attribution.html", "returns.html"):
        assert "<h1>BALANCED" in (folder / page).read_text(encoding="utf-8")

    for line in said.partition("fix the rest:")[2].strip().splitlines():
        program, *words = shlex.split(line)
        if program == "export" and words[0].startswith("POSITIONS_CONFIG="):
            project.file = Path(words[0].partition("=")[2])
        elif program == "cp":
            assert project.start("bash", "-c", line).wait() == 0
        elif program == "positions" and words != ["ui"]:
            project(*words, expect=3 if words[0] == "status" else 0)
    settings = load_settings(project.file)
    first, *states = project.states(settings.start, settings.end)
    assert (first, set(states)) == ("skipped", {"published"})
    assert "<h1>Everything due is published</h1>" in (folder / "report.html").read_text(
        encoding="utf-8"
    )
    query = "select kind, count(gap_bp) as n, max(abs(gap_bp)) as bp from reconciliation"
    benchmark, portfolios = project.sql(f"{query} group by all order by kind")
    assert (benchmark["n"], portfolios["n"]) == (len(states), 4 * len(states))
    assert benchmark["bp"] < 0.01
    assert portfolios["bp"] < 5  # fees, and trades away from the close


def test_the_demo_says_so_if_a_planted_fault_is_not_caught(project, monkeypatch):
    monkeypatch.setattr("positions_pipeline.defs.instance.materialize", lambda *_, **__: Ran(""))
    monkeypatch.setattr("positions_pipeline.monitor.board.write_board", lambda *_: None)
    said = project("demo", project.folder / "demo", expect=1).output
    assert "did not go as planned" in said
    assert said.count("is overdue") >= 19


@pytest.mark.parametrize("first", ["2024-12-16", "2025-06-23", "2026-03-02"])
def test_on_any_date_the_spin_off_is_far_beyond_the_limit_and_no_cash_runs_out(project, first):
    days = four_weeks(project, first)
    ledger = keep_books(days, days[6])
    (spin_off,), close = [a for a in ledger.actions if a.receives], ledger.closes[6]
    received = close.shares["GLOBAL"][spin_off.receives] * close.prices[spin_off.receives]
    assert received / close.worth("GLOBAL") > 0.005
    assert min(cash for each in ledger.closes for cash in each.cash.values()) >= 0
    held = {number for shares in ledger.closes[-1].shares.values() for number in shares}
    assert len({security(number).ticker for number in held}) == len(held)


def test_a_demo_may_be_cleared_only_while_its_configuration_is_untouched(project):
    folder = project.folder / "demo"
    write_demo(folder, four_weeks(project, "2024-03-04"))
    assert is_untouched_demo(folder)
    with (folder / "positions.toml").open("a") as file:
        file.write("require = true\n")
    assert "holds other files" in project("demo", folder, expect=2).output
    assert (folder / "feeds/rates.csv").exists()


def test_the_demo_will_not_write_over_other_files(project):
    before = {file.name: file.read_bytes() for file in project.folder.iterdir()}
    assert "holds other files" in project("demo", project.folder, expect=2).output
    assert {file.name: file.read_bytes() for file in project.folder.iterdir()} == before


def test_the_built_in_feeds_give_the_released_bytes():
    day = dt.date(2024, 3, 4)
    both = made_up_file("positions", day) + made_up_file("constituents", day)
    assert hashlib.sha256(both).hexdigest().startswith("a3eea932d904af3d6967b8d5b2d89493")
