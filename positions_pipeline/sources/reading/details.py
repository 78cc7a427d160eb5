"""Reads the columns that only describe a record: a bond's terms, later dates, classifications.

They play no part in telling records from totals. Many files have a header such as "Maturity" that
nobody asked to be read, so an unreadable cell is a fault only if the feed relies on its column.
"""

import re
from collections.abc import Callable
from typing import Any

import polars as pl

from positions_pipeline.model.spelling import fold, instrument
from positions_pipeline.settings.kinds import DATE_COLUMNS, SECURITY_KINDS
from positions_pipeline.sources.reading import dates
from positions_pipeline.sources.reading.cells import Cells, distinct, tidied
from positions_pipeline.sources.reading.date_columns import NOT_A_DATE, parse_dates
from positions_pipeline.sources.reading.headers import Headers
from positions_pipeline.sources.reading.numbers import is_absent
from positions_pipeline.sources.reading.vocabulary import FREQUENCIES


def read_details(cells: Cells, is_record: pl.Series) -> dict[str, pl.Series]:
    # The file's other dates may show whether the day or the month comes first.
    other_dates = [day for name in DATE_COLUMNS for day in cells.distinct.get(name, [])]
    cells.columns.update(positions := Headers(cells.feed).details(cells.grid.header))
    found = {}
    for name in positions:
        found[name] = column = tidied(cells.column(name))
        if name not in (*DATE_COLUMNS, *_READERS):
            continue
        written = [cell for cell in distinct(column.filter(is_record)) if not is_absent(cell)]
        if name == "frequency":  # a bill has no coupons
            written = [cell for cell in written if cell != "0"]
        values: list[Any]
        if name in DATE_COLUMNS:
            values = parse_dates(cells, name, [*written, *other_dates])[: len(written)]
            dtype, problem = pl.Date(), NOT_A_DATE
        else:
            read, dtype, problem = _READERS[name]
            values = list(map(read, written))
        found[name] = column.replace_strict(written, values, default=None, return_dtype=dtype)
        if cells.feed.relies_on(name):
            advice = f"To do without the column, set `columns.{name} = []`."
            cells.flag(column.is_in(written) & found[name].is_null(), name, f"{problem} {advice}")
    return found


def is_readable(name: str, cell: str) -> bool:
    if name in DATE_COLUMNS:
        return dates.is_date(cell)
    return name not in _READERS or is_absent(cell) or _READERS[name][0](cell) is not None


def _coupon(cell: str) -> float | None:
    # No coupon has thousands, so either mark is the decimal mark.
    found = re.fullmatch(r"(\d{0,2}(?:[.,]\d+)?(?<=\d)(?:e-?\d+)?) ?%?", cell)
    return float(found[1].replace(",", ".")) if found else None


def _frequency(cell: str) -> float | None:
    word = re.sub(r"[.,]0+$|-", "", fold(cell))
    return next((n for n, words in FREQUENCIES.items() if re.fullmatch(f"{n}|{words}", word)), None)


def _kind(cell: str) -> str | None:
    kind = fold(cell) if fold(cell) in SECURITY_KINDS else instrument(cell)
    return "share" if kind == "fund" else kind


_READERS: dict[str, tuple[Callable[[str], Any], Any, str]] = {
    "coupon": (_coupon, pl.Float64, "is not a coupon. Write percent a year, such as 3.75."),
    "frequency": (_frequency, pl.Float64, "is not a number of coupons a year, such as 2."),
    "kind": (_kind, pl.Categorical, f"is not one of {', '.join(SECURITY_KINDS)}."),
}
