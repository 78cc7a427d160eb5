"""The movements of a day that a file states: booked transactions, and listed corporate actions.

`units` is what a movement adds to its security's quantity, `cash` is what the security brings into
the account's cash, and `flow` is value that comes from outside the security, as a deposit or a
spin-off does. All are in the account's currency, at the day's closing rate.
"""

from collections.abc import Iterable

import polars as pl

from positions_pipeline.books import currencies, guesses
from positions_pipeline.books.actions import Actions
from positions_pipeline.books.currencies import Rates
from positions_pipeline.books.kinds import IS_BOND, IS_CASH, IS_FUTURE, IS_MONEY
from positions_pipeline.books.positions import KEY, KEYS, Q0, Q1, V0, V1
from positions_pipeline.books.prices import SALE, TRANSFER
from positions_pipeline.books.transactions import (
    ACTION,
    CASH_FLOWS,
    COSTS,
    EXCHANGE,
    INCOME,
    TRADES,
    TRANSFERS,
)
from positions_pipeline.model.schemas import COUNT, TEXT, numbers, texts
from positions_pipeline.model.tables import attach, conform, first_known

MOVEMENT = KEYS | texts("type", "origin", "rule") | numbers("units", "cash", "flow")
MOVEMENT |= texts("cash_currency", "paid_in", "feed", "file") | {"row": COUNT}
MOVEMENT |= numbers("notional", "accrued", "amount") | {"is_sign_unsure": pl.Boolean()}
NO_MOVEMENTS = pl.DataFrame(None, MOVEMENT)
BOOKED, LISTED, INFERRED = (pl.lit(name, TEXT) for name in ("booked", "listed", "inferred"))

_TYPE, _UNITS, _AMOUNT = pl.col("type"), pl.col("units"), pl.col("amount")
_PRICE, _WORTH = pl.col("closing_price"), pl.col("worth")
_PLACE = ("feed", "file", "row")


