"""Notices when the configuration or a reference file no longer says what a version was built on.

Each comparison is recorded with the state of what it looked at, and is repeated only when that
state changes. Most calls therefore open no file.
"""

import datetime as dt
from collections.abc import Iterable
from dataclasses import replace

import sqlalchemy as sa

from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import REFERENCES, Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.stages import terms
from positions_pipeline.store import schema, versions
from positions_pipeline.store.versions import Version

_DATED_KINDS = (Kind.CORPORATE_ACTIONS, Kind.FX, Kind.PRICES, Kind.OFFICIAL)
_WATCHED_STAGES = [stage for stage in Stage if set(REFERENCES[stage]) & set(_DATED_KINDS)]
# Keeps a sensor's tick short after a change. The next tick goes on with the older ones.
_VERSIONS_PER_SWEEP = 600
# A source that is not a file cannot say whether it has changed, so it is read this often.
_SECONDS_BETWEEN_READINGS = 900


def compared(
    pipeline: Pipeline,
    found: Iterable[Version],
    *,
    remote_at: dt.datetime | None = None,
    swept_with: str | None = None,
) -> list[Version]:
    """These versions, with their `changes` up to date. Remote files count only with `remote_at`."""
    settings, decisions = pipeline.settings, pipeline.decisions()
    states: dict[tuple[str, dt.date | None], str] = {}

    def state_of(aspect: str, day: Day) -> str | None:
        feeds = [] if aspect == terms.SETTINGS else settings.feeds_of(Kind(aspect))
        if not remote_at and not all(feed.is_local for feed in feeds):
            return None
        key = (aspect, day.date if any(feed.is_dated for feed in feeds) else None)
        if key not in states:
            states[key] = (
                terms.of_settings(settings)
                if aspect == terms.SETTINGS
                else terms.of_files(feeds, day)
            )
            if remote_at and not all(feed.is_files for feed in feeds):
                states[key] += f" {remote_at.timestamp() // _SECONDS_BETWEEN_READINGS}"
        return states[key]

    updated, statements, comparer = [], [], None
    for version in found:
        day, changes = (
            Day(version.manifest.day, pipeline.calendar, decisions),
            dict(version.changes),
        )
        for aspect in _aspects(version):
            state = state_of(aspect, day)
            if state and (aspect not in changes or changes[aspect].compared_with != state):
                # Imported late: it brings Polars and the readers, which `status` seldom needs.
                from positions_pipeline.stages.differences import Comparer

                comparer = comparer or Comparer(pipeline)
                changes[aspect] = comparer.compare(version, day, aspect, state)
        if changes != version.changes or swept_with:
            statements.append(versions.note_changes(version, changes, swept_with))
        updated.append(
            replace(version, noted={name: vars(change) for name, change in changes.items()})
        )
    if statements:
        pipeline.database.write(*statements)
    return updated


def sweep(pipeline: Pipeline) -> None:
    """Compares every published day, however old, after a change in what all days share."""
    settings = pipeline.settings
    shared = [
        f for kind in _DATED_KINDS for f in settings.feeds_of(kind) if f.is_local and not f.is_dated
    ]
    any_day = pipeline.day(pipeline.calendar.between()[0])
    state = terms.digest(terms.of_settings(settings), terms.of_files(shared, any_day))
    columns = schema.versions.c
    is_behind = sa.or_(
        columns.swept_with.is_(None), columns.swept_with < state, columns.swept_with > state
    )
    behind = versions.select(
        pipeline.database,
        versions.IS_CURRENT,
        columns.task.in_(_WATCHED_STAGES),
        is_behind,
        limit=_VERSIONS_PER_SWEEP,
    )
    compared(pipeline, behind, swept_with=state)


def _aspects(version: Version) -> list[str]:
    manifest = version.manifest
    kinds = sorted({each.kind.value for each in manifest.slices})
    return [terms.SETTINGS, *kinds] if manifest.stage == Stage.ATTRIBUTION_INPUT else kinds
