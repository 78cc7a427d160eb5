"""Notices when the settings, a delivery or a reference file have changed since a day was built.

Each comparison's result is stored with a hash of the settings or files compared, and the comparison
is repeated only when that hash changes. Most calls therefore open no file. The comparisons
themselves are in `comparisons.py`.
"""

import datetime as dt
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import sqlalchemy as sa

from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import FETCHES, Stage, with_upstream
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.stages import fingerprints
from positions_pipeline.stages.fingerprints import DELIVERIES, SETTINGS
from positions_pipeline.store import attempts, schema, versions
from positions_pipeline.store.database import Row
from positions_pipeline.store.versions import Version

# These limits keep a sensor's tick short after a change. The next tick continues with older days.
_VERSIONS_PER_STEP, _SECONDS_PER_SWEEP = 200, 10
# An HTTP or SQL source cannot say whether it has changed, so it is read again this often.
_SECONDS_BETWEEN_READINGS = 900


def compared(
    pipeline: Pipeline,
    found: Iterable[Version],
    *,
    remote_at: dt.datetime | None = None,
    swept_with: str | None = None,
    only: Collection[str] | None = None,
) -> list[Version]:
    """Returns the published versions in `found`, each with its `changes` brought up to date.

    `changes` lists the settings, deliveries and reference files that have changed since the version
    was built. Remote reference feeds are compared only if the caller passes the current time as
    `remote_at`.
    """
    # Oldest first: a month's last day uses official returns that came late for its earlier days.
    found, decisions = sorted(found, key=lambda each: each.manifest.day), pipeline.decisions()
    states = _States(pipeline, {version.manifest.day for version in found}, remote_at)
    updated, statements, comparer = [], [], None
    for version in found:
        day, changes = (
            Day(version.manifest.day, pipeline.calendar, decisions),
            dict(version.changes),
        )
        for aspect, state in states.of(version, day, only):
            if state is None:
                changes.pop(aspect, None)
            elif aspect not in changes or changes[aspect].compared_with != state:
                # Imported late: it brings Polars and the readers, which `status` seldom needs.
                from positions_pipeline.stages.comparisons import Comparer

                comparer = comparer or Comparer(pipeline)
                changes[aspect] = comparer.compare(version, day, aspect, state)
        if changes != version.changes or swept_with:
            statements.append(versions.note_changes(version, changes, swept_with))
        updated.append(replace(version, noted={name: vars(each) for name, each in changes.items()}))
    if statements:
        pipeline.database.write(*statements)
    return updated


def valued_under_other_settings(pipeline: Pipeline, date: dt.date) -> str | None:
    """Says which valuation settings have changed since a day was fetched.

    Returns None if no change affects that day's holdings or constituents.
    """
    current = versions.current(pipeline.database, [date])
    fetches = FETCHES.keys() & with_upstream(Stage.JOINED)
    closes = [version for (_, stage), version in current.items() if stage in fetches]
    found = (version.changes[SETTINGS] for version in compared(pipeline, closes, only=[SETTINGS]))
    return next((change.message for change in found if change.outdates), None)


def sweep(pipeline: Pipeline) -> None:
    """Looks for outdated days, however old, after the settings or a shared reference file change.

    The sweep stops after a time limit, and the next call continues it.
    """
    settings, started = pipeline.settings, time.monotonic()
    shared = [f for f in settings.feeds if f.is_local and not (f.is_dated or f.has_entities)]
    any_day = pipeline.day(pipeline.calendar.between()[0])
    state = fingerprints.digest(
        fingerprints.of_settings(settings), fingerprints.of_files(shared, any_day)
    )
    columns = schema.versions.c
    is_behind = sa.or_(
        columns.swept_with.is_(None), columns.swept_with < state, columns.swept_with > state
    )
    wanted = versions.IS_CURRENT, columns.task.in_(list(Stage)), is_behind
    while time.monotonic() - started < _SECONDS_PER_SWEEP:
        behind = versions.select(pipeline.database, *wanted, limit=_VERSIONS_PER_STEP)
        compared(pipeline, behind, swept_with=state, only={SETTINGS, *(f.kind for f in shared)})
        if len(behind) < _VERSIONS_PER_STEP:
            return


