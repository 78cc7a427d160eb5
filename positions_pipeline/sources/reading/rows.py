"""Turns one delivered file or page into typed rows in our column names."""

import datetime as dt
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from positions_pipeline.core import universe
from positions_pipeline.core.columns import (
    Mask,
    codes_of,
    distinct,
    frame,
    names_of,
    pick,
    rows_of,
    same_date,
    same_text,
    text,
)
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.spelling import tidy
from positions_pipeline.settings.feeds import COLUMNS, Feed
from positions_pipeline.sources.formats.detection import read_grid
from positions_pipeline.sources.reading import dates, layout, totals
from positions_pipeline.sources.reading.amounts import NUMERIC_COLUMNS, read_amounts, signed
from positions_pipeline.sources.reading.cells import Cells
from positions_pipeline.sources.reading.headers import Headers
from positions_pipeline.sources.reading.holders import read_holders

_DATE_COLUMNS = ("as_of", "ex_date")


@dataclass(frozen=True)
class Reading:
    rows: pd.DataFrame
    unmapped: list[pa.ChunkedArray]
    """The file's other columns, such as a lot number, for the same rows."""
    set_aside: Counter[str] = field(default_factory=Counter)


def read_part(part: Part, feed: Feed, day: Day | None) -> Reading:
    """Without a `day`, every row is held to be readable and keeps the id that the file gives it."""
    headers = Headers(feed)
    grid = read_grid(part, feed, headers)
    columns = headers.require(grid.header, part.name) if "".join(grid.header).strip() else {}
    cells = Cells(part, feed, grid, columns)

    texts = {name: _read_text(cells, name) for name in columns if name not in NUMERIC_COLUMNS}
    blank = layout.blank_rows(grid)
    footers = layout.footers(cells, blank)
    body = ~blank & ~footers
    layout.require_whole_rows(cells, texts, body)
    amounts = read_amounts(cells, body)
    total_lines = totals.total_lines(cells, texts, amounts, body)
    body &= ~total_lines
    totals.flag_report_rows(cells, texts, amounts, body)

    if "long_short" in texts:
        amounts |= signed(cells, amounts, texts["long_short"])
    typed: dict[str, Any] = {**texts, **amounts, **_read_dates(cells, texts, body)}
    if day and feed.has_holders:
        typed[feed.holder_column] = read_holders(cells, texts.get(feed.holder_column), day)
    rows = _in_our_columns(cells, typed)
    _raise_first_fault(cells, rows, body, day)

    unmapped = [column for n, column in enumerate(grid.columns) if n not in columns.values()]
    set_aside = Counter(
        blank_rows=int(blank.sum()),
        footer_rows=int(footers.sum()),
        total_rows=int(total_lines.sum()),
        title_rows=len(grid.titles) if grid.has_margins else 0,
    )
    if not body.all():
        unmapped = [column.filter(body) for column in unmapped]
    return Reading(rows_of(rows, body), unmapped, set_aside)


def _read_text(cells: Cells, name: str) -> pd.Categorical:
    column = cells.column(name)
    values, codes = distinct(column.cast(pa.string()) if column.type == pa.float64() else column)
    # A stray quote swallows the rows after it into one cell.
    width = max(len(cells.grid.header) - 1, 1)
    swallowed = ["\n" in v and max(map(v.count, ",;\t|")) >= width > 1 for v in values]
    if any(swallowed) and cells.grid.has_margins:
        cells.flag(pick(swallowed, codes, False), name, "holds whole rows: a quote is astray.")
    return text([tidy(_unquoted(value)) for value in values], codes)


def _unquoted(cell: str) -> str:
    """After ", " Arrow takes a quote for part of the text."""
    return cell[2:-1].replace('""', '"') if cell.startswith(' "') and cell.endswith('"') else cell


def _read_dates(cells: Cells, texts: dict[str, pd.Categorical], body: Mask) -> dict[str, Any]:
    names = [name for name in _DATE_COLUMNS if name in texts]
    found = {name: _date_column(cells, name, texts[name]) for name in names}
    labels = cells.feed.as_of_label
    if labels and "as_of" not in found and body.any():
        (date,) = _parse_dates(cells, [dates.after_label(cells.grid.titles, labels)], "the title")
        if date is None:
            listed = " or ".join(map(repr, labels))
            raise cells.refuse(f"no title has a date after {listed}. Check `as_of_label`.")
        found["as_of"] = same_date(date, len(body))
    return found


def _date_column(cells: Cells, name: str, written: pd.Categorical) -> Any:
    codes, parsed = codes_of(written), _parse_dates(cells, names_of(written), f"column {name}")
    if len(parsed) == 1 and parsed[0] and name == "as_of":
        return same_date(parsed[0], len(codes))
    column = pick(np.array(parsed, "datetime64[s]"), codes, None)
    absent = np.isnat(column)
    # One undated row, often cash, belongs to a file of one day; among several it is lost.
    if name == "as_of" and len(set(filter(None, parsed))) <= 1:
        absent &= codes >= 0
    cells.flag(absent, name, "is not a date. Check `day_first`, or ask for a corrected file.")
    return column


def _parse_dates(cells: Cells, written: list[Any], place: str) -> list[dt.date | None]:
    try:
        return dates.parse_all(written, cells.feed.day_first)
    except dates.AmbiguousDateError as error:
        problem = f"{str(error)!r} can be read two ways. Set `day_first` to true or false."
        raise cells.refuse(problem, place) from None


def _in_our_columns(cells: Cells, typed: dict[str, Any]) -> pd.DataFrame:
    length = len(cells.grid)
    place = {
        "file": same_text(cells.part.name, length),
        "row": cells.grid.row_numbers.astype(np.int32, copy=False),
        "requested_for": same_text(cells.part.holder, length),
    }
    wanted = COLUMNS[cells.feed.name]
    return frame(place | {n: typed[n] if n in typed else _absent(n, length) for n in wanted})


def _absent(name: str, length: int) -> Any:
    if name in NUMERIC_COLUMNS:
        return np.broadcast_to(np.nan, length)
    return same_date(None, length) if name in _DATE_COLUMNS else same_text(None, length)


def _raise_first_fault(cells: Cells, rows: pd.DataFrame, body: Mask, day: Day | None) -> None:
    """A bad cell in a row that is dropped anyway, as a skipped account's is, may stay."""
    feed = cells.feed
    for flagged, column, problem in cells.faults:
        faulty = flagged & body
        if faulty.any() and day and feed.has_holders and column != feed.holder_column:
            faulty &= universe.reasons(rows, day, feed) < universe.Reason.EXCLUDED_BY_KEEP_OR_DROP
        if faulty.any():
            raise cells.refuse_cell(int(faulty.argmax()), column, problem)
