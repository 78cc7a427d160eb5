"""Whole-column operations. Text is categorical, so work on it is done once per distinct value."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

Codes = NDArray[np.integer[Any]]
Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
ABSENT = -1
# Rows that stay in the processor's cache from one operation to the next.
CHUNK = 1 << 15


def text(values: Sequence[str | None], codes: Codes | None = None) -> pd.Categorical:
    """`values[codes]`, with sorted categories, so that equal content gives equal codes."""
    names = sorted({value for value in values if value is not None})
    code_of = {name: code for code, name in enumerate(names)}
    width = np.min_scalar_type(-len(names) - 2)
    recoded = np.array([*(ABSENT if v is None else code_of[v] for v in values), ABSENT], width)
    if codes is None:
        codes = recoded[:-1]
    else:
        codes = _look_up(recoded, codes) if names else np.broadcast_to(recoded[-1], len(codes))
    return pd.Categorical.from_codes(codes, pd.Index(names, dtype=object), validate=False)


def same_text(value: str | None, rows: int) -> pd.Categorical:
    return _take(text([value]), np.broadcast_to(0, rows))


def same_date(day: dt.date | None, rows: int) -> NDArray[np.datetime64]:
    return np.broadcast_to(np.datetime64(day, "s"), rows)


def codes_of(column: Any) -> Codes:
    codes: Codes = getattr(column, "array", column).codes
    return codes


def names_of(column: Any) -> list[str]:
    return list(column.dtype.categories.tolist())


def values_of(column: Any) -> list[str | None]:
    names: list[str | None] = [*names_of(column), None]
    return [names[code] for code in codes_of(column).tolist()]


def map_text(column: Any, change: Callable[[str], str | None]) -> pd.Categorical:
    return text([change(name) for name in names_of(column)], codes_of(column))


def where_text(column: Any, holds: Callable[[str], bool]) -> Mask:
    """The rows whose text `holds`. Absent text never does."""
    answers, codes = np.array([*map(holds, names_of(column)), False], bool), codes_of(column)
    if not answers.any():
        return np.zeros(len(codes), bool)
    return codes >= 0 if answers[:-1].all() else _look_up(answers, codes)


def distinct(column: pa.ChunkedArray) -> tuple[list[Any], Codes]:
    """An Arrow column's distinct values, and each row's index among them."""
    encoded = column.dictionary_encode().unify_dictionaries().combine_chunks()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(ABSENT).to_numpy()


def pick(values: Any, rows: Codes, absent: Any = np.nan) -> NDArray[Any]:
    """`values[rows]`, with `absent` where the row is ABSENT."""
    values = np.asarray(values)
    if values.dtype == float and is_constant(values) and np.isnan([values[0], absent]).all():
        return np.broadcast_to(np.nan, len(rows))
    return _look_up(np.append(values, np.array([absent], values.dtype)), rows)


def _look_up(values: NDArray[Any], rows: Codes) -> NDArray[Any]:
    """`values[rows]`. NumPy first widens `rows` to 64 bits, which is quicker a chunk at a time."""
    found = np.empty(len(rows), values.dtype)
    for start in range(0, len(rows), CHUNK):
        values.take(rows[start : start + CHUNK], out=found[start : start + CHUNK], mode="wrap")
    return found


def frame(columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(columns, copy=False)


def rows_of(table: pd.DataFrame, rows: Mask | Codes) -> pd.DataFrame:
    if rows.dtype == bool and rows.all():
        return table
    index: Any = np.flatnonzero(rows) if rows.dtype == bool else rows
    return frame({name: _take(column.values, index) for name, column in table.items()})


def is_constant(values: NDArray[Any]) -> bool:
    """A column that a feed lacks, or a day's date, is one value that takes no room per row."""
    return len(values) == 1 or (len(values) > 1 and values.strides == (0,))


def _take(values: Any, index: Codes) -> Any:
    if isinstance(values, pd.Categorical):
        return pd.Categorical.from_codes(
            _take(values.codes, index), dtype=values.dtype, validate=False
        )
    return np.broadcast_to(values[:1], len(index)) if is_constant(values) else values.take(index)


def stack(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    columns = {}
    for name, first in tables[0].items():
        parts = [table[name].values for table in tables]
        if isinstance(first.dtype, pd.CategoricalDtype):
            columns[name] = map_text(pd.api.types.union_categoricals(parts), str)
        else:
            columns[name] = np.concatenate(parts)
    return frame(columns)


@dataclass(frozen=True)
class Groups:
    """Rows with equal keys, numbered in the keys' order."""

    of_row: Codes
    count: int

    @classmethod
    def by(cls, *keys: Codes) -> "Groups":
        combined: Codes = np.zeros(len(keys[0]), np.int64)
        size = 1
        for key in keys:
            if not len(key) or is_constant(key):
                continue
            low, high = int(key.min()), int(key.max())
            if size * (high - low + 1) >= 2**62:
                groups = cls._number(combined, size)
                combined, size = groups.of_row, groups.count
            combined *= high - low + 1
            combined += key
            combined -= low
            size *= high - low + 1
        return cls._number(combined, size)

    @classmethod
    def _number(cls, keys: Codes, size: int) -> "Groups":
        if size > 4 * len(keys):
            of_row, seen = pd.factorize(keys, sort=True)
            return cls(of_row, len(seen))
        # Dense keys are ranked by counting, several times faster than by hashing.
        present = np.zeros(size, bool)
        present[keys] = True
        seen = np.flatnonzero(present)
        if len(seen) == size:
            return cls(keys, size)
        rank = np.empty(size, np.int64)
        rank[seen] = np.arange(len(seen))
        return cls(rank.take(keys, out=keys, mode="clip"), len(seen))

    def sample(self) -> Codes:
        """One row of each group."""
        rows = np.empty(self.count, np.int64)
        rows[self.of_row] = np.arange(len(self.of_row))
        return rows

    def sum(self, values: Any) -> Numbers:
        return np.bincount(self.of_row, values, self.count).astype(np.float64, copy=False)

    def max(self, values: NDArray[Any], absent: Any = np.nan) -> NDArray[Any]:
        if is_constant(values):
            return np.full(self.count, values[0])
        highest = np.full(self.count, absent, values.dtype)
        np.fmax.at(highest, self.of_row, values)
        return highest


def matching_rows(first: int, *keys: Codes) -> Codes:
    """Of two tables' keys laid end to end, for each of the `first` rows its match in the second."""
    groups = Groups.by(*keys)
    in_second = np.full(groups.count, ABSENT)
    in_second[groups.of_row[first:]] = np.arange(len(groups.of_row) - first)
    return in_second[groups.of_row[:first]]


def totals(holders: Any, values: Any = None) -> pd.Series:
    """The sum of `values`, or the row count, for each holder that has rows."""
    codes, names = codes_of(holders), holders.dtype.categories
    if not len(codes):
        return pd.Series([], names[:0], dtype=np.float64)
    # A holder's rows mostly lie together, so they are first summed a stretch at a time.
    starts = np.append(0, np.flatnonzero(codes[1:] != codes[:-1]) + 1)
    stretches = (
        np.diff(starts, append=len(codes))
        if values is None
        else np.add.reduceat(values, starts, dtype=float)
    )
    owners = codes[starts].astype(np.intp) + 1
    present = np.bincount(owners, minlength=len(names) + 1)[1:] > 0
    sums = np.bincount(owners, stretches, len(names) + 1)[1:]
    return pd.Series(sums[present], names[present], dtype=np.float64)
