"""CSV and its kin: the `csv` module finds the header, and Arrow reads what is under it."""

import csv
import io
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from positions_pipeline.core.delivery import Part
from positions_pipeline.settings import Feed
from positions_pipeline.sources.grid import HEADER_SEARCH_ROWS, Grid, HeaderFinder, best_header
from positions_pipeline.sources.request import refusal

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 17
_BLOCK_BYTES = 1 << 21


def read(part: Part, feed: Feed, finder: HeaderFinder) -> Grid:
    content = part.content
    lines = [line.decode(errors="replace") for line in content[:_HEAD_BYTES].splitlines(True)]
    separators = [s for s in _SEPARATORS if s.encode() in content[:_HEAD_BYTES]] or [","]
    try:
        tops = {separator: _top(lines, separator) for separator in separators}
        found = {s: best_header([row for row, _ in top], finder.score) for s, top in tops.items()}
        separator = max(
            found, key=lambda s: (found[s][0], max((len(r) for r, _ in tops[s]), default=0))
        )
        top, (score, index) = tops[separator], found[separator]
        if not score:
            index = max(range(len(top)), key=lambda n: sum(map(bool, top[n][0])), default=0)
        header = top[index][0] if top else []
        if not score:
            return Grid(header, [], np.arange(0))
        start = sum(len(line.encode()) for line in lines[: top[index][1]])
        has_quotes = content.find(b'"', start) >= 0
        if has_quotes:
            _require_closed_quotes(part, feed, separator)
        body = pa.py_buffer(content)[start:]
        table, ragged = _read_body(body, separator, len(header), finder.repeats(header), has_quotes)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise refusal(
            feed, part.name, f"it is not readable as CSV ({error}). Ask for it again."
        ) from None
    first = top[index][1] + 1
    return Grid(
        header,
        table.columns,
        np.arange(first, first + len(table), dtype=np.int32),
        titles=[row for row, _ in top[:index]],
        ragged=ragged,
        ends_in_mid_line=not content.endswith((b"\n", b"\r")),
    )


def _top(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """The first rows, each with the number of the line on which it ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [(row, reader.line_num) for row in islice(reader, HEADER_SEARCH_ROWS)]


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


def _read_body(
    body: pa.Buffer, separator: str, width: int, repeating: set[int], has_quotes: bool
) -> tuple[pa.Table, dict[int, list[str]]]:
    kinds = [
        pa.dictionary(pa.int32(), pa.string()) if n in repeating else pa.string()
        for n in range(width)
    ]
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
            arrow_csv.ConvertOptions(column_types=schema, check_utf8=False),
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
    extra = pa.table(
        [pa.array(column, pa.string()) for column in zip(*padded, strict=True)], schema.names
    )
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
