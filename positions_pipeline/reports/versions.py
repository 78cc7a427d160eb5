"""Finds the version of a stage's table to serve for each day, now or as of an earlier time."""

import datetime as dt
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from positions_pipeline.errors import DamagedFileError, NotPublishedError
from positions_pipeline.model.calendar import ONE_DAY, utc_now
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import listed
from positions_pipeline.monitor.states import State, Status, statuses, unsettled_days
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages.changes import days_with_other_deliveries
from positions_pipeline.store.manifests import Manifest
from positions_pipeline.store.versions import Version

_DAYS_AT_ONCE, _PERIOD = 64, Stage.ATTRIBUTION_INPUT


@dataclass(frozen=True)
class Span:
    """The calendar days that a report is asked for, both included, and the time to look from."""

    first: dt.date
    last: dt.date
    as_of: dt.datetime | None = None


@dataclass(frozen=True)
class Served:
    """A trading day, and the version of a stage's table that is served for it."""

    day: Day
    is_expected: bool
    version: Version | None
    status: Status | None = None
    """The day's current status. None in an as-of query, where later changes do not matter."""

    @property
    def manifest(self) -> Manifest:
        assert self.version
        return self.version.manifest

    @cached_property
    def from_date(self) -> dt.date:
        return ((self.version and self.manifest.opening) or self.day.previous) + ONE_DAY

    def refusal(self, name: str | None) -> str | None:
        """Says why the rows of this portfolio or composite, or of all, must not be served."""
        if status := self.status:
            # What has changed for one portfolio does not hold up the others.
            is_untouched = status.state == State.OUTDATED and status.observed.is_current_for(name)
            is_current = status.state.is_finished or status.state == State.PARTIAL or is_untouched
            if not (self.version and is_current):
                return f"the day is {status.state}. {status.message}"
        return self.withheld(name)

    def withheld(self, portfolio: str | None) -> str | None:
        own = [each for each in self.manifest.withheld if portfolio in (None, each.entity)]
        return f"{listed(e.entity for e in own)} is held back. {own[0].message}" if own else None


def find_versions(
    pipeline: Pipeline, stage: Stage, days: Sequence[dt.date], as_of: dt.datetime | None
) -> Iterator[Served]:
    if not as_of:
        for start in range(0, len(days), _DAYS_AT_ONCE):
            for status in statuses(pipeline, days[start : start + _DAYS_AT_ONCE], utc_now()):
                day, version = status.observed.day, status.observed.versions.get(stage)
                yield Served(day, stage in day.expected_stages, version, status)
        return
    found, then = pipeline.versions.as_of(stage, as_of, days), pipeline.decisions(as_of)
    periods = [(each.manifest.opening, date) for date, each in found.items()]
    for day in (Day(date, pipeline.calendar, then) for date in days):
        # A day that was skipped and later resumed is still covered by the next day's longer period.
        is_spanned = any(opening and opening < day.date < close for opening, close in periods)
        is_expected = stage in day.expected_stages and not is_spanned
        if is_expected and day.date not in found:
            raise NotPublishedError(f"{stage} {day} had not been published by {as_of.isoformat()}.")
        yield Served(day, is_expected, found[day.date] if is_expected else None)


def published_periods(
    pipeline: Pipeline, as_of: dt.datetime | None, days: Collection[dt.date] | None = None
) -> list[Served]:
    """Returns each published day of `attribution_input`, oldest first, even if it is outdated."""
    found = pipeline.versions.as_of(_PERIOD, as_of, days)
    then = pipeline.decisions(as_of)
    return [Served(Day(date, pipeline.calendar, then), True, found[date]) for date in sorted(found)]


def replaced_by(pipeline: Pipeline, days: Sequence[Served]) -> list[Served]:
    """Returns every version that was published before the served one of its day, newest first."""
    served, earlier, reached = {each.day.date: each for each in days if each.version}, [], set()
    for version in pipeline.versions.ever_published(_PERIOD, served):
        now = served[version.manifest.day]
        if now.day.date in reached:
            earlier.append(Served(now.day, True, version))
        elif version.manifest.version == now.manifest.version:
            reached.add(now.day.date)
    return earlier


def require_kept(pipeline: Pipeline, manifest: Manifest) -> None:
    current = pipeline.current(manifest.stage, manifest.day)
    if not ((current and current.version == manifest.version) or pipeline.store.locate(manifest)):
        raise NotPublishedError(
            f"{manifest.stage} {manifest.day}: version {manifest.version} has been pruned. "
            f"See what is kept: positions versions {manifest.day} --stage {manifest.stage}"
        )


def read_version(pipeline: Pipeline, manifest: Manifest) -> pl.DataFrame:
    try:
        return pipeline.store.read(manifest)
    except DamagedFileError:
        require_kept(pipeline, manifest)
        raise


def days_in_doubt(pipeline: Pipeline, days: Collection[dt.date] | None) -> list[Status]:
    """Returns the status of each of these days, or of all, that is outdated or partial."""
    if days is None:
        published = pipeline.versions.published_days(Stage.FETCH_POSITIONS)
        days = days_with_other_deliveries(pipeline, published)
        days |= {*unsettled_days(pipeline, utc_now())}
    found = statuses(pipeline, set(pipeline.calendar.between()).intersection(days), utc_now())
    return [status for status in found if status.observed.stale or status.withheld]
