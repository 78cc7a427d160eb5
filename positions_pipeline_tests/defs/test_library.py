"""The pipeline inside someone else's code location."""

import datetime as dt
import json
import os
import re
import subprocess
import sys

import dagster as dg
import pandas as pd
import pytest

from positions_pipeline import PipelineError, build_definitions
from positions_pipeline.config import load_settings
from positions_pipeline.defs.instance import prune_runs
from positions_pipeline.defs.names import Names
from positions_pipeline.defs.project import definitions_for
from positions_pipeline.defs.runs import LiveRuns
from positions_pipeline.model.calendar import utc_now
from positions_pipeline_tests.support.project import MON, ROOT, TOOLS, TUE, Project, book

OURS = dg.AssetKey(["equity", "attribution_input"])
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Host:
    """A code location whose names are the ones most likely to clash with ours."""

    def __init__(self, equity, *others):
        library = build_definitions(equity.file, "equity")
        days = library.resolve_assets_def(OURS).partitions_def
        self.reported, self.checked, self.instance = [], [], equity.instance()

        @dg.asset(ins={"rows": dg.AssetIn(OURS)}, partitions_def=days)
        def report(rows: pd.DataFrame, store: dg.ResourceParam[str]) -> None:
            self.reported.append((len(rows), store))

        @dg.asset(deps=[OURS], partitions_def=days)
        def notice() -> None:
            self.reported.append("notice")

        @dg.asset_check(asset=OURS, partitions_def=days)
        def weights_are_whole(attribution_input: pd.DataFrame) -> dg.AssetCheckResult:
            self.checked.append(len(attribution_input))
            return dg.AssetCheckResult(passed=True)

        @dg.asset(partitions_def=dg.StaticPartitionsDefinition(["london", "tokyo"]))
        def desks() -> None: ...

        own = dg.Definitions(
            assets=[report, notice, desks],
            asset_checks=[weights_are_whole],
            jobs=[
                dg.define_asset_job("positions", [desks]),
                dg.define_asset_job("nightly", dg.AssetSelection.assets(report, notice).upstream()),
            ],
            resources={"store": "the host's store"},
            executor=dg.multiprocess_executor,
        )
        self.definitions = dg.Definitions.merge(own, library, *others)

    def run(self, job, partition, **options):
        return self.definitions.resolve_job_def(job).execute_in_process(
            QUIET, self.instance, partition, raise_on_error=False, **options
        )

    def tick(self, name):
        with dg.build_sensor_context(self.instance, definitions=self.definitions) as context:
            return self.definitions.resolve_sensor_def(name).evaluate_tick(context)


@pytest.fixture
def equity(project):
    project.configure(timing="open", end=TUE).deliver_books(MON, TUE)
    return project


@pytest.fixture
def bonds(tmp_path):
    (tmp_path / "bonds").mkdir()
    return Project(tmp_path / "bonds", timing="open")


def test_two_configurations_merge_with_a_host_and_take_none_of_its_names(equity, bonds):
    definitions = Host(equity, build_definitions(bonds.file, "bonds")).definitions
    dg.Definitions.validate_loadable(definitions)
    jobs = ["positions", "nightly", "equity_positions", "bonds_positions"]
    executors = [definitions.resolve_job_def(name).executor_def.name for name in jobs]
    assert executors == ["multiprocess", "multiprocess", "in_process", "in_process"]
    assert definitions.resources["store"] == "the host's store"


@pytest.mark.parametrize("prefix", ["us-equity", "firm/equity", "2024", ""])
def test_a_prefix_that_dagster_cannot_use_is_refused_by_name(project, prefix):
    with pytest.raises(PipelineError, match="key_prefix"):
        build_definitions(project.file, prefix)


def test_two_configurations_in_one_folder_do_not_share_a_store_unasked(project):
    project("status", MON, expect=3)
    first, project.file = project.file, project.folder / "bonds.toml"
    assert "holds the days of positions.toml" in project.configure()("run", MON, expect=2).output
    first.unlink()  # so the file was only renamed
    project("status", MON, expect=3)


def test_the_standalone_definitions_keep_their_released_names(project):
    definitions = definitions_for(load_settings(project.file))
    assert {job.name for job in definitions.jobs} == {"positions", "flag_overdue"}
    assert {each.name for each in definitions.sensors} == {"arrival_sensor", "overdue_sensor"}
    assert [each.name for each in definitions.schedules] == ["daily"]
    stored = {"resources": {"positions_audit": {"config": {"stored": True}}}}
    assert dg.validate_run_config(definitions.resolve_job_def("positions"), stored)


