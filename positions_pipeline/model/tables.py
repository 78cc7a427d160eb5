"""What a stage produces, and a few small conveniences for tables with optional columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import polars as pl

from positions_pipeline.model.findings import Finding

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Tables:
    rows: pl.DataFrame
    side_tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Stored beside the rows. `positions show --side` opens them."""
    findings: Sequence[Finding] = ()
    """What was found wrong on the way. One with no severity is a fault that nothing lets pass."""
    notes: Mapping[str, float | str] = field(default_factory=dict)
    """Figures for the materialisation's metadata."""
    workings: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """For the checks alone, and not stored. A fetch gives each feed's rows, under its name."""

    def with_side_tables(self, **tables: pl.DataFrame) -> "Tables":
        return replace(self, side_tables={**self.side_tables, **tables})


def filled(rows: pl.DataFrame, names: Iterable[str] | None = None) -> list[str]:
    """Those of these columns that hold anything. Most feeds leave most columns empty."""
    names = rows.columns if names is None else names
    return [name for name in names if name in rows and rows[name].null_count() < len(rows)]


def conform(rows: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Exactly the schema's columns. One that is empty or absent takes no memory."""
    if rows.is_empty():
        return pl.DataFrame(None, schema)
    present = filled(rows, schema)
    columns = {
        name: pl.col(name).cast(kind) if name in present else pl.lit(None, kind)
        for name, kind in schema.items()
    }
    return rows.with_columns(**columns).select(list(schema))


def stack(tables: Sequence[pl.DataFrame], schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """The tables' rows one after another, in the schema's columns."""
    parts = [table.select(filled(table, schema)) for table in tables if len(table)]
    return conform(pl.concat(parts, how="diagonal_relaxed") if parts else pl.DataFrame(), schema)


def derive(
    rows: pl.DataFrame, function: Callable[..., Any], *names: str, kind: pl.DataType
) -> pl.Expr:
    """A column computed from these ones, with one call of `function` per distinct combination."""
    keys = filled(rows, dict.fromkeys(names))
    distinct = rows.select(keys).unique() if keys else pl.DataFrame()
    values = [
        function(*map(row.get, names)) for row in distinct.to_dicts() or [{}] * bool(len(rows))
    ]
    if len(set(values)) <= 1:
        return pl.lit(values[0] if values else None, kind)
    lookup = distinct.with_columns(derived=pl.Series(values, dtype=kind))
    found = rows.select(keys).join(lookup, keys, "left", nulls_equal=True, maintain_order="left")
    return pl.lit(found["derived"])


def as_plain(rows: pl.DataFrame) -> "pa.Table":
    """The table as others get it, with plain text in place of categories."""
    texts = rows.with_columns(
        pl.selectors.categorical().cast(pl.String), pl.selectors.enum().cast(pl.String)
    )
    return texts.to_arrow(compat_level=pl.CompatLevel.oldest())
