"""What is wrong right now: with each unsettled day, and with the machinery that runs them."""

import datetime as dt

import sqlalchemy as sa

from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.model.findings import LOCKED
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import command
from positions_pipeline.monitor import machinery
from positions_pipeline.monitor.observing import days_with_other_files, statuses, unsettled_days
from positions_pipeline.monitor.problems import Audience, Level, Problem
from positions_pipeline.monitor.states import Observed, State, Status, Tried
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages.changes import days_with_other_deliveries
from positions_pipeline.store.attempts import Trigger
from positions_pipeline.store.schema import incidents

# A backfill's summary speaks for its days, except for the last few, which someone is waiting for.
_DAYS_STILL_AWAITED = 5
LOST = "lost:"


def survey(
    pipeline: Pipeline, now: dt.datetime, *, every_file: bool = True
) -> tuple[list[Problem], list[Status]]:
    """Without `every_file`, it looks only for recent days' files and those known to be lost."""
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
    found = [
        _of_day(status, by_date, status.date in runnable[-_DAYS_STILL_AWAITED:], now)
        for status in days
        if status.stage or not status.state.is_finished
    ]
    return [*found, *machinery.problems(pipeline, now)], days


def _known_lost(pipeline: Pipeline) -> set[dt.date]:
    is_open = incidents.c.cleared_at.is_(None) & incidents.c.key.startswith(LOST)
    keys = pipeline.database.column(sa.select(incidents.c.key).where(is_open))
    return {dt.date.fromisoformat(key.removeprefix(LOST)) for key in keys}


def _of_day(
    status: Status, others: dict[dt.date, Status], is_awaited: bool, now: dt.datetime
) -> Problem:
    observed = status.observed
    day, trouble = observed.day, observed.trouble
    if observed.lost_file and status.state == State.FAILED:
        return Problem(
            f"{LOST}{day}", f"The published file of {day} is lost", str(status.message), Level.PAGE
        )
    is_due = day.calendar.is_due(day.date, now)
    earlier = others.get(day.opening) if day.opening and _only_waits(status) else None
    cause = trouble or (
        earlier.observed.trouble if earlier and status.state == State.WAITING else None
    )

    level = _level(status, is_due)
    if level in (Level.PAGE, Level.TICKET) and _is_left_to_backfill(status, is_awaited):
        level = Level.BOARD
    has_cause = trouble or status.withheld or status.check or (earlier and earlier.observed.trouble)
    return Problem(
        str(day),
        _title(status),
        _body(status, is_due),
        level,
        Audience.DATA if _is_vendors(status, cause) else Audience.ENGINEERING,
        is_provisional=not has_cause,
        behind=(str(earlier.date), day.calendar.due_at(day.date)) if earlier else None,
    )


def _only_waits(status: Status) -> bool:
    """Whether the day before is all that holds this one up."""
    observed = status.observed
    if status.state == State.OUTDATED and observed.stale:
        return all(why.lies_in_the_opening for why in observed.stale.values())
    if status.state == State.PARTIAL:
        return all(entry.day for entry in status.withheld)
    return not observed.trouble and not observed.is_published(observed.day.opening)


def _title(status: Status) -> str:
    if status.observed.unbuilt or status.state == State.PARTIAL:
        return f"{status.date} is {status.state}"
    if status.check == LOCKED:
        return f"A correction to {status.date} is held"
    if status.state.is_finished:
        return f"A rerun of {status.date} was not published"
    return f"{status.date} is outdated"


def _body(status: Status, is_due: bool) -> str:
    day, unbuilt = status.observed.day, status.observed.unbuilt
    due = f"{'which was ' if is_due else ''}due {day.calendar.due_in_words(day.date)}"
    consequence = "The version published earlier still stands."
    if unbuilt:
        consequence = f"Attribution has no input for {day}, {due}."
    elif status.state == State.PARTIAL:
        consequence = f"Attribution has no input for these portfolios on {day}, {due}."
    elif status.state == State.OUTDATED:
        consequence = "The version published earlier is still in place, and `export` refuses it."
    if day.settings.needs_opening and Stage.JOINED in unbuilt:
        consequence += f" It also holds up {day.calendar.shift(day.date, 1)}."
    cause = status.message or f"{status.stage} is still running."
    run = "" if "positions run" in cause else f"\nRun: {command('run', day)}"
    return f"{cause}\n{consequence}{run}"


def _level(status: Status, is_due: bool) -> Level:
    if status.state == State.PARTIAL:
        return Level.PAGE if is_due else Level.TICKET
    if not status.observed.unbuilt:
        # A published return that misses the official one may be in someone's report already.
        is_a_break = status.state == State.OUTDATED and status.check == "reconciles"
        return (
            Level.NONE
            if status.state == State.RUNNING
            else Level.PAGE
            if is_a_break
            else Level.TICKET
        )
    if is_due or status.state in (State.BLOCKED, State.FAILED):
        return Level.PAGE
    # Until the deadline, nobody here can do anything about a vendor that is late.
    return Level.BOARD if status.state == State.MISSING else Level.NONE


def _is_left_to_backfill(status: Status, is_awaited: bool) -> bool:
    observed: Observed = status.observed
    newest = max(observed.attempts.values(), key=lambda tried: tried.id, default=None)
    if not newest or newest.trigger != Trigger.BACKFILL or status.check == LOCKED:
        return False
    if observed.unbuilt or status.state == State.PARTIAL:
        return not is_awaited
    return observed.trouble is not None and not observed.stale


def _is_vendors(status: Status, failure: Tried | None) -> bool:
    if status.state == State.PARTIAL:
        return all(entry.outcome != Outcome.FAILED for entry in status.withheld)
    if failure:
        return failure.failure_kind == FailureKind.DATA or failure.outcome == Outcome.MISSING
    return status.check is not None or (status.state.is_finished and status.stage is not None)
