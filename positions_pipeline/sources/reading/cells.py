"""A delivered file's cells by our column names, their text tidied, and the faults found in them."""

import datetime as dt
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl

from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.model.tables import distinct_values
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import NUMBER_COLUMNS
from positions_pipeline.sources.formats.file import File
from positions_pipeline.sources.formats.grid import NO_SAVED_RESULT, Grid, cell_text, quoted
from positions_pipeline.sources.reading.headers import are_levels, has_holdings
from positions_pipeline.sources.reading.numbers import Parsed
from positions_pipeline.sources.reading.vocabulary import NO, YES

# A wrong `decimal` setting can spoil millions of cells. After this many, all share one message.
_MOST_CELLS_QUOTED = 10_000
Columns = Mapping[str, pl.Series]
NOT_CALCULATED = "is a formula with no saved result. Open the workbook, and save it again."
# Up to this many rows, plain Python is faster than Polars.
_SHORT_COLUMN = 2_000


@dataclass(frozen=True)
class Cells:
    file: File
    requested_for: str | None
    zone: dt.tzinfo
    """The time zone of the feed's calendar, in which a timestamp becomes a date."""
    grid: Grid
    columns: dict[str, int]
    """Maps each pipeline column name to its position in the grid."""
    faults: list[tuple[pl.Series, str | list[str]]] = field(default_factory=list)
    """The indices of faulty rows, with one message for all of them or one for each."""
    distinct: dict[str, list[str]] = field(default_factory=dict)
    """The distinct values of each text column that has been read."""
    swallowed: dict[str, pl.Series] = field(default_factory=dict)
    """For each text column, a mask of the cells into which a stray quote merged several rows."""
    parsed: dict[str, Parsed] = field(default_factory=dict)
    """The numeric columns that have been parsed so far, by name."""

    @property
    def feed(self) -> Feed:
        return self.file.feed

    @property
    def has_holdings(self) -> bool:
        return has_holdings(self.feed) and not are_levels(self.feed, self.columns)

    def column(self, name: str) -> pl.Series:
        return self.grid.column(self.columns[name])

    def position(self, key: str) -> int:
        """The column that a key of `keep` or `drop` names, by our name or the file's header."""
        if key in self.columns:
            return self.columns[key]
        return [fold(cell) for cell in self.grid.header].index(fold(key))

    def flag_row(self, index: int, problem: str) -> None:
        self.faults.append((pl.Series([index]), f"{self.place(index)}: {problem}"))

    def flag(self, is_bad: pl.Series, column: str, problem: str) -> None:
        """Records a fault in the cells where `is_bad` is true, without raising an error."""
        if is_bad.any():
            indices = is_bad.arg_true()
            first = indices.head(_MOST_CELLS_QUOTED)
            of_the_rest = f"{self.file.name}, {self._heading(column)}: a cell {problem}"
            self.faults.append((first, self._about_cells(first, column, problem)))
            self.faults.append((indices, of_the_rest))

    def first_faults(self) -> pl.Series | pl.Expr:
        """Returns the message for each row's first fault, or null for a row that has no fault."""
        if not self.faults:
            return pl.lit(None, pl.String)
        chosen = pl.repeat(None, len(self.grid), dtype=pl.String, eager=True)
        for indices, messages in reversed(self.faults):
            chosen.scatter(indices, messages)
        return chosen

    def refuse_row(self, index: int, problem: str) -> DeliveryError:
        return self.file.refuse(problem, self.grid.row_numbers[index])

    def place(self, index: int) -> str:
        return f"{self.file.name}, row {self.grid.row_numbers[index]}"

    def about_ragged(self, index: int) -> str:
        own, usual = len(self.grid.ragged[index]), len(self.grid.header)
        said = f"it has {own} cells and the header has {usual}"
        return f"{said}: the file is cut off, broken or holds a second table. Ask for it again."

    def refuse_cell(self, index: int, column: str, problem: str) -> DeliveryError:
        (sentence,) = self._about_cells(pl.Series([index]), column, problem)
        return DeliveryError(f"{self.feed.name}: {sentence}")

    def _about_cells(self, indices: pl.Series, column: str, problem: str) -> list[str]:
        numbers, written = self.grid.row_numbers[indices], self.column(column)[indices]
        heading = self._heading(column)
        return [
            f"{self.file.name}, row {number}, {heading}: {quoted(cell_text(cell))} {problem}"
            for number, cell in zip(numbers, written, strict=True)
        ]

    def _heading(self, column: str) -> str:
        return f"column {quoted(self.grid.header[self.columns[column]])} ({column})"


def read_texts(cells: Cells) -> dict[str, pl.Series]:
    return {name: _read(cells, name) for name in cells.columns if name not in NUMBER_COLUMNS}


def tidied(column: pl.Series) -> pl.Series:
    values = distinct(column)
    return respelled(column, values, [tidy(cell_text(value)) for value in values])


def distinct(column: pl.Series) -> list[str]:
    if len(column) <= _SHORT_COLUMN:
        return [value for value in dict.fromkeys(column.to_list()) if value is not None]
    return distinct_values(column)


def is_among(column: pl.Series, values: Iterable[str]) -> pl.Series:
    """Compares without case and spacing. An empty cell matches "" or "-"."""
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
    """Refuses the whole file, since the rows that a quote has swallowed could be any account's."""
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
