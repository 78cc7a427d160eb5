"""Gets a feed's bytes for a day, from its source or from the store, and keeps what it fetched."""

import datetime as dt
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import sleep
from typing import TypeVar

from positions_pipeline.errors import NotDeliveredError, PipelineError, SourceDownError
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.store.database import utc_now
from positions_pipeline.store.deliveries import Deliveries

Parsed = TypeVar("Parsed")


class TryAgainError(Exception):
    """A source is down and has tries left. This attempt ends, and another follows a pause."""

    def __init__(self, error: SourceDownError, pause: float) -> None:
        super().__init__(str(error))
        self.error, self.pause = error, pause


class Receiver:
    """One feed on one day. It outlasts an attempt, so what has come is not asked for again."""

    def __init__(self, pipeline: Pipeline, feed: Feed, day: Day) -> None:
        self._pipeline, self._feed, self._date = pipeline, feed, day.date
        self._deliveries = Deliveries(pipeline.folder)
        self._fetcher = Fetcher(feed, day, self._await_turn)
        self._tries, self._asked_at = 0, utc_now()
        self._error: PipelineError | None = None
        self.digest: str | None = None
        """Of the bytes that were last fetched or loaded."""
        self.files: list[str] = []

    def stamp(self) -> str | None:
        return self._fetcher.stamp()

    def fetch(self) -> list[Part]:
        if self._error:
            raise self._error
        self._asked_at = utc_now()
        try:
            if (
                not (parts := self._fetcher.fetch())
                and self._feed.holder in self._feed.placeholders
            ):
                self._require_nothing_owed()
        except PipelineError as error:
            self._tries += 1
            if isinstance(error, SourceDownError) and self._tries <= self._feed.retries:
                raise TryAgainError(error, self._pause(error.retry_after)) from None
            self._error = error
            raise
        return parts

    def keep_and_parse(self, parts: list[Part], parse: Callable[[list[Part]], Parsed]) -> Parsed:
        """The bytes are kept whether they can be read or not, and while they are being read."""
        self.files = [part.name for part in parts]
        with ThreadPoolExecutor(1) as pool:
            kept = pool.submit(self.keep, parts)
            try:
                return parse(parts)
            finally:
                kept.result()

    def keep(self, parts: list[Part]) -> None:
        self.digest = self._deliveries.keep(self._feed.name, self._date, parts, self._asked_at)

    def load(self, digest: str | None = None) -> list[Part]:
        """That stored delivery, or else the newest."""
        self.digest = digest or self._deliveries.latest(self._feed.name, self._date)
        parts = self._deliveries.load(self._feed.name, self._date, self.digest)
        self.files = [part.name for part in parts]
        return parts

    def _require_nothing_owed(self) -> None:
        if self._pipeline.day(self._date).required_holders(self._feed):
            raise NotDeliveredError(
                f"{self._feed.name}: no {self._feed.holder} has been delivered at "
                f"{self._feed.source}. Ask for them, or check `source`."
            )

    def _pause(self, asked_for: float | None) -> float:
        backoff = self._feed.backoff_seconds * 2 ** (self._tries - 1) * random.uniform(1, 1.5)
        return float(min(max(backoff, asked_for or 0), self._feed.max_wait_seconds))

    def _await_turn(self) -> None:
        """Turns are handed out through the history, so the limit holds across runs and machines."""
        if not self._feed.requests_per_minute:
            return
        database, name = self._pipeline.database, f"requests-{self._feed.name}"
        with database.locks.hold(name):
            last = database.mark(name)
            gap = dt.timedelta(minutes=1 / self._feed.requests_per_minute)
            turn = max(utc_now(), last.marked_at + gap) if last else utc_now()
            database.set_mark(name, {}, turn)
        sleep(max((turn - utc_now()).total_seconds(), 0))
