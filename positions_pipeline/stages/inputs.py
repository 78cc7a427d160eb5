"""What an asset may build its table from. Everything read here goes into the table's manifest."""

import datetime as dt
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import polars as pl

from positions_pipeline.books.deliveries import Delivery
from positions_pipeline.books.period import Closes
from positions_pipeline.errors import NotPublishedError, WaitingError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Withheld
from positions_pipeline.model.schemas import SCHEMAS
from positions_pipeline.model.stages import SNAPSHOTS, Stage, entity_column
from positions_pipeline.model.tables import Tables
from positions_pipeline.model.wording import command
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.stages import changes
from positions_pipeline.stages.fetching import Sources
from positions_pipeline.stages.references import References
from positions_pipeline.store import late_figures
from positions_pipeline.store.manifests import Delivered, Input, Manifest


@dataclass(frozen=True)
class Published:
    """What is published of a stage for one trading day. Its files are read on demand."""

    pipeline: Pipeline
    stage: Stage
    date: dt.date

    @cached_property
    def manifest(self) -> Manifest:
        return self.pipeline.published(self.stage, self.date)

    @property
    def rows(self) -> pl.DataFrame:
        return self.pipeline.store.read(self.manifest)

    def tables(self) -> Tables:
        return self.pipeline.store.load(self.manifest)


class Inputs:
    def __init__(self, pipeline: Pipeline, day: Day, sources: Sources) -> None:
        self._pipeline, self.day, self.sources = pipeline, day, sources
        self.references = References(day, sources.reference_rows)
        self.manifests: list[Manifest] = []
        self.versions: dict[tuple[Stage, dt.date], Input] = {}
        self.withheld: dict[str, dict[str, Withheld]] = {"portfolio_id": {}, "benchmark_id": {}}
        """The portfolios and the benchmarks that were held back from the input tables."""

    def fetch(self, kind: Kind) -> list[Delivery]:
        """Asks each feed of this kind for the day's files, stores them, and reads their rows."""
        return self.sources.deliveries(kind)

    def read(self, upstream: Published) -> Published:
        """Returns an upstream asset's table for the day, or raises if it cannot be built on."""
        stage, manifest = upstream.stage, upstream.manifest
        if manifest.selection != changes.selection(stage, self.day):
            raise NotPublishedError(
                f"The settings have changed since {stage} was built, and may bring in rows that no "
                f"check has seen. Run: {command('rerun', self.day)}"
            )
        self.withheld[entity_column(stage)] |= {entry.entity: entry for entry in manifest.withheld}
        self._record(manifest)
        return upstream

    def previous_close(self) -> Tables | None:
        """Returns `joined` for the previous close, or None if no feed needs that close."""
        day, needs = self.day, f"It needs the close of {self.day.opening}, which"
        if day.opening is None:
            return None
        if not (manifest := self._pipeline.current(Stage.JOINED, day.opening)):
            raise WaitingError(f"{needs} is not published.")
        if manifest.format_version == 1 and day.settings.fx:
            raise WaitingError(f"{needs} was built before currencies were converted.", day.opening)
        current = self._pipeline.versions.current([day.opening, day.date]).values()
        fetches = (version for version in current if version.manifest.stage in SNAPSHOTS)
        for each in changes.compared(self._pipeline, fetches):
            if (change := each.changes.get(changes.SETTINGS)) and change.outdates:
                date = each.manifest.day
                raise WaitingError(f"The close of {date} is outdated. {change.message}", date)
        for entry in manifest.withheld:
            is_needed = day.settings.is_closing(Kind.POSITIONS)
            is_needed |= entry.stage == Stage.FETCH_CONSTITUENTS
            is_open = day.benchmark_of(entry.entity) and entry.entity not in day.skipped_portfolios
            if is_needed and is_open:
                said = f"Its period opens on {day.opening}, when it was held back: {entry.message}"
                inherited = replace(entry, message=said, day=day.opening)
                self.withheld["portfolio_id"].setdefault(entry.entity, inherited)
        self._record(manifest)
        return self._pipeline.store.load(manifest)

    def closes(self, today: Tables, opening: Tables | None) -> Closes:
        """Returns the period's two closes, with access to the days before them."""
        pipeline = self._pipeline
        month = partial(late_figures.of_the_month, pipeline.store, pipeline.versions, self.day)
        return Closes(today, opening, cache(self._benchmarks_on), month, cache(self._earlier))

    @property
    def rows_read(self) -> int:
        fetched = (result.row_count or 0 for result in self.sources.results.values())
        return sum(fetched) + sum(manifest.row_count for manifest in self.manifests)

    def delivered(self) -> list[Delivered]:
        behind = (d for m in self.manifests for d in self._pipeline.store.deliveries_behind(m))
        return list(dict.fromkeys([*behind, *self.sources.delivered()]))

    def _earlier(self, stage: Stage, date: dt.date, is_relied_on: bool) -> Tables | None:
        manifest = self._pipeline.current(stage, date)
        if is_relied_on:  # an absent table is recorded too, so that its arrival outdates this day
            absent = Input(stage=stage, day=date, content_hash="")
            self.versions.setdefault((stage, date), manifest.as_input if manifest else absent)
        return self._pipeline.store.load(manifest) if manifest else None

    def _benchmarks_on(self, date: dt.date) -> Tables | None:
        # The portfolios' rows are not read, so the table being built does not depend on them.
        if not (manifest := self._pipeline.current(Stage.JOINED, date)):
            return None
        fetches = (each for each in manifest.inputs if each.stage == Stage.FETCH_CONSTITUENTS)
        self.versions |= {(each.stage, each.day): each for each in fetches}
        side_tables = self._pipeline.store.side_tables(manifest)
        return Tables(pl.DataFrame(None, SCHEMAS[Stage.JOINED]), side_tables)

    def _record(self, manifest: Manifest) -> None:
        self.manifests.append(manifest)
        self.versions[manifest.stage, manifest.day] = manifest.as_input
