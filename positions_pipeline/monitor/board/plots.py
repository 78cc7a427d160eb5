"""Gathers the data for the status board's plots. `drawing.py` turns each plot into SVG."""

import datetime as dt
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from statistics import median

import sqlalchemy as sa

from positions_pipeline.errors import Outcome
from positions_pipeline.model.findings import RECONCILES, Severity
from positions_pipeline.model.stages import FETCHES, NEVER_QUIET, Stage
from positions_pipeline.model.wording import counted
from positions_pipeline.monitor.board.returns import Gap, gaps_of, limits_bp
from positions_pipeline.monitor.states import Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import attempts, schema, versions
from positions_pipeline.store.database import Row
from positions_pipeline.store.manifests import Manifest

_SIZE_CHECKS = ("not_empty", "volume_band")
_ROWS_OF = {
    Stage.FILTERED: "Holdings, with lots summed",
    Stage.JOINED: "Holdings joined to benchmarks",
    Stage.ATTRIBUTION_INPUT: "Attribution input",
}
# With more portfolios or benchmarks than this, a day shows the range of their gaps, not every gap.
_MOST_DOTS = 12
# One backfilled day would flatten all the others, so the axis of hours ends here.
_LATEST_HOUR = 12
# One huge gap would flatten the band, so the axis ends at this many times the limit.
_WIDEST_IN_LIMITS = 6


class Mark(Enum):
    USUAL = auto()
    BAD = auto()
    ACCEPTED = auto()
    PARTIAL = auto()
    ABSENT = auto()
    """The day has no value, so its marker is drawn outside the scale."""
    OFF_SCALE = auto()


@dataclass(frozen=True)
class Point:
    date: dt.date
    value: float = 0
    mark: Mark = Mark.USUAL
    label: str | None = None
    said: str | None = None
    """The point's tooltip text. If None, the tooltip shows the point's value."""


@dataclass(frozen=True)
class Plot:
    title: str
    summary: str
    """The plot's message in words, for readers who cannot see the plot or are in a hurry."""
    unit: str
    dates: Sequence[dt.date]
    points: Sequence[Point]
    band: dict[dt.date, tuple[float, float]] = field(default_factory=dict)
    ranges: dict[dt.date, tuple[float, float]] = field(default_factory=dict)
    zero_is: str | None = None
    """The label of a reference line at zero, such as "due". If None, no line is drawn."""
    as_bars: bool = False

    @property
    def has_values(self) -> bool:
        return any(point.mark != Mark.ABSENT for point in self.points)


def gaps(pipeline: Pipeline, days: Sequence[Status]) -> list[Plot]:
    if not (limits := limits_bp(pipeline.settings)):
        return []
    found: dict[dt.date, dict[tuple[str, str], Gap]] = defaultdict(dict)
    for day in days:
        version = day.observed.versions.get(Stage.ATTRIBUTION_INPUT)
        for gap in gaps_of(pipeline, version) if version else ():
            found[day.date][gap.kind, gap.id] = gap
    # A refused portfolio or benchmark is not in the published table, so its gap comes from its
    # finding.
    accepted = set()
    for row in _findings(pipeline, days, [RECONCILES]):
        kind, date = "portfolio" if row.portfolio_id else "benchmark", row.logical_period
        entity = row.portfolio_id or row.benchmark_id
        if row.measured is not None:
            found[date].setdefault((kind, entity), Gap(entity, kind, row.measured, True))
        if row.accepted:
            accepted.add((date, entity))
    plots = [
        _gap_plot(
            kind,
            limit,
            {day.date: [g for g in found[day.date].values() if g.kind == kind] for day in days},
            accepted,
        )
        for kind, limit in limits.items()
    ]
    return [plots[0], *(plot for plot in plots[1:] if plot.points)]


