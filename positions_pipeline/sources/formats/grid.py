"""The `Grid` that every format's reader returns: a header and cells, not yet interpreted."""

import datetime as dt
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Protocol

import polars as pl

from positions_pipeline.redaction import redact
from positions_pipeline.sources.formats.file import File

# Titles and fund facts take a dozen rows at most; this leaves room for far worse.
HEADER_SEARCH_ROWS = 200
# The search for the header stops 40 rows after a row that matches 4 wanted columns. A title seldom
# matches that many, and a table of fund facts above the real header is shorter than 40 rows.
_SURE_SCORE, _ROWS_PAST_SURE_HEADER = 4, 40
EXCEL_DAY_ZERO = dt.date(1899, 12, 30)
# The placeholder for a workbook cell whose formula was never calculated.
NO_SAVED_RESULT = "=?"


class HeaderFinder(Protocol):
    def match(self, cells: Sequence[str]) -> dict[str, int]:
        """Maps each pipeline column that this header row contains to its position in the row."""


@dataclass(frozen=True)
class Grid:
    header: list[str]
    cells: pl.DataFrame
    """One column for each header cell: text, or Float64 if the reader has parsed the numbers."""
    row_numbers: pl.Series
    """Each row's number as the user's editor or spreadsheet shows it."""
    titles: list[list[str]] = field(default_factory=list)
    ragged: Mapping[int, list[str]] = field(default_factory=dict)
    """The rows that have more or fewer cells than the header, keyed by row index."""
    has_margins: bool = True
    """True if the format can have title and footer lines. JSON, Parquet and SQL cannot."""
    ends_in_mid_line: bool = False
    has_page_breaks: bool = False
    records: str | None = None
    day_zero: dt.date = EXCEL_DAY_ZERO
    """The day that a spreadsheet's dates count from. Some workbooks count from 1904."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    def column(self, position: int) -> pl.Series:
        return self.cells.to_series(position)

    def row(self, index: int) -> list[str]:
        cells = self.ragged.get(index) or map(cell_text, self.cells.row(index))
        return [cell.strip() for cell in cells]


def numbered(first: int, count: int) -> pl.Series:
    return pl.int_range(first, first + count, dtype=pl.Int32, eager=True)


def text_frame(rows: Sequence[Sequence[str]], width: int) -> pl.DataFrame:
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pl.DataFrame([pl.Series(str(n), cells, pl.String) for n, cells in enumerate(columns)])


def without_rows(header: list[str]) -> Grid:
    return Grid(header, text_frame([], len(header)), numbered(1, 0))


def from_records(
    file: File, kind: str, fields: Iterable[Iterable[tuple[tuple[str, ...], Any]]], **extras: Any
) -> Grid:
    """Lays out records, each given as the paths and values of its fields."""
    rows = [dict(record) for record in fields]
    paths = list(dict.fromkeys(path for row in rows for path in row))
    file.require_columns(len(paths))
    file.require_share(4 * len(rows) * len(paths) + sum(sum(map(len, p)) for p in paths), kind)
    cells = text_frame([[cell_text(row.get(path)) for path in paths] for row in rows], len(paths))
    header = [".".join(path) for path in paths]
    return Grid(header, cells, numbered(1, len(rows)), has_margins=False, **extras)


def cell_text(value: Any) -> str:
    """A fraction gets an exponent ("1.5e0"), so it is read right in a feed of decimal commas."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, float | Decimal):
        if not math.isfinite(value):
            return repr(float(value))
        if value == int(value):
            return str(int(value))
        digits = repr(float(value))
        return digits if "e" in digits else f"{digits}e0"
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    return value.isoformat() if isinstance(value, dt.date) else str(value)


def quoted(cell: str) -> str:
    """Quotes a cell for a message. It is masked before it is cut, or half a secret would show."""
    return repr(redact(cell.strip())[:60])


def best_header(rows: Sequence[Sequence[str]], finder: HeaderFinder) -> tuple[int, int]:
    """Returns the most wanted columns that any row matches, and the first such row's index."""
    best = (0, 0)
    for index, row in enumerate(rows):
        if (score := len(finder.match(row))) > best[0]:
            best = (score, index)
        elif best[0] >= _SURE_SCORE and index > best[1] + _ROWS_PAST_SURE_HEADER:
            break
    return best
