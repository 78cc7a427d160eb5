"""What a step may read. Everything that it does read ends up in its manifest."""

import datetime as dt
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import polars as pl

from positions_pipeline.errors import (
    NotDeliveredError,
    NotExpectedError,
    NotPublishedError,
    WaitingError,
)
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.findings import Withheld
from positions_pipeline.model.schemas import SCHEMAS
from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.model.tables import Tables
from positions_pipeline.model.wording import command
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.stages import references
from positions_pipeline.stages.fetching import Fetch, Options
from positions_pipeline.stages.receiving import Receiver
from positions_pipeline.store import versions
from positions_pipeline.store.manifests import Delivered, Input, Manifest, Slice
from positions_pipeline.store.parquet import Stored
from positions_pipeline.transforms.currencies import Rates
from positions_pipeline.transforms.deliveries import Delivery

Load = Callable[[Stage, dt.date], Stored]
_REFERENCE_FILES_HELD = 200


class Inputs:
    """One stage's inputs on one day. `begin` starts the record afresh for each attempt."""

    def __init__(
        self,
        pipeline: Pipeline,
        stage: Stage,
        day: Day,
        load: Load,
        options: Options,
        log: Callable[[str], None],
    ) -> None:
        self._pipeline, self._day, self._load, self._options = pipeline, day, load, options
        self._receivers: dict[tuple[str, dt.date], Receiver] = {}
        self.fetch = Fetch(pipeline, stage, day, options, log) if stage in FETCHES else None
        self.begin()

    def begin(self) -> None:
        self.manifests: list[Manifest] = []
        self.inputs: dict[tuple[Stage, dt.date], Input] = {}
        self.delivered: dict[Delivered, None] = {}
        self.withheld: dict[str, Withheld] = {}
        """The portfolios that the inputs go without."""
        self.withheld_benchmarks: dict[str, Withheld] = {}
        self.waits_for: dt.date | None = None
        self.first_unpublished: dt.date | None = None
        self.rows_read = 0
        self._slices: list[Slice] = []
        self._rates: dict[dt.date, Rates] = {}
        self._benchmarks: dict[dt.date, Tables | None] = {}

    def deliveries(self) -> list[Delivery]:
        assert self.fetch
        found = self.fetch.deliveries()
        for feed, receiver in self.fetch.receivers.items():
            if receiver.digest:
                self.delivered[Delivered(feed=feed, day=self._day.date, digest=receiver.digest)] = (
                    None
                )
        self.rows_read = sum(result.row_count or 0 for result in self.fetch.results.values())
        return found

    def published(self, stage: Stage) -> Tables:
        """An upstream asset on this day."""
        stored = self._read(stage, self._day.date)
        gaps = {entry.holder: entry for entry in stored.manifest.withheld}
        (self.withheld_benchmarks if stage == Stage.FETCH_CONSTITUENTS else self.withheld).update(
            gaps
        )
        return stored.tables

    def opening(self) -> Tables | None:
        """`joined` at the close that opens the day's period. None if no feed needs one."""
        day, settings = self._day, self._day.settings
        if not settings.needs_opening:
            return None
        if day.opening is None:
            raise NotExpectedError("This is the first close: it opens the first period.")
        needs = f"It needs the close of {day.opening}, which"
        try:
            stored = self._read(Stage.JOINED, day.opening)
        except NotPublishedError:
            raise WaitingError(
                f"{needs} is not published. "
                f"Run that day: {command('run', *day.span)}\n"
                f"Or give it up: {command('skip', day.opening)}"
            ) from None
        if stored.manifest.format_version == 1 and settings.fx:
            rerun = command("run", *day.span, "--stored")
            raise WaitingError(
                f"{needs} was built before currencies were converted. Run: {rerun}", day.opening
            )
        for entry in stored.manifest.withheld:
            is_needed = (
                settings.is_closing(Kind.POSITIONS) or entry.stage == Stage.FETCH_CONSTITUENTS
            )
            if (
                is_needed
                and day.benchmark_of(entry.holder)
                and entry.holder not in day.skipped_portfolios
            ):
                said = f"Its period opens on {day.opening}, when it was withheld: {entry.message}"
                self.withheld.setdefault(
                    entry.holder, replace(entry, message=said, day=day.opening)
                )
        return stored.tables

    def benchmarks_on(self, date: dt.date) -> Tables | None:
        """An earlier day's `joined` without portfolios, so it rests on the constituents alone."""
        if date not in self._benchmarks:
            version = versions.current_of(self._pipeline.database, Stage.JOINED, date)
            self._benchmarks[date] = None
            if version is None:
                self.first_unpublished = self.first_unpublished or date
            else:
                manifest, store = version.manifest, self._pipeline.store
                sources = [s for s in manifest.inputs if s.stage == Stage.FETCH_CONSTITUENTS]
                self.inputs |= {(source.stage, source.day): source for source in sources}
                no_rows = pl.DataFrame(None, SCHEMAS[Stage.JOINED])
                self._benchmarks[date] = Tables(no_rows, store.side_tables(manifest))
        return self._benchmarks[date]

    def securities(self) -> pl.DataFrame:
        return references.require_readable(self.whole_files(Kind.SECURITIES))

    def whole_files(self, kind: Kind) -> pl.DataFrame:
        return references.whole_files(kind, self._day, self._reference)

    def dated(self, kind: Kind, first: dt.date, last: dt.date) -> pl.DataFrame:
        """A slice of a kind of reference file. A later change in it outdates this version."""
        rows = references.between(kind, first, last, self._day, self._reference)
        wanted = Slice(kind=kind, first=first, last=last)
        self._slices.append(
            wanted.model_copy(update={"digest": references.digest_of(rows, wanted)})
        )
        return references.require_readable(rows)

    def rates(self, date: dt.date) -> Rates:
        if date not in self._rates:
            self._rates[date] = Rates(date)
            for feed in self._day.settings.fx:
                first = references.rates_from(date, feed)
                read = partial(references.between, Kind.FX, first, date, self._day, self._reference)
                self._rates[date] = Rates(date, feed, cache(read))
        return self._rates[date]

    def slices(self) -> list[Slice]:
        """The rates count from the oldest that was used, and in the currencies that were needed."""
        found = list(self._slices)
        for rates in self._rates.values():
            if rates.feed and (rates.used or rates.problems):
                oldest = (
                    references.rates_from(rates.date, rates.feed)
                    if rates.problems
                    else min(rates.used.values())[0]
                )
                wanted = Slice(
                    kind=Kind.FX,
                    first=oldest,
                    last=rates.date,
                    currencies=sorted({*rates.used, *rates.problems}),
                )
                rows = references.between(Kind.FX, oldest, rates.date, self._day, self._reference)
                found.append(
                    wanted.model_copy(update={"digest": references.digest_of(rows, wanted)})
                )
        return found

    def rates_used(self) -> list[tuple[dt.date, str, dt.date, float]]:
        """The day, the currency, and the date and figure of the rate that stood for it."""
        days = (self._day.last_close, self._day.date)
        return [
            (date, currency, *fixing)
            for date, rates in sorted(self._rates.items())
            for currency, fixing in sorted(rates.used.items())
            if date in days
        ]

    def _read(self, stage: Stage, date: dt.date) -> Stored:
        stored = self._load(stage, date)
        self.manifests.append(stored.manifest)
        self.inputs[stage, date] = stored.manifest.as_input
        self.delivered |= dict.fromkeys(self._pipeline.store.deliveries_behind(stored.manifest))
        self.rows_read += len(stored.tables.rows)
        return stored

    def _reference(self, feed: Feed, day: Day) -> pl.DataFrame:
        """The run reads each file once. Its bytes are kept under every day that uses them."""
        if (feed.name, day.date) not in self._receivers:
            self._receivers[feed.name, day.date] = Receiver(self._pipeline, feed, day)
        receiver, held = self._receivers[feed.name, day.date], self._pipeline.references_read
        key = (feed.name, day.date if feed.is_dated else None)
        if key in held:
            parts, rows, digests = held[key]
            if day.date not in digests:
                receiver.keep(parts)
                digests[day.date] = receiver.digest
            digest = digests[day.date]
        else:
            try:
                parts = receiver.fetch()
            except NotDeliveredError as error:
                rows = references.parse(self._stored_instead(receiver, day, error), feed, day)
            else:
                rows = receiver.keep_and_parse(parts, lambda own: references.parse(own, feed, day))
                if len(held) >= _REFERENCE_FILES_HELD:
                    held.clear()
                held[key] = (parts, rows, {day.date: receiver.digest})
            digest = receiver.digest
        self.delivered[Delivered(feed=feed.name, day=day.date, digest=digest)] = None
        return rows  # type: ignore[no-any-return]

    def _stored_instead(self, receiver: Receiver, day: Day, error: NotDeliveredError) -> list[Part]:
        if self._options.is_offline or day.date != self._day.date:
            with suppress(NotDeliveredError):
                return receiver.load()
        raise error
