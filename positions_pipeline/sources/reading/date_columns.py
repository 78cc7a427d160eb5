"""Gives each row its date, from a column or from a title."""

import datetime as dt
from collections.abc import Sequence

import polars as pl

from positions_pipeline.model.delivery import refusal
from positions_pipeline.settings.kinds import DATE_COLUMNS
from positions_pipeline.sources.formats.grid import quoted
from positions_pipeline.sources.reading import dates
from positions_pipeline.sources.reading.cells import Cells, Columns, distinct
from positions_pipeline.sources.reading.dates import Clock
from positions_pipeline.sources.reading.sections import Section, spread

NOT_A_DATE = "is not a date. Check `day_first`, or ask for a corrected file."
_CENTURY = dt.timedelta(days=36525)


def read_dates(
    cells: Cells, typed: Columns, is_record: pl.Series, sections: list[Section]
) -> dict[str, pl.Series | pl.Expr]:
    found = {n: _date_column(cells, n, typed[n], is_record) for n in DATE_COLUMNS if n in typed}
    if (labels := cells.feed.as_of_label) and "as_of" not in found and is_record.any():
        written = [dates.after_label(section.titles, labels) for section in sections]
        days = pl.Series(parse_dates(cells, "as_of_label", written)).forward_fill()
        if days[0] is None:
            listed = " or ".join(map(repr, labels))
            raise cells.file.refuse(f"no title has a date after {listed}. Check `as_of_label`.")
        is_one_day = days.n_unique() == 1
        found["as_of"] = pl.lit(days[0]) if is_one_day else spread(days, sections, len(is_record))
    return found


def _date_column(
    cells: Cells, name: str, column: pl.Series, kept: pl.Series
) -> pl.Series | pl.Expr:
    written = sorted(set(cells.distinct[name] if kept.all() else distinct(column.filter(kept))))
    parsed = parse_dates(cells, name, written)
    if name == "from":  # a start date of 01/01/95 means 1995, not 2095
        parsed = [day - _CENTURY if day and 2069 <= day.year < 2100 else day for day in parsed]
    # A holding without a date, often cash, is accepted if the file covers a single day. In a file
    # of several days, its day is unknown, so it is a fault.
    is_one_day = cells.has_holdings and len(set(filter(None, parsed))) <= 1
    if is_one_day and len(parsed) == 1 and parsed[0]:
        return pl.lit(parsed[0])
    days = column.replace_strict(written, parsed, default=None, return_dtype=pl.Date)
    is_bad = days.is_null() & kept
    if is_one_day or name in ("from", "to"):
        is_bad &= column.is_not_null()
    cells.flag(is_bad, name, NOT_A_DATE)
    return days


def parse_dates(cells: Cells, name: str, written: Sequence[str | None]) -> list[dt.date | None]:
    try:
        clock = Clock(cells.zone, cells.grid.day_zero)
        return dates.parse_all(written, cells.feed.day_first, clock)
    except dates.AmbiguousDateError as error:
        if not cells.feed.relies_on(name):
            return [None] * len(written)
        problem = f"{quoted(str(error))} can be read two ways. Set `day_first` to true or false."
        place = "the title" if name == "as_of_label" else f"column {name}"
        raise refusal(cells.feed, f"{cells.file.name}, {place}", problem) from None
