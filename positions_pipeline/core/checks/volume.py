"""The checks on every stage: is anything there, and about as much as usual?"""

import numpy as np
import pandas as pd

from positions_pipeline.core.checks.audit import Candidate, Finding, Verdict, check
from positions_pipeline.core.columns import Numbers, totals
from positions_pipeline.core.universe import Reason
from positions_pipeline.model.stages import Stage, feeds_of

_WINDOW, _FEWEST_WEEKDAYS = 8, 3
# Under "*", one account or a tenth of them may leave. More looks like half a file.
_SHARE_THAT_MAY_LEAVE = 0.1


@check(*Stage, rank=0, advice="Ask for the delivery again, or set `may_be_empty` on the feed.")
def not_empty(candidate: Candidate) -> Verdict:
    """There is at least one row."""
    rows, settings = len(candidate.rows), candidate.day.settings
    if rows:
        return Verdict(f"{rows:,} rows.", measured=rows, limits=(1, None))
    for name in feeds_of(candidate.stage):
        if getattr(settings, name).may_be_empty:
            return Verdict(f"No rows, which `may_be_empty` allows for {name}.", measured=0)
    if not candidate.day.required_holders(candidate.feed):
        return Verdict("No rows: no portfolio is open on this day.", measured=0)
    if len(candidate.tables.sides.get("left_out", ())):
        return Verdict("No rows: every portfolio is left out.", measured=0)
    return Verdict("", [Finding("There are no rows.")], measured=0, limits=(1, None))


@check(*Stage, rank=4, advice="Ask the vendor why the size has changed.")
def volume_band(
    candidate: Candidate,
    *,
    deviations: float = 6,
    share: float = 0.05,
    rows: float = 8,
    small_share: float = 0.3,
) -> Verdict:
    """The row count lies within that weekday's history, in total and per portfolio."""

    def band(past: Numbers) -> tuple[Numbers, Numbers]:
        middle = median(past)
        spread = deviations * median(np.abs(past - middle))
        slack = np.maximum.reduce([spread, share * middle, np.minimum(rows, small_share * middle)])
        return np.maximum(np.ceil(middle - slack), 0), np.floor(middle + slack)

    counts = row_counts(candidate)
    gone = departed(candidate, counts)
    many_left = len(gone) > max(1, _SHARE_THAT_MAY_LEAVE * (len(counts) + len(gone)))
    today = counts.reindex([*counts.index, *gone], fill_value=0) if many_left else counts
    past, by_weekday = _comparable_days(candidate, today.index)
    known = ~np.isnan(past).all(axis=0)
    if counts.empty or not known.any():
        return Verdict("No history to compare with yet.", measured=counts.sum(), remember=counts)

    today, past, by_weekday = today[known], past[:, known], by_weekday[known]
    weekdays = f"{candidate.day.date:%A}s"
    findings = []
    low, high = band(past)
    seen = today.to_numpy()
    for index in np.flatnonzero(((seen < low) | (seen > high)) & (seen > 0)):
        days = weekdays if by_weekday[index] else "recent days"
        usual = f"{days} have {low[index]:,.0f} to {high[index]:,.0f}"
        holder = today.index[index]
        said = f"{holder} has {seen[index]:,.0f} rows; {usual}."
        findings.append(Finding(said, holder, seen[index], (low[index], high[index])))

    # Like for like: a holder that is new, or was accepted alone, counts at today's size throughout.
    accepted = [decision.portfolio_id for decision in candidate.acceptances("volume_band")]
    compared = ~today.index.isin(accepted)
    filled = np.where(np.isnan(past), median(past), past)[~np.isnan(past).all(axis=1)]
    total, new = counts.sum(), counts.sum() - seen[compared].sum()
    floor, ceiling = (float(x[0] + new) for x in band(filled[:, compared].sum(axis=1)[:, None]))
    said = f"{total:,.0f} rows in all; the band is {floor:,.0f} to {ceiling:,.0f}."
    if not floor <= total <= ceiling and len(today) > 1:
        findings.append(Finding(said, None, total, (floor, ceiling)))
    return Verdict(said, findings, total, (floor, ceiling), counts)


def row_counts(candidate: Candidate) -> pd.Series:
    if not candidate.is_delivery:
        return totals(candidate.holders)
    counts = totals(candidate.holders, candidate.reasons < Reason.ANOTHER_DAY)
    return counts[counts > 0]


def departed(candidate: Candidate, counts: pd.Series) -> list[str]:
    """Accounts under "*" that the last accepted delivery had and this one lacks."""
    if candidate.stage != Stage.FETCH_POSITIONS or not candidate.past:
        return []
    day = candidate.day
    gone = set(candidate.past[0].measures.get("volume_band", {})) - set(counts.index)
    gone -= day.named_holders(candidate.feed) | day.skipped_portfolios
    return sorted(account for account in gone if day.benchmark_of(account))


def median(past: Numbers) -> Numbers:
    """Of each column's known values; NaN where it has none."""
    ordered, known = np.sort(past, axis=0), (~np.isnan(past)).sum(axis=0)
    if not len(past):
        return np.full(past.shape[1], np.nan)
    columns = np.arange(past.shape[1])
    middle: Numbers = (ordered[(known - 1) // 2, columns] + ordered[known // 2, columns]) / 2
    return middle


def latest(past: Numbers, days: int = _WINDOW) -> Numbers:
    """Each column's newest known values, the others made NaN."""
    return np.where(np.cumsum(~np.isnan(past), axis=0) <= days, past, np.nan)


def _comparable_days(candidate: Candidate, holders: pd.Index) -> tuple[Numbers, Numbers]:
    days, past = candidate.history("volume_band", holders)
    same = np.array([day.weekday() == candidate.day.date.weekday() for day in days], bool)
    weekdays = latest(np.where(same[:, None], past, np.nan))
    enough = (~np.isnan(weekdays)).sum(axis=0) >= _FEWEST_WEEKDAYS
    return np.where(enough, weekdays, latest(past)), enough
