"""What Dagster itself records and shows."""

import datetime as dt
import re

import dagster as dg
import pandas as pd
import pytest

from positions_pipeline.config import built_in_settings, load_settings
from positions_pipeline.defs.metadata import check_results
from positions_pipeline.defs.names import Names
from positions_pipeline.defs.project import definitions_for
from positions_pipeline.defs.runs import LiveRuns
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.findings import CheckResult, Finding, Severity
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline_tests.support.firm import open_firm, published_accounts, send, send_all
from positions_pipeline_tests.support.project import FIVE, FRI, MON, ROOT, THU, TUE, WED, book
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
        == set(FIVE)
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
        assert check_states(project, instance, "attribution_input", "arrived") == {MON: "SUCCEEDED"}
    metadata = event.asset_materialization.metadata
    assert metadata["dagster/row_count"].value == 20
    assert metadata["path"].value == f"{project.store}/published/filtered/date={MON}/data.parquet"
    spec = definitions_for(load_settings(project.file)).resolve_assets_def("filtered").specs
    columns = next(iter(spec)).metadata["dagster/column_schema"].columns
    assert "market_value" in [column.name for column in columns]
    assert metadata["preview"].records[0].data["as_of"] == MON


def materialised(project, stage):
    with project.instance() as instance:
        return instance.get_materialized_partitions(dg.AssetKey(stage))


def observed(project, *key):
    with project.instance() as instance:
        (newest,) = instance.fetch_observations(dg.AssetKey(key), limit=1).records
    return newest.asset_observation


def red_steps(project):
    """By step of the newest run, its message."""
    with project.instance() as instance:
        events = instance.all_logs(instance.get_runs()[0].run_id, dg.DagsterEventType.STEP_FAILURE)
    return {
        each.step_key: each.dagster_event.event_specific_data.error.to_string() for each in events
    }


@pytest.mark.slow
def test_a_range_is_a_run_for_each_day_and_only_a_whole_day_is_green(project):
    project.deliver_books(MON, TUE, WED, THU, FRI)
    project.deliver(WED, "")
    project("run", MON, "--to", FRI, expect=3)
    assert project.states() == ["skipped", "published", "blocked", "waiting", "published"]
    with project.instance() as instance:
        runs = {run.tags["dagster/partition"]: run.is_success for run in instance.get_runs()}
        results = check_states(project, instance, "fetch_positions", "not_empty")
    assert runs == {MON: True, TUE: True, WED: False, THU: False, FRI: True}
    assert materialised(project, "joined") == {MON, TUE, THU, FRI}
    assert materialised(project, "attribution_input") == {MON, TUE, FRI}  # the first close is empty
    assert results == {**dict.fromkeys((MON, TUE, THU, FRI), "SUCCEEDED"), WED: "FAILED"}
    assert project.sql("select distinct trigger from pipeline_run_facts") == [
        {"trigger": "backfill"}
    ]


def test_the_graph_shows_the_reference_feeds_and_transactions_and_maps_no_partition(project):
    def inputs(name):
        specs = definitions_for(load_settings(project.file)).resolve_all_asset_specs()
        (spec,) = (each for each in specs if each.key == dg.AssetKey(name))
        return {dep.asset_key.to_user_string(): dep.partition_mapping for dep in spec.deps}

    assert inputs("attribution_input") == {"joined": None}
    project.configure(fx={"source": "fx.csv", "base": "USD"}, transactions={"source": "t.csv"})
    assert inputs("attribution_input").keys() == {"joined", "fetch_transactions", "reference/fx"}


def test_the_source_uses_no_private_module_of_dagster():
    sources = (file.read_text() for file in (ROOT / "positions_pipeline").rglob("*.py"))
    assert not [text for text in sources if "dagster._" in text]


@pytest.mark.slow
def test_an_empty_feed_fails_dagsters_command_and_the_days_check(project, home):
    project.deliver(MON, "", "ticker,weight / A,1")
    assert finish(project.start(*MATERIALIZE, "--partition", MON))[0] == 1
    with project.instance() as instance:
        assert check_states(project, instance, "fetch_positions", "not_empty") == {MON: "FAILED"}


@pytest.mark.slow
@pytest.mark.parametrize("command", [MATERIALIZE, ["dg", "launch", "--assets", "*"]])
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


def test_the_step_at_fault_is_red_and_a_check_names_the_feed_that_sent_nothing(project):
    project.configure(timing="open").deliver(MON, constituents=book())
    project("run", MON, expect=3)
    assert red_steps(project).keys() == {"fetch_positions"}
    with project.instance() as instance:
        passed, said = said_by(instance, "fetch_positions", "all_present")
    assert (passed, said.startswith("positions: there is no file")) == (False, True)


