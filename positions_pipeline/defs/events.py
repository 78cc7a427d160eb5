"""One day's materialisation and check results, in Dagster's terms.

Two of Dagster's internal names are imported here and nowhere else. Its public API cannot give each
day of a range its own outcome: an output marks every day as materialised, and without an output
the next asset is skipped. The alternative is a run for each day, which `--partition-range` does
not allow and which costs several times as much: see docs/performance.md.
"""

import datetime as dt
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg
import polars as pl
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION

from positions_pipeline.model import wording
from positions_pipeline.model.findings import ARRIVED, CheckResult, Finding, Severity
from positions_pipeline.model.schemas import COLUMNS_OF
from positions_pipeline.model.stages import Stage, kinds_behind
from positions_pipeline.model.tables import filled
from positions_pipeline.redaction import redact
from positions_pipeline.stages.outcomes import Audited
from positions_pipeline.store.folder import Folder
from positions_pipeline.store.manifests import Manifest

_SEVERITIES = {
    Severity.BLOCK: dg.AssetCheckSeverity.ERROR,
    Severity.WARN: dg.AssetCheckSeverity.WARN,
}
_TYPE_NAMES = {pl.Float64: "double", pl.Int32: "int32", pl.Date: "date"}
_PREVIEW_ROWS = 5


def output_of_days(days: Iterator[Audited]) -> dg.Output[Iterator[Audited]]:
    """An output that records no materialisation itself. The IO manager records one for each day."""
    return dg.Output(days, metadata={SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True})


def table_schema(stage: Stage, *, described: bool = True) -> dg.TableSchema:
    return dg.TableSchema(
        [
            dg.TableColumn(
                column.name,
                _TYPE_NAMES.get(column.type.base_type(), "string"),
                column.about if described else None,
                dg.TableColumnConstraints(nullable=not column.required),
            )
            for column in COLUMNS_OF[stage]
        ]
    )


def materialization(
    key: dg.AssetKey, audited: Audited, manifest: Manifest, folder: Folder
) -> dg.AssetMaterialization:
    tables = audited.tables
    metadata: dict[str, Any] = {
        "path": dg.MetadataValue.path(
            folder.locate(folder.published(manifest.stage, manifest.day))
        ),
        "version": manifest.version,
        "dagster/row_count": manifest.row_count,
        "dagster/column_schema": table_schema(manifest.stage, described=False),
        "preview": _as_table(tables.rows.head(_PREVIEW_ROWS).select(filled(tables.rows))),
        **{
            f"{name}_rows": len(tables.side_tables[name])
            for name in ("rejected", "unmatched", "left_out")
            if name in tables.side_tables
        },
        **tables.notes,
    }
    if feeds := [(f.feed, f.outcome.value, f.row_count) for f in audited.attempt.feeds.values()]:
        metadata["feeds"] = _as_table(
            pl.DataFrame(feeds, ["feed", "outcome", "rows"], orient="row")
        )
    if manifest.withheld:
        metadata["withheld"] = wording.listed(entry.holder for entry in manifest.withheld)
    tags = {"dagster/data_version": manifest.content_hash}
    return dg.AssetMaterialization(key, partition=str(manifest.day), metadata=metadata, tags=tags)


def empty_materialization(key: dg.AssetKey, date: dt.date, why: str) -> dg.AssetMaterialization:
    """For a day that is complete without rows, and loads as an empty frame."""
    return dg.AssetMaterialization(key, why, {"dagster/row_count": 0}, partition=str(date))


def arrival(stage: Stage, message: str = "Materialised.", *, passed: bool = True) -> CheckResult:
    findings = [] if passed else [Finding(message, is_final=True)]
    return CheckResult(
        ARRIVED, Severity.BLOCK, " and ".join(kinds_behind(stage)), message, findings
    )


def evaluations(
    instance: dg.DagsterInstance, key: dg.AssetKey, date: dt.date, results: Sequence[CheckResult]
) -> Iterator[dg.AssetCheckEvaluation]:
    """One for each check. The UI shows it only if it points at the day's latest materialisation."""
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[str(date)])
    target = None
    for record in instance.fetch_materializations(wanted, limit=1).records if results else ():
        target = AssetCheckEvaluationTargetMaterializationData(
            storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
        )
    for name in dict.fromkeys(result.check for result in results):
        of_feeds = [result for result in results if result.check == name]
        worst = max(of_feeds, key=lambda result: (result.blocks, not result.passed))
        shown = {
            "measured": worst.value,
            "lower_limit": worst.limits[0],
            "upper_limit": worst.limits[1],
            "feed": worst.feed,
            "next_step": wording.next_step_of(worst, date),
        }
        said = [f"{r.feed}: " * (len(of_feeds) > 1) + wording.message_of(r) for r in of_feeds]
        yield dg.AssetCheckEvaluation(
            key,
            name,
            worst.passed,
            metadata={label: value for label, value in shown.items() if value not in (None, "")},
            target_materialization_data=target,
            severity=_SEVERITIES[worst.severity],
            description=redact(" ".join(said)),
            blocking=worst.blocks,
            partition=str(date),
        )


def _as_table(rows: pl.DataFrame) -> dg.MetadataValue[Any]:
    """A table of records and not Markdown, so that a feed's text stays text."""
    records = [
        dg.TableRecord({name: _shown(value) for name, value in row.items()})
        for row in rows.to_dicts()
    ]
    return dg.MetadataValue.table(
        records, dg.TableSchema([dg.TableColumn(name) for name in rows.columns])
    )


def _shown(value: object) -> str | None:
    return None if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)
