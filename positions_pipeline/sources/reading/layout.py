"""Tells holdings from what stands around them: blank rows and footers.

Anything else that is not a whole row is an error. Only the few doubtful rows are read one by one.
"""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from positions_pipeline.core.columns import Mask, where_text
from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.feeds import IDENTIFIERS
from positions_pipeline.sources.formats.grid import Grid
from positions_pipeline.sources.reading.amounts import NUMERIC_COLUMNS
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


def blank_rows(grid: Grid) -> Mask:
    doubtful = np.arange(len(grid))
    for column in sorted(grid.columns, key=lambda c: not pa.types.is_dictionary(c.type)):
        if not len(doubtful):
            break
        cells = column if len(doubtful) == len(column) else column.take(doubtful)
        doubtful = doubtful[_is_blank(cells)]
    blank = np.zeros(len(grid), bool)
    blank[doubtful] = True
    blank[[n for n, cells in grid.ragged.items() if "".join(cells).strip()]] = False
    return blank


def footers(cells: Cells, blank: Mask) -> Mask:
    found = np.zeros(len(blank), bool)
    if not cells.grid.has_margins:
        return found
    for index in reversed(range(len(blank))):
        if blank[index]:
            continue
        if not _is_footer(cells, index, follows_blank=index > 0 and blank[index - 1]):
            break
        found[index] = True
    return found


def require_whole_rows(cells: Cells, texts: Mapping[str, pd.Categorical], body: Mask) -> None:
    header = [fold(cell) for cell in cells.grid.header]
    for name, column in texts.items():
        is_heading = where_text(column, partial(_is_headed, header[cells.columns[name]]))
        for index in np.flatnonzero(body & is_heading).tolist():
            if [fold(cell) for cell in cells.grid.row(index)] == header:
                error = cells.refuse_row(
                    index,
                    "the header is repeated: the file was appended to, or holds a second table. "
                    "Ask for one table.",
                )
                error.check = "no_duplicates"
                raise error
    for index, row in cells.grid.ragged.items():
        if body[index]:
            cause = "broken" if body[index + 1 :].any() else "cut off, broken"
            raise cells.refuse_row(
                index,
                f"it has {len(row)} cells and the header has {len(header)}: "
                f"the file is {cause} or holds a second table. Ask for it again.",
            )


def _is_footer(cells: Cells, index: int, follows_blank: bool) -> bool:
    row = cells.grid.row(index)
    filled = [position for position, cell in enumerate(row) if cell]
    first, is_ragged = row[filled[0]], index in cells.grid.ragged
    if _COUNT.fullmatch(first) or (is_ragged and TOTAL.fullmatch(first)):
        return True
    held = {ours: row[n] for ours, n in cells.columns.items() if n < len(row) and row[n]}
    if any(looks_like_number(held.get(name, "")) for name in NUMERIC_COLUMNS):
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


def _is_headed(heading: str, cell: str) -> bool:
    return fold(cell) == heading


def _is_blank(cells: pa.ChunkedArray) -> Mask:
    if pa.types.is_floating(cells.type):
        return np.asarray(cells.is_null(nan_is_null=True))
    if pa.types.is_dictionary(cells.type):
        parts = [_is_blank(chunk.dictionary)[chunk.indices.to_numpy()] for chunk in cells.chunks]
        return np.concatenate([np.zeros(0, bool), *parts])
    return np.asarray(pc.equal(pc.utf8_trim(cells, " \t\xa0\x1a"), ""))
