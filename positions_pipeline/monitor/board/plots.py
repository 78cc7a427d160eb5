"""The board's plots of arrivals, rows and official gaps. `page/plot.html` draws them."""

import datetime as dt
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from statistics import median
from typing import NamedTuple

import sqlalchemy as sa

from positions_pipeline.checks.official import limit_of
from positions_pipeline.errors import DamagedFileError, Outcome
from positions_pipeline.model.findings import RECONCILES
from positions_pipeline.model.stages import FETCHES, NEVER_QUIET, Stage
from positions_pipeline.model.wording import counted, grouped
from positions_pipeline.monitor.states import Status
from positions_pipeline.pages import round_ticks
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import late_figures, schema
from positions_pipeline.store.database import Row

_MOST_INTERVALS = 5
_ROWS_OF = {
    Stage.FILTERED: "Holdings, with lots summed",
    Stage.JOINED: "Holdings joined to benchmarks",
    Stage.ATTRIBUTION_INPUT: "Attribution input",
}
# One backfilled day would flatten all the others, so the axis of hours ends here.
_LATEST_HOUR = 12
# A day with more gaps than twice this shows only its lowest and its highest ones.
_DOTS_AT_EACH_END = 12
# One huge gap would flatten the band, so the axis ends at this many times the limit.
_WIDEST_IN_LIMITS = 6


class Mark(StrEnum):
    """Each has a shape of its own, so that colour is never the only sign."""

    USUAL = "●"
    BAD = "✕"
    ACCEPTED = "◆"
    PARTIAL = "◐"
    OFF_SCALE = "▲"
    ABSENT = "○"


@dataclass(frozen=True)
class Point:
    date: dt.date
    value: float | None
    """None if the day has no value. The point is then drawn on a line of its own."""
    mark: Mark = Mark.USUAL
    said: str | None = None
    """What to show when the point is pointed at, if not its value."""


@dataclass(frozen=True)
class Plot:
    title: str
    summary: str
    """The plot's message in words, for readers who cannot see the plot or are in a hurry."""
    unit: str
    dates: Sequence[dt.date]
    points: Sequence[Point]
    band: Mapping[dt.date, tuple[float, float]] = field(default_factory=dict)
    zero_is: str | None = None
    """The name of a reference line at zero, such as "due"."""

    @cached_property
    def ticks(self) -> list[float]:
        values = [point.value for point in self.points if point.value is not None]
        values += [limit for limits in self.band.values() for limit in limits]
        return round_ticks([*values, 0] if self.zero_is else values, _MOST_INTERVALS, least_step=1)

    def depth(self, value: float) -> float:
        """Returns how far down the plot a value lies, in percent."""
        return round(100 * (self.ticks[-1] - value) / (self.ticks[-1] - self.ticks[0]), 2)


def latest_rows(
    pipeline: Pipeline, days: Sequence[Status], table: sa.Table, *checks: str
) -> Sequence[Row]:
    """Returns these checks' results or findings, from each stage's latest attempt on each day."""
    ids = [tried.id for day in days for tried in day.observed.attempts.values()]
    return pipeline.attempts.of(table, table.c.attempt_id.in_(ids), table.c.check_name.in_(checks))


def arrivals(pipeline: Pipeline, days: Sequence[Status]) -> Plot:
    """Plots how early or late each day was first published with nobody held back."""
    dates, calendar = [day.date for day in days], pipeline.calendar
    hours = {
        v.manifest.day: (v.published_at - calendar.due_at(v.manifest.day)) / dt.timedelta(hours=1)
        for v in pipeline.versions.ever_published(Stage.ATTRIBUTION_INPUT, dates)
        if v.published_at and not v.manifest.withheld
    }
    in_days, points = bool(hours) and median(hours.values()) > _LATEST_HOUR, []
    for day in days:
        if (late := hours.get(day.date)) is not None:
            mark = Mark.BAD if late > 0 else Mark.USUAL
            if late > _LATEST_HOUR and not in_days:
                late, mark = _LATEST_HOUR, Mark.OFF_SCALE
            mark = Mark.PARTIAL if day.skipped_portfolios else mark
            said = f"{hours[day.date]:z,.1f} hours after due. {day.note}".strip()
            points.append(Point(day.date, late / 24 if in_days else late, mark, said))
        elif day.is_due and day.needs_attention:
            points.append(Point(day.date, None, Mark.ABSENT))
    count, due = Counter(point.mark for point in points), pipeline.settings.due
    summary = (
        f"Due T+{due.trading_days} {due.time:%H:%M}. {count[Mark.USUAL]} on time, "
        f"{count[Mark.BAD] + count[Mark.OFF_SCALE]} late or backfilled, "
        f"{count[Mark.ABSENT] + count[Mark.PARTIAL]} not whole."
    )
    unit = f"{'days' if in_days else 'hours'} after due"
    return Plot("When each day was published whole", summary, unit, dates, points, zero_is="due")


def rows(pipeline: Pipeline, days: Sequence[Status]) -> list[Plot]:
    """Plots the daily row counts of each feed, and of each stage after fetching."""
    dates, plots = [day.date for day in days], []
    results = latest_rows(pipeline, days, schema.check_results, "not_empty", "volume_band")
    read = pipeline.attempts.latest_feed_results(dates)
    for stage in NEVER_QUIET:
        own = [row for row in results if row.task == stage]
        for feed in pipeline.settings.feeds_of(FETCHES[stage]) if stage in FETCHES else ():
            unread = {
                date: Point(date, None, Mark.ABSENT)
                for (date, name), row in read.items()
                if name == feed.name and row.outcome != Outcome.PUBLISHED and row.row_count is None
            }
            of_feed = [row for row in own if row.feed == feed.name]
            plots.append(_row_plot(f"Delivered by {feed.name}", dates, of_feed, unread))
        if stage in _ROWS_OF:
            published = {day.date: point for day in days if (point := _published(day, stage))}
            plots.append(_row_plot(_ROWS_OF[stage], dates, own, published))
    return plots


