"""The state of a day, worked out from the calendar and the history in a fixed number of queries."""

import datetime as dt
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

import sqlalchemy as sa

from positions_pipeline.errors import Exit, Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import attempts, versions
from positions_pipeline.store.database import Row
from positions_pipeline.store.schema import facts


class State(StrEnum):
    PUBLISHED = "published"
    BLOCKED = "blocked"
    MISSING = "missing"
    FAILED = "failed"
    WAITING = "waiting"
    OUTDATED = "outdated"
    SKIPPED = "skipped"
    RUNNING = "running"
    PENDING = "pending"
    OVERDUE = "overdue"

    @property
    def is_finished(self) -> bool:
        return self in (State.PUBLISHED, State.SKIPPED)

    @property
    def exit(self) -> Exit:
        if self.is_finished:
            return Exit.OK
        return Exit.FAILED if self == State.FAILED else Exit.UNFINISHED


_STATE_OF = {
    Outcome.BLOCKED: State.BLOCKED,
    Outcome.MISSING: State.MISSING,
    Outcome.WAITING: State.WAITING,
}


@dataclass(frozen=True)
class Observed:
    """What the history holds for one day, by stage."""

    day: Day
    versions: Mapping[Stage, Row]
    attempts: Mapping[Stage, Row]
    """The latest of each stage."""
    stale: list[Stage]
    """Published, but from something that has changed since."""
    opening: Row | None
    """The version of `joined` that opens the day's period, if it is published."""

    @property
    def unbuilt(self) -> list[Stage]:
        return [stage for stage in self.day.expected_stages if stage not in self.versions]

    @property
    def trouble(self) -> Row | None:
        """The failed attempt to speak of: ours before a vendor's, then the earliest stage."""
        failed = [row for row in self.attempts.values() if row.status == attempts.FAILED]
        return min(failed, key=lambda row: row.outcome in _STATE_OF, default=None)


@dataclass(frozen=True)
class Status:
    observed: Observed
    state: State
    stage: Stage | None = None
    check: str | None = None
    message: str | None = None

    @property
    def date(self) -> dt.date:
        return self.observed.day.date


def statuses(pipeline: Pipeline, dates: Collection[dt.date], now: dt.datetime) -> list[Status]:
    return [_judge(observed, now) for observed in _observe(pipeline, dates)]


def verified(pipeline: Pipeline, found: Iterable[Status]) -> list[Status]:
    """The same, after a look at each published file: the history cannot see one get lost."""
    return [_verify(pipeline, status) for status in found]


def _verify(pipeline: Pipeline, status: Status) -> Status:
    stage, observed = Stage.ATTRIBUTION_INPUT, status.observed
    last, path = observed.attempts.get(stage), pipeline.folder.published(stage, status.date)
    if status.state != State.PUBLISHED or (last and last.status == attempts.RUNNING):
        return status
    if pipeline.folder.size(path) == observed.versions[stage].byte_count:
        return status
    command = f"positions run {status.date} --stored"
    said = f"{pipeline.folder.locate(path)} is gone or damaged. Rebuild it: {command}"
    return replace(status, state=State.FAILED, stage=stage, message=said)


def unsettled_days(pipeline: Pipeline, now: dt.datetime) -> list[dt.date]:
    """Every watched day that may need attention, however long ago. The rest are published."""
    database, calendar = pipeline.database, pipeline.calendar
    days = set(calendar.between(pipeline.settings.monitor.watch_from, calendar.today(now)))
    doubtful = days - versions.published_days(database, Stage.ATTRIBUTION_INPUT)
    doubtful |= {day for day, _ in versions.with_changed_inputs(database)}
    later = facts.alias()
    is_mended = sa.exists().where(
        later.c.logical_period == facts.c.logical_period,
        later.c.task == facts.c.task,
        later.c.id > facts.c.id,
        later.c.status == attempts.SUCCESS,
    )
    not_well = facts.c.status.in_([attempts.FAILED, attempts.RUNNING])
    doubtful.update(database.column(sa.select(facts.c.logical_period).where(not_well, ~is_mended)))
    for decided in days.intersection(pipeline.decisions().days):
        doubtful |= {decided, calendar.shift(decided, 1)}
    return sorted(doubtful & days)


