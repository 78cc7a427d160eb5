"""Adds up tax lots, to give one row per security in each portfolio or benchmark."""

import polars as pl

from positions_pipeline.books import identity
from positions_pipeline.books.identity import Listing
from positions_pipeline.books.listings import as_table, listings_of, security_of_row, with_variants
from positions_pipeline.books.selection import dropped_weight, split_off_rejected
from positions_pipeline.books.weights import with_remainders
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.day import Day
from positions_pipeline.model.schemas import SCHEMAS
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables, derive, distinct_values, filled
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import BOND_TERMS, DESCRIPTIONS, Kind

_SUMMED = ("quantity", "value", "weight", "accrued", "exposure", "unrealised")
_AVERAGED = ("price", "return")
_CURRENCIES = ("currency", "value_currency", "return_currency")
_OF_THE_ENTITY = ("sector", *_CURRENCIES, "multiplier", "override", "delivered_price")
_ROUNDING_ERROR = 1e-12


def holdings_of(delivered: pl.DataFrame, feeds: list[Feed]) -> Tables:
    """Returns the lots that are holdings. All other rows go in the side table `rejected`."""
    held, rejected = split_off_rejected(delivered)
    notes = dropped_weight(held, rejected)
    if not feeds:
        return Tables(held, {"rejected": rejected})
    if "rate" in held:
        # `value` is already converted. Convert the accrued income and the exposure to match.
        held = held.with_columns(pl.col(filled(held, ("accrued", "exposure"))) * pl.col("rate"))
    lots = with_variants(with_remainders(held, feeds), feeds[0].entity_column)
    return Tables(lots, {"rejected": rejected}, notes=notes)


def sum_holdings(rows: pl.DataFrame, day: Day) -> pl.DataFrame:
    """Returns one row per portfolio and security, with each identifier that any lot gave."""
    if rows.is_empty():
        return pl.DataFrame(None, SCHEMAS[Stage.FILTERED])
    listings, listing_of_row = listings_of(rows, Kind.POSITIONS)
    groups = identity.resolve(listings)
    require_own_identifiers(listings, groups, Kind.POSITIONS)
    rows = rows.with_columns(security_of_row(groups, listing_of_row))
    summed = sum_lots(rows, "portfolio_id")
    securities = as_table(identity.merge([listings[n] for n in group]) for group in groups)
    names = (*DESCRIPTIONS, *BOND_TERMS, "variant", "kind", "classes")
    described = [name for name in filled(securities, names) if name != "sector"]
    return summed.with_columns(
        *securities.select(described)[summed["security"]].get_columns(),
        as_of=day.date,
        benchmark_id=derive(summed, day.benchmark_of, "portfolio_id"),
    ).rename({"value": "market_value"}, strict=False)


def sum_lots(rows: pl.DataFrame, entity_column: str) -> pl.DataFrame:
    """Adds up each account's lots of a security. Prices and returns are averaged by size."""
    size, averaged = pl.coalesce(filled(rows, ("value", "weight"))), filled(rows, _AVERAGED)
    keys, shared = [entity_column, "security"], filled(rows, _OF_THE_ENTITY)
    # A sum would pass over a lot that lacks the amount. As NaN, that lot makes the sum unknown.
    sums = [pl.col(name).fill_null(float("nan")).sum() for name in filled(rows, _SUMMED)]
    for name in averaged:
        sums.append((pl.col(name) * size).sum().alias(f"{name}_times_size"))
        sums.append(pl.when(pl.col(name).is_not_null()).then(size).sum().alias(f"{name}_size"))
    summed = rows.lazy().group_by(keys).agg(*sums, *map(pl.max, averaged + shared))
    amounts = pl.col(filled(rows, _SUMMED)).fill_nan(None)
    summed = summed.select(*keys, *shared, amounts, *map(_weighted_mean, averaged))
    return summed.sort(place_in_order(rows, entity_column)).collect()


def place_in_order(rows: pl.DataFrame, entity_column: str) -> pl.Expr:
    """A number that sorts rows by account and then `security`. Sorting by text would be slow."""
    entities = pl.Enum(sorted(distinct_values(rows[entity_column])))
    rank = pl.col(entity_column).cast(entities).to_physical().cast(pl.UInt64)
    return rank * 2**32 + pl.col("security")


def require_own_identifiers(listings: list[Listing], groups: list[list[int]], kind: Kind) -> None:
    """Some vendors put the fund's own ISIN on every row, which would make them one security."""
    identifiers = {(listing.security_id, listing.isin, listing.cusip) for listing in listings}
    is_shared = len(groups) == 1 or (len(identifiers) == 1 and any(*identifiers))
    tickers = {listing.ticker.casefold() for listing in listings if listing.ticker}
    names = {listing.name.casefold() for listing in listings if listing.name}
    if is_shared and len(tickers or names) > 2:
        raise DeliveryError(
            f"{kind}: rows with different names all share one identifier, as if it were the "
            f"fund's own. Check the identifiers under [{kind}.columns]."
        )


def _weighted_mean(name: str) -> pl.Expr:
    """If the lots all have the same figure, that figure is kept exactly, with no rounding error."""
    mean = pl.col(f"{name}_times_size") / pl.col(f"{name}_size")
    agree = ~mean.is_finite() | mean.is_close(pl.col(name), rel_tol=_ROUNDING_ERROR)
    return pl.when(agree).then(name).otherwise(mean).alias(name)
