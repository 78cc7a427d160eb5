"""Reads CSV. Polars parses the well-formed blocks of a large file, and `csv` everything else."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import polars as pl

from positions_pipeline.settings.kinds import AMOUNTS, NUMBER_COLUMNS
from positions_pipeline.sources.formats.file import (
    MIB,
    MOST_BLANK_LINES,
    MOST_ODD_LINES,
    OPEN_QUOTE,
    File,
)
from positions_pipeline.sources.formats.grid import (
    HEADER_SEARCH_ROWS,
    Grid,
    HeaderFinder,
    best_header,
    numbered,
    text_frame,
    without_rows,
)
from positions_pipeline.sources.reading.numbers import decimal_marks

_SEPARATORS = ",;\t|"
# Below the `csv` module's limit for one cell, so that the start of any file can be parsed.
_HEAD_BYTES = (1 << 17) - 1
_LARGE_BYTES = MIB
# A large file is read in blocks, so that one irregular line slows only its own block.
_BLOCK_BYTES = 4 * MIB
_BLOCKS_AT_ONCE = 2
_LONGEST_LINE_BYTES = 8 * MIB
# With up to this many columns, even a block of blank lines fits in memory once it is padded.
_NARROW = 8
_BATCH_CELLS = 500_000
# Short rows are padded with empty cells, which cost time and memory even if the file is small.
_MOST_PADDING = 50_000_000
# A marker line added after each block. If it is not parsed as a row, a quote was left open.
_END = "\x03end"
# The extra, empty column that appears when rows end in a separator but the header does not.
_PAST_THE_END = "past the end"

Schema = dict[Any, type[pl.DataType]]


def read(file: File, finder: HeaderFinder) -> Grid:
    content, head = file.content, file.content[:_HEAD_BYTES]
    lines = head.splitlines(keepends=True)
    texts = [line.decode(errors="replace") for line in lines]
    tops = {s: _top(texts, s) for s in _SEPARATORS if s == "," or s.encode() in head}
    found = {s: best_header(rows, finder) for s, (rows, _) in tops.items()}
    separator = max(found, key=lambda s: (found[s][0], max(map(len, tops[s][0]), default=0)))
    (top, line_numbers), (score, index) = tops[separator], found[separator]
    if not score:  # no header matched, so the error message will quote the fullest row
        return without_rows(max(top, key=lambda row: sum(map(bool, row)), default=[]))

    header, header_line = top[index], line_numbers[index]
    file.require_columns(len(header))
    start = sum(map(len, lines[:header_line]))
    as_text: Schema = {str(n): pl.String for n in range(len(header))}
    types = _compact_types(finder.match(header), top[index + 1 :], file)
    body = _Body(file, separator, header_line, {**as_text, **types})
    try:
        cells = body.read(start)
    except pl.exceptions.InvalidOperationError:  # some number is not plain after all
        texts_only = {name: kind for name, kind in types.items() if kind != pl.Float64}
        body = _Body(file, separator, header_line, {**as_text, **texts_only})
        cells = body.read(start)
    grid = Grid(header, cells, numbered(header_line + 1, len(cells)), top[:index], body.ragged)
    is_ended = content.endswith((b"\n", b"\r", b"\x1a"))
    return replace(grid, ends_in_mid_line=not is_ended, has_page_breaks=b"\f" in head)


def _top(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Parses the first rows of a file. Returns the rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [(row, reader.line_num) for row in islice(reader, HEADER_SEARCH_ROWS)]
    return [row for row, _ in rows], [number for _, number in rows]


def _compact_types(wanted: Mapping[str, int], first_rows: list[list[str]], file: File) -> Schema:
    """Saves memory in a large file: text is categorical, and amounts that look plain are floats."""
    if len(file.content) <= _LARGE_BYTES:
        return {}
    types: Schema = {str(n): pl.Categorical for c, n in wanted.items() if c not in NUMBER_COLUMNS}
    amounts = [n for name, n in wanted.items() if name in AMOUNTS]
    cells = [row[n] for row in first_rows for n in amounts if n < len(row)]
    decimal = file.feed.decimal
    marks = [decimal] if decimal else decimal_marks(pl.Series(cells, dtype=pl.String))
    if marks == ["."] and all(re.fullmatch(r"[-\d.e+]*", cell) for cell in cells):
        return {**{str(n): pl.Float64 for n in amounts}, **types}
    return types


@dataclass
class _Body:
    """Parses the rows below the header of a delimited file."""

    file: File
    separator: str
    header_line: int
    schema: Schema
    ragged: dict[int, list[str]] = field(default_factory=dict)
    count: int = 0
    blank_count: int = 0
    padding: int = 0

    def read(self, start: int) -> pl.DataFrame:
        frames: list[pl.DataFrame] = []
        for block, regular in self._tried_by_polars(start):
            if regular is None:
                frames += self._irregular(block)
            else:
                frames.append(regular)
                self.count += len(regular)
        return pl.concat(frames) if frames else pl.DataFrame(schema=self.schema)

    def _tried_by_polars(self, start: int) -> Iterator[tuple[bytes, pl.DataFrame | None]]:
        if len(self.file.content) <= _LARGE_BYTES:
            yield from ((block, None) for block in self._blocks(start))
            return
        # The next block is sliced from the file while Polars parses the earlier blocks.
        with ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
            pending: deque[tuple[bytes, Future[pl.DataFrame | None]]] = deque()
            for block in self._blocks(start):
                pending.append((block, pool.submit(self._regular, block)))
                if len(pending) > _BLOCKS_AT_ONCE:
                    oldest, parsed = pending.popleft()
                    yield oldest, parsed.result()
            yield from ((block, parsed.result()) for block, parsed in pending)

    def _blocks(self, start: int) -> Iterator[bytes]:
        """Splits the file into blocks of whole lines, never inside a quoted cell."""
        content = self.file.content
        line_end = b"\n" if b"\n" in content[:_HEAD_BYTES] else b"\r"
        while start < len(content):
            end = content.find(line_end, start + _BLOCK_BYTES) + 1 or len(content)
            if end - start > _BLOCK_BYTES + _LONGEST_LINE_BYTES:
                problem = "a line is longer than 8 MiB, so this is not a table. Ask for it again."
                raise self.file.refuse(problem)
            if content.find(b'"', start, end) >= 0:
                end = _past_open_quote(content, start, end, line_end)
            yield content[start:end]
            start = end

    def _regular(self, block: bytes) -> pl.DataFrame | None:
        """Parses a block with Polars. None if it has a ragged row or unusual quoting, say."""
        has_quotes, width = b'"' in block, len(self.schema)
        # Polars would take a block that starts with "x^" for a zlib stream.
        if block.startswith(b"x^") or (has_quotes and f'{self.separator} "'.encode() in block):
            return None
        # Casting text to categorical afterwards is faster than parsing it as categorical.
        parsed = {n: pl.String if t == pl.Categorical else t for n, t in self.schema.items()}
        first_line = block[:_HEAD_BYTES].partition(b"\n")[0].decode(errors="replace")
        first_row = next(csv.reader(first_line.splitlines()[:1], delimiter=self.separator), [])
        if first_row[width:] == [""]:
            parsed[_PAST_THE_END] = pl.String
        rows = pl.scan_csv(block, has_header=False, separator=self.separator, schema=parsed)
        # Polars pads a short row with nulls, so under a wide header such rows fill the memory.
        if width > _NARROW and block.count(b"\n") * width > len(block):
            return None
        try:
            cells = rows.cast(self.schema).collect().rechunk()
        except pl.exceptions.PolarsError:
            return None
        if _PAST_THE_END in cells and cells[_PAST_THE_END].count():
            return None
        if cells.to_series(-1).has_nulls():  # only the separators show whether a row is short
            texts = pl.col(pl.String, pl.Categorical).cast(pl.String)
            inside = texts.str.count_matches(self.separator, literal=True).sum()
            in_cells = sum(cells.select(inside).row(0)) if has_quotes else 0
            if block.count(self.separator.encode()) - in_cells != len(cells) * (cells.width - 1):
                return None
        return cells.drop(_PAST_THE_END, strict=False)

    def _irregular(self, block: bytes) -> Iterator[pl.DataFrame]:
        rows, width = self._padded_rows(block), len(self.schema)
        numbers = [name for name, kind in self.schema.items() if kind == pl.Float64]
        while batch := list(islice(rows, _BATCH_CELLS // width)):
            cells = text_frame(batch, width)
            if set(self.schema.values()) != {pl.String}:
                cells = cells.with_columns(pl.col(numbers).str.strip_chars().replace("", None))
                cells = cells.cast(self.schema)
            yield cells

    def _padded_rows(self, block: bytes) -> Iterator[list[str]]:
        lines = chain(io.TextIOWrapper(io.BytesIO(block), "utf-8", newline=""), [_END])
        width = len(self.schema)
        try:
            for row in csv.reader(lines, delimiter=self.separator, skipinitialspace=True):
                if row == [_END]:
                    continue
                if row and row[-1].endswith(_END):
                    raise self.file.refuse(OPEN_QUOTE, self.header_line + self.count + 1)
                yield row if len(row) == width else self._padded(row, width)
                self.count += 1
        except csv.Error:
            raise self.file.oversized_cell(block, self.header_line + self.count + 1) from None

    def _padded(self, row: list[str], width: int) -> list[str]:
        if "".join(row if len(row) < width else row[width:]).strip():
            self.ragged[self.count] = row
        elif len(row) < width:
            self.blank_count += 1
        self.padding += max(width - len(row), 0)
        has_too_many = len(self.ragged) > MOST_ODD_LINES or self.blank_count > MOST_BLANK_LINES
        if has_too_many or self.padding > _MOST_PADDING:
            raise self.file.too_many_odd_lines()
        return (row + [""] * width)[:width]


def _past_open_quote(content: bytes, start: int, end: int, line_end: bytes) -> int:
    """Moves a block's end out of a quoted cell, unless the quote never closes, as in `5" pipe`."""
    quotes, further = content.count(b'"', start, end), end
    while quotes % 2 and (closing := content.find(b'"', further, end + _HEAD_BYTES)) >= 0:
        after = content.find(line_end, closing, closing + _HEAD_BYTES) + 1 or len(content)
        quotes, further = quotes + content.count(b'"', further, after), after
    return end if quotes % 2 or further > end + 2 * _HEAD_BYTES else further
