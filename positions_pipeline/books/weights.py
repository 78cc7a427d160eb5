"""Calculates each holding's weight and price, and adds cash rows so that weights sum to 100%."""

import polars as pl

from positions_pipeline.books.currencies import whole_of
from positions_pipeline.model.schemas import TEXT, numbers, texts
from positions_pipeline.model.tables import conform, filled, first_known
from positions_pipeline.settings.feeds import Feed

CASH, ACCRUAL = "Cash", "Cash accrual"
"""The standard asset classes for rows in a feed's `cash_classes` and `accrual_classes` settings."""
HOLDING = numbers("weight", "price") | texts("price_source") | numbers("quote", "quantity")
HOLDING |= numbers("multiplier", "accrued", "exposure", "unrealised", "delivered_price")
HOLDING |= texts("override") | numbers("return")
HOLDING |= texts("currency", "value_currency", "return_currency")
"""The columns that describe a holding at a close, in a portfolio or a benchmark alike."""
OWN, QUOTED = pl.lit("value", TEXT), pl.lit("quote", TEXT)
"""Where a price came from, in the columns `price_source` and `priced_by`."""
_ROUNDING = 0.5


def with_remainders(rows: pl.DataFrame, feeds: list[Feed]) -> pl.DataFrame:
    """Adds a cash row for what the weights lack of 100%, in the feeds that set `remainder`."""
    column = feeds[0].entity_column
    names = {feed.name: feed.remainder for feed in feeds if feed.remainder}
    if not names or "weight" not in rows:
        return rows
    left = 1 - pl.col("weight")
    remainders = (
        rows.filter(pl.col("feed").is_in(list(names)))
        .group_by(column, "feed", *filled(rows, ["value_currency"]))
        .agg(pl.col(filled(rows, ("weight", "value"))).sum())
        .filter(pl.col("weight") > 0, left > 0)
        .with_columns(
            pl.col(filled(rows, ["value"])) * left / pl.col("weight"),
            weight=left,
            name=pl.col("feed").cast(pl.String).replace_strict(names).cast(TEXT),
        )
    )
    return _with_cash(rows, remainders)


def with_offsets(rows: pl.DataFrame, entity_column: str) -> pl.DataFrame:
    """Values each future at its exposure, and offsets that with cash, so the total is unchanged."""
    if len(filled(rows, ("exposure", "value"))) < 2:
        return rows
    offset = pl.col("value") - pl.col("exposure")
    futures = rows.filter(is_offset := offset.abs() > _ROUNDING)
    keys = [entity_column, "currency", *filled(rows, ["value_currency"])]
    futures = futures.with_columns(currency=whole_of(futures))
    offsets = futures.group_by(keys).agg(value=offset.sum())
    name = pl.concat_str(pl.lit("Futures offset"), "currency", separator=" ", ignore_nulls=True)
    value = pl.when(is_offset).then("exposure").otherwise("value")
    rows = rows.with_columns(value=value, unrealised=pl.when(is_offset).then("value"))
    return _with_cash(rows, offsets.with_columns(name=name.cast(TEXT)))


def with_weights(rows: pl.DataFrame, entity_column: str) -> pl.DataFrame:
    """Each holding's share of its account's value, or else of its weights. Shorts are negative."""
    size = pl.coalesce(filled(rows, ("value", "weight")))
    return rows.lazy().with_columns(weight=size / size.sum().over(entity_column)).collect()


def with_exact_values(rows: pl.DataFrame) -> pl.DataFrame:
    """Where a value is quantity x price rounded to a whole number, uses the product instead."""
    if len(filled(rows, ("value", "quantity", "price"))) < 3:
        return rows
    value = pl.col("value")
    exact = pl.col("quantity") * pl.col("price") * pl.coalesce(*filled(rows, ["multiplier"]), 1.0)
    is_rounded = (value == value.round()) & ((exact - value).abs() <= _ROUNDING) & (exact != 0)
    return rows.with_columns(value=pl.when(is_rounded).then(exact).otherwise(value))


def with_prices(rows: pl.DataFrame) -> pl.DataFrame:
    """Sets `price` to value / quantity, or else to the delivered price, kept as `quote`."""
    known = conform(rows, numbers("value", "quantity", "price"))
    rows = rows.with_columns(known.rename({"price": "quote"}))
    from_value = pl.when(pl.col("quantity") != 0).then(pl.col("value") / pl.col("quantity"))
    price, source = first_known([(OWN, from_value), (QUOTED, pl.col("quote"))])
    return rows.lazy().with_columns(price=price, price_source=source).collect()


def _with_cash(rows: pl.DataFrame, cash: pl.DataFrame) -> pl.DataFrame:
    group = pl.lit(CASH, TEXT)
    described = cash.with_columns(asset_class=group, sector=group, kind=pl.lit("cash", TEXT))
    return pl.concat([rows, described], how="diagonal") if len(cash) else rows
