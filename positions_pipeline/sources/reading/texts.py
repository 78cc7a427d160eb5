"""Reads a part's columns of text. Each distinct value is looked at only once."""

from collections.abc import Iterable, Mapping

import polars as pl

from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.model.tables import distinct_values
from positions_pipeline.settings.kinds import NUMBER_COLUMNS
from positions_pipeline.sources.formats.grid import cell_text
from positions_pipeline.sources.reading.cells import Cells
from positions_pipeline.sources.reading.headers import is_incidental

# Up to this length, Python is done before Polars has started.
_SHORT_COLUMN = 2_000
_YES, _NO = ["yes", "y", "true", "1", "x"], ["no", "n", "false", "0", ""]


def read_texts(cells: Cells) -> dict[str, pl.Series]:
    names = [name for name in cells.columns if name not in NUMBER_COLUMNS]
    return {name: _read(cells, name) for name in names}


def tidied(column: pl.Series) -> pl.Series:
    values = distinct(column)
    return _respelled(column, values, [tidy(cell_text(value)) for value in values])


def distinct(column: pl.Series) -> list[str]:
    if len(column) <= _SHORT_COLUMN:
        return [value for value in dict.fromkeys(column.to_list()) if value is not None]
    return distinct_values(column)


def is_among(column: pl.Series, values: Iterable[str]) -> pl.Series:
    """Compared without regard to case or spacing. "" and "-" stand for an absent cell."""
    wanted = {fold(value) for value in values}
    found = column.is_in([value for value in distinct(column) if fold(value) in wanted])
    return found.fill_null(bool(wanted & {"", "-"}))


def read_yes_or_no(cells: Cells, name: str, column: pl.Series) -> pl.Series:
    is_yes = is_among(column, _YES)
    is_unknown = ~is_yes & ~is_among(column, _NO)
    cells.flag(is_unknown, name, "is neither yes nor no. Write yes, or leave it blank.")
    return is_yes.set(is_unknown, None)


def currency_words(cells: Cells, typed: Mapping[str, pl.Series], is_record: pl.Series) -> list[str]:
    """What a header that happens to be called "currency" holds, if all are like "US Dollar".

    A word among codes is a fault in its row, and no reason to pass over the others.
    """
    feed = cells.feed
    if "currency" not in typed or not is_incidental(feed, "currency") or feed.values_in == "local":
        return []
    values = distinct(typed["currency"].filter(is_record))
    codes = [value for value in values if len(value) == 3 and value.isalpha()]
    return values if codes != values and not any(code.isupper() for code in codes) else []


def _read(cells: Cells, name: str) -> pl.Series:
    column = cells.column(name)
    values = distinct(column)
    if cells.grid.has_margins and column.dtype != pl.Float64:
        # A stray quote swallows the rows after it into one cell.
        width = max(len(cells.grid.header) - 1, 1)
        swallowed = [v for v in values if "\n" in v and max(map(v.count, ",;\t|")) >= width > 1]
        if swallowed:
            cells.swallowed[name] = column.is_in(swallowed)
    spelled = [tidy(cell_text(value)) for value in values]
    cells.distinct[name] = [value for value in spelled if value]
    return _respelled(column, values, spelled)


def require_no_stray_quote(cells: Cells, is_record: pl.Series) -> None:
    """The rows that it swallowed may be any holder's, so the whole file is refused."""
    for name, is_swallowed in cells.swallowed.items():
        for index in (is_swallowed & is_record).arg_true():
            problem = "holds whole rows: a quote is astray. Ask for a corrected file."
            raise cells.refuse_cell(index, name, problem)


def _respelled(column: pl.Series, values: list[str], spelled: list[str | None]) -> pl.Series:
    if spelled != values and len(column) <= _SHORT_COLUMN:
        spelling = dict(zip(values, spelled, strict=True))
        return pl.Series([spelling.get(cell) for cell in column.to_list()], dtype=pl.Categorical)
    if spelled != values:
        return column.replace_strict(values, spelled, default=None, return_dtype=pl.Categorical)
    return (column if values else column.cast(pl.String)).cast(pl.Categorical)
