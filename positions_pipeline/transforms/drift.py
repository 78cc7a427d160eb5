"""The returns of the blends' parts since their last reset, by which the blends have drifted.

They are worked out again from each day's close, and not taken from its published period. A period
that is refused for one portfolio's sake would otherwise hold up the rest of the month.
"""

import datetime as dt
import math

from positions_pipeline.errors import Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.wording import command
from positions_pipeline.transforms.attribution import benchmark_returns
from positions_pipeline.transforms.blends import PartReturns, days_of_drift
from positions_pipeline.transforms.joined import benchmarks_of
from positions_pipeline.transforms.period import Closes, Period
from positions_pipeline.transforms.returns import ReferenceRows, returns_between


def drift_of_blends(
    period: Period, closes: Closes, references: ReferenceRows, day: Day
) -> tuple[PartReturns, list[Finding]]:
    """The parts' returns on each earlier day, and a finding for each blend that lacks one."""
    returns: dict[dt.date, dict[str, float]] = {}
    findings, blends = [], day.settings.blends
    used = set(benchmarks_of(period.today.holdings, day)["benchmark_id"]) if blends else set()
    used |= {benchmark for benchmark, _ in day.composite_benchmarks}
    for name in sorted(used & blends.keys()):
        for earlier in days_of_drift(blends[name], day):
            if earlier.date not in returns:
                returns[earlier.date] = _returns_on(earlier, closes, references)
            if lacking := blends[name].weights.keys() - returns[earlier.date].keys():
                findings.append(_unknown(name, min(lacking), earlier, closes))
                break
    return returns, findings


def _returns_on(day: Day, closes: Closes, references: ReferenceRows) -> dict[str, float]:
    today = closes.benchmarks_on(day.date)
    opening = closes.benchmarks_on(day.opening) if day.opening else None
    if today is None or (day.opening and opening is None):
        return {}
    returns = returns_between(today, opening, references, day)
    closed = set(returns.period.today.members["benchmark_id"].unique())
    found = benchmark_returns(returns, day)
    return {name: value for name, value in found.items() if name in closed and math.isfinite(value)}


def _unknown(blend: str, part: str, day: Day, closes: Closes) -> Finding:
    look = command("status", day.last_close, "--to", day)
    lacks_its_opening = day.opening and closes.benchmarks_on(day.opening) is None
    return Finding(
        f"{blend} drifts with {part}'s return on {day}, which is unknown.",
        benchmark=blend,
        advice=f"Publish or skip that day and the one before: {look}",
        outcome=Outcome.WAITING,
        waits_for=day.opening if lacks_its_opening else day.date,
    )
