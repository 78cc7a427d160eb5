"""Questions about Dagster's runs: which are ours, why one started, and what is in flight."""

import datetime as dt
from collections.abc import Sequence

import dagster as dg

from positions_pipeline.defs.names import Names
from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings import Settings
from positions_pipeline.stages.terms import digest
from positions_pipeline.store.attempts import Run, Trigger

TRIGGER_TAG, _OWN_TAG = "positions/trigger", "positions/pipeline"
RANGE_TAGS = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
PARTITION_TAG, _BACKFILL_TAG = "dagster/partition", "dagster/backfill"
_STATUS = dg.DagsterRunStatus
_WAITING = [_STATUS.QUEUED, _STATUS.NOT_STARTED, _STATUS.STARTING]


def own_tags(settings: Settings) -> dict[str, str]:
    """An instance may be shared, with a host's jobs and with other configurations of this one."""
    return {_OWN_TAG: digest(settings.store)[:8]}


def is_ours(run: dg.DagsterRun, settings: Settings) -> bool:
    return own_tags(settings).items() <= run.tags.items()


def claim(context: dg.AssetExecutionContext, names: Names, settings: Settings) -> None:
    """Tags a run of our assets alone that was started outside our job, as the UI does."""
    selection = context.run.asset_selection
    if selection and selection <= {*map(names.key, Stage)} and not is_ours(context.run, settings):
        is_a_hosts_job = not context.run.job_name.startswith("__")
        if not is_a_hosts_job:
            context.instance.add_run_tags(context.run.run_id, own_tags(settings))


def stages_in(context: dg.AssetExecutionContext, names: Names) -> list[Stage]:
    """The stages that this run executes. A re-execution may have fewer than its job."""
    steps = context.run.step_keys_to_execute or [node.name for node in context.job_def.nodes]
    return [stage for stage in Stage if names.key(stage).to_python_identifier() in steps]


def describe_run(context: dg.AssetExecutionContext, days: int) -> Run:
    run = context.run
    record = context.instance.get_run_record_by_id(run.run_id)
    queued_at = record and record.create_timestamp
    if days > 1 or _BACKFILL_TAG in run.tags:
        return Run(run.run_id, Trigger.BACKFILL, queued_at, run.tags.get(_BACKFILL_TAG, run.run_id))
    # A re-execution inherits its parent's tags, but a person asked for it.
    trigger = (
        Trigger.MANUAL if run.parent_run_id else Trigger(run.tags.get(TRIGGER_TAG, Trigger.MANUAL))
    )
    return Run(run.run_id, trigger, queued_at)


def days_in_flight(
    records: Sequence[dg.RunRecord], pipeline: Pipeline, names: Names
) -> set[dt.date]:
    """The days that some run is building, be it ours or a host's."""
    keys, days = {*map(names.key, Stage)}, set[dt.date]()
    for run in (record.dagster_run for record in records):
        first, last = (run.tags.get(tag) or run.tags.get(PARTITION_TAG) for tag in RANGE_TAGS)
        if (
            first
            and last
            and (is_ours(run, pipeline.settings) or keys & set(run.asset_selection or ()))
        ):
            days.update(
                pipeline.calendar.between(dt.date.fromisoformat(first), dt.date.fromisoformat(last))
            )
    return days


def queued_since(records: Sequence[dg.RunRecord], settings: Settings) -> dict[str, str]:
    return {
        record.dagster_run.run_id: record.create_timestamp.isoformat()
        for record in records
        if record.dagster_run.status in _WAITING and is_ours(record.dagster_run, settings)
    }


def backfills_in_flight(records: Sequence[dg.RunRecord]) -> set[str]:
    return {r.dagster_run.tags.get(_BACKFILL_TAG, r.dagster_run.run_id) for r in records}
