"""Whether a rerun has given the rows that are published already."""

import polars as pl

from positions_pipeline.errors import DamagedFileError
from positions_pipeline.model.schemas import COLUMNS_OF, NUMBER
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables, filled
from positions_pipeline.settings import Settings
from positions_pipeline.settings.kinds import DESCRIPTIONS, INSTRUMENT_AMOUNTS
from positions_pipeline.store.manifests import Manifest
from positions_pipeline.store.parquet import ParquetStore

# Sums taken in another order differ in their last digits.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-12, 1e-14
# The side tables of `joined` that the next stage reads, and the columns that count as content.
_READ_DOWNSTREAM = {"securities": (*DESCRIPTIONS, "mapped_id"), "benchmarks": None}
_NEW_FACTS = ("currency", "variant", *INSTRUMENT_AMOUNTS)


def has_same_content(
    store: ParquetStore, published: Manifest, tables: Tables, manifest: Manifest, settings: Settings
) -> bool | None:
    """None if the published files are damaged, so that there is no telling."""
    if published.row_count != len(tables.rows) or _gaps(published) != _gaps(manifest):
        return False
    try:
        old = store.load(published).tables
        pairs = [(old.rows, tables.rows)]
        for name, columns in _READ_DOWNSTREAM.items() if manifest.stage == Stage.JOINED else ():
            pairs.append(
                (old.side_tables[name], tables.side_tables[name].select(columns or pl.all()))
            )
    except DamagedFileError:
        return None
    if published.checksum:
        return all(_are_equal(before, after) for before, after in pairs)
    # A file of format 1 has fewer columns, and its rows in another order.
    if settings.fx or any(filled(after, _NEW_FACTS) for _, after in pairs):
        return False
    added = [column.name for column in COLUMNS_OF[manifest.stage] if column.since_format > 1]
    pairs[0] = (old.rows.drop(added), tables.rows.drop(added))
    shared = [
        (before, after.select(c for c in after.columns if c in before)) for before, after in pairs
    ]
    return all(
        _are_equal(_sorted(before.select(after.columns)), _sorted(after))
        for before, after in shared
    )


def is_equal(before: pl.Expr, after: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if kind != NUMBER:
        return before.eq_missing(after)
    is_close = before.is_close(after, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)
    return before.eq_missing(after) | is_close.fill_null(False)


def _gaps(manifest: Manifest) -> list[object]:
    return [manifest.opening, *manifest.withheld]


def _are_equal(before: pl.DataFrame, after: pl.DataFrame) -> bool:
    if len(before) != len(after) or not set(after.columns) <= set(before.columns):
        return False
    return all(
        pl.select(
            is_equal(pl.lit(before[name]), pl.lit(after[name]), after[name].dtype).all()
        ).item()
        for name in {*filled(before, after.columns), *filled(after)}
    )


def _sorted(rows: pl.DataFrame) -> pl.DataFrame:
    exact = [name for name in filled(rows) if rows[name].dtype != NUMBER]
    return (
        rows.sort(*exact, *(name for name in filled(rows) if name not in exact))
        if len(rows)
        else rows
    )
