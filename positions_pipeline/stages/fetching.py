"""Gets and reads all the feeds of one fetch, side by side."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import polars as pl

from positions_pipeline.errors import DamagedFileError, Outcome, PipelineError, StoreError
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.reading.rows import read_part
from positions_pipeline.stages.receiving import Receiver, TryAgainError
from positions_pipeline.store import attempts, versions
from positions_pipeline.store.attempts import FeedResult
from positions_pipeline.store.manifests import Manifest
from positions_pipeline.transforms.deliveries import Delivery

_MOST_AT_ONCE = 8


@dataclass(frozen=True)
class Options:
    """Which sources a run leaves alone."""

    stored: bool = False
    feeds: Collection[str] = ()
    """If there are any, only these are asked, and the others are taken from the store."""
    fetches: bool = True
    """Whether the run includes a fetch."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """By feed, the stored delivery to read in place of the newest."""

    @property
    def is_offline(self) -> bool:
        """Then a reference file that is out of reach is replaced by its stored copy."""
        return self.stored or not self.fetches


class Fetch:
    """It outlasts an attempt, so that a retry asks only the feeds that were down."""

    def __init__(
        self,
        pipeline: Pipeline,
        stage: Stage,
        day: Day,
        options: Options,
        log: Callable[[str], None],
    ) -> None:
        self._pipeline, self._stage, self._day, self._options, self._log = (
            pipeline,
            stage,
            day,
            options,
            log,
        )
        self._feeds = day.settings.feeds_of(FETCHES[stage])
        self._before = attempts.latest_feed_results(pipeline.database, [day.date])
        self._done: dict[str, Delivery] = {}
        self.receivers = {feed.name: Receiver(pipeline, feed, day) for feed in self._feeds}
        self.results: dict[str, FeedResult] = {}

    def deliveries(self) -> list[Delivery]:
        waiting = [feed for feed in self._feeds if feed.name not in self._done]
        # A single feed stays on this thread, where Ctrl-C can reach it.
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            down = list(
                filter(None, (pool.map if len(waiting) > 1 else map)(self._receive, waiting))
            )
        if down:
            raise max(down, key=lambda again: again.pause)
        return [self._done.pop(feed.name) for feed in self._feeds]

    def _receive(self, feed: Feed) -> TryAgainError | None:
        receiver, stamp = self.receivers[feed.name], None
        try:
            if self._comes_from_the_store(feed):
                before = self._before.get((self._day.date, feed.name))
                stamp = before.stamp if before else None
                self._log(f"{feed.name}: reading the stored delivery for {self._day}.")
                delivery = read_delivery(receiver.load(self._digest_to_read(feed)), feed)
            else:
                stamp = receiver.stamp()
                delivery = receiver.keep_and_parse(
                    receiver.fetch(), lambda parts: read_delivery(parts, feed)
                )
        except TryAgainError as again:
            self.results[feed.name] = FeedResult(
                feed.name, Outcome.MISSING, stamp=stamp, message=str(again)
            )
            return again
        except StoreError:
            raise
        except PipelineError as error:
            self._done[feed.name] = Delivery(feed, error)
            self.results[feed.name] = FeedResult(
                feed.name, error.outcome, None, receiver.digest, stamp, str(error)
            )
        else:
            self._done[feed.name] = delivery
            rows = len(delivery.rows) if isinstance(delivery.rows, pl.DataFrame) else None
            self.results[feed.name] = FeedResult(
                feed.name, Outcome.PUBLISHED, rows, receiver.digest, stamp
            )
        return None

    def _comes_from_the_store(self, feed: Feed) -> bool:
        options, date = self._options, self._day.date
        if options.stored or options.feeds:
            return feed.name not in options.feeds
        # When a day is run again because another source was down, a remote one need not be asked.
        own = self._before.get((date, feed.name))
        is_another_down = any(
            row.delivery is None and row.outcome in (Outcome.MISSING, Outcome.FAILED)
            for row in self._before.values()
        )
        if feed.is_files or not (own and own.outcome == Outcome.PUBLISHED and is_another_down):
            return False
        return versions.current_of(self._pipeline.database, Stage.JOINED, date) is None

    def _digest_to_read(self, feed: Feed) -> str | None:
        """None for the newest. A published file that is lost is rebuilt from its own delivery."""
        if feed.name in self._options.digests:
            return self._options.digests[feed.name]
        version = versions.current_of(self._pipeline.database, self._stage, self._day.date)
        own = version and own_digests(version.manifest).get(feed.name)
        if version and own:
            try:
                self._pipeline.store.read(version.manifest)
            except DamagedFileError:
                return own
        return None


def own_digests(manifest: Manifest) -> dict[str, str]:
    """By feed, the delivery that a fetch read. It is listed after any that gave carried rows."""
    return {each.feed: each.digest for each in manifest.deliveries if each.day == manifest.day}


def read_delivery(parts: list[Part], feed: Feed) -> Delivery:
    readings = [read_part(part, feed) for part in parts or [Part("nothing", b"")]]
    counts = Counter(files=len(parts))
    for reading in readings:
        counts.update(reading.set_aside)
    return Delivery(feed, pl.concat([reading.rows for reading in readings]), counts)
