"""Compares a published version with the current settings, delivered files and reference files."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import polars as pl

from positions_pipeline.books.deliveries import Delivery, as_one_table, fingerprints_by_entity
from positions_pipeline.books.reconciliation import with_reconciliation
from positions_pipeline.checks import checks_on
from positions_pipeline.checks.official import awaited, breaks, with_limits
from positions_pipeline.errors import NotDeliveredError, PipelineError, SourceDownError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import RECONCILES, Severity
from positions_pipeline.model.stages import FETCH_OF, Stage
from positions_pipeline.model.tables import are_equal, conform, distinct_values, filled
from positions_pipeline.model.terms import blend_of, changed_for, terms_in_force
from positions_pipeline.model.wording import listed, sentences
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.settings.sections import EVERY_OTHER
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.stages.changes import (
    DELIVERIES,
    LAYOUT,
    SETTINGS,
    digest,
    keys_of,
    selection,
)
from positions_pipeline.stages.fetching import Receiver, await_turn, read_delivery
from positions_pipeline.stages.references import References, parse
from positions_pipeline.store import late_figures
from positions_pipeline.store.deliveries import digest_of_parts
from positions_pipeline.store.manifests import Slice
from positions_pipeline.store.versions import Change, Version

Read = TypeVar("Read")
Hashes = dict[str, int | None]
# What a feed's key stood for in the releases that did not record it.
_UNRECORDED = {"cash_basis": '"traded"', "classifications": "[]"}


class Comparer:
    """Reads each source once, for all the versions that are compared."""

    def __init__(self, pipeline: Pipeline, with_remote: bool) -> None:
        self.pipeline, self._with_remote, self.times_down = pipeline, with_remote, 0
        self._read: dict[tuple[str, object], object] = {}

    def changes(self, version: Version, day: Day, resent: Collection[str]) -> dict[str, Change]:
        """Returns what has changed. Where a source cannot be read, the last answer stands."""
        changes, own = dict(version.changes), _Comparison(self, version, day)
        comparisons: dict[str, Callable[[], Change]] = {SETTINGS: own.of_settings}
        comparisons |= {DELIVERIES: partial(own.of_deliveries, resent)}
        for kind in version.manifest.stage.declared.references:
            if self._with_remote or all(feed.is_local for feed in day.settings.feeds_of(kind)):
                comparisons[kind] = partial(own.of_references, kind)
        for aspect, compare in comparisons.items():
            times_down = self.times_down
            try:
                change = compare()
            except NotDeliveredError:
                continue
            except PipelineError as error:
                if aspect in changes and changes[aspect].outdates:
                    continue
                change = Change(redact(f"It could not be compared with [{aspect}]: {error}"))
            if self.times_down == times_down:
                changes[aspect] = change
        return {aspect: change for aspect, change in changes.items() if change != Change()}

    def reference_rows(self, feed: Feed, day: Day) -> pl.DataFrame:
        """If the day's file is no longer at the source, its stored copy is read."""

        def read() -> pl.DataFrame:
            try:
                throttle = partial(await_turn, self.pipeline.database, feed)
                parts = Fetcher(feed, day, throttle).fetch()
            except NotDeliveredError as error:
                may_be_gone = feed.is_dated or feed.kind == Kind.OFFICIAL
                if isinstance(error, SourceDownError) or not may_be_gone:
                    raise
                parts = Receiver(self.pipeline, feed, day).load()
            return parse(parts, feed, day)

        try:
            return self.once(feed, day, read)
        except SourceDownError:
            self.times_down += 1
            raise

    def once(self, feed: Feed, day: Day, read: Callable[[], Read]) -> Read:
        key = (feed.name, day.date if feed.is_dated else None)
        if key not in self._read:
            try:
                self._read[key] = read()
            except PipelineError as error:
                self._read[key] = error
        if isinstance(found := self._read[key], PipelineError):
            raise found
        return cast(Read, found)


