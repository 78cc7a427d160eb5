"""The one rule for every figure that is missing or can be read in two ways.

A doubt has a stake: how far the return would move under the other reading. A portfolio or benchmark
whose stakes add up to more than `max_doubt_bp` is refused. A smaller doubt is a warning from 1 bp.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from positions_pipeline.model.findings import Finding, Severity

Whose = tuple[str | None, str | None]
"""A portfolio or a benchmark. The two may have the same name."""
SMALLEST_STAKE_BP = 1


def whose(doubt: Finding) -> Whose:
    return doubt.portfolio, doubt.benchmark


def over_the_limit(doubts: Iterable[Finding], max_doubt_bp: float) -> set[Whose]:
    """The portfolios and benchmarks that have too much at stake."""
    totals: dict[Whose, float] = defaultdict(float)
    for doubt in doubts:
        totals[whose(doubt)] += doubt.stake_bp or 0
    return {entity for entity, total in totals.items() if total > max_doubt_bp}


def unsettled(doubts: Sequence[Finding], proved: Collection[Whose]) -> list[Finding]:
    """Each doubt once, without those of a portfolio or benchmark that evidence has proved."""
    # Both closes of a period may raise the same doubt.
    once = {
        (whose(doubt), doubt.security, doubt.check, doubt.advice): doubt
        for doubt in sorted(doubts, key=lambda doubt: doubt.stake_bp or 0)
    }
    return [doubt for doubt in reversed(once.values()) if whose(doubt) not in proved]


def weighed(doubt: Finding, refused: Collection[Whose], max_doubt_bp: float) -> Finding | None:
    """The doubt with its severity and its stake in words, or None if it is too small to tell."""
    at_stake = doubt.stake_bp or 0
    severity = doubt.severity or (Severity.BLOCK if whose(doubt) in refused else Severity.WARN)
    if severity == Severity.WARN and at_stake < SMALLEST_STAKE_BP:
        return None
    said = f"{doubt.text} At stake: {at_stake:,.{0 if at_stake >= 100 else 1}f} bp."
    return replace(doubt, text=said, severity=severity, value=at_stake, limits=(None, max_doubt_bp))
