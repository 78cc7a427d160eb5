"""What is wrong right now, whose it is, and how loudly to say so."""

import datetime as dt
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from positions_pipeline.core.datasets import DATASETS, Stage, Tier, with_downstream
from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.monitor.states import State, Status, statuses, unsettled_days
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import attempts
from positions_pipeline.store.attempts import Trigger
from positions_pipeline.store.schema import facts

HEARTBEAT = "daemon"
# A backfill's summary speaks for its days, except for the last few, which someone is waiting for.
_DAYS_STILL_AWAITED = 5
# Suspiciously fast: under a tenth of the usual time, where that is long enough to measure.
_FAST_SHARE, _SHORTEST_USUAL_SECONDS, _RUNS_COMPARED, _FEWEST_RUNS = 0.1, 5, 20, 5


class Audience(StrEnum):
    ENGINEERING = "engineering"
    DATA = "data"


class Level(StrEnum):
    PAGE = "page"
    TICKET = "ticket"
    BOARD = "board"
    NONE = "none"
    """Not an incident, but one that is open for it stays open."""


@dataclass(frozen=True)
class Finding:
    key: str
    title: str
    body: str
    level: Level
    audience: Audience = Audience.ENGINEERING
    is_provisional: bool = False
    """The cause is not known yet, and the daemon may be about to put it right."""
    behind: tuple[str, dt.datetime] | None = None
    """The incident that holds this day up, and when this day fell due."""


def survey(pipeline: Pipeline, now: dt.datetime) -> tuple[list[Finding], list[Status]]:
    days = statuses(pipeline, unsettled_days(pipeline, now), now)
    by_date = {status.date: status for status in days}
    awaited = pipeline.calendar.runnable(now)[-_DAYS_STILL_AWAITED:]
    found = [f for status in days if (f := _of_day(status, by_date, status.date in awaited, now))]
    found += [
        *_of_daemon(pipeline, now),
        *_hung(pipeline, now),
        *_too_fast(pipeline),
        *_gone(pipeline),
    ]
    return found, days


def _of_day(
    status: Status, others: dict[dt.date, Status], is_awaited: bool, now: dt.datetime
) -> Finding | None:
    observed, state = status.observed, status.state
    day, trouble = observed.day, observed.trouble
    if state.is_finished and not status.stage:
        return None
    due_at, is_due = day.calendar.due_at(day.date), day.calendar.is_due(day.date, now)
    due = f"{due_at.astimezone(day.calendar.zone):%Y-%m-%d %H:%M %Z}"
    holder = others.get(day.opening) if day.opening and not observed.opening else None
    cause = trouble or (holder.observed.trouble if holder and state == State.WAITING else None)
    is_vendors = cause and (
        cause.failure_kind == FailureKind.DATA or cause.outcome == Outcome.MISSING
    )

    if observed.unbuilt:
        title = f"{day} is {state}"
        consequence = (
            f"Attribution has no input for {day}, {'which was ' if is_due else ''}due {due}."
        )
        if day.settings.needs_opening and Stage.JOINED in observed.unbuilt:
            consequence += f" It also holds up {day.calendar.shift(day.date, 1)}."
        level = _level_of_unbuilt(status, is_due)
    else:
        title = (
            f"{day} is outdated" if not state.is_finished else f"A rerun of {day} was not published"
        )
        consequence = "The version published earlier still stands."
        level = Level.NONE if state == State.RUNNING else Level.TICKET
    newest = max(observed.attempts.values(), key=lambda row: row.id, default=None)
    if (
        newest
        and newest.trigger == Trigger.BACKFILL
        and level in (Level.PAGE, Level.TICKET)
        and not (is_awaited and observed.unbuilt)
        and (trouble or observed.unbuilt)
    ):
        level = Level.BOARD
    said = status.message or f"{status.stage} is still running."
    return Finding(
        str(day),
        title,
        f"{said}\n{consequence}\nRun: positions run {day}"
        if "positions run" not in said
        else f"{said}\n{consequence}",
        level,
        Audience.DATA if is_vendors else Audience.ENGINEERING,
        is_provisional=not trouble and not (holder and holder.observed.trouble),
        behind=(str(holder.date), due_at) if holder and not trouble else None,
    )


