"""What a stage produces, and its passage between pandas and Arrow."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from positions_pipeline.core.columns import codes_of, distinct, frame, text
from positions_pipeline.core.contracts import DATE, PLACE, TEXT
from positions_pipeline.core.hashing import content_hash

# The side tables that a later stage reads. They count as content; the others only explain.
_READ_DOWNSTREAM = ("securities", "benchmarks")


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
    return arrow


def from_arrow(table: pa.Table) -> pd.DataFrame:
    return frame({name: _from_array(table[name]) for name in table.column_names})


def _to_array(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = codes_of(column)
        indices = pa.array(codes, mask=codes < 0 if codes.min(initial=0) < 0 else None)
        return pa.DictionaryArray.from_arrays(
            indices, pa.array(column.dtype.categories.to_numpy(), TEXT), safe=False
        )
    values = column.to_numpy()
    if values.strides == (0,) and len(values):
        return pa.repeat(_to_array(pd.Series(values[:1].copy()))[0], len(values))
    if values.dtype.kind == "M":
        return pa.array(values, from_pandas=True).cast(DATE)
    return pa.array(values, from_pandas=True)


def _from_array(column: pa.ChunkedArray) -> object:
    if column.type == DATE:
        return column.cast(pa.timestamp("s")).to_numpy()
    if column.type == TEXT or pa.types.is_dictionary(column.type):
        return text(*distinct(column))
    return np.asarray(column.to_numpy())
