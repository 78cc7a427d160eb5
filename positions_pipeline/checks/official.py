"""Does the return that is rebuilt from the table agree with the official one?"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from positions_pipeline.checks.candidate import Candidate, Verdict
from positions_pipeline.checks.registry import check
from positions_pipeline.errors import Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, Severity, about
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables

# Opening holdings alone miss the day's trades and fees.
HOLDINGS_ALONE_BP, WITH_TRANSACTIONS_BP = 25.0, 2.0
_ADVICE = (
    "List a missing split, spin-off, merger or dividend in the corporate-actions file, "
    "or mend the price."
)


@check(Stage.ATTRIBUTION_INPUT, rank=3, advice=_ADVICE, applies=lambda settings: settings.official)
def reconciles(
    candidate: Candidate,
    *,
    portfolio_bp: float | None = None,
    benchmark_bp: float = 2,
    require: bool = False,
) -> Verdict:
    """The contributions, summed, are close to the official return for the same period."""
    tables, table = candidate.tables, candidate.tables.side_tables["reconciliation"]
    limits = {"portfolio_bp": portfolio_bp, "benchmark_bp": benchmark_bp}
    findings = breaks(table, tables.workings["official"], tables, limits)
    must_wait = require or any(feed.require for feed in candidate.day.settings.official)
    severity = Severity.BLOCK if must_wait else Severity.WARN
    findings += [
        replace(not_reconciled(holder, kind, candidate.day), severity=severity)
        for holder, kind in awaited(table, set(candidate.tables.workings["with_figures"]["id"]))
    ]
    widest = table.select(pl.col("gap_bp").abs().max()).item()
    summary = f"{table['gap_bp'].count():,} reconciled; the widest gap is {widest or 0:.2f} bp."
    agreeing = table.filter(pl.col("gap_bp").abs() <= limit_of(tables.side_tables, limits)).select(
        "id", "kind"
    )
    proved = [
        (name, None) if kind == "portfolio" else (None, name) for name, kind in agreeing.rows()
    ]
    return Verdict(summary, findings, widest, proves=proved)


def not_reconciled(holder: str, kind: str, day: Day) -> Finding:
    said = f"{holder} is not reconciled: it has no official figure for {day} yet."
    return about(
        f"{kind}_id",
        holder,
        said,
        outcome=Outcome.WAITING,
        advice="It is checked when the figure comes.",
    )


def breaks(
    table: pl.DataFrame, figures: pl.DataFrame, period: Tables, limits: Mapping[str, Any]
) -> list[Finding]:
    """The rows of a `reconciliation` table whose gap is too wide. `figures` are the file's rows."""
    findings = []
    table = table.with_columns(limit=limit_of(period.side_tables, limits))
    for row in table.filter(pl.col("gap_bp").abs() > pl.col("limit")).to_dicts():
        holder, rebuilt, official, gap = row["id"], row["rebuilt"], row["official"], row["gap_bp"]
        column, most = f"{row['kind']}_id", row["limit"]
        said = (
            f"{holder} comes to {rebuilt:+.2%} and its official return is {official:+.2%}: "
            f"{abs(gap):,.1f} bp apart."
        )
        details = {"value": gap, "limits": (-most, most)}
        given = figures.filter(pl.col("id") == holder, pl.col("return").is_not_null()).tail(1)
        if len(given) and abs(official / 100 - rebuilt) < abs(rebuilt) / 4:
            feed, file, number = given.select("feed", "file", "row").row(0)
            said += f" {feed}: {file}, row {number} seems to be in percent."
            advice = f'Set `return_unit = "percent"` for {feed}.'
            findings.append(
                about(column, holder, said, severity=Severity.BLOCK, advice=advice, **details)
            )
        else:
            said += f" Suspects: {row['suspect']}." if row["suspect"] else ""
            findings.append(about(column, holder, said, **details))
    return findings


def awaited(table: pl.DataFrame, with_figures: Collection[str]) -> list[tuple[str, str]]:
    """Those that should have an official return and do not.

    Every portfolio should, unless the files are about benchmarks alone. A benchmark should if the
    files have figures for it on any day.
    """
    is_covered, is_portfolio = pl.col("id").is_in(list(with_figures)), pl.col("kind") == "portfolio"
    only_benchmarks = is_covered.any() & ~(is_covered & is_portfolio).any()
    lacking = table.filter(
        pl.col("official").is_null(), is_covered | (is_portfolio & ~only_benchmarks)
    )
    return [(holder, kind) for holder, kind in lacking.select("id", "kind").rows()]


def limit_of(side_tables: Mapping[str, pl.DataFrame], limits: Mapping[str, Any]) -> pl.Expr:
    """The widest gap allowed on each row of a period's `reconciliation`."""
    booked = side_tables["net_assets"].drop_nulls("flow")["portfolio_id"].implode()
    usual = (
        pl.when(pl.col("id").is_in(booked)).then(WITH_TRANSACTIONS_BP).otherwise(HOLDINGS_ALONE_BP)
    )
    portfolios = usual if limits["portfolio_bp"] is None else limits["portfolio_bp"]
    return pl.when(kind="portfolio").then(portfolios).otherwise(limits["benchmark_bp"])
