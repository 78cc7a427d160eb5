"""SQL over the published assets and the history, in a DuckDB that can reach nothing else."""

import datetime as dt
import json
import re
from typing import Any

import duckdb
import pyarrow as pa
import sqlalchemy as sa

from positions_pipeline.core.contracts import SCHEMAS
from positions_pipeline.errors import UsageError
from positions_pipeline.model.stages import Stage
from positions_pipeline.store import schema
from positions_pipeline.store.database import Database
from positions_pipeline.store.parquet import ParquetStore

_ARROW_TYPES = [
    (schema.Moment, pa.timestamp("us")),
    (sa.Date, pa.date32()),
    (sa.Boolean, pa.bool_()),
    (sa.Integer, pa.int64()),
    (sa.Float, pa.float64()),
]


def run_sql(query: str, store: ParquetStore, database: Database) -> pa.Table:
    named = set(re.findall(r"\w+", query.lower()))
    everything = bool(named & {"show", "information_schema"})
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for stage in Stage:
        if everything or stage in named:
            connection.register(stage, _asset(stage, store))
    for name, table in schema.metadata.tables.items():
        if everything or name in named:
            connection.register(name, _history(table, database))
    try:
        connection.execute("set TimeZone = 'UTC'; set enable_external_access = false")
        return pa.table(connection.sql(query))
    except duckdb.Error as error:
        for stage in filter(named.__contains__, Stage):
            _name_damaged_file(stage, store)
        tables = ", ".join([*Stage, *schema.metadata.tables])
        raise UsageError(f"{error}\nThe tables are {tables}.") from None


def _asset(stage: Stage, store: ParquetStore) -> Any:
    """Read lazily, so that `where date = ...` opens one file."""
    import pyarrow.dataset as ds

    filesystem, root = store.folder.filesystem()
    by_date = pa.schema([("date", pa.date32())])
    return ds.dataset(
        [f"{root}/{path}" for path in sorted(store.folder.find(f"published/{stage}"))],
        schema=pa.schema([*(field.with_nullable(True) for field in SCHEMAS[stage]), *by_date]),
        format=ds.ParquetFileFormat(page_checksum_verification=True),
        filesystem=filesystem,
        partitioning=ds.partitioning(by_date, flavor="hive"),
    )


def _name_damaged_file(stage: Stage, store: ParquetStore) -> None:
    for path in store.folder.find(f"published/{stage}"):
        store.lineage(stage, dt.date.fromisoformat(path.split("/")[-2].removeprefix("date=")))


def _history(table: sa.Table, database: Database) -> pa.Table:
    rows, columns = database.rows(table.select()), {}
    for number, column in enumerate(table.c):
        kind = next(
            (arrow for ours, arrow in _ARROW_TYPES if isinstance(column.type, ours)), pa.string()
        )
        values = [row[number] for row in rows]
        columns[column.name] = pa.array(
            map(json.dumps, values) if isinstance(column.type, sa.JSON) else values, kind
        )
    return pa.table(columns)
