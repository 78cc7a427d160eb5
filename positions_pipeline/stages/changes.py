"""Notices when the settings, a delivery or a reference file have changed since a day was built.

Each version has one stamp: a digest of the settings, and of the size and time of each file that it
depends on. While the stamp stays the same, nothing is opened. When it differs, `comparisons` finds
out whether the change touches this version, and the answer is stored with the new stamp.
"""

import datetime as dt
import json
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from blake3 import blake3

from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings import Settings
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.store.database import Row
from positions_pipeline.store.manifests import STAMP
from positions_pipeline.store.versions import Version

SETTINGS, DELIVERIES, LAYOUT = "settings", "deliveries", "layout"
_SELECTING_KEYS = {
    *("name", "keep", "drop", "portfolios", "benchmarks", "currency", "values_in"),
    *("multipliers", "accrued_in_value", "remainder", "max_remainder"),
}
# A change in one of these settings means that the days built before the change are wrong.
_VALUING_KEYS = (
    *("values_in", "accrued_in_value", "remainder", "lag", "timing"),
    *("cash_classes", "accrual_classes", "classifications"),
)
# A change in one of these settings may be meant only for new files, so the stored files are read
# again to see whether their rows would differ.
_LAYOUT_KEYS = {
    *("columns", "preset_columns", "keep", "drop", "weight_unit", "return_unit", "encoding"),
    *("decimal", "day_first", "sheet", "section", "records", "currency", "multipliers"),
    *("types", "signed"),
}
# These limits keep a sensor's tick short after a change. The next tick continues with older days.
_VERSIONS_PER_STEP, _SECONDS_PER_SWEEP = 200, 10
# An HTTP or SQL source cannot say whether it has changed, so it is read again this often.
_SECONDS_BETWEEN_READINGS = 900
_REMOTE_MARK = "remote_references"


def compared(
    pipeline: Pipeline, found: Iterable[Version], remote_at: dt.datetime | None = None
) -> list[Version]:
    """Returns these published versions, each with its `changes` brought up to date.

    Remote reference feeds are compared only if the caller passes the current time as `remote_at`.
    """
    # Oldest first: a month's last day uses official returns that came late for its earlier days.
    found, database = sorted(found, key=lambda each: each.manifest.day), pipeline.database
    stamps = Stamps(pipeline, {version.manifest.day for version in found})
    remote = remote_at and stamps.of_remote_references(remote_at)
    with_remote = bool(remote) and remote != getattr(database.mark(_REMOTE_MARK), "value", None)
    updated, comparer = [], None
    for version in found:
        day, changes = stamps.days[version.manifest.day], version.changes
        stamp = stamps.of(version.manifest.stage, day)
        if with_remote or not (version.stamp or "").endswith(stamp):
            # Imported late: it brings Polars and the readers, which `status` seldom needs.
            from positions_pipeline.stages.comparisons import Comparer

            comparer = comparer or Comparer(pipeline, with_remote)
            changes = comparer.changes(version, day, stamps.resent(day))
            stamp = "" if comparer.times_down else stamp  # so that the source is asked again
        updated.append(replace(version, changes=changes, stamp=stamps.shared + stamp))
    pipeline.versions.note(new for new, old in zip(updated, found, strict=True) if new != old)
    if remote_at and comparer and with_remote and not comparer.times_down:
        database.set_mark(_REMOTE_MARK, remote, remote_at)
    return updated


def sweep(pipeline: Pipeline) -> None:
    """Looks for outdated days, however old. It stops at a time limit, and the next call goes on."""
    shared, started = Stamps(pipeline, ()).shared, time.monotonic()
    while time.monotonic() - started < _SECONDS_PER_SWEEP:
        behind = pipeline.versions.stamped_otherwise(shared, _VERSIONS_PER_STEP)
        if not behind or len(compared(pipeline, behind)) < _VERSIONS_PER_STEP:
            return


