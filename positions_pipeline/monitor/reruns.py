"""Works out what `positions rerun` must run: which trading days, which stages and which feeds."""

import datetime as dt
from collections.abc import Iterator, Sequence

from positions_pipeline.errors import Outcome
from positions_pipeline.model.decisions import Ruling
from positions_pipeline.model.stages import FETCHES, Stage, with_downstream
from positions_pipeline.monitor.cases import cases_of
from positions_pipeline.monitor.causes import Trouble
from positions_pipeline.monitor.launches import Launch, with_fetches_to_repeat
from positions_pipeline.monitor.observing import statuses, unsettled_days
from positions_pipeline.monitor.states import Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.stages.fingerprints import DELIVERIES
from positions_pipeline.store import attempts
from positions_pipeline.store.database import Row, utc_now

# With only these causes, nothing suggests that a vendor's data is wrong.
_NOT_THE_VENDORS = {Trouble.LOST, Trouble.CHANGED, Trouble.WAITING}


def days_to_rerun(pipeline: Pipeline, asked: Sequence[dt.date]) -> set[dt.date]:
    """Returns the trading days that `positions rerun` should run.

    These are the days in `asked`, any earlier days that they depend on, and any later days that
    have the same problem.
    """
    later = [date for date in unsettled_days(pipeline, utc_now()) if date > asked[0]]
    cases = cases_of(statuses(pipeline, {*asked, *later}, utc_now(), verify=True))
    dates = {*asked, *(d for case in cases if {*case.dates} & {*asked} for d in case.dates)}
    status = _status(pipeline, asked[0])
    while earlier := _needed_first(pipeline, status):
        dates.add(earlier.date)
        status = earlier
    # A new benchmark or way of valuing is needed for the previous close too.
    opening = status.observed.day.opening
    if opening and any(cause.kind == Trouble.NEW_SETTINGS for cause in status.causes):
        dates.add(opening)
    return dates


def plan_reruns(pipeline: Pipeline, dates: set[dt.date]) -> Iterator[Launch]:
    """Yields the run to launch for each trading day, oldest first.

    Each run is planned only after the previous run ends, because a run changes what the next day
    needs.
    """
    remaining = set(dates)
    while remaining:
        remaining.remove(date := min(remaining))
        status = _status(pipeline, date)
        if status.observed.day.expected_stages:
            yield _launch_of(pipeline, status)
        decisions, later = pipeline.decisions(), pipeline.calendar.between(date)[1:]
        following = next((each for each in later if not decisions.skip_of(each)), None)
        if following and any(cause.lies_on for cause in _status(pipeline, following).causes):
            remaining.add(following)


def _status(pipeline: Pipeline, date: dt.date) -> Status:
    return statuses(pipeline, [date], utc_now(), verify=True)[0]


def _needed_first(pipeline: Pipeline, status: Status) -> Status | None:
    """Returns the status of an earlier day that must run before this day can finish, if there is
    one.
    """
    observed, day = status.observed, status.observed.day
    if not day.expected_stages or day.date < day.settings.monitor.watch_from:
        return None
    awaited = {tried.waits_for for tried in observed.attempts.values()}
    if dates := [cause.lies_on for cause in status.causes if cause.lies_on]:
        earlier = _status(pipeline, min(dates))
        if not earlier.state.is_finished or earlier.date in awaited:
            return earlier
    if day.opening and not observed.is_published(day.opening):
        return _status(pipeline, day.opening)
    return None


def _launch_of(pipeline: Pipeline, status: Status) -> Launch:
    observed, day = status.observed, status.observed.day
    results = attempts.latest_feed_results(pipeline.database, [day.date])
    needed, feeds = {*observed.unbuilt, *observed.changes}, []
    for stage in day.expected_stages:
        tried, version = observed.attempts.get(stage), observed.versions.get(stage)
        if tried and tried.outcome != Outcome.PUBLISHED and not observed.is_dismissed(tried):
            needed.add(stage)
        if version and pipeline.store.locate(version.manifest) is None:
            needed.add(stage)
        for feed in day.settings.feeds_of(FETCHES[stage]) if stage in FETCHES else ():
            if _must_ask(status, stage, feed, results.get((day.date, feed.name))):
                needed.add(stage)
                feeds.append(feed.name)
    if status.observed.lost_file:
        needed.add(Stage.ATTRIBUTION_INPUT)
    stages = with_downstream(*needed) if needed and status.fault else day.expected_stages
    return Launch(day.date, with_fetches_to_repeat(observed, stages), feeds)


def _must_ask(status: Status, stage: Stage, feed: Feed, last: Row | None) -> bool:
    """True if a rerun must fetch the feed from its source, rather than use the stored delivery."""
    observed, day = status.observed, status.observed.day
    version = observed.versions.get(stage)
    is_in_use = bool(version and feed.name in version.manifest.own_digests)
    if last is None or not (last.delivery or is_in_use):
        return True
    # A source with no date in its address has moved on to a later day, unless its rows are dated.
    is_replaced = any(why.aspect == DELIVERIES for why in observed.changes.get(stage, ()))
    is_todays = day.date == day.calendar.starting_on(day.calendar.today(utc_now()))
    if not (feed.is_dated or is_todays or is_replaced or not is_in_use):
        return False
    if feed.is_files:
        return Fetcher(feed, day).stamp() not in (None, last.stamp)
    # An HTTP or SQL source cannot say whether it has changed, so it is asked if it may be at fault.
    started = max(tried.started_at for tried in observed.attempts.values())
    is_decided = any(
        each.kind in (Ruling.ACCEPT, Ruling.SKIP, Ruling.UNLOCK) and each.decided_at > started
        for each in day.decisions.on(day.date)
    )
    is_cleared = status.fault and all(
        cause.lies_on or cause.kind in _NOT_THE_VENDORS for cause in status.causes
    )
    return not (is_decided or is_cleared)
