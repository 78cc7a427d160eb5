"""Which of our unfinished Dagster runs are alive. The dead are closed, and their pool slots freed.

Dagster has no public API for a pool's slots or for failing a run. Those calls are all in here.
"""

import datetime as dt
import re
from dataclasses import dataclass
from typing import Any

import dagster as dg
import sqlalchemy as sa

from positions_pipeline.defs.runs import is_ours
from positions_pipeline.errors import Outcome
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import attempts
from positions_pipeline.store.database import Row
from positions_pipeline.store.schema import facts

COMMAND_TAG = "positions/command"
"""Names the lock that a `positions run` holds for as long as it lives."""

_STATUS = dg.DagsterRunStatus
_CHANGING = (_STATUS.NOT_STARTED, _STATUS.STARTING, _STATUS.CANCELING)
_UNFINISHED = [_STATUS.QUEUED, _STATUS.STARTED, *_CHANGING]
# As `start_timeout_seconds` in deploy/dagster.yaml, which only a daemon applies.
_TIME_TO_CHANGE = dt.timedelta(minutes=10)
# A live run asks for its slot every 15 seconds, unless it is pausing between two tries.
_TIME_TO_CLAIM = dt.timedelta(minutes=5)


@dataclass(frozen=True)
class Slot:
    """A run's place in a pool: waited for, offered to it, or taken."""

    pool: str
    run_id: str
    offered_at: dt.datetime | None
    is_taken: bool


def live_runs(
    instance: dg.DagsterInstance, pipeline: Pipeline, now: dt.datetime
) -> list[dg.RunRecord]:
    """The unfinished runs, after closing those of ours that would otherwise stay so for ever."""
    pipeline.reconcile()
    places = slots(instance)
    unfinished = instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED))
    ours = [r for r in unfinished if r.dagster_run.status != _STATUS.QUEUED]
    ours = [record for record in ours if is_ours(record.dagster_run, pipeline.settings)]
    activity, dead = _activity(pipeline, ours), set()
    for record in ours:
        run = record.dagster_run
        own_slots = [slot for slot in places if slot.run_id == run.run_id]
        if _has_died(record, activity.get(run.run_id), own_slots, pipeline, now) or _is_orphan(
            run, instance, pipeline
        ):
            close_run(instance, run.run_id, "The process that ran this has gone.")
            dead.add(run.run_id)
    live = [record for record in unfinished if record.dagster_run.run_id not in dead]
    for run_id in {slot.run_id for slot in places} - {r.dagster_run.run_id for r in live}:
        ended = instance.get_run_by_id(run_id)
        if ended and ended.is_finished and is_ours(ended, pipeline.settings):
            instance.event_log_storage.free_concurrency_slots_for_run(run_id)
    return live


def close_run(instance: dg.DagsterInstance, run_id: str, reason: str) -> None:
    run = instance.get_run_by_id(run_id)  # afresh, since it may just have ended by itself
    if run and run.status == _STATUS.CANCELING:
        instance.report_run_canceled(run, reason)
    elif run and not run.is_finished:
        instance.report_run_failed(run, reason)
    if instance.event_log_storage.supports_global_concurrency_limits:
        instance.event_log_storage.free_concurrency_slots_for_run(run_id)


def slots(instance: dg.DagsterInstance) -> list[Slot]:
    storage: Any = instance.event_log_storage
    if not (storage.supports_global_concurrency_limits and storage.get_concurrency_run_ids()):
        return []
    pools = [storage.get_concurrency_info(name) for name in storage.get_concurrency_keys()]
    return [
        Slot(
            pool.concurrency_key,
            step.run_id,
            step.assigned_timestamp,
            step.run_id in pool.active_run_ids,
        )
        for pool in pools
        for step in pool.pending_steps
    ]


def _has_died(
    record: dg.RunRecord, seen: Row | None, places: list[Slot], pipeline: Pipeline, now: dt.datetime
) -> bool:
    if seen and (seen.running or seen.killed):
        return not seen.running
    if record.dagster_run.status in _CHANGING:
        return now - record.update_timestamp > _TIME_TO_CHANGE
    offers = [slot.offered_at for slot in places if slot.offered_at]
    idle = now - max([(seen and seen.ended_at) or record.update_timestamp, *offers])
    if any(slot.offered_at and not slot.is_taken for slot in places):
        longest_pause = dt.timedelta(
            seconds=max(f.max_wait_seconds for f in pipeline.settings.feeds)
        )
        return idle > _TIME_TO_CLAIM + longest_pause
    if places and not offers:
        return False  # it waits its turn, and is judged when that comes
    return idle > dt.timedelta(minutes=pipeline.settings.monitor.hung_minutes)


def _is_orphan(run: dg.DagsterRun, instance: dg.DagsterInstance, pipeline: Pipeline) -> bool:
    """Whether the command that started it has ended."""
    lock = run.tags.get(COMMAND_TAG, "")
    if not re.fullmatch("command-[0-9a-f]+", lock) or pipeline.database.locks.is_held(lock):
        return False
    pipeline.database.locks.forget(lock)
    # A run that is launched again from the UI inherits the tag, and has no command.
    return command_run(instance, lock) == run.run_id


def command_run(instance: dg.DagsterInstance, lock: str) -> str | None:
    tagged = dg.RunsFilter(tags={COMMAND_TAG: lock})
    first = instance.get_run_records(tagged, limit=1, ascending=True)
    return first[0].dagster_run.run_id if first else None


def _activity(pipeline: Pipeline, records: list[dg.RunRecord]) -> dict[str, Row]:
    if not records:
        return {}
    rows = pipeline.database.rows(
        sa.select(
            facts.c.run_id,
            sa.func.max(facts.c.ended_at).label("ended_at"),
            sa.func.count(sa.case((facts.c.status == attempts.RUNNING, 1))).label("running"),
            sa.func.count(sa.case((facts.c.outcome == Outcome.INTERRUPTED, 1))).label("killed"),
        )
        .where(facts.c.run_id.in_([record.dagster_run.run_id for record in records]))
        .group_by(facts.c.run_id)
    )
    return {row.run_id: row for row in rows}