class _Comparison:
    def __init__(self, comparer: Comparer, version: Version, day: Day) -> None:
        self.comparer, self.pipeline = comparer, comparer.pipeline
        self.store = comparer.pipeline.store
        self.manifest, self.noted, self.day = version.manifest, version.changes, day
        self.now = References(day, comparer.reference_rows)

    def of_settings(self) -> Change:
        manifest, day = self.manifest, self.day
        now = keys_of(manifest.stage, day.settings)
        then = manifest.settings or self.noted.get(SETTINGS, Change()).baseline
        if then is None:
            # This version has no record of its settings. Assume that they equal the current
            # settings, except for the layout if the selection of rows has changed.
            is_as_fetched = manifest.selection in (None, selection(manifest.stage, day))
            then = {k: v if is_as_fetched or not k.endswith(LAYOUT) else "" for k, v in now.items()}
        same = Change(baseline=None if manifest.settings else then or None)
        outdated = partial(replace, same, outdates=True, digest=digest(now))
        changed = [key for key in now if self._has_changed(key, then.get(key), now[key])]
        if keys := [f"`{key}`" for key in changed if not key.endswith(LAYOUT)]:
            return outdated(message=f"{listed(keys)} has changed since.")
        for feed in day.settings.feeds:
            if f"{feed.name}.{LAYOUT}" in changed and self._reads_otherwise(feed):
                said = f"With the keys that {feed.name} has now, its delivery gives other rows."
                return outdated(message=said)
        if manifest.stage != Stage.ATTRIBUTION_INPUT:
            return same
        in_force, mandates = terms_in_force(day), dict(self._with_other_mandates())
        terms = changed_for(self.pipeline.terms.of(manifest, day), in_force)
        outdated = partial(outdated, digest=digest(in_force.rows(), mandates))
        if EVERY_OTHER in terms:
            said = 'The fee of "*" has changed since, or [history] was added or removed.'
            return outdated(message=said)
        if names := sorted({*terms, *mandates}):
            what = "benchmark, members or fee" if terms else "benchmark, blend, currency or dates"
            said = f"The {what} of {listed(names)} has changed since."
            return outdated(message=said, portfolios=names)
        return same

    def of_deliveries(self, resent: Collection[str]) -> Change:
        for feed in self.day.settings.feeds:
            if feed.name not in resent or FETCH_OF[feed.kind] != self.manifest.stage:
                continue
            said = f"The file of {feed.name} has been replaced since."
            if self.manifest.selection not in (None, selection(self.manifest.stage, self.day)):
                said = f"{feed.name} now delivers other rows than the day was built from."
            try:
                if changed := sorted(self._delivered_anew(feed)):
                    whose = changed if feed.entity == "portfolio" else None
                    return Change(said, outdates=True, portfolios=whose)
            except NotDeliveredError:
                if feed.is_dated and self.day.may_lack(feed):
                    return Change(f"The file of {feed.name} has been deleted since.", outdates=True)
            except PipelineError:
                if feed.is_dated:
                    return Change(said, outdates=True)
        return Change()

    def of_references(self, kind: Kind) -> Change:
        manifest, day, then = self.manifest, self.day, References(self.day, self._rows_then)
        side_tables = self.store.side_tables(manifest)
        slices = [each for each in manifest.slices if each.kind == kind]
        # Earlier releases recorded no slice of these, which are read for the day itself.
        if kind in (Kind.OVERRIDES, Kind.SECURITIES) and not slices:
            slices = [Slice(kind=kind, first=day.date, last=day.date)]

        def has_changed(rows: Slice) -> bool:
            if (current := self.now.digest(rows, side_tables)) == rows.digest:
                return False
            # An earlier release may have read other columns, so its stored file is read again.
            must_read_again = rows.digest is None or manifest.is_of_an_earlier_format
            return not must_read_again or current != then.digest(rows, side_tables)

        changed = next(filter(has_changed, slices), None)
        was_noted = self.noted.get(kind, Change()).check
        if kind == Kind.OFFICIAL and slices and (changed or was_noted or day.ends_a_month):
            return self._reconciled_late()
        if not changed:
            return Change()
        span = f"{changed.first} to {changed.last}" if changed.first < changed.last else day
        rows = f"[{kind}]" if kind == Kind.HISTORY else f"[{kind}] for {span}"
        said = f"The rows of {rows} have changed since it was built."
        now = digest([self.now.digest(each, side_tables) for each in slices])
        return Change(said, outdates=True, digest=now)

    def _has_changed(self, key: str, then: str | None, now: str) -> bool:
        feed, _, name = key.rpartition(".")
        if then is None:  # a feed that was added since changes nothing
            return feed in self.manifest.own_digests and _UNRECORDED.get(name, now) != now
        # These two defaults have changed, which is no change that the user made.
        is_a_new_default = (name, then, now) == ("accrued_in_value", "false", "null")
        is_a_new_default |= key in {"portfolio_prices"} - self.day.settings.model_fields_set
        return then != now and not (is_a_new_default and self.manifest.is_of_an_earlier_format)

    def _reads_otherwise(self, feed: Feed) -> bool:
        # Settings that cannot read the stored delivery at all are meant for a newer layout.
        with suppress(PipelineError, KeyError):
            stored = self.manifest.own_digests[feed.name]
            parts = Receiver(self.pipeline, feed, self.day).load(stored)
            then, now = self._hashes(read_delivery(parts, feed, self.day))
            return any(now[entity] not in (then[entity], None) for entity in then.keys() & now)
        return False

    def _with_other_mandates(self) -> Iterator[tuple[str, object]]:
        day, verdicts = self.day, self.store.read_side(self.manifest, "verdicts")
        built = verdicts.filter(verdict="published")
        mandates = built["portfolio_id", "benchmark_id", "blend", "currency"]
        for name, benchmark, blend, currency in mandates.rows():
            # A portfolio that had no currency set was in the firm's currency.
            then = benchmark, blend, currency or day.settings.firm_currency
            benchmark = day.benchmark_of(name)
            now = benchmark, blend_of(day.settings, benchmark), day.currency_of(name)
            # Removing a portfolio from the configuration does not outdate its published days.
            if then != now and (benchmark or name in day.settings.portfolios):
                yield name, now

    def _delivered_anew(self, feed: Feed) -> set[str]:
        day, fetch = self.day, Fetcher(feed, self.day).fetch
        if feed.is_dated:
            if digest_of_parts(parts := fetch()) == self.manifest.own_digests.get(feed.name):
                return set()
            delivery = read_delivery(parts, feed, day)
        else:
            # A source with no date in its address counts only if its rows' dates span this day.
            delivery = self.comparer.once(feed, day, lambda: read_delivery(fetch(), feed, day))
            dates, date = cast(pl.DataFrame, delivery.rows)["as_of"], day.file_date(feed)
            if not ((dates <= date).any() and (dates >= date).any()):
                return set()
        then, now = self._hashes(delivery)
        # If each portfolio or benchmark has its own file, a file that is gone is not a change.
        entities = now.keys() if feed.entity in feed.placeholders else then.keys() | now.keys()
        return {entity for entity in entities if then.get(entity, 0) != now.get(entity, 0)}

    def _hashes(self, delivery: Delivery) -> tuple[Hashes, Hashes]:
        """Hashes each account's rows as published, and as delivered. A fault gives None."""
        tables = as_one_table([delivery], self.day, self.now)
        rows, feed = tables.rows, delivery.feed
        published = self.store.read(self.manifest).filter(feed=feed.name)
        if self.manifest.is_of_an_earlier_format and len(published):
            # A column that the earlier release did not fill is no change in the file.
            rows = conform(rows.select("reason", *{*filled(published)} - {"reason"}), rows.schema)
        then, now = (fingerprints_by_entity(each, feed) for each in (published, rows))
        return then, now | {f.entity: None for f in tables.findings if f.is_fault and f.entity}

    def _reconciled_late(self) -> Change:
        """Reconciles a published day again, with official returns that arrived after publication.

        A late official return changes no published row. It makes a portfolio outdated only if it
        reveals a break that blocks publication. On a locked day, any changed figure is reported.
        """
        manifest, day, store = self.manifest, self.day, self.store
        checks = {each.name: each for each in checks_on(manifest.stage, day.settings)}
        if not (check := checks.get(RECONCILES)):
            return Change()
        built, times_down = store.load(manifest), self.comparer.times_down
        month = partial(late_figures.of_the_month, store, self.pipeline.versions, day)
        tables = with_reconciliation(built, month, self.now, day)
        table = tables.side_tables["reconciliation"]
        last = late_figures.reconciliation(store, manifest)
        is_new = not are_equal(table.clear() if last is None else last, table)
        if day.is_locked:
            said = "Its official figures have changed since it was locked." if is_new else None
            return Change(said, is_new, check.name, digest=digest(sorted(map(str, table.rows()))))
        is_whole = self.comparer.times_down == times_down
        if is_new and is_whole and not self.pipeline.database.is_read_only:
            late_figures.keep(store, manifest, table)

        # A gap that existed when the day was published has already been checked.
        rounded = pl.col("gap_bp").round(6)
        judged, gaps = (
            with_limits(each, built.side_tables, check.limits).with_columns(gap=rounded)
            for each in (built.side_tables.get("reconciliation", table.clear()), table)
        )
        new = gaps.join(judged, ["id", "kind", "is_month", "gap"], "anti")
        is_blocking = check.severity == Severity.BLOCK
        if found := breaks(new if is_blocking else gaps, tables.workings["official"]):
            portfolios = {each.portfolio for each in found if each.portfolio}
            benchmarks = [each.benchmark for each in found if each.benchmark]
            published = distinct_values(tables.rows["portfolio_id"])
            portfolios |= day.measured_against(benchmarks, published)
            said = f"An official figure has come since. {sentences(found)}"
            return Change(said, is_blocking, check.name, sorted(portfolios))
        return Change(sentences(awaited(tables, day)) or None, check=check.name)

    def _rows_then(self, feed: Feed, day: Day) -> pl.DataFrame:
        behind = self.store.deliveries_behind(self.manifest)
        stored = next((d.digest for d in behind if (d.feed, d.day) == (feed.name, day.date)), None)
        return parse(Receiver(self.pipeline, feed, day).load(stored) if stored else [], feed, day)
