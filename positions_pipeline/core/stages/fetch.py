"""The steps of `fetch_positions` and `fetch_constituents` once the delivery has been read."""

from dataclasses import replace

import numpy as np
import pandas as pd

from positions_pipeline.core.columns import Groups, codes_of, frame, names_of, rows_of
from positions_pipeline.core.hashing import row_hashes
from positions_pipeline.core.securities import prices
from positions_pipeline.core.tables import Tables
from positions_pipeline.settings.feeds import IDENTIFIERS, Feed

# Ordinary holders are sampled whole; ten thousand accounts keep about 64 rows each.
_SAMPLED_ROWS, _FEWEST_PER_BOOK = 200_000, 64
_CASH_PRICES = (1.0, 100.0)


def with_price_sample(delivery: Tables, feed: Feed) -> Tables:
    return replace(delivery, sides={"prices": _sample_prices(delivery.rows, feed)})


def _sample_prices(rows: pd.DataFrame, feed: Feed) -> pd.DataFrame:
    """Each holder's prices and returns, for the next day's `not_stale` to compare with.

    A large holder is sampled by the hash of its identifiers, so both days choose the same ones.
    """
    holders = codes_of(rows[feed.holder_column]).astype(np.intp) + 1
    named = [name for name in IDENTIFIERS if names_of(rows[name])]
    key = (row_hashes(rows, named or ["name"]) >> np.uint64(11)).view(np.int64)
    counts = np.bincount(holders, minlength=1)
    share = max(_FEWEST_PER_BOOK, _SAMPLED_ROWS / len(counts)) / np.maximum(counts, 1)
    chosen = key <= (np.minimum(share, 1) * 2**53).astype(np.int64)[holders]
    sample, key = rows_of(rows, chosen), key[chosen]

    price, own_return = prices(sample), sample["return"].to_numpy()
    # With neither a price nor a return, a value that stands still is the only sign left.
    price = np.where(np.isnan(price) & np.isnan(own_return), sample["market_value"], price)
    groups = Groups.by(codes_of(sample[feed.holder_column]), pd.factorize(key, sort=True)[0])
    one = groups.sample()
    table = frame(
        {
            "book": sample[feed.holder_column].values[one],
            "key": key[one],
            "price": groups.max(price),
            "return": groups.max(own_return),
        }
    )
    says_nothing = np.isnan(table["price"].values) & np.isnan(table["return"].values)
    return rows_of(table, ~says_nothing & ~np.isin(table["price"].values, _CASH_PRICES))
