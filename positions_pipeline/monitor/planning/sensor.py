"""Chooses the days that the arrival sensor looks at, and finds out what is new for each.

A source that does not answer in time is treated as having nothing new.
"""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from positions_pipeline.background import in_background
from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Ruling
from positions_pipeline.model.stages import FETCHES, Stage, with_upstream
from positions_pipeline.monitor.planning.planner import Launch, look_at_feeds, plan
from positions_pipeline.monitor.states import statuses, unsettled_days
from positions_pipeline.monitor.states.observed import Observed
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages import changes
from positions_pipeline.store.database import Row
from positions_pipeline.store.versions import Key, Version

_PER_TICK = 5
# A tick has 60 seconds. Each day probed costs a file listing at the source, and all may take 20.
_TROUBLED_DAYS_PROBED, _SECONDS_FOR_REFERENCES = 60, 10
# The schedule gets this long to start a day before the sensor does it instead.
_SCHEDULES_TURN = dt.timedelta(minutes=5)
_LONGEST_PAUSE_MINUTES = 60

_HARMLESS = (Ruling.LOCK, Ruling.DISMISS)


class Launched(NamedTuple):
    """How often the sensor has launched a day, and when it last did, as a timestamp."""

    times: int = 0
    at: float = 0


def plan_tick(
    pipeline: Pipeline,
    now: dt.datetime,
    in_flight: Collection[dt.date],
    launched: Mapping[dt.date, Launched],
) -> tuple[list[Launch], set[dt.date]]:
    """Returns the runs to launch now, oldest first, and the days that the sensor is watching."""
    calendar, monitor = pipeline.calendar, pipeline.settings.monitor
    runnable = [day for day in reversed(calendar.runnable(now)) if day >= monitor.watch_from]
    recent, correctable = runnable[: monitor.catch_up_days], runnable[: monitor.correction_days]
    read_remote_references(pipeline, correctable, now)
    watched = {*correctable, *set(unsettled_days(pipeline, now)).intersection(runnable)}
    days = statuses(pipeline, watched, now)
    troubled = [each.observed for each in days if _fell_short(each.observed)]
    troubled = troubled[-_TROUBLED_DAYS_PROBED:]
    outdated = [s.date for s in days if any(c.stage in FETCHES for c in s.observed.changes)]
    probed = {*correctable, *outdated[:_TROUBLED_DAYS_PROBED], *(t.day.date for t in troubled)}
    seen = look_at_feeds(pipeline, watched, probed, now)
    references = _stamps_of_references(troubled)
    awaited = {date for s in days if _fell_short(s.observed) for date in _days_behind(s.observed)}
    current = pipeline.versions.current(awaited)

    launches: list[Launch] = []
    for status in days:
        observed, date = status.observed, status.date
        before = launched.get(date, Launched())
        if date in in_flight or observed.day.opening in in_flight:
            continue
        latest = max((row.started_at.timestamp() for row in observed.attempts.values()), default=0)
        pause = 60 * min(2 ** max(before.times - 1, 0), _LONGEST_PAUSE_MINUTES)
        has_paused = now.timestamp() >= max(latest, before.at) + pause
        # A launch that recorded no attempt is not repeated before the pause is over.
        if before.times >= monitor.max_launches or (before.at > latest and not has_paused):
            continue
        may_poll = has_paused and date in recent
        to_try = [
            stage
            for stage, tried in _fell_short(observed).items()
            if _has_news(observed, tried, current, references.get(tried.id))
            or (may_poll and _gives_no_sign(observed.day, tried))
        ]
        if date in recent and now >= calendar.run_at(date) + _SCHEDULES_TURN:
            to_try += [stage for stage in observed.unbuilt if stage not in observed.attempts]
        if launch := plan(status, replace(seen, to_try=to_try, may_poll=may_poll)):
            launches.append(launch)
    return launches[:_PER_TICK], watched


def read_remote_references(pipeline: Pipeline, dates: Sequence[dt.date], now: dt.datetime) -> None:
    """Compares published days with remote reference feeds. `statuses` does so with local ones."""
    if all(feed.is_local for feed in pipeline.settings.feeds if not feed.has_entities):
        return
    found = pipeline.versions.current(dates).values()
    reading = in_background(partial(changes.compared, pipeline, found, remote_at=now))
    if wait([reading], _SECONDS_FOR_REFERENCES).done:
        reading.result()


def _stamps_of_references(days: Sequence[Observed]) -> dict[int, str]:
    """Returns the stamp that each stopped attempt's reference files have now, by attempt id."""
    looks = {
        tried.id: in_background(partial(changes.references_stamp, stage, observed.day))
        for observed in days
        for stage, tried in _fell_short(observed).items()
    }
    wait(looks.values(), _SECONDS_FOR_REFERENCES)
    return {attempt_id: look.result() for attempt_id, look in looks.items() if look.done()}


def _fell_short(observed: Observed) -> dict[Stage, Row]:
    went_well = (None, Outcome.PUBLISHED)
    return {stage: row for stage, row in observed.attempts.items() if row.outcome not in went_well}


def _has_news(
    observed: Observed, tried: Row, current: Mapping[Key, Version], references_stamp: str | None
) -> bool:
    """True if, since the attempt, an input was built, a person decided, or a reference changed."""
    stage, day = Stage(tried.task), observed.day
    behind = _days_behind(observed) if stage == Stage.ATTRIBUTION_INPUT else [day.date]
    inputs = [current.get((date, each)) for date in behind for each in with_upstream(stage)[:-1]]
    decided = [d for date in behind for d in day.decisions.on(date) if d.kind not in _HARMLESS]
    is_rebuilt = any(version and version.attempt_id > tried.id for version in inputs)
    is_decided = any(decision.decided_at > tried.started_at for decision in decided)
    is_changed = bool(references_stamp and tried.source_stamp not in (None, references_stamp))
    return is_rebuilt or is_decided or is_changed


def _gives_no_sign(day: Day, tried: Row) -> bool:
    """True after a killed process, or if a remote reference feed may have been at fault."""
    kinds = Stage(tried.task).declared.references
    is_remote = not all(feed.is_local for kind in kinds for feed in day.settings.feeds_of(kind))
    is_killed: bool = tried.outcome == Outcome.INTERRUPTED
    return is_killed or (is_remote and tried.failure_kind != FailureKind.CODE)


def _days_behind(observed: Observed) -> list[dt.date]:
    """Returns the days from the previous close to this one, and any other that it waited for."""
    day = observed.day
    awaited = [tried.waits_for for tried in observed.attempts.values() if tried.waits_for]
    return [*day.calendar.between(day.opening or day.date, day.date), *awaited]
