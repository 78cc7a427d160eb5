"""The status board: gathers what it shows, and fills in `board.html`."""

import datetime as dt
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import polars as pl

from positions_pipeline.errors import Outcome
from positions_pipeline.model.findings import Severity
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor import charts
from positions_pipeline.monitor.charts import Chart, Point
from positions_pipeline.monitor.incidents import suppressed
from positions_pipeline.monitor.observing import statuses
from positions_pipeline.monitor.problems import Level
from positions_pipeline.monitor.states import State, Status
from positions_pipeline.monitor.survey import survey
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import attempts
from positions_pipeline.store.database import Row
from positions_pipeline.store.schema import check_results, facts

_LARGEST_UNMATCHED, _INCIDENTS_SHOWN = 10, 12
_MARKS = {
    "published": "",
    "blocked": "×",
    "missing": "?",
    "failed": "!",
    "waiting": "…",
    "outdated": "↻",
    "overdue": "!",
    "running": "▸",
    "skipped": "–",
}


def write_board(pipeline: Pipeline, out: Path, now: dt.datetime, length: int) -> None:
    calendar, database = pipeline.calendar, pipeline.database
    dates = calendar.runnable(now)[-length:] or calendar.between()[:1]
    days = statuses(pipeline, dates, now, verify=True)
    problems = [problem for problem in survey(pipeline, now)[0] if problem.level != Level.NONE]
    latest = {row.id for day in days for row in day.observed.attempts.values()}
    checked = check_results.select().where(check_results.c.logical_period >= dates[0])
    results = [row for row in database.rows(checked) if row.attempt_id in latest]
    warned = [row for row in results if not row.passed and row.severity == Severity.WARN]
    tried = database.rows(facts.select().where(facts.c.logical_period >= dates[0]))
    with_join = [day for day in days if Stage.JOINED in day.observed.versions][-1:]

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("board.html").render(
        now=now.astimezone(calendar.zone),
        is_demo=pipeline.settings.is_demo,
        today=days[-1],
        period=days[-1].observed.versions.get(Stage.ATTRIBUTION_INPUT),
        days=days,
        unfinished=[day for day in days[:-1] if not day.state.is_finished],
        grid={stage: [_cell(day, stage) for day in days] for stage in Stage},
        marks=_MARKS,
        volumes=[_volume(stage, dates, results) for stage in Stage],
        incidents=problems[::-1][:_INCIDENTS_SHOWN],
        incident_count=len(problems),
        muted=suppressed(pipeline, problems, now),
        warnings=[row for row in warned if row.logical_period == dates[-1]],
        unmatched_day=with_join[0].date if with_join else None,
        unmatched=_largest_unmatched(pipeline, with_join[0].date) if with_join else [],
        trends=_trends(dates, tried),
        size=(charts.WIDTH, charts.HEIGHT),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f"{out.name}.partial")
    partial.write_text(page, encoding="utf-8")
    partial.replace(out)


def _cell(status: Status, stage: Stage) -> tuple[str, str]:
    """One stage's state on one day, and the text that explains it."""
    observed = status.observed
    last, version = observed.attempts.get(stage), observed.versions.get(stage)
    if stage not in observed.day.expected_stages:
        return State.SKIPPED, status.message or ""
    if version and not (status.state == State.FAILED and status.stage == stage):
        state = State.OUTDATED if stage in observed.stale else State.PUBLISHED
        return state, f"{version.manifest.row_count:,} rows"
    if status.stage == stage:
        return status.state, status.message or ""
    if last and last.outcome in (Outcome.BLOCKED, Outcome.MISSING, Outcome.FAILED):
        return last.outcome, last.message or ""
    return State.OVERDUE if status.state == State.OVERDUE else State.PENDING, "Not built."


def _volume(stage: Stage, dates: Sequence[dt.date], results: Sequence[Row]) -> Chart:
    bands = {
        r.logical_period: r for r in results if r.task == stage and r.check_name == "volume_band"
    }
    points = [
        Point(day, r.measured, r.lower_limit, r.upper_limit, not r.passed or not r.measured)
        if (r := bands.get(day))
        else Point(day, None)
        for day in dates
    ]
    return Chart(stage, points, "rows")


def _trends(dates: Sequence[dt.date], tried: Sequence[Row]) -> list[Chart]:
    seconds = {
        (r.logical_period, r.task): (r.ended_at - r.started_at).total_seconds()
        for r in sorted(tried, key=lambda r: r.id)
        if r.status == attempts.SUCCESS
    }
    durations = [
        Point(day, sum(seconds.get((day, stage), 0) for stage in Stage) or None) for day in dates
    ]

    def counted(kind: str) -> list[Point]:
        counts = Counter(row.logical_period for row in tried if row.attempt_kind == kind)
        return [Point(day, counts[day]) for day in dates]

    return [
        Chart("Time in the five stages", durations, "s", from_zero=True),
        Chart("Retries of a source", counted("retry"), "retries", from_zero=True),
        Chart("Stages run again", counted("rerun"), "reruns", from_zero=True),
    ]


def _largest_unmatched(pipeline: Pipeline, date: dt.date) -> list[dict[str, Any]]:
    table = pipeline.store.read_side(pipeline.published(Stage.JOINED, date), "unmatched")
    held = table.filter(held_by="portfolio")
    return (
        held.sort(pl.col("portfolio_weight").abs(), descending=True)
        .head(_LARGEST_UNMATCHED)
        .to_dicts()
    )
