"""Reads and tidies a file's text columns. For speed, each distinct value is handled once."""

from collections.abc import Iterable

import polars as pl

from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.model.tables import distinct_values
from positions_pipeline.settings.kinds import NUMBER_COLUMNS
from positions_pipeline.sources.formats.grid import NO_SAVED_RESULT, cell_text
from positions_pipeline.sources.reading.cells import NOT_CALCULATED, Cells
from positions_pipeline.sources.reading.vocabulary import NO, YES

# Up to this many rows, plain Python is faster than Polars.
_SHORT_COLUMN = 2_000


def read_texts(cells: Cells) -> dict[str, pl.Series]:
    names = [name for name in cells.columns if name not in NUMBER_COLUMNS]
    return {name: _read(cells, name) for name in names}


def tidied(column: pl.Series) -> pl.Series:
    values = distinct(column)
    return respelled(column, values, [tidy(cell_text(value)) for value in values])


def distinct(column: pl.Series) -> list[str]:
    if len(column) <= _SHORT_COLUMN:
        return [value for value in dict.fromkeys(column.to_list()) if value is not None]
    return distinct_values(column)


def is_among(column: pl.Series, values: Iterable[str]) -> pl.Series:
    """Returns a mask of the cells that equal one of `values`, ignoring case and spacing.

    An empty cell matches if `values` contains "" or "-".
    """
    wanted = {fold(value) for value in values}
    found = column.is_in([value for value in distinct(column) if fold(value) in wanted])
    return found.fill_null(bool(wanted & {"", "-"}))


def read_yes_or_no(cells: Cells, name: str, column: pl.Series) -> pl.Series:
    is_yes = is_among(column, YES)
    is_unknown = ~is_yes & ~is_among(column, NO)
    cells.flag(is_unknown, name, "is neither yes nor no. Write yes, or leave it blank.")
    return is_yes.set(is_unknown, None)


def _read(cells: Cells, name: str) -> pl.Series:
    column = cells.column(name)
    values = distinct(column)
    if cells.grid.has_margins and column.dtype != pl.Float64:
        # A stray quote swallows the rows after it into one cell.
        width = max(len(cells.grid.header) - 1, 1)
        swallowed = [v for v in values if "\n" in v and max(map(v.count, ",;\t|")) >= width > 1]
        if swallowed:
            cells.swallowed[name] = column.is_in(swallowed)
    if NO_SAVED_RESULT in values:
        cells.flag(column == NO_SAVED_RESULT, name, NOT_CALCULATED)
    spelled = [tidy(cell_text(value)) for value in values]
    cells.distinct[name] = [value for value in spelled if value]
    return respelled(column, values, spelled)


def require_no_stray_quote(cells: Cells, is_record: pl.Series) -> None:
    """Refuses the whole file if a stray quote has merged several rows into one cell.

    The merged rows could belong to any portfolio or benchmark, so none can be trusted.
    """
    for name, is_swallowed in cells.swallowed.items():
        for index in (is_swallowed & is_record).arg_true():
            problem = "holds whole rows: a quote is astray. Ask for a corrected file."
            raise cells.refuse_cell(index, name, problem)


def respelled(column: pl.Series, values: list[str], spelled: list[str | None]) -> pl.Series:
    if spelled != values and len(column) <= _SHORT_COLUMN:
        spelling = dict(zip(values, spelled, strict=True))
        return pl.Series([spelling.get(cell) for cell in column.to_list()], dtype=pl.Categorical)
    if spelled != values:
        return column.replace_strict(values, spelled, default=None, return_dtype=pl.Categorical)
    return (column if values else column.cast(pl.String)).cast(pl.Categorical)
