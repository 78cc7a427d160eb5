"""Declares a stage to Dagster: its inputs, partitions, columns and checks. `step` runs it."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from positions_pipeline.core.checks import checks_on, severity_of
from positions_pipeline.core.contracts import SCHEMAS
from positions_pipeline.core.results import ARRIVED, Severity
from positions_pipeline.defs.io_manager import StoredDays, table_schema
from positions_pipeline.defs.step import Step
from positions_pipeline.model.stages import DATASETS, Stage
from positions_pipeline.runner.building import Compute
from positions_pipeline.settings import Settings


@dataclass(frozen=True)
class Boundary:
    stage: Stage
    compute: Compute

    def as_asset(
        self, settings: Settings, days: dg.PartitionsDefinition[str]
    ) -> dg.AssetsDefinition:
        stage, dataset = self.stage, DATASETS[self.stage]
        mapping = None
        if stage == Stage.ATTRIBUTION_INPUT and settings.needs_opening:
            mapping = dg.TimeWindowPartitionMapping(
                start_offset=-1, allow_nonexistent_upstream_partitions=True
            )

        @dg.asset(
            name=stage.value,
            description=inspect.getdoc(self.compute),
            group_name="positions",
            kinds={"parquet"},
            tags={"tier": dataset.tier.name.lower()},
            metadata={"dagster/column_schema": table_schema(SCHEMAS[stage])},
            ins={
                name.value: dg.AssetIn(
                    name.value, partition_mapping=mapping, dagster_type=StoredDays
                )
                for name in dataset.upstream
            },
            partitions_def=days,
            backfill_policy=dg.BackfillPolicy.single_run(),
            check_specs=_check_specs(stage, settings, days),
            pool=dataset.feed and f"{dataset.feed}_source",
            io_manager_key="store",
            required_resource_keys={"pipeline", "options"},
            output_required=False,
        )
        def asset(context: dg.AssetExecutionContext, **upstream: StoredDays) -> Iterator[Any]:
            yield from Step(context, stage, self.compute, upstream).run()

        return asset


def boundary(compute: Compute) -> Boundary:
    """Marks a function, named after its stage, as one whose output is audited and published."""
    return Boundary(Stage(compute.__name__), compute)


def _check_specs(
    stage: Stage, settings: Settings, days: dg.PartitionsDefinition[str]
) -> list[dg.AssetCheckSpec]:
    checks = [
        (c.name, c.description, severity_of(c, settings) == Severity.BLOCK)
        for c in checks_on(stage)
    ]
    checks.append((ARRIVED, "The day was materialised by the time that it was due.", False))
    # A status per day, `partitions_def`, is in preview. This is its only use.
    return [
        dg.AssetCheckSpec(
            name, asset=stage.value, description=about, blocking=blocks, partitions_def=days
        )
        for name, about, blocks in checks
    ]
