"""A table as every format hands it over: cells of text under a header, not yet understood."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from positions_pipeline.core.columns import Codes

# Titles and fund facts take a dozen rows at most; this leaves room for far worse.
HEADER_SEARCH_ROWS = 200


class HeaderFinder(Protocol):
    def match(self, cells: Sequence[str]) -> dict[str, int]:
        """Our column to its position among these cells."""


@dataclass(frozen=True)
class Grid:
    header: list[str]
    columns: list[pa.ChunkedArray]
    row_numbers: Codes
    """Each row's number as the user's editor or spreadsheet shows it."""
    titles: list[list[str]] = field(default_factory=list)
    ragged: Mapping[int, list[str]] = field(default_factory=dict)
    """By index, the rows with more or fewer cells than the header."""
    has_margins: bool = True
    """Whether footers can occur. JSON, Parquet and SQL hold nothing but records."""
    ends_in_mid_line: bool = False
    records: str | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def row(self, index: int) -> list[str]:
        cells = self.ragged.get(index) or [cell_text(c[index].as_py()) for c in self.columns]
        return [cell.strip() for cell in cells]


def from_rows(
    header: list[str], rows: Sequence[Sequence[Any]], first_row: int, **extras: Any
) -> Grid:
    columns = [
        pa.chunked_array([[cell_text(row[n]) for row in rows]], pa.string())
        for n in range(len(header))
    ]
    return Grid(header, columns, np.arange(first_row, first_row + len(rows)), **extras)


def cell_text(value: Any) -> str:
    """A typed cell as text. A fraction gets an exponent, which no decimal comma can confuse."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, float | Decimal):
        number = float(value)
        if number.is_integer():
            return str(int(number))
        return repr(number) if "e" in repr(number) or "n" in repr(number) else f"{number!r}e0"
    return value.isoformat() if isinstance(value, dt.date) else str(value)


def best_header(rows: Sequence[Sequence[str]], finder: HeaderFinder) -> tuple[int, int]:
    """The score and index of the first row that names the most wanted columns."""
    scores = [len(finder.match(row)) for row in rows]
    return (max(scores), scores.index(max(scores))) if scores else (0, 0)
