"""Converts tables stored in older formats to the current format as they are read.

The stored files are never rewritten. Format 1 has one feed of each kind, no currencies, no
checksums and fewer side tables. Format 2 lacks the columns and side tables for accruals and
contributions. Format 3 lacks the kinds of securities, and the ledger.
"""

import datetime as dt
from contextlib import suppress
from typing import TYPE_CHECKING

import polars as pl

from positions_pipeline.books.kinds import with_kinds
from positions_pipeline.books.samples import SAMPLE, price_sample
from positions_pipeline.model.day import Day
from positions_pipeline.model.schemas import (
    NET_ASSETS,
    RECONCILIATION,
    SCHEMAS,
    TEXT,
    VERDICTS,
    returns_by_portfolio,
)
from positions_pipeline.model.stages import FETCHES, SNAPSHOTS, Stage, entity_column
from positions_pipeline.model.tables import attach, conform, filled, known_sum
from positions_pipeline.settings.kinds import BOND_TERMS, INSTRUMENT_AMOUNTS
from positions_pipeline.store.folder import FORMAT_VERSION
from positions_pipeline.store.manifests import VERSIONS, Manifest

if TYPE_CHECKING:
    from positions_pipeline.store.parquet import ParquetStore

_ADDED_SIDE_TABLES = {
    Stage.FETCH_POSITIONS: ("sample",),
    Stage.FETCH_CONSTITUENTS: ("sample",),
    Stage.JOINED: ("totals",),
    Stage.ATTRIBUTION_INPUT: ("verdicts", "securities", "net_assets"),
}
_UNKNOWN_TO_FORMAT_1 = ("currency", "variant", *INSTRUMENT_AMOUNTS)
_NEW_IN_FORMAT_4 = {"kind", "custodian_type", "is_sign_unsure", "portfolio_unrealised"}
_NEW_IN_FORMAT_4 |= {"settle_date", *BOND_TERMS}
_SAME_PRICE_DIGITS = 6


def upgraded_rows(rows: pl.DataFrame, manifest: Manifest, store: "ParquetStore") -> pl.DataFrame:
    if manifest.format_version == FORMAT_VERSION:
        return rows
    if manifest.stage in (*SNAPSHOTS, Stage.FILTERED):
        rows = with_kinds(rows)
    if manifest.format_version == 3:
        return rows
    if manifest.stage == Stage.JOINED and manifest.format_version == 1:
        return _with_quantities(rows, _totals(manifest.day, store))
    if manifest.stage == Stage.JOINED:
        return _with_accruals(rows, _filtered(manifest.day, store))
    if manifest.stage == Stage.ATTRIBUTION_INPUT:
        contribution = pl.col("portfolio_weight") * pl.col("portfolio_return")
        return rows.with_columns(portfolio_contribution=contribution, trading_contribution=0.0)
    if manifest.stage in FETCHES and manifest.format_version == 1:
        return rows.with_columns(feed=pl.lit(FETCHES[manifest.stage].value, TEXT))
    return rows


