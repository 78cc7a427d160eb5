"""Declares the five steps to Dagster: their inputs, partitions, columns and checks.

What they do is in `stages/steps.py`, and `step` runs them.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import dagster as dg

from positions_pipeline.checks import checks_on
from positions_pipeline.defs.events import table_schema
from positions_pipeline.defs.io_manager import StoredDays
from positions_pipeline.defs.names import Names
from positions_pipeline.defs.step import Step
from positions_pipeline.model.findings import ARRIVED, Severity
from positions_pipeline.model.stages import FETCHES, UPSTREAM, Stage
from positions_pipeline.settings import Settings
from positions_pipeline.stages.steps import STEPS


def as_asset(
    stage: Stage, settings: Settings, days: dg.PartitionsDefinition[str], names: Names
) -> dg.AssetsDefinition:
    @dg.asset(
        key=names.key(stage),
        description=inspect.getdoc(STEPS[stage]),
        group_name="_".join([*names.key_prefix, "positions"]),
        kinds={"parquet"},
        metadata={"dagster/column_schema": table_schema(stage)},
        ins={
            each.value: dg.AssetIn(names.key(each), dagster_type=StoredDays)
            for each in UPSTREAM[stage]
        },
        partitions_def=days,
        backfill_policy=dg.BackfillPolicy.single_run(),
        check_specs=_check_specs(stage, settings, days, names),
        pool=names.pool(FETCHES[stage]) if stage in FETCHES else None,
        io_manager_key=names.of("store"),
        required_resource_keys={names.of("pipeline"), names.of("options")},
    )
    def asset(context: dg.AssetExecutionContext, **upstream: StoredDays) -> Iterator[Any]:
        yield from Step(context, names, stage, upstream).run()

    return asset


def _check_specs(
    stage: Stage, settings: Settings, days: dg.PartitionsDefinition[str], names: Names
) -> list[dg.AssetCheckSpec]:
    checks = [
        (each.name, each.description, each.severity == Severity.BLOCK)
        for each in checks_on(stage, settings)
    ]
    checks.append((ARRIVED, "The day was materialised by the time that it was due.", False))
    # A status for each day, `partitions_def`, is in preview. This is its only use.
    return [
        dg.AssetCheckSpec(
            name, asset=names.key(stage), description=about, blocking=blocks, partitions_def=days
        )
        for name, about, blocks in checks
    ]
