"""Finds the files that are new at the sources since each trading day's last attempt.

A source that does not answer in time is treated as having nothing new.
"""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial

from positions_pipeline.background import in_background
from positions_pipeline.errors import Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.observed import Observed, Tried
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.sources.transport.stamps import stamps
from positions_pipeline.stages import changes, fingerprints
from positions_pipeline.store import attempts, versions
from positions_pipeline.store.database import Row

# A sensor tick has 60 seconds, of which listing the delivered files may take 20.
_SECONDS_FOR_REFERENCES = 10


@dataclass(frozen=True)
class Arrivals:
    results: Mapping[tuple[dt.date, str], Row]
    """Each feed's last result, by trading day and feed name."""
    files: Mapping[tuple[dt.date, str], str | None]
    references: Mapping[tuple[dt.date, Stage], str]

    def has_new_files(self, date: dt.date, feed: Feed) -> bool:
        stamp, last = self.files.get((date, feed.name)), self.results[date, feed.name]
        # An attempt that broke before it looked at the files says nothing about them.
        had_looked = last.stamp or last.outcome != Outcome.FAILED
        return bool(stamp and stamp != last.stamp and had_looked)

    def has_new_references(self, date: dt.date, last: Tried) -> bool:
        stamp = self.references.get((date, last.stage))
        return bool(stamp and last.source_stamp and stamp != last.source_stamp)


def look_at_sources(pipeline: Pipeline, days: Sequence[Observed]) -> Arrivals:
    settings = pipeline.settings
    results = attempts.latest_feed_results(pipeline.database, [each.day.date for each in days])
    fetchers = {
        (each.day.date, feed.name): Fetcher(feed, each.day)
        for each in days
        for feed in settings.feeds
        if (each.day.date, feed.name) in results
    }
    looks = {
        (each.day.date, stage): in_background(partial(_references_stamp, stage, each.day))
        for each in days
        for stage, tried in each.attempts.items()
        if tried.outcome != Outcome.PUBLISHED
    }
    files = stamps(fetchers)
    wait(looks.values(), _SECONDS_FOR_REFERENCES)
    return Arrivals(
        results, files, {key: look.result() for key, look in looks.items() if look.done()}
    )


def read_remote_references(
    pipeline: Pipeline, dates: Collection[dt.date], now: dt.datetime
) -> None:
    """Compares published days with remote reference feeds, and records any changes.

    Local reference files need no such step: they are compared whenever a day's status is read.
    """
    if all(feed.is_local for feed in pipeline.settings.feeds if not feed.has_entities):
        return
    found = versions.current(pipeline.database, dates).values()
    reading = in_background(partial(changes.compared, pipeline, found, remote_at=now))
    if wait([reading], _SECONDS_FOR_REFERENCES).done:
        reading.result()


def _references_stamp(stage: Stage, day: Day) -> str:
    return fingerprints.digest(fingerprints.of_references(stage, day))
