"""Reads the corporate-actions files: splits, dividends, spin-offs and mergers.

Each action is described by its effect on one share held at the previous close. That share becomes
`split` shares, or none if the security `ends`. Its holder may also be paid a `dividend` and `cash`,
and be given `ratio` shares of the security named in `receives`.
"""

from dataclasses import dataclass

import polars as pl

from positions_pipeline.books import currencies, guesses
from positions_pipeline.books.currencies import Rates, whole_of
from positions_pipeline.books.identity import Listing
from positions_pipeline.books.listings import SECURITY, find, listings_of
from positions_pipeline.books.positions import KEY
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model import spelling
from positions_pipeline.model.schemas import COUNT, DATE, NUMBER, TEXT, numbers, texts
from positions_pipeline.model.tables import attach, conform, derive, filled, null_column
from positions_pipeline.settings.kinds import (
    ACTION_AMOUNTS,
    DESCRIPTIONS,
    IDENTIFIERS,
    NAMING,
    Kind,
)

_EVENT = {"security": SECURITY, "ex_date": DATE, "pay_date": DATE} | texts("feed", "file")
_EVENT |= {"row": COUNT, **numbers(*ACTION_AMOUNTS), "receives": TEXT, "ends": pl.Boolean()}
_EVENT |= texts("currency")
_OF_A_POSITION = texts("feed", "file", "receives", "paid_in") | {"row": COUNT, "ends": pl.Boolean()}
_OF_A_POSITION |= numbers("split", "dividend", "payout") | {"repeated_at": pl.String()}


@dataclass(frozen=True)
class Actions:
    events: pl.DataFrame
    """One row for each event, restated for one share held at the previous close."""
    summary: pl.DataFrame
    """One row for each security, with any `fault`, and where an event is `repeated_at`."""


def events_of(listed: pl.DataFrame, *securities: pl.DataFrame | None) -> pl.DataFrame:
    """Returns the listed rows that concern one of `securities`, with that security's number."""
    if listed.is_empty():
        return pl.DataFrame(None, _EVENT)
    listings, listing_of_row = listings_of(listed.select(DESCRIPTIONS), Kind.CORPORATE_ACTIONS)
    found = pl.Series("security", [None] * len(listings), SECURITY)
    for table in securities:
        if table is not None and found.has_nulls():
            found = found.fill_null(pl.Series(find(listings, table), dtype=SECURITY))
    currency = derive(listed, currencies.code, "currency")
    events = listed.with_columns(found.gather(listing_of_row), currency=currency)
    return conform(events, _EVENT).drop_nulls("security")


def actions_of(listed: pl.DataFrame, now: pl.DataFrame, former: pl.DataFrame | None) -> Actions:
    """`former` has the securities of the previous close, in case an identifier has changed."""
    events = with_repeats(events_of(listed, now, former))
    repeats = events.drop_nulls("repeated_at").select("security", "repeated_at").unique("security")
    events = events.filter(pl.col("repeated_at").is_null()).sort("ex_date", maintain_order=True)
    # A dividend is per share after that day's split. `cash` and `ratio` are per share before it.
    split, same_day = pl.col("split").fill_null(1), ("security", "ex_date")
    events = events.with_columns(after=split.cum_prod().over("security")).with_columns(
        pl.col("after").last().over(same_day), of_the_day=split.product().over(same_day)
    )
    before = pl.col("after") / pl.col("of_the_day")
    events = events.with_columns(
        pl.col("dividend") * pl.col("after"),
        pl.col("cash", "ratio") * before,
        received=_received(events, now),
    )
    has_two_splits = (pl.col("split").count().over(same_day) > 1) & pl.col("split").is_not_null()
    rows = pl.col("row").filter("has_two_splits").sort().cast(pl.String).str.join(", ")
    said = "{}, rows [{}] list two different splits for one day. Remove one."
    fault = pl.format(said, pl.col("file").first(), rows)
    by_security = events.with_columns(has_two_splits=has_two_splits).group_by("security")
    summary = by_security.agg(
        pl.col("dividend", "cash").sum(),
        pl.col("receives", "ratio").drop_nulls().first(),
        pl.col("ends").any(),
        split=pl.when(pl.col("split").is_not_null().any()).then(pl.col("split").product()),
        fault=pl.when(pl.col("has_two_splits").any()).then(fault),
    )
    return Actions(events, summary.join(repeats, "security", "left"))


