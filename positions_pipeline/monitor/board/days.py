"""Which days the board speaks of, and how each one stands, as a whole and stage by stage."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import sqlalchemy as sa

from positions_pipeline.errors import Outcome
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.observing import statuses
from positions_pipeline.monitor.states import State, Status
from positions_pipeline.monitor.survey import LOST
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import schema, versions
from positions_pipeline.store.attempts import TROUBLE

RECONCILES = "reconciles"


class Tone(StrEnum):
    GOOD = "good"
    BAD = "bad"
    WARN = "warn"
    QUIET = "quiet"


class Standing(StrEnum):
    """A day's state, told apart further where `published` or `skipped` would hide something."""

    LOST = "lost"
    FAILED = "failed"
    BLOCKED = "blocked"
    MISSING = "missing"
    OVERDUE = "overdue"
    PARTIAL = "partial"
    OUTDATED = "outdated"
    WAITING = "waiting"
    UNRECONCILED = "unreconciled"
    RERUN_REFUSED = "rerun refused"
    RUNNING = "running"
    SKIPPED = "skipped"
    PARTLY_SKIPPED = "partly skipped"
    PENDING = "pending"
    FIRST_CLOSE = "first close"
    NOT_WATCHED = "not watched"
    NOT_BUILT = "not built"
    """Of one stage only."""
    PUBLISHED = "published"

    @property
    def tone(self) -> Tone:
        if self == Standing.PUBLISHED:
            return Tone.GOOD
        return (
            Tone.BAD if self in _WITHOUT_INPUT else Tone.WARN if self in _IN_DOUBT else Tone.QUIET
        )


_WITHOUT_INPUT = {
    Standing.LOST,
    Standing.FAILED,
    Standing.BLOCKED,
    Standing.MISSING,
    Standing.OVERDUE,
}
_IN_DOUBT = {
    Standing.PARTIAL,
    Standing.OUTDATED,
    Standing.WAITING,
    Standing.UNRECONCILED,
    Standing.RERUN_REFUSED,
}


@dataclass(frozen=True)
class Cell:
    """One stage on one day."""

    standing: Standing
    rows: int | None = None


@dataclass(frozen=True)
class BoardDay:
    status: Status
    is_due: bool

    @property
    def date(self) -> dt.date:
        return self.status.date

    @property
    def incident_key(self) -> str:
        return f"{LOST}{self.date}" if self.standing == Standing.LOST else str(self.date)

    @cached_property
    def standing(self) -> Standing:
        status, observed = self.status, self.status.observed
        day = observed.day
        if status.state == State.FAILED and observed.lost_file:
            return Standing.LOST
        if status.state == State.OVERDUE and day.date < day.settings.monitor.watch_from:
            return Standing.NOT_WATCHED
        if not status.state.is_finished or day.decisions.given_up(day.date):
            return Standing(status.state)
        if self.is_unreconciled:
            return Standing.UNRECONCILED
        if status.stage:
            return Standing.RERUN_REFUSED
        if day.skipped_portfolios:
            return Standing.PARTLY_SKIPPED
        return Standing.PUBLISHED if day.has_period else Standing.FIRST_CLOSE

    @property
    def needs_attention(self) -> bool:
        is_late = self.standing == Standing.RUNNING and self.is_due
        return is_late or self.standing.tone in (Tone.BAD, Tone.WARN)

    @property
    def is_unreconciled(self) -> bool:
        return any(warning.check == RECONCILES for warning in self.status.warnings)

    @property
    def is_given_up(self) -> bool:
        return self.standing in (Standing.SKIPPED, Standing.PARTLY_SKIPPED)

    @property
    def published_at(self) -> dt.datetime | None:
        version = self.status.observed.versions.get(Stage.ATTRIBUTION_INPUT)
        return version.published_at if version else None

    def cell(self, stage: Stage) -> Cell:
        observed = self.status.observed
        last, version = observed.attempts.get(stage), observed.versions.get(stage)
        if stage not in observed.day.expected_stages:
            return Cell(self.standing if observed.day.has_period else Standing.FIRST_CLOSE)
        if stage == Stage.ATTRIBUTION_INPUT and self.standing == Standing.LOST:
            return Cell(Standing.LOST)
        if version:
            rows = version.manifest.row_count
            if stage in observed.stale:
                return Cell(Standing.OUTDATED, rows)
            if version.manifest.withheld:
                return Cell(Standing.PARTIAL, rows)
            if last and last.outcome in (*TROUBLE, Outcome.PARTIAL):
                return Cell(Standing.RERUN_REFUSED, rows)
            if stage == Stage.ATTRIBUTION_INPUT and self.standing == Standing.UNRECONCILED:
                return Cell(Standing.UNRECONCILED, rows)
            return Cell(Standing.PUBLISHED, rows)
        if last and last.outcome in TROUBLE:
            was_killed = last.outcome == Outcome.INTERRUPTED
            return Cell(Standing.FAILED if was_killed else Standing(last.outcome))
        is_the_place = self.status.stage == stage and self.standing != Standing.NOT_WATCHED
        return Cell(self.standing if is_the_place else Standing.NOT_BUILT)


def gather_days(
    pipeline: Pipeline, in_view: Sequence[dt.date], surveyed: Sequence[Status], now: dt.datetime
) -> list[BoardDay]:
    """Oldest first: the days in view, and every other day that may be unfinished."""
    calendar, found = pipeline.calendar, {status.date: status for status in surveyed}
    doubtful = {*_maybe_unreconciled(pipeline), *pipeline.decisions().days}
    wanted = doubtful.intersection(calendar.between(last=calendar.today(now))).union(in_view)
    for status in statuses(pipeline, wanted - found.keys(), now, verify=True):
        found[status.date] = status
    return [BoardDay(found[date], calendar.is_due(date, now)) for date in sorted(found)]


def _maybe_unreconciled(pipeline: Pipeline) -> set[dt.date]:
    """Such a day opens no incident, so the survey does not look for it."""
    checks, stored = schema.check_results.c, schema.versions.c
    is_period = versions.IS_CURRENT & (stored.task == Stage.ATTRIBUTION_INPUT)
    warned = sa.select(checks.attempt_id).where(checks.check_name == RECONCILES, ~checks.passed)
    periods = sa.select(stored.logical_period, stored.attempt_id.in_(warned), stored.changes)
    days = set()
    for date, was_warned, changes in pipeline.database.rows(periods.where(is_period)):
        since = [each for each in (changes or {}).values() if each["check"] == RECONCILES]
        if since[0]["message"] if since else was_warned:
            days.add(date)
    return days
