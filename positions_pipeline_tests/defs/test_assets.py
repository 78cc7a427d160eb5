"""What Dagster itself records and shows."""

import dagster as dg
import pandas as pd
import pytest

from positions_pipeline.config import built_in_settings, load_settings
from positions_pipeline.defs.project import definitions_for
from positions_pipeline.model.stages import Stage
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline.store.database import utc_now
from positions_pipeline_tests.defs.test_automation import Daemon
from positions_pipeline_tests.support.project import FRI, MON, ROOT, THU, TUE, WED
from positions_pipeline_tests.support.ui import check_states

MATERIALIZE = [
    "dagster",
    "asset",
    "materialize",
    "-m",
    "positions_pipeline.definitions",
    "--select",
    "*",
]


def finish(process):
    output, _ = process.communicate()
    return process.returncode, output


@pytest.fixture
def home(project, monkeypatch):
    (project.folder / "home").mkdir()
    (project.folder / "home/dagster.yaml").write_text((ROOT / "dagster.yaml").read_text())
    monkeypatch.setenv("DAGSTER_HOME", str(project.folder / "home"))


def test_every_asset_is_monitored_and_reads_exactly_its_declared_dependencies(project):
    project.deliver_books(MON, TUE)
    project("run", MON, "--to", TUE)
    specs = {
        s.key.to_user_string(): s
        for s in definitions_for(load_settings(project.file)).resolve_all_asset_specs()
    }
    assert (
        {row["task"] for row in project.sql("select task from expected_runs")}
        == set(specs)
        == set(Stage)
    )
    for name, spec in specs.items():
        read = project.sql(f"select distinct input_task from version_inputs where task = '{name}'")
        assert {row["input_task"] for row in read} == {
            dep.asset_key.to_user_string() for dep in spec.deps
        }


def test_a_materialisation_shows_its_rows_schema_path_and_a_preview(project):
    project.configure(timing="open").deliver_books(MON)
    project("run", MON)
    with project.instance() as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("filtered"))
        log = [entry.user_message for entry in instance.all_logs(event.run_id)]
        assert check_states(project, instance, "filtered", "arrived") == {MON: "SUCCEEDED"}
    metadata = event.asset_materialization.metadata
    assert metadata["dagster/row_count"].value == 20
    assert metadata["path"].value == f"{project.store}/published/filtered/date={MON}/data.parquet"
    assert "market_value" in [
        column.name for column in metadata["dagster/column_schema"].schema.columns
    ]
    assert metadata["preview"].records[0].data["as_of"] == MON
    assert f"filtered {MON}: 20 rows" in log


@pytest.mark.slow
def test_a_range_from_dagsters_command_line_records_each_day_and_carries_on(project, home):
    project.deliver_books(MON, TUE, WED, THU, FRI)
    project.deliver(WED, "")
    code, output = finish(project.start(*MATERIALIZE, "--partition-range", f"{MON}...{FRI}"))
    assert code == 1
    assert "2 of 5 days were not published" in output
    assert project.states() == ["skipped", "published", "blocked", "waiting", "published"]
    with project.instance() as instance:
        built = {
            stage: instance.get_materialized_partitions(dg.AssetKey(stage.value)) for stage in Stage
        }
        results = check_states(project, instance, "fetch_positions", "not_empty")
    assert built["fetch_constituents"] == {MON, TUE, WED, THU, FRI}
    assert built["fetch_positions"] == built["joined"] == {MON, TUE, THU, FRI}
    assert built["attribution_input"] == {MON, TUE, FRI}  # the first close, with no rows
    assert results == {**dict.fromkeys((MON, TUE, THU, FRI), "SUCCEEDED"), WED: "FAILED"}
    assert project.sql("select distinct trigger from pipeline_run_facts") == [
        {"trigger": "backfill"}
    ]


