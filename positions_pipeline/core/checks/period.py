"""The checks on what is made from both feeds: matches, returns and sectors."""

import math

import numpy as np
import pandas as pd

from positions_pipeline.core.checks.audit import Candidate, Finding, Verdict, check
from positions_pipeline.core.checks.volume import latest, median
from positions_pipeline.core.columns import Mask, rows_of, totals, where_text
from positions_pipeline.core.contracts import UNCLASSIFIED
from positions_pipeline.core.results import Severity
from positions_pipeline.model.stages import Stage

# No ordinary holder's typical holding moves this much; returns in percent, read as fractions, do.
_IMPOSSIBLE_TYPICAL_MOVE, _FEWEST_TO_BE_TYPICAL = 0.25, 5


@check(
    Stage.JOINED,
    rank=1,
    advice="Compare the two feeds' identifiers with `positions show --unmatched`.",
)
def match_rate(candidate: Candidate, *, max_fall: float = 0.5, min_points: float = 0.05) -> Verdict:
    """The weight that is found in the benchmark has not collapsed against its own history."""
    rows = candidate.rows
    weight = np.abs(rows["portfolio_weight"].to_numpy())
    matched = where_text(rows["held_by"], lambda side: side == "both")
    rate = totals(candidate.holders, weight * matched) / totals(candidate.holders, weight)
    rate = rate[totals(candidate.holders, rows["benchmark_weight"].to_numpy()) > 0]
    usual = pd.Series(median(latest(candidate.history("match_rate", rate.index)[1])), rate.index)
    floor = usual - np.maximum(max_fall * usual, min_points)
    findings = [
        Finding(
            f"{rate[holder]:.1%} of {holder} is in its benchmark; {usual[holder]:.1%} is usual.",
            holder,
            rate[holder],
            (floor[holder], None),
        )
        for holder in rate.index[rate < floor]
    ]
    findings += [
        Finding(f"Nothing in {holder} matches its benchmark.", holder, 0, severity=Severity.WARN)
        for holder in rate.index[(rate == 0) & ~(rate < floor)]
    ]
    lowest = min(rate, default=1)
    summary = f"At least {lowest:.1%} of each portfolio is in its benchmark."
    if usual.isna().all():
        summary += " No history to compare with yet."
    return Verdict(summary, findings, lowest, remember=rate)


@check(
    Stage.ATTRIBUTION_INPUT,
    severity=Severity.WARN,
    advice="These count as 0. Map `return`, or `quantity` and `market_value`, or `price`.",
)
def priced(candidate: Candidate, *, max_weight: float = 0.001) -> Verdict:
    """Next to no weight, on either side, lacks a return."""
    index = candidate.tables.sides["benchmark_returns"]
    sides = [
        (candidate.holders, candidate.rows["portfolio_weight"], candidate.rows["return_source"]),
        (index["benchmark_id"], index["weight"], index["return_source"]),
    ]
    shares = [
        _share(holders, weight, where_text(source, "none".__eq__))
        for holders, weight, source in sides
    ]
    return _weight_without("return", pd.concat(shares), max_weight)


@check(
    Stage.ATTRIBUTION_INPUT,
    severity=Severity.WARN,
    advice="Map `sector`, or list these securities in a [securities] file.",
)
def classified(candidate: Candidate, *, max_weight: float = 0.01) -> Verdict:
    """Next to no weight, on either side, lacks a sector."""
    lacking = where_text(candidate.rows["sector"], UNCLASSIFIED.__eq__)
    ours, theirs = (
        _share(candidate.holders, candidate.rows[side], lacking)
        for side in ("portfolio_weight", "benchmark_weight")
    )
    return _weight_without("sector", np.maximum(ours, theirs), max_weight)


@check(
    Stage.ATTRIBUTION_INPUT,
    severity=Severity.WARN,
    advice="List a split in the corporate-actions file, [corporate_actions]; 1 marks a real move.",
)
def plausible_returns(candidate: Candidate, *, max_fall: float = 0.3) -> Verdict:
    """No price move looks like an unadjusted split, and no feed gives percents as fractions."""
    sides = candidate.tables.sides
    names = {"portfolio_id": "holder", "benchmark_id": "holder", "portfolio_return": "return"}
    ours = candidate.rows[["portfolio_id", "security_id", "portfolio_return", "return_source"]]
    splits = sides["actions"].dropna(subset="split").set_index("security_id")["split"].to_dict()
    findings = {}
    for side in (ours.rename(columns=names), sides["benchmark_returns"].rename(columns=names)):
        growth = side["return"].to_numpy() + 1
        large = (growth < 1 - max_fall) | (growth * (1 - max_fall) > 1)
        large &= where_text(side["return_source"], "price".__eq__)
        moves = rows_of(side[["holder", "security_id", "return"]], large)
        for holder, security, move in moves.drop_duplicates("security_id").itertuples(index=False):
            if (split := splits.get(security)) != 1:
                label = _known_as(security, candidate.rows)
                findings[security] = _large_move(holder, label, move, split)
        findings |= {finding.text: finding for finding in _percents_as_fractions(side)}
    summary = "No unexplained move is that large."
    return Verdict(summary, list(findings.values()), len(findings), (None, 0))


def _large_move(holder: str, security: str, move: float, split: float | None) -> Finding:
    said = f"{security} in {holder} moved {move:+.1%}"
    if split and move > -1 and abs(math.log((1 + move) / split)) < abs(math.log(1 + move)):
        advice = "Check its date and direction in the corporate-actions file."
        return Finding(
            f"{said} after a split of {split:g} that its prices do not show. {advice}",
            holder,
            move,
            severity=Severity.BLOCK,
        )
    return Finding(f"{said}, as an unadjusted split would.", holder, move)


def _percents_as_fractions(side: pd.DataFrame) -> list[Finding]:
    own = where_text(side["return_source"], "feed".__eq__)
    given = totals(side["holder"], own)
    is_huge = np.abs(side["return"].to_numpy()) > _IMPOSSIBLE_TYPICAL_MOVE
    huge = totals(side["holder"], own & is_huge)
    said = f"exceed {_IMPOSSIBLE_TYPICAL_MOVE:.0%}; if they are percents, set `return_unit`."
    return [
        Finding(f"Half or more of {holder}'s returns {said}", holder, severity=Severity.BLOCK)
        for holder in given.index[(given >= _FEWEST_TO_BE_TYPICAL) & (huge >= given / 2)]
    ]


def _known_as(security: str, rows: pd.DataFrame) -> str:
    ticker = next(iter(rows["ticker"][rows["security_id"] == security].dropna()), security)
    return security if ticker == security else f"{ticker} ({security})"


def _share(holders: pd.Series, weight: pd.Series, lacking: Mask) -> pd.Series:
    return totals(holders, np.abs(weight.to_numpy()) * lacking)


def _weight_without(what: str, shares: pd.Series, limit: float) -> Verdict:
    findings = [
        Finding(f"{share:.2%} of {holder} has no {what}.", holder, share, (None, limit))
        for holder, share in shares[shares > limit].items()
    ]
    most = max(shares, default=0)
    return Verdict(f"At most {most:.2%} of a holder has no {what}.", findings, most, (None, limit))