def _published(day: Status, stage: Stage) -> Point | None:
    if not (version := day.observed.versions.get(stage)):
        return None
    is_period, manifest = stage.declared.covers_a_period, version.manifest
    skipped = day.skipped_portfolios if is_period else manifest.skipped_portfolios
    mark = Mark.PARTIAL if skipped or manifest.withheld else Mark.USUAL
    return Point(day.date, manifest.row_count, mark)


def _row_plot(
    title: str, dates: Sequence[dt.date], results: Sequence[Row], known: Mapping[dt.date, Point]
) -> Plot:
    """`known` has what was published. Checks count rows before any portfolio is held back."""
    points, band, remark = dict(known), {}, ""
    # Where a day has two counts, the one that was held against the band is plotted.
    for row in sorted(results, key=lambda row: (row.logical_period, row.upper_limit is None)):
        date, low, high = row.logical_period, row.lower_limit, row.upper_limit
        if high is not None:
            band[date] = (low, high)
        if row.measured is None:
            continue
        point = points.setdefault(date, Point(date, row.measured))
        is_outside = high is not None and not low <= row.measured <= high
        if row.accepted or is_outside or not row.passed:
            mark = Mark.ACCEPTED if row.passed else Mark.BAD
            points[date] = Point(date, point.value, mark, row.message)
            remark = f"On {date}{' it passed' if row.passed else ''}: {row.message}"
    counts = [int(p.value) for _, p in sorted(points.items()) if p.value is not None]
    said = [f"Latest: {counted(counts[-1], 'row')}." if counts else "No rows yet.", remark]
    if unread := len(points) - len(counts):
        said.append(f"Nothing was read on {counted(unread, 'trading day')}.")
    return Plot(title, " ".join(said), "rows", dates, list(points.values()), band)


class Gap(NamedTuple):
    date: dt.date
    name: str
    kind: str
    bp: float
    limit: float
    is_accepted: bool = False


def gap_plots(pipeline: Pipeline, days: Sequence[Status]) -> list[Plot]:
    latest = {(gap.date, gap.kind, gap.name, gap.limit): gap for gap in _gaps(pipeline, days)}
    # Gaps that have different limits never share a plot.
    alike, dates = grouped(latest.values(), lambda g: (g.kind, g.limit)), [day.date for day in days]
    return [_plot(*key, alike[key], dates) for key in sorted(alike, reverse=True)]


def _gaps(pipeline: Pipeline, days: Sequence[Status]) -> Iterator[Gap]:
    """Yields the gaps that were refused or accepted, and those of the published days."""
    stage, accepted = Stage.ATTRIBUTION_INPUT, set()
    for row in latest_rows(pipeline, days, schema.findings, RECONCILES):
        kind = "portfolio" if row.portfolio_id else "benchmark"
        date, name = row.logical_period, row.portfolio_id or row.benchmark_id
        if row.accepted:
            accepted.add((date, name))
        if row.measured is not None:
            yield Gap(date, name, kind, row.measured, row.upper_limit, row.accepted)
    for observed in (day.observed for day in days if stage in day.observed.versions):
        manifest = observed.versions[stage].manifest
        # The board is needed most when the store is damaged.
        with suppress(DamagedFileError, FileNotFoundError):
            if (table := late_figures.reconciliation(pipeline.store, manifest)) is not None:
                limits = pipeline.terms.of(manifest, observed.day).limits_bp
                limit = limit_of(pipeline.store.side_tables(manifest), limits)
                gaps = table.drop_nulls("gap_bp").select("id", "kind", "gap_bp", limit=limit)
                for name, kind, bp, most in gaps.rows():
                    yield Gap(manifest.day, name, kind, bp, most, (manifest.day, name) in accepted)


def _plot(kind: str, limit: float, gaps: Sequence[Gap], dates: Sequence[dt.date]) -> Plot:
    points, edge = [], _WIDEST_IN_LIMITS * max(limit, 1)
    for date in dates:
        own = sorted((gap for gap in gaps if gap.date == date), key=lambda gap: gap.bp)
        for gap in dict.fromkeys([*own[:_DOTS_AT_EACH_END], *own[-_DOTS_AT_EACH_END:]]):
            beyond = Mark.ACCEPTED if gap.is_accepted else Mark.BAD
            mark = beyond if abs(gap.bp) > limit else Mark.USUAL
            said = f"{gap.name} {gap.bp:+z,.1f} bp"
            points.append(Point(date, max(min(gap.bp, edge), -edge), mark, said))
    widest, breaks = max(gaps, key=lambda gap: abs(gap.bp)), sum(abs(g.bp) > limit for g in gaps)
    summary = (
        f"{breaks or 'None'} of {len(gaps):,} beyond ±{limit:g} bp. "
        f"The widest is {widest.bp:+z,.2f} bp: {widest.name} on {widest.date}."
    )
    title = f"Gap to the official return: {kind}s allowed {limit:g} bp"
    band = dict.fromkeys(dates, (-limit, limit))
    return Plot(title, summary, "basis points", dates, points, band)