def _gap_plot(
    kind: str, limit: float, by_day: dict[dt.date, list[Gap]], accepted: set[tuple[dt.date, str]]
) -> Plot:
    every = [(date, gap) for date, own in by_day.items() for gap in own]
    widest = max(every, key=lambda each: abs(each[1].gap_bp), default=None)
    points, ranges = [], {}
    for date, own in by_day.items():
        own = sorted(own, key=lambda gap: gap.gap_bp)
        if len(own) > _MOST_DOTS:
            within, beyond = [g for g in own if not g.is_break], [g for g in own if g.is_break]
            own = [
                *within[:1],
                *within[-1:],
                *beyond[:_MOST_DOTS],
                *beyond[_MOST_DOTS:][-_MOST_DOTS:],
            ]
            if within:
                ranges[date] = (within[0].gap_bp, within[-1].gap_bp)
        for gap in own:
            mark = Mark.ACCEPTED if (date, gap.id) in accepted else Mark.BAD
            edge = _WIDEST_IN_LIMITS * limit
            point = Point(
                date, max(min(gap.gap_bp, edge), -edge), mark if gap.is_break else Mark.USUAL
            )
            said = f"{gap.id} {gap.gap_bp:+z,.1f} bp"
            is_named = gap.is_break and (date, gap) == widest
            points.append(replace(point, label=said if is_named else None, said=said))
    summary = "No official figure to compare with yet."
    if widest:
        (date, gap), breaks = widest, sum(gap.is_break for _, gap in every)
        summary = (
            f"{f'{breaks:,}' if breaks else 'None'} of {len(every):,} beyond ±{limit:g} bp. "
            f"The widest is {gap.gap_bp:+z,.2f} bp: {gap.id} on {date}."
        )
    title = f"Gap to the official return: {kind}s"
    band = dict.fromkeys(by_day, (-limit, limit))
    return Plot(title, summary, "basis points", list(by_day), points, band, ranges)


def arrivals(pipeline: Pipeline, days: Sequence[Status]) -> Plot:
    """Plots how early or late each day was first published in full. Restatements do not count."""
    dates, stored = [day.date for day in days], schema.versions.c
    of_days = (stored.task == Stage.ATTRIBUTION_INPUT) & stored.logical_period.in_(dates)
    hours = {
        version.manifest.day: (
            version.published_at - pipeline.calendar.due_at(version.manifest.day)
        )
        / dt.timedelta(hours=1)
        for version in versions.select(pipeline.database, of_days)
        if version.published_at and not version.manifest.withheld
    }
    in_days = bool(hours) and median(hours.values()) > _LATEST_HOUR
    points = []
    for date, late in hours.items():
        if late > _LATEST_HOUR and not in_days:
            points.append(Point(date, _LATEST_HOUR, Mark.OFF_SCALE, said=f"{late:,.0f} hours late"))
        else:
            mark = Mark.BAD if late > 0 else Mark.USUAL
            points.append(Point(date, late / 24 if in_days else late, mark))
    absent = [d.date for d in days if d.is_due and d.needs_attention and d.date not in hours]
    points += [Point(date, mark=Mark.ABSENT) for date in absent]
    late_days, due = sum(late > 0 for late in hours.values()), pipeline.settings.due
    summary = (
        f"Due T+{due.trading_days} {due.time:%H:%M}. {len(hours) - late_days:,} on time, "
        f"{late_days:,} late or backfilled, {len(absent):,} not whole yet."
    )
    unit = f"{'days' if in_days else 'hours'} after due"
    return Plot("When each day was published whole", summary, unit, dates, points, zero_is="due")


def rows(pipeline: Pipeline, days: Sequence[Status]) -> list[Plot]:
    """Returns plots of daily row counts: one per feed, and one per stage after fetching."""
    dates, latest, checks = [day.date for day in days], _latest_ids(days), schema.check_results.c
    sized = schema.check_results.select().where(
        checks.logical_period.in_(dates), checks.check_name.in_(_SIZE_CHECKS)
    )
    results = [row for row in pipeline.database.rows(sized) if row.attempt_id in latest]
    findings = _findings(pipeline, days, _SIZE_CHECKS)
    outcomes = attempts.latest_feed_results(pipeline.database, dates)
    plots = []
    for stage, kind in FETCHES.items():
        if stage not in NEVER_QUIET:  # the number of transactions has no band
            continue
        for feed in (each.name for each in pipeline.settings.feeds_of(kind)):
            own, found = (
                [row for row in among if (row.task, row.feed) == (stage, feed)]
                for among in (results, findings)
            )
            absent = [
                date
                for (date, name), row in outcomes.items()
                if name == feed and row.outcome != Outcome.PUBLISHED and row.row_count is None
            ]
            plots.append(_row_plot(f"Delivered by {feed}", dates, own, found, absent=absent))
    for stage, title in _ROWS_OF.items():
        own, found = ([row for row in among if row.task == stage] for among in (results, findings))
        built = [
            day.observed.versions[stage].manifest for day in days if stage in day.observed.versions
        ]
        plots.append(_row_plot(title, dates, own, found, published=built))
    return plots


