"""Links a day's close to the one that opens its period, and says who has no whole period."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from positions_pipeline.model.day import Day
from positions_pipeline.model.schemas import NUMBER, TEXT
from positions_pipeline.model.tables import Tables, conform, derive, distinct_values
from positions_pipeline.settings.kinds import DESCRIPTIONS, Kind
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.transforms import currencies, identity
from positions_pipeline.transforms.identity import Listing
from positions_pipeline.transforms.listings import (
    SECURITY,
    from_table,
    listings_of,
    security_of_row,
)
from positions_pipeline.transforms.securities import Close, in_label_order
from positions_pipeline.transforms.weights import CASH, HOLDING

NO_OPENING, NO_CLOSE = "it has no opening", "it has no holdings on this day"
FEES, UNEXPLAINED, INFLOW = "Fees", "Unexplained", "Cash inflow"
LINES = {FEES: FEES, UNEXPLAINED: UNEXPLAINED, INFLOW: CASH}
"""The rows of a period with transactions that are no security, each with its sector."""
MonthSoFar = Callable[[], list[pl.DataFrame] | None]
"""Gives the `reconciliation` of each earlier period of the month, or None if one is lacking."""
_PRICE_FILE = {"as_of": pl.Date(), "security": SECURITY, **HOLDING}


@dataclass(frozen=True)
class Closes:
    """The days of `joined` that a period rests on."""

    today: Tables
    opening: Tables | None
    """None if both kinds of feed deliver opening weights themselves."""
    benchmarks_on: Callable[[dt.date], Tables | None]
    """An earlier day without its portfolios, for a blend's drift. None if it is not published."""
    month_so_far: MonthSoFar = lambda: None


@dataclass(frozen=True)
class Period:
    """Two closes and the `[prices]` between them, with one number for each security."""

    today: Close
    opening: Close | None
    prices: pl.DataFrame
    former: pl.DataFrame | None = None
    """The securities as the opening described them, since an identifier may have changed."""
    transactions: pl.DataFrame | None = None
    """Those of the period, each with the number of the `security` that it names."""

    @property
    def securities(self) -> pl.DataFrame:
        return self.today.securities


def link(
    today: Close,
    opening: Close | None,
    price_file: pl.DataFrame,
    booked: pl.DataFrame | None = None,
) -> Period:
    """Each day's securities are distinct already. This finds which are the same on both."""
    if opening is None and price_file.is_empty():
        return Period(today, None, pl.DataFrame(None, _PRICE_FILE))
    now = from_table(today.securities, "today")
    before = from_table(opening.securities, "opening") if opening else []
    priced, listing_of_price = listings_of(price_file.drop("price", strict=False), Kind.PRICES)
    traded, listing_of_transaction = _traded(booked)
    listings, held = now + before + priced + traded, len(now) + len(before)
    linked = identity.resolve(listings, one_per_source=True)
    # Prices and transactions describe only the securities that no feed of holdings does.
    described = [
        identity.merge([listings[n] for n in group if n < held] or [listings[n] for n in group])
        for group in linked
    ]
    groups, securities = in_label_order(linked, described)

    def numbers(listing_of_row: pl.Series, first_listing: int) -> pl.Series:
        return security_of_row(groups, listing_of_row + first_listing)

    def renumbered(close: Close, first: int) -> Close:
        holdings, members = (
            rows.with_columns(numbers(rows["security"], first))
            for rows in (close.holdings, close.members)
        )
        return Close(holdings, members, securities, close.totals)

    if len(price_file):
        price_file = price_file.with_columns(
            numbers(listing_of_price, held),
            quote="price",
            price_source=pl.lit("quote", TEXT),
            currency=derive(price_file, currencies.code, "currency", kind=TEXT),
        )
    prices = conform(price_file, _PRICE_FILE).filter(pl.col("quote").cast(NUMBER) >= 0)
    if opening is None:
        return Period(renumbered(today, 0), None, prices)
    former = opening.securities.with_columns(numbers(opening.securities["security"], len(now)))
    if booked is not None:
        booked = booked.with_columns(numbers(listing_of_transaction, held + len(priced)))
    return Period(renumbered(today, 0), renumbered(opening, len(now)), prices, former, booked)


def _traded(booked: pl.DataFrame | None) -> tuple[list[Listing], pl.Series]:
    """Each way in which a transaction names a security, and then the rows that are no security."""
    if booked is None:
        return [], pl.Series(dtype=SECURITY)
    # A transaction's currency is that of its cash, which need not be the security's.
    listings, listing_of_row = listings_of(booked.select(DESCRIPTIONS), Kind.TRANSACTIONS)
    listings += [Listing(name, name=name, sector=sector) for name, sector in LINES.items()]
    # Two listings may be one security, which listings of one source never are in a period.
    return [each._replace(source=str(n)) for n, each in enumerate(listings)], listing_of_row


def opening_holdings(period: Period, day: Day) -> pl.DataFrame:
    """A closing feed's weights are the close's before. An opening feed delivers them on the day."""
    is_closing = period.opening and day.settings.is_closing(Kind.POSITIONS)
    return (period.opening if period.opening and is_closing else period.today).holdings


def opening_members(period: Period, day: Day) -> pl.DataFrame:
    is_closing = period.opening and day.settings.is_closing(Kind.CONSTITUENTS)
    return (period.opening if period.opening and is_closing else period.today).members


def left_out(period: Period, net_assets: pl.DataFrame, day: Day) -> pl.DataFrame:
    """The portfolios that have no whole period, each with its `reason`."""
    holdings, members = opening_holdings(period, day), opening_members(period, day)
    closed, opened = (
        set(distinct_values(rows["portfolio_id"])) for rows in (period.today.holdings, holdings)
    )
    # With its transactions, an account's first and last days are whole periods too.
    booked = net_assets.drop_nulls("flow")
    closed, opened = (each | set(booked["portfolio_id"]) for each in (closed, opened))
    whole = set(period.today.members["benchmark_id"].unique()) & set(
        members["benchmark_id"].unique()
    )
    parts = {p: set(day.settings.parts_of(day.benchmark_of(p) or "")) for p in closed}

    reasons = {p: "its benchmark has no opening or close" for p in closed if parts[p] - whole}
    if day.opening not in (None, day.previous):
        ours = _with_one_day_returns(period.today.holdings, "portfolio_id", day, Kind.POSITIONS)
        theirs = _with_one_day_returns(period.today.members, "benchmark_id", day, Kind.CONSTITUENTS)
        affected = [p for p in closed if p in ours or parts[p] & theirs]
        reasons |= dict.fromkeys(affected, "a feed's own returns cannot span a skipped day")
    reasons |= dict.fromkeys(closed - opened, NO_OPENING)
    wanted = (opened | day.portfolios) - {EVERY_OTHER}
    reasons |= dict.fromkeys(wanted - closed, NO_CLOSE)
    for portfolio, base in booked.filter(pl.col("base") <= 0).select("portfolio_id", "base").rows():
        reasons[portfolio] = f"its base is {base:,.2f}, and only a positive base has a return"
    reasons |= dict.fromkeys(day.skipped_portfolios, "it was skipped")
    schema = {"portfolio_id": TEXT, "reason": TEXT}
    return pl.DataFrame(sorted(reasons.items()), schema, orient="row")


def _with_one_day_returns(rows: pl.DataFrame, column: str, day: Day, kind: Kind) -> set[str]:
    own = rows.filter(pl.col("return").is_not_null()) if day.settings.is_closing(kind) else rows
    return set(own[column].unique())
