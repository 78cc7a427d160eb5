"""Tells holdings from what stands around them: blank rows and footers.

Anything else that is not a whole row is an error. Only the few doubtful rows are read one by one.
"""

import re
from collections.abc import Mapping

import polars as pl

from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.settings.feeds import IDENTIFIERS, NUMBER_COLUMNS
from positions_pipeline.sources.formats.grid import Grid
from positions_pipeline.sources.reading.cells import Cells
from positions_pipeline.sources.reading.numbers import looks_like_number
from positions_pipeline.sources.reading.totals import TOTAL

_COUNT = re.compile(
    r"(?:(?:record|row)s? ?count|number of \w+|total (?:records|rows)|rows|records|trailer):?", re.I
)
_REMARK = re.compile(
    r"(?:generated|exported|printed|created|page \d|end of|eof$|©|\*|#|[\w ]+:( |$))", re.I
)
_SENTENCE_WORDS, _LONG_SENTENCE_WORDS = 4, 10
# No holding has a sentence in one of these.
_CODE_COLUMNS = (*IDENTIFIERS, "as_of", "portfolio_id", "benchmark_id")


def blank_rows(grid: Grid) -> set[int]:
    doubtful = None
    for column in sorted(grid.cells, key=lambda column: column.dtype != pl.Float64):
        cells = column if doubtful is None else column.gather(doubtful)
        if cells.dtype != pl.Float64:
            cells = cells.cast(pl.String).str.strip_chars(" \t\xa0\x1a").replace("", None)
        doubtful = (
            cells.is_null().arg_true() if doubtful is None else doubtful.filter(cells.is_null())
        )
        if doubtful.is_empty():
            break
    return set() if doubtful is None else set(doubtful) - grid.ragged.keys()


def footers(cells: Cells, blank: set[int]) -> set[int]:
    found: set[int] = set()
    for index in reversed(range(len(cells.grid) if cells.grid.has_margins else 0)):
        if index in blank:
            continue
        if not _is_footer(cells, index, follows_blank=index - 1 in blank):
            break
        found.add(index)
    return found


def require_whole_rows(cells: Cells, texts: Mapping[str, pl.Series], aside: set[int]) -> None:
    header = [fold(cell) for cell in cells.grid.header]
    for name, column in list(texts.items())[:1]:
        for index in (column == tidy(cells.grid.header[cells.columns[name]])).arg_true():
            if [fold(cell) for cell in cells.grid.row(index)] == header:
                error = cells.refuse_row(
                    index,
                    "the header is repeated: the file was appended to, or holds a second table. "
                    "Ask for one table.",
                )
                error.check = "no_duplicates"
                raise error
    for index in sorted(cells.grid.ragged.keys() - aside):
        raise cells.refuse_ragged(index)


def _is_footer(cells: Cells, index: int, follows_blank: bool) -> bool:
    row = cells.grid.row(index)
    filled = [position for position, cell in enumerate(row) if cell]
    first, is_ragged = row[filled[0]], index in cells.grid.ragged
    if _COUNT.fullmatch(first) or (is_ragged and TOTAL.fullmatch(first)):
        return True
    held = {ours: row[n] for ours, n in cells.columns.items() if n < len(row) and row[n]}
    if any(looks_like_number(held.get(name, "")) for name in NUMBER_COLUMNS):
        return False
    if _REMARK.match(first) or not re.search(r"\w", "".join(row)):
        return True
    is_sentence = len(first.split()) >= _SENTENCE_WORDS
    if is_ragged and index == len(cells.grid) - 1 and cells.grid.ends_in_mid_line:
        # A row cut off in a long name has a few words too, but no full stop.
        is_long = len(first.split()) >= _LONG_SENTENCE_WORDS
        is_sentence = is_sentence and (is_long or row[-1].endswith("."))
        if not (is_sentence or follows_blank):
            return False
    if len(filled) == 1:
        return " " in first or follows_blank
    stands_in_code = any(cells.columns.get(name) == filled[0] for name in _CODE_COLUMNS)
    names_security = any(" " not in held.get(name, " ") for name in IDENTIFIERS)
    return is_sentence and (stands_in_code or (is_ragged and not names_security))
