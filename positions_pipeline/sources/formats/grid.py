"""A table as every format hands it over: cells under a header, not yet understood."""

import datetime as dt
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Protocol

import polars as pl

from positions_pipeline.model.delivery import Part
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.request import refusal

# Titles and fund facts take a dozen rows at most; this leaves room for far worse.
HEADER_SEARCH_ROWS = 200
# A title seldom names this many columns, and a table of fund facts is shorter than this.
_SURE_SCORE, _ROWS_PAST_SURE_HEADER = 4, 40
DAMAGED = "It is damaged or cut off; ask for it again."
EXCEL_DAY_ZERO = dt.date(1899, 12, 30)
# What a workbook's cell holds, if it is a formula that was never calculated.
NO_SAVED_RESULT = "=?"


class HeaderFinder(Protocol):
    def match(self, cells: Sequence[str]) -> dict[str, int]:
        """Our column to its position among these cells."""


@dataclass(frozen=True)
class Grid:
    header: list[str]
    cells: pl.DataFrame
    """A column for each header: text, or Float64 where the format has read the numbers."""
    row_numbers: pl.Series
    """Each row's number as the user's editor or spreadsheet shows it."""
    titles: list[list[str]] = field(default_factory=list)
    ragged: Mapping[int, list[str]] = field(default_factory=dict)
    """By index, the rows with more or fewer cells than the header."""
    has_margins: bool = True
    """Whether titles and footers can occur. JSON, Parquet and SQL hold nothing but records."""
    ends_in_mid_line: bool = False
    has_page_breaks: bool = False
    """Whether form feeds divide it into pages."""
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


def decoded(part: Part, feed: Feed) -> str:
    try:
        return part.content.decode(feed.encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        advice = 'Set `encoding`, such as "cp1252" or "utf-16".'
        raise refusal(feed, part.name, f"it is not {feed.encoding} ({error}). {advice}") from None


def numbered(first: int, count: int) -> pl.Series:
    return pl.int_range(first, first + count, dtype=pl.Int32, eager=True)


def text_frame(rows: Sequence[Sequence[str]], width: int) -> pl.DataFrame:
    """Every row must have `width` cells."""
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pl.DataFrame([pl.Series(str(n), cells, pl.String) for n, cells in enumerate(columns)])


def from_rows(
    header: list[str], rows: Sequence[Sequence[Any]], first_row: int, **extras: Any
) -> Grid:
    cells = text_frame([[cell_text(cell) for cell in row] for row in rows], len(header))
    return Grid(header, cells, numbered(first_row, len(cells)), **extras)


def cell_text(value: Any) -> str:
    """A typed cell as text. A fraction gets an exponent, which no decimal comma can confuse."""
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
    """A cell as a message shows it. Secrets are masked first, since half of one is not found."""
    return repr(redact(cell.strip())[:60])


def best_header(rows: Sequence[Sequence[str]], finder: HeaderFinder) -> tuple[int, int]:
    """The score and index of the first row that names the most wanted columns."""
    best = (0, 0)
    for index, row in enumerate(rows):
        if (score := len(finder.match(row))) > best[0]:
            best = (score, index)
        elif best[0] >= _SURE_SCORE and index > best[1] + _ROWS_PAST_SURE_HEADER:
            break
    return best
