"""From rows to securities and back: the vectorised half of `identity`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from positions_pipeline.core.columns import (
    ABSENT,
    Codes,
    Groups,
    Numbers,
    codes_of,
    text,
    values_of,
    where_text,
)
from positions_pipeline.core.identity import SAME_FEED_PRICE_RATIO, Listing
from positions_pipeline.model import spelling
from positions_pipeline.settings.feeds import DESCRIPTIONS

# Below this, rounding a value to cents moves its price by more than the tolerance.
_SMALLEST_PRICED_VALUE = 1.0


def unit_values(rows: pd.DataFrame) -> Numbers:
    quantity = rows["quantity"].to_numpy()
    values = np.full(len(rows), np.nan)
    np.divide(rows["market_value"].to_numpy(), quantity, values, where=quantity != 0)
    return values


def prices(rows: pd.DataFrame) -> Numbers:
    """Value / quantity is in the fund's currency; the quoted price, often not, comes second."""
    values = unit_values(rows)
    np.copyto(values, rows["price"].to_numpy(), where=np.isnan(values))
    return values


def listings_of(rows: pd.DataFrame, source: str) -> tuple[list[Listing], Codes]:
    """The distinct listings among `rows`, and each row's index among them."""
    groups = Groups.by(*(codes_of(rows[name]) for name in DESCRIPTIONS))
    unit_value = quote = np.full(groups.count, np.nan)
    if "market_value" in rows and not (codes_of(rows["security_id"]) >= 0).all():
        values = unit_values(rows)
        values[np.abs(rows["market_value"].to_numpy()) < _SMALLEST_PRICED_VALUE] = np.nan
        quotes = rows["price"].to_numpy()
        groups = _split_by_price(rows, groups, np.where(np.isnan(values), quotes, values))
        unit_value, quote = groups.max(values), groups.max(quotes)
    sample = groups.sample()
    described = [values_of(rows[name].values[sample]) for name in DESCRIPTIONS]
    listings = [
        _named(Listing._make((*fields, source)))
        for fields in zip(*described, unit_value.tolist(), quote.tolist(), strict=True)
    ]
    return listings, groups.of_row


def security_numbers(securities: Sequence[Sequence[int]], listings: int) -> Codes:
    """For each listing, the number of its security, or ABSENT if that is not among these."""
    numbers = [ABSENT] * listings
    for number, members in enumerate(securities):
        for index in members:
            numbers[index] = number
    return np.array(numbers, np.int32)


def describe(
    securities: Sequence[Listing], columns: Sequence[str], of_row: Codes | None = None
) -> dict[str, pd.Categorical]:
    return {name: text([getattr(s, name) for s in securities], of_row) for name in columns}


def _named(listing: Listing) -> Listing:
    if listing.sector and not spelling.sector_name(listing.sector):
        listing = listing._replace(sector=None)
    codes = (listing.isin, listing.cusip, listing.sedol)
    if listing.security_id or listing.ticker or listing.name or any(map(spelling.code, codes)):
        return listing
    # Named after its feed, so that the blanks of two feeds never match each other.
    return listing._replace(name=next(filter(None, codes), f"Unidentified in {listing.source}"))


def _split_by_price(rows: pd.DataFrame, groups: Groups, price: Numbers) -> Groups:
    """Rows that share only a ticker are different securities where their prices lie apart."""
    price = np.where(price > 0, price, np.nan)
    spread = groups.max(price) > -groups.max(-price) * SAME_FEED_PRICE_RATIO
    if not spread.any():
        return groups
    doubtful = spread[groups.of_row] & (price > 0)
    doubtful &= (codes_of(rows["ticker"]) >= 0) & (codes_of(rows["security_id"]) < 0)
    for name in ("isin", "cusip", "sedol"):
        doubtful &= ~where_text(rows[name], lambda value: bool(spelling.code(value)))
    order = np.flatnonzero(doubtful)
    order = order[np.lexsort((price[order], groups.of_row[order]))]
    band = np.zeros(len(rows), np.int64)
    band[order[1:]] = np.cumsum(price[order[1:]] > price[order[:-1]] * SAME_FEED_PRICE_RATIO)
    return Groups.by(groups.of_row, band)
