"""What a stage may read. Everything that it does read ends up in its lineage."""

import datetime as dt
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import sleep
from typing import Any

import pandas as pd
import sqlalchemy as sa

from positions_pipeline.core.datasets import DATASETS, FETCHES, Stage
from positions_pipeline.core.day import Day
from positions_pipeline.core.delivery import Part
from positions_pipeline.core.tables import Tables
from positions_pipeline.errors import (
    FailureKind,
    NotDeliveredError,
    NotExpectedError,
    NotPublishedError,
    WaitingError,
)
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings import Feed
from positions_pipeline.sources.assembly import read_delivery, read_reference
from positions_pipeline.sources.fetching import Fetcher
from positions_pipeline.store import attempts, versions
from positions_pipeline.store.attempts import Attempt
from positions_pipeline.store.database import utc_now
from positions_pipeline.store.deliveries import Deliveries
from positions_pipeline.store.lineage import Input
from positions_pipeline.store.parquet import DamagedFileError, Stored
from positions_pipeline.store.schema import facts

Load = Callable[[dt.date], Stored]


class Inputs:
    """One stage's inputs on one day. It lasts through the retries, and so do the parts fetched."""

    def __init__(
        self,
        pipeline: Pipeline,
        stage: Stage,
        day: Day,
        upstream: dict[str, Load],
        *,
        stored: bool,
        offline: bool,
        log: Callable[[str], None],
    ) -> None:
        self._pipeline, self._stage, self._day, self._upstream = pipeline, stage, day, upstream
        self._stored, self._offline, self._log = stored, offline, log
        self._deliveries = Deliveries(pipeline.folder)
        dataset = DATASETS[stage]
        self.feed: Feed | None = getattr(
            day.settings, dataset.feed or dataset.reference or "", None
        )
        self._fetcher = self.feed and Fetcher(self.feed, day, self._await_turn)
        self.attempt: Attempt

    def begin(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.tables: list[Input] = []
        self.origins: dict[str, str] = {}
        self.deliveries: dict[str, str] = {}
        self.files: list[str] = []
        self.rows_read = 0

    def published(self, stage: Stage, date: dt.date | None = None) -> Tables:
        """A declared upstream asset, on this day unless another is given."""
        stored = self._upstream[stage](date or self._day.date)
        lineage = stored.lineage
        self.tables.append(Input(stage=stage, day=lineage.day, content_hash=lineage.content_hash))
        self.origins |= lineage.origins
        self.deliveries |= lineage.deliveries
        self.rows_read += len(stored.tables.rows)
        return stored.tables

    def opening(self, stage: Stage) -> Tables | None:
        """That asset at the close which opens the day's period; None if no feed needs one."""
        if not self._day.settings.needs_opening:
            return None
        if (opening := self._day.opening) is None:
            raise NotExpectedError("This is the first close: it opens the first period.")
        try:
            return self.published(stage, opening)
        except NotPublishedError:
            raise WaitingError(
                f"It needs the close of {opening}, which is not published. Run that day, or give "
                f'it up: positions skip {opening} --reason "..."'
            ) from None

    def delivery(self) -> Tables:
        """The feed's rows. The bytes are kept first and always, readable or not."""

        def parse(parts: list[Part]) -> Tables:
            self.files = [part.name for part in parts]
            return read_delivery(parts, self._stage, self._day)

        tables: Tables = self._read(parse)
        self.rows_read = len(tables.rows)
        return tables

    def reference(self) -> pd.DataFrame | None:
        """The stage's optional file, if one is configured."""
        feed = self.feed
        return feed and self._read(lambda parts: read_reference(parts, feed))

    def _read(self, parse: Callable[[list[Part]], Any]) -> Any:
        assert self.feed
        name, date = self.feed.name, self._day.date
        if (parts := self._fetch()) is None:
            digest = self._stored_digest(name)
            self._log(f"{name}: reading the stored delivery for {date}.")
            self.deliveries[f"{name} {date}"] = digest
            return parse(self._deliveries.load(name, date, digest))
        with ThreadPoolExecutor(1) as pool:
            kept = pool.submit(self._deliveries.keep, name, date, parts, self.attempt.started_at)
            try:
                return parse(parts)
            finally:
                self.deliveries[f"{name} {date}"] = kept.result()

    def _fetch(self) -> list[Part] | None:
        """The source's answer, or None where the stored delivery is to be used."""
        assert self.feed
        assert self._fetcher
        is_reference = not self.feed.holds_books
        if not is_reference and (self._stored or self._only_the_other_feed_failed()):
            self.attempt.details["source_stamp"] = self._last_stamp()
            return None
        self.attempt.details["source_stamp"] = self._fetcher.stamp()
        try:
            parts = self._fetcher.fetch()
        except NotDeliveredError as error:
            if not (is_reference and self._offline):
                raise
            try:
                self._deliveries.latest(self.feed.name, self._day.date)
            except NotDeliveredError:
                raise error from None
            return None
        self._fetcher = None  # frees the bytes once they are read
        return parts

    def _stored_digest(self, feed: str) -> str:
        """The newest delivery; for a published file that is lost, the one that it came from."""
        date = self._day.date
        version = versions.current(self._pipeline.database, [date]).get((date, self._stage))
        if version and version.delivery:
            try:
                self._pipeline.store.read_arrow(self._stage, date, keep_encoded=True)
            except (DamagedFileError, NotPublishedError):
                return str(version.delivery)
        return self._deliveries.latest(feed, date)

    def _only_the_other_feed_failed(self) -> bool:
        """Then this run is a retry for that one, and a remote vendor need not be asked again."""
        if self.feed is None or self.feed.is_files:
            return False
        database, date = self._pipeline.database, self._day.date
        earlier = (facts.c.logical_period == date) & (facts.c.run_id != self.attempt.run.run_id)
        last = {row.task: row for row in attempts.last_tries(database, earlier)}
        own, (other,) = last.get(self._stage), [last.get(s) for s in FETCHES if s != self._stage]
        return bool(
            own
            and own.status == attempts.SUCCESS
            and other
            and other.failure_kind == FailureKind.SOURCE
            and (date, Stage.JOINED) not in versions.current(database, [date])
        )

    def _last_stamp(self) -> str | None:
        stamps = self._pipeline.database.column(
            sa.select(facts.c.source_stamp)
            .where(
                facts.c.task == self._stage,
                facts.c.logical_period == self._day.date,
                facts.c.source_stamp.is_not(None),
            )
            .order_by(facts.c.id.desc())
            .limit(1)
        )
        return next(iter(stamps), None)

    def _await_turn(self) -> None:
        """Turns are handed out through the history, so the limit holds across runs and machines."""
        if self.feed is None or not self.feed.requests_per_minute:
            return
        database, name = self._pipeline.database, f"requests-{self.feed.name}"
        with database.locks.hold(name):
            last = database.mark(name)
            gap = dt.timedelta(minutes=1 / self.feed.requests_per_minute)
            turn = max(utc_now(), last.marked_at + gap) if last else utc_now()
            database.set_mark(name, {}, turn)
        sleep(max((turn - utc_now()).total_seconds(), 0))
