"""The Dagster instance as the `positions` command uses it: to run days, and to prune old runs."""

import datetime as dt
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager

import dagster as dg

from positions_pipeline.background import in_background
from positions_pipeline.config import load_settings
from positions_pipeline.defs import runs
from positions_pipeline.defs.attendance import attended
from positions_pipeline.defs.names import Names
from positions_pipeline.defs.origin import record_origin
from positions_pipeline.defs.project import definitions_for
from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store.dagster_home import dagster_home

Result = tuple[str, list[str]]
"""A run's id, and any failure in it that is not a day's own."""
_POLL_SECONDS = 3


@contextmanager
def open_instance(pipeline: Pipeline) -> Iterator[dg.DagsterInstance]:
    home = dagster_home(pipeline.settings)
    # Dagster creates its tables on first use, and is not safe against a twin doing the same.
    with pipeline.database.locks.hold("instance"):
        instance = dg.DagsterInstance.from_config(str(home))
    with instance:
        yield instance


def materialize(
    pipeline: Pipeline,
    days: Sequence[dt.date],
    stages: Sequence[Stage],
    *,
    stored: bool = False,
    feeds: Sequence[str] = (),
) -> Result:
    """Run the days as one Dagster run."""
    settings = pipeline.settings
    # The UI can re-execute a single step only if the run is of the whole job.
    selection = None if len(stages) == len(Stage) else [*map(Names().key, stages)]
    span = dict(zip(runs.RANGE_TAGS, (str(days[0]), str(days[-1])), strict=True))
    tags = span if len(days) > 1 else {runs.PARTITION_TAG: str(days[0])}
    config = {
        **Names().run_config(stored=stored, feeds=feeds),
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    job = definitions_for(settings).resolve_job_def(Names().job)
    with open_instance(pipeline) as instance, attended(instance, pipeline) as own_tags:
        tags |= own_tags
        record_origin(instance, job.name)
        if settings.executor == "in_process":
            result = job.execute_in_process(
                config, instance, raise_on_error=False, asset_selection=selection, tags=tags
            )
            return result.run_id, _faults(result.all_events)
        portable = dg.build_reconstructable_job(
            __name__, job_from.__name__, (settings.file and str(settings.file),)
        )

        def execute() -> Result:
            with dg.execute_job(
                portable, instance, config, tags, asset_selection=selection
            ) as remote:
                return remote.run_id, _faults(remote.all_events)

        if settings.executor == "multiprocess":
            return execute()
        return _outliving_workers(execute, instance, own_tags)


def _outliving_workers(
    execute: Callable[[], Result],
    instance: dg.DagsterInstance,
    tags: dict[str, str],
) -> Result:
    """Celery waits for ever on a worker that was killed. `attended` then fails the run."""
    future = in_background(execute)
    ours = dg.RunsFilter(tags=tags, statuses=[dg.DagsterRunStatus.FAILURE])
    while not wait([future], _POLL_SECONDS).done:
        failed = instance.get_runs(ours)
        if failed and not wait([future], _POLL_SECONDS).done:
            return failed[0].run_id, ["A worker has gone."]
    return future.result()


def job_from(file: str | None) -> dg.JobDefinition:
    """How another process builds the same job."""
    return definitions_for(load_settings(file)).resolve_job_def(Names().job)


def prune_runs(
    pipeline: Pipeline, before: dt.datetime, keep: Collection[str], *, dry_run: bool
) -> int:
    """Delete our finished runs and their logs, but for those in `keep`, and count them."""
    with open_instance(pipeline) as instance:
        old = [
            run.run_id
            for run in instance.get_runs(dg.RunsFilter(updated_before=before))
            if run.is_finished and run.run_id not in keep and runs.is_ours(run, pipeline.settings)
        ]
        for run_id in () if dry_run else old:
            instance.compute_log_manager.delete_logs(prefix=[run_id])
            instance.delete_run(run_id)
    return len(old)


def _faults(events: Sequence[dg.DagsterEvent]) -> list[str]:
    """The wrapper's own failures are in the history. These are the ones that happened around it."""
    failures = [e for e in events if e.is_step_failure or e.is_resource_init_failure]
    faults = []
    for event in failures or [event for event in events if event.is_job_failure]:
        if getattr(event.event_specific_data, "user_failure_data", None):
            continue
        error = getattr(event.event_specific_data, "error", None)
        said = (error.cause or error).message if error else event.message
        faults.append(str(said).strip().splitlines()[0])
    return list(dict.fromkeys(faults))
