"""Findings: the problems that checks and transforms detect. `wording` turns them into messages."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from pydantic import AliasChoices, Field

from positions_pipeline.errors import Outcome
from positions_pipeline.model.stages import Stage

ARRIVED, LOCKED, RECONCILES = "arrived", "locked", "reconciles"
BASIS_POINT = 1e-4
Limits = tuple[float | None, float | None]


class Severity(StrEnum):
    BLOCK = "block"
    WARN = "warn"


@dataclass(frozen=True)
class Finding:
    text: str
    portfolio: str | None = None
    benchmark: str | None = None
    security: str | None = None
    value: float | None = None
    limits: Limits = (None, None)
    check: str | None = None
    """The check that found the problem. None if it arose before the checks, as a bad cell does."""
    feed: str | None = None
    severity: Severity | None = None
    """Whether the finding blocks or warns. None means the severity configured for the check."""
    advice: str | None = None
    """What the user should do about the finding. None means the check's default advice."""
    is_final: bool = False
    """True if no correct table can be built. No setting or `positions accept` overrides this."""
    outcome: Outcome = Outcome.BLOCKED
    """How the attempt ends if this finding stops it."""
    waits_for: dt.date | None = None
    """If the finding makes the attempt wait, the day whose input is awaited."""
    stake_bp: float | None = None
    """For a doubt, how far its missing or ambiguous figure could move the return."""
    key: str | None = None
    """Identifies this finding on this exact data. `positions accept` records the keys it covers."""

    @property
    def entity(self) -> str | None:
        return self.portfolio or self.benchmark

    @property
    def blocks(self) -> bool:
        return self.is_final or self.severity == Severity.BLOCK

    @property
    def is_fault(self) -> bool:
        """True for an error in building the table, such as a bad cell, which always blocks."""
        return self.severity is None and self.stake_bp is None


def stake(weight: float, move: float) -> float:
    """Returns the effect on the total return, in basis points, of one holding's price `move`."""
    return abs(weight * move) / BASIS_POINT


def about(column: str, entity: str | None, text: str, **details: object) -> Finding:
    """Returns a finding about `entity`. `column` is "portfolio_id" or "benchmark_id"."""
    return Finding(text, **{column.removesuffix("_id"): entity}, **details)  # type: ignore[arg-type]


def waiting(column: str, entity: str, text: str, day: dt.date, advice: str) -> Finding:
    return about(column, entity, text, outcome=Outcome.WAITING, waits_for=day, advice=advice)


@dataclass(frozen=True)
class CheckResult:
    """One check's result on one table, or on one feed's part of it."""

    check: str
    severity: Severity
    feed: str
    summary: str
    """The message to show when the check has found no problems."""
    findings: Sequence[Finding] = ()
    """The problems that the check found, apart from those that were accepted."""
    value: float | None = None
    limits: Limits = (None, None)
    accepted: Sequence[Finding] = ()
    accepted_by: str | None = None
    """Who or what let the `accepted` findings pass, and why."""

    @property
    def passed(self) -> bool:
        return not self.findings

    @property
    def blocking(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocks]


@dataclass(frozen=True)
class Withheld:
    """A portfolio or benchmark that was held back from a published table, with the reason."""

    entity: Annotated[str, Field(validation_alias=AliasChoices("entity", "holder"))]
    """The portfolio or benchmark. Manifests older than format 3 store it under the key `holder`."""
    stage: Stage
    check: str | None
    message: str
    feed: str | None = None
    outcome: Outcome = Outcome.BLOCKED
    can_be_accepted: bool = False
    day: dt.date | None = None
    """The day whose data caused the problem, if that is an earlier day."""
    code: str | None = None
    """A short hash of the findings in `message`, to pass to `positions accept --code`."""


@dataclass(frozen=True)
class Profile:
    """Statistics of a stage's table on one published day, kept for the checks on later days."""

    day: dt.date
    measures: Mapping[str, Mapping[str, float]]
    """The statistics, such as row counts, keyed by name and then by portfolio or benchmark."""
    restarts: Mapping[str, list[str]]
    """For each check, the accounts whose earlier days it ignores from now on, or "*" for all."""
    doubts: Sequence[Finding] = ()
    """The doubts that are passed on for the `attribution_input` stage to judge."""
