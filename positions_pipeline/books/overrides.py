"""Replaces delivered prices with the firm's own, from `[overrides]`. The value follows."""

from collections.abc import Iterator

import polars as pl

from positions_pipeline.books import identity
from positions_pipeline.books.currencies import Rates
from positions_pipeline.books.kinds import IS_BOND
from positions_pipeline.books.listings import listings_of, security_of_row
from positions_pipeline.books.selection import IS_HOLDING
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.findings import Finding, Severity
from positions_pipeline.settings.kinds import DESCRIPTIONS, Kind

_PERCENT_OF_PAR = 0.01
_PLACE = pl.format("{}: {}, row {}", "feed", "file", "row")


def with_overrides(
    rows: pl.DataFrame, overrides: pl.DataFrame, rates: Rates
) -> tuple[pl.DataFrame, set[str]]:
    """Returns the holdings at the firm's prices, and the places of the overrides that applied.

    `market_value` stays as delivered, and `delivered_price` keeps the custodian's price.
    """
    if overrides.is_empty() or rows.is_empty():
        return rows, set()
    lacks = pl.col("price").is_null() | (pl.col("price") < 0) | pl.col("reason").is_null()
    for place in overrides.filter(lacks).select(_PLACE).to_series():
        raise DeliveryError(f"{place}: an override needs a price and a reason. Fill them in.")
    held, listing_of_row = listings_of(rows.select(*DESCRIPTIONS, "kind"), Kind.POSITIONS)
    named, listing_of_override = listings_of(overrides.select(DESCRIPTIONS), Kind.OVERRIDES)
    groups = identity.resolve(held + named)
    overrides = overrides.select(
        security_of_row(groups, listing_of_override + len(held)),
        only_for=pl.col("portfolio_id").cast(pl.String).str.to_lowercase(),
        own_price="price",
        override="reason",
        place=_PLACE,
    )
    rows = rows.with_columns(security_of_row(groups, listing_of_row)).with_row_index("position")
    is_meant = pl.col("only_for") == pl.col("portfolio_id").cast(pl.String).str.to_lowercase()
    holdings = rows.filter(IS_HOLDING).select("position", "security", "portfolio_id", "quantity")
    fitting = holdings.join(overrides, "security").filter(is_meant.fill_null(True))
    # An override for one portfolio wins over an override for all.
    chosen = fitting.filter(is_meant.is_not_null() == is_meant.any().over("position"))
    for fault, is_faulty in (
        ("one holding has two overrides. Remove one.", pl.col("position").is_duplicated()),
        ("its holding has no quantity to value. Map `quantity`.", pl.col("quantity").is_null()),
    ):
        for place in chosen.filter(is_faulty)["place"]:
            raise DeliveryError(f"{place}: {fault}")
    chosen = chosen.select("position", "own_price", "override")
    rows = rows.join(chosen, "position", "left", maintain_order="left")
    return _revalued(rows, rates).drop("position", "security"), set(fitting["place"])


def unapplied(overrides: pl.DataFrame, applied: set[str]) -> Iterator[Finding]:
    advice = "Correct its identifier, portfolio or date, or remove it."
    for place in overrides.select(_PLACE).to_series() if len(overrides) else ():
        if place not in applied:
            said = f"{place} fits no holding, so it changes nothing."
            yield Finding(said, check="all_present", severity=Severity.WARN, advice=advice)


def _revalued(rows: pl.DataFrame, rates: Rates) -> pl.DataFrame:
    is_overridden, quantity = pl.col("own_price").is_not_null(), pl.col("quantity")
    rows = rows.with_columns(priced_in=pl.when(is_overridden).then("currency"))
    rate = rates.of(rows, "priced_in", "value_currency")
    converted, exposure = pl.col("rate").fill_null(1), pl.col("exposure")
    accrued = pl.col("accrued").fill_null(0) * converted
    size = pl.coalesce(exposure * converted, pl.col("value") - accrued)
    as_delivered = size / (quantity * pl.col("price"))
    is_per_hundred = IS_BOND | as_delivered.is_close(rate * _PERCENT_OF_PAR, rel_tol=0.5)
    multiplier = pl.coalesce("multiplier", pl.when(is_per_hundred).then(_PERCENT_OF_PAR), 1.0)
    # With no rate for the price's currency, the custodian's own value shows it.
    per_price = (multiplier * rate).fill_nan(as_delivered)
    revalued = quantity * pl.col("own_price") * per_price
    is_future = is_overridden & exposure.is_not_null()
    delivered_price = pl.coalesce("price", size / quantity / per_price)
    return rows.with_columns(
        delivered_price=pl.when(is_overridden).then(delivered_price),
        price=pl.coalesce("own_price", "price"),
        value=pl.when(is_overridden).then(pl.col("value") + revalued - size).otherwise("value"),
        exposure=pl.when(is_future).then(revalued / converted).otherwise(exposure),
        # The custodian's weights follow from its own prices.
        weight=pl.when(~is_overridden.any().over("portfolio_id")).then("weight"),
    ).drop("own_price", "priced_in")
