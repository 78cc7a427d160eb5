"""Chooses the trading days that the board counts, their colours, and the headline over them."""

import datetime as dt
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import sqlalchemy as sa

from positions_pipeline.model.findings import RECONCILES
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import counted
from positions_pipeline.monitor.states import State, Status
from positions_pipeline.monitor.states.status import STATE_OF
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import schema
from positions_pipeline.store.versions import IS_CURRENT


class Tone(StrEnum):
    GOOD = "good"
    BAD = "bad"
    WARN = "warn"
    QUIET = "quiet"


class Shown(NamedTuple):
    """Some words on the board, and their colour."""

    words: str
    tone: Tone = Tone.QUIET


def tone_of(status: Status) -> Tone:
    """Returns a day's colour: red only if a person must act now, so not for a file not yet due."""
    if not status.needs_attention:
        return Tone.GOOD if status.state == State.PUBLISHED and not status.note else Tone.QUIET
    is_late = status.state in (State.MISSING, State.OVERDUE) and status.is_due
    return Tone.BAD if is_late or status.state in (State.FAILED, State.BLOCKED) else Tone.WARN


def cell_of(status: Status, stage: Stage) -> Shown:
    observed, version = status.observed, status.observed.versions.get(stage)
    own = (each for each in status.causes if not (version and each.lies_on))
    fault = next((cause for cause in own if cause.stage == stage), None)
    if stage not in observed.day.expected_stages:
        return Shown(State.SKIPPED)
    if any(cause.stage == stage for cause in observed.stale):
        return Shown(State.OUTDATED, Tone.WARN)
    if version and version.manifest.withheld:
        return Shown(State.PARTIAL, Tone.WARN)
    if fault:
        state = status.state if version else STATE_OF.get(fault.kind, status.state)
        return Shown(state, tone_of(status))
    return Shown(State.PUBLISHED, Tone.GOOD) if version else Shown("not built")


def headline_of(days: Sequence[Status], other_incidents: int, is_reconciled: bool | None) -> Shown:
    """`is_reconciled` is None if there are no official returns to compare with."""
    if unfinished := [day for day in days if day.needs_attention]:
        tone = Tone.BAD if Tone.BAD in map(tone_of, unfinished) else Tone.WARN
        return Shown(_need_attention(len(unfinished), "trading day"), tone)
    if other_incidents:
        return Shown(_need_attention(other_incidents, "incident"), Tone.WARN)
    skips = sum(bool(d.skipped_portfolios or not d.observed.day.expected_stages) for d in days)
    if not skips and not any(day.state == State.PUBLISHED for day in days):
        return Shown("Nothing is due yet")
    title = "Everything due is published" + (" and reconciled" if is_reconciled else "")
    if skips:
        return Shown(f"{title}, except for skips on {counted(skips, 'trading day')}")
    return Shown(title, Tone.QUIET if is_reconciled is False else Tone.GOOD)


def _need_attention(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'needs' if count == 1 else 'need'} attention"


def maybe_unreconciled(pipeline: Pipeline) -> set[dt.date]:
    """Returns the published days that may await an official return, which is not an incident."""
    checks, stored = schema.check_results.c, schema.versions.c
    is_period = IS_CURRENT & (stored.task == Stage.ATTRIBUTION_INPUT)
    warned = sa.select(checks.attempt_id).where(checks.check_name == RECONCILES, ~checks.passed)
    periods = sa.select(stored.logical_period, stored.attempt_id.in_(warned), stored.changes)
    days = set()
    for date, was_warned, changes in pipeline.database.rows(periods.where(is_period)):
        since = [each for each in (changes or {}).values() if each["check"] == RECONCILES]
        if since[0]["message"] if since else was_warned:
            days.add(date)
    return days
