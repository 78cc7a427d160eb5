"""Finds all current problems: with individual trading days, and with the infrastructure."""

import datetime as dt
from collections.abc import Sequence

import sqlalchemy as sa

from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.model.findings import LOCKED, RECONCILES
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor import infrastructure
from positions_pipeline.monitor.cases import cases_of
from positions_pipeline.monitor.causes import Trouble
from positions_pipeline.monitor.next_steps import Step, next_steps
from positions_pipeline.monitor.observed import Tried
from positions_pipeline.monitor.observing import days_with_other_files, statuses, unsettled_days
from positions_pipeline.monitor.problems import Audience, Level, Problem
from positions_pipeline.monitor.states import State, Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages.changes import days_with_other_deliveries
from positions_pipeline.store.attempts import Trigger
from positions_pipeline.store.schema import incidents

# A backfill's days get one summary, not alerts, except the latest few, which someone is waiting
# for.
_DAYS_STILL_AWAITED = 5
LOST = "lost:"


def survey(
    pipeline: Pipeline, now: dt.datetime, *, every_file: bool = True
) -> tuple[list[Problem], list[Status]]:
    """Returns all current problems, and the status of each trading day that was examined.

    With `every_file`, the stored files of every published day are checked. By default, files are
    checked only for recent days, days that may need attention, and days already known to be lost.
    """
    runnable, monitor = pipeline.calendar.runnable(now), pipeline.settings.monitor
    recent = {
        day
        for day in runnable[::-1][: max(monitor.correction_days, 1)]
        if day >= monitor.watch_from
    }
    doubtful = set()
    if every_file:
        watched = [day for day in runnable if day >= monitor.watch_from]
        doubtful = days_with_other_files(pipeline) | days_with_other_deliveries(pipeline, watched)
    days = statuses(
        pipeline,
        {*unsettled_days(pipeline, now), *recent, *doubtful, *_known_lost(pipeline)},
        now,
        verify=True,
    )
    by_date = {status.date: status for status in days}
    steps = {
        date: own
        for case in cases_of(days)
        if (own := next_steps(case.days))
        for date in case.dates
    }
    awaited = runnable[-_DAYS_STILL_AWAITED:]
    found = [
        _of_day(status, by_date, steps.get(status.date, []), status.date in awaited)
        for status in days
        if status.fault or not status.state.is_finished
    ]
    return [*found, *infrastructure.problems(pipeline, now)], days


def _known_lost(pipeline: Pipeline) -> set[dt.date]:
    is_open = incidents.c.cleared_at.is_(None) & incidents.c.key.startswith(LOST)
    keys = pipeline.database.column(sa.select(incidents.c.key).where(is_open))
    return {dt.date.fromisoformat(key.removeprefix(LOST)) for key in keys}


def incident_key(status: Status) -> str:
    is_lost = status.fault and status.fault.kind == Trouble.LOST
    return f"{LOST if is_lost else ''}{status.date}"


def consequence_of(status: Status) -> str:
    """Returns a sentence that says what the day's problem means for users of the data."""
    day = status.observed.day
    due = f"{'which was ' if status.is_due else ''}due {day.calendar.due_in_words(day.date)}"
    if status.observed.unbuilt or status.state == State.FAILED:
        return f"Attribution has no input for {day}, {due}."
    if status.state == State.PARTIAL:
        return f"Attribution has no input for these portfolios on {day}, {due}."
    if status.state.is_finished:
        return "The version published earlier remains." if status.fault else "The day is published."
    return "The version published earlier is still in place, and `export` refuses it."


def _of_day(
    status: Status, others: dict[dt.date, Status], steps: Sequence[Step], is_awaited: bool
) -> Problem:
    day, failures = status.observed.day, status.observed.failures
    lines = [status.message, consequence_of(status)]
    if day.settings.needs_opening and Stage.JOINED in status.observed.unbuilt:
        lines[-1] += f" It also holds up {day.calendar.shift(day.date, 1)}."
    body = "\n".join([*lines, *map(str, steps)])
    if incident_key(status).startswith(LOST):
        return Problem(
            incident_key(status), f"The published file of {day} is lost", body, Level.PAGE
        )
    earlier = others.get(day.opening) if day.opening and _only_waits(status) else None
    inherited = earlier.observed.failures if earlier else []
    cause = next(iter(failures or (inherited if status.state == State.WAITING else [])), None)

    level = _level(status)
    if level in (Level.PAGE, Level.TICKET) and _is_left_to_backfill(status, is_awaited):
        level = Level.BOARD
    return Problem(
        incident_key(status),
        _title(status),
        body,
        level,
        Audience.DATA if _is_vendors(status, cause) else Audience.ENGINEERING,
        is_provisional=not (failures or status.withheld or status.check or inherited),
        behind=(str(earlier.date), day.calendar.due_at(day.date)) if earlier else None,
    )


def _only_waits(status: Status) -> bool:
    """True if the previous trading day is all that holds this one up."""
    observed = status.observed
    if status.state == State.OUTDATED and observed.stale:
        return all(why.lies_in_the_opening for why, *_ in observed.stale.values())
    if status.state == State.PARTIAL:
        return all(entry.day for entry in status.withheld)
    return not observed.failures and not observed.is_published(observed.day.opening)


def _title(status: Status) -> str:
    if status.observed.unbuilt or status.state == State.PARTIAL:
        return f"{status.date} is {status.state}"
    if status.check == LOCKED:
        return f"A correction to {status.date} is held"
    if status.state.is_finished:
        return f"A rerun of {status.date} was not published"
    return f"{status.date} is outdated"


def _level(status: Status) -> Level:
    if status.state == State.PARTIAL:
        return Level.PAGE if status.is_due else Level.TICKET
    if not status.observed.unbuilt:
        if status.state == State.RUNNING:
            return Level.NONE
        # A published return that misses the official one may be in someone's report already.
        is_a_break = status.state == State.OUTDATED and status.check == RECONCILES
        return Level.PAGE if is_a_break else Level.TICKET
    if status.is_due or status.state in (State.BLOCKED, State.FAILED):
        return Level.PAGE
    # Until the deadline, nobody here can do anything about a vendor that is late.
    return Level.BOARD if status.state == State.MISSING else Level.NONE


def _is_left_to_backfill(status: Status, is_awaited: bool) -> bool:
    observed = status.observed
    newest = max(observed.attempts.values(), key=lambda tried: tried.id, default=None)
    if not newest or newest.trigger != Trigger.BACKFILL or status.check == LOCKED:
        return False
    if observed.unbuilt or status.state == State.PARTIAL:
        return not is_awaited
    return bool(observed.failures) and not observed.stale


def _is_vendors(status: Status, failure: Tried | None) -> bool:
    if status.state == State.PARTIAL:
        return all(entry.outcome != Outcome.FAILED for entry in status.withheld)
    if failure:
        return failure.failure_kind == FailureKind.DATA or failure.outcome == Outcome.MISSING
    return status.check is not None or (status.state.is_finished and status.stage is not None)
