"""Decides which days are worth running again, and from which stage."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.model.stages import DATASETS, FETCHES, Stage, with_downstream
from positions_pipeline.monitor.states import Observed, State, Status, statuses, unsettled_days
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.sources.transport.stamps import stamps
from positions_pipeline.store import attempts

_PER_TICK = 5
# Each costs a listing at the source, and a tick has a minute.
_TROUBLED_DAYS_PROBED = 60
# The schedule gets this long to start a day before the sensor does it instead.
_SCHEDULES_TURN = dt.timedelta(minutes=5)
_LONGEST_PAUSE_MINUTES = 60


class Launched(NamedTuple):
    """How often the sensor has launched a day, and when it last did, as a timestamp."""

    times: int = 0
    at: float = 0


@dataclass(frozen=True)
class Launch:
    date: dt.date
    stages: list[Stage]


def plan_launches(
    pipeline: Pipeline,
    now: dt.datetime,
    in_flight: Collection[dt.date],
    launched: Mapping[dt.date, Launched],
) -> tuple[list[Launch], set[dt.date]]:
    """What to launch now, oldest first, and the days that are still being watched."""
    monitor, runnable = pipeline.settings.monitor, pipeline.calendar.runnable(now)
    runnable = [day for day in runnable if day >= monitor.watch_from]
    recent = set(runnable[::-1][: monitor.catch_up_days])
    correctable = set(runnable[::-1][: monitor.correction_days])
    watched = correctable | set(unsettled_days(pipeline, now)).intersection(runnable)
    days = [status.observed for status in statuses(pipeline, watched, now)]
    troubled = [o.day.date for o in days if o.trouble and o.day.expected_stages]
    probed = correctable | set(troubled[-_TROUBLED_DAYS_PROBED:])
    fetchers = {
        (o.day.date, stage): Fetcher(feed, o.day)
        for o in days
        for stage in o.attempts
        if o.day.date in probed and (feed := _feed_of(o, stage))
    }
    stamped = stamps(fetchers)

    launches = []
    for observed in days:
        date, before = observed.day.date, launched.get(observed.day.date, Launched())
        is_busy = date in in_flight or observed.day.opening in in_flight
        if is_busy or before.times >= monitor.max_launches:
            continue
        latest = max((row.started_at.timestamp() for row in observed.attempts.values()), default=0)
        pause = 60 * min(2 ** max(before.times - 1, 0), _LONGEST_PAUSE_MINUTES)
        has_paused = now.timestamp() >= max(latest, before.at) + pause
        if before.at > latest and not has_paused:
            continue  # the last launch left no trace, so the next may fare no better
        may_start = date in recent and now >= pipeline.calendar.run_at(date) + _SCHEDULES_TURN
        starts_today = date == pipeline.calendar.starting_on(pipeline.calendar.today(now))
        moment = _Moment(may_start, has_paused and date in recent, stamped, starts_today)
        needed = [s for s in observed.day.expected_stages if _needs_run(observed, s, moment)]
        if stages := _buildable(observed, with_downstream(*needed)):
            launches.append(Launch(date, stages))
        if len(launches) == _PER_TICK:
            break
    return launches, watched


def in_the_daemons_hands(
    pipeline: Pipeline, days: Sequence[Status], now: dt.datetime
) -> set[dt.date]:
    """The days that the arrival sensor is likely to start by itself."""
    recent = pipeline.calendar.runnable(now)[::-1][: pipeline.settings.monitor.catch_up_days]
    outdated = {s.date for s in days if s.observed.stale}
    released = {s.date for s in days if s.state == State.WAITING and s.observed.opening}
    return {*recent, *outdated, *released}


class _Moment(NamedTuple):
    may_start: bool
    may_poll: bool
    stamps: Mapping[tuple[dt.date, Stage], str | None]
    starts_today: bool


def _needs_run(observed: Observed, stage: Stage, moment: _Moment) -> bool:
    last, day = observed.attempts.get(stage), observed.day
    # A source with no date in its address holds another day's data at any other time.
    is_undated = stage in FETCHES and not day.feed(stage).is_dated
    if is_undated and (stage in observed.versions or not moment.starts_today):
        return False
    if last is None:
        return moment.may_start
    if last.status == attempts.RUNNING:
        return False
    if last.outcome == Outcome.WAITING:
        return observed.opening is not None
    dataset, failed = DATASETS[stage], last.status == attempts.FAILED
    feed = _feed_of(observed, stage)
    # A securities file describes today; a change in it is no reason to restate last week.
    if feed and (failed or feed.name != "securities"):
        stamp = moment.stamps.get((day.date, stage))
        got_that_far = last.source_stamp or last.outcome != Outcome.FAILED
        if stamp and stamp != last.source_stamp and got_that_far:
            return True
    if not failed:
        return stage in observed.stale

    inputs = [observed.versions.get(upstream) for upstream in dataset.upstream]
    inputs += [observed.opening] if stage == Stage.ATTRIBUTION_INPUT else []
    changes = [version.published_at for version in inputs if version]
    changes += [decision.decided_at for decision in day.decisions.on(day.date)]
    if any(change > last.started_at for change in changes):
        return True
    # What cannot be watched is polled: a remote source, an outage, a killed process.
    is_remote = feed and not feed.is_files and last.failure_kind != FailureKind.CODE
    was_down = last.outcome == Outcome.MISSING and last.source_stamp is not None
    return moment.may_poll and bool(is_remote or was_down or last.outcome == Outcome.INTERRUPTED)


def _feed_of(observed: Observed, stage: Stage) -> Feed | None:
    dataset = DATASETS[stage]
    return getattr(observed.day.settings, dataset.feed or dataset.reference or "", None)


def _buildable(observed: Observed, stages: list[Stage]) -> list[Stage]:
    """Without those whose other input is neither published nor about to be."""
    chosen: list[Stage] = []
    for stage in stages:
        if all(u in chosen or u in observed.versions for u in DATASETS[stage].upstream):
            chosen.append(stage)
    return chosen
