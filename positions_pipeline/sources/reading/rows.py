"""Turns one delivered file or page into typed rows with the pipeline's column names.

This module does not know the day being processed, or the configured portfolios and benchmarks. A
bad cell does not raise an error: its row gets a `fault`, and the caller decides how much to refuse.
"""

import datetime as dt
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

import polars as pl

from positions_pipeline.model.delivery import Part
from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import (
    CLASSIFICATION_PREFIX,
    DATE_COLUMNS,
    NUMBER_COLUMNS,
    Kind,
)
from positions_pipeline.settings.sections import EVERY_OTHER
from positions_pipeline.sources.formats.detection import read_grid
from positions_pipeline.sources.formats.file import File
from positions_pipeline.sources.formats.grid import without_rows
from positions_pipeline.sources.reading import rates, sides
from positions_pipeline.sources.reading.amounts import checked_amounts, parse_amounts
from positions_pipeline.sources.reading.cells import (
    Cells,
    Columns,
    is_among,
    read_texts,
    read_yes_or_no,
    require_no_stray_quote,
    tidied,
)
from positions_pipeline.sources.reading.currencies import read_currencies
from positions_pipeline.sources.reading.date_columns import read_dates
from positions_pipeline.sources.reading.details import read_details
from positions_pipeline.sources.reading.headers import Headers
from positions_pipeline.sources.reading.layout import account_for_lines
from positions_pipeline.sources.reading.report import Report
from positions_pipeline.sources.reading.sections import Section


@dataclass(frozen=True)
class Reading:
    rows: pl.DataFrame
    """Each record's place, its kind of feed's columns, `excluded`, `fault` and `fingerprint`."""
    set_aside: Counter[str] = field(default_factory=Counter)
    """The number of lines that were not records, by type, such as "total_rows"."""


def read_part(part: Part, feed: Feed, zone: dt.tzinfo = dt.UTC) -> Reading:
    file = File(part.name, part.content, feed)
    try:
        return _read(file, part.entity, zone)
    except MemoryError:
        raise file.out_of_memory() from None


def _read(file: File, entity: str | None, zone: dt.tzinfo) -> Reading:
    feed, headers = file.feed, Headers(file.feed)
    grid = read_grid(file, headers)
    if not "".join(grid.header).strip() and not len(grid):
        grid = without_rows([])
    columns = headers.require(grid.header, file) if grid.header else {}
    cells = Cells(file, entity, zone, grid, columns)
    if is_wide := rates.has_column_per_currency(cells):
        cells = rates.one_rate_to_a_row(cells)
    elif feed.kind == Kind.FX:
        rates.require_no_unmapped_unit(cells)

    typed = read_texts(cells)
    report, sections = account_for_lines(cells, typed, parse_amounts(cells))
    is_record = report.record_mask()
    require_no_stray_quote(cells, is_record)
    typed = typed | checked_amounts(cells, is_record)
    currencies = read_currencies(cells, typed, is_record)
    typed.pop("currency", None)
    if currencies is not None:
        typed["currency"] = currencies
    rows = _in_our_columns(report, sections, typed, is_record)
    if is_wide:
        is_record &= rows["rate"].is_not_null() | rows["fault"].is_not_null()
    count = int(is_record.sum())
    # A slice, unlike a filter, copies nothing.
    rows = rows.head(count) if is_record.head(count).all() else rows.filter(is_record)
    return Reading(rows, report.set_aside())


def _in_our_columns(
    report: Report, sections: list[Section], typed: dict[str, pl.Series], is_record: pl.Series
) -> pl.DataFrame:
    cells, feed = report.cells, report.feed
    if report.title_entities is not None:
        typed[feed.entity_column] = report.title_entities
    excluded, fingerprint = _excluded(cells), _fingerprints(cells, typed)
    if "long_short" in typed:
        typed |= sides.signed(cells, typed)
    elif "long_short" in feed.declared.columns:
        sides.require_no_unmapped_side(cells, typed, is_record)
    if "ends" in typed:
        typed["ends"] = read_yes_or_no(cells, "ends", typed["ends"])
    if "type" in typed:
        cells.flag(typed["type"].is_null(), "type", "is no type. Ask for one, or `drop` the row.")
    found = typed | read_dates(cells, typed, is_record, sections) | read_details(cells, is_record)
    fault = cells.first_faults()
    if faults := report.entity_faults:
        own = typed[feed.entity_column].replace_strict(faults, default=None, return_dtype=pl.String)
        fault = pl.coalesce(fault, own)
    names = [name for name in cells.feed.declared.columns if name != "long_short"]
    names += [CLASSIFICATION_PREFIX + name for name in feed.own_classifications]
    return cells.grid.row_numbers.to_frame("row").select(
        file=pl.lit(cells.file.name, pl.Categorical),
        row="row",
        requested_for=pl.lit(cells.requested_for, pl.Categorical),
        **{name: found[name] if name in found else pl.lit(None, _dtype(name)) for name in names},
        excluded=excluded,
        fault=fault,
        fingerprint=fingerprint,
    )


def _dtype(name: str) -> type[pl.DataType]:
    if name in NUMBER_COLUMNS:
        return pl.Float64
    if name in DATE_COLUMNS:
        return pl.Date
    return pl.Boolean if name == "ends" else pl.Categorical


def _excluded(cells: Cells) -> pl.Expr:
    if not len(cells.grid):
        return pl.lit(False)

    def column(key: str) -> pl.Series:
        return tidied(cells.grid.column(cells.position(key)))

    kept = {key: values for key, values in cells.feed.keep.items() if EVERY_OTHER not in values}
    tests = [~is_among(column(key), values) for key, values in kept.items()]
    tests += [is_among(column(key), values) for key, values in cells.feed.drop.items()]
    return pl.any_horizontal(pl.lit(False), *tests)


def _fingerprints(cells: Cells, typed: Columns) -> pl.Series:
    """Returns a hash of each row's cells that does not depend on the order of the columns."""
    grid, used = cells.grid, {cells.columns.get(name) for name in typed}
    columns = list(typed.items())
    for position, heading in enumerate(grid.header):
        if position not in used:
            columns.append((fold(heading), grid.column(position).cast(pl.String).fill_null("")))
    columns.sort(key=lambda named: named[0])
    if not len(grid):
        return pl.Series(dtype=pl.UInt64)
    table = pl.DataFrame({str(n): column for n, (_, column) in enumerate(columns)})
    # Chunk by chunk, since hashing a table of many chunks first copies it into one.
    lengths = grid.column(0).chunk_lengths()
    starts = accumulate(lengths, initial=0)
    return pl.concat(chunk.hash_rows() for chunk in map(table.slice, starts, lengths))
