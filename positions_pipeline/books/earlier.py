"""Decides which transactions count today, and recalls those of earlier days.

A file may list the whole month so far, or date a trade on the day before it was booked. A row that
no earlier file had counts today, whatever its date.
"""

import datetime as dt
import re
from collections.abc import Iterator

import polars as pl

from positions_pipeline.books.period import Closes
from positions_pipeline.books.selection import IS_HOLDING
from positions_pipeline.books.transactions import EXCHANGE, TRADES
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, waiting
from positions_pipeline.model.schemas import SCHEMAS, TEXT, Reason
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import conform, derive, distinct_values, null_column
from positions_pipeline.model.wording import command
from positions_pipeline.settings.kinds import DESCRIPTIONS, IDENTIFIERS

_STAGE = Stage.FETCH_TRANSACTIONS
_SAME_ROW = ["portfolio_id", "feed", "as_of", "transaction_id", "type", *IDENTIFIERS, "name"]
_SIZES = ["quantity_size", "amount_size", "occurrence"]
_IS_DELIVERED = IS_HOLDING | (pl.col("reason") == Reason.ANOTHER_DAY.value)
_CURRENCIES = re.compile(r"([A-Z]{3})(?:[./ -]?([A-Z]{3}))?")


def counted_today(
    delivered: pl.DataFrame, closes: Closes, day: Day
) -> tuple[pl.DataFrame, list[Finding]]:
    """Returns the period's transactions. `is_late` marks those that are dated before it."""
    # A source with no date in its address is read afresh, so its rows belong to their own dates.
    feeds = day.settings.transactions if day.on(day.last_close).has_period else ()
    by_day = [feed.name for feed in feeds if feed.is_dated and feed.start <= day.last_close]
    is_late = ~IS_HOLDING & (pl.col("as_of") <= day.last_close) & pl.col("feed").is_in(by_day)
    late, findings = _keyed(delivered.filter(_IS_DELIVERED)).filter(is_late), []
    for earlier in days_back(day):
        if not late.select((pl.col("as_of") <= earlier.date).any()).item():
            break
        if (tables := closes.earlier(_STAGE, earlier.date, True)) is None:
            findings = awaiting(late, earlier, "which rows of its file are new")
            late = late.clear()
        else:
            seen = _keyed(tables.rows.filter(_IS_DELIVERED))
            late = late.join(seen, [*_SAME_ROW, *_SIZES], "anti", nulls_equal=True)
    is_unread = pl.col("type").is_null() | pl.all_horizontal(pl.col("quantity", "amount").is_null())
    said = "{feed}: {file}, row {row}: this new row has no known type or no amount. Correct it."
    for row in late.filter(is_unread).to_dicts():
        findings.append(Finding(said.format(**row), row["portfolio_id"]))
    today = delivered.filter(IS_HOLDING).with_columns(is_late=False)
    late = late.filter(~is_unread).drop(_SIZES).with_columns(is_late=True)
    return in_single_currencies(pl.concat([today, late])), findings


def booked_since(
    first: dt.date, closes: Closes, day: Day, matters: pl.Expr, relied_on_from: dt.date
) -> tuple[pl.DataFrame, Day | None]:
    """Returns the earlier days' transactions that `matters` picks, each with the day `booked_on`.

    This day relies on each day that has one, and on every day from `relied_on_from`: a correction
    to such a day outdates this one. Also returns the first of the latter that is not published.
    """
    found, lacking = [pl.DataFrame(None, SCHEMAS[_STAGE]).with_columns(booked_on=first)], None
    for earlier in days_back(day):
        if earlier.date < first:
            break
        if tables := closes.earlier(_STAGE, earlier.date, False):
            date = pl.col("as_of").fill_null(earlier.date)
            rows = tables.rows.with_columns(date, booked_on=earlier.date)
            found.append(rows.filter(_IS_DELIVERED, pl.col("as_of") <= earlier.date, matters))
        if earlier.date >= relied_on_from or (tables and len(found[-1])):
            lacking = lacking if closes.earlier(_STAGE, earlier.date, True) else earlier
    rows = pl.concat(map(_keyed, found))
    rows = rows.unique([*_SAME_ROW, *_SIZES], keep="last", maintain_order=True).drop(_SIZES)
    return in_single_currencies(rows), lacking


def days_back(day: Day) -> Iterator[Day]:
    """Yields the earlier days that have transactions, from the previous close backwards."""
    while day.opening and (day := day.on(day.opening)).has_period:
        yield day


def awaiting(rows: pl.DataFrame, earlier: Day, what: str) -> list[Finding]:
    said = f"needs the close and the transactions of {earlier}, to tell {what}."
    advice = f"Publish or skip that day: {command('status', earlier)}"
    accounts = sorted(distinct_values(rows["portfolio_id"]))
    return [waiting("portfolio_id", a, f"{a} {said}", earlier.date, advice) for a in accounts]


def in_single_currencies(rows: pl.DataFrame) -> pl.DataFrame:
    """Splits a currency trade that is one row, such as EUR.USD, into a row for each currency."""

    def other(currency: str | None, *labels: str | None) -> str | None:
        named = _CURRENCIES.fullmatch(next(filter(None, labels), ""))
        if not named or (named[2] and currency and currency not in named.groups()):
            return None
        return next((code for code in named.groups() if code and code != currency), None)

    def is_pair(currency: str | None, *labels: str | None) -> bool:
        label = next(filter(None, labels), "")
        return bool(currency and re.fullmatch(rf"[A-Z]{{3}}[./]{currency}", label))

    labels = ("currency", "ticker", "security_id", "name")
    kind, quantity, amount = pl.col("type"), pl.col("quantity"), pl.col("amount")
    names_a_pair = derive(rows, is_pair, *labels, kind=pl.Boolean())
    is_exchange = (kind == EXCHANGE) | (kind.is_in(TRADES) & names_a_pair)
    has_both_legs = is_exchange & (quantity != 0) & (amount != 0) & (quantity != amount)
    rows = rows.with_columns(bought=pl.when(has_both_legs).then(derive(rows, other, *labels)))
    nameless = (null_column(name, TEXT) for name in DESCRIPTIONS)
    pairs = rows.drop_nulls("bought").with_columns(*nameless, type=pl.lit(EXCHANGE, TEXT))
    legs = [
        rows.filter(pl.col("bought").is_null()),
        pairs.with_columns(amount=-quantity.sign() * amount.abs()),
        pairs.with_columns(amount=quantity, currency="bought"),
    ]
    return conform(pl.concat(legs), rows.drop("bought").schema)


def _keyed(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds what tells a row from its equals. Signs are left out, as each file shows its own."""
    rows = rows.with_columns(pl.col("quantity", "amount").abs().name.suffix("_size"))
    return rows.with_columns(occurrence=pl.int_range(pl.len()).over(*_SAME_ROW, *_SIZES[:2]))
