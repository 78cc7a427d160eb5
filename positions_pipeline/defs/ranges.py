"""Gives each day of a range its own materialisation and check results, within one run.

Dagster's public API cannot do this when some days fail: an output marks every partition as
materialised, and without one the next step is skipped. So two internal names are imported, here
only. pyproject.toml bounds the version, and the tests of ranges fail if either changes meaning.
"""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION

from positions_pipeline.core.datasets import Stage
from positions_pipeline.core.results import CheckResult
from positions_pipeline.defs.evaluations import fields_of
from positions_pipeline.store.lineage import Lineage


def materialization(lineage: Lineage, metadata: Mapping[str, Any]) -> dg.AssetMaterialization:
    tags = {"dagster/data_version": lineage.content_hash}
    return dg.AssetMaterialization(
        lineage.stage.value, partition=str(lineage.day), metadata=metadata, tags=tags
    )


def evaluations(
    instance: dg.DagsterInstance, stage: Stage, date: dt.date, results: Sequence[CheckResult]
) -> Iterator[dg.AssetCheckEvaluation]:
    """The UI shows a result only if it points at the day's latest materialisation."""
    key = dg.AssetKey(stage.value)
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[str(date)])
    target = None
    for record in instance.fetch_materializations(wanted, limit=1).records if results else ():
        target = AssetCheckEvaluationTargetMaterializationData(
            storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
        )
    for result in results:
        yield dg.AssetCheckEvaluation(
            key, partition=str(date), target_materialization_data=target, **fields_of(result)
        )


def end_of_step() -> dg.MaterializeResult[None]:
    """An output that lets the next step run, and records no materialisation of its own."""
    return dg.MaterializeResult(metadata={SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True})