def _observe(pipeline: Pipeline, dates: Collection[dt.date]) -> list[Observed]:
    decisions = pipeline.decisions()
    days = [Day(date, pipeline.calendar, decisions) for date in sorted(dates)]
    # Attempts first: a publish between the two queries then shows as running, not as absent.
    latest = attempts.latest_attempts(pipeline.database, dates)
    current = versions.current(pipeline.database, {*dates, *(d.opening for d in days if d.opening)})
    changed = versions.with_changed_inputs(pipeline.database)
    observed = []
    for day in days:
        built = {s: current[day.date, s] for s in Stage if (day.date, s) in current}
        tried = {s: latest[day.date, s] for s in Stage if (day.date, s) in latest}
        stale = [
            s for s in built if (day.date, s) in changed or _predates_a_decision(s, built[s], day)
        ]
        opening = current.get((day.opening, Stage.JOINED)) if day.opening else None
        observed.append(Observed(day, built, tried, stale, opening))
    return observed


def _predates_a_decision(stage: Stage, version: Row, day: Day) -> bool:
    skipped_then = set(version.skipped_portfolios)
    if stage == Stage.FETCH_POSITIONS:
        return bool(skipped_then - day.skipped_portfolios)
    if stage == Stage.FILTERED:
        return skipped_then != day.skipped_portfolios
    return stage == Stage.ATTRIBUTION_INPUT and version.opening != day.opening


def _judge(observed: Observed, now: dt.datetime) -> Status:
    day, trouble = observed.day, observed.trouble
    if skip := day.decisions.given_up(day.date):
        said = f"Given up by {skip.decided_by}: {skip.reason}"
        return Status(observed, State.SKIPPED, message=said)
    running = [stage for stage, row in observed.attempts.items() if row.status == attempts.RUNNING]
    if running and (observed.stale or observed.unbuilt):
        return Status(observed, State.RUNNING, running[0])
    if not trouble:
        return _judge_unbuilt(observed, now) if observed.unbuilt else _judge_built(observed)
    state = _STATE_OF.get(trouble.outcome, State.FAILED)
    if not observed.unbuilt:  # a rerun went wrong, and the earlier version stands
        state = State.OUTDATED if observed.stale and state == State.FAILED else _finished(observed)
    return Status(observed, state, Stage(trouble.task), trouble.failed_check, trouble.message)


def _finished(observed: Observed) -> State:
    return State.PUBLISHED if Stage.ATTRIBUTION_INPUT in observed.versions else State.SKIPPED


def _judge_built(observed: Observed) -> Status:
    if observed.stale:
        stage = observed.stale[0]
        command = f"positions run {observed.day} --from-stage {stage}"
        said = f"An input has changed since it was built. Run: {command}"
        return Status(observed, State.OUTDATED, stage, message=said)
    period = observed.versions.get(Stage.ATTRIBUTION_INPUT)
    said = period.notice if period else "The first close: it opens the first period."
    return Status(observed, _finished(observed), message=said)


def _judge_unbuilt(observed: Observed, now: dt.datetime) -> Status:
    day, stage = observed.day, observed.unbuilt[0]
    last = observed.attempts.get(stage)
    if last and last.outcome == Outcome.WAITING:
        ready = f"The close before it is there now. Run: positions run {day} --from-stage {stage}"
        said = ready if observed.opening else last.message
        return Status(observed, State.WAITING, stage, message=said)
    due = day.calendar.due_in_words(day.date)
    if day.calendar.is_due(day.date, now):
        said = f"Due {due}; {stage} never ran. Run: positions run {day}"
        return Status(observed, State.OVERDUE, stage, message=said)
    return Status(observed, State.PENDING, message=f"Due {due}.")
