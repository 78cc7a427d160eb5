"""The ledger: one day of any account, whether a portfolio or a benchmark. Cash is a security.

    closing quantity = opening quantity + units moved
    gain = closing value - opening value + cash that it brought in - flow
    contribution = gain / base = weight x return + (trading + costs) / base

Only the source of the movements differs from one account to the next.
"""

from dataclasses import dataclass

import polars as pl

from positions_pipeline.books import bonds, guesses, inference, movements, prices
from positions_pipeline.books.actions import with_terms_of_actions
from positions_pipeline.books.currencies import Rates, currency_move
from positions_pipeline.books.kinds import IS_ACCRUAL, IS_CASH, IS_MONEY
from positions_pipeline.books.lots import place_in_order
from positions_pipeline.books.movements import together
from positions_pipeline.books.period import FEES, Period
from positions_pipeline.books.positions import FX, KEY, KEYS, Q0, Q1, V0, V1, with_owed
from positions_pipeline.books.prices import BENCHMARK
from positions_pipeline.books.transactions import (
    ACTION,
    CASH_FLOWS,
    COSTS,
    EXCHANGE,
    INCOME,
    TRADES,
    TRANSFERS,
)
from positions_pipeline.model.schemas import TEXT, numbers, texts
from positions_pipeline.model.tables import attach, conform, first_known

FEED, PRICE, NONE = (pl.lit(name, TEXT) for name in ("feed", "price", "none"))
"""Where a return came from, in the column `return_source`, if not from the `BENCHMARK`."""

_UNITS, _CASH, _FLOW, _GAIN = (pl.col(name) for name in ("units", "cash", "flow", "gain"))
_TYPE, _IS_BOOKED = pl.col("type"), pl.col("is_booked")
# Sums of many amounts differ from zero by this much of the account, whatever the files say.
_ARITHMETIC_ERROR = 1e-11
_CLOSES = ("opening_quantity", "closing_quantity", "opening_value", "closing_value")
_PARTS = ("units", "cash", "flow", "currency_gain", "income", "trading", "costs")
ENTRY = KEYS | numbers(*_CLOSES, *_PARTS, "gain", "fx", "weight", "return", "contribution")
ENTRY |= numbers("trading_share") | texts("return_source", "currency")
"""What is kept of a position once it has been worked and examined."""
TOTALS = texts("account") | numbers("opening_value", "closing_value", "flow", "base")
TOTALS |= numbers("unexplained", "management_fee", "turnover")


@dataclass(frozen=True)
class Ledger:
    rows: pl.DataFrame
    """One row for each account and security, with the workings that the checks compare."""
    movements: pl.DataFrame
    totals: pl.DataFrame

    is_stated: bool = False
    """True if the feed states every return, so that the rows have no workings to question."""


def keep_ledger(positions: pl.DataFrame, transactions: pl.DataFrame, period: Period) -> Ledger:
    """Works out each position's gain from its two closes and whatever moved between them."""
    day, actions = period.day, period.actions
    rows = bonds.with_interest(prices.with_rates(positions, period.rates), day.last_close, day.date)
    rows = with_terms_of_actions(prices.with_prices(with_owed(rows)), actions, period.rates[1])
    rows = inference.with_accruals(_with_shares(rows))

    booked = movements.NO_MOVEMENTS
    if len(transactions):
        transactions = movements.in_the_accounts_terms(transactions, rows, period.rates[1])
        rows = movements.priced_by_sales(rows, transactions)
        booked = movements.booked_movements(transactions, rows, period.lines[FEES])
    listed = movements.listed_movements(rows, actions, booked)
    moved = together([booked, listed, inference.paid_accruals(rows)])
    moved = movements.with_exchanges_of_securities(moved, rows, actions)
    balances = inference.main_balances(rows)
    moved = inference.in_pools(moved, balances)

    gains, trades, leftovers = _closed(rows, moved, balances)
    days = (day.date - day.last_close).days
    if (reread := inference.as_the_cash_shows(moved, rows, leftovers, days)) is not None:
        moved = inference.in_pools(reread, balances)
        gains, trades, leftovers = _closed(rows, moved, balances)
    sizes = gains.group_by("account").agg(size=(V0.abs() + V1.abs()).sum())
    is_real = pl.col("leftover").abs() > _ARITHMETIC_ERROR * pl.col("size")
    flows = inference.flows_at_the_end(leftovers.join(sizes, "account").filter(is_real))
    moved = together([moved, trades, inference.in_pools(together([flows]), balances)])
    totals = _totals(gains, moved, day.settings.flows_at)
    rows = _over_the_base(_entries(gains, moved), totals, balances)
    moved = moved.sort(place_in_order(moved, "account"), maintain_order=True)
    return Ledger(rows, moved, conform(totals, TOTALS))


