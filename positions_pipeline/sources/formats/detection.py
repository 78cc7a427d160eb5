"""Tells a delivery's format from its first bytes, unpacks it, and hands it to that reader."""

import gzip
import io
import zipfile
import zlib
from dataclasses import replace
from typing import IO

import polars as pl

from positions_pipeline.model.delivery import Part
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats import delimited, records
from positions_pipeline.sources.formats.grid import (
    HEADER_SEARCH_ROWS,
    Grid,
    HeaderFinder,
    best_header,
    cell_text,
    from_rows,
    numbered,
)
from positions_pipeline.sources.request import refusal, require_within

_GZIP, _ZIP, _OLD_EXCEL, _PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_DAMAGED = "It is damaged or cut off; ask for it again."


def read_grid(part: Part, feed: Feed, finder: HeaderFinder) -> Grid:
    part = _unpack(part, feed)
    if part.content.startswith((_ZIP, _OLD_EXCEL)):
        return _read_workbook(part, feed, finder)
    if part.content.startswith(_PARQUET):
        return _read_parquet(part, feed)
    part = replace(part, content=_as_utf8(part, feed))
    if records.is_json(part.content):
        return records.read(part, feed)
    if part.content[:1000].lstrip().startswith(b"<"):
        raise refusal(
            feed, part.name, "this is a web page or XML, not a table. Ask for the file again."
        )
    return delimited.read(part, feed, finder)


def _as_utf8(part: Part, feed: Feed) -> bytes:
    if feed.encoding == "utf-8" and part.content.isascii():
        return part.content  # spares a large file two copies
    try:
        return part.content.decode(feed.encoding).removeprefix("\ufeff").encode()
    except UnicodeError as error:
        problem = (
            f'it is not {feed.encoding} ({error}). Set `encoding`, such as "cp1252" or "utf-16".'
        )
        raise refusal(feed, part.name, problem) from None


def _unpack(part: Part, feed: Feed) -> Part:
    try:
        if part.content.startswith(_GZIP):
            part = _read_within_limit(gzip.open(io.BytesIO(part.content)), part, feed)  # noqa: SIM115
        if not part.content.startswith(_ZIP):
            return part
        archive = _open_zip(part, feed)
        if "xl/workbook.xml" in archive.namelist():
            return part
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
        if len(names) != 1:
            problem = f"the zip holds {len(names)} files ({', '.join(names[:5])}). Send one alone."
            raise refusal(feed, part.name, problem)
        part = _read_within_limit(archive.open(names[0]), part, feed)
        if part.content.startswith(_ZIP):
            _open_zip(part, feed)
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        raise refusal(feed, part.name, f"it cannot be unpacked ({error}). {_DAMAGED}") from None
    return part


def _open_zip(part: Part, feed: Feed) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(part.content))
    size = sum(member.file_size for member in archive.infolist())
    require_within(feed, "max_unpacked_bytes", size, part.name)
    return archive


def _read_within_limit(stream: IO[bytes] | gzip.GzipFile, part: Part, feed: Feed) -> Part:
    content = io.BytesIO()
    with stream:
        while chunk := stream.read(1 << 22):
            content.write(chunk)
            require_within(feed, "max_unpacked_bytes", content.tell(), part.name)
    return replace(part, content=content.getvalue())


def _read_parquet(part: Part, feed: Feed) -> Grid:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(part.content))
        encoded = sum(
            file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)
        )
        # A column of one repeated value takes no room until it is read.
        cells = file.metadata.num_rows * file.metadata.num_columns
        require_within(feed, "max_unpacked_bytes", max(encoded, 4 * cells), part.name)
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise refusal(
            feed, part.name, f"it is not readable Parquet ({error}). {_DAMAGED}"
        ) from None
    columns = {str(n): _text_or_number(pl.Series(c)) for n, c in enumerate(table.columns)}
    return Grid(
        table.column_names, pl.DataFrame(columns), numbered(1, len(table)), has_margins=False
    )


def _text_or_number(column: pl.Series) -> pl.Series:
    if column.dtype.is_float() or column.dtype.is_decimal():
        return column.cast(pl.Float64)
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        return pl.Series([cell_text(value) for value in column.to_list()], dtype=pl.String)
    return column.cast(pl.String)


def _read_workbook(part: Part, feed: Feed, finder: HeaderFinder) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(part.content))
        names = [n for n in workbook.sheet_names if (feed.sheet or n).casefold() == n.casefold()]
        sheets = {n: workbook.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in names}
    except CalamineError as error:
        raise refusal(
            feed, part.name, f"it is not a readable workbook ({error}). {_DAMAGED}"
        ) from None
    if not sheets:
        problem = (
            f"`sheet` is {feed.sheet!r}, and the sheets are {', '.join(workbook.sheet_names)}."
        )
        raise refusal(feed, part.name, problem)
    tops = {
        n: [[*map(cell_text, r)] for r in rows[:HEADER_SEARCH_ROWS]] for n, rows in sheets.items()
    }
    found = {name: best_header(top, finder) for name, top in tops.items()}
    name = max(found, key=lambda name: (found[name][0], bool(tops[name])))
    score, index = found[name]
    if score and len(rivals := [n for n in found if found[n][0] == score]) > 1:
        raise refusal(feed, part.name, f"{' and '.join(rivals)} each hold a table. Set `sheet`.")
    header = tops[name][index] if tops[name] else []
    return from_rows(header, sheets[name][index + 1 :], index + 2, titles=tops[name][:index])
