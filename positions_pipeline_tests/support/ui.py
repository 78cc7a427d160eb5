"""What the UI would show, asked of the same storage that it asks."""

import dagster as dg

from positions_pipeline.config import load_settings
from positions_pipeline.defs.project import trading_day_partitions
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline_tests.support.project import eventually


def check_states(project, instance, asset, check):
    key = dg.AssetCheckKey(dg.AssetKey(asset), check)
    days = trading_day_partitions(load_calendar(load_settings(project.file)))
    state = instance.event_log_storage.get_asset_check_state([(key, days)])[key]
    return {
        day: status.value
        for status, subset in state.subsets.items()
        for day in subset.value.get_partition_keys()
    }


def ended(instance):
    """The status of the newest backfill, once it has ended."""
    eventually(lambda: instance.get_backfills()[0].status.value.startswith("COMPLETED"), 300)
    return instance.get_backfills()[0].status.value


def runs_of_backfill(instance):
    """The day and the status of each run of the newest backfill, in the order of their launch."""
    own = dg.RunsFilter(tags={"dagster/backfill": instance.get_backfills()[0].backfill_id})
    runs = instance.get_runs(own, ascending=True)
    return [(run.tags["dagster/partition"], run.status.value) for run in runs]
