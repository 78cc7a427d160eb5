"""Infers what no file states, so that each quantity and the cash roll forward.

A leftover quantity is a trade at the close, and leftover cash is a flow at the end of the day. With
holdings alone, that gives weight x return. With a transactions feed, either one is a break.
"""

from collections.abc import Sequence

import polars as pl

from positions_pipeline.books import guesses
from positions_pipeline.books.kinds import IS_BOND, IS_CASH, IS_FUTURE, IS_MONEY
from positions_pipeline.books.movements import INFERRED, together, trade_type
from positions_pipeline.books.positions import A0, A1, FX, KEY, Q0, Q1, V0, V1, WHENS
from positions_pipeline.books.transactions import CASH_FLOWS, INCOME
from positions_pipeline.model.schemas import TEXT
from positions_pipeline.model.tables import attach

POOL = ["account", "cash_currency"]
AT_THE_CLOSE, ROUNDING = "a trade at the close", "rounding"
"""The rules that infer a leftover quantity."""

_CASH, _LEFTOVER = pl.col("cash"), pl.col("leftover")
_FEWEST_FOR_A_COMMON_FLOW = 3


def common_growth(grown: pl.Expr) -> pl.Expr:
    """The ratio by which most of an account's quantities grew, as when a fund takes in money."""
    is_calm = pl.col("price_ratio").log().abs() < guesses.ORDINARY_MOVE
    calm = pl.when(is_calm, ~IS_MONEY, grown > 0).then(grown)
    # An index or a feed of weights does not trade, so its calmest member shows the ratio.
    is_scaled = pl.col("is_index") & (calm.count() > 0) & (grown.count() > 1)
    is_scaled |= (~pl.col("is_counted") & pl.col("counted_ratio").is_null()).filter(grown > 0).all()
    by_calm = pl.when(grown > 0, ~IS_MONEY).then("price_ratio").log().abs()
    calmest = pl.when(is_scaled).then(grown.sort_by(by_calm, "security", nulls_last=True).first())
    common = pl.when(calm.count() >= _FEWEST_FOR_A_COMMON_FLOW).then(calm.median())
    return pl.coalesce(common, calmest, 1.0).over("account")


def undoes_the_move(grown: pl.Expr) -> pl.Expr:
    """The one test for a split: the units grew by about the ratio by which the price fell."""
    left = (grown * pl.col("price_ratio")).log().abs()
    return left.is_finite() & (grown > 0) & (left <= guesses.UNDOES_WITHIN * grown.log().abs())


def nearest_split(grown: pl.Expr, splits: Sequence[float] = guesses.SPLIT_RATIOS) -> pl.Expr:
    forward = pl.Series(splits, dtype=pl.Float64).log()
    ratios = pl.concat([-forward, forward]).sort()
    halfway = ((ratios + ratios.shift()) / 2).drop_nulls()
    place = pl.lit(halfway).search_sorted(grown.log().fill_nan(0).fill_null(0))
    return pl.lit(ratios).gather(place).exp().round_sig_figs(12)


def splits_of_an_index(rows: pl.DataFrame) -> pl.Series:
    """An index pays for nothing, so a share count that undoes a large price move is a split."""
    counted, grown, split = pl.col("counted_ratio"), pl.col("grown"), pl.col("nearest")
    # An index's count is too loose to tell 7:5 from 3:2, so only the commonest ratios are taken.
    commonest = [5 / 4, 4 / 3, 3 / 2, 5 / 3, 5 / 2, 7 / 2, *range(2, 201)]
    is_split = pl.all_horizontal(
        pl.col("price_ratio").log().abs() >= guesses.ORDINARY_MOVE,
        (grown / split).log().abs() <= guesses.SPLIT_QUANTITY_SLACK * split.log().abs(),
        undoes_the_move(split),
    )
    rows = rows.with_columns(grown=counted / common_growth(counted))
    rows = rows.with_columns(nearest=nearest_split(grown, commonest))
    return rows.select(pl.when(is_split).then(split)).to_series()


