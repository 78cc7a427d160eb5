"""The status board: is everything due published and reconciled; if not, why; and what to run."""

import datetime as dt
import shlex
from pathlib import Path

import jinja2

from positions_pipeline.config import CONFIG_VARIABLE
from positions_pipeline.model.stages import stages_of
from positions_pipeline.monitor.board import plots, prose, record
from positions_pipeline.monitor.board.cases import cases_of
from positions_pipeline.monitor.board.days import gather_days
from positions_pipeline.monitor.board.drawing import as_svg
from positions_pipeline.monitor.board.headline import headline_of
from positions_pipeline.monitor.incidents import suppressed
from positions_pipeline.monitor.problems import Level
from positions_pipeline.monitor.survey import survey
from positions_pipeline.pipeline import Pipeline


def write_board(pipeline: Pipeline, out: Path, now: dt.datetime, length: int) -> None:
    """`length` limits the table and the plots. An unfinished day counts however old it is."""
    page = _render(pipeline, now, length)
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f"{out.name}.partial")
    partial.write_text(page, encoding="utf-8")
    partial.replace(out)


def _render(pipeline: Pipeline, now: dt.datetime, length: int) -> str:
    settings, calendar = pipeline.settings, pipeline.calendar
    found, surveyed = survey(pipeline, now)
    problems = [problem for problem in found if problem.level != Level.NONE]
    dates = calendar.runnable(now)[-length:] or calendar.between()[:1]
    days = gather_days(pipeline, dates, surveyed, now)
    in_view = [day for day in days if day.date in dates]
    of_days = {day.incident_key for day in days}
    others = [problem for problem in problems if problem.key not in of_days]

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "prose": prose.as_html,
        "counted": prose.counted,
        "svg": as_svg,
        "moment": lambda moment: f"{moment.astimezone(calendar.zone):%Y-%m-%d %H:%M %Z}",
    }
    return templates.get_template("board.html").render(
        now=now,
        is_demo=settings.is_demo,
        setup=settings.file and f"export {CONFIG_VARIABLE}={shlex.quote(str(settings.file))}",
        headline=headline_of(days, len(others), reconciles=bool(settings.official)),
        cases=cases_of(pipeline, days),
        other_problems=others,
        stages=stages_of(pipeline.settings),
        days=in_view[::-1],
        outcome_plots=[*plots.gaps(pipeline, in_view), plots.arrivals(pipeline, in_view)],
        row_plots=plots.rows(pipeline, in_view),
        effort_plots=plots.effort(pipeline, in_view),
        decisions=record.decisions(pipeline),
        warnings=record.warnings(days),
        incidents=record.incidents(pipeline, problems),
        muted=suppressed(pipeline, problems, now),
        unmatched=record.largest_unmatched(pipeline, in_view),
    )
