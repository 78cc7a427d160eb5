"""What a stage may read. Everything that it does read ends up in its lineage."""

import datetime as dt
from collections.abc import Callable

import pandas as pd

from positions_pipeline.core.tables import Tables
from positions_pipeline.errors import NotExpectedError, NotPublishedError, WaitingError
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.stages import DATASETS, Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.runner.receiving import Parsed, Receiver
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.assembly import read_delivery, read_reference
from positions_pipeline.store.attempts import Attempt
from positions_pipeline.store.lineage import Input
from positions_pipeline.store.parquet import Stored

Load = Callable[[dt.date], Stored]


class Inputs:
    """One stage's inputs on one day. `begin` starts the record afresh for each attempt."""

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
        self._stage, self._day, self._upstream = stage, day, upstream
        dataset = DATASETS[stage]
        block = dataset.feed or dataset.reference
        self.feed: Feed | None = getattr(day.settings, block) if block else None
        self._receiver = self.feed and Receiver(
            pipeline, self.feed, day, stored=stored, offline=offline, log=log
        )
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
        """The feed's rows."""

        def parse(parts: list[Part]) -> Tables:
            self.files = [part.name for part in parts]
            return read_delivery(parts, self._stage, self._day)

        tables = self._read(parse)
        self.rows_read = len(tables.rows)
        return tables

    def reference(self) -> pd.DataFrame | None:
        """The stage's optional file, if one is configured."""
        feed = self.feed
        return feed and self._read(lambda parts: read_reference(parts, feed))

    def _read(self, parse: Callable[[list[Part]], Parsed]) -> Parsed:
        assert self.feed
        assert self._receiver
        parsed, digest = self._receiver.read(self.attempt, parse)
        self.deliveries[f"{self.feed.name} {self._day}"] = digest
        return parsed
