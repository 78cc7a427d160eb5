"""Decides whether a doubt (a figure that is missing or ambiguous) blocks publication or warns.

A doubt's stake is how far the return would move if the other interpretation were right. A portfolio
or benchmark is refused if its stakes add up to more than `max_doubt_bp`. Otherwise each doubt of at
least 1 bp is a warning.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from positions_pipeline.model.findings import Finding, Severity

Whose = tuple[str | None, str | None]
"""Identifies a portfolio as (name, None) or a benchmark as (None, name), as names may coincide."""
SMALLEST_STAKE_BP = 1


def whose(doubt: Finding) -> Whose:
    return doubt.portfolio, doubt.benchmark


def over_the_limit(doubts: Iterable[Finding], max_doubt_bp: float) -> set[Whose]:
    """Returns the portfolios and benchmarks whose uncertain figures (`doubts`) could together move
    their return by more than `max_doubt_bp`.
    """
    totals: dict[Whose, float] = defaultdict(float)
    for doubt in doubts:
        totals[whose(doubt)] += doubt.stake_bp or 0
    return {entity for entity, total in totals.items() if total > max_doubt_bp}


def unsettled(doubts: Sequence[Finding], proved: Collection[Whose]) -> list[Finding]:
    """Returns the doubts that are still open, with duplicates removed.

    `proved` lists the portfolios and benchmarks that agree with their official returns. Doubts
    about those are dropped.
    """
    # Both closes of a period may raise the same doubt.
    once = {
        (whose(doubt), doubt.security, doubt.check, doubt.advice): doubt
        for doubt in sorted(doubts, key=lambda doubt: doubt.stake_bp or 0)
    }
    return [doubt for doubt in reversed(once.values()) if whose(doubt) not in proved]


def weighed(doubt: Finding, refused: Collection[Whose], max_doubt_bp: float) -> Finding | None:
    """Returns a finding about an uncertain figure, with its severity set and its possible effect on
    the return added to its text. Returns None for a warning whose effect is under 1 bp.
    """
    at_stake = doubt.stake_bp or 0
    severity = doubt.severity or (Severity.BLOCK if whose(doubt) in refused else Severity.WARN)
    if severity == Severity.WARN and at_stake < SMALLEST_STAKE_BP:
        return None
    said = f"{doubt.text} At stake: {at_stake:,.{0 if at_stake >= 100 else 1}f} bp."
    return replace(doubt, text=said, severity=severity, value=at_stake, limits=(None, max_doubt_bp))
