"""Puts the assets, the job, the automation and the resources together for one configuration."""

import datetime as dt
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import dagster as dg

from positions_pipeline.config import load_settings
from positions_pipeline.defs import metadata, runs
from positions_pipeline.defs.assets import Daily, build_assets
from positions_pipeline.defs.audit import CONFIG_KEY, Audit
from positions_pipeline.defs.automation import daily_schedule, flagging_job, sensors
from positions_pipeline.defs.io_manager import ParquetIOManager
from positions_pipeline.defs.names import AUDIT_KEY, Names
from positions_pipeline.errors import UsageError
from positions_pipeline.model.calendar import ONE_DAY, Calendar
from positions_pipeline.model.stages import Stage, stages_of, upstream_of
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.stages.inputs import Published
from positions_pipeline.store.calendars import load_calendar

BROKER_VARIABLE = "POSITIONS_BROKER"
# Definitions can be merged only if a key that they share has the very same resource.
_AUDIT = Audit()
_REFERENCES = {
    Kind.SECURITIES: "The firm's own identifiers, sectors and terms for each security.",
    Kind.CORPORATE_ACTIONS: "Splits, dividends, mergers and spin-offs, by ex-date.",
    Kind.FX: "Exchange rates, by currency and date.",
    Kind.PRICES: "Closing prices, for securities that the holdings do not price.",
    Kind.OFFICIAL: "The official returns that each day's own are reconciled with.",
    Kind.OVERRIDES: "The firm's own prices, which replace delivered ones.",
    Kind.HISTORY: "Monthly returns from before the pipeline's start.",
}


def definitions_for(settings: Settings, names: Names = Names()) -> dg.Definitions:  # noqa: B008
    """Inside another Dagster project, the configured executor applies only to our own job."""
    job, flagging = _job(names.job, settings, names), flagging_job(settings, names)
    automation = dg.Definitions(
        jobs=[job, flagging],
        schedules=[daily_schedule(load_calendar(settings), job, names)],
        sensors=sensors(settings, job, flagging, names),
        executor=None if names.is_library else _executor(settings),
    )
    return dg.Definitions.merge(_assets(settings, names), automation)


def embedded_definitions(
    file: str | Path, key_prefix: str | Sequence[str] | None
) -> dg.Definitions:
    prefix = [key_prefix] if isinstance(key_prefix, str) else list(key_prefix or ())
    if not all(part.isascii() and part.isidentifier() for part in prefix):
        said = "use letters, digits and underscores, and start with a letter"
        raise UsageError(f"key_prefix {key_prefix!r}: {said}. For several levels, give a list.")
    return definitions_for(load_settings(file), Names(prefix, is_library=True))


def command_job(settings: Settings) -> dg.JobDefinition:
    """Dagster cannot re-execute a run of `positions run`. A name of its own hides that button."""
    job = _job("positions_run", settings, Names())
    definitions = dg.Definitions.merge(_assets(settings, Names()), dg.Definitions(jobs=[job]))
    return definitions.resolve_job_def(job.name)


def _assets(settings: Settings, names: Names) -> dg.Definitions:
    days, file = trading_day_partitions(load_calendar(settings)), str(settings.file or "")

    def daily(stage: Stage) -> Daily:
        fetches, references = stage.declared.fetches, stage.declared.references
        return {
            "key": names.key(stage),
            "ins": {
                each.value: dg.AssetIn(names.key(each), dagster_type=Published)
                for each in upstream_of(stage, settings)
            },
            "deps": [names.reference(f) for kind in references for f in settings.feeds_of(kind)],
            "partitions_def": days,
            "check_specs": metadata.check_specs(stage, settings, days, names),
            "io_manager_key": names.of("store"),
            "output_required": False,
            "pool": names.pool(fetches) if fetches else None,
            "group_name": names.group,
            "kinds": {"parquet"},
            "metadata": {CONFIG_KEY: file, "dagster/column_schema": metadata.table_schema(stage)},
        }

    configured = {*map(names.key, stages_of(settings))}
    stages = [asset for asset in build_assets(daily) if asset.key in configured]
    references = [
        dg.AssetSpec(
            names.reference(feed),
            description=f"{_REFERENCES[feed.kind]} Each day that uses it reads it from its source.",
            metadata={"source": redact(feed.source)},
            group_name=names.group,
        )
        for feed in settings.feeds
        if not feed.has_entities
    ]
    resources = {AUDIT_KEY: _AUDIT, names.of("store"): ParquetIOManager(file=file)}
    return dg.Definitions(assets=[*stages, *references], resources=resources)


def _job(name: str, settings: Settings, names: Names) -> Any:
    return dg.define_asset_job(
        name,
        [*map(names.key, stages_of(settings))],
        description="Every stage, for one trading day.",
        executor_def=_executor(settings),
        run_tags=runs.own_tags(settings),
    )


def _executor(settings: Settings) -> dg.ExecutorDefinition:
    if settings.executor == "in_process":
        return dg.in_process_executor
    if settings.executor == "multiprocess":
        return dg.multiprocess_executor
    try:
        from dagster_celery import celery_executor
    except ImportError:
        raise UsageError('executor = "celery" needs the extra: pip install ".[celery]"') from None
    if not os.environ.get(BROKER_VARIABLE):
        raise UsageError(f'executor = "celery" needs a Redis URL in {BROKER_VARIABLE}')
    # Dagster gets the variable's name, so that the broker's password is not stored with each run.
    config = {key: {"env": BROKER_VARIABLE} for key in ("broker", "backend")}
    return cast(dg.ExecutorDefinition, celery_executor.configured(config))


def trading_day_partitions(calendar: Calendar) -> dg.PartitionsDefinition[str]:
    """Returns one partition per trading day: daily partitions, without weekends and holidays.

    A weekday cron schedule would not do: Dagster creates a partition when its time window ends, and
    Friday's window would last until Monday.
    """
    settings, trading = calendar.settings, set(calendar.days)
    last = min(settings.end, calendar.days[-1])
    span = (settings.start + n * ONE_DAY for n in range((last - settings.start).days + 1))
    closed_weekdays = set(range(7)) - {day.weekday() for day in trading}
    holidays = [day for day in span if day not in trading and day.weekday() not in closed_weekdays]
    weekends = [f"0 0 * * {(weekday + 1) % 7}" for weekday in sorted(closed_weekdays)]
    midnights = [dt.datetime.combine(day, dt.time(), calendar.zone) for day in holidays]
    return dg.DailyPartitionsDefinition(
        start_date=str(settings.start),
        end_date=None if settings.end == dt.date.max else str(settings.end + ONE_DAY),
        timezone=calendar.zone.key,
        end_offset=1,  # so that today can be run; `stages.attempt` refuses a future day
        exclusions=[*weekends, *midnights] or None,
    )
