"""Handles files that mark shorts in a long/short column instead of with negative amounts."""

import polars as pl

from positions_pipeline.model.spelling import fold
from positions_pipeline.sources.formats.grid import Grid, quoted
from positions_pipeline.sources.reading.cells import Cells, Columns, distinct, is_among
from positions_pipeline.sources.reading.vocabulary import LONG, SHORT, SIDE_HEADER, TERM_HEADER

_SIGNED = ("quantity", "market_value", "weight", "exposure", "accrued")
_SAMPLE = 50


def signed(cells: Cells, typed: Columns) -> dict[str, pl.Series]:
    """Returns the amount columns, made negative in the rows that are marked short."""
    side = typed["long_short"]
    is_unknown = side.is_not_null() & ~is_among(side, [*LONG, *SHORT])
    cells.flag(is_unknown, "long_short", "is neither long nor short. Ask for a corrected file.")
    return net_of_shorts({name: typed[name] for name in _SIGNED if name in typed}, side)


def net_of_shorts(amounts: dict[str, pl.Series], side: pl.Series) -> dict[str, pl.Series]:
    is_short = is_among(side, SHORT)
    return {name: (-own.abs()).zip_with(is_short, own) for name, own in amounts.items()}


def require_no_unmapped_side(cells: Cells, typed: Columns, is_record: pl.Series) -> None:
    """Refuses the file if an unmapped column marks a row as short but its amount is positive."""
    size = next((typed[n] for n in ("market_value", "weight", "quantity") if n in typed), None)
    if size is None or "long_short" in cells.feed.columns:
        return
    for position in side_columns(cells.grid, set(cells.columns.values())):
        column = cells.grid.column(position)
        shorts = [value for value in distinct(column) if _is_side(value, SHORT)]
        unsigned = (column.is_in(shorts) & (size > 0) & is_record).arg_true()
        if len(unsigned):
            heading = quoted(cells.grid.header[position])
            raise cells.refuse_row(
                unsigned[0],
                f"the column {heading} says {quoted(column[unsigned[0]])} and the amount is "
                f"positive. Under [{cells.feed.kind}.columns], set `long_short = {heading}`; or "
                "`long_short = []` if that column means something else.",
            )


def side_columns(grid: Grid, taken: set[int]) -> list[int]:
    """Returns the positions of likely long/short columns, judged by their headers and values."""
    found = []
    for position, heading in enumerate(grid.header):
        column = grid.column(position)
        if position in taken or column.dtype == pl.Float64 or TERM_HEADER.search(heading):
            continue
        first = {value for value in column.head(_SAMPLE).to_list() if value and value.strip()}
        is_side = any(_is_side(value, (*LONG, *SHORT)) for value in first)
        if first and not is_side:
            continue
        values = {fold(value) for value in distinct(column)} - {"", "-", "n/a"}
        sides = {value for value in values if _is_side(value, (*LONG, *SHORT))}
        is_spelled_out = any(value.startswith(("long", "short")) for value in sides)
        is_plain = (len(values - sides) <= 1 and is_spelled_out) or values == {"l", "s"}
        if sides and (is_plain or SIDE_HEADER.search(heading.strip())):
            found.append(position)
    return found


def _is_side(value: str, words: tuple[str, ...]) -> bool:
    return fold(value).removesuffix("position") in words
