"""Puts the assets, the job, the automation and the resources together for one configuration."""

import os
from typing import Any

import dagster as dg

from positions_pipeline.defs import runs
from positions_pipeline.defs.assets import ASSETS
from positions_pipeline.defs.automation import daily_schedule, sensors
from positions_pipeline.defs.flags import flagging_job
from positions_pipeline.defs.io_manager import ParquetIOManager
from positions_pipeline.defs.names import Names
from positions_pipeline.defs.partitions import trading_day_partitions
from positions_pipeline.defs.resources import PipelineResource, RunOptions
from positions_pipeline.errors import UsageError
from positions_pipeline.model.stages import stages_of
from positions_pipeline.settings import Settings
from positions_pipeline.store.calendars import load_calendar

BROKER_VARIABLE = "POSITIONS_BROKER"


def definitions_for(settings: Settings, names: Names = Names()) -> dg.Definitions:  # noqa: B008
    """Returns all the Dagster definitions for one configuration.

    When the pipeline is embedded in another Dagster project, the configured executor applies only
    to this pipeline's job, not to that project's jobs.
    """
    job, flagging = _job(names.job, settings, names), flagging_job(settings, names)
    automation = dg.Definitions(
        jobs=[job, flagging],
        schedules=[daily_schedule(load_calendar(settings), job, names)],
        sensors=sensors(settings, job, flagging, names),
        executor=None if names.is_library else _executor(settings),
    )
    return dg.Definitions.merge(_assets(settings, names), automation)


def command_job(settings: Settings) -> dg.JobDefinition:
    """Returns the Dagster job that `positions run` executes.

    Dagster cannot re-execute a run that was started outside a code location. The job's name is
    therefore one that the code location does not use, which hides the UI's Re-execute button.
    """
    job = _job("positions_run", settings, Names())
    definitions = dg.Definitions.merge(_assets(settings, Names()), dg.Definitions(jobs=[job]))
    return definitions.resolve_job_def(job.name)


def _assets(settings: Settings, names: Names) -> dg.Definitions:
    days = trading_day_partitions(load_calendar(settings))
    stages = [
        each.define(settings, days, names) for each in ASSETS if each.stage in stages_of(settings)
    ]
    references = [
        dg.AssetSpec(
            names.reference(feed),
            description=f"A feed of [{feed.kind}]. Each day that uses it reads it from its source.",
            group_name=names.group,
        )
        for feed in settings.feeds
        if not feed.has_entities
    ]
    pipeline = PipelineResource(file=str(settings.file or ""))
    resources = {
        names.of("pipeline"): pipeline,
        names.of("store"): ParquetIOManager(pipeline=pipeline),
        names.of("options"): RunOptions(),
    }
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
    broker = {"env": BROKER_VARIABLE}
    executor: dg.ExecutorDefinition = celery_executor.configured(
        {"broker": broker, "backend": broker}
    )
    return executor
