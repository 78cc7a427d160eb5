"""The schedule and the two sensors. What they decide is worked out in `monitor`."""

import datetime as dt
import json
from collections.abc import Iterator
from typing import Any

import dagster as dg

from positions_pipeline.core.trading_days import Calendar
from positions_pipeline.defs import runs
from positions_pipeline.defs.flags import flag_overdue, flags_to_raise
from positions_pipeline.monitor import outbox
from positions_pipeline.monitor.expected import refresh_expected_runs
from positions_pipeline.monitor.findings import HEARTBEAT, survey
from positions_pipeline.monitor.incidents import (
    quiet_backfills,
    raise_incidents,
    summarise_backfill,
)
from positions_pipeline.monitor.launches import Launched, plan_launches
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store.attempts import Trigger
from positions_pipeline.store.database import utc_now


def daily_schedule(calendar: Calendar, job: Any) -> dg.ScheduleDefinition:
    run_at = calendar.settings.run_at.time

    @dg.schedule(
        name="daily",
        job=job,
        cron_schedule=f"{run_at.minute} {run_at.hour} * * *",
        execution_timezone=calendar.zone.key,
        default_status=dg.DefaultScheduleStatus.RUNNING,
        required_resource_keys={"pipeline"},
    )
    def daily(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Starts each trading day at `run_at`."""
        pipeline: Pipeline = context.resources.pipeline
        tick, days = context.scheduled_execution_time, pipeline.calendar
        for date in days.between(last=days.today(tick))[::-1][
            : days.settings.run_at.trading_days + 1
        ]:
            if days.today(days.run_at(date)) != days.today(tick):
                continue
            if not pipeline.day(date).expected_stages:
                return dg.SkipReason(f"{date} was given up.")
            if date in runs.days_in_flight(
                runs.live_runs(context.instance, pipeline, utc_now()), pipeline
            ):
                return dg.SkipReason(f"{date} is running already.")
            return dg.RunRequest(
                str(date), partition_key=str(date), tags={runs.TRIGGER_TAG: Trigger.SCHEDULE.value}
            )
        return dg.SkipReason("No trading day starts today.")

    return daily


def sensors(calendar: Calendar, job: Any) -> list[dg.SensorDefinition]:
    shared: dict[str, Any] = {
        "minimum_interval_seconds": calendar.settings.monitor.tick_seconds,
        "default_status": dg.DefaultSensorStatus.RUNNING,
        "required_resource_keys": {"pipeline"},
    }
    return [
        dg.sensor(job=job, **shared)(arrival_sensor),
        dg.sensor(job=flag_overdue, **shared)(overdue_sensor),
    ]


def arrival_sensor(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
    """Runs a late or corrected delivery, then the days that were waiting for it or built on it."""
    pipeline, now = context.resources.pipeline, utc_now()
    in_flight = runs.days_in_flight(runs.live_runs(context.instance, pipeline, now), pipeline)
    launched = {
        dt.date.fromisoformat(day): Launched(*past)
        for day, past in json.loads(context.cursor or "{}").items()
    }
    launches, watched = plan_launches(pipeline, now, in_flight, launched)
    for launch in launches:
        launched[launch.date] = Launched(
            launched.get(launch.date, Launched()).times + 1, now.timestamp()
        )
        # No run key: a day may need several runs, and the cursor bounds them.
        yield dg.RunRequest(
            partition_key=str(launch.date),
            asset_selection=[dg.AssetKey(stage.value) for stage in launch.stages],
            tags={runs.TRIGGER_TAG: Trigger.SENSOR.value},
        )
    context.update_cursor(
        json.dumps({str(day): past for day, past in launched.items() if day in watched})
    )


def overdue_sensor(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
    """Flags each asset and day that is due and never materialised, and sends the alerts."""
    pipeline, now = context.resources.pipeline, utc_now()
    live = runs.live_runs(context.instance, pipeline, now)
    in_flight = runs.days_in_flight(live, pipeline)
    pipeline.database.set_mark(HEARTBEAT, {"queued": runs.queued_since(live)}, now)
    refresh_expected_runs(pipeline, now)

    findings, days = survey(pipeline, now)
    catching_up = pipeline.calendar.runnable(now)[::-1][: pipeline.settings.monitor.catch_up_days]
    rebuilding = [
        status.date
        for status in days
        if status.observed.stale or (status.observed.opening and len(status.observed.unbuilt) == 1)
    ]
    raise_incidents(
        pipeline, findings, now, {str(day) for day in (*in_flight, *catching_up, *rebuilding)}
    )
    for backfill in quiet_backfills(pipeline, now) - runs.backfills_in_flight(live):
        summarise_backfill(pipeline, backfill, now)
    if unsent := outbox.send_pending(pipeline, now):
        context.log.error(f"{unsent} alerts could not be sent. They are kept, and tried again.")

    dates, flagged = flags_to_raise(days, in_flight, json.loads(context.cursor or "{}"), now)
    if dates:
        yield dg.RunRequest(run_config={"ops": {"flag_days": {"config": {"days": dates}}}})
    context.update_cursor(json.dumps(flagged))