def _with_shares(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds the `shares` that one share has become, and the income that is listed for it."""
    # A listed split, spin-off, merger or delisting says more than any share count.
    is_reshaped = pl.col("split").is_not_null() | pl.col("receives").is_not_null()
    is_reshaped |= pl.col("ends").fill_null(False)
    shown = inference.splits_of_an_index(rows) if rows["is_index"].any() else rows["their_split"]
    rows = rows.with_columns(inferred_split=pl.when(~is_reshaped, ~IS_MONEY).then(shown))
    dividends = Q0 * pl.col("dividend") * pl.col("inferred_split").fill_null(1)
    is_redeemed = pl.col("redeemed_at").is_not_null() & (V1 == 0)
    return rows.with_columns(
        shares=pl.when("ends").then(0.0).otherwise(pl.coalesce("split", "inferred_split", 1.0)),
        listed_income=dividends.fill_null(0),
        closing_price=pl.coalesce("closing_price", pl.when(is_redeemed).then("redeemed_at")),
    )


def _closed(
    rows: pl.DataFrame, moved: pl.DataFrame, balances: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Returns the gains, the trades that close the quantities, and the cash that is then left."""
    gains = _with_gains(rows, moved)
    trades = inference.in_pools(together([inference.trades_at_the_close(gains)]), balances)
    return gains, trades, inference.leftover_cash(gains, together([moved, trades]))


def _with_gains(rows: pl.DataFrame, moved: pl.DataFrame) -> pl.DataFrame:
    """Adds each position's `gain`, and the `leftover` units that no movement explains."""
    is_trade = _TYPE.is_in(TRADES)
    sums = moved.group_by(KEY).agg(
        pl.col("units", "cash", "flow").sum(),
        traded_units=_UNITS.filter(is_trade).sum(),
        traded_cash=_CASH.filter(is_trade).sum(),
        exchanged=_CASH.filter(_TYPE == EXCHANGE).sum(),
        received=_CASH.filter(_TYPE == INCOME).sum(),
        charged=_CASH.filter(_TYPE.is_in(COSTS)).sum(),
        transferred=_UNITS.filter(_TYPE.is_in(TRANSFERS)).sum(),
        issued=_UNITS.filter(_TYPE == ACTION).sum(),
    )
    rows = attach(rows, sums, KEY).with_columns(pl.col(sums.columns[len(KEY) :]).fill_null(0))
    leftover, price = Q1 - Q0 - _UNITS, pl.col("closing_price")
    is_exact = leftover.abs() <= _ARITHMETIC_ERROR * (Q0.abs() + Q1.abs())
    worth = (leftover * pl.coalesce(price, "opening_price")).abs()
    is_rounding = leftover.abs() < guesses.QUANTITY_ROUNDING
    is_rounding &= worth <= guesses.ROUNDING_SHARE * V1.abs().sum().over("account")
    # A corporate action leaves out fractions of a share. Units with no count cannot be followed.
    is_fraction = (pl.col("issued") != 0) & (leftover.abs() < 1)
    is_tolerated = is_rounding | is_fraction | ~pl.col("is_counted") | IS_ACCRUAL
    is_priced = price.is_not_null() | (Q1 == 0)
    rolls = is_exact & is_priced & pl.col("is_counted") & ~IS_MONEY
    rolls = pl.when(_IS_BOOKED).then(is_exact | is_tolerated).otherwise(rolls)
    rows = rows.with_columns(
        rolls=rolls.fill_null(False),
        leftover=pl.when(~is_exact, ~IS_MONEY).then(leftover).otherwise(0.0),
    )

    # What the opening units, and the units that the movements explain, are worth at the close.
    kept = (
        pl.when(IS_CASH)
        .then(V0 * pl.col("growth") + (_UNITS * price).fill_nan(0).fill_null(0))
        .when("rolls")
        .then(V1)
        .when(IS_ACCRUAL)
        .then(V0 * pl.col("growth"))
        .when((Q0 + _UNITS).eq(0))
        .then(pl.when(Q0 == 0).then(V0).otherwise(0.0))
        .otherwise((Q0 + _UNITS) * price + pl.col("accrued_apart"))
    )
    rows = rows.with_columns(priced_gain=kept - V0 + _CASH - _FLOW)
    own, theirs = pl.col("priced_gain"), V0 * pl.col("their_return")
    stated = pl.when(~_IS_BOOKED).then(V0 * pl.col("stated_return"))
    # A benchmark's total return has the dividends that an account's own prices would lose.
    shows_none = pl.col("opening_accrued", "closing_accrued", "coupon_paid").is_null()
    is_fuller = pl.all_horizontal(shows_none, "lacks_income", "their_is_total")
    followed = pl.when(~_IS_BOOKED, ~IS_MONEY, pl.col("follows") | is_fuller).then(theirs)
    sources = [(FEED, stated), (BENCHMARK, followed), (PRICE, own), (BENCHMARK, theirs)]
    gain, source = first_known(sources)
    rows = rows.with_columns(gain=gain.fill_null(0), return_source=pl.coalesce(source, NONE))
    is_closed = (pl.col("rolls") & (_GAIN == own)) | pl.col("has_no_close")
    return rows.with_columns(
        closing_value=pl.when("has_no_close").then(V0 + _GAIN - _CASH + _FLOW).otherwise(V1),
        closing_quantity=pl.when("has_no_close").then(Q0 + _UNITS).otherwise(Q1),
        leftover=pl.when("has_no_close").then(0.0).otherwise("leftover"),
        leftover_cash=pl.when(is_closed).then(0.0).otherwise(_GAIN - (V1 - V0 + _CASH - _FLOW)),
    )


def _totals(rows: pl.DataFrame, moved: pl.DataFrame, flows_at: str) -> pl.DataFrame:
    """The base is the opening value, plus any booked flow that counts from the start of the day."""
    is_flow, is_booked = _TYPE.is_in([*CASH_FLOWS, *TRANSFERS]), pl.col("origin") == "booked"
    paid = (_CASH - pl.col("notional").fill_null(0)).abs()
    flows = moved.group_by("account").agg(
        booked_flow=_FLOW.filter(is_flow & is_booked).sum(),
        unexplained=_FLOW.filter(is_flow & ~is_booked).sum(),
        management_fee=-_CASH.filter(_TYPE == "management_fee").sum(),
        turnover=paid.filter(_TYPE.is_in(TRADES) & is_booked).sum(),
    )
    flow = pl.col("booked_flow")
    base = V0 + {"mixed": flow.clip(0), "start": flow, "end": flow * 0}[flows_at]
    totals = rows.group_by("account").agg(V0.sum(), V1.sum()).join(flows, "account", "left")
    return totals.with_columns(pl.col(flows.columns[1:]).fill_null(0)).with_columns(
        flow=flow + pl.col("unexplained"),
        base=pl.when(base.abs() > _ARITHMETIC_ERROR * V0.abs()).then(base).otherwise(0.0),
    )


def _entries(rows: pl.DataFrame, moved: pl.DataFrame) -> pl.DataFrame:
    """Adds the inferred movements to each row's sums, and divides its gain into its parts."""
    flows = moved.group_by(KEY).agg(all_flows=_FLOW.sum())
    rows = attach(rows, flows, KEY).with_columns(flow=pl.col("all_flows").fill_null(0))
    # The two legs of a currency trade nearly cancel. The rest is a cost of the currency bought.
    exchanged, fx, is_held = pl.col("exchanged"), FX.fill_nan(1), V0 != 0
    is_bought = pl.col("security") == pl.col("security").get(exchanged.arg_max()).over("account")
    spread = pl.when(is_bought).then(exchanged.sum().over("account")).otherwise(0.0)
    # A tax or fee on a holding is taken from its income.
    taxed = pl.when(is_held).then("charged").otherwise(0.0)
    net_income = pl.col("received") + pl.col("accrual_earned") + taxed
    rows = rows.with_columns(
        gain=_GAIN - exchanged + spread,
        costs=pl.when(is_held).then(0.0).otherwise("charged"),
        income=pl.when(IS_ACCRUAL).then(_GAIN - V0 * (fx - 1)).otherwise(net_income),
        spread=spread,
    )
    dealt = pl.col("traded_units") * pl.col("closing_price") + pl.col("traded_cash")
    dealt = dealt.fill_nan(0).fill_null(0) + pl.col("spread")
    income, costs, paid = pl.col("income"), pl.col("costs"), _CASH + pl.col("leftover_cash")
    rows = rows.with_columns(
        trading=pl.when(is_held).then(dealt).otherwise(_GAIN - income - costs),
        units=pl.when(IS_MONEY).then(Q1 - Q0).otherwise(_UNITS + pl.col("leftover")),
        # Each movement's other leg is in a balance, so a balance's cash is what flowed through it.
        cash=pl.when(IS_CASH).then(_GAIN - (V1 - V0 - _FLOW)).otherwise(paid),
    )
    earned = _GAIN - pl.col("trading") - costs
    by_currency = pl.when(is_held).then((V0 + earned - income) * (1 - 1 / fx)).otherwise(0.0)
    return rows.with_columns(earned=earned, currency_gain=by_currency)


def _over_the_base(rows: pl.DataFrame, totals: pl.DataFrame, cash: pl.DataFrame) -> pl.DataFrame:
    """Adds weights, returns and contributions. A flow at the start of the day is opening cash."""
    own = cash.filter(pl.col("cash_currency").eq_missing(pl.col("account_currency")))
    base, is_balance = pl.col("base"), pl.col("security") == pl.col("balance")
    totals = totals.join(own, "account", "left").select("account", base, "balance", early=base - V0)
    capital = V0 + pl.when(is_balance).then("early").otherwise(0.0)
    has_amounts = pl.any_horizontal(pl.col(*_CLOSES, "gain", "cash", "flow") != 0, capital != 0)
    has_figures = has_amounts | pl.col("priced_by").is_in(["file", "benchmark"])
    rows = attach(rows, totals, ["account"]).filter(base > 0, has_figures)
    return rows.with_columns(
        pl.when(capital != 0).then(pl.col("earned") / capital).alias("return"),
        weight=capital / base,
        contribution=_GAIN / base,
        trading_share=pl.col("trading") / base,
        own_return=pl.when(V0 != 0).then((pl.col("priced_gain") - pl.col("trading")) / V0),
    )


def of_stated_returns(opening: pl.DataFrame, rates: tuple[Rates, Rates]) -> Ledger:
    """Returns the ledger of a feed of opening weights with their returns. Nothing moves in it."""
    fx, value, stated = currency_move(opening, "currency", rates), pl.col("value"), pl.col("return")
    converted = prices.converted(opening, "return", rates).alias("return")
    rows = opening.with_columns(converted, fx=fx if rates[1].feed else fx.fill_nan(None)).select(
        pl.col(*KEY, "weight", "return", "currency", "fx"),
        opening_quantity="quantity",
        closing_quantity="quantity",
        opening_value=value,
        closing_value=value * (1 + stated),
        gain=value * stated,
        contribution=pl.col("weight") * stated,
        return_source=FEED,
        **dict.fromkeys((*_PARTS, "trading_share"), 0.0),
    )
    return Ledger(rows, movements.NO_MOVEMENTS, pl.DataFrame(None, TOTALS), is_stated=True)
