"""The status board: one HTML page that says which trading days need attention, and what to run."""

import datetime as dt
import secrets
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import polars as pl
import sqlalchemy as sa
from markupsafe import Markup, escape

from positions_pipeline.config import CONFIG_VARIABLE
from positions_pipeline.errors import DamagedFileError, PipelineError
from positions_pipeline.local_files import replacing
from positions_pipeline.model.stages import Stage, stages_of
from positions_pipeline.model.wording import counted
from positions_pipeline.monitor.alerts.addresses import Level
from positions_pipeline.monitor.alerts.incidents import suppressed
from positions_pipeline.monitor.alerts.infrastructure import of_infrastructure
from positions_pipeline.monitor.alerts.survey import consequence_of, survey
from positions_pipeline.monitor.board import plots
from positions_pipeline.monitor.board.days import cell_of, headline_of, maybe_unreconciled, tone_of
from positions_pipeline.monitor.states import State, Status
from positions_pipeline.monitor.states.steps import at_fault, by_cause, next_steps
from positions_pipeline.pages import templates_of
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.store import schema
from positions_pipeline.store.database import Row

_LARGEST_UNMATCHED = 10


def write_board(
    pipeline: Pipeline,
    out: Path,
    now: dt.datetime,
    length: int,
    why_not_reconciled: Callable[[Pipeline, Sequence[dt.date]], str | None],
    stale_minutes: int = 30,
) -> None:
    """Writes the board of the last `length` trading days. Older unfinished days count too.

    `why_not_reconciled` is the reports' own judgement, so that the two never disagree.
    """
    settings, calendar = pipeline.settings, pipeline.calendar
    dates = calendar.runnable(now)[-length:] or calendar.between()[:1]
    of_days, days = survey(pipeline, now, also={*dates, *maybe_unreconciled(pipeline)})
    others = [each for each in of_infrastructure(pipeline, now) if each.level != Level.NONE]
    incidents = [*others, *(each for each in reversed(of_days) if each.level != Level.NONE)]
    in_view = [day for day in days if day.date in dates]
    joined = [day for day in in_view if Stage.JOINED in day.observed.versions]
    standing = why_not_reconciled(pipeline, dates) if settings.official else None
    page = _template("board.html", calendar.zone).render(
        now=now,
        stale_minutes=stale_minutes,
        settings=settings,
        setup=settings.file and f"export {CONFIG_VARIABLE}={shlex.quote(str(settings.file))}",
        headline=headline_of(days, len(others), not standing if settings.official else None),
        standing=standing,
        unfinished=[day for day in days if day.needs_attention],
        states=State,
        other_incidents=others,
        stages=stages_of(settings),
        days=in_view[::-1],
        outcome_plots=[*plots.gap_plots(pipeline, in_view), plots.arrivals(pipeline, in_view)],
        row_plots=plots.rows(pipeline, in_view),
        decisions=_decisions(pipeline),
        warnings=_warnings(days),
        incidents=incidents,
        recorded=pipeline.database.rows(schema.incidents.select().order_by("id")),
        muted=suppressed(pipeline, incidents, now),
        unmatched=joined and (joined[-1].date, _largest_unmatched(pipeline, joined[-1])),
    )
    _replace(out, page)


def write_failure(out: Path, now: dt.datetime, error: Exception) -> None:
    """Replaces the status board with a red page that says why the board could not be written."""
    cause = getattr(error, "orig", error)
    said = str(cause) if isinstance(cause, PipelineError) else f"{type(cause).__name__}: {cause}"
    _replace(out, _template("failure.html", dt.UTC).render(now=now, cause=said))


def _replace(out: Path, page: str) -> None:
    with replacing(out) as partial:
        partial.write_text(page, encoding="utf-8")


def _template(name: str, zone: dt.tzinfo) -> jinja2.Template:
    templates = templates_of(__package__)
    templates.filters |= {
        "prose": _as_html,
        "counted": counted,
        "moment": lambda moment: f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}",
        "tone": tone_of,
        "cell": cell_of,
        "consequence": consequence_of,
        "by_cause": by_cause,
        "at_fault": at_fault,
        "next_steps": next_steps,
    }
    # The page's policy lets only a script with this nonce run, so no text from a feed ever can.
    return templates.get_template(name, globals={"nonce": secrets.token_urlsafe()})


def _as_html(text: str) -> Markup:
    """Escapes text for HTML, and formats each `name` in backticks as code."""
    parts = redact(text).split("`")
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(p) if n % 2 else escape(p) for n, p in enumerate(parts))


def _decisions(pipeline: Pipeline) -> list[tuple[Row, list[str]]]:
    """Returns every decision and suppression, newest first, with the findings that it covers."""
    database, findings = pipeline.database, schema.findings.c
    on_decided_days = findings.logical_period.in_(sa.select(schema.decisions.c.logical_period))
    shown = sa.select(findings.key, findings.message).where(on_decided_days)
    texts = {key: message for key, message in database.rows(shown) if key}
    found = [
        (row, [texts[key] for key in row.covers or () if key in texts])
        for row in database.rows(schema.decisions.select())
    ]
    found += [(row, []) for row in database.rows(schema.suppressions.select())]
    return sorted(found, key=lambda each: each[0].decided_at, reverse=True)


def _warnings(days: Sequence[Status]) -> dict[tuple[str | None, str], dict[dt.date, None]]:
    """Returns the dates of each warning, by its check and its text, newest first."""
    dates: dict[tuple[str | None, str], dict[dt.date, None]] = {}
    for day in reversed(days):
        for each in day.warnings:
            dates.setdefault((each.check, f"{each.message} {each.next_step}"), {})[day.date] = None
    return dates


def _largest_unmatched(pipeline: Pipeline, day: Status) -> list[dict[str, Any]]:
    with suppress(DamagedFileError):  # the board is needed most when the store is damaged
        table = pipeline.store.read_side(day.observed.versions[Stage.JOINED].manifest, "unmatched")
        held, weight = table.filter(held_by="portfolio"), pl.col("portfolio_weight").abs()
        return held.sort(weight, descending=True).head(_LARGEST_UNMATCHED).to_dicts()
    return []
