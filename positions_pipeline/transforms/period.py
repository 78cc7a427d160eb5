"""Links a day's close to the one that opens its period, and says who has no whole period."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from positions_pipeline.model.day import Day
from positions_pipeline.model.schemas import NUMBER, TEXT
from positions_pipeline.model.tables import Tables, conform, distinct_values
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.transforms import currencies, identity
from positions_pipeline.transforms.listings import (
    SECURITY,
    from_table,
    listings_of,
    security_of_row,
)
from positions_pipeline.transforms.securities import Close, in_label_order
from positions_pipeline.transforms.weights import HOLDING

_PRICE_FILE = {"as_of": pl.Date(), "security": SECURITY, **HOLDING}


@dataclass(frozen=True)
class Closes:
    """The days of `joined` that a period rests on."""

    today: Tables
    opening: Tables | None
    """None if both kinds of feed deliver opening weights themselves."""
    benchmarks_on: Callable[[dt.date], Tables | None]
    """An earlier day without its portfolios, for a blend's drift. None if it is not published."""


@dataclass(frozen=True)
class Period:
    """Two closes and the `[prices]` between them, with one number for each security."""

    today: Close
    opening: Close | None
    prices: pl.DataFrame
    former: pl.DataFrame | None = None
    """The securities as the opening described them, since an identifier may have changed."""

    @property
    def securities(self) -> pl.DataFrame:
        return self.today.securities


def link(today: Close, opening: Close | None, price_file: pl.DataFrame) -> Period:
    """Each day's securities are distinct already. This finds which are the same on both."""
    if opening is None and price_file.is_empty():
        return Period(today, None, pl.DataFrame(None, _PRICE_FILE))
    now = from_table(today.securities, "today")
    before = from_table(opening.securities, "opening") if opening else []
    priced, listing_of_price = listings_of(price_file.drop("price", strict=False), Kind.PRICES)
    listings, held = now + before + priced, len(now) + len(before)
    linked = identity.resolve(listings, one_per_source=True)
    # The file of prices describes only the securities that no feed does.
    described = [
        [listings[n] for n in group if n < held] or [listings[group[0]]] for group in linked
    ]
    groups, securities = in_label_order(linked, [identity.merge(own) for own in described])

    def renumbered(close: Close, first_listing: int) -> Close:
        holdings, members = (
            rows.with_columns(security_of_row(groups, rows["security"] + first_listing))
            for rows in (close.holdings, close.members)
        )
        return Close(holdings, members, securities, close.totals)

    if len(price_file):
        price_file = price_file.with_columns(
            security_of_row(groups, listing_of_price + held),
            quote="price",
            price_source=pl.lit("quote", TEXT),
            currency=pl.col("currency").cast(pl.String).map_elements(currencies.code, pl.String),
        )
    prices = conform(price_file, _PRICE_FILE).filter(pl.col("quote").cast(NUMBER) >= 0)
    if opening is None:
        return Period(renumbered(today, 0), None, prices)
    numbers = security_of_row(groups, opening.securities["security"] + len(now))
    former = opening.securities.with_columns(numbers)
    return Period(renumbered(today, 0), renumbered(opening, len(now)), prices, former)


def opening_holdings(period: Period, day: Day) -> pl.DataFrame:
    """A closing feed's weights are the close's before. An opening feed delivers them on the day."""
    is_closing = period.opening and day.settings.is_closing(Kind.POSITIONS)
    return (period.opening if period.opening and is_closing else period.today).holdings


def opening_members(period: Period, day: Day) -> pl.DataFrame:
    is_closing = period.opening and day.settings.is_closing(Kind.CONSTITUENTS)
    return (period.opening if period.opening and is_closing else period.today).members


def left_out(period: Period, day: Day) -> pl.DataFrame:
    """The portfolios that have no whole period, each with its `reason`."""
    holdings, members = opening_holdings(period, day), opening_members(period, day)
    closed, opened = (
        set(distinct_values(rows["portfolio_id"])) for rows in (period.today.holdings, holdings)
    )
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
    reasons |= dict.fromkeys(closed - opened, "it has no opening")
    wanted = (opened | day.portfolios) - {EVERY_OTHER}
    reasons |= dict.fromkeys(wanted - closed, "it has no holdings on this day")
    reasons |= dict.fromkeys(day.skipped_portfolios, "it was skipped")
    schema = {"portfolio_id": TEXT, "reason": TEXT}
    return pl.DataFrame(sorted(reasons.items()), schema, orient="row")


def _with_one_day_returns(rows: pl.DataFrame, column: str, day: Day, kind: Kind) -> set[str]:
    own = rows.filter(pl.col("return").is_not_null()) if day.settings.is_closing(kind) else rows
    return set(own[column].unique())
