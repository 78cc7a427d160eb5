"""What is wrong right now: with each unsettled day, and with the machinery that runs them."""

import datetime as dt

from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.model.stages import DATASETS, Stage, Tier, with_downstream
from positions_pipeline.monitor import machinery
from positions_pipeline.monitor.problems import Audience, Level, Problem
from positions_pipeline.monitor.states import Observed, State, Status, statuses, unsettled_days
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store.attempts import Trigger
from positions_pipeline.store.database import Row

# A backfill's summary speaks for its days, except for the last few, which someone is waiting for.
_DAYS_STILL_AWAITED = 5


def survey(pipeline: Pipeline, now: dt.datetime) -> tuple[list[Problem], list[Status]]:
    days = statuses(pipeline, unsettled_days(pipeline, now), now)
    by_date = {status.date: status for status in days}
    awaited = pipeline.calendar.runnable(now)[-_DAYS_STILL_AWAITED:]
    found = [
        _of_day(status, by_date, status.date in awaited, now)
        for status in days
        if status.stage or not status.state.is_finished
    ]
    return [*found, *machinery.problems(pipeline, now)], days


def _of_day(
    status: Status, others: dict[dt.date, Status], is_awaited: bool, now: dt.datetime
) -> Problem:
    observed = status.observed
    day, trouble = observed.day, observed.trouble
    due_at, is_due = day.calendar.due_at(day.date), day.calendar.is_due(day.date, now)
    holder = others.get(day.opening) if day.opening and not observed.opening else None
    holders_trouble = holder.observed.trouble if holder else None
    cause = trouble or (holders_trouble if status.state == State.WAITING else None)

    level = _level(status, is_due)
    if level in (Level.PAGE, Level.TICKET) and _is_left_to_backfill(observed, is_awaited):
        level = Level.BOARD
    return Problem(
        str(day),
        _title(status),
        _body(status, is_due),
        level,
        Audience.DATA if cause and _is_vendors(cause) else Audience.ENGINEERING,
        is_provisional=not trouble and not holders_trouble,
        behind=(str(holder.date), due_at) if holder and not trouble else None,
    )


def _title(status: Status) -> str:
    if status.observed.unbuilt:
        return f"{status.date} is {status.state}"
    if status.state.is_finished:
        return f"A rerun of {status.date} was not published"
    return f"{status.date} is outdated"


def _body(status: Status, is_due: bool) -> str:
    day, unbuilt = status.observed.day, status.observed.unbuilt
    consequence = "The version published earlier still stands."
    if unbuilt:
        due = f"{'which was ' if is_due else ''}due {day.calendar.due_in_words(day.date)}"
        consequence = f"Attribution has no input for {day}, {due}."
    if day.settings.needs_opening and Stage.JOINED in unbuilt:
        consequence += f" It also holds up {day.calendar.shift(day.date, 1)}."
    cause = status.message or f"{status.stage} is still running."
    command = "" if "positions run" in cause else f"\nRun: positions run {day}"
    return f"{cause}\n{consequence}{command}"


def _level(status: Status, is_due: bool) -> Level:
    if not status.observed.unbuilt:
        return Level.NONE if status.state == State.RUNNING else Level.TICKET
    at_stake = with_downstream(*status.observed.unbuilt)
    loudest = Level.PAGE if any(DATASETS[s].tier == Tier.TOP for s in at_stake) else Level.TICKET
    if is_due or status.state in (State.BLOCKED, State.FAILED):
        return loudest
    # Until the deadline, nobody here can do anything about a vendor that is late.
    return Level.BOARD if status.state == State.MISSING else Level.NONE


def _is_left_to_backfill(observed: Observed, is_awaited: bool) -> bool:
    newest = max(observed.attempts.values(), key=lambda row: row.id, default=None)
    if not newest or newest.trigger != Trigger.BACKFILL:
        return False
    return not is_awaited if observed.unbuilt else observed.trouble is not None


def _is_vendors(failure: Row) -> bool:
    return bool(failure.failure_kind == FailureKind.DATA or failure.outcome == Outcome.MISSING)
