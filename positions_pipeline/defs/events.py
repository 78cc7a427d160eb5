"""One day's materialisation, check results and failure, in Dagster's terms.

Its public API cannot give each day of a range its own when some days fail: an output marks every
partition as materialised, and without one the next step is skipped. So two internal names are
imported here. pyproject.toml bounds the version, and tests fail if either changes its meaning.
"""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION

from positions_pipeline.core.results import ARRIVED, CheckResult, Severity
from positions_pipeline.model.stages import Stage, feeds_of
from positions_pipeline.runner.building import Stopped
from positions_pipeline.store.lineage import Lineage

_SEVERITIES = {
    Severity.BLOCK: dg.AssetCheckSeverity.ERROR,
    Severity.WARN: dg.AssetCheckSeverity.WARN,
}
_SHOWN = ("measured", "lower_limit", "upper_limit", "feed", "next_step")


def arrival(stage: Stage, message: str = "Materialised.", *, passed: bool = True) -> CheckResult:
    return CheckResult(ARRIVED, passed, Severity.BLOCK, message, " and ".join(feeds_of(stage)))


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
            key,
            result.check_name,
            result.passed,
            metadata={n: value for n in _SHOWN if (value := getattr(result, n)) not in (None, "")},
            target_materialization_data=target,
            severity=_SEVERITIES[result.severity],
            description=result.message,
            partition=str(date),
        )


def end_of_range() -> dg.MaterializeResult[None]:
    """An output that lets the next step run, and records no materialisation of its own."""
    return dg.MaterializeResult(metadata={SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True})


def failure(stopped: Stopped) -> dg.Failure:
    metadata = {"outcome": stopped.outcome.value, "traceback": stopped.traceback}
    return dg.Failure(
        stopped.message,
        {name: text for name, text in metadata.items() if text},
        allow_retries=False,
    )
