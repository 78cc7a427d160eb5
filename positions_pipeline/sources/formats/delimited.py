"""CSV and its kin: the `csv` module finds the header, and Arrow reads what is under it."""

import csv
import io
import re
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from positions_pipeline.model.delivery import Part
from positions_pipeline.settings.feeds import AMOUNTS, Feed
from positions_pipeline.sources.formats.grid import (
    HEADER_SEARCH_ROWS,
    Grid,
    HeaderFinder,
    best_header,
)
from positions_pipeline.sources.reading.numbers import decimal_marks
from positions_pipeline.sources.request import refusal

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 17
_BLOCK_BYTES = 1 << 20
_REPEATING = pa.dictionary(pa.int32(), pa.string())


def read(part: Part, feed: Feed, finder: HeaderFinder) -> Grid:
    try:
        return _read(part, feed, finder)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise refusal(
            feed, part.name, f"it is not readable as CSV ({error}). Ask for it again."
        ) from None


def _read(part: Part, feed: Feed, finder: HeaderFinder) -> Grid:
    content, head = part.content, part.content[:_HEAD_BYTES]
    lines = [line.decode(errors="replace") for line in head.splitlines(keepends=True)]
    tops = {s: _top(lines, s) for s in _SEPARATORS if s == "," or s.encode() in head}
    found = {s: best_header(rows, finder) for s, (rows, _) in tops.items()}
    separator = max(found, key=lambda s: (found[s][0], max(map(len, tops[s][0]), default=0)))
    (top, line_numbers), (score, index) = tops[separator], found[separator]
    if not score:  # the fullest row is the one to show as the headers found
        return Grid(max(top, key=lambda row: sum(map(bool, row)), default=[]), [], np.arange(0))

    header, header_line = top[index], line_numbers[index]
    start = sum(len(line.encode()) for line in lines[:header_line])
    if has_quotes := content.find(b'"', start) >= 0:
        _require_closed_quotes(part, feed, separator)
    read_body = partial(_read_body, pa.py_buffer(content)[start:], separator, has_quotes)
    wanted = finder.match(header)
    amounts = [position for name, position in wanted.items() if name in AMOUNTS]
    repeating = set(wanted.values()) - set(amounts)
    kinds = [_REPEATING if n in repeating else pa.string() for n in range(len(header))]
    body = None
    if len(content) > _BLOCK_BYTES and _are_plain(top[index + 1 :], amounts, feed):
        # A large file of plain numbers is spared their passage through text.
        with suppress(pa.ArrowInvalid):
            body = read_body([pa.float64() if n in amounts else k for n, k in enumerate(kinds)])
    table, ragged = body or read_body(kinds)
    return Grid(
        header,
        table.columns,
        np.arange(header_line + 1, header_line + 1 + len(table), dtype=np.int32),
        titles=top[:index],
        ragged=ragged,
        ends_in_mid_line=not content.endswith((b"\n", b"\r")),
    )


def _top(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the number of the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    numbered = [(row, reader.line_num) for row in islice(reader, HEADER_SEARCH_ROWS)]
    return [row for row, _ in numbered], [number for _, number in numbered]


def _require_closed_quotes(part: Part, feed: Feed, separator: str) -> None:
    """Arrow reads an open quote to the end of the file without a word."""
    if part.content.count(b'"') % 2 == 0:
        return
    lines = io.TextIOWrapper(io.BytesIO(part.content), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    whole = 0
    try:
        for _ in reader:
            whole = reader.line_num
    except csv.Error:
        problem = "a quote is never closed: the file is cut off or broken. Ask for it again."
        raise refusal(feed, f"{part.name}, row {whole + 1}", problem) from None


def _are_plain(rows: list[list[str]], amounts: list[int], feed: Feed) -> bool:
    cells = [row[n] for row in rows for n in amounts if n < len(row)]
    column = pa.chunked_array([cells], pa.string())
    marks = [feed.decimal] if feed.decimal else decimal_marks(column)
    return marks == ["."] and all(re.fullmatch(r"[-\d.e+]*", cell) for cell in cells)


def _read_body(
    body: pa.Buffer, separator: str, has_quotes: bool, kinds: list[pa.DataType]
) -> tuple[pa.Table, dict[int, list[str]]]:
    width = len(kinds)
    schema = pa.schema([(str(n), kind) for n, kind in enumerate(kinds)])
    if not body.size:
        return schema.empty_table(), {}
    odd: list[Any] = []

    def parse(threads: bool) -> pa.Table:
        odd.clear()
        return arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(
                use_threads=threads, block_size=_BLOCK_BYTES, column_names=schema.names
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=has_quotes,  # allowing for them halves the speed
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=schema, check_utf8=False, null_values=[""]),
        )

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    table = parse(threads=body.size > _BLOCK_BYTES)
    if odd and odd[0].number is None:
        table = parse(threads=False)  # only a single thread knows each row's number
    if not odd:
        return table, {}

    # Read again by `csv`, which allows a space before a quote, and put back in their places.
    rows = {
        row.number - 1: next(
            csv.reader(io.StringIO(row.text, None), delimiter=separator, skipinitialspace=True), []
        )
        for row in odd
    }
    padded = [(cells + [""] * width)[:width] for cells in rows.values()]
    columns = [
        [cell or None for cell in cells] if kind == pa.float64() else cells
        for kind, cells in zip(kinds, zip(*padded, strict=True), strict=True)
    ]
    extra = pa.table([pa.array(cells, pa.string()) for cells in columns], schema.names)
    is_odd = np.zeros(len(table) + len(rows), bool)
    is_odd[list(rows)] = True
    whole = pa.concat_tables([table, extra.cast(schema)])
    if is_odd[: len(table)].any():
        whole = whole.take(np.where(is_odd, np.cumsum(is_odd) + len(table), np.cumsum(~is_odd)) - 1)
    ragged = {
        n: cells
        for n, cells in rows.items()
        if len(cells) < width or "".join(cells[width:]).strip()
    }
    return whole, ragged
