"""CSV and its kin. The `csv` module reads what is irregular, and Polars the rest of a large file."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

import polars as pl

from positions_pipeline.model.delivery import Part
from positions_pipeline.settings.feeds import AMOUNTS, NUMBER_COLUMNS, Feed
from positions_pipeline.sources.formats.grid import (
    HEADER_SEARCH_ROWS,
    Grid,
    HeaderFinder,
    best_header,
    from_rows,
    numbered,
    text_frame,
)
from positions_pipeline.sources.reading.numbers import decimal_marks
from positions_pipeline.sources.request import refusal

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 17
_LARGE_BYTES = 1 << 20
# A large file is read in blocks, so that one irregular line slows only its own block.
_BLOCK_BYTES = 1 << 23
_BATCH_ROWS = 50_000
# A line added after the last. If it does not come back as a row, an open quote swallowed it.
_END = "\x03"

Schema = Mapping[str, type[pl.DataType]]


class _OpenQuoteError(Exception):
    pass


def read(part: Part, feed: Feed, finder: HeaderFinder) -> Grid:
    content, head = part.content, part.content[:_HEAD_BYTES]
    lines = [line.decode(errors="replace") for line in head.splitlines(keepends=True)]
    tops = {s: _top(lines, s) for s in _SEPARATORS if s == "," or s.encode() in head}
    found = {s: best_header(rows, finder) for s, (rows, _) in tops.items()}
    separator = max(found, key=lambda s: (found[s][0], max(map(len, tops[s][0]), default=0)))
    (top, line_numbers), (score, index) = tops[separator], found[separator]
    if not score:  # the fullest row is the one to show as the headers found
        return from_rows(max(top, key=lambda row: sum(map(bool, row)), default=[]), [], 1)

    header, header_line = top[index], line_numbers[index]
    start = sum(len(line.encode()) for line in lines[:header_line])
    schema: Schema = {str(n): pl.String for n in range(len(header))}
    body = _Body(separator)
    try:
        if len(content) > _LARGE_BYTES:
            compact = _compact_types(finder.match(header), top[index + 1 :], feed)
            with suppress(pl.exceptions.InvalidOperationError):
                body.read(content, start, {**schema, **compact})
        if body.cells is None:
            body.read(content, start, schema)
    except (_OpenQuoteError, csv.Error):
        problem = "a quote is never closed: the file is cut off or broken. Ask for it again."
        raise refusal(feed, f"{part.name}, row {header_line + body.count + 1}", problem) from None
    assert body.cells is not None
    return Grid(
        header,
        body.cells,
        numbered(header_line + 1, body.count),
        titles=top[:index],
        ragged=body.ragged,
        ends_in_mid_line=not content.endswith((b"\n", b"\r")),
    )


def _top(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the number of the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [(row, reader.line_num) for row in islice(reader, HEADER_SEARCH_ROWS)]
    return [row for row, _ in rows], [number for _, number in rows]


def _compact_types(wanted: Mapping[str, int], first_rows: list[list[str]], feed: Feed) -> Schema:
    """Text repeats, so it is kept as categories. Plain numbers are never kept as text."""
    types: Schema = {str(n): pl.Categorical for c, n in wanted.items() if c not in NUMBER_COLUMNS}
    amounts = [n for name, n in wanted.items() if name in AMOUNTS]
    cells = [row[n] for row in first_rows for n in amounts if n < len(row)]
    marks = [feed.decimal] if feed.decimal else decimal_marks(pl.Series(cells, dtype=pl.String))
    if marks == ["."] and all(re.fullmatch(r"[-\d.e+]*", cell) for cell in cells):
        return {**{str(n): pl.Float64 for n in amounts}, **types}
    return types


@dataclass
class _Body:
    """The rows under the header."""

    separator: str
    cells: pl.DataFrame | None = None
    ragged: dict[int, list[str]] = field(default_factory=dict)
    count: int = 0

    def read(self, content: bytes, start: int, schema: Schema) -> None:
        self.count, self.ragged, frames = 0, {}, []
        for block in _blocks(content, start):
            regular = self._regular(block, schema) if len(content) > _LARGE_BYTES else None
            frames += self._irregular(block, schema) if regular is None else [regular]
        self.cells = pl.concat(frames) if frames else pl.DataFrame(schema=dict(schema))

    def _regular(self, block: bytes, schema: Schema) -> pl.DataFrame | None:
        """The block, if each of its rows is as wide as the header and plainly quoted."""
        has_quotes = b'"' in block
        if has_quotes and f'{self.separator} "'.encode() in block:
            return None
        # Polars makes categories faster from text than while it parses.
        parsed = {n: pl.String if t == pl.Categorical else t for n, t in schema.items()}
        rows = pl.scan_csv(block, has_header=False, separator=self.separator, schema=parsed)
        try:
            cells = rows.cast({**schema}).collect(engine="streaming")
        except pl.exceptions.PolarsError:
            return None
        # Polars pads a short row with nulls, so only the separators can show that there is one.
        if cells.to_series(-1).has_nulls():
            texts = pl.col(pl.String, pl.Categorical).cast(pl.String)
            inside = texts.str.count_matches(self.separator, literal=True).sum()
            in_cells = sum(cells.select(inside).row(0)) if has_quotes else 0
            if block.count(self.separator.encode()) - in_cells != len(cells) * (cells.width - 1):
                return None
        self.count += len(cells)
        return cells

    def _irregular(self, block: bytes, schema: Schema) -> Iterator[pl.DataFrame]:
        rows = self._padded_rows(block, len(schema))
        numbers = [name for name, kind in schema.items() if kind == pl.Float64]
        while batch := list(islice(rows, _BATCH_ROWS)):
            cells = text_frame(batch, len(schema))
            if set(schema.values()) != {pl.String}:
                cells = cells.with_columns(pl.col(numbers).str.strip_chars().replace("", None))
                cells = cells.cast({**schema})
            yield cells

    def _padded_rows(self, block: bytes, width: int) -> Iterator[list[str]]:
        lines = chain(io.TextIOWrapper(io.BytesIO(block), "utf-8", newline=""), [_END])
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        for row in reader:
            if row and row[-1].endswith(_END):
                if row != [_END]:
                    raise _OpenQuoteError
                continue
            if len(row) != width:
                if "".join(row if len(row) < width else row[width:]).strip():
                    self.ragged[self.count] = row
                row = (row + [""] * width)[:width]
            self.count += 1
            yield row


def _blocks(content: bytes, start: int) -> Iterator[bytes]:
    """Runs of whole lines that do not end inside quotes."""
    while start < len(content):
        end = content.find(b"\n", start + _BLOCK_BYTES) + 1 or len(content)
        quotes = content.count(b'"', start, end) if content.find(b'"', start, end) >= 0 else 0
        while quotes % 2 and (closing := content.find(b'"', end)) >= 0:
            further = content.find(b"\n", closing) + 1 or len(content)
            quotes, end = quotes + content.count(b'"', end, further), further
        yield content[start:end]
        start = end
