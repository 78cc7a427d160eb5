"""Writes pages, workbooks and CSV. Text from a feed is never treated as markup or as a formula."""

import csv
import datetime as dt
import math
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

import jinja2
import pyarrow as pa
import pyarrow.compute as pc

from positions_pipeline.local_files import replacing
from positions_pipeline.model.findings import BASIS_POINT
from positions_pipeline.pages import round_ticks, templates_of
from positions_pipeline.reports.tables import (
    AMOUNT,
    BP,
    PERCENT,
    RATIO,
    Report,
    Table,
    heading_of,
    shown,
)

_TICKS = 4
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NUMBER_FORMATS = {PERCENT: "0.00%", BP: "0.0", AMOUNT: "#,##0", RATIO: "0.00"}
_MINUS = re.compile(r"(?<![^\s(])-(?=\d)")


class _Chart(NamedTuple):
    """The coordinates of the cumulative return chart, as percentages from its top left corner."""

    portfolio: str
    benchmark: str
    ticks: list[tuple[float, float]]
    places: int
    """The decimal places that the ticks' labels need."""
    dates: list[tuple[float, dt.date]]


def write(report: Report, out: Path) -> None:
    with replacing(out) as partial:
        if out.suffix.lower() == ".xlsx":
            _write_workbook(report, partial)
        else:
            page, chart = _templates().get_template(report.template), _chart(report.growth)
            written = page.render(report=report, standing=report.standing, chart=chart)
            partial.write_text(written, "utf-8")


@cache
def _templates() -> jinja2.Environment:
    templates = templates_of(__package__)
    templates.filters |= {
        "prose": _with_minus_signs,
        "bp": lambda value: _with_minus_signs(shown(value, BP)),
        "weight": lambda value: _with_minus_signs(f"{value:z.1%}"),
        "gain": _gain,
    }
    return templates


def _with_minus_signs(text: str) -> str:
    return _MINUS.sub("−", text)


def _gain(value: float | None, places: int = 2) -> str:
    return "" if value is None else _with_minus_signs(f"{value:+z,.{places}%}")


def _chart(growth: Sequence[tuple[dt.date, float, float | None]]) -> _Chart:
    values = [value for _, *both in growth for value in both if value is not None]
    ticks = round_ticks(values, _TICKS, 10 * BASIS_POINT / _TICKS)
    first, last = growth[0][0], growth[-1][0]
    across = {date: round(100 * (date - first) / (last - first), 2) for date, *_ in growth}

    def height(value: float) -> float:
        return round(100 * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 2)

    ours = " ".join(f"{across[date]},{height(value)}" for date, value, _ in growth)
    theirs = " ".join(f"{across[date]},{height(v)}" for date, _, v in growth if v is not None)
    middle = min(across, key=lambda date: abs(across[date] - 50))
    dates = [first, middle, last] if 30 < across[middle] < 70 else [first, last]
    places = max(0, -2 - math.floor(math.log10(ticks[1] - ticks[0]) + 1e-9))
    labelled = [(height(tick), tick) for tick in ticks]
    return _Chart(ours, theirs, labelled, places, [(across[date], date) for date in dates])


def _write_workbook(report: Report, out: Path) -> None:
    import openpyxl
    from openpyxl.styles import Font

    standing = report.standing
    notes = [
        ("Period", f"{heading_of(standing)}. {standing.clipping}".strip()),
        *([("Members", standing.membership)] if standing.members else []),
        ("Summary", report.summary),
        *((word, why) for _, word, why in standing.remarks),
        ("Written", f"{standing.written_at:%Y-%m-%d %H:%M %Z}"),
    ]
    trust = Table("Trust", "Question", ["answer"], [(word, {"answer": why}) for word, why in notes])
    book = openpyxl.Workbook()
    book.remove(book.active)
    for table in [*report.tables(), trust]:
        sheet, units = book.create_sheet(table.title), table.units
        sheet.freeze_panes = "A2"
        for number, row in enumerate([table.headings, *table.rows], 1):
            for column, (value, unit) in enumerate(zip(row, units, strict=True), 1):
                cell = sheet.cell(number, column)
                if isinstance(value, str):
                    cell.value = _NOT_XML.sub("", value)
                    cell.data_type = "s"  # or text that starts with "=" would be a formula
                elif unit and value is not None:
                    cell.value = value / BASIS_POINT if unit == BP else value
                    cell.number_format = _NUMBER_FORMATS[unit]
                else:
                    cell.value = value
        for heading, unit in zip(sheet[1], units, strict=True):
            heading.font = Font(bold=True)
            sheet.column_dimensions[heading.column_letter].width = 20 if unit else 34
    book.save(out)


def write_csv(table: pa.Table, file: IO[str], *, header: bool = True) -> None:
    """Numbers keep every digit. Text that starts like a formula gets an apostrophe before it."""
    writer = csv.writer(file, lineterminator="\n")
    if header:
        writer.writerow(_as_text(pa.array(table.column_names, pa.string())).to_pylist())
    for batch in table.to_batches(max_chunksize=50_000):
        writer.writerows(zip(*(_as_text(each).to_pylist() for each in batch.columns), strict=True))


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")
    return column
