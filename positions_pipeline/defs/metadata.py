"""Builds what Dagster's UI shows for a table: its columns, materialisation and check results."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dagster as dg
import polars as pl

from positions_pipeline.checks import checks_on
from positions_pipeline.defs.names import Names
from positions_pipeline.model import wording
from positions_pipeline.model.findings import ARRIVED, CheckResult, Finding, Severity
from positions_pipeline.model.schemas import COLUMNS_OF
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import filled
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.stages.fingerprints import digest
from positions_pipeline.stages.publishing import Audited

_TYPE_NAMES = {pl.Float64: "double", pl.Int32: "int32", pl.Date: "date"}
_PREVIEW_ROWS = 5
_COUNTED = ("rejected", "unmatched", "left_out")
_MADE_FROM = {"inputs", "deliveries", "slices", "selection", "settings", "withheld"}


def table_schema(stage: Stage) -> dg.TableSchema:
    return dg.TableSchema(
        [
            dg.TableColumn(
                column.name,
                _TYPE_NAMES.get(column.type.base_type(), "string"),
                column.about,
                dg.TableColumnConstraints(nullable=not column.required),
            )
            for column in COLUMNS_OF[stage]
        ]
    )


def check_specs(
    stage: Stage, settings: Settings, days: dg.PartitionsDefinition[str], names: Names
) -> list[dg.AssetCheckSpec]:
    """Declares the stage's checks to Dagster, plus the `arrived` check for overdue days.

    If the settings hold back bad portfolios, no check is declared as blocking: a failed check then
    stops only the portfolios at fault, not the run.
    """
    checks = [
        (each.name, each.description, each.severity == Severity.BLOCK and not settings.withholds)
        for each in checks_on(stage, settings)
    ]
    checks.append((ARRIVED, "The day was materialised by the time that it was due.", False))
    # `partitions_def` gives a check a status per day. It is a Dagster preview, used only here.
    return [
        dg.AssetCheckSpec(
            name, asset=names.key(stage), description=about, blocking=blocks, partitions_def=days
        )
        for name, about, blocks in checks
    ]


def materialization(
    context: dg.AssetExecutionContext, audited: Audited
) -> dg.MaterializeResult[Audited]:
    tables, manifest = audited.tables, audited.manifest
    facts: dict[str, Any] = {
        "dagster/row_count": len(tables.rows),
        "dagster/column_schema": table_schema(manifest.stage),
        "preview": _as_table(tables.rows.head(_PREVIEW_ROWS).select(filled(tables.rows))),
        **{f"{n}_rows": len(tables.side_tables[n]) for n in _COUNTED if n in tables.side_tables},
        **tables.notes,
    }
    if feeds := [(f.feed, f.outcome.value, f.row_count) for f in audited.attempt.feeds.values()]:
        facts["feeds"] = _as_table(pl.DataFrame(feeds, ["feed", "outcome", "rows"], orient="row"))
    if manifest.withheld:
        facts["withheld"] = wording.listed(entry.entity for entry in manifest.withheld)
    evaluated = {result.check for result in audited.results}
    others = [
        CheckResult(
            key.name,
            Severity.BLOCK,
            "",
            "Materialised." if key.name == ARRIVED else "No rows came to check.",
        )
        for key in context.selected_asset_check_keys
        if key.name not in evaluated
    ]
    return dg.MaterializeResult(
        value=audited,
        metadata=facts,
        check_results=check_results(context, [*audited.results, *others], manifest.day),
        data_version=dg.DataVersion(digest(manifest.model_dump(include=_MADE_FROM))),
    )


def with_withheld(audited: Audited) -> list[CheckResult]:
    """Returns a partly published day's check results, with `all_present` marked as failed.

    The findings of `all_present` name the portfolios that were held back, and say why.
    """
    missing = [
        Finding(line, is_final=True) for line in wording.who_is_withheld(audited.manifest.withheld)
    ]
    return [
        replace(result, findings=missing) if result.check == "all_present" else result
        for result in audited.results
    ]


def nothing_to_check(context: dg.AssetExecutionContext, why: str) -> list[dg.AssetCheckResult]:
    return [
        dg.AssetCheckResult(
            passed=True, check_name=key.name, description=f"Nothing to check. {why}"
        )
        for key in context.selected_asset_check_keys
    ]


def check_results(
    context: dg.AssetExecutionContext, results: Sequence[CheckResult], date: dt.date
) -> list[dg.AssetCheckResult]:
    """Returns one Dagster result per check. A check that ran on several feeds reports its worst."""
    selected, found = {key.name for key in context.selected_asset_check_keys}, []
    for name in dict.fromkeys(result.check for result in results if result.check in selected):
        of_feeds = [result for result in results if result.check == name]
        worst = max(of_feeds, key=lambda result: (result.blocks, not result.passed))
        shown = {
            "measured": worst.value,
            "lower_limit": worst.limits[0],
            "upper_limit": worst.limits[1],
            "feed": worst.feed,
            "next_step": redact(wording.next_step_of(worst, date)),
        }
        said = [f"{r.feed}: " * (len(of_feeds) > 1) + wording.message_of(r) for r in of_feeds]
        is_an_error = worst.blocks or (worst.passed and worst.severity == Severity.BLOCK)
        found.append(
            dg.AssetCheckResult(
                passed=worst.passed,
                check_name=name,
                metadata={
                    label: value for label, value in shown.items() if value not in (None, "")
                },
                severity=dg.AssetCheckSeverity.ERROR if is_an_error else dg.AssetCheckSeverity.WARN,
                description=redact(" ".join(said)),
            )
        )
    return found


def _as_table(rows: pl.DataFrame) -> dg.MetadataValue[Any]:
    """Converts rows to a Dagster table. Markdown is avoided so that no feed's text is rendered."""
    records = [
        dg.TableRecord({name: _shown(value) for name, value in row.items()})
        for row in rows.to_dicts()
    ]
    return dg.MetadataValue.table(
        records, dg.TableSchema([dg.TableColumn(name) for name in rows.columns])
    )


def _shown(value: object) -> str | None:
    return None if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)
