"""Links a day's close to the previous one, and says which portfolios have a return between them."""

import datetime as dt
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from positions_pipeline.books import currencies, identity
from positions_pipeline.books.actions import Actions, actions_of
from positions_pipeline.books.currencies import Rates
from positions_pipeline.books.identity import Listing
from positions_pipeline.books.joined import as_close
from positions_pipeline.books.listings import SECURITY, from_table, listings_of, security_of_row
from positions_pipeline.books.securities import Close, in_label_order
from positions_pipeline.books.weights import CASH
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.schemas import DATE, NUMBER, SCHEMAS, TEXT, numbers, texts
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables, conform, distinct_values
from positions_pipeline.settings.kinds import DESCRIPTIONS, IDENTIFIERS, Kind
from positions_pipeline.settings.sections import EVERY_OTHER

NO_OPENING, NO_CLOSE = "it has no opening", "it has no holdings on this day"
NO_BASE = "it has nothing invested on this day"
NO_BENCHMARK_OPENING = "its benchmark is not in the previous close"
FEES, INFLOW = "Fees", "Cash inflow"
"""The rows that take costs which name no security, and the flows of an account that has no cash."""
UNEXPLAINED = "Unexplained"
"""The row in which the store's third format has leftover cash."""

MonthSoFar = Callable[[], list[pl.DataFrame] | None]
"""Reads the `reconciliation` table of each earlier day of the month. None if one is missing."""
_TRANSACTION, _DATES = SCHEMAS[Stage.FETCH_TRANSACTIONS], {"ex_date": DATE, "pay_date": DATE}
_MENTIONS = {
    "prices": {"as_of": DATE, "price": NUMBER, "currency": TEXT},
    "transactions": {**_TRANSACTION, "is_late": pl.Boolean()},
    "unsettled": {**_TRANSACTION, "booked_on": DATE},
    "payments": texts("portfolio_id", *IDENTIFIERS) | {"amount": NUMBER, "booked_on": DATE},
    "dividends": texts("portfolio_id", "currency") | numbers("amount") | _DATES,
}


class ReferenceRows(Protocol):
    """Reads the reference files, such as prices, corporate actions and exchange rates."""

    def whole_files(self, kind: Kind) -> pl.DataFrame: ...

    def securities(self) -> pl.DataFrame: ...

    def dated(self, kind: Kind, first: dt.date, last: dt.date) -> pl.DataFrame: ...

    def payable(self, first: dt.date, last: dt.date) -> pl.DataFrame: ...

    def rates(self, date: dt.date) -> Rates: ...


@dataclass(frozen=True)
class Closes:
    """The published `joined` tables from which one day's returns are calculated."""

    today: Tables
    opening: Tables | None
    """The previous close. None if all the feeds deliver start-of-day weights."""
    benchmarks_on: Callable[[dt.date], Tables | None] = lambda date: None
    """Reads an earlier day's close, if it is published, with the benchmarks alone."""
    month_so_far: MonthSoFar = lambda: None
    earlier: Callable[[Stage, dt.date, bool], Tables | None] = lambda stage, date, relies: None
    """Reads an earlier day's tables. If this day `relies` on them, their correction outdates it."""


@dataclass(frozen=True)
class Period:
    """What all accounts share on a day. A security has one number, `security`, in every table."""

    day: Day
    today: Close
    opening: Close | None
    mentions: Mapping[str, pl.DataFrame]
    """The other tables that name securities, such as transactions and prices."""
    lines: Mapping[str, int]
    """The numbers of the rows that are no delivered security, such as `FEES`."""
    rates: tuple[Rates, Rates]
    """The exchange rates at the previous close and at today's."""
    actions: Actions

    @property
    def securities(self) -> pl.DataFrame:
        return self.today.securities

    def closes(self, kind: Kind) -> tuple[Close, Close]:
        """The opening and the close. A feed of start-of-day weights has both in today's file."""
        opening = self.opening if self.day.settings.is_closing(kind) else None
        return opening or self.today, self.today

    def whole_benchmarks(self) -> set[str]:
        """The benchmarks that have both an opening and a close."""
        closes = self.closes(Kind.CONSTITUENTS)
        return set.intersection(*(set(distinct_values(c.members["benchmark_id"])) for c in closes))

    def described(self, *used: pl.Series) -> pl.DataFrame:
        """Returns the securities' descriptions, with only those of the `lines` that are `used`."""
        unused = [n for n in self.lines.values() if not any((each == n).any() for each in used)]
        return self.securities.filter(~pl.col("security").is_in(unused)).drop("security")


def unsettled_line(currency: str | None) -> str:
    return f"Unsettled trades {currencies.whole(currency) or ''}".strip()


