"""What we need to know of Dagster's runs: why one started, and which days are in flight."""

import datetime as dt
from collections.abc import Sequence

import dagster as dg

from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store.attempts import Run, Trigger

JOB_NAME = "positions"
TRIGGER_TAG = "positions/trigger"
RANGE_TAGS = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
PARTITION_TAG, _BACKFILL_TAG = "dagster/partition", "dagster/backfill"
_STATUS = dg.DagsterRunStatus
_WAITING = [_STATUS.QUEUED, _STATUS.NOT_STARTED, _STATUS.STARTING]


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


def days_in_flight(records: Sequence[dg.RunRecord], pipeline: Pipeline) -> set[dt.date]:
    days: set[dt.date] = set()
    for run in (record.dagster_run for record in records if is_ours(record.dagster_run)):
        first, last = (run.tags.get(tag) or run.tags[PARTITION_TAG] for tag in RANGE_TAGS)
        days.update(
            pipeline.calendar.between(dt.date.fromisoformat(first), dt.date.fromisoformat(last))
        )
    return days


def queued_since(records: Sequence[dg.RunRecord]) -> dict[str, str]:
    return {
        r.dagster_run.run_id: r.create_timestamp.isoformat()
        for r in records
        if r.dagster_run.status in _WAITING and is_ours(r.dagster_run)
    }


def backfills_in_flight(records: Sequence[dg.RunRecord]) -> set[str]:
    return {r.dagster_run.tags.get(_BACKFILL_TAG, r.dagster_run.run_id) for r in records}


def is_ours(run: dg.DagsterRun) -> bool:
    """The instance may be shared with other code locations."""
    selected = {key.to_user_string() for key in run.asset_selection or ()}
    builds_ours = run.job_name == JOB_NAME or bool(selected & set(Stage))
    return builds_ours and (PARTITION_TAG in run.tags or RANGE_TAGS[0] in run.tags)
