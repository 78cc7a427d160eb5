"""What the UI would show, asked of the same storage that it asks."""

import dagster as dg

from positions_pipeline.config import load_settings
from positions_pipeline.defs.partitions import trading_day_partitions
from positions_pipeline.store.calendars import load_calendar


def check_states(project, instance, asset, check):
    key = dg.AssetCheckKey(dg.AssetKey(asset), check)
    days = trading_day_partitions(load_calendar(load_settings(project.file)))
    state = instance.event_log_storage.get_asset_check_state([(key, days)])[key]
    return {
        day: status.value
        for status, subset in state.subsets.items()
        for day in subset.value.get_partition_keys()
    }
