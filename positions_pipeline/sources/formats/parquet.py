"""Reads Parquet files and stored SQL results. A numeric identifier keeps every digit."""

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from positions_pipeline.model.delivery import require_within
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import NUMBER_COLUMNS
from positions_pipeline.sources.formats.file import DAMAGED, File
from positions_pipeline.sources.formats.grid import (
    Grid,
    HeaderFinder,
    cell_text,
    numbered,
    text_frame,
)

_BATCH_ROWS = 500_000


def read(file: File, finder: HeaderFinder) -> Grid:
    try:
        return _read(file, finder)
    except UnicodeError as error:
        problem = f"it has text that is not {file.feed.encoding} ({error}). Set `encoding`."
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError, OverflowError) as error:
        problem = f"it is not readable Parquet ({error}). {DAMAGED}"
    raise file.refuse(problem)


def uncompressed(file: File) -> bytes:
    """Returns the Parquet file without compression, so that it can be searched for secrets."""
    _facts(file)
    plain = pa.BufferOutputStream()
    pq.write_table(pq.read_table(pa.BufferReader(file.content)), plain, compression="none")
    return bytes(plain.getvalue())


def _facts(file: File) -> pq.FileMetaData:
    """Returns the Parquet file's metadata. Refuses a file that exceeds the size limits."""
    facts = pq.read_metadata(pa.BufferReader(file.content))
    file.require_columns(facts.num_columns)
    groups = [facts.row_group(n) for n in range(facts.num_row_groups)]
    encoded = sum(group.total_byte_size for group in groups)
    # A column of one repeated value takes no room until it is read.
    count = sum(group.column(n).num_values for group in groups for n in range(facts.num_columns))
    require_within(file.feed, "max_unpacked_bytes", max(encoded, 4 * count), file.name)
    return facts


def _read(file: File, finder: HeaderFinder) -> Grid:
    facts = _facts(file)
    header = facts.schema.to_arrow_schema().names
    wanted = {position: name for name, position in finder.match(header).items()}
    texts = [n for n, column in enumerate(facts.schema) if column.physical_type == "BYTE_ARRAY"]
    table = pq.ParquetFile(pa.BufferReader(file.content), read_dictionary=texts, pre_buffer=False)
    frames = []
    for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
        columns = (_cells(own, wanted.get(n), file.feed) for n, own in enumerate(batch.columns))
        frames.append(pl.DataFrame({str(n): column for n, column in enumerate(columns)}))
    cells = pl.concat(frames) if frames else text_frame([], len(header))
    return Grid(header, cells, numbered(1, len(cells)), has_margins=False)


def _cells(column: pa.Array, ours: str | None, feed: Feed) -> pl.Series:
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return _cells(column.dictionary, ours, feed).gather(pl.Series(column.indices))
    if types.is_float64(kind) or (types.is_integer(kind) and ours in NUMBER_COLUMNS):
        return pl.Series(column).cast(pl.Float64).fill_nan(None)
    if types.is_floating(kind) or types.is_decimal(kind):
        # Through text, a 32-bit 0.1 stays 0.1 and an identifier keeps every digit.
        digits = pl.Series(column.cast(pa.string()))
        if ours in NUMBER_COLUMNS or types.is_floating(kind):
            return digits.cast(pl.Float64).fill_nan(None)
        return digits.str.replace(r"\.0*$", "")
    if types.is_string(kind) or types.is_large_string(kind):
        column.validate(full=True)
        return pl.Series(column)
    if types.is_integer(kind) or types.is_date(kind) or types.is_timestamp(kind):
        return pl.Series(column).cast(pl.String)
    values = column.to_pylist()
    if ours and (types.is_binary(kind) or types.is_large_binary(kind)):
        values = [value and value.decode(feed.encoding) for value in values]
    return pl.Series([cell_text(value) for value in values], dtype=pl.String)
