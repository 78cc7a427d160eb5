"""Checks that the previous close plus the day's transactions add up to today's holdings."""

import math
from collections.abc import Iterator
from typing import Any

import polars as pl

from positions_pipeline.checks.candidate import Candidate, Verdict
from positions_pipeline.checks.periods import labelled
from positions_pipeline.checks.registry import check
from positions_pipeline.model.findings import BASIS_POINT, Finding
from positions_pipeline.model.stages import Stage

# Quantities are printed to two places or more. A listed action may leave out a fraction of a share.
_ROUNDING, _ROUNDING_SHARE, _FRACTION = 0.011, 0.05 * BASIS_POINT, 1
# Two amounts are taken for the same if they are this close, which allows for costs and rates.
_SAME_AMOUNT = 0.002
_Rows = list[dict[str, Any]]


@check(
    Stage.ATTRIBUTION_INPUT,
    rank=1,
    advice="Ask for the corrected transactions or holdings.",
    applies=lambda settings: settings.transactions,
)
def rolls_forward(candidate: Candidate, *, cash_bp: float = 1) -> Verdict:
    """Each quantity, and the cash in each currency, equals that of the previous close plus the
    day's transactions and corporate actions.
    """
    workings = candidate.tables.workings
    gap_bp = (pl.col("unexplained") / pl.col("base") / BASIS_POINT).abs()
    cash = workings["cash"].with_columns(gap_bp=gap_bp, in_all=gap_bp.sum().over("portfolio_id"))
    is_reported = pl.col("gap_bp") >= pl.min_horizontal(
        cash_bp, pl.col("gap_bp").max().over("portfolio_id")
    )
    short = cash.filter(pl.col("in_all").fill_nan(0) > cash_bp, is_reported)
    unfollowed = _quantities_that_do_not_follow(candidate)

    accounts = pl.concat([short["portfolio_id"], unfollowed["portfolio_id"]]).implode()
    booked = workings["movements"].filter(pl.col("portfolio_id").is_in(accounts)).drop_nulls("file")
    by_account = {name: own.to_dicts() for (name,), own in booked.group_by("portfolio_id")}
    findings = [
        *_about_quantities(labelled(unfollowed, candidate), by_account),
        *_about_cash(short, by_account, cash_bp),
    ]
    most = max(cash["in_all"].fill_nan(0), default=0)
    count = candidate.tables.side_tables["net_assets"]["flow"].count()
    summary = f"{count:,} portfolios roll forward; at most {most:.2f} bp of cash is unexplained."
    return Verdict(
        summary, sorted(findings, key=lambda each: each.entity or ""), most, (None, cash_bp)
    )


def _quantities_that_do_not_follow(candidate: Candidate) -> pl.DataFrame:
    opening, closing = (pl.col(f"{when}_quantity").fill_null(0) for when in ("opening", "closing"))
    gap = pl.col("gap").abs()
    share = gap * pl.coalesce("closing_unit", "opening_unit").abs() / pl.col("base")
    return (
        candidate.tables.workings["unfollowed"]
        .lazy()
        .filter(pl.col("is_accrual").ne_missing(True))
        .with_columns(opening=opening, closing=closing, gap=closing - opening - pl.col("units"))
        # A holding that has no quantity has NaN, and cannot be followed.
        .filter(gap.is_not_nan(), gap > 1e-9 * pl.max_horizontal(opening.abs(), closing.abs()))
        .join(
            candidate.tables.side_tables["net_assets"].lazy().select("portfolio_id", "base"),
            "portfolio_id",
        )
        .filter(
            pl.when("has_listed_action")
            .then(gap >= _FRACTION)
            .otherwise((gap >= _ROUNDING) | (share > _ROUNDING_SHARE))
        )
        .sort("portfolio_id", "security")
        .collect()
    )


def _about_quantities(rows: pl.DataFrame, booked: dict[Any, _Rows]) -> Iterator[Finding]:
    for row in rows.to_dicts():
        account, gap = row["portfolio_id"], row["gap"]
        own = [each for each in booked.get(account, ()) if each["security"] == row["security"]]
        cause = _blamed_row(own, "units", gap) or _unbooked(row)
        yield Finding(
            f"{row['label']} in {account} does not roll forward: it opened with "
            f"{row['opening']:,.10g} and should close with {row['closing'] - gap:,.10g}, but the "
            f"holdings have {row['closing']:,.10g}. Likely cause: {cause}.",
            account,
            security=row["security_id"],
            value=gap,
        )


def _unbooked(row: dict[str, Any]) -> str:
    if row["opening_unit"] and row["closing_unit"] and row["opening"]:
        grown = (row["closing"] - row["units"]) / row["opening"]
        moved = row["closing_unit"] / row["opening_unit"]
        if grown > 0 and moved > 0 and abs(math.log(grown * moved)) < abs(math.log(grown)) / 3:
            return f"a split of {grown:.4g} for 1 that is neither listed nor booked"
    if not row["closing"]:
        return "a missing sale, or a missing row in the holdings"
    return f"a missing {'purchase' if row['gap'] > 0 else 'sale'}, or a wrong quantity"


def _about_cash(rows: pl.DataFrame, booked: dict[Any, _Rows], cash_bp: float) -> Iterator[Finding]:
    for row in rows.sort("portfolio_id", "cash_currency").to_dicts():
        account, gap, currency = row["portfolio_id"], row["unexplained"], row["cash_currency"]
        own = [each for each in booked.get(account, ()) if each["cash_currency"] == currency]
        advice, size = None, f"{abs(gap):,.2f} {row['value_currency'] or ''}".strip()
        cause = _blamed_row(own, "cash", gap) or "a missing transaction, or a wrong amount"
        is_doubled = _is_doubled(own, "cash", gap)
        if math.isclose(gap, -row["traded"], rel_tol=_SAME_AMOUNT) and not is_doubled:
            cause = (
                "cash that is shown only as settled, with no receivable or payable for the trades"
            )
            advice = "Ask for unsettled trades in the holdings, and list them in `cash_classes`."
        yield Finding(
            f"{f'{currency} cash' if currency else 'Cash'} in {account} does not roll forward: it "
            f"is {size} {'more' if gap > 0 else 'less'} than the transactions "
            f"give ({row['gap_bp']:,.1f} bp). Likely cause: {cause}.",
            account,
            security=currency,
            value=row["gap_bp"],
            limits=(None, cash_bp),
            advice=advice,
        )


def _blamed_row(booked: _Rows, column: str, gap: float) -> str | None:
    """Describes the transaction that would explain `gap` if it were removed or its sign were
    reversed. Returns None if there is no such transaction.
    """
    for times, fault in ((1, "is not in the holdings"), (2, "has the wrong sign")):
        for row in _of_size(booked, column, -gap / times)[-1:]:
            fault = "is a doubled row" if times == 1 and _is_doubled(booked, column, gap) else fault
            return f"the {row['type']} in {row['file']}, row {row['row']} {fault}"
    return None


def _is_doubled(booked: _Rows, column: str, gap: float) -> bool:
    return len(_of_size(booked, column, -gap)) > 1


def _of_size(booked: _Rows, column: str, size: float) -> _Rows:
    return [row for row in booked if math.isclose(row[column], size, rel_tol=_SAME_AMOUNT)]
