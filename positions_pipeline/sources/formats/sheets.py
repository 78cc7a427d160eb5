"""The sheets of an xlsx or xls workbook, with each cell as a person sees it.

Only filled cells are kept, so a stray cell far from the table costs nothing.
"""

import datetime as dt
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, NamedTuple

from positions_pipeline.sources.formats.grid import EXCEL_DAY_ZERO, NO_SAVED_RESULT, cell_text
from positions_pipeline.sources.reading.numbers import is_currency_sign

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell\s+ref=["\']([A-Z]+\d+:[A-Z]+\d+)')
# Matches a formula cell. The groups are its attributes, column, row and saved result.
_FORMULA = re.compile(
    rb'<(?:\w+:)?c\b([^>]*\br="([A-Z]+)(\d+)"[^>]*)(?<!/)>\s*<(?:\w+:)?f\b'
    rb"(?:[^>]*/>|[^>]*>[^<]*</(?:\w+:)?f>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_DAY_ZERO_ON_OLD_MACS = dt.date(1904, 1, 1)
_LITERAL = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]')


class Row(NamedTuple):
    cells: dict[int, str]
    width: int
    """The number of cells in the row, including the empty cells."""


class Merge(NamedTuple):
    """A range of merged cells. Positions count from 0, and `last_row` is included."""

    column: int
    first_row: int
    last_row: int


@dataclass(frozen=True)
class Sheet:
    name: str
    is_hidden: bool
    rows: Callable[[], Iterator[Row]]
    merges: Callable[[], list[Merge]]
    day_zero: dt.date


def of_xlsx(content: bytes) -> list[Sheet]:
    import openpyxl

    book = openpyxl.load_workbook(
        io.BytesIO(content), read_only=True, data_only=True, keep_links=False
    )
    # A program that cannot calculate formulas may save each result as 0, and set a flag that tells
    # Excel to recalculate on opening.
    archive = zipfile.ZipFile(io.BytesIO(content))
    about = b"".join(archive.read(n) for n in archive.namelist() if n.endswith("workbook.xml"))
    unsaved = (b"", b"0") if re.search(rb'fullCalcOnLoad="(1|true)', about) else (b"",)
    return [
        Sheet(
            sheet.title,
            sheet.sheet_state != "visible",
            partial(_xlsx_rows, sheet, unsaved),
            partial(_xlsx_merges, sheet),
            book.epoch.date(),
        )
        for sheet in book.worksheets
    ]


def of_xls(content: bytes) -> list[Sheet]:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )
    day_zero = _DAY_ZERO_ON_OLD_MACS if book.datemode else EXCEL_DAY_ZERO
    return [
        Sheet(s.name, bool(s.visibility), partial(_xls_rows, s), partial(_xls_merges, s), day_zero)
        for s in book.sheets()
    ]


def shown(value: Any, number_format: str) -> str:
    """Returns a cell's text with any percent sign, currency sign or leading zeros in its format.

    A number is never rounded, even if its format shows fewer digits.
    """
    if isinstance(value, bool) or not isinstance(value, int | float):
        return cell_text(value)
    scale, suffix, picture = _meaning(number_format)
    if picture and value == int(value) and value >= 0:
        places = picture.count("0")
        digits = str(int(value)).zfill(places)
        return digits[:-places] + picture.replace("0", "{}").format(*digits[-places:])
    return cell_text(Decimal(repr(value)) * scale if scale != 1 else value) + suffix


@lru_cache(maxsize=1024)
def _meaning(number_format: str) -> tuple[int, str, str | None]:
    """Parses an Excel number format into a scale, a suffix and a zero-padding pattern.

    For example, "0.0%" gives (100, "%", None), and "000-000" gives (1, "", "000-000").
    """
    # "_%" leaves a space as wide as a percent sign, and "*-" fills the cell with dashes.
    positive = re.sub(r"[_*].", "", number_format.partition(";")[0])
    if "%" in positive:
        return 100 if "%" in _LITERAL.sub("", positive) else 1, "%", None
    picture = re.sub(r'["\\]', "", positive)
    # A currency sign appears alone, or with a locale as in [$€-407].
    sign = re.sub(r"\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|[#0?.,() -]", r"\1", picture)
    if is_currency_sign(sign):
        return 1, f" {sign}", None
    return 1, "", picture if re.fullmatch(r"0[0-]*0", picture) else None


def _xlsx_rows(sheet: Any, unsaved: tuple[bytes, ...]) -> Iterator[Row]:
    uncalculated = _uncalculated(sheet, unsaved)
    sheet.reset_dimensions()  # the stated size is often wrong
    for number, row in enumerate(sheet.iter_rows(), 1):
        filled = ((n, cell) for n, cell in enumerate(row) if cell.value is not None)
        cells = {n: shown(cell.value, cell.number_format) for n, cell in filled}
        yield Row(cells | uncalculated.get(number, {}), len(row))


def _uncalculated(sheet: Any, unsaved: tuple[bytes, ...]) -> dict[int, dict[int, str]]:
    """Finds the formula cells that have no saved result, which openpyxl reports as empty.

    Returns a placeholder for each of these cells, keyed by row and then by column.
    """
    from openpyxl.utils import column_index_from_string

    with sheet._get_source() as source:
        formulas = _FORMULA.findall(source.read())
    found: dict[int, dict[int, str]] = {}
    # A formula that returns text may really be empty. If any other formula has a non-zero result,
    # the workbook was calculated, so its zeros are real too.
    formulas = [formula for formula in formulas if b't="str"' not in formula[0]]
    is_calculated = any(result not in unsaved for *_, result in formulas)
    for _, letters, row, result in formulas:
        if not result or not is_calculated:
            column = column_index_from_string(letters.decode()) - 1
            found.setdefault(int(row), {})[column] = NO_SAVED_RESULT
    return found


def _xlsx_merges(sheet: Any) -> list[Merge]:
    from openpyxl.utils import range_boundaries

    # openpyxl lists merged ranges only after building every cell, which can take gigabytes.
    with sheet._get_source() as source:
        ranges = [range_boundaries(found.decode()) for found in _MERGED.findall(source.read())]
    return [Merge(column - 1, first - 1, last - 1) for column, first, _, last in ranges]


def _xls_rows(sheet: Any) -> Iterator[Row]:
    for row in sheet.get_rows():
        cells = {n: _xls_cell(sheet.book, cell) for n, cell in enumerate(row) if cell.value != ""}
        yield Row(cells, len(row))


def _xls_cell(book: Any, cell: Any) -> str:
    import xlrd

    if cell.ctype == xlrd.XL_CELL_ERROR:
        return str(xlrd.error_text_from_code.get(cell.value, "#ERROR!"))
    if cell.ctype == xlrd.XL_CELL_DATE:
        return cell_text(xlrd.xldate_as_datetime(cell.value, book.datemode))
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return cell_text(bool(cell.value))
    number_format = book.format_map.get(book.xf_list[cell.xf_index].format_key)
    return shown(cell.value, getattr(number_format, "format_str", None) or "")


def _xls_merges(sheet: Any) -> list[Merge]:
    return [Merge(column, first, end - 1) for first, end, column, _ in sheet.merged_cells]
