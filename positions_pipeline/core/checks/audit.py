"""Declares checks and runs them on a candidate, with its history and what was accepted."""

import datetime as dt
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from positions_pipeline.core import universe
from positions_pipeline.core.columns import Codes, Numbers, codes_of, matching_rows, stack
from positions_pipeline.core.results import IF_REAL, CheckResult, Profile, Severity
from positions_pipeline.core.tables import Tables
from positions_pipeline.errors import UsageError
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Decision, Origins, Ruling
from positions_pipeline.model.stages import FETCHES, Stage, feeds_of
from positions_pipeline.settings import Settings
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.section import EVERY_OTHER

_FINDINGS_SHOWN = 5


@dataclass(frozen=True)
class Candidate:
    """A stage's output before it is published."""

    stage: Stage
    day: Day
    tables: Tables
    origins: Origins
    past: Sequence[Profile]
    """Accepted days before this one, newest first."""
    previous_prices: pd.DataFrame | None = None
    """For a delivery, the price sample of the newest of those days."""

    @property
    def rows(self) -> pd.DataFrame:
        return self.tables.rows

    @property
    def is_delivery(self) -> bool:
        return self.stage in FETCHES

    @property
    def feed(self) -> Feed:
        return self.day.feed(self.stage) if self.is_delivery else self.day.settings.positions

    @property
    def holders(self) -> pd.Series:
        return self.rows[self.feed.holder_column]

    @cached_property
    def reasons(self) -> Codes:
        return universe.reasons(self.rows, self.day, self.feed)

    @cached_property
    def previous_rows(self) -> Codes:
        """For each row of today's price sample, its row in `previous_prices`, or ABSENT."""
        today = self.tables.sides["prices"]
        both = stack([today, self.previous_prices])
        keys = pd.factorize(both["key"].values)[0]
        return matching_rows(len(today), codes_of(both["book"]), keys)

    def acceptances(self, check: str) -> list[Decision]:
        """Those of this day, and of the day that opens its period."""
        days = filter(None, (self.day.date, self.day.opening))
        return [
            decision
            for day in days
            for decision in self.day.decisions.on(day)
            if decision.kind == Ruling.ACCEPT
            and decision.check_name == check
            and decision.covers(self.origins)
        ]

    def history(self, check: str, holders: Iterable[str]) -> tuple[list[dt.date], Numbers]:
        """Past days, newest first, and their measures by holder; NaN before a restart."""
        holders = list(holders)
        days, rows, restarted = [], [], np.zeros(len(holders), bool)
        for profile in self.past:
            if measures := profile.measures.get(check):
                days.append(profile.day)
                row = np.array([measures.get(holder, np.nan) for holder in holders], float)
                rows.append(np.where(restarted, np.nan, row))
            restarts = profile.restarts.get(check, [])
            if EVERY_OTHER in restarts:
                break
            if restarts:
                restarted = restarted | np.isin(holders, restarts)
        return days, np.array(rows, float).reshape(len(days), len(holders))


@dataclass(frozen=True)
class Finding:
    text: str
    holder: str | None = None
    measured: float | None = None
    limits: tuple[float | None, float | None] = (None, None)
    severity: Severity | None = None
    """Overrides the check's own, and its advice with it."""
    final: bool = False
    """No output can be made from this, so it blocks whatever is configured or accepted."""


@dataclass(frozen=True)
class Verdict:
    """A check passes when it has no findings; `summary` is what it says then."""

    summary: str
    findings: Sequence[Finding] = ()
    measured: float | None = None
    limits: tuple[float | None, float | None] = (None, None)
    remember: pd.Series | None = None
    """By holder, what later days' `history` returns."""