def link(
    closing_tables: Tables,
    opening_tables: Tables | None,
    others: Mapping[str, pl.DataFrame],
    references: ReferenceRows,
    day: Day,
) -> Period:
    """Matches securities across the two closes and the `others`, and numbers each one."""
    today, opening = as_close(closing_tables), as_close(opening_tables) if opening_tables else None
    mentions = dict.fromkeys(_MENTIONS, pl.DataFrame()) | dict(others)
    mentions["prices"] = references.dated(Kind.PRICES, day.last_close, day.date)
    now = from_table(today.securities, "today")
    listings = now + (from_table(opening.securities, "opening") if opening else [])
    held, of_mention = len(listings), {}
    for name, rows in mentions.items():
        # The currency of a transaction is that of its cash, which need not be the security's.
        own, listing_of_row = listings_of(conform(rows, texts(*DESCRIPTIONS)), name)
        of_mention[name] = listing_of_row + len(listings)
        # Two listings of one source are never merged, but two of these may be one security.
        listings += [each._replace(source=f"{name} {n}") for n, each in enumerate(own)]
    mentions = {name: conform(rows, _MENTIONS[name]) for name, rows in mentions.items()}
    balances = sorted({INFLOW, *map(unsettled_line, mentions["unsettled"]["currency"].unique())})
    numbers = range(len(listings), len(listings) + 1 + len(balances))
    linked = identity.resolve(listings, one_per_source=True) + [[number] for number in numbers]
    listings.append(Listing(FEES, name=FEES, sector=FEES))
    listings += [Listing(name, name=name, sector=CASH, kind="cash") for name in balances]
    # A security is described by a mention only if neither close has it.
    sources = ([n for n in group if n < held] or group for group in linked)
    described = [identity.merge([listings[n] for n in own]) for own in sources]
    groups, securities = in_label_order(linked, described)

    def renumbered(rows: pl.DataFrame, first: int) -> pl.DataFrame:
        return rows.with_columns(security_of_row(groups, rows["security"] + first))

    def close(own: Close, first: int) -> Close:
        holdings, members = renumbered(own.holdings, first), renumbered(own.members, first)
        return Close(holdings, members, securities, own.totals)

    for name, listing_of_row in of_mention.items():
        mentions[name] = mentions[name].with_columns(security_of_row(groups, listing_of_row))
    of_lines = security_of_row(groups, pl.Series(numbers, dtype=SECURITY))
    lines = dict(zip([FEES, *balances], of_lines, strict=True))
    rates = references.rates(day.last_close), references.rates(day.date)
    listed = references.dated(Kind.CORPORATE_ACTIONS, day.from_date, day.date)
    former = renumbered(opening.securities, len(now)) if opening else None
    actions = actions_of(listed, securities, former)
    closes = close(today, 0), opening and close(opening, len(now))
    return Period(day, *closes, mentions, lines, rates, actions)


def with_returns(period: Period) -> tuple[list[str], set[str], dict[str, str], list[Finding]]:
    """Returns the portfolios that have a return today, those of them that have transactions, the
    reason why each other one is left out, and a finding for each that has no values to follow.
    """
    day, totals = period.day, [close.totals for close in period.closes(Kind.POSITIONS)]
    opened, closed = (set(each["portfolio_id"]) for each in totals)
    # An account with no holdings at the previous close is new only if it has a deposit or a
    # transfer in. Otherwise it may just have been added to the configuration, and is left out.
    is_funding = pl.col("type").is_in(["deposit", "transfer_in"])
    funded = distinct_values(period.mentions["transactions"].filter(is_funding)["portfolio_id"])
    skipped = day.skipped_portfolios | day.on(day.last_close).skipped_portfolios
    booked = {name for name in {*opened, *funded} - skipped if day.benchmark_of(name)}
    booked = set(filter(day.has_transactions, booked))
    unvalued = pl.concat(totals).filter(pl.col("value").is_null())
    said = "has transactions, and its holdings have weights alone. Map `market_value`."
    findings = [Finding(f"{n} {said}", n) for n in sorted(booked & {*unvalued["portfolio_id"]})]
    booked -= {finding.entity or "" for finding in findings}

    # An account with transactions has a return on its first and last days too.
    closed, opened = closed | booked, opened | booked
    whole = period.whole_benchmarks()
    parts = {p: set(day.settings.parts_of(day.benchmark_of(p) or "")) for p in closed}
    reasons = {p: "its benchmark has no close" for p in closed if parts[p] - whole}
    new = set(distinct_values(period.today.members["benchmark_id"])) - whole
    reasons |= {p: NO_BENCHMARK_OPENING for p in reasons if parts[p] - whole <= new}
    if day.opening not in (None, day.previous):
        ours = _with_one_day_returns(period.today.holdings, "portfolio_id", day, Kind.POSITIONS)
        theirs = _with_one_day_returns(period.today.members, "benchmark_id", day, Kind.CONSTITUENTS)
        affected = [p for p in closed if p in ours - booked or parts[p] & theirs]
        reasons |= dict.fromkeys(affected, "a feed's own returns cannot span a skipped day")
    reasons |= dict.fromkeys(closed - opened, NO_OPENING)
    reasons |= dict.fromkeys((opened | day.portfolios) - {EVERY_OTHER} - closed, NO_CLOSE)
    # Its transactions have shown where its holdings went, so it is empty and not missing.
    empty = filter(day.has_transactions, day.portfolios - {EVERY_OTHER} - skipped - opened - closed)
    reasons |= dict.fromkeys(empty, NO_BASE)
    reasons |= dict.fromkeys(day.skipped_portfolios, "it was skipped")
    return sorted(closed - reasons.keys()), booked, reasons, findings


def _with_one_day_returns(rows: pl.DataFrame, column: str, day: Day, kind: Kind) -> set[str]:
    own = rows.filter(pl.col("return").is_not_null()) if day.settings.is_closing(kind) else rows
    return set(own[column].unique())
