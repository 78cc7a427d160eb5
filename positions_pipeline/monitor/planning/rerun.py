"""Chooses the trading days for `positions rerun`, and has each planned when its turn comes."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import replace

from positions_pipeline.errors import Outcome
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.findings import LOCKED
from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.monitor.planning.planner import Launch, look_at_feeds, plan
from positions_pipeline.monitor.states import Status, Trouble, statuses, unsettled_days
from positions_pipeline.monitor.states.observed import EARLIER
from positions_pipeline.monitor.states.steps import by_cause
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store.attempts import TROUBLE


def plan_reruns(pipeline: Pipeline, named: Sequence[dt.date]) -> Iterator[Launch]:
    """Yields runs for the named days, the earlier days that they need, and the days they affect.

    Each is planned when the one before has ended, because a run changes what the next day needs.
    """
    later = [date for date in unsettled_days(pipeline, utc_now()) if date > named[0]]
    remaining = {*named, *_needed_first(pipeline, _status(pipeline, named[0]))}
    for group in by_cause(statuses(pipeline, {*named, *later}, utc_now(), verify=True)):
        if any(status.date in named for status in group):
            remaining.update(status.date for status in group)
    newest = (v.manifest for stage in FETCHES for v in pipeline.versions.newest(stage))
    dateless = {each.stage: each.day for each in newest if "as_of" in each.empty_columns}
    while remaining:
        remaining.remove(date := min(remaining))
        status, seen = _status(pipeline, date), look_at_feeds(pipeline, [date], [date], utc_now())
        to_try = _stages_to_try(pipeline, status, is_named=date in named)
        if launch := plan(
            status, replace(seen, to_try=to_try, by_hand=True, dateless_until=dateless)
        ):
            yield launch
        decisions, later = pipeline.decisions(), pipeline.calendar.between(date)[1:]
        following = next((each for each in later if not decisions.skip_of(each)), None)
        if following and any(cause.lies_on for cause in _status(pipeline, following).causes):
            remaining.add(following)


def _status(pipeline: Pipeline, date: dt.date) -> Status:
    return statuses(pipeline, [date], utc_now(), verify=True)[0]


def _needed_first(pipeline: Pipeline, status: Status) -> Iterator[dt.date]:
    """Yields the earlier days that must run before this day can finish, going back from it."""
    while (day := status.observed.day).expected_stages:
        observed, lies_on = status.observed, [c.lies_on for c in status.causes if c.lies_on]
        earlier = _status(pipeline, min(lies_on)) if lies_on else None
        awaited = {tried.waits_for for tried in observed.attempts.values()}
        is_watched = day.date >= day.settings.monitor.watch_from
        if is_watched and earlier and (not earlier.state.is_finished or earlier.date in awaited):
            status = earlier
        elif is_watched and day.opening and _needs_its_opening(pipeline, status, day.opening):
            status = _status(pipeline, day.opening)
        else:
            # A new benchmark, way of valuing or reference row is needed for the previous close too.
            is_needed = any(cause.kind == Trouble.NEW_SETTINGS for cause in status.causes)
            if day.opening and (is_needed or any(c.origin == EARLIER for c in observed.stale)):
                yield day.opening
            return
        yield status.date


def _needs_its_opening(pipeline: Pipeline, status: Status, opening: dt.date) -> bool:
    """True if the previous close is missing, or carries something from a day since corrected."""
    if not status.observed.is_published(opening):
        return True
    stale = _status(pipeline, opening).observed.stale if status.fault else []
    return bool(stale) and all(c.origin == EARLIER and c.kind == Trouble.CHANGED for c in stale)


def _stages_to_try(pipeline: Pipeline, status: Status, *, is_named: bool) -> set[Stage]:
    """Returns every stage, or only the unfinished ones of a day that is run for another's sake."""
    observed = status.observed
    # A published day lacks a stage if its feed was added later, as transactions may be.
    lacking = set(observed.day.expected_stages if is_named else observed.attempts)
    lacking -= observed.versions.keys()
    stages = {*observed.unbuilt, *lacking, *(cause.stage for cause in observed.changes)}
    for stage, version in observed.versions.items():
        tried = observed.attempts.get(stage)
        outcome = tried.outcome if tried else Outcome.PUBLISHED
        # A resend that was refused and dismissed would only be refused again, unless by a lock
        # that has since been lifted.
        is_refused = outcome in TROUBLE or (outcome == Outcome.PARTIAL and not observed.withheld)
        is_freed = tried and tried.failed_check == LOCKED and not observed.day.is_locked
        is_dismissed = tried and is_refused and not is_freed and observed.is_dismissed(tried)
        is_wanted = is_named or not status.only_waits or outcome != Outcome.PUBLISHED
        if (is_wanted and not is_dismissed) or not pipeline.store.locate(version.manifest):
            stages.add(stage)
    return stages