@dataclass(frozen=True)
class Check:
    evaluate: Callable[..., Verdict]
    stages: Sequence[Stage]
    severity: Severity
    rank: int
    advice: str
    limits: Mapping[str, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.evaluate.__name__

    @property
    def description(self) -> str:
        return inspect.getdoc(self.evaluate) or ""


CHECKS: dict[str, Check] = {}


def check(
    *stages: Stage, severity: Severity = Severity.BLOCK, rank: int = 9, advice: str = ""
) -> Callable[[Callable[..., Verdict]], Callable[..., Verdict]]:
    """Declare a check. Its keyword arguments become the keys of `[checks.NAME]`.

    Where several fail, the lowest `rank` is named as the cause: a doubled file is also out of band.
    """

    def declare(evaluate: Callable[..., Verdict]) -> Callable[..., Verdict]:
        limits = evaluate.__kwdefaults__ or {}
        CHECKS[evaluate.__name__] = Check(evaluate, stages, severity, rank, advice, limits)
        return evaluate

    return declare


def checks_on(stage: Stage) -> list[Check]:
    return sorted((c for c in CHECKS.values() if stage in c.stages), key=lambda c: c.rank)


def severity_of(declared: Check, settings: Settings) -> Severity:
    return Severity(str(settings.checks.get(declared.name, {}).get("severity", declared.severity)))


def validate_limits(configured: Mapping[str, Mapping[str, float | str]]) -> None:
    for name, keys in configured.items():
        if name not in CHECKS:
            raise UsageError(f"checks.{name}: unknown key; the checks are {', '.join(CHECKS)}")
        for key, value in keys.items():
            if key == "severity":
                if value not in list(Severity):
                    raise UsageError(f'checks.{name}.severity: write "block" or "warn"')
            elif key not in CHECKS[name].limits:
                known = ", ".join(["severity", *CHECKS[name].limits])
                raise UsageError(f"checks.{name}.{key}: unknown key; this check has {known}")
            elif isinstance(value, str) or not value >= 0:
                raise UsageError(f"checks.{name}.{key}: write a number, 0 or more")


def audit(candidate: Candidate) -> tuple[list[CheckResult], Profile]:
    results, measures, restarts = [], {}, {}
    for declared in checks_on(candidate.stage):
        configured = candidate.day.settings.checks.get(declared.name, {})
        limits = {key: value for key, value in configured.items() if key != "severity"}
        verdict = declared.evaluate(candidate, **limits)
        accepted = candidate.acceptances(declared.name)
        results.append(_judge(declared, verdict, accepted, candidate))
        if verdict.remember is not None:
            measures[declared.name] = verdict.remember.dropna().to_dict()
        if accepted:
            restarts[declared.name] = [d.portfolio_id or EVERY_OTHER for d in accepted]
    return results, Profile(candidate.day.date, measures, restarts)


def _judge(
    declared: Check, verdict: Verdict, accepted: list[Decision], candidate: Candidate
) -> CheckResult:
    default = severity_of(declared, candidate.day.settings)
    feed = " and ".join(feeds_of(candidate.stage))
    waived = {decision.portfolio_id for decision in accepted}
    standing = [f for f in verdict.findings if f.final or not waived & {None, f.holder}]
    if not standing:
        message = verdict.summary
        if verdict.findings:
            by = accepted[-1]
            message = f"Accepted by {by.decided_by} ({by.reason}): {_list(verdict.findings)}"
        figures = (verdict.measured, *verdict.limits)
        return CheckResult(
            declared.name, True, default, message, feed, *figures, bool(verdict.findings)
        )

    blocking = [f for f in standing if f.final or (f.severity or default) == Severity.BLOCK]
    shown = blocking or standing
    worst = shown[0]
    source = verdict if worst.measured is None else worst
    figures = (source.measured, *source.limits)
    next_step = "" if worst.severity else declared.advice
    if blocking and not any(finding.final for finding in blocking):
        command = f'positions accept {candidate.day} {declared.name} --reason "..."'
        next_step = f"{next_step} {IF_REAL} {command}".strip()
    severity = Severity.BLOCK if blocking else Severity.WARN
    return CheckResult(
        declared.name, False, severity, _list(shown), feed, *figures, False, next_step
    )


def _list(findings: Sequence[Finding]) -> str:
    more = len(findings) - _FINDINGS_SHOWN
    shown = " ".join(finding.text for finding in findings[:_FINDINGS_SHOWN])
    return f"{shown} And {more} more." if more > 0 else shown
