"""Builds what Dagster's UI shows for a table: its columns, materialisation and check results."""

import datetime as dt
from collections.abc import Collection, Sequence
from functools import partial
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
from positions_pipeline.model.wording import grouped
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.stages.publishing import Audited
from positions_pipeline.store.folder import Folder

_TYPE_NAMES = {pl.Float64: "double", pl.Int32: "int32", pl.Date: "date"}
_PREVIEW_ROWS = 5
_COUNTED = ("rejected", "unmatched", "left_out")


def table_schema(stage: Stage) -> dg.TableSchema:
    columns = []
    for name, kind, about, is_required in COLUMNS_OF[stage]:
        shown, nulls = _TYPE_NAMES.get(kind.base_type(), "string"), not is_required
        columns.append(dg.TableColumn(name, shown, about, dg.TableColumnConstraints(nulls)))
    return dg.TableSchema(columns)


def check_specs(
    stage: Stage, settings: Settings, days: dg.PartitionsDefinition[str], names: Names
) -> list[dg.AssetCheckSpec]:
    """No check is blocking if a failed one holds back only the portfolios at fault."""
    # `partitions_def` gives a check a status per day. It is a Dagster preview, used only here.
    spec = partial(dg.AssetCheckSpec, asset=names.key(stage), partitions_def=days)
    blocks = None if settings.withholds else Severity.BLOCK
    specs = [
        spec(c.name, description=c.description, blocking=c.severity == blocks)
        for c in checks_on(stage, settings)
    ]
    arrived = spec(ARRIVED, description="The day was materialised by the time that it was due.")
    return [*specs, arrived] if stage == Stage.ATTRIBUTION_INPUT else specs


def facts(audited: Audited, folder: Folder) -> dict[str, Any]:
    tables, manifest = audited.tables, audited.manifest
    path = folder.locate(folder.published(manifest.stage, manifest.day))
    shown: dict[str, Any] = {
        "dagster/row_count": len(tables.rows),
        "path": dg.MetadataValue.path(path),
        "preview": _as_table(tables.rows.head(_PREVIEW_ROWS).select(filled(tables.rows))),
    }
    counts = {f"{n}_rows": len(tables.side_tables[n]) for n in _COUNTED if n in tables.side_tables}
    shown |= {label: figure for label, figure in {**counts, **tables.notes}.items() if figure}
    if feeds := [(f.feed, f.outcome.value, f.row_count) for f in audited.attempt.feeds.values()]:
        shown["feeds"] = _as_table(pl.DataFrame(feeds, ["feed", "outcome", "rows"], orient="row"))
    if manifest.withheld:
        shown["held_back"] = wording.listed(entry.entity for entry in manifest.withheld)
    return shown


def all_check_results(selected: Collection[str], audited: Audited) -> list[dg.AssetCheckResult]:
    """Returns every check's result. On a partial day, `all_present` says who is held back."""
    results = list(audited.results)
    if audited.is_a_partial_day:
        causes = wording.who_is_withheld(audited.manifest.withheld)
        missing = [Finding(cause, is_final=True) for cause in causes]
        results = [result for result in results if result.check != "all_present"]
        results.append(CheckResult("all_present", Severity.BLOCK, "", "", missing))
    evaluated = {result.check for result in results}
    for name in sorted({*selected} - evaluated):
        said = "The day has been built." if name == ARRIVED else "No rows came to check."
        results.append(CheckResult(name, Severity.BLOCK, "", said))
    return check_results(selected, results, audited.manifest.day)


def check_results(
    selected: Collection[str], results: Sequence[CheckResult], date: dt.date
) -> list[dg.AssetCheckResult]:
    """Returns one Dagster result per check. A check that ran on several feeds reports its worst."""
    by_check = grouped((r for r in results if r.check in selected), lambda result: result.check)
    return [_result(of_feeds, date) for of_feeds in by_check.values()]


def _result(of_feeds: list[CheckResult], date: dt.date) -> dg.AssetCheckResult:
    worst = max(of_feeds, key=lambda result: (bool(result.blocking), not result.passed))
    next_step = redact(wording.next_step_of(worst, date))
    shown: dict[str, Any] = {"feed": worst.feed, "next_step": next_step}
    value, (lower, upper) = worst.value, worst.limits
    # A check may pass or fail for another reason than its figure, which is then not shown.
    is_outside = value is not None and (
        (lower is not None and value < lower) or (upper is not None and value > upper)
    )
    seems_to_fail = is_outside if worst.limits != (None, None) else bool(value) and not worst.passed
    if value is None or seems_to_fail != worst.passed:
        shown = {"measured": value, "lower_limit": lower, "upper_limit": upper, **shown}
    said = [f"{r.feed}: " * (len(of_feeds) > 1) + wording.message_of(r) for r in of_feeds]
    is_an_error = worst.blocking or (worst.passed and worst.severity == Severity.BLOCK)
    return dg.AssetCheckResult(
        passed=worst.passed,
        check_name=worst.check,
        metadata={label: value for label, value in shown.items() if value not in (None, "")},
        severity=dg.AssetCheckSeverity.ERROR if is_an_error else dg.AssetCheckSeverity.WARN,
        description=redact(" ".join(said)),
    )


def _as_table(rows: pl.DataFrame) -> dg.MetadataValue[Any]:
    """Converts rows to a Dagster table. Markdown is avoided so that no feed's text is rendered."""
    shown = rows.with_columns(pl.col(pl.Float64).round_sig_figs(12)).cast(pl.String)
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows.columns])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in shown.to_dicts()], schema)
