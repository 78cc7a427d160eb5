"""The firm's terms on a trading day: the settings that decide a reported figure but no stored row.

They are stored with the day, so that a lock and `--as-of` cover them.
"""

import datetime as dt
import json
from calendar import SATURDAY
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

from positions_pipeline.model.calendar import ONE_DAY, Calendar, month_end
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import RECONCILES
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings import Settings
from positions_pipeline.settings.sections import EVERY_OTHER, CheckSettings, Composite

TERMS, HISTORY = "terms", "history"
"""The names of the side tables of `attribution_input` that hold the terms and the past returns."""
Row = tuple[str, str, str]
"""Whose term it is, the term's name, and its value."""
FormerMandate = tuple[dt.date, str]
"""The last day of an earlier mandate, and its benchmark."""


@dataclass(frozen=True)
class Membership:
    """A composite on one day."""

    benchmark: str
    blend: str | None
    whole_months: bool
    members: list[str]
    # A member may have no return on its first day and on its last. These two are not compared, so
    # that giving a member its `to` date does not outdate the day of that date.
    joining: list[str] = field(compare=False)
    leaving: list[str] = field(compare=False)


@dataclass(frozen=True)
class Terms:
    composites: Mapping[str, Membership]
    fees_bp: Mapping[str, float]
    """The `fee_bp` of each portfolio whose fee differs from that of "*", and the fee of "*"."""
    limits_bp: Mapping[str, float]
    """The limits that are set under `[checks.reconciles]`."""
    holds_history: bool
    """True on the one day that `[history]` is stored with: the first day that has a return."""
    former_benchmarks: Mapping[str, list[FormerMandate]]
    """With `[history]`, each portfolio's earlier mandates, oldest first."""

    def benchmark_in(self, month: dt.date, portfolio: str, current: str) -> str | None:
        """Returns the benchmark of a month of history, or None if it changed within that month."""
        for ended, benchmark in self.former_benchmarks.get(portfolio, ()):
            if ended >= month.replace(day=1):
                rest = (month - n * ONE_DAY for n in range((month - ended).days))
                return benchmark if all(date.weekday() >= SATURDAY for date in rest) else None
        return current

    def fee_bp(self, portfolio: str) -> float:
        return self.fees_bp.get(portfolio, self.fees_bp.get(EVERY_OTHER, 0))

    def rows(self) -> list[Row]:
        rows = [(name, "fee_bp", str(fee)) for name, fee in self.fees_bp.items()]
        rows += [(key, "limit", str(limit)) for key, limit in self.limits_bp.items()]
        if self.holds_history:
            rows.append((HISTORY, "stored", "true"))
        for name, mandates in self.former_benchmarks.items():
            rows += [(name, "former", f"{ended} {benchmark}") for ended, benchmark in mandates]
        for name, composite in self.composites.items():
            values = {
                "benchmark": [composite.benchmark],
                "blend": [composite.blend] if composite.blend else [],
                "whole_months": ["true"] if composite.whole_months else [],
                "member": composite.members,
                "joining": composite.joining,
                "leaving": composite.leaving,
            }
            rows += [(name, term, value) for term, own in values.items() for value in own]
        return sorted(rows)

    @classmethod
    def from_rows(cls, rows: Iterable[Row]) -> Self:
        values: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name, term, value in rows:
            values[term][name].append(value)
        composites = {
            name: Membership(
                benchmark,
                next(iter(values["blend"][name]), None),
                name in values["whole_months"],
                *(values[term][name] for term in ("member", "joining", "leaving")),
            )
            for name, (benchmark,) in values["benchmark"].items()
        }
        return cls(
            composites,
            {name: float(fee) for name, (fee,) in values["fee_bp"].items()},
            {key: float(limit) for key, (limit,) in values["limit"].items()},
            HISTORY in values["stored"],
            {name: list(map(_read_mandate, own)) for name, own in values["former"].items()},
        )


