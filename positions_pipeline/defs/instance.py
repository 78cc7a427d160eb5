"""The Dagster instance as the `positions` command uses it: to run days, and to prune old runs."""

import datetime as dt
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import dagster as dg

from positions_pipeline.background import in_background
from positions_pipeline.config import load_settings
from positions_pipeline.defs import runs
from positions_pipeline.defs.names import Names
from positions_pipeline.defs.project import command_job
from positions_pipeline.defs.runs import LiveRuns
from positions_pipeline.errors import UsageError
from positions_pipeline.local_files import replacing
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.monitor.planning.planner import Launch
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings import Settings

_POLL_SECONDS = 3
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_PACKAGE = Path(__file__).parent.parent


@dataclass
class Ran:
    range_id: str
    run_ids: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """Failures outside the assets, such as Ctrl-C, which the run history does not hold."""


@contextmanager
def open_instance(pipeline: Pipeline) -> Iterator[dg.DagsterInstance]:
    home = str(dagster_home(pipeline.settings))
    # Dagster creates its tables on first use, which is unsafe if two processes do so at once.
    with pipeline.database.mutexes.hold("instance"):
        instance = dg.DagsterInstance.from_config(home)
    with instance:
        yield instance


def materialize(pipeline: Pipeline, launches: Iterable[Launch], *, as_backfill: bool) -> Ran:
    """Executes one Dagster run per trading day, in order, and continues past days with bad data."""
    names, ran, job = Names(), Ran(str(uuid.uuid4())), command_job(pipeline.settings)
    with open_instance(pipeline) as instance:
        LiveRuns(instance, pipeline, names, utc_now())
        for launch in launches:
            config = {**names.run_config(launch.feeds), **_QUIET}
            tags = {runs.PARTITION_TAG: str(launch.date)}
            tags |= {runs.RANGE_TAG: ran.range_id} if as_backfill else {}
            keys = [*map(names.key, launch.stages)]
            if pipeline.settings.executor == "in_process":
                result = job.execute_in_process(
                    config, instance, raise_on_error=False, asset_selection=keys, tags=tags
                )
                run_id, faults = result.run_id, _faults(result.all_events)
            else:
                run_id, faults = _execute_elsewhere(pipeline, instance, config, tags, keys)
            ran.run_ids.append(run_id)
            ran.faults += faults
            if faults:  # such as Ctrl-C or a lost database, which the next day would meet too
                break
    return ran


def _execute_elsewhere(
    pipeline: Pipeline,
    instance: dg.DagsterInstance,
    config: Mapping[str, object],
    tags: dict[str, str],
    keys: list[dg.AssetKey],
) -> tuple[str, list[str]]:
    file, own = pipeline.settings.file, {"positions/command": uuid.uuid4().hex}
    job = dg.build_reconstructable_job(__name__, job_from.__name__, (file and str(file),))

    def execute() -> tuple[str, list[str]]:
        with dg.execute_job(job, instance, config, tags | own, asset_selection=keys) as result:
            return result.run_id, _faults(result.all_events)

    if pipeline.settings.executor == "multiprocess":
        return execute()
    # Celery waits for ever on a worker that was killed, so this thread watches the run.
    future = in_background(execute)
    failed = dg.RunsFilter(tags=own, statuses=[dg.DagsterRunStatus.FAILURE])
    while not wait([future], _POLL_SECONDS).done:
        LiveRuns(instance, pipeline, Names(), utc_now())
        if (ended := instance.get_run_records(failed)) and not wait([future], _POLL_SECONDS).done:
            return ended[0].dagster_run.run_id, ["A worker has gone."]
    return future.result()


def job_from(file: str | None) -> dg.JobDefinition:
    """Builds the job of `positions run` from a configuration file, for use in a worker process."""
    return command_job(load_settings(file))


def prune_runs(
    pipeline: Pipeline, before: dt.datetime, keep: Collection[str], *, dry_run: bool
) -> int:
    """Deletes our Dagster runs that ended before `before`, except `keep`. Returns how many."""
    with open_instance(pipeline) as instance:
        records = instance.get_run_records(dg.RunsFilter(updated_before=before))
        ended = (each.dagster_run for each in records if each.dagster_run.is_finished)
        ours = (run for run in ended if runs.is_ours(run, pipeline.settings, Names()))
        old = {run.run_id for run in ours}.difference(keep)
        for run_id in () if dry_run else old:
            instance.delete_run(run_id)
    return len(old)


def _faults(events: Sequence[dg.DagsterEvent]) -> list[str]:
    """Describes each failure, except those that an asset raised, which the run history has."""
    failures = [e for e in events if e.is_step_failure or e.is_resource_init_failure]
    endings = (dg.DagsterEventType.RUN_FAILURE, dg.DagsterEventType.RUN_CANCELED)
    faults = []
    for event in failures or [each for each in events if each.event_type in endings]:
        if not getattr(event.event_specific_data, "user_failure_data", None):
            error = getattr(event.event_specific_data, "error", None)
            said = (error.cause or error).message if error else event.message
            faults.append(str(said).strip().splitlines()[0])
    return list(dict.fromkeys(faults))


def dagster_home(settings: Settings) -> Path:
    """Returns DAGSTER_HOME, or else a folder in a local store or beside the configuration."""
    if named := os.environ.get("DAGSTER_HOME"):
        if not (home := Path(named).expanduser().absolute()).is_dir():
            raise UsageError(f"DAGSTER_HOME is {named}, which is not a folder. Create or unset it.")
    elif "://" not in settings.store:
        home = Path(settings.store) / "dagster_home"
    else:
        home = (settings.file.parent if settings.file else Path.cwd()) / "dagster_home"
    # An instance that someone else has set up is left as it is.
    if not (home / "dagster.yaml").exists() and not (named and any(home.iterdir())):
        # dagster.yaml is inside the package in a wheel, and at the repository's root in a checkout.
        places = (folder / "dagster.yaml" for folder in (_PACKAGE, _PACKAGE.parent))
        with replacing(home / "dagster.yaml") as copy:
            shutil.copy(next(filter(Path.exists, places)), copy)
    return home
