"""Checks that an account with transactions needs no inferred trade or flow to reach its close."""

from collections.abc import Iterator

import polars as pl

from positions_pipeline.books.inference import AT_THE_CLOSE, POOL, undoes_the_move
from positions_pipeline.books.positions import KEY, Q0, Q1, V0, V1
from positions_pipeline.books.transactions import CASH_FLOWS, TRADES
from positions_pipeline.checks.candidate import Candidate, Judgement
from positions_pipeline.checks.registry import check
from positions_pipeline.model.findings import BASIS_POINT, Finding, about
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import attach
from positions_pipeline.model.wording import FINDINGS_SHOWN
from positions_pipeline.settings import Settings
from positions_pipeline.settings.sections import CASH_BP

# Two amounts are taken for the same if they are this close, which allows for costs and rates.
_SAME_AMOUNT = 0.002
_GAP = pl.col("gap")
_SETTLED = "cash that is shown only as settled, with no receivable or payable for the trades"
_CORRECT_IT = (
    "Ask for the corrected transactions or holdings, or add the missing entry in a second "
    "[[transactions]] feed."
)
_IF_A_SPLIT = "If it is a split, list it in a [corporate_actions] file."
_IF_SETTLED = (
    f"{_CORRECT_IT} If the custodian's cash omits trades until they settle, set "
    '`cash_basis = "settled"` for the holdings, and map `settle_date`.'
)


@check(
    Stage.ATTRIBUTION_INPUT,
    rank=1,
    advice=_CORRECT_IT,
    applies=lambda settings: settings.transactions,
)
def rolls_forward(candidate: Candidate, *, cash_bp: float = CASH_BP) -> Judgement:
    """Each quantity and each currency's cash is the last close's, plus what the day has moved."""
    workings = candidate.tables.workings
    accounts = workings["accounts"].filter("is_booked")["account", "account_currency", "base"]
    moved = workings["movements"].join(accounts, "account")
    booked, at_the_close = moved.filter(origin="booked"), moved.filter(rule=AT_THE_CLOSE)
    gap_bp = (pl.col("flow") / pl.col("base") / BASIS_POINT).abs().fill_nan(0)
    cash = moved.filter(pl.col("type").is_in(CASH_FLOWS), origin="inferred").select(
        *POOL, "account_currency", gap="flow", gap_bp=gap_bp, in_all=gap_bp.sum().over("account")
    )
    is_reported = pl.col("gap_bp") >= pl.min_horizontal(cash_bp, pl.max("gap_bp").over("account"))
    unfollowed = workings["entries"].join(at_the_close.select(*KEY, gap="units"), KEY)
    findings = list(_about_quantities(unfollowed, booked, candidate))
    unexplained_cash = cash.filter(pl.col("in_all") > cash_bp, is_reported).with_columns(
        is_after_trades=pl.col("account").is_in(unfollowed["account"].implode())
    )
    findings += _about_cash(unexplained_cash, booked, cash_bp, candidate.day.settings)
    findings.sort(key=lambda each: each.entity or "")
    most = max(cash["in_all"], default=0)
    unexplained = f"at most {most:.2f} bp of cash is unexplained."
    said = f"{len(accounts):,} portfolios roll forward; {unexplained}"
    return Judgement(said, findings, most, (None, cash_bp))