@pytest.mark.slow
def test_an_empty_feed_fails_dagsters_command_and_the_days_check(project, home):
    project.deliver(MON, "", "ticker,weight / A,1")
    assert finish(project.start(*MATERIALIZE, "--partition", MON))[0] == 1
    with project.instance() as instance:
        assert check_states(project, instance, "fetch_positions", "not_empty") == {MON: "FAILED"}


@pytest.mark.parametrize(
    "command",
    [MATERIALIZE, pytest.param(["dg", "launch", "--assets", "*"], marks=pytest.mark.slow)],
)
def test_with_no_configuration_a_past_day_materialises_as_demo_data(project, monkeypatch, command):
    monkeypatch.setenv("POSITIONS_STORE", str(project.store))
    day = load_calendar(built_in_settings()).runnable(utc_now())[-245]
    project.file = ""
    code, output = finish(project.start(*command, "--partition", day, cwd=ROOT))
    assert code == 0, output
    assert "This is demo data" in output
    assert len(pd.read_parquet(project.store / f"published/attribution_input/date={day}")) > 1500


def said_by(instance, asset, check):
    """The newest result of a check: whether it passed, and its text."""
    key = dg.AssetCheckKey(dg.AssetKey(asset), check)
    [record] = instance.event_log_storage.get_asset_check_execution_history(key, limit=1)
    return record.evaluation.passed, record.evaluation.description


def test_the_checks_of_a_refused_resend_say_that_the_earlier_version_stands(project):
    project.configure(timing="open").deliver_books(MON)
    project("run", MON)
    project.deliver(MON, "")
    project("run", MON, expect=3)
    with project.instance() as instance:
        assert not said_by(instance, "fetch_positions", "not_empty")[0]
        passed, said = said_by(instance, "attribution_input", "arrived")
    assert passed
    assert said.startswith("The earlier version stands")
    assert "refused by not_empty" in said


@pytest.mark.slow
def test_the_checks_of_a_missing_day_name_the_cause_and_then_who_gave_it_up(project):
    project.configure(timing="open", end=MON)
    project("run", MON, expect=3)
    daemon = Daemon(project)
    passed, said = said_by(daemon.instance, "joined", "not_empty")
    assert not passed
    assert said.startswith("Not built, so not checked.")
    assert "there is no file" in said
    project("skip", MON, "--reason", "The custodian was closed")
    daemon.tick("overdue_sensor")
    passed, said = said_by(daemon.instance, "joined", "not_empty")
    assert passed
    assert said.startswith("Nothing to check. Given up by")
    assert not daemon.tick("overdue_sensor")


@pytest.mark.slow
def test_a_partial_day_materialises_shows_its_feeds_and_ends_red(project):
    project.configure(
        timing="open", on_bad_portfolio="withhold", portfolios={"FUND": "INDEX", "GONE": "INDEX"}
    )
    project.deliver(MON, "portfolio_id,ticker,weight / FUND,A,1", "ticker,weight / A,1")
    project("run", MON, expect=3)
    with project.instance() as instance:
        fetched, published = (
            instance.get_latest_materialization_event(dg.AssetKey(name)).asset_materialization
            for name in ("fetch_positions", "attribution_input")
        )
        assert instance.get_runs()[0].status == dg.DagsterRunStatus.FAILURE
    [feed] = fetched.metadata["feeds"].records
    assert feed.data == {"feed": "positions", "outcome": "partial", "rows": "1"}
    assert published.metadata["withheld"].value == "GONE"


@pytest.mark.slow
def test_stages_in_separate_processes_or_commands_give_the_same_day(project):
    project.deliver_books(MON, TUE, THU)
    project("run", MON)
    for stage in Stage:
        project("run", TUE, "--only", stage)
    expected = project.period(TUE)
    project.configure(executor="multiprocess")("run", MON, "--to", THU, expect=3)
    assert project.states(TUE, THU) == ["published", "missing", "waiting"]
    assert project.period(TUE).equals(expected)
