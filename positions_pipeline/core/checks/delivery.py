"""The checks on a delivery. They run in the fetch, so a bad file replaces nothing at any stage."""

import numpy as np
import pandas as pd

from positions_pipeline.core.checks.audit import Candidate, Finding, Verdict, check
from positions_pipeline.core.checks.volume import latest, median, row_counts
from positions_pipeline.core.columns import Groups, codes_of, rows_of, totals
from positions_pipeline.core.hashing import row_hashes
from positions_pipeline.core.results import Severity
from positions_pipeline.core.universe import Reason, sizes
from positions_pipeline.model.stages import FETCHES

# Weights of a holder that nets to less than this share of its gross are mostly rounding.
_SMALLEST_NET = 1e-3
# A price made from a value in cents wobbles this much when only the quantity changes.
_SAME_PRICE = 1e-6
# Fewer repeated rows than this can be round lots, unless they are the whole holder.
_FEWEST_REPEATS = 5
# More than the rounding of a few thousand printed weights can explain.
_VALUES_AND_WEIGHTS_APART = 0.1


@check(*FETCHES, rank=1, advice="Ask for the day's own file, and check `source` and `lag`.")
def not_stale(
    candidate: Candidate, *, max_unchanged: float = 0.98, min_securities: float = 5
) -> Verdict:
    """The delivery is dated for this day, and its prices are not an earlier day's."""
    findings = _wrong_dates(candidate)
    sample = candidate.tables.sides["prices"]
    counts = totals(sample["book"])
    is_delivered = counts.index.isin(row_counts(candidate).index)
    judged = counts.index[is_delivered & (counts >= min_securities)]

    # Below 2**24 each, so that their sum is exact as a float and in JSON.
    parts = row_hashes(sample, ["key", "price", "return"]) >> np.uint64(40)
    fingerprints = totals(sample["book"], parts)[judged]
    days, past = candidate.history("not_stale", judged)
    repeats = {
        judged[holder]: (days[day], 1.0) for day, holder in np.argwhere(past == fingerprints.values)
    }
    unchanged = _unchanged_share(candidate, min_securities)
    unchanged = unchanged[unchanged.index.isin(judged)]
    for holder, share in unchanged[unchanged > max_unchanged].items():
        repeats[holder] = (candidate.past[0].day, share)
    for holder, (day, share) in repeats.items():
        said = f"{holder} repeats {share:.0%} of the prices of {day} under a new date."
        findings.append(Finding(said, holder, share, (None, max_unchanged)))
    if unchanged.empty:
        summary = "No other date, and no earlier prices to compare with."
        return Verdict(summary, findings, remember=fingerprints)
    most, kind = unchanged.max(), candidate.feed.holder
    summary = f"No other date; at most {most:.0%} of a {kind}'s prices are unchanged."
    return Verdict(summary, findings, most, (None, max_unchanged), fingerprints)


@check(*FETCHES, rank=3, advice="Ask for a delivery that holds each row once.")
def no_duplicates(candidate: Candidate, *, max_share: float = 0.25) -> Verdict:
    """The delivery was not appended twice. Tax lots pass; a benchmark has none."""
    kept, copy = candidate.reasons == Reason.KEPT, candidate.rows["copy"].to_numpy()
    different = totals(candidate.holders, kept & (copy == 0))
    repeated = totals(candidate.holders, kept & (copy == 1))
    share = (repeated / different).fillna(0)
    if candidate.feed.holder == "benchmark":
        max_share, doubled = 0, repeated > 0
    else:
        wholly = (share == 1) & (repeated > 1)
        doubled = wholly | ((share > max_share) & (repeated >= _FEWEST_REPEATS))
    findings = [
        Finding(
            f"{holder} repeats {repeated[holder]:,.0f} of its {different[holder]:,.0f} different rows.",
            holder,
            share[holder],
            (None, max_share),
        )
        for holder in share.index[doubled]
    ]
    summary = f"{repeated.sum():,.0f} rows are repeated exactly."
    return Verdict(summary, findings, max(share, default=0), (None, max_share))