def upgraded_side_table(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    if name == "reconciliation":
        return conform(rows, RECONCILIATION)
    if name == "sample":
        return conform(rows.rename({"holder": "entity"}, strict=False), SAMPLE)
    if name == "benchmarks" and "quote" not in rows:
        return rows.with_columns(quote="price", price_source=_source("quantity"))
    return rows


def lacking_side_tables(manifest: Manifest) -> list[str]:
    added = _ADDED_SIDE_TABLES.get(manifest.stage, ())
    return [name for name in added if name not in manifest.side_tables]


def derived_side_table(name: str, manifest: Manifest, store: "ParquetStore") -> pl.DataFrame:
    if name == "sample":
        return price_sample(store.read(manifest), entity_column(manifest.stage))
    if name == "totals":
        return _totals(manifest.day, store)
    if name == "net_assets":
        return _net_assets(manifest, store)
    if name == "verdicts":
        held = store.read(manifest)["portfolio_id", "benchmark_id"].unique(maintain_order=True)
        return conform(held.with_columns(verdict=pl.lit("published")), VERDICTS)
    return _securities_of_closes(manifest, store)


def comparable(
    old: pl.DataFrame, new: pl.DataFrame, published: Manifest, day: Day
) -> tuple[pl.DataFrame, pl.DataFrame] | None:
    """Returns what a published table and its rebuild both have, or None if they cannot be equal."""
    if published.format_version == FORMAT_VERSION:
        return old, new
    if published.format_version > 1:
        shared = [name for name in new.columns if name in old and name not in _NEW_IN_FORMAT_4]
        return old.select(shared), new.select(shared)
    if day.settings.fx or filled(new, _UNKNOWN_TO_FORMAT_1):
        return None
    names = [n for n in filled(old) if n in new and n not in ("feed", "quote", "portfolio_quote")]
    order = sorted(names, key=lambda name: new[name].dtype.is_float())
    return (old.select(names).sort(order), new.select(names).sort(order)) if names else (old, new)


def can_be_built_on(manifest: Manifest) -> bool:
    """False for a fetch of format 1, which does not mark which rows are holdings."""
    return manifest.format_version > 1 or manifest.stage not in FETCHES


def _filtered(day: dt.date, store: "ParquetStore") -> pl.DataFrame:
    rows = store.read_file(store.folder.published(Stage.FILTERED, day), day)
    return conform(rows, SCHEMAS[Stage.FILTERED])


def _totals(day: dt.date, store: "ParquetStore") -> pl.DataFrame:
    totals = _filtered(day, store).group_by("portfolio_id")
    return totals.agg(value=known_sum(pl.col("market_value"))).sort("portfolio_id")


def _net_assets(period: Manifest, store: "ParquetStore") -> pl.DataFrame:
    rows = store.read(period).select("portfolio_id").unique(maintain_order=True)
    days = {"opening_value": period.opening or period.day}
    for name, day in (days | ({"closing_value": period.day} if period.opening else {})).items():
        rows = attach(rows, _totals(day, store).rename({"value": name}), ["portfolio_id"])
    values = {name: NET_ASSETS[name] for name in NET_ASSETS.names()[:5]}
    return conform(rows.with_columns(base="opening_value"), values)


def with_returns(net_assets: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Adds the columns that `net_assets` lacks before format 4."""
    proof = pl.when(pl.col("flow").is_null()).then(pl.lit("holdings"))
    return attach(returns_by_portfolio(rows), net_assets, ["portfolio_id"]).with_columns(
        proof=proof.otherwise(pl.lit("transactions")).cast(TEXT), management_fee=0.0
    )


def _with_quantities(joined: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    """In format 1 the price may be a value per unit or a quoted price, so it is used as both."""
    value, price = pl.col("portfolio_weight") * pl.col("value"), pl.col("portfolio_price")
    joined = attach(joined, totals, ["portfolio_id"])
    joined = joined.with_columns(portfolio_quantity=pl.when(price != 0).then(value / price))
    return joined.with_columns(portfolio_quote=price, price_source=_source("portfolio_quantity"))


def _source(quantity: str) -> pl.Expr:
    return pl.when(pl.col(quantity).is_not_null()).then(pl.lit("value", TEXT))


def _with_accruals(joined: pl.DataFrame, filtered: pl.DataFrame) -> pl.DataFrame:
    """Adds accruals and exposures from `filtered`, whose rows match by quantity and price."""
    if not filled(filtered, ("accrued", "exposure")):
        return joined
    per_unit = pl.coalesce("exposure", "market_value") / pl.col("quantity")
    keys = ["portfolio_id", "portfolio_quantity", "per_unit"]
    amounts = filtered.select(
        "portfolio_id",
        portfolio_quantity="quantity",
        per_unit=per_unit.round_sig_figs(_SAME_PRICE_DIGITS),
        portfolio_accrued="accrued",
        portfolio_exposure="exposure",
    )
    joined = joined.drop("portfolio_accrued", "portfolio_exposure", strict=False)
    price = pl.col("portfolio_price").round_sig_figs(_SAME_PRICE_DIGITS)
    joined = joined.with_columns(per_unit=price)
    return joined.join(amounts.unique(keys), keys, "left", maintain_order="left")


def _securities_of_closes(period: Manifest, store: "ParquetStore") -> pl.DataFrame:
    """Combines the `securities` that `joined` stored for the previous close and for the day."""
    tables = [pl.DataFrame(None, {"security_id": TEXT, "mapped_id": TEXT})]
    for day in filter(None, (period.opening, period.day)):
        if close := store.lineage(store.folder.published(Stage.JOINED, day)):
            with suppress(FileNotFoundError):
                folder = f"{VERSIONS}/{Stage.JOINED}/date={day}/{close.version}"
                tables.append(store.read_file(f"{folder}/securities.parquet", day))
    return pl.concat(tables, how="diagonal_relaxed").unique("security_id", keep="last")
