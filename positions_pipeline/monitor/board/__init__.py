"""The status board: one HTML page that says which trading days need attention, and what to run."""

import datetime as dt
import secrets
import shlex
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from positions_pipeline.config import CONFIG_VARIABLE
from positions_pipeline.errors import PipelineError
from positions_pipeline.model.stages import stages_of
from positions_pipeline.model.wording import counted
from positions_pipeline.monitor.board import plots, record
from positions_pipeline.monitor.board.days import cell_of, gather_days, published_at, tone_of
from positions_pipeline.monitor.board.drawing import as_svg
from positions_pipeline.monitor.board.headline import headline_of
from positions_pipeline.monitor.cases import cases_of
from positions_pipeline.monitor.incidents import suppressed
from positions_pipeline.monitor.next_steps import next_steps
from positions_pipeline.monitor.problems import Level
from positions_pipeline.monitor.survey import consequence_of, incident_key, survey
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.templates import templates_of


def write_board(
    pipeline: Pipeline, out: Path, now: dt.datetime, length: int, stale_minutes: int = 30
) -> None:
    """Writes the status board to `out`, as one HTML page.

    The table and the plots cover the last `length` trading days. Older unfinished days are still
    listed as needing attention.
    """
    settings, calendar = pipeline.settings, pipeline.calendar
    found, surveyed = survey(pipeline, now)
    problems = [problem for problem in found if problem.level != Level.NONE]
    dates = calendar.runnable(now)[-length:] or calendar.between()[:1]
    days = gather_days(pipeline, dates, surveyed, now)
    in_view = [day for day in days if day.date in dates]
    of_days = {*map(incident_key, days)}
    others = [problem for problem in problems if problem.key not in of_days]

    page = _template("board.html", calendar.zone).render(
        now=now,
        stale_minutes=stale_minutes,
        is_demo=settings.is_demo,
        setup=settings.file and f"export {CONFIG_VARIABLE}={shlex.quote(str(settings.file))}",
        headline=headline_of(days, len(others), reconciles=bool(settings.official)),
        cases=cases_of(day for day in days if day.needs_attention)[::-1],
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
    _replace(out, page)


def write_failure(out: Path, now: dt.datetime, error: Exception) -> None:
    """Replaces the status board with a red page that says why the board could not be written."""
    cause = getattr(error, "orig", error)
    said = str(cause) if isinstance(cause, PipelineError) else f"{type(cause).__name__}: {cause}"
    _replace(out, _template("failure.html", dt.UTC).render(now=now, cause=said))


def _replace(out: Path, page: str) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f"{out.name}.partial")
    partial.write_text(page, encoding="utf-8")
    partial.replace(out)


def _template(name: str, zone: dt.tzinfo) -> jinja2.Template:
    templates = templates_of(__package__)
    templates.filters |= {
        "prose": _as_html,
        "counted": counted,
        "svg": as_svg,
        "moment": lambda moment: f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}",
        "tone": tone_of,
        "cell": cell_of,
        "published_at": published_at,
        "consequence": consequence_of,
        "next_steps": next_steps,
    }
    # The page's policy lets only a script with this nonce run, so no text from a feed ever can.
    return templates.get_template(name, globals={"nonce": secrets.token_urlsafe()})


def _as_html(text: str) -> Markup:
    """Escapes text for HTML, and formats each `name` in backticks as code."""
    parts = redact(text).split("`")
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(p) if n % 2 else escape(p) for n, p in enumerate(parts))