def with_accruals(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds accrued interest to `closing_price`, and keeps an accrued dividend `accrued_apart`.

    Interest goes with the units. A dividend is owed on the shares of its ex-date, whatever is
    traded later. Unless the security is a bond, the reading that leaves less unexplained is taken.
    """
    opening, listed = A0 * FX, pl.col("listed_income")
    units = Q0 * pl.col("shares")
    per_unit = pl.when(Q1 != 0).then(A1 / Q1).when(V1 == 0, units != 0).then(opening / units)
    unexplained = [(reading - opening - listed).abs() for reading in (per_unit * units, A1)]
    goes_with_units = (IS_BOND | (unexplained[0] <= unexplained[1])) & per_unit.is_not_null()
    # A bond that is gone on its coupon date has been paid its interest.
    is_paid_off = (Q1 == 0) & ((listed != 0) | pl.col("coupon_paid").is_not_null())
    rows = rows.with_columns(
        unit_accrued=pl.when(goes_with_units, ~is_paid_off).then(per_unit).otherwise(0.0),
        accrued_apart=pl.when(goes_with_units).then(0.0).otherwise(A1),
    )
    earned = pl.col("unit_accrued") * units + pl.col("accrued_apart") - opening
    is_the_dividend = (earned / listed >= guesses.LEFT_AFTER_TAX) & (listed != 0)
    return rows.with_columns(
        closing_price=pl.col("closing_price") + pl.col("unit_accrued"),
        accrual_earned=earned.fill_null(0),
        is_dividend_accrued=is_the_dividend.fill_null(False),
    )


def paid_accruals(rows: pl.DataFrame) -> pl.DataFrame:
    """With holdings alone, an accrual that falls with no payment listed was paid out in cash."""
    is_unlisted = (pl.col("listed_income") == 0) & pl.col("coupon_paid").is_null()
    earned = pl.col("accrual_earned")
    paid = rows.filter(~pl.col("is_booked"), ~IS_MONEY, earned * A0 < 0, is_unlisted)
    return _income(paid, -earned, "the accrual was paid")


def _income(rows: pl.DataFrame, cash: pl.Expr, rule: str) -> pl.DataFrame:
    how = {"type": pl.lit(INCOME, TEXT), "origin": INFERRED, "rule": pl.lit(rule, TEXT)}
    return rows.select(*KEY, **how, cash=cash, cash_currency="whole_currency")


def trades_at_the_close(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the trade that closes each position's two equations, where they are not closed."""
    cash = pl.col("leftover_cash")
    return rows.filter(~IS_CASH, (_LEFTOVER != 0) | (cash != 0)).select(
        *KEY,
        type=trade_type(pl.coalesce(pl.when(_LEFTOVER != 0).then(_LEFTOVER), -cash)),
        origin=INFERRED,
        rule=pl.when("rolls").then(pl.lit(ROUNDING, TEXT)).otherwise(pl.lit(AT_THE_CLOSE, TEXT)),
        units=_LEFTOVER,
        cash="leftover_cash",
        cash_currency="whole_currency",
    )


def main_balances(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the balance that takes each account's flows and interest in each currency."""
    is_delivered = pl.any_horizontal(Q0 != 0, Q1 != 0).fill_null(False)
    return (
        rows.filter(IS_CASH)
        .sort(is_delivered, pl.max_horizontal(V0, V1), "security", descending=True)
        .select("account", "account_currency", cash_currency="whole_currency", balance="security")
        .unique(POOL, keep="first")
    )


def in_pools(moved: pl.DataFrame, balances: pl.DataFrame) -> pl.DataFrame:
    """Settles each movement in the cash of its currency, or else in that of the account's own."""
    if moved.is_empty():
        return moved
    own = balances.filter(pl.col("cash_currency").eq_missing(pl.col("account_currency")))
    own = own.select("account", "account_currency", own_balance="balance")
    moved = attach(attach(moved, balances.select(*POOL, "balance"), POOL), own, ["account"])
    pool = pl.when(pl.col("balance").is_null()).then("account_currency").otherwise("cash_currency")
    security = pl.coalesce("security", "balance", "own_balance")
    moved = moved.with_columns(security, cash_currency=pool)
    return moved.drop("balance", "own_balance", "account_currency")


def leftover_cash(rows: pl.DataFrame, moved: pl.DataFrame) -> pl.DataFrame:
    """Returns how much each account's cash in each currency has changed beyond its movements."""
    bought = (pl.col("units") * pl.col("closing_price")).fill_nan(0).fill_null(0)
    change = V1 - V0 * pl.col("growth") - bought
    held = rows.filter(IS_CASH).select("account", cash_currency="whole_currency", leftover=change)
    paid = moved.select(*POOL, leftover=-_CASH)
    return pl.concat([held, paid]).group_by(POOL).agg(_LEFTOVER.sum())


def as_the_cash_shows(
    moved: pl.DataFrame, rows: pl.DataFrame, leftovers: pl.DataFrame, days: int
) -> pl.DataFrame | None:
    """Reads each ambiguous movement the way that the cash moved. Returns None if none changes.

    Such are a fee of unsure sign, a future's amounts, which may or may not include its margin, and
    the last days' interest in a coupon.
    """
    if moved.is_empty():
        return None
    by_account, left = leftovers.group_by("account").agg(left=_LEFTOVER.sum()), pl.col("left")

    def fitting(changes: pl.DataFrame, by: float = 0) -> pl.DataFrame:
        leaves_less = (left - _CASH.sum().over("account")).abs() < (1 - by) * left.abs()
        return changes.join(by_account, "account").filter(leaves_less)

    # A payment that is booked twice leaves as much unexplained if one is read as a refund.
    unsure = moved.filter("is_sign_unsure")
    refunds = fitting(unsure.select("account", cash=-2 * _CASH), by=guesses.PLAINLY)
    notional = pl.col("notional")
    is_paid = (_CASH != notional.fill_null(0)).any()
    amounts = moved.group_by(KEY).agg(notional.sum(), is_paid=is_paid)
    futures = rows.filter(IS_FUTURE, "is_booked").join(amounts.filter("is_paid"), KEY)
    opening, closing = (pl.col(f"{when}_unrealised").fill_null(0) for when in WHENS)
    margin = closing - opening * FX - (V1 - V0 * FX + notional)
    margins = fitting(_income(futures, margin, "the booked amounts include the margin"))
    most = _CASH * days / guesses.SHORTEST_ACCRUAL_DAYS
    coupons = together([paid_accruals(rows)]).filter(_CASH > 0)
    coupons = coupons.join(by_account.filter(left > 0), "account").with_columns(
        cash=most * (left / most.sum().over("account")).clip(None, 1),
        rule=pl.lit("the cash shows the last days' interest", TEXT),
    )
    if not (len(refunds) or len(margins) or len(coupons)):
        return None
    is_refund = pl.col("is_sign_unsure") & pl.col("account").is_in(refunds["account"].implode())
    moved = moved.with_columns(pl.col("cash", "flow") * pl.when(is_refund).then(-1).otherwise(1))
    return together([moved, margins, coupons])


def flows_at_the_end(leftovers: pl.DataFrame) -> pl.DataFrame:
    deposit, withdrawal = (pl.lit(name, TEXT) for name in CASH_FLOWS)
    return leftovers.select(
        *POOL,
        type=pl.when(_LEFTOVER > 0).then(deposit).otherwise(withdrawal),
        origin=INFERRED,
        rule=pl.lit("a flow at the end of the day", TEXT),
        cash=_LEFTOVER,
        flow=_LEFTOVER,
    )
