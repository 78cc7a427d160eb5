"""Finds the lines of a report that add other rows up, which would otherwise count twice."""

import re
from collections.abc import Mapping

import polars as pl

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
# Each row's rounding adds up, so a printed total is seldom the exact sum.
_LABELLED_TOLERANCE, _EXACT = 0.015, 1e-9


def total_lines(cells: Cells, typed: Mapping[str, pl.Series], aside: set[int]) -> set[int]:
    """Lines that name no security and hold the sum of other rows, or say "Total"."""
    summed = next((name for name in ("market_value", "weight") if name in typed), None)
    if not summed or not cells.feed.has_holders:
        return set()
    nameless = pl.Series([True])
    for name in typed.keys() & {*IDENTIFIERS, "name"}:
        labels = [v for v in typed[name].unique() if v and _MENTIONS_TOTAL.fullmatch(v)]
        nameless = (typed[name].is_null() | typed[name].is_in(labels)) & nameless
        if not nameless.any():
            return set()
    rows = {n: cells.grid.row(n) for n in nameless.arg_true() if n not in aside}
    labelled = {n for n, row in rows.items() if any(map(_MENTIONS_TOTAL.fullmatch, row))}
    says_total = {n for n, row in rows.items() if any(map(TOTAL.fullmatch, row))}
    last = next((n for n in reversed(range(len(nameless))) if n not in aside), -1)
    values = typed[summed]
    counted = values.clone().scatter(sorted(says_total), None) if says_total else values
    running, count = counted.fill_null(0).cum_sum(), counted.is_not_null().cum_sum()
    has_fault = any(fault.column == summed for fault in cells.faults)
    found, in_totals, at_last_total = set(), 0.0, 0.0
    for index in sorted(labelled | ({last} & rows.keys())):
        own, value = counted[index] or 0, values[index]
        above = running[index] - own - in_totals
        sums = (above, above - at_last_total, running[-1] - own - in_totals)
        tolerance = _LABELLED_TOLERANCE if index in labelled else _EXACT
        is_sum = value is not None and any(abs(value - s) <= tolerance * abs(s) for s in sums)
        if index in says_total and not is_sum and value is not None and not has_fault:
            raise cells.refuse_row(
                index,
                f"the total line says {value:,.2f} and the rows come to {above:,.2f}: "
                "rows are missing, or subtotals are among them. Ask for a whole, plain table.",
            )
        if index in says_total or (is_sum and count[index] > 2):
            found.add(index)
            in_totals, at_last_total = in_totals + own, above
    return found
