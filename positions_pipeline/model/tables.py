"""`Tables`, the output of a stage, and helpers for data frames with optional columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

import polars as pl

from positions_pipeline.model.findings import Finding

if TYPE_CHECKING:
    import pyarrow as pa

_TEXT = pl.Categorical()


@dataclass(frozen=True)
class Tables:
    rows: pl.DataFrame
    side_tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Extra tables stored with the main one, by name. `positions show --side` opens them."""
    findings: Sequence[Finding] = ()
    """What was found in building the table. A fault always blocks; the checks weigh the rest."""
    notes: Mapping[str, float | str] = field(default_factory=dict)
    """Figures to show in Dagster as the materialisation's metadata."""
    workings: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Intermediate tables for the checks, not stored. A fetch stage gives one for each feed."""

    def with_findings(self, *findings: Finding) -> "Tables":
        return replace(self, findings=[*findings, *self.findings])

    def with_side_tables(self, **tables: pl.DataFrame) -> "Tables":
        return replace(self, side_tables={**self.side_tables, **tables})


class Upstream(Protocol):
    """An earlier stage's table. A stored one is read on each use, so it does not stay in memory."""

    @property
    def rows(self) -> pl.DataFrame: ...


def filled(rows: pl.DataFrame, names: Iterable[str] | None = None) -> list[str]:
    """Returns the columns among `names` (default: all) that have at least one non-null value."""
    nulls, length = null_counts(rows), len(rows)
    return [n for n in (nulls if names is None else names) if nulls.get(n, length) < length]


def null_counts(rows: pl.DataFrame) -> dict[str, int]:
    # Counting column by column would make Polars expand each constant column to full length.
    return rows.null_count().row(0, named=True) if rows.width else {}


def conform(rows: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Returns the rows with exactly the schema's columns. An empty column takes no memory."""
    if rows.is_empty():
        return _empty(tuple(schema.items())).clone()
    present, kinds = {*filled(rows, schema)}, rows.schema
    changes = [
        pl.col(name).cast(kind) if name in present else null_column(name, kind)
        for name, kind in schema.items()
        if name not in present or kinds[name] != kind
    ]
    return (rows.with_columns(changes) if changes else rows)[list(schema)]


@cache
def _empty(schema: tuple[tuple[str, pl.DataType], ...]) -> pl.DataFrame:
    return pl.DataFrame(None, dict(schema))


@cache
def null_column(name: str, kind: pl.DataType) -> pl.Expr:
    return pl.lit(None, kind).alias(name)


def stack(tables: Sequence[pl.DataFrame], schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    parts = [table.select(filled(table, schema)) for table in tables if len(table)]
    return conform(pl.concat(parts, how="diagonal_relaxed") if parts else pl.DataFrame(), schema)


def derive(
    rows: pl.DataFrame, function: Callable[..., Any], *names: str, kind: pl.DataType = _TEXT
) -> pl.Expr:
    """Applies `function` to the columns `names`, once for each distinct combination of values."""
    keys = filled(rows, dict.fromkeys(names))
    distinct = rows.lazy().select(keys).unique().collect() if keys else pl.DataFrame()
    combinations = distinct.to_dicts() or ([{}] if len(rows) else [])
    values = [function(*map(each.get, names)) for each in combinations]
    if len(set(values)) <= 1:
        return pl.lit(values[0] if values else None, kind)
    if len(keys) == 1 and values == distinct.to_series().to_list():
        return pl.col(keys[0]).cast(kind)
    return pl.lit(look_up(rows, distinct, pl.Series("derived", values, kind)))


def look_up(rows: pl.DataFrame, keys: pl.DataFrame, values: pl.Series) -> pl.Series:
    """Gives each row the nth of `values` if it matches the nth row of `keys`, and else null."""
    table = keys.with_columns(values).lazy()
    own = rows.lazy().select(keys.columns)
    found = own.join(table, keys.columns, "left", nulls_equal=True, maintain_order="left")
    return found.select(values.name).collect().to_series()


def attach(rows: pl.DataFrame, other: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """A left join that keeps the order of `rows`, and takes no memory for an empty column."""
    names = [name for name in other.columns if name not in keys]
    if present := filled(other, names):
        own, wanted = rows.select(keys), other.select(*keys, *present)
        found = own.join(wanted, keys, "left", nulls_equal=True, maintain_order="left")
        rows = rows.with_columns(found.select(present))
    kinds = other.schema
    absent = [null_column(name, kinds[name]) for name in names if name not in present]
    return rows.with_columns(absent) if absent else rows


def distinct_values(column: pl.Series) -> list[Any]:
    return column.to_frame().lazy().unique().drop_nulls().collect().to_series().to_list()


def known_sum(values: pl.Expr) -> pl.Expr:
    """The sum, or null if no value is known."""
    return pl.when(values.count() > 0).then(values.sum())


def first_known(sources: Sequence[tuple[pl.Expr, pl.Expr]]) -> tuple[pl.Expr, pl.Expr]:
    """Given each source's name and figure, returns the first figure known, and its source."""
    source = pl.coalesce(pl.when(figure.is_not_null()).then(name) for name, figure in sources)
    return pl.coalesce(figure for _, figure in sources), source


def compounded(returns: pl.Expr) -> pl.Expr:
    return (returns + 1).product() - 1


def as_plain(rows: pl.DataFrame) -> "pa.Table":
    """Converts the rows to an Arrow table, with categorical and enum columns as plain strings."""
    text = (pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String)
    return rows.with_columns(text).to_arrow(compat_level=pl.CompatLevel.oldest())


def is_equal(before: pl.Expr, after: pl.Expr, kind: pl.DataType) -> pl.Expr:
    """True where two columns are equal or both null. Sums in another order differ a little."""
    if not kind.is_float():
        return before.eq_missing(after)
    is_close = before.is_close(after, rel_tol=1e-12, abs_tol=1e-14)
    return before.eq_missing(after) | is_close.fill_null(False)


def are_equal(before: pl.DataFrame, after: pl.DataFrame) -> bool:
    names = filled(after)
    if len(before) != len(after) or filled(before, after.columns) != names:
        return False
    tests = (is_equal(pl.lit(before[n]), pl.lit(after[n]), after[n].dtype) for n in names)
    return all(pl.select(test.all()).item() for test in tests)
