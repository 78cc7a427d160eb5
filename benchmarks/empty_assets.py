"""The floor: what Dagster costs for five partitioned assets that do nothing."""

import dagster as dg

DAYS = dg.DailyPartitionsDefinition("2024-01-01", "2024-12-31")
NAMES = ["first", "second", "third", "fourth", "fifth"]


def nothing(number):
    @dg.asset(name=NAMES[number], deps=NAMES[:number][-1:], partitions_def=DAYS)
    def asset() -> None:
        pass

    return asset


defs = dg.Definitions([nothing(number) for number in range(5)], executor=dg.in_process_executor)