def _level_of_unbuilt(status: Status, is_due: bool) -> Level:
    at_stake = with_downstream(*status.observed.unbuilt)
    loudest = Level.PAGE if any(DATASETS[s].tier == Tier.TOP for s in at_stake) else Level.TICKET
    if is_due or status.state in (State.BLOCKED, State.FAILED):
        return loudest
    # Until the deadline, nobody here can do anything about a vendor that is late.
    return Level.BOARD if status.state == State.MISSING else Level.NONE


def _of_daemon(pipeline: Pipeline, now: dt.datetime) -> Iterator[Finding]:
    """A pipeline that is run from cron has never had a heartbeat, and is not asked for one."""
    monitor, beat = pipeline.settings.monitor, pipeline.database.mark(HEARTBEAT)
    if beat is None:
        return
    if now - beat.marked_at > dt.timedelta(minutes=monitor.heartbeat_minutes):
        yield Finding(
            "daemon",
            "The Dagster daemon has stopped",
            f"Its last heartbeat was at {beat.marked_at:%Y-%m-%d %H:%M} UTC. No day starts by "
            "itself "
            "until it is back.\nRun: dagster-daemon run, or positions ui; and see that the sensors "
            "are on.",
            Level.PAGE,
        )
    queued = {run: dt.datetime.fromisoformat(since) for run, since in beat.value["queued"].items()}
    if late := [
        run
        for run, since in queued.items()
        if now - since > dt.timedelta(minutes=monitor.queued_minutes)
    ]:
        yield Finding(
            "queue",
            "Runs are queued too long",
            f"{len(late)} have waited since {min(queued.values()):%Y-%m-%d %H:%M} UTC, such as "
            f"{late[0]}. "
            "Their days will be late.\nRun: dagster run list, and see what holds the slots.",
            Level.TICKET,
        )


def _hung(pipeline: Pipeline, now: dt.datetime) -> Iterator[Finding]:
    limit = dt.timedelta(minutes=pipeline.settings.monitor.hung_minutes)
    hung = {
        row.run_id: row
        for row in attempts.running(pipeline.database)
        if now - row.started_at > limit
    }
    for row in hung.values():
        yield Finding(
            f"hung:{row.logical_period}",
            f"{row.task} {row.logical_period} is hung",
            f"It has been running since {row.started_at:%Y-%m-%d %H:%M} UTC, in run {row.run_id}. "
            "The day "
            f"is not finished until it ends.\nRun: positions run {row.logical_period}, after "
            "stopping that run.",
            Level.TICKET,
        )


def _too_fast(pipeline: Pipeline) -> Iterator[Finding]:
    for stage in Stage:
        rows = pipeline.database.rows(
            sa.select(
                facts.c.logical_period,
                facts.c.started_at,
                facts.c.ended_at,
                facts.c.attempt_kind,
                facts.c.status,
            )
            .where(facts.c.task == stage)
            .order_by(facts.c.id.desc())
            .limit(3 * _RUNS_COMPARED)
        )
        # A rerun from the stored delivery is fast for a good reason.
        rows = [r for r in rows if r.status == attempts.SUCCESS and r.attempt_kind != "rerun"]
        seconds = [(r.ended_at - r.started_at).total_seconds() for r in rows[: _RUNS_COMPARED + 1]]
        if len(seconds) <= _FEWEST_RUNS:
            continue
        usual, date = statistics.median(seconds[1:]), rows[0].logical_period
        if usual >= _SHORTEST_USUAL_SECONDS and seconds[0] < _FAST_SHARE * usual:
            yield Finding(
                f"fast:{stage}",
                f"{stage} {date} was suspiciously fast",
                f"It took {seconds[0]:.1f} s, where {usual:.1f} s is usual. It may have done less "
                "than "
                f"it should.\nRun: positions show {stage} {date}",
                Level.TICKET,
            )


def _gone(pipeline: Pipeline) -> Iterator[Finding]:
    for task in set(pipeline.database.column(sa.select(facts.c.task).distinct())) - set(Stage):
        yield Finding(
            f"gone:{task}",
            f"{task} has history and is no longer defined",
            "Nothing builds or watches it now.\nRun, if that is meant: positions suppress "
            f"gone:{task} "
            '--reason "..." --until DATE',
            Level.TICKET,
        )
