"""Fetches and stores each feed's files for a trading day, or loads the files stored earlier."""

import datetime as dt
import random
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from time import sleep
from typing import TypeVar

import polars as pl

from positions_pipeline.books.deliveries import Delivery
from positions_pipeline.errors import (
    DamagedFileError,
    NotDeliveredError,
    Outcome,
    PipelineError,
    SourceDownError,
    StoreError,
)
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.stages import FETCH_OF, Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.sources.reading.rows import read_part
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.stages.references import parse
from positions_pipeline.store.attempts import FeedResult
from positions_pipeline.store.database import Database, Row
from positions_pipeline.store.deliveries import Deliveries
from positions_pipeline.store.manifests import Delivered

Parsed = TypeVar("Parsed")
Asked = Collection[str] | None
"""The feeds to fetch from their sources, or None for all. The others are read from the store."""
_MOST_AT_ONCE = 8


class TryAgainError(Exception):
    """Raised when a source is down and has retries left. A new attempt starts after a pause."""

    def __init__(self, error: SourceDownError, pause: float) -> None:
        super().__init__(str(error))
        self.error, self.pause = error, pause


class Receiver:
    """Fetches, stores and loads one feed's files for one trading day, over all the retries."""

    def __init__(self, pipeline: Pipeline, feed: Feed, day: Day) -> None:
        self.feed, self._day = feed, day
        self._deliveries = Deliveries(pipeline.folder, feed.name, day.date)
        self._await_turn = partial(await_turn, pipeline.database, feed)
        self.fetcher, self._tries = Fetcher(feed, day, self._await_turn), 0
        self._error: PipelineError | None = None
        self.digest: str | None = None
        """The hash of the delivery that was last fetched or loaded."""
        self.files: list[str] = []

    def fetch(self, parse: Callable[[list[Part]], Parsed]) -> Parsed:
        """Fetches and parses the files. They are stored meanwhile, even if parsing fails."""
        if self._error:
            raise self._error
        asked_at, feed = utc_now(), self.feed
        try:
            parts = self._fetch_or_repeat()
        except PipelineError as error:
            self._tries += 1
            if isinstance(error, SourceDownError) and self._tries <= feed.retries:
                backoff = feed.backoff_seconds * 2 ** (self._tries - 1) * random.uniform(1, 1.5)
                pause = min(max(backoff, error.retry_after or 0), feed.max_wait_seconds)
                raise TryAgainError(error, pause) from None
            self._error = error
            raise
        self.files = [part.name for part in parts]
        with ThreadPoolExecutor(1) as pool:
            kept = pool.submit(self._deliveries.keep, parts, asked_at)
            try:
                return parse(parts)
            finally:
                self.digest = kept.result()

    def load(self, digest: str | None = None) -> list[Part]:
        """Loads the stored delivery that has this digest, or else the newest."""
        self.digest = digest or self._deliveries.latest()
        parts = self._deliveries.load(self.digest)
        self.files = [part.name for part in parts]
        return parts

    def _fetch_or_repeat(self) -> list[Part]:
        """On a holiday of the feed's own market, the files of its last open day stand in.

        Transactions and the like must not count twice, so for those the result is no files.
        """
        feed, day = self.feed, self._day
        try:
            parts = self.fetcher.fetch()
            if not parts and feed.entity in feed.placeholders and day.required_entities(feed):
                said = f"no {feed.entity} has been delivered at {feed.source}"
                raise NotDeliveredError(f"{feed.name}: {said}. Ask for them, or check `source`.")
            return parts
        except NotDeliveredError as error:
            may_be_absent = day.is_holiday_of(feed) or day.may_lack(feed)
            if isinstance(error, SourceDownError) or not may_be_absent:
                raise
            if not feed.declared.stands_over_a_holiday:
                return []
            return Fetcher(feed, day.on(day.last_open(feed)), self._await_turn).fetch()


def await_turn(database: Database, feed: Feed) -> None:
    """Waits for the feed's rate limit. The run history keeps it, across runs and machines."""
    if not feed.requests_per_minute:
        return
    name, gap = f"requests-{feed.name}", dt.timedelta(minutes=1 / feed.requests_per_minute)
    with database.mutexes.hold(name):
        last = database.mark(name)
        turn = max(utc_now(), last.marked_at + gap) if last else utc_now()
        database.set_mark(name, {}, turn)
    sleep(max((turn - utc_now()).total_seconds(), 0))


