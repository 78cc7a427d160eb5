"""Finds the trading days that need a person, and decides which team is told, and how urgently."""

import datetime as dt
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from positions_pipeline.model.findings import RECONCILES
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.alerts.addresses import Audience, Level
from positions_pipeline.monitor.alerts.incidents import IS_OPEN, Incident
from positions_pipeline.monitor.states import Cause, State, Status, Trouble, observing
from positions_pipeline.monitor.states.steps import Step, by_cause, next_steps
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages.changes import days_with_other_deliveries
from positions_pipeline.store import schema
from positions_pipeline.store.attempts import Trigger
from positions_pipeline.store.versions import IS_CURRENT

# A backfill's days get one summary and no alerts, except the latest few, which someone awaits.
_DAYS_STILL_AWAITED = 5
# With no check behind them, these are troubles that the daemon may be about to end by itself.
_MAY_PASS = (Trouble.NOT_RUN, Trouble.RUNNING, Trouble.WAITING, Trouble.CHANGED)
LOST = "lost:"


def survey(
    pipeline: Pipeline, now: dt.datetime, *, every_file: bool = True, also: Collection[dt.date] = ()
) -> tuple[list[Incident], list[Status]]:
    """Returns an incident for each day that is not well, and the status of each day examined.

    With `every_file`, the files of every published day are looked at. Without it, only those of
    recent days, of days that may need attention, and of days already known to be lost. The days
    in `also` get a status, but no incident.
    """
    monitor, key = pipeline.settings.monitor, schema.incidents.c.key
    watched = [day for day in pipeline.calendar.runnable(now) if day >= monitor.watch_from]
    dates = {*observing.unsettled_days(pipeline, now), *watched[-max(monitor.correction_days, 1) :]}
    for lost in pipeline.database.column(sa.select(key).where(IS_OPEN, key.startswith(LOST))):
        dates.add(dt.date.fromisoformat(lost.removeprefix(LOST)))
    if every_file:
        dates |= _days_with_other_files(pipeline) | days_with_other_deliveries(pipeline, watched)
    days = observing.statuses(pipeline, dates.union(also), now, verify=True)
    found = []
    for group in by_cause(days):
        steps = next_steps(group)
        for status in (each for each in group if each.fault and each.date in dates):
            awaited = status.only_waits and status.causes[0].lies_on
            earlier = next((each for each in group if each.date == awaited), None)
            is_awaited = status.date in watched[-_DAYS_STILL_AWAITED:]
            found.append(_incident(status, earlier, steps, is_awaited))
    # A day that is only half way through a rerun is pending, and must not get its all-clear yet.
    found += [Incident(str(s.date), "", "", Level.NONE) for s in days if s.state == State.PENDING]
    return sorted(found, key=lambda each: each.key.removeprefix(LOST)), days


def consequence_of(status: Status) -> str:
    """Returns a sentence that says what the day's trouble means for users of the data."""
    day = status.observed.day
    due = f"{'which was ' if status.is_due else ''}due {day.calendar.due_in_words(day.date)}"
    if status.observed.unbuilt or status.state == State.FAILED:
        return f"Attribution has no input for {day}, {due}."
    if status.state == State.PARTIAL:
        return f"Attribution has no input for these portfolios on {day}, {due}."
    if status.state.is_finished:
        return "The version published earlier remains." if status.fault else "The day is published."
    return "The version published earlier is still in place, and `export` refuses it."


def _days_with_other_files(pipeline: Pipeline) -> set[dt.date]:
    """Returns the published days whose file is gone from the store or has changed size."""
    stage, columns, folder = Stage.ATTRIBUTION_INPUT, schema.versions.c, pipeline.folder
    sizes = {path: file.get("size") for path, file in folder.find(f"published/{stage}").items()}
    query = sa.select(columns.logical_period, columns.byte_count)
    recorded = pipeline.database.rows(query.where(IS_CURRENT, columns.task == stage))
    return {day for day, size in recorded if sizes.get(folder.published(stage, day)) != size}


def _incident(
    status: Status, earlier: Status | None, steps: Sequence[Step], is_awaited: bool
) -> Incident:
    """`earlier` is the day that this one only waits for, whose team is then the one to tell."""
    day, unbuilt, kind = status.observed.day, status.observed.unbuilt, status.causes[0].kind
    lines = [status.message, consequence_of(status)]
    if day.settings.needs_opening and Stage.JOINED in unbuilt:
        lines[-1] += f" It also holds up {day.following}."
    body = "\n".join([*lines, *map(str, steps)])
    if kind == Trouble.LOST:
        return Incident(f"{LOST}{day}", f"The published file of {day} is lost", body, Level.PAGE)
    title = f"{day} is {status.state if unbuilt or status.withheld else State.OUTDATED}"
    if kind == Trouble.LOCKED:
        title = f"A correction to {day} is held"
    elif status.state.is_finished:
        title = f"A rerun of {day} was not published"
    causes = [each for each in (earlier or status).causes if each.kind != Trouble.WARNING]
    level = _level(status)
    if level != Level.NONE and _is_left_to_backfill(status, is_awaited):
        level = Level.BOARD
    is_provisional = all(each.kind in _MAY_PASS and not each.check for each in causes)
    behind = (str(earlier.date), day.calendar.due_at(day.date)) if earlier else None
    return Incident(str(day), title, body, level, _audience(causes), is_provisional, behind)


def _audience(causes: Sequence[Cause]) -> Audience:
    kinds = {cause.kind for cause in causes}
    is_data = kinds & {Trouble.REFUSED, Trouble.MISSING} or any(cause.check for cause in causes)
    return Audience.DATA if is_data and Trouble.FAILED not in kinds else Audience.ENGINEERING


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
    if not newest or newest.trigger != Trigger.BACKFILL or status.causes[0].kind == Trouble.LOCKED:
        return False
    if observed.unbuilt or status.state == State.PARTIAL:
        return not is_awaited
    return bool(observed.failures) and not observed.stale
