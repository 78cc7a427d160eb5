"""Converts delivered transactions to standard types and signs: what an account gets is positive."""

import re
from functools import partial

import polars as pl

from positions_pipeline.books import currencies, selection
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.schemas import NUMBER, Reason
from positions_pipeline.model.spelling import fold
from positions_pipeline.model.tables import derive
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import NAMING
from positions_pipeline.settings.kinds import TransactionType as Type

TRADES = [Type.BUY.value, Type.SELL.value]
TRANSFERS = [Type.TRANSFER_IN.value, Type.TRANSFER_OUT.value]
CASH_FLOWS = [Type.DEPOSIT.value, Type.WITHDRAWAL.value]
COSTS = [Type.FEE.value, Type.MANAGEMENT_FEE.value, Type.TAX.value]
INCOME, ACTION, EXCHANGE = Type.INCOME.value, Type.CORPORATE_ACTION.value, Type.EXCHANGE.value

_TAKES_UNITS = [Type.SELL.value, Type.TRANSFER_OUT.value, Type.WITHDRAWAL.value, *COSTS]
_TAKES_CASH = [Type.BUY.value, Type.TRANSFER_OUT.value, Type.WITHDRAWAL.value, *COSTS]
_CASH_SIDES = dict.fromkeys(("d", "dr", "db", "dbit", "debit", "s", "soll", "-"), -1.0)
_CASH_SIDES |= dict.fromkeys(("c", "cr", "crdt", "credit", "h", "haben", "+"), 1.0)


def prepared(rows: pl.DataFrame, feed: Feed, day: Day) -> tuple[pl.DataFrame, list[Finding]]:
    tests = {Reason.ANOTHER_DAY: _is_of_another_day(feed, day)}
    rows = selection.with_first_reason(rows, feed, day, tests)
    rows = rows.with_columns(
        custodian_type="type",
        type=derive(rows, partial(_standard_type, feed), "type"),
        currency=derive(rows, lambda own: currencies.code(own) or feed.currency, "currency"),
        side=derive(
            rows, lambda own: _CASH_SIDES.get(fold(own or "")), "debit_credit", kind=NUMBER
        ),
    )
    rows = _with_faults(_signed(rows, feed), feed)
    return rows, selection.bad_rows(rows, feed)


def _standard_type(feed: Feed, written: str | None) -> str | None:
    """A key of `types` that is the whole word wins, and then the longest pattern that fits."""
    word = fold(written or "")
    known = {fold(own): meant.value for own, meant in [*zip(Type, Type, strict=True)]}
    known |= {fold(own): meant.value for own, meant in feed.types.items()}
    for key in [word, *sorted(known, key=len, reverse=True)]:
        if key in known and re.fullmatch(".*".join(map(re.escape, key.split("*"))), word):
            return known[key]
    return None


def _is_of_another_day(feed: Feed, day: Day) -> pl.Expr:
    """A day's period includes any weekend or skipped day since the previous close."""
    opened, closed = day.on(day.last_close).file_date(feed), day.file_date(feed)
    is_outside = ~pl.col("as_of").is_between(opened, closed, closed="right")
    if not day.spanned:
        return is_outside
    # Files that each list the month so far repeat the skipped day's rows.
    is_repeated = pl.col("file") != pl.col("file").first().over("fingerprint")
    return is_outside | (is_repeated & pl.col("as_of").is_not_null())


