"""Puts the assets, the job, the automation and the resources together for one configuration."""

import gc
import warnings
from functools import cache

import dagster as dg

from positions_pipeline.defs import runs
from positions_pipeline.defs.assets import as_asset
from positions_pipeline.defs.automation import daily_schedule, sensors
from positions_pipeline.defs.event_log import keep_connections_open
from positions_pipeline.defs.executors import executor_for
from positions_pipeline.defs.flags import flagging_job
from positions_pipeline.defs.io_manager import ParquetIOManager
from positions_pipeline.defs.names import Names
from positions_pipeline.defs.partitions import trading_day_partitions
from positions_pipeline.defs.resources import PipelineResource, RunOptions
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings import Settings
from positions_pipeline.store.calendars import load_calendar


def definitions_for(settings: Settings, names: Names = Names()) -> dg.Definitions:  # noqa: B008
    """As a library, the configured executor is set on our own job and on nothing of the host's."""
    if not names.is_library:  # a host's process is not ours to tune
        _tune_process()
    calendar, executor = load_calendar(settings), executor_for(settings)
    pipeline = PipelineResource(file=str(settings.file or ""))
    # pyproject.toml bounds Dagster's version, so users have nothing to do about these.
    for notice in (dg.BetaWarning, dg.PreviewWarning):
        warnings.filterwarnings("ignore", category=notice, module="dagster|positions_pipeline")
    days = trading_day_partitions(calendar)
    assets = [as_asset(stage, settings, days, names) for stage in Stage]
    job = dg.define_asset_job(
        names.job,
        assets,
        description="All five stages, for a day or a range.",
        executor_def=executor,
        run_tags=runs.own_tags(settings),
    )
    flagging = flagging_job(settings, names)
    return dg.Definitions(
        assets=assets,
        jobs=[job, flagging],
        schedules=[daily_schedule(calendar, job, names)],
        sensors=sensors(settings, job, flagging, names),
        resources={
            names.of("pipeline"): pipeline,
            names.of("store"): ParquetIOManager(pipeline=pipeline),
            names.of("options"): RunOptions(),
        },
        executor=None if names.is_library else executor,
    )


@cache
def _tune_process() -> None:
    keep_connections_open()
    # What has been imported lives to the end. Searching it for garbage costs a second a run.
    gc.freeze()