def test_a_hosts_assets_and_check_get_a_published_day_and_never_a_refused_one(equity):
    host = Host(equity)
    assert host.run("nightly", MON).success
    assert set(host.reported) == {(30, "the host's store"), "notice"}
    assert host.checked == [30]
    host.reported.clear()
    equity.deliver(TUE, "")
    assert not host.run("nightly", TUE).success
    assert (host.reported, host.checked) == ([], [30])


@pytest.mark.slow
def test_two_configurations_publish_to_their_own_stores(equity, bonds):
    bonds.deliver(MON, "ticker,weight / A,1", "ticker,weight / A,1")
    host = Host(equity, build_definitions(bonds.file, "bonds"))
    assert host.run("bonds_positions", MON).success
    assert not equity.published()
    assert host.run("equity_positions", MON).success
    assert (len(bonds.period(MON)), len(equity.period(MON))) == (1, 30)


@pytest.mark.slow
def test_prune_and_the_sensors_leave_the_hosts_runs_alone(equity):
    host = Host(equity)
    theirs = [host.run("positions", "london").run_id, host.run("nightly", MON).run_id]
    assert host.run("equity_positions", MON).success
    slow = [
        host.instance.create_run_for_job(
            host.definitions.resolve_job_def(job),
            status=dg.DagsterRunStatus.STARTED,
            tags={"dagster/partition": partition},
        ).run_id
        for job, partition in (("positions", "tokyo"), ("nightly", MON))
    ]
    assert [r.partition_key for r in host.tick("equity_arrival_sensor").run_requests] == [TUE]
    assert len(host.tick("equity_overdue_sensor").run_requests) == 1
    next_week = utc_now() + dt.timedelta(days=7)
    with equity.open() as pipeline:
        LiveRuns(host.instance, pipeline, Names(["equity"], True), next_week)
        assert sum(not run.is_finished for run in host.instance.get_runs()) == len(slow)
        assert prune_runs(pipeline, next_week, keep=(), dry_run=False) == 1
    assert {run.run_id for run in host.instance.get_runs()} == {*theirs, *slow}


@pytest.mark.slow
def test_a_hosts_asset_that_is_run_alone_is_refused_an_outdated_or_partial_day(equity):
    def report():
        result = Host(equity).run("nightly", MON, asset_selection=[dg.AssetKey("report")])
        failures = [event for event in result.all_events if event.is_step_failure]
        return "".join(event.event_specific_data.error.to_string() for event in failures)

    equity.run(MON)
    assert not report()
    equity.deliver(MON, book(21))
    assert "the day is outdated" in report()
    equity.configure(portfolios={"FUND": "INDEX", "LATE": "INDEX"}, on_bad_portfolio="withhold")
    equity.deliver(MON, "portfolio_id,ticker,weight / FUND,S1,1")
    equity.run(MON)
    assert "LATE is held back" in report()


@pytest.mark.slow
def test_dagsters_command_runs_the_manuals_first_example_as_it_is_written(project):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)[1]
    (project.folder / "firm.py").write_text(example)
    project.configure(timing="open").deliver_books(MON)
    options = ("-f", "firm.py", "--select", "*", "--partition", MON)
    process = project.start("dagster", "asset", "materialize", *options)
    output, _ = process.communicate()
    assert process.returncode == 0, output
    assert "Materialized value active_weights" in output


@pytest.mark.slow
def test_a_fresh_dg_project_adds_the_pipeline_with_the_manuals_defs_yaml(tmp_path):
    folder = tmp_path / "src/firm/defs/equity"
    folder.mkdir(parents=True)
    for package in folder.parents[:2]:
        (package / "__init__.py").touch()
    (tmp_path / "src/firm/definitions.py").write_text(
        "import pathlib, dagster as dg\n"
        "defs = dg.load_from_defs_folder(path_within_project=pathlib.Path(__file__).parent)\n"
    )
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "firm"\nversion = "1"\n'
        '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "firm"\n'
    )
    manual = (ROOT / "docs/library.md").read_text()
    (folder / "defs.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    equity = Project(folder, timing="open", store=str(tmp_path / "store"))
    equity.deliver_books(MON)

    def dg_says(*arguments):
        path = os.pathsep.join([str(tmp_path / "src"), *sys.path])
        environment = {**os.environ, "PYTHONPATH": path}
        done = subprocess.run(
            [TOOLS / "dg", *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    listed = json.loads(dg_says("list", "defs", "--json"))
    assert "equity_arrival_sensor" in [sensor["name"] for sensor in listed["sensors"]]
    dg_says("launch", "--assets", "*equity/attribution_input", "--partition", MON)
    assert len(equity.period(MON)) == 30