def _row_plot(
    title: str,
    dates: Sequence[dt.date],
    results: Sequence[Row],
    findings: Sequence[Row],
    *,
    absent: Sequence[dt.date] = (),
    published: Sequence[Manifest] = (),
) -> Plot:
    """Plots the total row count on each trading day.

    A day is marked as bad if the count of any single portfolio or benchmark failed its check.
    """
    totals, band = {}, {}
    for row in sorted(results, key=lambda row: _SIZE_CHECKS.index(row.check_name)):
        if row.measured is not None:
            totals[row.logical_period] = row.measured
        if row.check_name == "volume_band" and row.upper_limit is not None:
            band[row.logical_period] = (row.lower_limit, row.upper_limit)
    # Checks count rows before any portfolio is held back. Use the published count, as the board's
    # table of days does.
    totals |= {manifest.day: manifest.row_count for manifest in published}
    marks = {manifest.day: Mark.PARTIAL for manifest in published if manifest.withheld}
    marks |= {row.logical_period: Mark.ACCEPTED for row in results if row.accepted}
    marks |= {row.logical_period: Mark.BAD for row in results if not row.passed}
    points = [Point(date, total, marks.get(date, Mark.USUAL)) for date, total in totals.items()]
    unread = [date for date in absent if date not in totals]
    points += [Point(date, mark=Mark.ABSENT) for date in unread]

    said = [f"Latest: {counted(int(totals[max(totals)]), 'row')}." if totals else "No rows yet."]
    if standing := [row for row in findings if not row.accepted]:
        last = max(standing, key=lambda row: (row.logical_period, row.severity == Severity.BLOCK))
        said.append(f"On {last.logical_period}: {last.message}")
    if unread:
        said.append(f"Nothing was read on {counted(len(unread), 'trading day')}.")
    return Plot(title, " ".join(said), "rows", dates, points, band)


def effort(pipeline: Pipeline, days: Sequence[Status]) -> list[Plot]:
    dates, facts = [day.date for day in days], schema.facts
    query = facts.select().where(facts.c.logical_period.in_(dates)).order_by(facts.c.id)
    tried = pipeline.database.rows(query)
    last_success = {(r.logical_period, r.task): r for r in tried if r.status == attempts.SUCCESS}
    seconds: dict[dt.date, float] = defaultdict(float)
    for (date, _), row in last_success.items():
        seconds[date] += (row.ended_at - row.started_at).total_seconds()
    usual = f"Usually {median(seconds.values()):,.1f} s." if seconds else "Nothing has run yet."
    points = [Point(date, value) for date, value in seconds.items()]
    plots = [Plot("Time in all stages", usual, "seconds", dates, points, as_bars=True)]
    for kind, title, unit in (
        ("retry", "Retries of a source", "retries"),
        ("rerun", "Stages run again", "reruns"),
    ):
        counts = Counter(row.logical_period for row in tried if row.attempt_kind == kind)
        points = [Point(date, count) for date, count in counts.items()]
        summary = f"{counts.total():,} in all." if counts else "None."
        plots.append(Plot(title, summary, unit, dates, points, as_bars=True))
    return plots


def _latest_ids(days: Sequence[Status]) -> set[int]:
    return {tried.id for day in days for tried in day.observed.attempts.values()}


def _findings(pipeline: Pipeline, days: Sequence[Status], checks: Sequence[str]) -> Sequence[Row]:
    columns = schema.findings.c
    wanted = sa.and_(columns.attempt_id.in_(_latest_ids(days)), columns.check_name.in_(checks))
    return pipeline.database.rows(schema.findings.select().where(wanted).order_by(columns.id))
