import datetime as dt

import pytest

from positions_pipeline.cli import main
from positions_pipeline.store import schema
from positions_pipeline_tests.support.project import FRI, MON


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["run", "2024-03-09"], 2, "not a trading day"),
        (["run", "08/03/2024"], 2, "not a date like"),
        (["run", FRI, "--to", MON], 2, "is before"),
        (["run", MON, "--only", "joined", "--from-stage", "joined"], 2, "not both"),
        (["run", MON, "--only", "joined"], 3, "filtered is not published"),
        (["run", MON, "--stored"], 3, "no delivery is stored"),
        (["skip", MON, "--reason", " "], 2, "say why"),
        (["skip", MON, "--reason", "x", "--portfolio", "NOBODY"], 2, "not a portfolio"),
        (["show", "joined", MON], 3, "not published"),
        (["show", "joined", MON, "--quarantined"], 3, "nothing in quarantine"),
        (["sql", "select * from nowhere"], 2, "The tables are"),
        (["sql", "select * from 'positions.toml'"], 2, "The tables are"),
        (["export", MON, "--portfolio", "NOBODY", "--out", "out"], 2, "nearest names are FUND"),
        (["stauts"], 2, "Did you mean 'status'?"),
        (["watchdog", "--now", "noon"], 2, "write it like"),
        (["status"], 3, f"{FRI}  overdue"),
    ],
)
def test_a_command_that_cannot_be_done_says_why(project, arguments, code, said):
    assert said in project(*arguments, expect=code).output


def test_every_command_and_option_has_help():
    assert "run" in main.commands
    for command in (main.get_command(None, name) for name in main.commands):
        assert command.help
        assert all(p.help for p in command.params if p.param_type_name == "option")


def test_a_day_that_is_not_due_is_pending_and_cannot_be_run_early(project):
    project.configure(calendar="24/7", end="2999-01-01")
    tomorrow = dt.datetime.now(dt.UTC).date() + dt.timedelta(days=2)
    assert project.status(tomorrow)["state"] == "pending"
    assert "has not come yet" in project("run", tomorrow, expect=2).output


def test_tables_print_in_three_formats_and_markup_stays_text(project):
    project.deliver(MON, "ticker,name,weight / A,[red]<script>,1", "ticker,weight / B,1")
    project("run", MON)
    query = "select date, name, sum(weight) as weight, count(*) as n from filtered group by all"
    assert "[red]<script>" in project("sql", query).stdout
    assert (
        project("sql", query, "--format", "csv").stdout
        == f"date,name,weight,n\n{MON},[red]<script>,1.0,1\n"
    )
    assert project.sql(query) == [{"date": MON, "name": "[red]<script>", "weight": 1, "n": 1}]
    assert project.sql("select * from attribution_input") == []


@pytest.mark.slow
@pytest.mark.parametrize(("style", "encoding"), [("table", "ascii"), ("csv", "cp1252")])
def test_output_is_utf8_whatever_the_locale(project, monkeypatch, style, encoding):
    project.deliver(MON, "ticker,name,weight / A,Société 日本,1", "ticker,weight / B,1")
    project("run", MON)
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    shown = project.start("positions", "show", "filtered", MON, "--format", style, encoding="utf-8")
    assert "Société 日本" in shown.communicate()[0]
    assert shown.returncode == 0


def test_the_history_has_a_full_row_for_each_attempt(project):
    project.configure(timing="open").deliver_books(MON)
    project("run", MON)
    project("run", MON, "--only", "filtered")
    first, second = project.sql(
        "select * from pipeline_run_facts where task = 'filtered' order by id"
    )
    expected = {
        "dag": "positions_pipeline",
        "logical_period": MON,
        "status": "success",
        "rows_read": 20,
        "rows_written": 20,
    }
    expected |= {
        "partitions_written": 1,
        "watermark_to": MON,
        "trigger": "manual",
        "schedule": "XNYS T+1 06:00",
    }
    assert first.items() >= expected.items()
    assert first["queued_at"] <= first["started_at"] <= first["ended_at"]
    assert [(row["attempt"], row["attempt_kind"]) for row in (first, second)] == [
        (1, "first"),
        (2, "rerun"),
    ]


def test_sql_does_not_depend_on_the_readers_clock_or_on_stray_files(project):
    project.configure(timing="open").deliver_books(MON)
    project.run(MON)
    with project.open() as pipeline:
        ahead = dt.datetime.now(dt.UTC) + dt.timedelta(hours=1)
        pipeline.database.write(schema.versions.update().values(published_at=ahead))
        pipeline.folder.write("quarantine/attribution_input/.DS_Store", b"")
    assert project.sql("select count(*) as n from attribution_input") == [{"n": 30}]
    assert project.sql("select count(*) as n from portfolio_returns") == [{"n": 1}]
    assert project.sql("select count(*) as n from reconciliation") == [{"n": 0}]
