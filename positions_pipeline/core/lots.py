"""Adds up the rows that are one security in one holder."""

import numpy as np
import pandas as pd

from positions_pipeline.core import identity
from positions_pipeline.core.columns import ABSENT, Codes, Groups, Numbers, codes_of, frame, rows_of
from positions_pipeline.core.securities import describe, listings_of, security_numbers
from positions_pipeline.core.universe import sizes
from positions_pipeline.errors import DeliveryError
from positions_pipeline.settings.feeds import AMOUNTS, DESCRIPTIONS, Feed


def sum_lots(held: pd.DataFrame, feed: Feed) -> pd.DataFrame:
    """One row per holder and security, in the feed's own columns."""
    listings, listing_of_row = listings_of(held, feed.name)
    members = identity.resolve(listings)
    if len(members) == 1 and len({x.ticker or x.name for x in listings}) > 2:
        raise DeliveryError(
            f"{feed.name}: rows with different names all share one identifier, as if it were the "
            f"fund's own. Check the identifiers under [{feed.name}.columns]."
        )
    securities = [identity.merge([listings[index] for index in group]) for group in members]
    summed = combine(held, feed, security_numbers(members, len(listings))[listing_of_row])
    described = describe(securities, DESCRIPTIONS, summed["security"].to_numpy())
    own = {name: summed[name].values for name in (feed.holder_column, "sector", *AMOUNTS)}
    return frame(described | own)


def combine(rows: pd.DataFrame, feed: Feed, security: Codes) -> pd.DataFrame:
    """The amounts and sector of each holder and security number, sorted by both."""
    holders = codes_of(rows[feed.holder_column])
    groups = Groups.by(holders, security)
    sample = groups.sample()
    if groups.count == len(rows):
        columns = rows[[feed.holder_column, "sector", *AMOUNTS]].assign(security=security)
        return rows_of(columns, sample)
    size = sizes(rows, holders)
    sector = groups.max(codes_of(rows["sector"]), ABSENT)
    combined = {
        feed.holder_column: rows[feed.holder_column].values[sample],
        "security": security[sample],
        "sector": pd.Categorical.from_codes(sector, dtype=rows["sector"].dtype, validate=False),
    }
    for name in AMOUNTS:
        values = rows[name].to_numpy()
        if np.isnan(values).all():
            combined[name] = np.broadcast_to(np.nan, groups.count)
        elif name in ("price", "return"):
            combined[name] = _weighted_mean(values, size, groups)
        else:
            combined[name] = groups.sum(values)
    return frame(combined)


def _weighted_mean(values: Numbers, size: Numbers, groups: Groups) -> Numbers:
    """Taken around the largest value, so that lots which agree keep that value exactly."""
    base = groups.max(values)
    offset = values - base[groups.of_row]
    known = ~np.isnan(offset)
    if not np.any(offset, where=known):
        return base
    total = groups.sum(np.where(known, size, 0))
    moved = groups.sum(np.where(known, offset * size, 0))
    mean: Numbers = base + np.divide(moved, total, np.zeros(groups.count), where=total != 0)
    return mean
