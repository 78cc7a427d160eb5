"""Hashes of what a table holds, whatever the order of its rows or the library that wrote it."""

import hashlib
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from positions_pipeline.core.columns import CHUNK, codes_of, is_constant, names_of

Hashes = NDArray[np.uint64]
_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(table: pd.DataFrame, columns: Iterable[str]) -> Hashes:
    hashes = np.zeros(len(table), np.uint64)
    varying = []
    shared = np.zeros(1, np.uint64)
    for name in columns:
        values, mix = _mixer(name, table[name])
        if is_constant(values):
            shared += mix(values[:1])
        else:
            varying.append((values, mix))
    for start in range(0, len(table), CHUNK):
        chunk = hashes[start : start + CHUNK]
        chunk += shared
        for values, mix in varying:
            chunk += mix(values[start : start + CHUNK])
        _scramble(chunk)
    return hashes


def content_hash(tables: Iterable[pd.DataFrame], ignoring: Iterable[str] = ()) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for table in tables:
        hashes = row_hashes(table, [name for name in table if name not in ignoring])
        digest.update(f"{len(table)} {hashes.sum()} {np.bitwise_xor.reduce(hashes)};".encode())
    return digest.hexdigest()


@lru_cache(maxsize=1 << 17)
def _of_text(value: str) -> int:
    return int.from_bytes(hashlib.blake2b(value.encode(), digest_size=8).digest())


def _mixer(name: str, column: pd.Series) -> tuple[NDArray[Any], Callable[[Any], Hashes]]:
    """A column's values, and what turns some of them into their share of the row's hash."""
    salt = np.uint64(_of_text(name))
    if isinstance(column.dtype, pd.CategoricalDtype):
        known = np.array([*map(_of_text, names_of(column)), 0], np.uint64)
        return codes_of(column), _scramble(known ^ salt).take
    return column.to_numpy(), lambda values: _scramble(_bits(values) ^ salt)


def _bits(values: NDArray[Any]) -> Hashes:
    if values.dtype.kind != "f":
        return values.astype(np.int64).view(np.uint64)
    # One bit pattern for every NaN, and one for both zeros.
    plain: NDArray[Any] = values + 0.0
    plain[np.isnan(plain)] = np.nan
    return plain.view(np.uint64)


def _scramble(bits: Hashes) -> Hashes:
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= _ODD
    return bits
