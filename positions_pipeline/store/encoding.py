"""Converts tables to and from Parquet bytes."""

import base64
import io
from collections.abc import Collection

import polars as pl
import pyarrow as pa

from positions_pipeline.model.schemas import TEXT
from positions_pipeline.model.tables import filled
from positions_pipeline.store.manifests import Lineage

LINEAGE_KEY = "positions_pipeline"
_PLAIN_TYPES = {
    pl.Date: pa.date32(),
    pl.Float64: pa.float64(),
    pl.Int32: pa.int32(),
    pl.Boolean: pa.bool_(),
    pl.String: pa.string(),
    pl.Categorical: pa.string(),
    pl.Enum: pa.string(),
}
# An all-null text column is written twice as fast as an Enum with no categories.
_NO_TEXT = pl.lit(None, pl.Enum([]))


def plain_schema(schema: pl.Schema) -> pa.Schema:
    return pa.schema([(name, _PLAIN_TYPES[kind.base_type()]) for name, kind in schema.items()])


def encode(rows: pl.DataFrame, lineage: Lineage) -> memoryview:
    # Declaring the categories as text gives every reader plain strings, at no cost to the writer.
    declared = base64.b64encode(plain_schema(rows.schema).serialize()).decode()
    present = filled(rows)
    empty = [name for name, kind in rows.schema.items() if kind == TEXT and name not in present]
    content = io.BytesIO()
    rows.with_columns(**dict.fromkeys(empty, _NO_TEXT)).write_parquet(
        content,
        compression="snappy",
        statistics=False,
        row_group_size=500_000,
        metadata={"ARROW:schema": declared, LINEAGE_KEY: lineage.model_dump_json()},
    )
    return content.getbuffer()


def decode(content: bytes, leaving_out: Collection[str] = ()) -> pl.DataFrame:
    return pl.scan_parquet(content).drop(leaving_out).cast({pl.String: TEXT}).collect()


def decode_unproven(content: bytes) -> pl.DataFrame:
    """Decodes a Parquet file whose checksum is not known, verifying any page checksums in it.

    Files in storage format 1 have a checksum on each page.
    """
    import pyarrow.parquet as pq

    table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
    return pl.DataFrame(table).cast({pl.String: TEXT})
