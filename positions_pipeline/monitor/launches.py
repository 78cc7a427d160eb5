"""Decides which trading days the sensor should run, from which stage, and which feeds to fetch."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.model.decisions import Ruling
from positions_pipeline.model.stages import FETCHES, Stage, stages_of, upstream_of, with_downstream
from positions_pipeline.monitor.arrivals import Arrivals, look_at_sources, read_remote_references
from positions_pipeline.monitor.observed import Observed, Tried
from positions_pipeline.monitor.observing import statuses, unsettled_days
from positions_pipeline.monitor.states import State, Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.stages.fingerprints import selection
from positions_pipeline.store import versions

_PER_TICK = 5
# Each day probed costs a file listing at the source, and a sensor tick has only a minute.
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
    stages: Sequence[Stage]
    feeds: Sequence[str] | None = None
    """The feeds to fetch from their sources. The others are read from the store. None fetches all.
    """


class _Moment(NamedTuple):
    may_start: bool
    may_poll: bool
    starts_today: bool
    arrivals: Arrivals
    published_at: Mapping[versions.Key, dt.datetime]


def plan_launches(
    pipeline: Pipeline,
    now: dt.datetime,
    in_flight: Collection[dt.date],
    launched: Mapping[dt.date, Launched],
) -> tuple[list[Launch], set[dt.date]]:
    """Returns the runs to launch now, oldest first, and the days that the sensor is watching."""
    calendar, monitor = pipeline.calendar, pipeline.settings.monitor
    runnable = [day for day in calendar.runnable(now) if day >= monitor.watch_from]
    recent = set(runnable[::-1][: monitor.catch_up_days])
    correctable = set(runnable[::-1][: monitor.correction_days])
    read_remote_references(pipeline, correctable, now)
    watched = correctable | set(unsettled_days(pipeline, now)).intersection(runnable)
    days = [status.observed for status in statuses(pipeline, watched, now)]
    troubled = [each.day.date for each in days if any(map(_fell_short, each.attempts.values()))]
    outdated = [each.day.date for each in days if each.changes.keys() & FETCHES]
    probed = correctable | {*troubled[-_TROUBLED_DAYS_PROBED:], *outdated[:_TROUBLED_DAYS_PROBED]}
    arrivals = look_at_sources(pipeline, [each for each in days if each.day.date in probed])
    awaited = {date for each in days if each.day.date in troubled for date in _days_behind(each)}
    published_at = versions.publication_times(pipeline.database, awaited)

    launches = []
    for observed in days:
        date, before = observed.day.date, launched.get(observed.day.date, Launched())
        is_busy = date in in_flight or observed.day.opening in in_flight
        if is_busy or before.times >= monitor.max_launches:
            continue
        latest = max(
            (tried.started_at.timestamp() for tried in observed.attempts.values()), default=0
        )
        pause = 60 * min(2 ** max(before.times - 1, 0), _LONGEST_PAUSE_MINUTES)
        has_paused = now.timestamp() >= max(latest, before.at) + pause
        if before.at > latest and not has_paused:
            continue  # the last launch recorded no attempt, so wait before trying again
        moment = _Moment(
            may_start=date in recent and now >= calendar.run_at(date) + _SCHEDULES_TURN,
            may_poll=has_paused and date in recent,
            starts_today=date == calendar.starting_on(calendar.today(now)),
            arrivals=arrivals,
            published_at=published_at,
        )
        if launch := _launch_of(observed, moment):
            launches.append(launch)
        if len(launches) == _PER_TICK:
            break
    return launches, watched


def in_the_daemons_hands(
    pipeline: Pipeline, days: Sequence[Status], now: dt.datetime
) -> set[dt.date]:
    """The days that the arrival sensor is likely to start by itself."""
    recent = pipeline.calendar.runnable(now)[::-1][: pipeline.settings.monitor.catch_up_days]
    outdated = {status.date for status in days if status.observed.stale}
    released = {
        s.date
        for s in days
        if s.state == State.WAITING and s.observed.is_published(s.observed.day.opening)
    }
    return {*recent, *outdated, *released}


def with_fetches_to_repeat(observed: Observed, stages: Collection[Stage]) -> list[Stage]:
    """Returns `stages`, plus any earlier fetch stage that must run again.

    A fetch stage must run again if the settings that select its rows have changed, because the new
    settings may select rows that were never checked.
    """
    day = observed.day
    read = {each for stage in stages for each in upstream_of(stage, day.settings)} & FETCHES.keys()
    again = [
        fetch
        for fetch in read & observed.versions.keys()
        if observed.versions[fetch].manifest.selection != selection(fetch, day)
    ]
    return [stage for stage in stages_of(day.settings) if stage in stages or stage in again]


def _launch_of(observed: Observed, moment: _Moment) -> Launch | None:
    feeds, needed = [], []
    for stage in observed.day.expected_stages:
        last = observed.attempts.get(stage)
        if last and last.outcome is None:
            continue
        is_due_again = _needs_run(observed, stage, moment)
        own = observed.day.settings.feeds_of(FETCHES[stage]) if stage in FETCHES else []
        asked = [
            feed.name for feed in own if _needs_asking(observed, stage, feed, is_due_again, moment)
        ]
        # A fetch that has never run has no stored delivery to fall back on.
        if asked or (is_due_again and (last or not own)):
            feeds += asked
            needed.append(stage)
    stages = _buildable(observed, with_fetches_to_repeat(observed, with_downstream(*needed)))
    return Launch(observed.day.date, stages, feeds) if stages else None


def _needs_run(observed: Observed, stage: Stage, moment: _Moment) -> bool:
    """True if the stage should run for a reason other than a new delivery, such as a new input."""
    last, day = observed.attempts.get(stage), observed.day
    if last is None:
        return moment.may_start and stage in observed.unbuilt
    if not _fell_short(last) or last.outcome == Outcome.PARTIAL:
        # On a locked day, the run publishes nothing and only measures the correction's effect.
        stale = next(iter(observed.changes.get(stage, ())), None)
        is_ours_to_rebuild = stale and not (stale.needs_a_person or stale.lies_in_the_opening)
        if stage not in observed.versions or is_ours_to_rebuild:
            return True
    if not _fell_short(last):
        return False

    behind = _days_behind(observed) if stage == Stage.ATTRIBUTION_INPUT else [day.date]
    changes = [
        moment.published_at.get((date, upstream))
        for date in behind
        for upstream in stage.declared.upstream
    ]
    decided = [decision for date in behind for decision in day.decisions.on(date)]
    changes += [
        each.decided_at for each in decided if each.kind not in (Ruling.LOCK, Ruling.DISMISS)
    ]
    if any(change and change > last.started_at for change in changes):
        return True
    # A close that is rebuilt with the same rows keeps its version, but has a later attempt.
    closes = observed.opening.versions.values() if observed.opening else ()
    if last.outcome == Outcome.WAITING and any(each.attempt_id > last.id for each in closes):
        return True
    if moment.arrivals.has_new_references(day.date, last):
        return True
    # A remote reference feed or a killed process gives no sign of a change, so retry at intervals.
    references = [
        feed for kind in stage.declared.references for feed in day.settings.feeds_of(kind)
    ]
    is_remote = last.failure_kind != FailureKind.CODE and not all(f.is_local for f in references)
    return moment.may_poll and (is_remote or last.outcome == Outcome.INTERRUPTED)


def _needs_asking(
    observed: Observed, stage: Stage, feed: Feed, is_due_again: bool, moment: _Moment
) -> bool:
    date = observed.day.date
    last = moment.arrivals.results.get((date, feed.name))
    is_published = bool(last and last.outcome == Outcome.PUBLISHED and stage in observed.versions)
    # A source with no date in its address holds another day's data at any other time.
    if not feed.is_dated and (is_published or not moment.starts_today):
        return False
    if last is None:
        return is_due_again
    if moment.arrivals.has_new_files(date, feed):
        return True
    if last.outcome == Outcome.PUBLISHED:
        return False
    was_down = last.outcome == Outcome.MISSING and last.stamp is not None
    return (is_due_again and not last.delivery) or (
        moment.may_poll and (was_down or not feed.is_files)
    )


def _fell_short(tried: Tried) -> bool:
    return tried.outcome not in (None, Outcome.PUBLISHED)


def _days_behind(observed: Observed) -> list[dt.date]:
    """Returns the dates that a trading day depends on.

    They run from the previous close through the day itself, and include any other date that the
    day's latest attempts waited for.
    """
    day = observed.day
    awaited = [tried.waits_for for tried in observed.attempts.values() if tried.waits_for]
    return [*day.calendar.between(day.opening or day.date, day.date), *awaited]


def _buildable(observed: Observed, stages: list[Stage]) -> list[Stage]:
    """Returns the stages that can run now.

    A stage can run if each of its inputs is already published, or will be built earlier in the same
    run.
    """
    chosen: list[Stage] = []
    for stage in stages:
        if all(
            upstream in chosen or upstream in observed.versions
            for upstream in upstream_of(stage, observed.day.settings)
        ):
            chosen.append(stage)
    return chosen
