"""Turns one delivered file or page into typed rows in our column names.

It knows nothing of the day or of the configured holders, and a bad cell does not raise: the
row carries a `fault`, and the caller decides how much to refuse.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from positions_pipeline.model.delivery import Part
from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.feeds import COLUMNS, DATE_COLUMNS, NUMBER_COLUMNS, Feed, Kind
from positions_pipeline.sources.formats.detection import read_grid
from positions_pipeline.sources.reading import layout, texts, totals
from positions_pipeline.sources.reading.amounts import read_amounts, signed
from positions_pipeline.sources.reading.cells import Cells
from positions_pipeline.sources.reading.dating import read_dates
from positions_pipeline.sources.reading.headers import Headers
from positions_pipeline.sources.reading.rates import one_rate_to_a_row


@dataclass(frozen=True)
class Reading:
    rows: pl.DataFrame
    """One row per record: `file`, `row`, `requested_for`, the columns of the feed's kind but
    `long_short`, then `excluded`, `fault` and `fingerprint`."""
    set_aside: Counter[str] = field(default_factory=Counter)
    """How many lines of each sort were not records."""


def read_part(part: Part, feed: Feed) -> Reading:
    headers = Headers(feed)
    grid = read_grid(part, feed, headers)
    columns = headers.require(grid.header, part.name) if "".join(grid.header).strip() else {}
    cells = Cells(part, feed, grid, columns)
    is_wide = feed.kind == Kind.FX and "rate" in columns and columns["rate"] == columns["currency"]
    if is_wide:
        cells = one_rate_to_a_row(cells)

    typed = texts.read_texts(cells)
    blank = layout.blank_rows(cells.grid)
    footers = layout.footers(cells, blank)
    layout.require_whole_rows(cells, typed, blank | footers)
    typed |= read_amounts(cells)
    total_lines = totals.total_lines(cells, typed, blank | footers)
    is_record = pl.repeat(True, len(cells.grid), eager=True)
    if aside := blank | footers | total_lines:
        is_record.scatter(sorted(aside), False)

    rows = _in_our_columns(cells, typed, is_record)
    if aside:
        rows = rows.filter(is_record)
    if is_wide:
        rows = rows.filter(pl.col("rate").is_not_null() | pl.col("fault").is_not_null())
    set_aside = Counter(
        blank_rows=len(blank),
        footer_rows=len(footers),
        total_rows=len(total_lines),
        title_rows=len(grid.titles) if grid.has_margins else 0,
    )
    return Reading(rows, set_aside)


def _in_our_columns(
    cells: Cells, typed: dict[str, pl.Series], is_record: pl.Series
) -> pl.DataFrame:
    excluded, fingerprint = _excluded(cells, typed), _fingerprints(cells, typed)
    if "currency" in typed and texts.is_another_column(
        cells, "currency", typed["currency"].filter(is_record)
    ):
        del typed["currency"]
    if "long_short" in typed:
        typed |= signed(cells, typed)
    if "ends" in typed:
        typed["ends"] = texts.read_yes_or_no(cells, "ends", typed["ends"])
    found = {**typed, **read_dates(cells, typed, is_record)}
    names = [name for name in COLUMNS[cells.feed.kind] if name != "long_short"]
    return cells.grid.row_numbers.to_frame("row").select(
        file=pl.lit(cells.part.name, pl.Categorical),
        row="row",
        requested_for=pl.lit(cells.part.holder, pl.Categorical),
        **{name: found[name] if name in found else pl.lit(None, _dtype(name)) for name in names},
        excluded=excluded,
        fault=cells.first_faults(),
        fingerprint=fingerprint,
    )


def _dtype(name: str) -> type[pl.DataType]:
    if name in NUMBER_COLUMNS:
        return pl.Float64
    if name in DATE_COLUMNS:
        return pl.Date
    return pl.Boolean if name == "ends" else pl.Categorical


def _excluded(cells: Cells, typed: Mapping[str, pl.Series]) -> pl.Expr:
    """Whether `keep` or `drop` takes the row out. A key is one of our columns, or a header."""
    if not len(cells.grid):
        return pl.lit(False)
    header = [fold(cell) for cell in cells.grid.header]

    def column(key: str) -> pl.Series:
        position = cells.columns[key] if key in cells.columns else header.index(fold(key))
        return texts.tidied(cells.grid.column(position))

    tests = [~texts.is_among(column(key), values) for key, values in cells.feed.keep.items()]
    tests += [texts.is_among(column(key), values) for key, values in cells.feed.drop.items()]
    return pl.any_horizontal(pl.lit(False), *tests)


def _fingerprints(cells: Cells, typed: Mapping[str, pl.Series]) -> pl.Series:
    """A hash of all of each row's cells, whatever the order of the file's columns."""
    grid, used = cells.grid, {cells.columns.get(name) for name in typed}
    columns = list(typed.items())
    for position, heading in enumerate(grid.header):
        if position not in used:
            column = grid.column(position)
            columns.append((fold(heading), column.cast(pl.String).fill_null("")))
    columns.sort(key=lambda named: named[0])
    if not columns:
        return pl.Series(dtype=pl.UInt64)
    return pl.DataFrame({str(n): column for n, (_, column) in enumerate(columns)}).hash_rows()
