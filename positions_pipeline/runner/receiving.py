"""Gets one feed's bytes for a day, from its source or from the store, and keeps what it fetched."""

import datetime as dt
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import sleep
from typing import TypeVar

import sqlalchemy as sa

from positions_pipeline.errors import FailureKind, NotDeliveredError, NotPublishedError
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.store import attempts, versions
from positions_pipeline.store.attempts import Attempt
from positions_pipeline.store.database import utc_now
from positions_pipeline.store.deliveries import Deliveries
from positions_pipeline.store.parquet import DamagedFileError
from positions_pipeline.store.schema import facts

Parsed = TypeVar("Parsed")


class Receiver:
    """It lasts through a stage's retries, so the parts that have come are not asked for again."""

    def __init__(
        self,
        pipeline: Pipeline,
        feed: Feed,
        day: Day,
        *,
        stored: bool,
        offline: bool,
        log: Callable[[str], None],
    ) -> None:
        self._pipeline, self._feed, self._date = pipeline, feed, day.date
        self._stored, self._offline, self._log = stored, offline, log
        self._deliveries = Deliveries(pipeline.folder)
        self._fetcher = Fetcher(feed, day, self._await_turn)

    def read(self, attempt: Attempt, parse: Callable[[list[Part]], Parsed]) -> tuple[Parsed, str]:
        """The delivery, parsed, and its hash. The bytes are kept always, readable or not."""
        name, date = self._feed.name, self._date
        if (parts := self._fetch(attempt)) is None:
            digest = self._stored_digest(attempt.stage)
            self._log(f"{name}: reading the stored delivery for {date}.")
            return parse(self._deliveries.load(name, date, digest)), digest
        with ThreadPoolExecutor(1) as pool:
            kept = pool.submit(self._deliveries.keep, name, date, parts, attempt.started_at)
            try:
                parsed = parse(parts)
            finally:
                digest = kept.result()
        return parsed, digest

    def _fetch(self, attempt: Attempt) -> list[Part] | None:
        """The source's answer, or None where the stored delivery is to be used."""
        is_reference = not self._feed.has_holders
        if not is_reference and (self._stored or self._only_the_other_feed_failed(attempt)):
            attempt.details["source_stamp"] = self._last_stamp(attempt.stage)
            return None
        attempt.details["source_stamp"] = self._fetcher.stamp()
        try:
            return self._fetcher.fetch()
        except NotDeliveredError as error:
            if not (is_reference and self._offline):
                raise
            try:
                self._deliveries.latest(self._feed.name, self._date)
            except NotDeliveredError:
                raise error from None
            return None

    def _stored_digest(self, stage: Stage) -> str:
        """The newest delivery; for a published file that is lost, the one that it came from."""
        version = versions.current(self._pipeline.database, [self._date]).get((self._date, stage))
        if version and version.delivery:
            try:
                self._pipeline.store.read_arrow(stage, self._date, keep_encoded=True)
            except (DamagedFileError, NotPublishedError):
                return str(version.delivery)
        return self._deliveries.latest(self._feed.name, self._date)

    def _only_the_other_feed_failed(self, attempt: Attempt) -> bool:
        """Then this run is a retry for that one, and a remote vendor need not be asked again."""
        if self._feed.is_files:
            return False
        database, date = self._pipeline.database, self._date
        earlier = (facts.c.logical_period == date) & (facts.c.run_id != attempt.run.run_id)
        last = {row.task: row for row in attempts.last_tries(database, earlier)}
        (other_stage,) = set(FETCHES) - {attempt.stage}
        own, other = last.get(attempt.stage), last.get(other_stage)
        return bool(
            own
            and own.status == attempts.SUCCESS
            and other
            and other.failure_kind == FailureKind.SOURCE
            and (date, Stage.JOINED) not in versions.current(database, [date])
        )

    def _last_stamp(self, stage: Stage) -> str | None:
        stamps = self._pipeline.database.column(
            sa.select(facts.c.source_stamp)
            .where(
                facts.c.task == stage,
                facts.c.logical_period == self._date,
                facts.c.source_stamp.is_not(None),
            )
            .order_by(facts.c.id.desc())
            .limit(1)
        )
        return next(iter(stamps), None)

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