def with_terms_of_actions(rows: pl.DataFrame, actions: Actions, rates: Rates) -> pl.DataFrame:
    """Adds each position's listed action, with its `dividend` and `payout` for one unit."""
    if actions.events.is_empty():
        return rows.with_columns(null_column(*each) for each in _OF_A_POSITION.items())
    own = rows.select(*KEY, "account_currency", "closing_rate", priced_in="closing_currency")
    events = own.join(actions.events, "security")
    # An amount is in the unit of the holding's price, unless the file names another currency.
    is_as_priced = pl.coalesce("currency", "priced_in").eq_missing(pl.col("priced_in"))
    rate = pl.when(is_as_priced).then("closing_rate").otherwise(rates.of(events, "currency"))
    events = events.with_columns(pl.col("dividend", "cash") * rate, paid_in=whole_of(events))
    terms = events.group_by(KEY).agg(
        pl.col("dividend").sum(),
        pl.col("paid_in").drop_nulls().first(),
        pl.col("feed", "file", "row").first(),
        payout=pl.col("cash").sum(),
    )
    shapes = actions.summary.select("security", "split", "ends", "receives", "repeated_at")
    return attach(attach(rows, terms, KEY), shapes, ["security"])


def with_repeats(events: pl.DataFrame) -> pl.DataFrame:
    """Adds `repeated_at` to each event that repeats another, with the places of both."""
    dividend = pl.col("dividend") * derive(events, currencies.unit, "currency", kind=NUMBER)
    terms = ("security", "ex_date", "split", "cash", "receives", "ratio")
    events = events.with_columns(paid=dividend).sort(*terms, "paid", maintain_order=True)
    paid, feed, place = pl.col("paid"), pl.col("feed"), pl.format("{}, row {}", "file", "row")
    # Two feeds may round one dividend differently, or give it in pence and in pounds.
    is_rounded = paid.is_close(paid.shift(), rel_tol=guesses.SAME_DIVIDEND) & (feed != feed.shift())
    has_same_terms = pl.all_horizontal(pl.col(n).eq_missing(pl.col(n).shift()) for n in terms)
    repeats = pl.when(has_same_terms, paid.eq_missing(paid.shift()) | is_rounded)
    return events.with_columns(repeated_at=repeats.then(place.shift() + " and " + place))


def require_shared_identifier(listed: pl.DataFrame, securities: pl.DataFrame) -> None:
    """Refuses a file of ISINs beside feeds of tickers, say, as its actions would all be ignored."""
    for (feed, file), rows in listed.group_by("feed", "file") if len(listed) else ():
        ours = _kinds_of_identifier(securities.with_columns(security_id="mapped_id"))
        if ours and not (theirs := _kinds_of_identifier(rows)) & ours:
            raise DeliveryError(
                f"{feed}: {file} names securities by {', '.join(sorted(theirs))}, and the feeds by "
                f"{', '.join(sorted(ours))}, so none of its rows can ever match. Add one of the "
                "feeds' identifiers to it, or list both kinds in a [securities] file."
            )


def _received(events: pl.DataFrame, securities: pl.DataFrame) -> pl.Expr:
    """The number of the security that `receives` names, by its strongest identifier that fits."""
    names = events["receives"].drop_nulls().unique().to_list()
    found: dict[str, int] = {}
    for kind in NAMING:
        if wanted := [name for name in names if name not in found]:
            listings = [Listing(**{kind: name}, source=name) for name in wanted]
            numbers = zip(wanted, find(listings, securities), strict=True)
            found |= {name: number for name, number in numbers if number is not None}
    return derive(events, found.get, "receives", kind=SECURITY)


def _kinds_of_identifier(rows: pl.DataFrame) -> set[str]:
    kinds = set(filled(rows, IDENTIFIERS))
    if "isin" in kinds and any(map(spelling.cusip_inside, rows["isin"].unique())):
        kinds.add("cusip")
    # Two rows are matched by name only if neither has an identifier.
    is_named_alone = pl.all_horizontal(pl.col(IDENTIFIERS).is_null(), pl.col("name").is_not_null())
    return kinds | ({"name"} if rows.select(is_named_alone.any()).item() else set())