def terms_in_force(day: Day) -> Terms:
    settings = day.settings
    fees = {
        name: mandate.fee_bp
        for name in settings.portfolios
        if (mandate := settings.mandate(name, day.date))
    }
    usual = fees.pop(EVERY_OTHER, 0)
    limits = settings.checks.get(RECONCILES, CheckSettings()).limits
    earlier = map(day.on, day.calendar.between(last=day.date - ONE_DAY))
    has_returns = (Stage.ATTRIBUTION_INPUT in each.expected_stages for each in earlier)
    holds_history = bool(settings.history) and not any(has_returns)
    former = {name: _former_mandates(name, day) for name in settings.portfolios if holds_history}
    return Terms(
        {name: _membership(each, day) for name, each in settings.composites.items()},
        {name: fee for name, fee in fees.items() if fee != usual}
        | ({EVERY_OTHER: usual} if usual else {}),
        {key: float(str(limit)) for key, limit in limits.items() if key.endswith("_bp")},
        holds_history,
        {name: mandates for name, mandates in former.items() if mandates},
    )


def changed_for(then: Terms, now: Terms) -> list[str]:
    """Returns the names whose figures a day built under `then` would change under `now`.

    "*" stands for all. A composite that was added or removed is not named, as a portfolio is not.
    Nor do new limits name anyone: a day is judged by the limits that it was built under.
    """
    if then.holds_history != now.holds_history:
        return [EVERY_OTHER]
    composites = then.composites.keys() & now.composites.keys()
    names = {name for name in composites if then.composites[name] != now.composites[name]}
    names |= {p for p in {*then.fees_bp, *now.fees_bp} if then.fee_bp(p) != now.fee_bp(p)}
    former = then.former_benchmarks, now.former_benchmarks
    names |= {p for p in {*former[0], *former[1]} if former[0].get(p) != former[1].get(p)}
    return sorted(names)


def blend_of(settings: Settings, benchmark: str | None) -> str | None:
    """Returns a blend's weights and rebalancing as they are stored. None if it is no blend."""
    blend = settings.blends.get(benchmark or "")
    return json.dumps([sorted(blend.weights.items()), blend.rebalance]) if blend else None


def parts_in(blend: str | None) -> list[str]:
    return [part for part, _ in json.loads(blend)[0]] if blend else []


def misfit(name: str, history_ends: dt.date, first: dt.date, calendar: Calendar) -> str | None:
    """Says why a history does not meet the returns that begin on `first`, or None if it does."""
    closed = calendar.last_open(first - ONE_DAY)
    if calendar.last_open(history_ends) == closed:
        return None
    fault = "an overlap" if history_ends > closed else "a gap"
    return (
        f"[history] has {fault} for {name}: its last month ends on {history_ends}, and its daily "
        f"returns start from the close of {closed}. Make the two meet at a month's end."
    )


def _read_mandate(stored: str) -> FormerMandate:
    ended, _, benchmark = stored.partition(" ")
    return dt.date.fromisoformat(ended), benchmark


def _former_mandates(portfolio: str, day: Day) -> list[FormerMandate]:
    """Returns the last day of each benchmark that the portfolio has had before, oldest first."""
    mandates = sorted(day.settings.portfolios[portfolio], key=lambda each: each.last)
    return [
        (earlier.last, earlier.benchmark)
        for earlier, later in pairwise(mandates)
        if earlier.last < day.date and earlier.benchmark != later.benchmark
    ]


def _membership(composite: Composite, day: Day) -> Membership:
    settings, calendar = day.settings, day.calendar

    def members_on(date: dt.date) -> set[str]:
        return {each for each in composite.members_on(date) if settings.benchmark_of(each, date)}

    members = members_on(day.date)
    if composite.whole_months:
        first = day.date.replace(day=1)
        month = [date for date in calendar.days if first <= date <= month_end(first)]
        members = members.intersection(*map(members_on, month))
        # An account that opens on the month's first trading day has no return for all of that day.
        members = {m for m in members if settings.benchmark_of(m, calendar.shift(month[0], -1))}
    return Membership(
        composite.benchmark,
        blend_of(settings, composite.benchmark),
        composite.whole_months,
        sorted(members),
        sorted(members - members_on(day.last_close)),
        sorted(members - members_on(calendar.shift(day.date, 1))),
    )