class Sources:
    """Reads the feeds of one stage and trading day. All the stage's retries share one instance."""

    def __init__(self, pipeline: Pipeline, day: Day, asked: Asked) -> None:
        self._pipeline, self._day, self._asked = pipeline, day, asked
        self._receivers: dict[tuple[str, dt.date], Receiver] = {}
        self._done: dict[str, Delivery] = {}
        self._reference_rows: dict[tuple[str, dt.date], pl.DataFrame] = {}
        self.results: dict[str, FeedResult] = {}

    def deliveries(self, kind: Kind) -> list[Delivery]:
        """Fetches a kind's feeds in parallel. A retry asks only the sources that were down."""
        feeds = self._day.settings.feeds_of(kind)
        waiting = [self._receiver(feed, self._day) for feed in feeds if feed.name not in self._done]
        # A single feed stays on this thread, where Ctrl-C can reach it.
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            receive_each = pool.map if len(waiting) > 1 else map
            down = list(filter(None, receive_each(self._receive, waiting)))
        if down:
            raise max(down, key=lambda again: again.pause)
        return [self._done.pop(feed.name) for feed in feeds]

    def reference_rows(self, feed: Feed, day: Day) -> pl.DataFrame:
        key, receiver = (feed.name, day.date), self._receiver(feed, day)
        if key not in self._reference_rows:
            read = partial(parse, feed=feed, day=day)
            try:
                self._reference_rows[key] = receiver.fetch(read)
            except NotDeliveredError:
                if self._asked is not None or day.date != self._day.date:
                    with suppress(NotDeliveredError):
                        return read(receiver.load())
                raise
        return self._reference_rows[key]

    def delivered(self) -> list[Delivered]:
        return [
            Delivered(feed=feed, day=date, digest=receiver.digest)
            for (feed, date), receiver in self._receivers.items()
            if receiver.digest
        ]

    @property
    def references_read(self) -> list[Feed]:
        names = {name for name, _ in self._reference_rows}
        return [feed for feed in self._day.settings.feeds if feed.name in names]

    def files_of(self, feeds: Collection[str | None]) -> list[str]:
        receivers = (each for (name, _), each in self._receivers.items() if name in feeds)
        return [file for receiver in receivers for file in receiver.files]

    def _receiver(self, feed: Feed, day: Day) -> Receiver:
        if (feed.name, day.date) not in self._receivers:
            self._receivers[feed.name, day.date] = Receiver(self._pipeline, feed, day)
        return self._receivers[feed.name, day.date]

    @cached_property
    def _before(self) -> dict[str, Row]:
        """The result of each feed's previous attempt on this trading day, by feed name."""
        found = self._pipeline.attempts.latest_feed_results([self._day.date])
        return {feed: row for (_, feed), row in found.items()}

    def _receive(self, receiver: Receiver) -> TryAgainError | None:
        feed, name, stamp = receiver.feed, receiver.feed.name, None
        read = partial(read_delivery, feed=feed, day=self._day)
        in_place_of = partial(self._day.decisions.in_place_of, self._day.date, name)
        try:
            try:
                if self._day.date < feed.start:
                    delivery = read([])
                elif self._comes_from_the_store(feed):
                    stamp = self._before[name].stamp if name in self._before else None
                    delivery = read(receiver.load(self._digest_of_a_lost_table(feed)))
                else:
                    stamp = receiver.fetcher.stamp()
                    delivery = receiver.fetch(read)
            except PipelineError:
                if not in_place_of(receiver.digest):  # a dismissed resend need not be readable
                    raise
            if earlier := in_place_of(receiver.digest):
                delivery = read(receiver.load(earlier))
        except TryAgainError as again:
            self.results[name] = FeedResult(name, Outcome.MISSING, stamp=stamp, message=str(again))
            return again
        except StoreError:
            raise
        except PipelineError as error:
            delivery = Delivery(feed, error)
            result = FeedResult(name, error.outcome, None, receiver.digest, stamp, str(error))
        else:
            rows = len(delivery.rows) if isinstance(delivery.rows, pl.DataFrame) else None
            result = FeedResult(name, Outcome.PUBLISHED, rows, receiver.digest, stamp)
        self._done[name], self.results[name] = delivery, result
        return None

    def _comes_from_the_store(self, feed: Feed) -> bool:
        own = self._before.get(feed.name)
        if self._day.may_lack(feed) and not (own and own.delivery):
            return False  # the feed was added since the day last ran, so nothing of it is stored
        if self._asked is not None:
            return feed.name not in self._asked
        # When a day is rerun because another source was down, an HTTP or SQL feed that has already
        # delivered need not be fetched again.
        is_another_down = any(
            row.delivery is None and row.outcome in (Outcome.MISSING, Outcome.FAILED)
            for row in self._before.values()
        )
        if feed.is_files or not (own and own.outcome == Outcome.PUBLISHED and is_another_down):
            return False
        return not self._pipeline.current(Stage.JOINED, self._day.date)

    def _digest_of_a_lost_table(self, feed: Feed) -> str | None:
        """A lost or damaged table is rebuilt from its original delivery, not from the newest."""
        manifest = self._pipeline.current(FETCH_OF[feed.kind], self._day.date)
        if manifest and (own := manifest.own_digests.get(feed.name)):
            try:
                self._pipeline.store.read(manifest)
            except DamagedFileError:
                return own
        return None


def read_delivery(parts: list[Part], feed: Feed, day: Day) -> Delivery:
    zone = day.calendar.of(feed).zone
    readings = [read_part(part, feed, zone) for part in parts or [Part("nothing", b"")]]
    counts = Counter(files=len(parts))
    for reading in readings:
        counts.update(reading.set_aside)
    rows = pl.concat([reading.rows for reading in readings])
    return Delivery(feed, rows, counts, {part.entity for part in parts})
