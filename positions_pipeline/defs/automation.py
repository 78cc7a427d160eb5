"""The daily schedule, the two sensors, and the job that marks overdue days in Dagster's UI.

The logic behind their decisions is in `monitor`.
"""

import datetime as dt
import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import dagster as dg

from positions_pipeline.defs import runs
from positions_pipeline.defs.names import Names
from positions_pipeline.defs.runs import LiveRuns
from positions_pipeline.model.calendar import Calendar, utc_now
from positions_pipeline.model.findings import ARRIVED, CheckResult, Finding, Severity
from positions_pipeline.model.stages import Stage, kinds_behind
from positions_pipeline.monitor.alerts.infrastructure import HEARTBEAT
from positions_pipeline.monitor.alerts.outages import paging_on_failure
from positions_pipeline.monitor.alerts.rounds import make_round
from positions_pipeline.monitor.planning.sensor import Launched, plan_tick
from positions_pipeline.monitor.states import Status, statuses
from positions_pipeline.monitor.states.steps import next_steps, with_steps
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.store import schema
from positions_pipeline.store.attempts import Trigger, result_row

_FLAGGED, _DAYS_PER_RUN = Stage.ATTRIBUTION_INPUT, 100
_SKIPPED = -1  # stored in the cursor for a skipped day, in place of an attempt's id


