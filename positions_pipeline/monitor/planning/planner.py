"""Decides which of a trading day's stages to run, and which feeds to fetch from their sources.

The sensor and `positions rerun` follow the same rules. The sensor tries again only when something
has changed, and never restates a day for new settings. A person who asks needs no such reason.
"""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from positions_pipeline.errors import Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Ruling
from positions_pipeline.model.stages import FETCHES, Stage, stages_of, upstream_of, with_downstream
from positions_pipeline.monitor.states import Status, Trouble
from positions_pipeline.monitor.states.observed import EARLIER, Observed
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.transport.fetcher import Fetcher, stamps
from positions_pipeline.stages.changes import DELIVERIES, selection, taken_back
from positions_pipeline.store.database import Row

# With only these causes, nothing suggests that a vendor's data is wrong.
_NOT_THE_VENDORS = {Trouble.LOST, Trouble.CHANGED, Trouble.WAITING}


@dataclass(frozen=True)
class Launch:
    date: dt.date
    stages: Sequence[Stage]
    feeds: Sequence[str] | None = None
    """The feeds to fetch. The others are read from the store. None fetches all."""


@dataclass(frozen=True)
class Occasion:
    """Who is planning, and what they have seen beyond the day's own record."""

    now: dt.datetime
    results: Mapping[tuple[dt.date, str], Row]
    """Each feed's last result, by trading day and feed name."""
    stamps: Mapping[tuple[dt.date, str], str | None]
    """The stamp that each feed's files have now. None if there are none, or they are not files."""
    to_try: Collection[Stage] = ()
    """The stages that are worth another attempt, or a first, if they are unfinished."""
    may_poll: bool = False
    """True if it is time to ask again a source that has not delivered, and gives no sign."""
    by_hand: bool = False
    dateless_until: Mapping[Stage, dt.date] = field(default_factory=dict)
    """The newest published day of each fetch whose rows bear no date."""


def look_at_feeds(
    pipeline: Pipeline, dates: Collection[dt.date], probed: Collection[dt.date], now: dt.datetime
) -> Occasion:
    """Loads the feeds' last results on `dates`, and lists their files on the `probed` days."""
    results, decisions = pipeline.attempts.latest_feed_results(dates), pipeline.decisions()
    fetchers = {
        (date, feed.name): Fetcher(feed, Day(date, pipeline.calendar, decisions))
        for date in sorted(probed)
        for feed in pipeline.settings.feeds
        if (date, feed.name) in results
    }
    return Occasion(now, results, stamps(fetchers))


def plan(status: Status, occasion: Occasion) -> Launch | None:
    observed, needed, feeds = status.observed, [], []
    for stage in observed.day.expected_stages:
        tried = observed.attempts.get(stage)
        if tried and tried.outcome is None and not occasion.by_hand:
            continue
        is_due = _is_due(observed, stage, occasion)
        own = observed.day.settings.feeds_of(FETCHES[stage]) if stage in FETCHES else []
        asked = [feed.name for feed in own if _must_ask(status, stage, feed, is_due, occasion)]
        # A fetch that has never run has no stored delivery to fall back on.
        if asked or (is_due and (tried or not own)):
            feeds += asked
            needed.append(stage)
    stages: list[Stage] = []
    for stage in with_fetches_to_repeat(observed, with_downstream(*needed)):
        if {*stages, *observed.versions} >= {*upstream_of(stage, observed.day.settings)}:
            stages.append(stage)
    return Launch(status.date, stages, feeds) if stages else None


def with_fetches_to_repeat(observed: Observed, stages: Collection[Stage]) -> list[Stage]:
    """Adds each fetch whose settings have changed, and may now select unchecked rows."""
    day = observed.day
    read = {each for stage in stages for each in upstream_of(stage, day.settings)} & FETCHES.keys()
    fetched = {each: observed.versions[each].manifest for each in read & observed.versions.keys()}
    again = [each for each in fetched if fetched[each].selection != selection(each, day)]
    return [stage for stage in stages_of(day.settings) if stage in stages or stage in again]


def _is_due(observed: Observed, stage: Stage, occasion: Occasion) -> bool:
    """True if the stage should run, whether or not a feed has delivered anything new."""
    tried = observed.attempts.get(stage)
    change = next((each for each in observed.changes if each.stage == stage), None)
    if stage in occasion.to_try:
        return True
    if not tried or tried.outcome not in (Outcome.PUBLISHED, Outcome.PARTIAL):
        return False
    # On a locked day, the run publishes nothing and only measures the correction's effect.
    is_to_rebuild = change and change.kind != Trouble.NEW_SETTINGS and change.origin != EARLIER
    return bool(is_to_rebuild) or stage not in observed.versions


def _must_ask(status: Status, stage: Stage, feed: Feed, is_due: bool, occasion: Occasion) -> bool:
    """True if the feed must be fetched from its source, and not read from the store."""
    observed, day, by_hand = status.observed, status.observed.day, occasion.by_hand
    last = occasion.results.get((day.date, feed.name))
    stamp = occasion.stamps.get((day.date, feed.name))
    version = observed.versions.get(stage)
    is_in_use = bool(version and feed.name in version.manifest.own_digests)
    if not feed.is_dated:
        # Such a source soon holds a later day's data, so only a person may ask it for an older day.
        is_todays = day.date == day.calendar.starting_on(day.calendar.today(occasion.now))
        is_replaced = any(c.stage == stage and c.origin == DELIVERIES for c in observed.changes)
        is_settled = is_in_use and last and last.outcome == Outcome.PUBLISHED
        # Rows with no date would not show that the source has been overwritten by a later day's.
        newest = occasion.dateless_until.get(stage)
        may_be_later = newest and (newest > day.date or not (last and last.delivery))
        if by_hand and not is_todays and (may_be_later or (is_in_use and not is_replaced)):
            return False
        if not by_hand and (is_settled or not is_todays):
            return False
    if last is None:
        return is_due or by_hand
    # An attempt that broke before it looked at the files says nothing about them.
    if stamp and stamp != last.stamp and (last.stamp or last.outcome != Outcome.FAILED):
        return True
    gone = {name for (date, name), now in occasion.stamps.items() if date == day.date and not now}
    if feed.name in taken_back(day, occasion.results, gone):
        return True
    if by_hand:
        if not (last.delivery or is_in_use):
            return True
        if day.may_lack(feed) and any(cause.kind == Trouble.REFUSED for cause in status.causes):
            return True  # the entry may have been taken back, from a source that shows no sign
        # A corrected file may keep its size and time, so a file that is there is read again.
        return bool(stamp) and is_due if feed.is_files else _may_be_at_fault(status)
    was_down = last.outcome == Outcome.MISSING and last.stamp is not None
    is_polled = occasion.may_poll and (was_down or not feed.is_files)
    return last.outcome != Outcome.PUBLISHED and (is_polled or (is_due and not last.delivery))


def _may_be_at_fault(status: Status) -> bool:
    """True if it is worth asking an HTTP or SQL source, which cannot say whether it has changed."""
    observed = status.observed
    started = max(tried.started_at for tried in observed.attempts.values())
    is_decided = any(
        each.kind in (Ruling.ACCEPT, Ruling.SKIP, Ruling.UNLOCK) and each.decided_at > started
        for each in observed.day.decisions.on(status.date)
    )
    is_elsewhere = (cause.lies_on or cause.kind in _NOT_THE_VENDORS for cause in status.causes)
    return not (is_decided or (status.fault and all(is_elsewhere)))
