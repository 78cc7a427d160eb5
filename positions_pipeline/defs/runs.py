"""Inspects Dagster's runs: which belong to this pipeline, why each started, which are active."""

import datetime as dt
import time

import dagster as dg

from positions_pipeline.defs.names import Names
from positions_pipeline.errors import Outcome
from positions_pipeline.model.stages import FETCH_OF, Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings import Settings
from positions_pipeline.stages.changes import digest
from positions_pipeline.store.attempts import SUCCESS, RunDetails, Trigger

TRIGGER_TAG, RANGE_TAG, _OWN_TAG = "positions/trigger", "positions/range", "positions/pipeline"
PARTITION_TAG, _BACKFILL_TAG = "dagster/partition", "dagster/backfill"
_TIME_TO_END_A_STEP = dt.timedelta(seconds=45)
_STATUS = dg.DagsterRunStatus
_WAITING = [_STATUS.QUEUED, _STATUS.NOT_STARTED, _STATUS.STARTING]


def own_tags(settings: Settings) -> dict[str, str]:
    """Marks a run as this configuration's, since the instance may be shared with other projects."""
    return {_OWN_TAG: digest(settings.store)[:8]}


def is_ours(run: dg.DagsterRun, settings: Settings, names: Names) -> bool:
    """A run that was launched from the UI may lack our tag, and counts if its assets are ours."""
    is_ad_hoc = run.job_name.startswith("__") and bool(run.asset_selection)
    is_of_our_assets = set(run.asset_selection or ()) <= {*map(names.key, Stage)}
    return own_tags(settings).items() <= run.tags.items() or (is_ad_hoc and is_of_our_assets)


def details_of(context: dg.AssetExecutionContext) -> RunDetails:
    run = context.run
    record = context.instance.get_run_record_by_id(run.run_id)
    queued_at = record and record.create_timestamp
    # A re-execution inherits its parent's tags, but a person asked for it.
    if run.parent_run_id:
        return RunDetails(run.run_id, Trigger.MANUAL, queued_at)
    if backfill := _backfill_of(run):
        return RunDetails(run.run_id, Trigger.BACKFILL, queued_at, backfill)
    return RunDetails(run.run_id, Trigger(run.tags.get(TRIGGER_TAG, Trigger.MANUAL)), queued_at)


def stages_in(context: dg.AssetExecutionContext) -> list[Stage]:
    """Returns the stages that this run executes. A re-execution may cover only part of its job."""
    steps = context.run.step_keys_to_execute or [node.name for node in context.job_def.nodes]
    names = Names(context.asset_key.path[:-1])
    return [stage for stage in Stage if names.key(stage).to_python_identifier() in steps]


def await_earlier_days(context: dg.AssetExecutionContext, settings: Settings) -> None:
    """Waits while the backfill is running an earlier day, whose close this day may need.

    That happens only on an instance that lets a backfill's runs overlap.
    """
    if not (backfill := context.run.tags.get(_BACKFILL_TAG)):
        return
    started = [_STATUS.STARTING, _STATUS.STARTED]
    running = dg.RunsFilter(tags={_BACKFILL_TAG: backfill}, statuses=started)
    give_up_at, day = time.monotonic() + 60 * settings.monitor.hung_minutes, context.partition_key
    while time.monotonic() < give_up_at and any(
        record.dagster_run.tags.get(PARTITION_TAG, day) < day
        for record in context.instance.get_run_records(running)
    ):
        time.sleep(1)


class LiveRuns:
    """Dagster's unfinished runs, once those of ours whose process has died are marked as failed.

    A dead run would keep its place in the queue. Dagster's own monitoring misses the death of a
    Celery worker, and of a run that was started without a run launcher.
    """

    def __init__(
        self, instance: dg.DagsterInstance, pipeline: Pipeline, names: Names, now: dt.datetime
    ) -> None:
        pipeline.recover()
        self._instance, self._pipeline, self._names, self._now = instance, pipeline, names, now
        self.days: set[dt.date] = set()
        """The trading days that are being built, also by runs of a host project."""
        self.queued_since: dict[str, str] = {}
        """When each of our queued runs was queued. A backfill's are meant to wait, and left out."""
        self.backfills: set[str | None] = set()
        unfinished = dg.RunsFilter(statuses=[*_WAITING, _STATUS.STARTED, _STATUS.CANCELING])
        for record in instance.get_run_records(unfinished):
            run, is_own = record.dagster_run, is_ours(record.dagster_run, pipeline.settings, names)
            if is_own and run.status == _STATUS.STARTED and self._has_died(record):
                instance.report_run_failed(run, "The process that ran this has gone.")
                # The daemon would free the run's place in the pools too, but it may not be running.
                instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)
                continue
            has_our_assets = {*map(names.key, Stage)} & set(run.asset_selection or ())
            if PARTITION_TAG in run.tags and (is_own or has_our_assets):
                self.days.add(dt.date.fromisoformat(run.tags[PARTITION_TAG]))
            if is_own and run.status in _WAITING and not _backfill_of(run):
                self.queued_since[run.run_id] = record.create_timestamp.isoformat()
            self.backfills.add(_backfill_of(run))

    def _has_died(self, record: dg.RunRecord) -> bool:
        run_id, now = record.dagster_run.run_id, self._now
        tried = self._pipeline.attempts.of_run(run_id)
        outcomes = {row.outcome for row in tried}
        if Outcome.INTERRUPTED in outcomes and None not in outcomes:
            return True
        # A stage that published a while ago should have ended its step.
        published = {
            self._names.key(Stage(row.task)).to_python_identifier()
            for row in tried
            if row.status == SUCCESS and now - row.ended_at > _TIME_TO_END_A_STEP
        }
        ends = {dg.DagsterEventType.STEP_SUCCESS, dg.DagsterEventType.STEP_FAILURE}
        if published:
            events = self._instance.get_records_for_run(run_id, of_type=ends).records
            published -= {each.event_log_entry.step_key for each in events}
        if published:
            return True
        since = now - dt.timedelta(minutes=self._pipeline.settings.monitor.hung_minutes)
        last_sign = max([record.update_timestamp, *(row.ended_at or now for row in tried)])
        return last_sign < since and not self._has_waited_for_a_pool(run_id, since)

    def _has_waited_for_a_pool(self, run_id: str, since: dt.datetime) -> bool:
        storage = self._instance.event_log_storage
        return any(
            step.run_id == run_id
            and not (step.assigned_timestamp and step.assigned_timestamp < since)
            for pool in storage.get_concurrency_keys() & {*map(self._names.pool, FETCH_OF)}
            for step in storage.get_concurrency_info(pool).pending_steps
        )


def _backfill_of(run: dg.DagsterRun) -> str | None:
    return run.tags.get(_BACKFILL_TAG) or run.tags.get(RANGE_TAG)