def daily_schedule(calendar: Calendar, job: Any, names: Names) -> dg.ScheduleDefinition:
    run_at = calendar.settings.run_at.time

    @dg.schedule(
        name=names.of("daily"),
        job=job,
        cron_schedule=f"{run_at.minute} {run_at.hour} * * *",
        execution_timezone=calendar.zone.key,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def daily(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Starts the run for each trading day at the time set by `run_at`."""
        with Pipeline(calendar.settings) as pipeline:
            date = pipeline.calendar.starting_on(calendar.today(context.scheduled_execution_time))
            if date is None or not pipeline.day(date).expected_stages:
                return dg.SkipReason("No day is expected to start today.")
            if date in LiveRuns(context.instance, pipeline, names, utc_now()).days:
                return dg.SkipReason(f"{date} is running already.")
        tags = {runs.TRIGGER_TAG: Trigger.SCHEDULE.value}
        return dg.RunRequest(str(date), partition_key=str(date), tags=tags)

    return daily


def sensors(settings: Settings, job: Any, flagging: Any, names: Names) -> list[dg.SensorDefinition]:
    seconds, running = settings.monitor.tick_seconds, dg.DefaultSensorStatus.RUNNING
    sensor = partial(dg.sensor, minimum_interval_seconds=seconds, default_status=running)

    @sensor(name=names.of("arrival_sensor"), job=job)
    def arrival_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Runs a day whose delivery came late or was corrected, then the days that depend on it."""
        with Pipeline(settings) as pipeline:
            return _launch(context, pipeline, names, utc_now())

    @sensor(name=names.of("overdue_sensor"), job=flagging)
    def overdue_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Flags each trading day that is due but not materialised, and sends the alerts."""
        with paging_on_failure(settings, "overdue_sensor"), Pipeline(settings) as pipeline:
            return _flag_and_alert(context, pipeline, names, utc_now())

    return [arrival_sensor, overdue_sensor]


def _launch(
    context: dg.SensorEvaluationContext, pipeline: Pipeline, names: Names, now: dt.datetime
) -> dg.SensorResult:
    in_flight = LiveRuns(context.instance, pipeline, names, now).days
    remembered = json.loads(context.cursor or "{}")
    launched = {dt.date.fromisoformat(day): Launched(*past) for day, past in remembered.items()}
    launches, watched = plan_tick(pipeline, now, in_flight, launched)
    requests = []
    for launch in launches:
        before = launched.get(launch.date, Launched())
        launched[launch.date] = Launched(before.times + 1, now.timestamp())
        # No run key: a day may need several runs. The count in the cursor limits how many.
        request = dg.RunRequest(
            partition_key=str(launch.date),
            asset_selection=[*map(names.key, launch.stages)],
            run_config=names.run_config(launch.feeds),
            tags={runs.TRIGGER_TAG: Trigger.SENSOR.value},
        )
        requests.append(request)
    cursor = {str(day): past for day, past in launched.items() if day in watched}
    return dg.SensorResult(requests, cursor=json.dumps(cursor))


def _flag_and_alert(
    context: dg.SensorEvaluationContext, pipeline: Pipeline, names: Names, now: dt.datetime
) -> dg.SensorResult:
    live = LiveRuns(context.instance, pipeline, names, now)
    pipeline.database.set_mark(HEARTBEAT, {"queued": live.queued_since}, now)
    found = make_round(pipeline, now, by_sensor=True, backfills=live.backfills)
    for fault in found.faults:
        context.log.error(fault)
    dates, flagged = flags_to_raise(found.days, live.days, json.loads(context.cursor or "{}"))
    config = {"ops": {names.of("flag_days"): {"config": {"days": dates}}}}
    requests = [dg.RunRequest(run_config=config)] if dates else []
    return dg.SensorResult(requests, cursor=json.dumps(flagged))


class FlagConfig(dg.Config):
    days: list[str]


def flags_to_raise(
    days: Sequence[Status], in_flight: Collection[dt.date], flagged: Mapping[str, int]
) -> tuple[list[str], dict[str, int]]:
    """Returns the days whose `arrived` check must be written now, and the sensor's new cursor.

    The cursor maps each flagged day to its latest attempt, since every run resets a day's checks.
    """
    changes: list[str] = []
    standing = {}
    for status in reversed(days):
        key, observed = str(status.date), status.observed
        is_late = observed.unbuilt and status.is_due
        wanted = max((row.id for row in observed.attempts.values()), default=0) if is_late else None
        if not observed.day.expected_stages:
            wanted = _SKIPPED
        mark = flagged.get(key)
        if wanted != mark and status.date not in in_flight and len(changes) < _DAYS_PER_RUN:
            mark = wanted
            if _FLAGGED not in observed.versions:
                changes.append(key)
        if mark is not None:
            standing[key] = mark
    return changes, standing


def flagging_job(settings: Settings, names: Names) -> dg.JobDefinition:
    """Dagster refuses a second check result for one day, unless the result comes from a run."""

    @dg.op(name=names.of("flag_days"))
    def flag_days(context: dg.OpExecutionContext, config: FlagConfig) -> None:
        # The status is read again: the day may have been published while this run was queued.
        with Pipeline(settings) as pipeline:
            for status in statuses(pipeline, [*map(dt.date.fromisoformat, config.days)], utc_now()):
                _flag(context, pipeline, status, names)

    @dg.job(
        name=names.of("flag_overdue"),
        executor_def=dg.in_process_executor,
        description="Marks overdue days in the `arrived` check.",
        run_tags=runs.own_tags(settings),
    )
    def flag_overdue() -> None:
        flag_days()

    return flag_overdue


def _flag(context: dg.OpExecutionContext, pipeline: Pipeline, status: Status, names: Names) -> None:
    if _FLAGGED in status.observed.versions:
        return
    is_late = bool(status.observed.unbuilt)
    said = f"Due, and not materialised: the day is {status.state}." if is_late else "Not expected."
    said = redact(with_steps(f"{said} {status.message}", next_steps([status])))
    feeds = " and ".join(kinds_behind(_FLAGGED, pipeline.settings))
    findings = [Finding(said, is_final=True)] if is_late else []
    result = CheckResult(ARRIVED, Severity.BLOCK, feeds, said, findings)
    row = result_row(result, context.run.run_id, _FLAGGED, status.date)
    pipeline.database.write(schema.check_results.insert().values(row))
    evaluation = dg.AssetCheckEvaluation(
        names.key(_FLAGGED), ARRIVED, not is_late, description=said, partition=str(status.date)
    )
    context.log_event(evaluation)  # type: ignore[arg-type]  # accepted, though not listed
