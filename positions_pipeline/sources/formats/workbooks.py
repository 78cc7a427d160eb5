"""Finds the sheet of a workbook that holds the table, and reads each cell as a person sees it."""

import datetime as dt
import io
import re
import warnings
import zipfile
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache, partial
from itertools import islice, pairwise
from typing import Any

import polars as pl

from positions_pipeline.errors import DeliveryError
from positions_pipeline.redaction import redact
from positions_pipeline.sources.formats.archives import ZIP
from positions_pipeline.sources.formats.file import File
from positions_pipeline.sources.formats.grid import (
    EXCEL_DAY_ZERO,
    HEADER_SEARCH_ROWS,
    NO_SAVED_RESULT,
    Grid,
    HeaderFinder,
    best_header,
    cell_text,
    text_frame,
)
from positions_pipeline.sources.reading.numbers import is_currency_sign

# A merged cell is copied to each row that it spans, except in these columns: an amount merged over
# three rows must be counted once.
_NOT_REPEATED = ("quantity", "market_value", "weight", "accrued", "exposure")
# A longer stretch of blank rows is shortened to this.
_LONGEST_GAP = 1000
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell\s+ref=["\']([A-Z]+\d+:[A-Z]+\d+)')
# Matches a formula cell. The groups are its attributes, column, row and saved result.
_FORMULA = re.compile(
    rb'<(?:\w+:)?c\b([^>]*\br="([A-Z]+)(\d+)"[^>]*)(?<!/)>\s*<(?:\w+:)?f\b'
    rb"(?:[^>]*/>|[^>]*>[^<]*</(?:\w+:)?f>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_DAY_ZERO_ON_OLD_MACS = dt.date(1904, 1, 1)
_LITERAL = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]')


Row = tuple[dict[int, str], int]
"""A row's filled cells, and its width with the empty ones."""
Merge = tuple[int, int, int]
"""The column, first row and last row of some merged cells, counted from 0."""


@dataclass(frozen=True)
class Sheet:
    name: str
    is_hidden: bool
    rows: Callable[[], Iterator[Row]]
    merges: Callable[[], list[Merge]]
    day_zero: dt.date


def read(file: File, finder: HeaderFinder) -> Grid:
    try:
        with warnings.catch_warnings(action="ignore"):  # warnings about styles and charts
            return _Workbook(file, finder).grid()
    except (DeliveryError, MemoryError, ImportError):
        raise
    except Exception as error:  # a damaged file can make the libraries raise any exception
        problem = f"it is not a readable workbook ({redact(str(error))[:120]})."
        advice = "It is damaged, cut off or locked by a password; ask for it again."
        raise file.refuse(f"{problem} {advice}") from None


@dataclass
class _Workbook:
    file: File
    finder: HeaderFinder
    spent: int = 0
    """The cells and characters read so far. A few bytes of a workbook can expand into very many."""

    def grid(self) -> Grid:
        sheet, header_row = self._table()
        rows = dict(self._filled(sheet.rows()))
        columns = sorted({column for cells in rows.values() for column in cells})
        self.file.require_columns(len(columns))
        kept: list[int] = []
        for before, number in pairwise([header_row, *(n for n in rows if n > header_row)]):
            kept += [*range(before + 1, min(number, before + 1 + _LONGEST_GAP)), number]
        self._spend(len(kept) * len(columns))

        def laid_out(number: int) -> list[str]:
            cells = rows.get(number, {})
            return [cells.get(column, "") for column in columns]

        header = laid_out(header_row)
        once = {columns[n] for c, n in self.finder.match(header).items() if c in _NOT_REPEATED}
        for column, first, last in sheet.merges():
            if first > header_row and column not in once and column in rows.get(first, {}):
                for number in kept[bisect_right(kept, first) : bisect_right(kept, last)]:
                    self._spend(1 + len(rows[first][column]))
                    rows.get(number, {})[column] = rows[first][column]
        cells = text_frame([laid_out(number) for number in kept], len(columns))
        titles = [laid_out(number) for number in range(header_row)]
        row_numbers = pl.Series(kept, dtype=pl.Int32) + 1
        return Grid(header, cells, row_numbers, titles, day_zero=sheet.day_zero)

    def _table(self) -> tuple[Sheet, int]:
        """Returns the sheet whose header matches the most wanted columns, and the header's row."""
        found = []
        for sheet in self._candidates():
            top = dict(self._filled(islice(sheet.rows(), HEADER_SEARCH_ROWS)))
            score, index = best_header([[*cells.values()] for cells in top.values()], self.finder)
            found.append((score, bool(top), sheet, [*top, 0][index]))
        score, _, sheet, header_row = max(found, key=lambda entry: entry[:2])
        if score and len(rivals := [entry[2].name for entry in found if entry[0] == score]) > 1:
            problem = f"{' and '.join(rivals[:10])} each hold a table. Set `sheet`."
            raise self.file.refuse(problem)
        return sheet, header_row

    def _candidates(self) -> list[Sheet]:
        """Returns the sheet named by the feed's `sheet` setting, or else every visible sheet."""
        content, wanted = self.file.content, self.file.feed.sheet
        size, is_xlsx = len(content), content.startswith(ZIP)
        if is_xlsx:
            members = zipfile.ZipFile(io.BytesIO(content)).infolist()
            size = sum(m.file_size for m in members if "/media/" not in m.filename)
        self.file.require_share(size, "a workbook")
        every = of_xlsx(content) if is_xlsx else of_xls(content)
        if wanted:
            found = [sheet for sheet in every if sheet.name.casefold() == wanted.casefold()]
        else:
            found = [sheet for sheet in every if not sheet.is_hidden]
        if not found:
            start = f"`sheet` is {wanted!r}" if wanted else "no sheet is visible, so set `sheet`"
            names = ", ".join(sheet.name for sheet in every)
            raise self.file.refuse(f"{start}, and the sheets are {names}.")
        return found

    def _filled(self, rows: Iterable[Row]) -> Iterator[tuple[int, dict[int, str]]]:
        for number, (cells, width) in enumerate(rows):
            # An empty row takes as long to read as a few dozen empty cells.
            self._spend(30 + width + sum(map(len, cells.values())))
            if cells:
                yield number, cells

    def _spend(self, amount: int) -> None:
        self.spent += amount
        self.file.require_share(self.spent, "a workbook")


def of_xlsx(content: bytes) -> list[Sheet]:
    import openpyxl

    stream = io.BytesIO(content)
    book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    # A program that cannot calculate formulas may save each result as 0, and set a flag that tells
    # Excel to recalculate on opening.
    archive = zipfile.ZipFile(io.BytesIO(content))
    about = b"".join(archive.read(n) for n in archive.namelist() if n.endswith("workbook.xml"))
    unsaved = (b"", b"0") if re.search(rb'fullCalcOnLoad="(1|true)', about) else (b"",)
    found = []
    for own in book.worksheets:
        rows, merges = partial(_xlsx_rows, own, unsaved), partial(_xlsx_merges, own)
        is_hidden = own.sheet_state != "visible"
        found.append(Sheet(own.title, is_hidden, rows, merges, book.epoch.date()))
    return found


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
    """A cell's text, with its format's percent, currency or leading zeros, and never rounded."""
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
    """A format's scale, suffix and padding: "0.0%" is (100, "%", None), and "000" pads to three."""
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
        yield cells | uncalculated.get(number, {}), len(row)


def _uncalculated(sheet: Any, unsaved: tuple[bytes, ...]) -> dict[int, dict[int, str]]:
    """Marks each formula with no saved result, which openpyxl reports as empty."""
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
    return [(column - 1, first - 1, last - 1) for column, first, _, last in ranges]


def _xls_rows(sheet: Any) -> Iterator[Row]:
    for row in sheet.get_rows():
        cells = {n: _xls_cell(sheet.book, cell) for n, cell in enumerate(row) if cell.value != ""}
        yield cells, len(row)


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
    return [(column, first, end - 1) for first, end, column, _ in sheet.merged_cells]