def days_with_other_deliveries(pipeline: Pipeline, dates: Collection[dt.date]) -> set[dt.date]:
    """Returns the days whose local delivery files have a new size or time since they were read."""
    stamps = Stamps(pipeline, dates)
    dated = {feed.name for feed in pipeline.settings.feeds if feed.is_dated}
    return {date for date, day in stamps.days.items() if dated & stamps.resent(day).keys()}


class Stamps:
    """Digests the current settings and the sizes and times of files, without opening any file."""

    def __init__(self, pipeline: Pipeline, dates: Collection[dt.date]) -> None:
        self._pipeline, self._settings = pipeline, pipeline.settings
        decisions = pipeline.decisions()
        self._any_day = Day(self._settings.start, pipeline.calendar, decisions)
        self.days = {date: self._any_day.on(date) for date in dates}
        self._of_files: dict[tuple[str, dt.date | None], str] = {}
        self._resent: dict[dt.date, dict[str, str]] = {}

    @cached_property
    def of_settings(self) -> str:
        """A digest of all the settings that affect any published number."""
        settings = self._settings
        terms = settings.model_dump_json(include={"portfolios", "blends", "composites"})
        return digest(terms, settings.firm_currency, [keys_of(stage, settings) for stage in Stage])

    @cached_property
    def shared(self) -> str:
        """A digest of what all days depend on. A stored stamp begins with it, for `sweep`."""
        feeds = [f for f in self._settings.feeds if not (f.is_dated or f.has_entities)]
        return digest(self.of_settings, self._of_local(feeds, self._any_day))

    def at_build(self, stage: Stage, day: Day) -> dict[str, str]:
        """Returns the digests for the manifest of a table that is about to be built."""
        return {SETTINGS: self.of_settings, STAMP: self.shared + self._own(stage, day, [])}

    def of(self, stage: Stage, day: Day) -> str:
        since: list[object] = []
        if stage in FETCHES:
            names = (feed.name for feed in day.settings.feeds_of(FETCHES[stage]))
            since += filter(None, map(self.resent(day).get, names))
        if stage == Stage.ATTRIBUTION_INPUT and day.settings.official:
            # A lock freezes the official returns, and a month's end is checked against the month.
            since += ["locked"] if day.is_locked else []
            since += [self._of_the_month(day)] if day.ends_a_month else []
        return self._own(stage, day, since)

    def resent(self, day: Day) -> dict[str, str]:
        """Returns a digest for each local feed whose files changed after a run last read them.

        A file that a run has read and refused no longer counts, since the refusal is reported.
        """
        if day.date not in self._resent:
            self._resent[day.date] = resent = {}
            stamps = {
                feed.name: Fetcher(feed, day).stamp()
                for feed in day.settings.feeds
                if feed.has_entities and feed.is_local
                if (day.date, feed.name) in self._last_read or day.may_lack(feed)
            }
            deleted = taken_back(day, self._last_read, {n for n in stamps if not stamps[n]})
            for name, stamp in stamps.items():
                last = self._last_read.get((day.date, name))
                if name in deleted or (stamp and not (last and last.stamp == stamp)):
                    resent[name] = digest(stamp, last and last.id)
        return self._resent[day.date]

    def of_remote_references(self, now: dt.datetime) -> str:
        feeds = [f for f in self._settings.feeds if not (f.has_entities or f.is_local)]
        files = [self.of_files(feed, day) for feed in feeds for _, day in sorted(self.days.items())]
        is_unstamped = not all(feed.is_files for feed in feeds)
        return digest(files, is_unstamped and now.timestamp() // _SECONDS_BETWEEN_READINGS)

    def of_files(self, feed: Feed, day: Day) -> str:
        key = (feed.name, day.date if feed.is_dated else None)
        if key not in self._of_files:
            self._of_files[key] = _of_files(feed, day)
        return self._of_files[key]

    def _own(self, stage: Stage, day: Day, since: list[object]) -> str:
        return digest(self.of_settings, self._of_local(_references(stage, day), day), since)

    def _of_local(self, feeds: Iterable[Feed], day: Day) -> list[str]:
        return [self.of_files(feed, day) for feed in feeds if feed.is_local]

    def _of_the_month(self, day: Day) -> object:
        earlier = day.earlier_in_the_month
        hashes = self._pipeline.versions.current_hashes([each.date for each in earlier])
        return sorted(hashes.items()), [self._of_local(day.settings.official, d) for d in earlier]

    @cached_property
    def _last_read(self) -> Mapping[tuple[dt.date, str], Row]:
        return self._pipeline.attempts.latest_feed_results(list(self.days))


def taken_back(
    day: Day, last_read: Mapping[tuple[dt.date, str], Row], absent: Collection[str]
) -> list[str]:
    """Returns the feeds of the firm's own entries whose file for the day it has deleted.

    If a vendor's file has gone too, the day's files have been archived, which changes nothing.
    """
    local = (f for f in day.settings.feeds if f.has_entities and f.is_local and f.is_dated)
    read = (f for f in local if (last := last_read.get((day.date, f.name))) and last.stamp)
    gone = [feed for feed in read if feed.name in absent]
    return [feed.name for feed in gone] if all(map(day.may_lack, gone)) else []


def references_stamp(stage: Stage, day: Day) -> str:
    """A digest of the stage's reference files, local or remote, to tell when to try again."""
    return digest([_of_files(feed, day) for feed in _references(stage, day)])


def selection(stage: Stage, day: Day) -> str | None:
    """A digest of the settings that decide which rows are holdings, and in what currency."""
    settings, kind = day.settings, stage.declared.fetches
    if kind is None:
        return None
    keys = [
        feed.model_dump(include=_SELECTING_KEYS) | {"accrued_in_value": bool(feed.accrued_in_value)}
        for feed in settings.feeds_of(kind)
    ]
    if kind == Kind.CONSTITUENTS:
        return digest(keys, settings.firm_currency, sorted(day.benchmarks | day.coming_benchmarks))
    named = [(p, bool(day.benchmark_of(p)), day.currency_of(p)) for p in settings.portfolios]
    return digest(keys, sorted(named), sorted(day.skipped_portfolios))


def keys_of(stage: Stage, settings: Settings, uses_rates: bool = True) -> dict[str, str]:
    """Returns each setting that affects this stage's numbers, as JSON, by name (e.g. `fx.base`)."""
    values: dict[str, object] = {}
    for feed in settings.feeds_of(FETCHES[stage]) if stage in FETCHES else ():
        values |= {f"{feed.name}.{key}": getattr(feed, key) for key in _VALUING_KEYS}
        widths = feed.model_dump(include={"widths"}, exclude_defaults=True)
        values[f"{feed.name}.{LAYOUT}"] = digest(feed.model_dump(include=_LAYOUT_KEYS) | widths)
    for feed in settings.fx if uses_rates else ():
        values |= {"fx.base": feed.base, "fx.inverse": feed.inverse}
    if stage == Stage.JOINED:
        values |= {f"{f.name}.classifications": f.classifications for f in settings.securities}
    if stage == Stage.ATTRIBUTION_INPUT:
        values["portfolio_prices"] = settings.portfolio_prices
        values |= {"flows_at": settings.flows_at} if settings.transactions else {}
        for feed in settings.positions:
            values[f"{feed.name}.cash_basis"] = feed.cash_basis
            values[f"{feed.name}.accrued_in_value"] = feed.accrued_in_value
    return {key: json.dumps(value) for key, value in values.items()}


def digest(*values: object) -> str:
    return blake3(json.dumps(values, default=str).encode()).hexdigest(12)


def _references(stage: Stage, day: Day) -> list[Feed]:
    return [feed for kind in stage.declared.references for feed in day.settings.feeds_of(kind)]


def _of_files(feed: Feed, day: Day) -> str:
    """A digest of a reference feed's settings, and of the files that can affect the day."""
    dates = [day.last_close, day.date] if feed.is_dated else [day.date]
    if feed.is_dated and feed.kind == Kind.FX:
        # Once the next day's rates have come, a rate that is missing today is no longer awaited.
        dates.append(day.following)
    stamps = [Fetcher(feed, day.on(date)).stamp() for date in dates]
    return digest(feed.model_dump_json(exclude={"headers"}), stamps)
