"""What a check or a transform has found wrong. `wording` turns these into messages."""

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
UNKNOWN_MOVE = 0.05
"""In the stake of a doubt, a return that nothing shows counts as a move of this size."""
Limits = tuple[float | None, float | None]


class Severity(StrEnum):
    BLOCK = "block"
    WARN = "warn"


@dataclass(frozen=True)
class Finding:
    text: str
    """What was seen, in a sentence."""
    portfolio: str | None = None
    benchmark: str | None = None
    security: str | None = None
    value: float | None = None
    limits: Limits = (None, None)
    check: str | None = None
    """None for a fault that is met before any check, such as a cell that is not a number."""
    feed: str | None = None
    severity: Severity | None = None
    """None stands for the severity that is configured for the check."""
    advice: str | None = None
    """None stands for the check's usual advice."""
    is_final: bool = False
    """No right table can be made from this, so no setting and no accept lets it pass."""
    outcome: Outcome = Outcome.BLOCKED
    """How the attempt ends if this finding stops it."""
    waits_for: dt.date | None = None
    """If that is by waiting, the day whose input is awaited."""
    stake_bp: float | None = None
    """Makes it a doubt: how far the return would move under the other reading."""
    key: str | None = None
    """Names this finding on these very rows. An accept lists such keys."""

    @property
    def entity(self) -> str | None:
        return self.portfolio or self.benchmark

    @property
    def blocks(self) -> bool:
        return self.is_final or self.severity == Severity.BLOCK

    @property
    def is_fault(self) -> bool:
        """Of a finding that a transform made: whether it stops the table with no check's say."""
        return self.severity is None and self.stake_bp is None


def stake(weight: float, move: float = UNKNOWN_MOVE) -> float:
    """In basis points, what a move of this size in this weight does to the whole return."""
    return abs(weight * move) / BASIS_POINT


def about(column: str, entity: str | None, text: str, **details: object) -> Finding:
    """A finding about the portfolio or the benchmark, according to the column that names it."""
    return Finding(text, **{column.removesuffix("_id"): entity}, **details)  # type: ignore[arg-type]


@dataclass(frozen=True)
class CheckResult:
    """One check's result on one table, or on one feed's part of it."""

    check: str
    severity: Severity
    feed: str
    summary: str
    """What the check says when it has found nothing."""
    findings: Sequence[Finding] = ()
    """Those that stand."""
    value: float | None = None
    limits: Limits = (None, None)
    accepted: Sequence[Finding] = ()
    accepted_by: str | None = None
    """Who or what let the `accepted` findings pass, and why."""

    @property
    def passed(self) -> bool:
        return not self.findings

    @property
    def blocks(self) -> bool:
        return any(finding.blocks for finding in self.findings)


@dataclass(frozen=True)
class Withheld:
    """An entity that a version goes without, and why."""

    entity: Annotated[str, Field(validation_alias=AliasChoices("entity", "holder"))]
    """Manifests before format 3 call this `holder`."""
    stage: Stage
    check: str | None
    message: str
    feed: str | None = None
    outcome: Outcome = Outcome.BLOCKED
    can_be_accepted: bool = False
    day: dt.date | None = None
    """The day on which the cause lies, if that is an earlier one."""
    code: str | None = None
    """Names the findings in `message`, for `positions accept --code`."""


@dataclass(frozen=True)
class Profile:
    """One accepted day of one stage, as the checks remember it."""

    day: dt.date
    measures: Mapping[str, Mapping[str, float]]
    """By the name of the measure, then by entity."""
    restarts: Mapping[str, list[str]]
    """By check, the entities whose history begins anew on this day. "*" is all of them."""
    doubts: Sequence[Finding] = ()
    """The doubts that this stage leaves for the period to weigh."""
