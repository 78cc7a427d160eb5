"""Tells holdings from what stands around them: blank rows, footers and total lines.

Anything else that is not a whole row is an error. Only the few doubtful rows are read one by one.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from positions_pipeline.core.columns import Mask, Numbers, codes_of, where_text
from positions_pipeline.core.identifiers import fold, is_cash
from positions_pipeline.errors import DeliveryError
from positions_pipeline.settings import AMOUNTS, IDENTIFIERS
from positions_pipeline.sources.grid import Grid
from positions_pipeline.sources.numbers import looks_like_number

_TOTAL_WORD = r"(?:grand |sub-? ?)?totals?|totale|totaal|(?:gesamt|zwischen)?summe|gesamt"
_TOTAL = re.compile(
    rf"(?:(?:fund|portfolio|net) )?(?:{_TOTAL_WORD})(?: (?:fund|portfolio|holdings|net assets))?:?",
    re.I,
)
_MENTIONS_TOTAL = re.compile(
    rf"(?:{_TOTAL_WORD})\b.*|.* (?:{_TOTAL_WORD}):?|net assets?( value)?|sum:?", re.I
)
_COUNT = re.compile(
    r"(?:(?:record|row)s? ?count|number of \w+|total (?:records|rows)|rows|records|trailer):?", re.I
)
_REMARK = re.compile(
    r"(?:generated|exported|printed|created|page \d|end of|eof$|©|\*|#|[\w ]+:( |$))", re.I
)
_SECTION = re.compile(r"(account|portfolio|fund)( \w+)?:", re.I)
_SENTENCE_WORDS = 4
# Each row's rounding adds up, so a printed total is seldom the exact sum.
_TOTAL_TOLERANCE = 0.015

Refuse = Callable[[int, str], DeliveryError]


@dataclass(frozen=True)
class Layout:
    grid: Grid
    columns: Mapping[str, int]
    refuse: Refuse

    def blank_rows(self) -> Mask:
        doubtful = np.arange(len(self.grid))
        for column in sorted(self.grid.columns, key=lambda c: not pa.types.is_dictionary(c.type)):
            if not len(doubtful):
                break
            cells = column if len(doubtful) == len(column) else column.take(doubtful)
            doubtful = doubtful[_is_blank(cells)]
        blank = np.zeros(len(self.grid), bool)
        blank[doubtful] = True
        blank[[n for n, cells in self.grid.ragged.items() if "".join(cells).strip()]] = False
        return blank

    def footers(self, blank: Mask) -> Mask:
        found = np.zeros(len(blank), bool)
        for index in range(len(blank) - 1, -1, -1) if self.grid.has_margins else ():
            if blank[index]:
                continue
            if not self._is_footer(index, follows_blank=index > 0 and blank[index - 1]):
                break
            found[index] = True
        return found

    def require_whole_rows(self, texts: Mapping[str, pd.Categorical], body: Mask) -> None:
        header = [fold(cell) for cell in self.grid.header]
        for name, column in texts.items():
            heading = header[self.columns[name]]
            for index in np.flatnonzero(
                body & where_text(column, partial(_is_headed, heading))
            ).tolist():
                if [fold(cell) for cell in self.grid.row(index)] == header:
                    error = self.refuse(
                        index,
                        "the header is repeated: the file was appended to, or holds a second "
                        "table. Ask for one table.",
                    )
                    error.check = "no_duplicates"
                    raise error
        for index, cells in self.grid.ragged.items():
            if body[index]:
                cause = (
                    "is broken or holds a second table"
                    if body[index + 1 :].any()
                    else "is cut off, broken or holds a second table"
                )
                raise self.refuse(
                    index,
                    f"it has {len(cells)} cells and the header has {len(header)}: the file "
                    f"{cause}. "
                    "Ask for it again.",
                )

    def totals(self, texts: Mapping[str, pd.Categorical], amounts: Numbers, body: Mask) -> Mask:
        """Lines that name no security and hold the sum of other rows, or say "Total"."""
        nameless = body.copy()
        for name in texts.keys() & {*IDENTIFIERS, "name"}:
            is_label = where_text(texts[name], lambda v: bool(_MENTIONS_TOTAL.fullmatch(v)))
            nameless &= is_label | (codes_of(texts[name]) < 0)
        found = np.zeros(len(body), bool)
        if not nameless.any():
            return found
        rows = {index: self.grid.row(index) for index in np.flatnonzero(nameless).tolist()}
        labelled = {n for n, cells in rows.items() if any(map(_MENTIONS_TOTAL.fullmatch, cells))}
        last = int(np.flatnonzero(body)[-1])
        doubtful = sorted(labelled | ({last} & rows.keys()))
        counted = body & ~np.isnan(amounts)
        counted[[n for n in doubtful if n in labelled and any(map(_TOTAL.fullmatch, rows[n]))]] = (
            False
        )
        running, count = np.cumsum(np.where(counted, amounts, 0)), np.cumsum(counted)
        taken = since = 0.0
        for index in doubtful:
            own = amounts[index] if counted[index] else 0
            above = running[index] - own - taken
            sums = (above, above - since, running[-1] - own - taken)
            tolerance = _TOTAL_TOLERANCE if index in labelled else 1e-9
            is_sum = any(abs(amounts[index] - s) <= tolerance * abs(s) for s in sums)
            says_total = any(map(_TOTAL.fullmatch, rows[index]))
            if says_total and not is_sum and not np.isnan(amounts[index]):
                raise self.refuse(
                    index,
                    f"the total line says {amounts[index]:,.2f} and the rows come to {above:,.2f}: "
                    "rows are missing, or subtotals are among them. Ask for a whole, plain table.",
                )
            if says_total or (is_sum and count[index] > 2):
                found[index], taken, since = True, taken + own, above
        return found

    def doubtful_rows(
        self, texts: Mapping[str, pd.Categorical], amounts: Mapping[str, Numbers], body: Mask
    ) -> list[tuple[Mask, str, str]]:
        """Rows that may be part of a report's layout. They are refused, since they may not be."""
        name = next((n for n in ("market_value", "weight") if n in amounts), None)
        if name is None:
            return []
        values, advice = amounts[name], "Exclude such rows with `drop`."
        faults = [
            (
                where_text(cells, lambda v: bool(_SECTION.match(v))) & np.isnan(values),
                column,
                "starts another account's table. Ask for one table with an account column.",
            )
            for column, cells in texts.items()
        ]
        if "quantity" in amounts:
            bare = body & np.isnan(amounts["quantity"])
        else:
            bare = reduce(
                np.logical_and, (codes_of(texts[n]) < 0 for n in IDENTIFIERS if n in texts), body
            )
        if not bare.any():
            return faults
        rows = np.flatnonzero(bare & ~np.isnan(values))
        whole = body & ~bare & ~np.isnan(values)
        running, count = np.cumsum(np.where(whole, values, 0)), np.cumsum(whole)
        sums, sizes = (np.diff(x[rows], prepend=0, append=x[-1]) for x in (running, count))
        subtotal = np.zeros(len(body), bool)
        for total, size in (
            (sums[:-1], sizes[:-1]),
            (sums[1:], sizes[1:]),
            (running[-1], count[-1]),
        ):
            subtotal[rows] |= np.isclose(values[rows], total, 1e-9, 0) & (size > 1)
        for cells in texts.values():
            subtotal &= ~where_text(cells, is_cash)
        return [
            *faults,
            (subtotal, name, f"is the sum of the rows beside it, like a subtotal. {advice}"),
        ]

    def _is_footer(self, index: int, follows_blank: bool) -> bool:
        cells = self.grid.row(index)
        filled = [position for position, cell in enumerate(cells) if cell]
        first, is_ragged = cells[filled[0]], index in self.grid.ragged
        if _COUNT.fullmatch(first) or (is_ragged and _TOTAL.fullmatch(first)):
            return True
        held = {ours: cells[n] for ours, n in self.columns.items() if n < len(cells) and cells[n]}
        if any(looks_like_number(held.get(name, "")) for name in (*AMOUNTS, "split", "dividend")):
            return False
        if _REMARK.match(first) or not re.search(r"\w", "".join(cells)):
            return True
        is_sentence = len(first.split()) >= _SENTENCE_WORDS
        if is_ragged and index == len(self.grid) - 1 and self.grid.ends_in_mid_line:
            # A row cut off in a long name has a few words too, but no full stop.
            is_sentence = is_sentence and (len(first.split()) > 9 or cells[-1].endswith("."))
            if not (is_sentence or follows_blank):
                return False
        if len(filled) == 1:
            return " " in first or follows_blank
        stands_in_code = any(
            self.columns.get(n) == filled[0]
            for n in (*IDENTIFIERS, "as_of", "portfolio_id", "benchmark_id")
        )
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
