"""Checks that the returns calculated from holdings agree with the official returns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from positions_pipeline.checks.candidate import Candidate, Judgement
from positions_pipeline.checks.registry import check
from positions_pipeline.errors import Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, Severity, about
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables
from positions_pipeline.model.wording import listed, place_of

# A return calculated without transactions misses the day's trades and fees, so its limit is wider.
HOLDINGS_ALONE_BP, WITH_TRANSACTIONS_BP = 25.0, 2.0
_BENCHMARK_BP, _MONTH_BP = 2, 25.0
_ADVICE = (
    "List a missing split, spin-off, merger or dividend in the corporate-actions file, "
    "or fix the price."
)
_ID, _GAP = pl.col("id"), pl.col("gap_bp").abs()
_SideTables = Mapping[str, pl.DataFrame]


@check(Stage.ATTRIBUTION_INPUT, rank=3, advice=_ADVICE, applies=lambda settings: settings.official)
def reconciles(
    candidate: Candidate,
    *,
    portfolio_bp: float | None = None,
    benchmark_bp: float = _BENCHMARK_BP,
    month_bp: float | None = None,
    require: bool = False,
) -> Judgement:
    """The contributions, summed, are close to the official return for the same period."""
    tables, table = candidate.tables, candidate.tables.side_tables["reconciliation"]
    limits = {"portfolio_bp": portfolio_bp, "benchmark_bp": benchmark_bp, "month_bp": month_bp}
    findings = breaks(with_limits(table, tables.side_tables, limits), tables.workings["official"])
    must_wait = require or any(feed.require for feed in candidate.day.settings.official)
    severity = Severity.BLOCK if must_wait else Severity.WARN
    findings += [replace(each, severity=severity) for each in awaited(tables, candidate.day)]
    widest = table.select(_GAP.max()).item()
    summary = f"{table['gap_bp'].count():,} reconciled; the widest gap is {widest or 0:.2f} bp."
    agreeing = table.filter(_GAP <= limit_of(tables.side_tables, limits))["id", "kind"].rows()
    proved = [(name, None) if kind == "portfolio" else (None, name) for name, kind in agreeing]
    return Judgement(summary, findings, widest, proves=proved)


def limit_of(side_tables: _SideTables, limits: Mapping[str, Any]) -> pl.Expr:
    """The widest gap, in basis points, that each row of a `reconciliation` table may have."""
    usual = pl.when(_is_booked(side_tables)).then(WITH_TRANSACTIONS_BP).otherwise(HOLDINGS_ALONE_BP)
    portfolios = pl.when(kind="portfolio").then(pl.coalesce(limits.get("portfolio_bp"), usual))
    return portfolios.otherwise(limits.get("benchmark_bp", _BENCHMARK_BP))


def with_limits(table: pl.DataFrame, sides: _SideTables, limits: Mapping[str, Any]) -> pl.DataFrame:
    """Returns a row for each daily and each monthly gap in `table`, with its `limit`."""
    days = table.select(pl.exclude("^month_.*$"), limit=limit_of(sides, limits), is_month=False)
    # A firm that sets a wide daily limit has returns that differ by design, and more so in a month.
    widened = max(_MONTH_BP, 2 * (limits.get("portfolio_bp") or 0))
    limit = pl.lit(limits.get("month_bp"), pl.Float64).fill_null(widened)
    figures = pl.col("^month_.*$").name.map(lambda name: name.removeprefix("month_"))
    months = table.drop_nulls("month_gap_bp")
    months = months.select(_ID, "kind", figures, limit=limit, is_month=True)
    return pl.concat([days, months], how="diagonal_relaxed")


def breaks(table: pl.DataFrame, figures: pl.DataFrame) -> list[Finding]:
    """Finds each gap that is over its `limit`. `figures` has the official file's rows, to cite."""
    findings = []
    for row in table.filter(_GAP > pl.col("limit")).to_dicts():
        entity, rebuilt, official, gap = row["id"], row["rebuilt"], row["official"], row["gap_bp"]
        said = f"{entity} comes to {rebuilt:+.2%}{' for the month' if row['is_month'] else ''} "
        said += f"and its official return is {official:+.2%}: {abs(gap):,.1f} bp apart."
        details = {"value": gap, "limits": (-row["limit"], row["limit"])}
        given = figures.filter(id=entity).drop_nulls("return").to_dicts() if len(figures) else []
        if given and abs(official / 100 - rebuilt) < abs(rebuilt) / 4:
            said += f" {place_of(given[-1])} seems to be in percent."
            advice = f'Set `return_unit = "percent"` for {given[-1]["feed"]}.'
            details |= {"severity": Severity.BLOCK, "advice": advice}
        elif row["suspect"]:
            said += f" Suspects: {row['suspect']}."
        findings.append(about(f"{row['kind']}_id", entity, said, **details))
    return findings


def awaited(period: Tables, day: Day) -> list[Finding]:
    """Finds each official return, for the day or the month, that is expected and has not come."""
    table, usual = period.side_tables["reconciliation"], period.workings["with_figures"]
    lacking, findings = table.clear(), []
    if any(feed.frequency == "daily" for feed in day.settings.official):
        is_expected = _expects_one(usual, period.side_tables)
        lacking = table.filter(is_expected, pl.col("official").is_null())
    in_the_month = table.drop_nulls("month_rebuilt").filter(pl.col("month_official").is_null())
    strangers = sorted(set(usual["id"]) - {*table["id"], *day.settings.portfolios})
    details = {"outcome": Outcome.WAITING, "advice": "It is checked when the figure comes."}
    for span, rows in ((day, lacking), (f"{day.date:%Y-%m}", in_the_month)):
        for entity, kind in rows["id", "kind"].rows():
            said = f"{entity} is not reconciled: it has no official figure for {span} yet."
            if strangers and entity not in usual["id"]:
                said += f" The figures for {listed(strangers, 3)} fit no portfolio or benchmark."
            findings.append(about(f"{kind}_id", entity, said, **details))
    return findings


def _expects_one(figures: pl.DataFrame, side_tables: _SideTables) -> pl.Expr:
    """An account with any daily return in `figures` is expected to have today's.

    So is a portfolio with no monthly returns and no transactions, since nothing else can check it,
    unless all the daily returns are for benchmarks.
    """
    daily, monthly = (figures.filter(is_monthly=each)["id"].implode() for each in (False, True))
    is_covered, is_portfolio = _ID.is_in(daily), pl.col("kind") == "portfolio"
    only_benchmarks = is_covered.any() & ~(is_covered & is_portfolio).any()
    is_proved = _ID.is_in(monthly) | _is_booked(side_tables)
    return is_covered | (is_portfolio & ~only_benchmarks & ~is_proved)


def _is_booked(side_tables: _SideTables) -> pl.Expr:
    return _ID.is_in(side_tables["net_assets"].drop_nulls("flow")["portfolio_id"].implode())
