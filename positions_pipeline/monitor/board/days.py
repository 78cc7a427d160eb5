"""Chooses the trading days that the board shows, and the colour of each day and stage."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from positions_pipeline.model.findings import RECONCILES
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.observing import statuses
from positions_pipeline.monitor.states import STATE_AFTER, State, Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import schema, versions


class Tone(StrEnum):
    GOOD = "good"
    BAD = "bad"
    WARN = "warn"
    QUIET = "quiet"


@dataclass(frozen=True)
class Cell:
    """A cell in the status board's table: the state of one stage on one trading day."""

    state: State | None
    """None for a stage that has not run."""
    tone: Tone = Tone.QUIET
    rows: int | None = None


def tone_of(status: Status) -> Tone:
    """Returns a day's colour on the board: red only if a person must act now.

    A missing file that is not due yet is never red.
    """
    if not status.needs_attention:
        is_whole = status.state == State.PUBLISHED and not status.note
        return Tone.GOOD if is_whole else Tone.QUIET
    is_late = status.state in (State.MISSING, State.OVERDUE) and status.is_due
    return Tone.BAD if is_late or status.state in (State.FAILED, State.BLOCKED) else Tone.WARN


def cell_of(status: Status, stage: Stage) -> Cell:
    observed, tone = status.observed, tone_of(status)
    last, version = observed.attempts.get(stage), observed.versions.get(stage)
    is_at_fault = any(cause.stage == stage for cause in status.causes)
    if stage not in observed.day.expected_stages:
        return Cell(State.SKIPPED)
    if not version:
        state = STATE_AFTER.get(last.outcome, status.state) if last else status.state
        return Cell(state, tone) if is_at_fault else Cell(None)
    rows = version.manifest.row_count
    if stage in observed.stale:
        return Cell(State.OUTDATED, Tone.WARN, rows)
    if version.manifest.withheld:
        return Cell(State.PARTIAL, Tone.WARN, rows)
    return Cell(status.state, tone, rows) if is_at_fault else Cell(State.PUBLISHED, Tone.GOOD, rows)


def published_at(status: Status) -> dt.datetime | None:
    version = status.observed.versions.get(Stage.ATTRIBUTION_INPUT)
    return version.published_at if version else None


def gather_days(
    pipeline: Pipeline, in_view: Sequence[dt.date], surveyed: Sequence[Status], now: dt.datetime
) -> list[Status]:
    """Returns the status of each trading day that the board needs, oldest first.

    These are the recent days that the board shows, and any other days that may need attention.
    """
    calendar, found = pipeline.calendar, {status.date: status for status in surveyed}
    doubtful = {*_maybe_unreconciled(pipeline), *pipeline.decisions().days}
    wanted = doubtful.intersection(calendar.between(last=calendar.today(now))).union(in_view)
    for status in statuses(pipeline, wanted - found.keys(), now, verify=True):
        found[status.date] = status
    return [found[date] for date in sorted(found)]


def _maybe_unreconciled(pipeline: Pipeline) -> set[dt.date]:
    """Returns the published days that may not be reconciled with their official returns.

    They need their own query, because `survey` does not count a missing official return as a
    problem.
    """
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
