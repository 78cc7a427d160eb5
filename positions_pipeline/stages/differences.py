"""Compares one version with the configuration and the reference files as they are now."""

import datetime as dt
from dataclasses import replace

import polars as pl

from positions_pipeline.checks import checks_on
from positions_pipeline.checks.official import awaited, breaks, not_reconciled
from positions_pipeline.errors import NotDeliveredError, PipelineError
from positions_pipeline.model import wording
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.findings import Severity
from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.stages import references, terms
from positions_pipeline.store.deliveries import Deliveries
from positions_pipeline.store.manifests import Manifest, Slice
from positions_pipeline.store.parquet import LATE_RECONCILIATION
from positions_pipeline.store.versions import Change, Version
from positions_pipeline.transforms.reconciliation import official_returns, reconcile


class Comparer:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._deliveries = pipeline, Deliveries(pipeline.folder)
        self._read: dict[tuple[str, object], pl.DataFrame | PipelineError] = {}

    def compare(self, version: Version, day: Day, aspect: str, state: str) -> Change:
        manifest, before = version.manifest, version.changes.get(aspect, Change(state))
        try:
            if aspect == terms.SETTINGS:
                return self._compare_settings(manifest, day, state)
            changed = [
                each
                for each in manifest.slices
                if each.kind == aspect and self._has_changed(each, manifest, day)
            ]
            if aspect == Kind.OFFICIAL and (changed or before.check):
                return self._reconcile_late(manifest, day, state)
        except NotDeliveredError:
            # A file that has been archived says nothing new, so the last finding stands.
            return replace(before, compared_with=state)
        except PipelineError as error:
            said = redact(f"It could not be compared with [{aspect}]: {error}")
            return replace(before, compared_with=state) if before.outdates else Change(state, said)
        if not changed:
            return Change(state)
        span = (
            f"{changed[0].first} to {changed[0].last}"
            if changed[0].first != changed[0].last
            else day
        )
        return Change(
            state, f"The rows of [{aspect}] for {span} have changed since it was built.", True
        )

    def _compare_settings(self, manifest: Manifest, day: Day, state: str) -> Change:
        store = self._pipeline.store
        if "verdicts" in manifest.side_tables:
            built = store.read_side(manifest, "verdicts").filter(verdict="published")
        else:
            built = (
                store.read(manifest)
                .select("portfolio_id", "benchmark_id")
                .unique(maintain_order=True)
            )
        released = next(
            filter(
                None, (feed.currency for feed in day.settings.positions + day.settings.constituents)
            ),
            None,
        )
        changed = []
        for row in built.to_dicts():
            portfolio = row["portfolio_id"]
            # A portfolio that is no longer configured was still published rightly.
            if (benchmark := day.benchmark_of(portfolio)) is None:
                continue
            # Where no currency was named, naming the firm's says nothing new.
            currency = row.get("currency", released) or day.settings.firm_currency
            then = (row["benchmark_id"], row.get("blend"), currency)
            if then != (
                benchmark,
                terms.blend_of(day.settings, benchmark),
                day.currency_of(portfolio),
            ):
                changed.append(portfolio)
        if not changed:
            return Change(state)
        return Change(
            state,
            f"The benchmark, blend or currency of {wording.listed(changed)} has changed since.",
            True,
        )

    def _has_changed(self, wanted: Slice, manifest: Manifest, day: Day) -> bool:
        def digest(get: references.GetRows) -> str:
            return references.digest_of(
                references.between(wanted.kind, wanted.first, wanted.last, day, get), wanted
            )

        # Format 1 kept the file that it had read, and no digest of the slice.
        return digest(self._rows_now) != (
            wanted.digest or digest(lambda *asked: self._rows_then(manifest, *asked))
        )

    def _reconcile_late(self, manifest: Manifest, day: Day, state: str) -> Change:
        """A figure that comes late changes no row. It outdates the day only if it shows a break."""
        store, get = self._pipeline.store, self._rows_now
        checks = [
            each
            for each in checks_on(Stage.ATTRIBUTION_INPUT, day.settings)
            if each.name == "reconciles"
        ]
        if not checks:
            return Change(state)
        opened = manifest.opening or day.previous
        figures = references.require_readable(
            references.between(Kind.OFFICIAL, opened, day.date, day, get)
        )
        official = official_returns(
            figures, opened, day.calendar.between(opened + dt.timedelta(1), day.date)
        )
        tables = store.load(manifest).tables
        table = reconcile(tables.rows, tables.side_tables["benchmark_returns"], official)
        store.write(manifest.folder, LATE_RECONCILIATION, table, manifest)

        # A gap that was there when the day was published has been judged already.
        judged = tables.side_tables.get("reconciliation", table.clear())
        new = table.join(judged, ["id", "kind", "official"], "anti")
        limits = {kind: checks[0].limits[f"{kind}_bp"] for kind in ("portfolio", "benchmark")}
        is_blocking = checks[0].severity == Severity.BLOCK
        if found := breaks(new if is_blocking else table, limits, figures):
            return Change(
                state,
                f"An official figure has come since. {wording.sentences(found)}",
                is_blocking,
                "reconciles",
            )
        lacking = awaited(table, set(references.whole_files(Kind.OFFICIAL, day, get)["id"]))
        said = wording.sentences([not_reconciled(holder, kind, day) for holder, kind in lacking])
        return Change(state, said or None, check="reconciles")

    def _rows_now(self, feed: Feed, day: Day) -> pl.DataFrame:
        key = (feed.name, day.date if feed.is_dated else None)
        if key not in self._read:
            try:
                self._read[key] = references.parse(self._parts_now(feed, day), feed, day)
            except PipelineError as error:
                self._read[key] = error
        if isinstance(found := self._read[key], PipelineError):
            raise found
        return found

    def _parts_now(self, feed: Feed, day: Day) -> list[Part]:
        """A file that has gone from its source is as it was last stored."""
        try:
            return Fetcher(feed, day).fetch()
        except NotDeliveredError:
            if not feed.is_dated and feed.kind != Kind.OFFICIAL:
                raise
            return self._deliveries.load(
                feed.name, day.date, self._deliveries.latest(feed.name, day.date)
            )

    def _rows_then(self, manifest: Manifest, feed: Feed, day: Day) -> pl.DataFrame:
        for each in self._pipeline.store.deliveries_behind(manifest):
            if each.feed == feed.kind and feed == day.settings.feeds_of(feed.kind)[0]:
                if (each.feed, each.digest) not in self._read:
                    parts = self._deliveries.load(each.feed, each.day, each.digest)
                    self._read[each.feed, each.digest] = references.parse(parts, feed, day)
                return self._read[each.feed, each.digest]  # type: ignore[return-value]
        return self._rows_now(feed, day).clear()
