"""Samples the prices in a delivery, so that the next day's delivery can be compared with them."""

from zlib import crc32

import polars as pl

from positions_pipeline.model.schemas import numbers, texts
from positions_pipeline.model.tables import derive, filled
from positions_pipeline.settings.kinds import NAMING

# A delivery of ordinary size is kept whole. With ten thousand accounts, each keeps about 64 rows.
_SAMPLED_ROWS, _FEWEST_PER_ENTITY = 200_000, 64
SAMPLE = texts("feed", "entity", "security") | numbers("price", "return", "value")


def price_sample(rows: pl.DataFrame, entity_column: str) -> pl.DataFrame:
    """Returns sampled prices and returns. A price of 1 is left out as cash, which never moves."""
    names = filled(rows, NAMING)
    if not names:
        return pl.DataFrame(None, SAMPLE)
    rows = rows.with_columns(entity=entity_column, security=pl.coalesce(names))
    if len(rows) > _SAMPLED_ROWS:
        # The choice goes by a hash of the identifier, so that it is the same every day.
        wanted = max(_FEWEST_PER_ENTITY, _SAMPLED_ROWS / rows["entity"].n_unique())
        lot = derive(rows, lambda n: crc32(str(n).encode()) / 2**32, "security", kind=pl.Float32())
        rows = rows.with_columns(is_chosen=lot * pl.len().over("entity") < wanted)
    value, quantity, own_return = pl.col("market_value"), pl.col("quantity"), pl.col("return")
    # With neither a price nor a return, only an unchanged value can reveal a stale file.
    last_resort = pl.when(own_return.is_null()).then(value)
    price = pl.coalesce(pl.when(quantity != 0).then(value / quantity), "price", last_resort)
    return (
        rows.lazy()
        .filter(pl.col("is_chosen") if "is_chosen" in rows else pl.lit(True))
        .group_by("feed", "entity", "security")
        .agg(price.max().alias("price"), own_return.max(), pl.col("value").sum())
        .filter(pl.col("price").is_not_null() | own_return.is_not_null())
        .filter(pl.col("price").ne_missing(1))
        .collect()
    )