def together(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    parts = [conform(table, MOVEMENT) for table in tables if len(table)]
    if not parts:
        return NO_MOVEMENTS
    return pl.concat(parts).with_columns(pl.col("units", "cash", "flow").fill_null(0))


def in_the_accounts_terms(booked: pl.DataFrame, rows: pl.DataFrame, rates: Rates) -> pl.DataFrame:
    """Converts transactions, and finds the `units` that each moved. Null where cash alone moved."""
    traits = pl.col("kind", "multiplier", "value_per_quote", "closing_rate", "account_currency")
    held = rows.select(*KEY, traits, change=Q1 - Q0, is_held=(V0 != 0) | (V1 != 0))
    booked = attach(booked, held, KEY).with_columns(pl.coalesce("currency", "account_currency"))
    booked = _as_the_holding_shows(booked)
    rate = rates.of(booked, "currency")
    # A future's multiplier shows in its exposure, and a bond's price is per 100 of face.
    shown = pl.when(IS_FUTURE).then(pl.col("value_per_quote") / pl.col("closing_rate"))
    multiplier = pl.coalesce("multiplier", shown, pl.when(IS_BOND).then(0.01), 1.0)
    quantity, is_payment = pl.col("quantity"), _TYPE.is_in([INCOME, *COSTS])
    has_no_cash = _AMOUNT.fill_null(0) == 0
    moves_units = _TYPE.is_in([*TRADES, *TRANSFERS, ACTION]) | (is_payment & has_no_cash)
    # A payment's quantity is the number of units that it was paid on, unless the holding has
    # changed by just that many, as when a dividend is reinvested or a fee is taken in units.
    unexplained = pl.col("change") - pl.when(moves_units).then(quantity).sum().over(KEY)
    is_in_units = is_payment & ~IS_MONEY & (unexplained != 0)
    is_in_units &= unexplained.is_close(quantity.sum().over(*KEY, "type"), rel_tol=1e-3)
    return booked.with_columns(
        pl.col("amount", "accrued") * rate,
        rate=rate,
        dealt=pl.col("price") * multiplier * rate,
        units=pl.when(moves_units | is_in_units, quantity != 0).then(quantity),
        cash_currency=currencies.whole_of(booked),
        paid_in="currency",
    )


def _as_the_holding_shows(booked: pl.DataFrame) -> pl.DataFrame:
    """Turns round the sales of unsure sign, if that leaves less of the holding's change open."""
    quantity, is_unsure = pl.col("quantity"), pl.col("is_sign_unsure") & _TYPE.is_in(TRADES)
    if not booked.select(is_unsure.any()).item():
        return booked
    traded = pl.when(_TYPE.is_in([*TRADES, *TRANSFERS, ACTION])).then(quantity)
    left = pl.col("change") - traded.sum().over(KEY)
    turned = left + 2 * pl.when(is_unsure).then(quantity).sum().over(KEY)
    way = pl.when(is_unsure, turned.abs() < left.abs()).then(-1).otherwise(1)
    is_still_unsure = pl.col("is_sign_unsure") & ~is_unsure
    return booked.with_columns(pl.col("quantity", "amount") * way, is_still_unsure)


def priced_by_sales(rows: pl.DataFrame, booked: pl.DataFrame) -> pl.DataFrame:
    """Gives a position that no close prices the price at which it was sold, or else transferred."""
    notional = pl.when(IS_FUTURE).then(_UNITS * pl.coalesce("dealt", "opening_price"))
    worth = (
        pl.when(_TYPE.is_in(TRANSFERS))
        .then(pl.when(_AMOUNT != 0).then(_AMOUNT))
        .when(IS_FUTURE, pl.col("dealt").is_not_null())
        .then(notional)
        .otherwise(pl.coalesce(notional.fill_null(0) - _AMOUNT, _UNITS * pl.col("dealt")))
    )
    is_sale = _TYPE.is_in(TRADES) & (_UNITS * Q0 <= 0)

    def mean_price(among: pl.Expr) -> pl.Expr:
        among &= _WORTH.is_not_null()
        gross = _UNITS.filter(among).abs().sum()
        return pl.when(gross > 0).then((_WORTH * _UNITS.sign()).filter(among).sum() / gross)

    unpriced = rows.filter(_PRICE.is_null()).select(*KEY, "opening_quantity", "opening_price")
    moves = booked.drop_nulls("units").join(unpriced, KEY).with_columns(worth=worth).group_by(KEY)
    found = moves.agg(sold_at=mean_price(is_sale), moved_at=mean_price(_TYPE.is_in(TRANSFERS)))
    price, source = first_known([(SALE, pl.col("sold_at")), (TRANSFER, pl.col("moved_at"))])
    rows = attach(rows, found, KEY)
    return rows.with_columns(pl.coalesce(_PRICE, price), pl.coalesce("priced_by", source))


def booked_movements(booked: pl.DataFrame, rows: pl.DataFrame, fees: int) -> pl.DataFrame:
    """Returns the transactions as movements. One that belongs to the cash has no `security`."""
    booked = attach(booked, rows.select(*KEY, "opening_price", "closing_price", "priced_by"), KEY)
    has_units, is_payment = _UNITS.is_not_null(), _TYPE.is_in([INCOME, *COSTS])
    at_the_close = _UNITS * pl.coalesce(_PRICE, "opening_price")
    at_its_price = pl.coalesce(_UNITS * pl.col("dealt"), at_the_close)
    # A future costs nothing. Its notional value moves into the row that offsets its exposure.
    price = pl.coalesce("dealt", pl.when(pl.col("priced_by") != SALE).then(_PRICE), "opening_price")
    notional = pl.when(IS_FUTURE, _TYPE.is_in(TRADES)).then(-_UNITS * price)
    is_in_kind = _TYPE.is_in(TRANSFERS) & has_units
    cash = (
        pl.when(is_in_kind)
        .then(0.0)
        .when(_TYPE.is_in(TRADES))
        .then(pl.coalesce(notional + _AMOUNT.fill_null(0), _AMOUNT, -at_its_price))
        .when(is_payment, _AMOUNT.fill_null(0) == 0)
        .then(at_the_close)
        .otherwise(_AMOUNT)
    )
    # On a payment with no identifier, the name is only a description, unless it is a holding's.
    names_a_security = has_units | pl.col("has_identifier") | pl.col("is_held")
    is_of_the_cash = _TYPE.is_in([*CASH_FLOWS, EXCHANGE]) | (_TYPE.is_in(TRANSFERS) & ~has_units)
    security = (
        pl.when(_TYPE.is_in(COSTS), ~names_a_security | IS_CASH)
        .then(pl.lit(fees, KEYS["security"]))
        .when(names_a_security, ~is_of_the_cash)
        .then("security")
    )
    moved = booked.with_columns(security=security, cash=cash, notional=notional, origin=BOOKED)
    in_cash = pl.when(_TYPE.is_in([*CASH_FLOWS, *TRANSFERS])).then("cash")
    flow = pl.when(is_in_kind).then(at_the_close).otherwise(in_cash)
    moved = moved.with_columns(pl.col("is_sign_unsure") & ~has_units, flow=flow)
    # A payment in units is a payment in cash, and a trade of that cash.
    trades = moved.filter(is_payment, has_units)
    trades = trades.with_columns(-pl.col("cash"), type=trade_type(_UNITS))
    return together([moved.with_columns(units=pl.when(~is_payment).then(_UNITS)), trades])


def listed_movements(rows: pl.DataFrame, actions: Actions, booked: pl.DataFrame) -> pl.DataFrame:
    """Returns the listed actions and coupons that are not booked. Booked accounts book income."""
    is_received = pl.col("security").is_in(actions.events["received"].drop_nulls().implode())
    has_event = pl.any_horizontal(pl.col("file", "inferred_split", "coupon_paid").is_not_null())
    if (rows := rows.filter(has_event | is_received)).is_empty():
        return NO_MOVEMENTS
    own = booked.group_by(KEY).agg(
        booked_units=_UNITS.sum(),
        has_action=((_TYPE == ACTION) & (_UNITS != 0)).any(),
        has_cash=((pl.col("cash") > 0) & (_TYPE != INCOME)).any(),
    )
    rows = attach(rows, own, KEY)
    does_roll = (pl.col("booked_units") != 0) & (Q0 + pl.col("booked_units")).is_close(Q1)
    rows = rows.with_columns(is_booked_too=(pl.col("has_action") | does_roll).fill_null(False))
    held = rows.filter(Q0 != 0, ~IS_MONEY).with_columns(type=pl.lit(ACTION, TEXT), origin=LISTED)
    held = held.with_columns(cash_currency=pl.coalesce("paid_in", "whole_currency"))
    unbooked = held.filter(~pl.col("is_booked")).with_columns(type=pl.lit(INCOME, TEXT))
    income, is_inferred = pl.col("listed_income"), pl.col("inferred_split").is_not_null()
    reshaped = held.filter(pl.col("shares") != 1, ~pl.col("is_booked_too")).with_columns(
        units=Q0 * (pl.col("shares") - 1),
        origin=pl.when(is_inferred).then(INFERRED).otherwise(LISTED),
        rule=pl.when(is_inferred).then(pl.lit("the benchmark's share count split", TEXT)),
    )
    paid = held.filter(pl.col("payout") != 0, pl.col("has_cash").ne_missing(True))
    coupons = unbooked.filter(pl.col("coupon_paid") > 0, income == 0).with_columns(
        cash=Q0 * pl.col("coupon_paid"), rule=pl.lit("the coupon is due", TEXT)
    )
    parents = held.join(actions.events.select("security", "received", "ratio"), "security")
    received = parents.with_columns(security="received", units=Q0 * pl.col("ratio"))
    received = received.join(rows.filter(~pl.col("is_booked_too")), KEY, "semi")
    dividends = unbooked.filter(income != 0, ~pl.col("is_dividend_accrued"))
    dividends = dividends.with_columns(cash=income)
    paid = paid.with_columns(cash=Q0 * pl.col("payout"))
    return together([reshaped, paid, dividends, coupons, received])


def with_exchanges_of_securities(
    moved: pl.DataFrame, rows: pl.DataFrame, actions: Actions
) -> pl.DataFrame:
    """Moves the value of each security that an action hands out from the holding that it came from.

    So neither side of a spin-off or a merger shows a gain that the other loses. A listed action
    names the parent. For a booked one, it is the holding whose loss is nearest to that value.
    """
    if not (moved["type"] == ACTION).any():
        return moved
    sums = pl.sum("units", "cash"), pl.first("origin", *_PLACE)
    by_action = moved.filter(_TYPE == ACTION).group_by(KEY).agg(sums)
    rows = attach(rows.join(by_action, "account", "semi"), by_action, KEY)
    units, cash = _UNITS.fill_null(0), pl.col("cash").fill_null(0)
    # New shares of a holding are a split if its price fell with them.
    ratio = pl.col("price_ratio")
    is_split = ((1 + units / Q0) * ratio).log().abs() < ratio.log().abs()
    listed = actions.events.drop_nulls("received").select(parent="security", security="received")
    is_listed = pl.col("security").is_in(listed["security"].implode())
    received = rows.filter(
        units != 0, (Q0 == 0) | is_listed | ((units * Q0 > 0) & ~is_split), pl.col("shares") == 1
    ).select(*KEY, "origin", *_PLACE, worth=units * _PRICE + cash)
    parents = rows.filter(Q0 != 0, ~IS_MONEY).select(
        pl.col("account", "opening_quantity"),
        parent="security",
        has_ended=(Q0 + units).abs() < guesses.QUANTITY_ROUNDING,
        loss=pl.col("opening_value") - ((Q0 + units) * _PRICE).fill_null(0) - cash,
    )
    worth, loss = _WORTH, pl.col("loss")
    likeliest = ("is_named", "has_ended", -(loss - worth).abs(), "parent")
    pairs = (
        received.filter(worth != 0)
        .join(parents, "account")
        .join(listed.unique().with_columns(is_named=True), ["parent", "security"], "left")
        .filter(pl.col("parent") != pl.col("security"))
        .filter(pl.col("is_named") | (loss / worth > guesses.UNDOES_WITHIN))
        .sort(likeliest, descending=True, nulls_last=True)
    )
    # Several listed parents may merge into one security, and each then gets its own share of it.
    ratios = actions.events.group_by(parent="security", security="received").agg(pl.sum("ratio"))
    named = pairs.filter("is_named").join(ratios, ["parent", "security"])
    share = Q0 * pl.col("ratio")
    named = named.with_columns(worth * share / share.sum().over(KEY))
    guessed = pairs.join(named, KEY, "anti").unique(KEY, keep="first", maintain_order=True)
    pairs = pl.concat([named, guessed], how="diagonal").with_columns(type=pl.lit(ACTION, TEXT))
    given_up = pairs.with_columns(security="parent", flow=-worth)
    return together([moved, pairs.with_columns(flow=worth), given_up])


def trade_type(units: pl.Expr) -> pl.Expr:
    return pl.when(units > 0).then(pl.lit(TRADES[0], TEXT)).otherwise(pl.lit(TRADES[1], TEXT))
