"""Finds the tax lots that a file lists beside their holdings, so that nothing counts twice."""

import polars as pl

from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.kinds import NAMING
from positions_pipeline.sources.reading.cells import Cells, Columns, is_among
from positions_pipeline.sources.reading.vocabulary import LOT, POSITION

_SAMPLE = 1_000
# Lots may be rounded apart from their holding.
_TOLERANCE = 1e-4


def find_lots(cells: Cells, texts: Columns, amounts: Columns, dated: pl.Series) -> pl.Series:
    """Marks the rows that are `dated` or called lots. They must add up to their holding."""
    is_lot = dated | _labelled_lots(cells)
    if not is_lot.any():
        return is_lot
    size = next(amounts[n] for n in ("quantity", "market_value", "weight") if n in amounts)
    names = [texts[name].cast(pl.String) for name in NAMING if name in texts]
    owner = texts.get(cells.feed.entity_column, pl.lit(0))
    # A lot is of the last holding of its name, or else of the holding above it.
    holding = pl.when(~pl.col("is_lot")).then("index")
    above = holding.forward_fill()
    of_its_name = pl.when(pl.col("name").is_not_null()).then(above.over("name", "owner"))
    mismatched = (
        pl.DataFrame({"is_lot": is_lot, "size": size.fill_null(0)})
        .with_row_index()
        .with_columns(name=pl.coalesce(names), owner=owner)
        .group_by(holding=pl.coalesce(of_its_name, above))
        .agg(
            first=pl.col("index").filter("is_lot").min(),
            lots=pl.col("size").filter("is_lot").sum(),
            held=pl.col("size").filter(~pl.col("is_lot")).sum(),
        )
        .drop_nulls("first")
        .filter((pl.col("lots") - pl.col("held")).abs() > _TOLERANCE * pl.col("held").abs())
    )
    for _, first, lots, held in mismatched.sort("first").iter_rows():
        problem = f"the lots come to {lots:,g} and the holding above them is {held:,g}."
        raise cells.refuse_row(first, f"{problem} Ask for the file again.")
    return is_lot


def _labelled_lots(cells: Cells) -> pl.Series | bool:
    # The user has already chosen between the levels in a column that `keep` or `drop` names.
    chosen = {cells.position(k) for k in (*cells.feed.keep, *cells.feed.drop) if len(cells.grid)}
    naming = {cells.columns.get(name) for name in NAMING}
    for position, column in enumerate(cells.grid.cells):
        if position in chosen | naming or column.dtype == pl.Float64:
            continue
        if {*LOT, *POSITION}.isdisjoint(map(fold, set(column.head(_SAMPLE).drop_nulls()))):
            continue
        if is_among(column, POSITION).any():
            return is_among(column, LOT)
    return False
