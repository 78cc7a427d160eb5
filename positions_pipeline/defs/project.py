"""Puts the assets, the job, the automation and the resources together for one configuration."""

import warnings

import dagster as dg

from positions_pipeline.defs.assets import BOUNDARIES
from positions_pipeline.defs.automation import daily_schedule, sensors
from positions_pipeline.defs.executors import executor_for
from positions_pipeline.defs.flags import flag_overdue
from positions_pipeline.defs.partitions import trading_day_partitions
from positions_pipeline.defs.resources import build_resources
from positions_pipeline.defs.runs import JOB_NAME
from positions_pipeline.settings import Settings
from positions_pipeline.store.calendars import load_calendar


def build_definitions(settings: Settings) -> dg.Definitions:
    # pyproject.toml bounds Dagster's version, so users have nothing to do about these.
    for notice in (dg.BetaWarning, dg.PreviewWarning):
        warnings.filterwarnings("ignore", category=notice)
    calendar = load_calendar(settings)
    days = trading_day_partitions(calendar)
    assets = [boundary.as_asset(settings, days) for boundary in BOUNDARIES]
    job = dg.define_asset_job(
        JOB_NAME, assets, description="All five stages, for a day or a range."
    )
    return dg.Definitions(
        assets=assets,
        jobs=[job, flag_overdue],
        schedules=[daily_schedule(calendar, job)],
        sensors=sensors(settings, job),
        resources=build_resources(settings),
        executor=executor_for(settings),
    )
