"""Finds the lines of a report that add other rows up, which would otherwise count twice."""

import re
from collections.abc import Mapping
from functools import reduce

import numpy as np
import pandas as pd

from positions_pipeline.core.columns import Mask, Numbers, codes_of, where_text
from positions_pipeline.model.spelling import is_cash
from positions_pipeline.settings.feeds import IDENTIFIERS
from positions_pipeline.sources.reading.cells import Cells

_TOTAL_WORD = r"(?:grand |sub-? ?)?totals?|totale|totaal|(?:gesamt|zwischen)?summe|gesamt"
TOTAL = re.compile(
    rf"(?:(?:fund|portfolio|net) )?(?:{_TOTAL_WORD})(?: (?:fund|portfolio|holdings|net assets))?:?",
    re.I,
)
_MENTIONS_TOTAL = re.compile(
    rf"(?:{_TOTAL_WORD})\b.*|.* (?:{_TOTAL_WORD}):?|net assets?( value)?|sum:?", re.I
)
_SECTION = re.compile(r"(account|portfolio|fund)( \w+)?:", re.I)
# Each row's rounding adds up, so a printed total is seldom the exact sum.
_LABELLED_TOLERANCE, _EXACT = 0.015, 1e-9

Texts = Mapping[str, pd.Categorical]
Amounts = Mapping[str, Numbers]


def total_lines(cells: Cells, texts: Texts, amounts: Amounts, body: Mask) -> Mask:
    """Lines that name no security and hold the sum of other rows, or say "Total"."""
    found = np.zeros(len(body), bool)
    if not (summed := _summed_column(amounts)):
        return found
    nameless = _naming_no_security(texts, body)
    if not nameless.any():
        return found
    values = amounts[summed]
    rows = {index: cells.grid.row(index) for index in np.flatnonzero(nameless).tolist()}
    labelled = {n for n, row in rows.items() if any(map(_MENTIONS_TOTAL.fullmatch, row))}
    says_total = {n for n, row in rows.items() if any(map(TOTAL.fullmatch, row))}
    last = int(np.flatnonzero(body)[-1])
    counted = body & ~np.isnan(values)
    counted[list(labelled & says_total)] = False
    running, count = np.cumsum(np.where(counted, values, 0)), np.cumsum(counted)
    in_totals = at_last_total = 0.0
    for index in sorted(labelled | ({last} & rows.keys())):
        own = values[index] if counted[index] else 0
        above = running[index] - own - in_totals
        sums = (above, above - at_last_total, running[-1] - own - in_totals)
        tolerance = _LABELLED_TOLERANCE if index in labelled else _EXACT
        is_sum = any(abs(values[index] - s) <= tolerance * abs(s) for s in sums)
        if index in says_total and not is_sum and not np.isnan(values[index]):
            raise cells.refuse_row(
                index,
                f"the total line says {values[index]:,.2f} and the rows come to {above:,.2f}: "
                "rows are missing, or subtotals are among them. Ask for a whole, plain table.",
            )
        if index in says_total or (is_sum and count[index] > 2):
            found[index], in_totals, at_last_total = True, in_totals + own, above
    return found


def flag_report_rows(cells: Cells, texts: Texts, amounts: Amounts, body: Mask) -> None:
    """Rows that may be headings or subtotals. They are refused, since they may be holdings."""
    if not (summed := _summed_column(amounts)):
        return
    values = amounts[summed]
    for name, column in texts.items():
        headings = where_text(column, lambda cell: bool(_SECTION.match(cell))) & np.isnan(values)
        problem = "starts another account's table. Ask for one table with an account column."
        cells.flag(headings, name, problem)
    if "quantity" in amounts:
        bare = body & np.isnan(amounts["quantity"])
    else:
        unidentified = (codes_of(texts[name]) < 0 for name in IDENTIFIERS if name in texts)
        bare = reduce(np.logical_and, unidentified, body)
    if bare.any():
        subtotals = _equal_to_neighbours(values, bare, body & ~bare)
        for column in texts.values():
            subtotals &= ~where_text(column, is_cash)
        problem = "is the sum of the rows beside it, like a subtotal."
        cells.flag(subtotals, summed, f"{problem} Exclude such rows with `drop`.")


def _summed_column(amounts: Amounts) -> str | None:
    return next((name for name in ("market_value", "weight") if name in amounts), None)


def _naming_no_security(texts: Texts, body: Mask) -> Mask:
    nameless = body.copy()
    for name in texts.keys() & {*IDENTIFIERS, "name"}:
        is_label = where_text(texts[name], lambda cell: bool(_MENTIONS_TOTAL.fullmatch(cell)))
        nameless &= is_label | (codes_of(texts[name]) < 0)
    return nameless


def _equal_to_neighbours(values: Numbers, bare: Mask, holdings: Mask) -> Mask:
    """The bare rows that equal the sum of the holdings above them, below them, or of all."""
    rows, holdings = np.flatnonzero(bare & ~np.isnan(values)), holdings & ~np.isnan(values)
    running, count = np.cumsum(np.where(holdings, values, 0)), np.cumsum(holdings)
    sums, sizes = (np.diff(x[rows], prepend=0, append=x[-1]) for x in (running, count))
    above, below, whole = (sums[:-1], sizes[:-1]), (sums[1:], sizes[1:]), (running[-1], count[-1])
    found = np.zeros(len(values), bool)
    for total, size in (above, below, whole):
        found[rows] |= np.isclose(values[rows], total, _EXACT, 0) & (size > 1)
    return found
