"""What a stage produces, and its passage between pandas and Arrow."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from positions_pipeline.core.columns import codes_of, distinct, frame, is_constant, text
from positions_pipeline.core.contracts import DATE, PLACE, TEXT
from positions_pipeline.core.hashing import content_hash

# The side tables that a later stage reads. They count as content; the others only explain.
_READ_DOWNSTREAM = ("securities", "benchmarks")
_REPEATED_ROWS = 1 << 16


@dataclass(frozen=True)
class Tables:
    rows: pd.DataFrame
    sides: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Mapping[str, float | str] = field(default_factory=dict)
    """Figures for the materialisation's metadata."""

    def for_next_stage(self) -> "Tables":
        return Tables(self.rows, {n: self.sides[n] for n in _READ_DOWNSTREAM if n in self.sides})

    def content_hash(self) -> str:
        return content_hash([self.rows, *self.for_next_stage().sides.values()], ignoring=PLACE)


def conform(columns: Mapping[str, object], schema: pa.Schema) -> pd.DataFrame:
    return frame({name: columns[name] for name in schema.names})


def to_arrow(table: pd.DataFrame, schema: pa.Schema | None = None) -> pa.Table:
    """Text stays dictionary-encoded. A table that breaks `schema` is a bug, and raises."""
    arrow = pa.table({name: _to_array(column) for name, column in table.items()})
    if schema is None:
        return arrow
    if arrow.column_names != schema.names:
        raise ValueError(f"the columns {arrow.column_names} are not {schema.names}")
    for wanted, column in zip(schema, arrow.columns, strict=True):
        kind = TEXT if pa.types.is_dictionary(column.type) else column.type
        if kind != wanted.type or (column.null_count and not wanted.nullable):
            raise ValueError(f"{wanted.name} is {kind} with {column.null_count} nulls: {wanted}")
    fields = [found.with_nullable(schema.field(found.name).nullable) for found in arrow.schema]
    return pa.table(arrow.columns, schema=pa.schema(fields))


def from_arrow(table: pa.Table) -> pd.DataFrame:
    return frame({name: _from_array(table[name]) for name in table.column_names})


def _to_array(column: pd.Series) -> pa.ChunkedArray:
    is_text = isinstance(column.dtype, pd.CategoricalDtype)
    values = codes_of(column) if is_text else column.to_numpy()
    if is_constant(values) and len(values) > _REPEATED_ROWS:
        # One short piece, repeated by reference, takes next to no memory.
        (piece,) = _to_array(column.iloc[:_REPEATED_ROWS]).chunks
        return pa.chunked_array([piece] * (len(values) // len(piece) + 1))[: len(values)]
    absent = values < 0 if is_text else pd.isna(values)
    array = pa.array(values, mask=absent if absent.any() else None)
    if is_text:
        names = pa.array(column.dtype.categories.to_numpy(), TEXT)
        array = pa.DictionaryArray.from_arrays(array, names, safe=False)
    return pa.chunked_array([array.cast(DATE) if values.dtype.kind == "M" else array])


def _from_array(column: pa.ChunkedArray) -> object:
    if column.type == DATE:
        return column.cast(pa.timestamp("s")).to_numpy()
    if column.type == TEXT or pa.types.is_dictionary(column.type):
        return text(*distinct(column))
    return np.asarray(column.to_numpy())
