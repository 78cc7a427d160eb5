"""Makes what earlier releases stored look as it would today. Their files are never rewritten.

Format 1 had one feed of each kind, no currencies, no checksums and fewer side tables. Format 2
lacks the columns and side tables that accruals and contributions need.
"""

import datetime as dt
from contextlib import suppress
from typing import TYPE_CHECKING

import polars as pl

from positions_pipeline.errors import WaitingError
from positions_pipeline.model.day import Day
from positions_pipeline.model.schemas import NET_ASSETS, RECONCILIATION, SCHEMAS, TEXT, VERDICTS
from positions_pipeline.model.stages import FETCHES, Stage, entity_column
from positions_pipeline.model.tables import conform, filled
from positions_pipeline.settings.kinds import INSTRUMENT_AMOUNTS, Kind
from positions_pipeline.store.folder import FORMAT_VERSION
from positions_pipeline.store.manifests import VERSIONS, Delivered, Manifest, Slice
from positions_pipeline.transforms.samples import price_sample

if TYPE_CHECKING:
    from positions_pipeline.store.parquet import ParquetStore

_ADDED_SIDE_TABLES = {
    Stage.FETCH_POSITIONS: ("sample",),
    Stage.FETCH_CONSTITUENTS: ("sample",),
    Stage.JOINED: ("totals",),
    Stage.ATTRIBUTION_INPUT: ("verdicts", "securities", "net_assets"),
}
_UNKNOWN_TO_FORMAT_1 = ("currency", "variant", *INSTRUMENT_AMOUNTS)
_SAME_PRICE_DIGITS = 6


def is_version(content: bytes, manifest: Manifest) -> bool:
    """Format 1 has no checksum, but each file names its version."""
    return len(content) == manifest.size and f'"version":"{manifest.version}"'.encode() in content


def upgraded_rows(rows: pl.DataFrame, manifest: Manifest, store: "ParquetStore") -> pl.DataFrame:
    if manifest.format_version == FORMAT_VERSION:
        return rows
    if manifest.stage == Stage.JOINED and manifest.format_version == 1:
        # Its price may be a value per unit or a quote, so it is taken for either.
        return rows.with_columns(portfolio_quote="portfolio_price")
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
        return rows.rename({"holder": "entity"}, strict=False)
    is_unquoted = name == "benchmarks" and "quote" not in rows
    return rows.with_columns(quote="price") if is_unquoted else rows


def lacking_side_tables(manifest: Manifest) -> list[str]:
    """Those that `derived_side_table` can stand in for."""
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
        held = store.read(manifest).select("portfolio_id", "benchmark_id")
        return conform(
            held.unique(maintain_order=True).with_columns(verdict=pl.lit("published")), VERDICTS
        )
    return _securities_of_closes(manifest, store)


def deliveries_behind(manifest: Manifest, store: "ParquetStore") -> list[Delivered]:
    """Format 1 has the whole list only in the file itself."""
    path = not manifest.compared_with and store.locate(manifest)
    if not (path and (lineage := store.lineage(path))):
        return manifest.deliveries
    names = ((*key.split(), digest) for key, digest in lineage.deliveries.items())
    return [Delivered(feed=feed, day=day, digest=digest) for feed, day, digest in names]


def slices_of(manifest: Manifest) -> list[Slice]:
    """Before format 3, `joined` kept the securities file and no digest of the rows that it used."""
    if manifest.stage == Stage.JOINED and not manifest.slices:
        return [Slice(kind=Kind.SECURITIES, first=manifest.day, last=manifest.day)]
    return manifest.slices


def comparable(
    old: pl.DataFrame, new: pl.DataFrame, published: Manifest, day: Day
) -> tuple[pl.DataFrame, pl.DataFrame] | None:
    """The two tables in the columns and order that both have, or None if the new one says more."""
    if published.format_version > 1:
        return old, new
    if day.settings.fx or filled(new, _UNKNOWN_TO_FORMAT_1):
        return None
    names = [
        name
        for name in filled(old)
        if name in new and name not in ("feed", "quote", "portfolio_quote")
    ]
    order = sorted(names, key=lambda name: new[name].dtype.is_float())
    return (old.select(names).sort(order), new.select(names).sort(order)) if names else (old, new)


def can_be_built_on(manifest: Manifest) -> bool:
    """A fetch of format 1 does not say which of its rows are holdings."""
    return manifest.format_version > 1 or manifest.stage not in FETCHES


def require_converted(opening: Manifest, day: Day) -> None:
    if opening.format_version == 1 and day.settings.fx:
        raise WaitingError(
            f"It needs the close of {opening.day}, which was built before currencies were "
            "converted.",
            opening.day,
        )


def _filtered(day: dt.date, store: "ParquetStore") -> pl.DataFrame:
    rows = store.read_file(store.folder.published(Stage.FILTERED, day), day)
    return conform(rows, SCHEMAS[Stage.FILTERED])


def _totals(day: dt.date, store: "ParquetStore") -> pl.DataFrame:
    value, by_portfolio = pl.col("market_value"), _filtered(day, store).group_by("portfolio_id")
    return by_portfolio.agg(value=pl.when(value.count() > 0).then(value.sum())).sort("portfolio_id")


def _net_assets(period: Manifest, store: "ParquetStore") -> pl.DataFrame:
    rows = store.read(period).select("portfolio_id").unique(maintain_order=True)
    days = {"opening_value": period.opening or period.day}
    for name, day in (days | ({"closing_value": period.day} if period.opening else {})).items():
        totals = _totals(day, store).rename({"value": name})
        rows = rows.join(totals, "portfolio_id", "left", maintain_order="left")
    return conform(rows.with_columns(base="opening_value"), NET_ASSETS)


def _with_accruals(joined: pl.DataFrame, filtered: pl.DataFrame) -> pl.DataFrame:
    """The two stages label securities differently, so a holding is known by its size and price."""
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
    return (
        joined.drop("portfolio_accrued", "portfolio_exposure", strict=False)
        .with_columns(per_unit=pl.col("portfolio_price").round_sig_figs(_SAME_PRICE_DIGITS))
        .join(amounts.unique(keys), keys, "left", maintain_order="left")
    )


def _securities_of_closes(period: Manifest, store: "ParquetStore") -> pl.DataFrame:
    """Format 1 described a period's securities with `joined` alone."""
    tables = [pl.DataFrame(None, {"security_id": TEXT, "mapped_id": TEXT})]
    for day in filter(None, (period.opening, period.day)):
        if close := store.lineage(store.folder.published(Stage.JOINED, day)):
            with suppress(FileNotFoundError):
                folder = f"{VERSIONS}/{Stage.JOINED}/date={day}/{close.version}"
                tables.append(store.read_file(f"{folder}/securities.parquet", day))
    return pl.concat(tables, how="diagonal_relaxed").unique("security_id", keep="last")


CONTRIBUTIONS_IN_SQL = """* replace (
    coalesce(portfolio_contribution, portfolio_weight * portfolio_return) as portfolio_contribution,
    coalesce(trading_contribution, 0) as trading_contribution
)"""
"""What `upgraded_rows` does for a period, for a reader that opens the files itself."""