@check(*FETCHES, rank=5, advice="Check `weight_unit` and `decimal`, or ask for the whole file.")
def weights_sum(candidate: Candidate, *, tolerance: float = 0.015, max_jump: float = 3) -> Verdict:
    """Delivered weights come to 100% before scaling, and the total value has not leapt."""
    rows, holders = candidate.rows, candidate.holders
    kept, delivered = candidate.reasons == Reason.KEPT, candidate.reasons < Reason.ANOTHER_DAY
    weight, limits = rows["weight"].to_numpy(), (1 - tolerance, 1 + tolerance)
    findings, sums = [], pd.Series(dtype=float)
    if (weighed := delivered & ~np.isnan(weight)).any():
        sums = totals(holders, np.where(weighed, weight, 0))[totals(holders, weighed) > 0]
        after = totals(holders, np.where(weighed & kept, weight, 0))[sums.index]
        # What `keep` leaves may be the whole holder, in a file that also lists its parts.
        is_off = ((sums - 1).abs() > tolerance + 1e-12) & ((after - 1).abs() > tolerance)
        for holder in sums.index[is_off]:
            said = f"{holder}'s weights come to {sums[holder]:,.2%}, not 100% ± {tolerance:.1%}."
            findings.append(Finding(said, holder, sums[holder], limits))

    size = np.where(kept, sizes(rows, codes_of(holders)), 0)
    net, gross = totals(holders, size), totals(holders, np.abs(size))
    is_held = totals(holders, kept) > 0
    for holder in net.index[is_held & (net <= _SMALLEST_NET * gross)]:
        said = f"{holder} nets to {net[holder]:,.2f}, so it has no weights."
        findings.append(Finding(said, holder, net[holder], (0, None), final=True))

    has_values = totals(holders, kept & ~np.isnan(rows["market_value"].to_numpy())) > 0
    value = net[has_values & (net > 0)]
    if weighed.any() and len(value):
        weighed_holdings = rows_of(rows, kept & weighed)
        findings += _values_against_weights(weighed_holdings, candidate.feed.holder_column)
    jump = value / median(latest(candidate.history("weights_sum", value.index)[1], 1))
    for holder in jump.index[(jump > max_jump) | (jump * max_jump < 1)]:
        said = f"{holder}'s total value, {value[holder]:,.0f}, is {jump[holder]:.3g} times the last one."
        findings.append(Finding(said, holder, jump[holder], (1 / max(max_jump, 1), max_jump)))
    if sums.empty:
        summary = "No weights are delivered, and no total value has leapt."
        return Verdict(summary, findings, remember=value)
    furthest = sums[(sums - 1).abs().idxmax()]
    return Verdict(f"Delivered weights come to {furthest:.2%}.", findings, furthest, limits, value)


def _values_against_weights(rows: pd.DataFrame, holder_column: str) -> list[Finding]:
    """Weights are made from the values, so values in local currencies would pass unseen."""
    holders = Groups.by(codes_of(rows[holder_column]))
    with np.errstate(divide="ignore", invalid="ignore"):
        by_value, given = (
            rows[n].values / holders.sum(rows[n].values)[holders.of_row]
            for n in ("market_value", "weight")
        )
    apart = totals(rows[holder_column], np.abs(by_value - given)) / 2
    said = "from its delivered weights. The values are used: are they all in one currency?"
    return [
        Finding(
            f"{holder}'s market values are {points:.0%} {said}",
            holder,
            points,
            severity=Severity.WARN,
        )
        for holder, points in apart[apart > _VALUES_AND_WEIGHTS_APART].items()
    ]


def _wrong_dates(candidate: Candidate) -> list[Finding]:
    expected = candidate.day.file_date(candidate.feed)
    dates = candidate.rows["as_of"].to_numpy()
    dated = ~np.isnat(dates) & (candidate.reasons <= Reason.ANOTHER_DAY)
    right = dates == np.datetime64(expected, "s")
    if not (dated & ~right).any():
        return []
    on_time = totals(candidate.holders, dated & right)
    wrong = rows_of(candidate.rows, dated & ~right)
    newest = wrong.groupby(candidate.feed.holder_column, observed=True)["as_of"].max()
    return [
        Finding(f"{holder} is dated {date:%Y-%m-%d}, not {expected}.", holder)
        for holder, date in newest.items()
        if not on_time[holder]
    ]


def _unchanged_share(candidate: Candidate, fewest: float) -> pd.Series:
    today, before = candidate.tables.sides["prices"], candidate.previous_prices
    if before is None:
        return pd.Series(dtype=float)
    match = candidate.previous_rows
    today, before = rows_of(today, match >= 0), rows_of(before, match[match >= 0])
    same = [
        np.isclose(today[name].values, before[name].values, _SAME_PRICE, 0, equal_nan=True)
        for name in ("price", "return")
    ]
    compared = totals(today["book"])
    return (totals(today["book"], same[0] & same[1]) / compared)[compared >= fewest]