def test_the_error_of_a_half_file_names_it_and_a_reference_feed_says_when_it_was_read(project):
    project.write("securities.csv", "ticker,sector / S1,Tech")
    project.configure(timing="open", securities={"source": "securities.csv"})
    project.deliver_books(MON, TUE)
    project.deliver(TUE, book(8, day=7))
    project("run", MON, "--to", TUE, expect=3)
    file = f"positions-{TUE}.csv"
    assert re.search(f"feed: +positions, from .*{file}", red_steps(project)["fetch_positions"])
    assert observed(project, "reference", "securities").description == f"Read for {MON}."
    specs = definitions_for(load_settings(project.file)).resolve_all_asset_specs()
    (spec,) = (each for each in specs if each.key.path[0] == "reference")
    assert spec.metadata["source"] == str(project.folder / "securities.csv")


@pytest.mark.parametrize(
    ("value", "limits", "fails", "is_shown"),
    [
        (130, (116, 145), False, True),
        (146, (116, 145), True, True),
        (146, (116, 145), False, False),
        (130, (116, 145), True, False),
        (2, (None, None), True, True),
        (0, (None, None), True, False),
    ],
)
def test_a_figure_that_contradicts_its_checks_result_is_not_shown(value, limits, fails, is_shown):
    result = CheckResult("band", Severity.BLOCK, "", "", [Finding("no")] * fails, value, limits)
    (shown,) = check_results({"band"}, [result], dt.date.fromisoformat(MON))
    assert ("measured" in shown.metadata) == is_shown


def test_a_run_that_waits_for_a_pool_is_not_taken_for_dead(project):
    job = definitions_for(load_settings(project.file)).resolve_job_def("positions")
    with project.open() as pipeline, project.instance() as instance:
        pool = instance.event_log_storage
        pool.set_concurrency_slots("positions_source", 1)
        runs = [
            instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=tags).run_id
            for tags in ({}, job.run_tags, job.run_tags)
        ]
        for run in runs[:2]:
            pool.claim_concurrency_slot("positions_source", run, "fetch_positions")
        instance.add_run_tags(runs[0], {"positions/pipeline": "another"})
        LiveRuns(instance, pipeline, Names(), utc_now() + dt.timedelta(days=1))
        assert {run.run_id for run in instance.get_runs() if not run.is_finished} == set(runs[:2])


@pytest.mark.slow
def test_a_partial_day_is_a_failed_partition_and_so_is_the_day_after(project):
    send_all(open_firm(project), MON, TUE, WED)
    (project.folder / f"south-{TUE}.csv").unlink()
    project("run", MON, "--to", TUE, expect=3)
    with project.instance() as instance:
        assert "south: there is no file" in said_by(instance, "fetch_positions", "all_present")[1]
        passed, said = said_by(instance, "attribution_input", "all_present")
    assert (passed, said.startswith("S1, SPLIT: south: there is no file")) == (False, True)
    assert red_steps(project).keys() == {"attribution_input"}
    facts = observed(project, "attribution_input").metadata
    assert (facts["dagster/row_count"].value, facts["held_back"].value) == (60, "S1, SPLIT")
    assert len(pd.read_parquet(facts["path"].value)) == 60
    project("run", WED, expect=3)
    said = red_steps(project)["attribution_input"]
    assert f"Its period opens on {TUE}" in said
    assert f"positions rerun {WED}" in said
    assert f'"Materialize all" for {TUE} and then {WED}' in said
    assert materialised(project, "attribution_input") == {MON}
    assert published_accounts(project, WED) == ["N1", "N2"]


def job_of(file):
    return definitions_for(load_settings(file)).resolve_job_def("positions")


@pytest.mark.slow
def test_re_executing_all_steps_finishes_the_day_and_no_healthy_step_is_ever_red(project):
    send_all(open_firm(project, timing="open"), MON)
    (project.folder / f"south-{MON}.csv").unlink()
    job = dg.build_reconstructable_job(__name__, "job_of", (str(project.file),))
    tags = {"dagster/partition": MON, "positions/trigger": "sensor"}
    config = {"resources": {"positions_audit": {"config": {"feeds": ["north"]}}}}
    with project.instance() as instance:

        def execute(options=None):
            with dg.execute_job(job, instance, config, tags, reexecution_options=options) as result:
                return result

        first = execute().run_id
        send(project, "south", MON)
        assert not execute(dg.ReexecutionOptions.from_failure(first, instance)).success
        assert red_steps(project).keys() == {"attribution_input"}
        assert f'launch "Materialize all" for {MON}' in red_steps(project)["attribution_input"]
        assert execute(dg.ReexecutionOptions(first, ["filtered"])).success
        assert materialised(project, "attribution_input") == set()
        assert execute(dg.ReexecutionOptions(first)).success
    assert project.status(MON)["state"] == "published"


@pytest.mark.slow
def test_stages_in_separate_processes_or_commands_give_the_same_day(project):
    project.deliver_books(MON, TUE, THU)
    project("run", MON)
    for stage in FIVE:
        project("run", TUE, "--only", stage)
    expected = project.period(TUE)
    project.configure(executor="multiprocess")("run", TUE, "--to", THU, expect=3)
    assert project.states(TUE, THU) == ["published", "missing", "waiting"]
    assert project.period(TUE).equals(expected)