def days_with_other_deliveries(pipeline: Pipeline, dates: Collection[dt.date]) -> set[dt.date]:
    """Returns the days whose local delivery files have a new size or time since they were read."""
    states, decisions = _States(pipeline, dates, None), pipeline.decisions()
    feeds = [feed for feed in pipeline.settings.feeds if feed.has_entities and feed.is_dated]
    return {d for d in dates if states.of_deliveries(feeds, Day(d, pipeline.calendar, decisions))}


class _States:
    """Hashes the current settings, deliveries and reference files, without opening any file."""

    def __init__(
        self, pipeline: Pipeline, dates: Collection[dt.date], remote_at: dt.datetime | None
    ) -> None:
        self._pipeline, self._dates, self._remote_at = pipeline, dates, remote_at
        self._settings = fingerprints.of_settings(pipeline.settings)
        self._of_files: dict[tuple[str, dt.date | None], str] = {}

    @cached_property
    def _last_read(self) -> dict[tuple[dt.date, str], Row]:
        return attempts.latest_feed_results(self._pipeline.database, self._dates)

    def of(
        self, version: Version, day: Day, only: Collection[str] | None
    ) -> Iterator[tuple[str, str | None]]:
        """Yields the name and current hash of each thing that the version was built from.

        The names are "settings", "deliveries" and the kinds of reference feed. The hash is None if
        there is nothing to compare.
        """
        stage, settings = version.manifest.stage, day.settings
        yield SETTINGS, self._settings
        if stage in FETCHES and only is None:
            yield DELIVERIES, self.of_deliveries(settings.feeds_of(FETCHES[stage]), day)
        used = {each.kind for each in version.manifest.slices} | {Kind.SECURITIES}
        for kind in (each for each in stage.declared.references if each in used):
            feeds = settings.feeds_of(kind)
            is_in_reach = self._remote_at or all(feed.is_local for feed in feeds)
            if is_in_reach and (only is None or kind in only):
                state = self._of_references(kind, feeds, day)
                yield (
                    kind.value,
                    state + self._of_the_month(day) if kind == Kind.OFFICIAL and feeds else state,
                )

    def _of_the_month(self, day: Day) -> str:
        """Returns a key that changes when the day must be reconciled again, even though the day's
        own files are the same.

        The key says whether the day is locked, because a lock freezes the official returns. On the
        last day of a month, the key also has a hash of the earlier days' tables and official
        returns.
        """
        state = " locked" if day.is_locked else ""
        if not day.ends_a_month:
            return state
        earlier = day.earlier_in_the_month
        hashes = versions.current_hashes(self._pipeline.database, [each.date for each in earlier])
        files = [
            self._of_references(Kind.OFFICIAL, day.settings.official, each) for each in earlier
        ]
        return f"{state} {fingerprints.digest(sorted(hashes.items()), files)}"

    def of_deliveries(self, feeds: Iterable[Feed], day: Day) -> str | None:
        """Returns a hash of the day's local files that have changed since a run last read them.

        Returns None if there are no such files. Once a run has read a resent file, the file no
        longer counts as changed. That holds even if the run refused the file, since the refusal is
        reported.
        """
        other = []
        for feed in (feed for feed in feeds if feed.is_local):
            if last := self._last_read.get((day.date, feed.name)):
                stamp = Fetcher(feed, day).stamp()
                other += [(stamp, last.id)] if stamp not in (None, last.stamp) else []
        return fingerprints.digest(other) if other else None

    def _of_references(self, kind: Kind, feeds: list[Feed], day: Day) -> str:
        key = (kind.value, day.date if any(feed.is_dated for feed in feeds) else None)
        if key not in self._of_files:
            self._of_files[key] = fingerprints.of_files(feeds, day)
            if self._remote_at and not all(feed.is_files for feed in feeds):
                turn = self._remote_at.timestamp() // _SECONDS_BETWEEN_READINGS
                self._of_files[key] += f" {turn}"
        return self._of_files[key]