def _signed(rows: pl.DataFrame, feed: Feed) -> pl.DataFrame:
    """Gives a column its type's direction, unless the account's rows in the file have signs in it.

    In a column without signs, a negative figure reverses its row. With no purchase to show which
    sort of column it is, a negative fee may be paid or refunded. A wholly negative sale may be made
    or reversed. `is_sign_unsure` marks such rows, and the ledger reads them as the holdings moved.
    """
    kind, quantity, amount = pl.col("type"), pl.col("quantity"), pl.col("amount")
    has_direction = ~kind.is_in([EXCHANGE, ACTION])
    units_go = pl.when(kind.is_in(_TAKES_UNITS)).then(-1).otherwise(1)
    cash_goes = pl.when(kind.is_in(_TAKES_CASH)).then(-1).otherwise(1)
    is_cancellation = pl.col("cancels").is_not_null()

    def most(test: pl.Expr, among: pl.Expr) -> pl.Expr:
        shown = pl.when(among, ~is_cancellation).then(test)
        return (shown.mean() > 0.5).over("file", "portfolio_id")

    # With signs, a trade's quantity and amount always go opposite ways.
    is_opposed = pl.when(amount != 0).then(quantity * amount < 0)
    by_purchases = most(is_opposed, kind == Type.BUY.value)
    by_payments = most(amount < 0, (cash_goes < 0) & (amount != 0))
    has_signed_amounts = feed.signed | pl.coalesce(by_purchases, by_payments, False)
    is_negative = pl.when(amount < 0, kind == Type.SELL.value).then(None).otherwise(quantity < 0)
    by_sales = most(is_negative, kind.is_in([Type.SELL.value, Type.TRANSFER_OUT.value]))
    has_signed_units = feed.signed | by_sales.fill_null(False)
    units = pl.when(has_signed_units).then(quantity).otherwise(quantity * units_go)
    units = pl.when(kind.is_in(COSTS)).then(-quantity.abs()).otherwise(units)
    cash = pl.when(has_signed_amounts).then(amount).otherwise(amount * cash_goes)
    is_reversed = (is_cancellation & (not feed.signed)) | (pl.col("side") == -cash_goes)
    is_stated = is_reversed | pl.col("side").is_not_null()
    is_charge = kind.is_in([*COSTS, Type.WITHDRAWAL.value])
    is_unsure = is_charge & has_signed_amounts & by_purchases.is_null()
    is_unsure |= ((kind == Type.SELL.value) & (quantity < 0) & (amount < 0)).fill_null(False)
    way = pl.when(is_reversed).then(-1).otherwise(1)
    units = pl.when(is_stated).then(quantity.abs() * units_go * way).otherwise(units)
    cash = pl.when(is_stated).then(amount.abs() * cash_goes * way).otherwise(cash)
    return rows.with_columns(
        quantity=pl.when(has_direction).then(units).otherwise(quantity),
        amount=pl.coalesce(
            amount.abs() * pl.col("side"), pl.when(has_direction).then(cash), amount
        ),
        is_sign_unsure=is_unsure & ~is_stated.fill_null(False) & (not feed.signed),
    )


def _with_faults(rows: pl.DataFrame, feed: Feed) -> pl.DataFrame:
    kind, quantity, amount = pl.col("type"), pl.col("quantity"), pl.col("amount")
    names_none = pl.all_horizontal(pl.col(NAMING).is_null())
    is_a_trade, corrected = kind.is_in(TRADES), "Ask for a corrected file."
    moves_units = is_a_trade | (kind.is_in([*TRANSFERS, ACTION]) & (quantity != 0))
    is_unpriced = pl.when(is_a_trade).then(pl.col("price").is_null())
    is_unvalued = amount.is_null() & is_unpriced.otherwise(quantity.is_null() | names_none)
    has_no_side = pl.col("debit_credit").is_not_null() & pl.col("side").is_null()
    advice = pl.lit(f"Say what it is under `types` for {feed.name}: one of {', '.join(Type)}.")
    nameless = "this {} names no security. Map its identifier, or ask for a corrected file."
    problems = [
        (pl.col("custodian_type").is_null(), pl.lit(f"it has no type. {corrected}")),
        (kind.is_null(), pl.format("the type '{}' is not known. {}", "custodian_type", advice)),
        (
            has_no_side,
            pl.format("'{}' is neither a debit nor a credit. " + corrected, "debit_credit"),
        ),
        (moves_units & names_none, pl.format(nameless, kind)),
        (is_a_trade & quantity.is_null(), pl.format("this {} has no quantity. " + corrected, kind)),
        (is_unvalued, pl.format("this {} has no amount. " + corrected, kind)),
    ]
    problem = pl.coalesce(pl.when(test).then(said) for test, said in problems)
    fault = pl.format("{}, row {}: {}", "file", "row", problem)
    return rows.with_columns(fault=pl.coalesce(pl.col("fault").cast(pl.String), fault))
