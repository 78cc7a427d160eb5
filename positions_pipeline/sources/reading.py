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
    Numbers,
    codes_of,
    distinct,
    frame,
    map_text,
    names_of,
    pick,
    rows_of,
    same_date,
    same_text,
    text,
    where_text,
)
from positions_pipeline.core.day import Day
from positions_pipeline.core.delivery import Part
from positions_pipeline.core.identifiers import fold, tidy
from positions_pipeline.errors import DeliveryError
from positions_pipeline.settings import AMOUNTS, COLUMNS, EVERY_OTHER, Feed
from positions_pipeline.sources import dates, numbers
from positions_pipeline.sources.formats import read_grid
from positions_pipeline.sources.grid import Grid
from positions_pipeline.sources.headers import Headers
from positions_pipeline.sources.layout import Layout
from positions_pipeline.sources.request import refusal

_NUMBERS = (*AMOUNTS, "split", "dividend")
_DATES = ("as_of", "ex_date")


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
    return _Reader(part, feed, grid, columns).read(day)


class _Reader:
    def __init__(self, part: Part, feed: Feed, grid: Grid, columns: dict[str, int]) -> None:
        self._part, self._feed, self._grid, self._columns = part, feed, grid, columns
        self._faults: list[tuple[Mask, str, str]] = []

    def read(self, day: Day | None) -> Reading:
        grid, feed = self._grid, self._feed
        layout = Layout(grid, self._columns, self._refuse)
        texts = {name: self._text(name) for name in self._columns if name not in _NUMBERS}
        blank = layout.blank_rows()
        footers = layout.footers(blank)
        body = ~blank & ~footers
        layout.require_whole_rows(texts, body)
        amounts = self._amounts(body)
        summed = next((amounts[n] for n in ("market_value", "weight") if n in amounts), None)
        totals = np.zeros_like(body) if summed is None else layout.totals(texts, summed, body)
        body &= ~totals

        self._faults += layout.doubtful_rows(texts, amounts, body)
        if "long_short" in texts:
            amounts |= self._signed(amounts, texts["long_short"])

        typed: dict[str, Any] = {**texts, **amounts, **self._dates(texts, body)}
        if feed.holds_books:
            typed[feed.book_column] = self._books(texts.get(feed.book_column), day)
        rows = frame(
            {
                "file": same_text(self._part.name, len(grid)),
                "row": grid.row_numbers.astype(np.int32, copy=False),
                "requested_for": same_text(self._part.book, len(grid)),
                **{
                    name: typed[name] if name in typed else self._absent(name)
                    for name in COLUMNS[feed.name]
                },
            }
        )
        self._raise_first_fault(rows, body, day)
        others = [c for n, c in enumerate(grid.columns) if n not in self._columns.values()]
        counts = {"blank_rows": blank, "footer_rows": footers, "total_rows": totals}
        set_aside = Counter({name: int(mask.sum()) for name, mask in counts.items()})
        set_aside["title_rows"] = len(grid.titles) if grid.has_margins else 0
        kept = others if body.all() else [column.filter(body) for column in others]
        return Reading(rows_of(rows, body), kept, set_aside)

    def _absent(self, name: str) -> Any:
        if name in _NUMBERS:
            return np.broadcast_to(np.nan, len(self._grid))
        return (same_date if name in _DATES else same_text)(None, len(self._grid))

    def _text(self, name: str) -> pd.Categorical:
        column = self._grid.columns[self._columns[name]]
        values, codes = distinct(
            column.cast(pa.string()) if column.type == pa.float64() else column
        )
        # A stray quote swallows the rows after it into one cell.
        width = max(len(self._grid.header) - 1, 1)
        swallowed = ["\n" in v and max(map(v.count, ",;\t|")) >= width > 1 for v in values]
        if any(swallowed) and self._grid.has_margins:
            self._faults.append(
                (pick(swallowed, codes, False), name, "holds whole rows: a quote is astray.")
            )
        # After ", " Arrow takes a quote for part of the text.
        values = [
            v[2:-1].replace('""', '"') if v.startswith(' "') and v.endswith('"') else v
            for v in values
        ]
        return text([tidy(value) for value in values], codes)

    def _amounts(self, body: Mask) -> dict[str, Numbers]:
        cells = {n: self._grid.columns[p] for n, p in self._columns.items() if n in _NUMBERS}
        if "split" in cells and cells["split"].type != pa.float64():
            written = [(cell, numbers.split_ratio(cell)) for cell in cells["split"].to_pylist()]
            cells["split"] = pa.chunked_array(
                [[f"{r:.17e}" if r else cell for cell, r in written]], pa.string()
            )
        if not body.all():
            cells = {name: column.filter(body) for name, column in cells.items()}
        cells = {
            n: c.cast(pa.string()) if pa.types.is_dictionary(c.type) else c
            for n, c in cells.items()
        }
        amounts = {}
        for name, decimal in self._decimal_marks(cells, body).items():
            parsed = numbers.parse(cells[name], decimal)
            values, unreadable, percent = parsed.values, parsed.unreadable, parsed.has_percent_sign
            if name not in ("weight", "return"):
                unreadable = unreadable | percent
            elif getattr(self._feed, f"{name}_unit") == "percent":
                values = values / 100
            elif percent.any():
                values = np.where(percent, values / 100, values)
            amounts[name] = _spread(values, body, np.nan)
            advice = "Ask for a corrected file, or set `decimal`."
            self._faults.append(
                (_spread(unreadable, body, False), name, f"is not a number. {advice}")
            )
        if "return" in amounts:
            said = (
                'is a loss of more than 100%. If these are percents, set `return_unit = "percent"`.'
            )
            self._faults.append((amounts["return"] < -1, "return", said))
        if "split" in amounts:
            self._faults.append((amounts["split"] <= 0, "split", "is not a split. Write 2 or 2:1."))
        if {"quantity", "price"} <= amounts.keys() and not {
            "market_value",
            "weight",
        } & amounts.keys():
            amounts["market_value"] = amounts["quantity"] * amounts["price"]
        return amounts

    def _signed(self, amounts: dict[str, Numbers], side: pd.Categorical) -> dict[str, Numbers]:
        unknown = where_text(side, lambda word: fold(word) not in ("long", "l", "short", "s"))
        self._faults.append((unknown, "long_short", "is neither long nor short."))
        short = where_text(side, lambda word: fold(word).startswith("s"))
        sized = amounts.keys() & {"quantity", "market_value", "weight"}
        return {name: np.where(short, -np.abs(amounts[name]), amounts[name]) for name in sized}

    def _decimal_marks(self, cells: dict[str, pa.ChunkedArray], body: Mask) -> dict[str, str]:
        """Each column's own cells decide; where they cannot, the other columns do."""
        if self._feed.decimal:
            return dict.fromkeys(cells, self._feed.decimal)
        proven = {
            name: marks[0]
            for name, column in cells.items()
            if (marks := numbers.decimal_marks(column))
        }
        elsewhere = set(proven.values())
        for name in cells.keys() - proven.keys() if len(elsewhere) != 1 else ():
            if (index := numbers.first_ambiguous(cells[name])) is not None:
                said = 'can be read two ways. Set `decimal = "."` or `decimal = ","`.'
                raise self._cell_fault(int(np.flatnonzero(body)[index]), name, said)
        return {name: proven.get(name, max(elsewhere, default=".")) for name in cells}

    def _dates(self, texts: dict[str, pd.Categorical], body: Mask) -> dict[str, Any]:
        found = {}
        for name in texts.keys() & set(_DATES):
            codes = codes_of(texts[name])
            parsed = self._parse_dates(names_of(texts[name]), f"column {name}")
            if len(parsed) == 1 and parsed[0] and name == "as_of":
                found[name] = same_date(parsed[0], len(codes))
                continue
            found[name] = pick(np.array(parsed, "datetime64[s]"), codes, None)
            absent = np.isnat(found[name])
            # One undated row, often cash, belongs to a file of one day; among several it is lost.
            if name == "as_of" and len(set(filter(None, parsed))) <= 1:
                absent &= codes >= 0
            self._faults.append(
                (absent, name, "is not a date. Check `day_first`, or ask for a corrected file.")
            )
        if self._feed.as_of_label and "as_of" not in found and body.any():
            written = dates.after_label(self._grid.titles, self._feed.as_of_label)
            date = self._parse_dates([written], "the title")[0]
            if date is None:
                labels = " or ".join(map(repr, self._feed.as_of_label))
                raise refusal(
                    self._feed,
                    self._part.name,
                    f"no title has a date after {labels}. Check `as_of_label`.",
                )
            found["as_of"] = same_date(date, len(body))
        return found

    def _parse_dates(self, cells: list[Any], place: str) -> list[dt.date | None]:
        try:
            return dates.parse_all(cells, self._feed.day_first)
        except dates.AmbiguousDateError as error:
            problem = f"{str(error)!r} can be read two ways. Set `day_first` to true or false."
            raise refusal(self._feed, f"{self._part.name}, {place}", problem) from None

    def _books(self, given: pd.Categorical | None, day: Day | None) -> pd.Categorical:
        feed = self._feed
        books = same_text(None, len(self._grid)) if given is None else given
        if day is None:
            return books
        named = day.named_books(feed) | set(filter(None, [self._part.book]))
        spelling = {fold(book).rstrip("."): book for book in sorted(named)}
        books = map_text(books, lambda b: b if b in named else spelling.get(fold(b).rstrip("."), b))
        by_letters = Counter(map(fold, names_of(books)))
        if twins := [b for b in names_of(books) if by_letters[fold(b)] > 1 and b not in named]:
            problem = f"{twins[:4]} differ only in case or spacing. Name them under [portfolios]."
            raise refusal(feed, self._part.name, problem)

        open_today = day.required_books(feed) | (
            day.skipped_portfolios if feed.book == "portfolio" else set()
        )
        only = open_today.pop() if len(open_today) == 1 and EVERY_OTHER not in open_today else None
        owner, unowned = self._part.book or only, codes_of(books) < 0
        if owner:
            return text(
                [*names_of(books), owner], np.where(unowned, len(names_of(books)), codes_of(books))
            )
        if given is None and len(self._grid) and day.required_books(feed):
            problem = (
                f"the column {feed.book_column} is missing. Map it, or put {{{feed.book}}} in "
                "`source`."
            )
            raise refusal(feed, self._part.name, problem)
        if given is not None:
            self._faults.append(
                (unowned, feed.book_column, f"names no {feed.book}. Ask for a corrected file.")
            )
        return books

    def _raise_first_fault(self, rows: pd.DataFrame, body: Mask, day: Day | None) -> None:
        """A bad cell in a row that is dropped anyway, as a skipped account's is, may stay."""
        for faulty, name, problem in self._faults:
            faulty = faulty & body
            if faulty.any() and day and self._feed.holds_books and name != self._feed.book_column:
                faulty &= (
                    universe.reasons(rows, day, self._feed)
                    < universe.Reason.EXCLUDED_BY_KEEP_OR_DROP
                )
            if faulty.any():
                raise self._cell_fault(int(faulty.argmax()), name, problem)

    def _cell_fault(self, index: int, name: str, problem: str) -> DeliveryError:
        position = self._columns[name]
        place = f"{self._place(index)}, column {self._grid.header[position].strip()!r} ({name})"
        return refusal(self._feed, place, f"{self._grid.row(index)[position][:60]!r} {problem}")

    def _refuse(self, index: int, problem: str) -> DeliveryError:
        return refusal(self._feed, self._place(index), problem)

    def _place(self, index: int) -> str:
        return f"{self._part.name}, row {self._grid.row_numbers[index]}"


def _spread(values: Any, body: Mask, elsewhere: Any) -> Any:
    if len(values) == len(body):
        return values
    whole = np.full(len(body), elsewhere)
    whole[body] = values
    return whole
