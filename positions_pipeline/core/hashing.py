"""Hashes of what a table holds, whatever the order of its rows or the library that wrote it."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from positions_pipeline.core.columns import codes_of, names_of

Hashes = NDArray[np.uint64]
_ODD = np.uint64(0x9E3779B97F4A7C15)
# Small enough to stay in the processor's cache through all the columns.
_CHUNK = 1 << 15


def row_hashes(table: pd.DataFrame, columns: Iterable[str]) -> Hashes:
    """One number per row. A column that is wholly absent changes nothing."""
    encoded = [(_of_text(name), *_encode(table[name])) for name in columns]
    hashes = np.zeros(len(table), np.uint64)
    for start in range(0, len(table), _CHUNK):
        chunk = hashes[start : start + _CHUNK]
        for salt, values, lookup in encoded:
            if values is None:
                continue
            part = values[start : start + _CHUNK]
            chunk += salt
            chunk ^= _bits(part) if lookup is None else lookup[part]
            for _ in range(2):
                chunk ^= chunk >> np.uint64(32)
                chunk *= _ODD
    return hashes


def content_hash(tables: Iterable[pd.DataFrame], ignoring: Iterable[str] = ()) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for table in tables:
        hashes = row_hashes(table, [name for name in table if name not in ignoring])
        digest.update(f"{len(table)} {hashes.sum()} {np.bitwise_xor.reduce(hashes)};".encode())
    return digest.hexdigest()


def _of_text(value: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(value.encode(), digest_size=8).digest()))


def _encode(column: pd.Series) -> tuple[NDArray[Any] | None, Hashes | None]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = codes_of(column)
        lookup = np.array([*map(_of_text, names_of(column)), 0], np.uint64)
        return (codes if codes.max(initial=-1) >= 0 else None), lookup
    values = column.to_numpy()
    return (None if pd.isna(values[:1]).all() and pd.isna(values).all() else values), None


def _bits(values: NDArray[Any]) -> Hashes:
    if values.dtype.kind == "f":
        # One bit pattern for every NaN, and one for both zeros.
        return np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    return values.astype(np.int64).view(np.uint64)