def _about_quantities(
    rows: pl.DataFrame, booked: pl.DataFrame, candidate: Candidate
) -> Iterator[Finding]:
    grown = Q1 / (Q1 - _GAP)
    ratio = grown.round(4).cast(pl.String).str.strip_suffix(".0")
    is_split = undoes_the_move(grown) & grown.is_finite()
    unbooked = (
        pl.when(is_split)
        .then(pl.format("a split of {} for 1 that is neither listed nor booked", ratio))
        .when(Q1 == 0)
        .then(pl.lit("a missing sale, or a missing row in the holdings"))
        .when(_GAP > 0)
        .then(pl.lit("a missing purchase, or a wrong quantity"))
        .otherwise(pl.lit("a missing sale, or a wrong quantity"))
    )
    rows = rows.with_columns(price_ratio=(V1 / Q1) / (V0 / Q0)).sort(KEY)
    rows = rows.with_columns(unbooked=unbooked, is_split=is_split, count=pl.len().over("account"))
    shown = rows.filter(pl.int_range(pl.len()).over("account") < FINDINGS_SHOWN)
    for row in candidate.labelled(_with_blamed_rows(shown, booked, KEY, "units")).to_dicts():
        more = f" {row['count']:,} holdings do not." if row["count"] > FINDINGS_SHOWN else ""
        yield Finding(
            f"{row['label']} in {row['account']} does not roll forward: it opened with "
            f"{row['opening_quantity']:,.10g} and should close with "
            f"{row['closing_quantity'] - row['gap']:,.10g}, but the holdings have "
            f"{row['closing_quantity']:,.10g}. Likely cause: "
            f"{row['blamed'] or row['unbooked']}.{more}",
            row["account"],
            security=row["security_id"],
            value=row["gap"],
            advice=_IF_A_SPLIT if row["is_split"] and not row["blamed"] else None,
        )


def _about_cash(
    rows: pl.DataFrame, booked: pl.DataFrame, cash_bp: float, settings: Settings
) -> Iterator[Finding]:
    traded = booked.filter(pl.col("type").is_in(TRADES)).group_by(POOL).agg(traded=pl.sum("cash"))
    rows = attach(_with_blamed_rows(rows, booked, POOL, "cash"), traded, POOL)
    rows = rows.with_columns(is_unsettled=_GAP.is_close(-pl.col("traded"), rel_tol=_SAME_AMOUNT))
    for row in rows.sort(POOL).to_dicts():
        account, gap, currency = row["account"], row["gap"], row["cash_currency"]
        cash = f"{f'{currency} cash' if currency else 'Cash'} in {account}"
        size = f"{abs(gap):,.2f} {row['account_currency'] or ''}".strip()
        size += f" {'more' if gap > 0 else 'less'} than the transactions give"
        size += f" ({row['gap_bp']:,.1f} bp)"
        cause = row["blamed"] or "a missing transaction, or a wrong amount"
        cause = _SETTLED if row["is_unsettled"] else cause
        said = f"{cash} does not roll forward: it is {size}. Likely cause: {cause}."
        is_declared = settings.has_settled_cash(account) and not row["is_unsettled"]
        advice = _CORRECT_IT if is_declared else _IF_SETTLED
        if row["is_after_trades"]:  # the cash itself may well be right
            said, advice = f"If those units were traded at the close, {cash} would be {size}.", ""
        details = {"value": row["gap_bp"], "limits": (None, cash_bp), "advice": advice}
        yield about("portfolio_id", account, said, security=currency, **details)


def _with_blamed_rows(
    rows: pl.DataFrame, booked: pl.DataFrame, keys: list[str], column: str
) -> pl.DataFrame:
    """Adds `blamed`: the transaction that would explain `gap` if removed or reversed."""
    is_spare = pl.col(column).is_close(-_GAP, rel_tol=_SAME_AMOUNT)
    is_reversed = (2 * pl.col(column)).is_close(-_GAP, rel_tol=_SAME_AMOUNT)
    fault = (
        pl.when(is_spare.sum() > 1)
        .then(pl.lit("is a doubled row"))
        .when(is_spare.any())
        .then(pl.lit("is not in the holdings"))
        .otherwise(pl.lit("has the wrong sign"))
    )
    # Either of two equal rows may be the spare one, above all if they are in two feeds.
    place = pl.format("{}, row {}", "file", "row").filter(is_spare | ~is_spare.any())
    said = pl.format("the {} in {} {}", pl.last("type"), place.tail(2).str.join(" and "), fault)
    suspects = booked.join(rows.select(*keys, "gap"), keys, nulls_equal=True)
    suspects = suspects.filter(is_spare | is_reversed).sort(is_spare, "file", "row")
    return attach(rows, suspects.group_by(keys).agg(blamed=said), keys)
