"""Gathers the status board's lists: decisions, warnings, incidents and unmatched holdings."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
import sqlalchemy as sa

from positions_pipeline.errors import DamagedFileError
from positions_pipeline.model.decisions import Ruling
from positions_pipeline.model.findings import RECONCILES
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import command
from positions_pipeline.monitor.problems import Problem
from positions_pipeline.monitor.states import Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import schema

_LARGEST_UNMATCHED = 10


@dataclass(frozen=True)
class Decided:
    what: str
    reason: str
    by: str
    at: dt.datetime
    findings: Sequence[str] = ()
    """The messages of the check findings that this decision accepted, if any."""


@dataclass(frozen=True)
class Warned:
    check: str | None
    text: str
    dates: Sequence[dt.date]


@dataclass(frozen=True)
class Incident:
    key: str
    title: str
    text: str
    audience: str
    level: str
    opened_at: dt.datetime | None
    """When the incident was opened. None until the daemon or the watchdog has recorded it."""
    cleared_at: dt.datetime | None = None


@dataclass(frozen=True)
class Unmatched:
    date: dt.date
    rows: Sequence[dict[str, Any]]

    @property
    def command(self) -> str:
        return command("show", Stage.JOINED, self.date, "--unmatched")


def decisions(pipeline: Pipeline) -> list[Decided]:
    """Every decision that a person has put on record, the newest first."""
    database, decided, findings = pipeline.database, pipeline.decisions(), schema.findings.c
    accepted_days = sa.select(schema.decisions.c.logical_period)
    shown = sa.select(findings.logical_period, findings.key, findings.message).where(
        findings.logical_period.in_(accepted_days), findings.key.is_not(None)
    )
    texts = {(date, key): message for date, key, message in database.rows(shown)}
    found = []
    for date in decided.days:
        for each in decided.on(date):
            whose = f"{each.portfolio_id} on {date}" if each.portfolio_id else str(date)
            what = {
                Ruling.ACCEPT: f"Accepted {each.check_name} for {whose}",
                Ruling.SKIP: f"Skipped {whose}",
                Ruling.RESUME: f"Took back the skip of {whose}",
                Ruling.DISMISS: f"Kept the published version of {whose}",
                Ruling.LOCK: f"Locked every day through {date}",
                Ruling.UNLOCK: f"Unlocked the days from {date}",
            }[each.kind]
            covered = [texts[date, key] for key in each.covers or () if (date, key) in texts]
            found.append(Decided(what, each.reason, each.decided_by, each.decided_at, covered))
    for row in database.rows(schema.suppressions.select()):
        what = f"Silenced {row.key} until {row.until}"
        found.append(Decided(what, row.reason, row.decided_by, row.decided_at))
    return sorted(found, key=lambda each: each.at, reverse=True)


def warnings(days: Sequence[Status]) -> list[Warned]:
    """Returns the days' warnings, newest first. A warning shared by several days is listed once."""
    dates: dict[tuple[str | None, str], dict[dt.date, None]] = {}
    for day in reversed(days):
        for each in day.warnings or day.observed.warnings:
            # Once a day is built, `day.warnings` has the latest result of its reconciliation.
            is_settled = each.check == RECONCILES and each not in day.warnings
            if not is_settled:
                text = f"{each.message} {each.next_step}".strip()
                dates.setdefault((each.check, text), {})[day.date] = None
    return [Warned(check, text, list(own)) for (check, text), own in dates.items()]


def incidents(pipeline: Pipeline, problems: Sequence[Problem]) -> list[Incident]:
    """Returns the open incidents and then the cleared incidents, each group newest first."""
    table = schema.incidents
    recorded = pipeline.database.rows(table.select().order_by(table.c.id.desc()))
    opened = {row.key: row.opened_at for row in recorded if not row.cleared_at}
    return [
        *(
            Incident(p.key, p.title, p.body, p.audience, p.level, opened.get(p.key))
            for p in reversed(problems)
        ),
        *(
            Incident(r.key, r.title, r.body, r.audience, r.level, r.opened_at, r.cleared_at)
            for r in recorded
            if r.cleared_at
        ),
    ]


def largest_unmatched(pipeline: Pipeline, days: Sequence[Status]) -> Unmatched | None:
    """Returns the largest holdings that are not in their portfolio's benchmark, on the latest of
    `days` whose `joined` table is published.
    """
    built = (day.observed.versions.get(Stage.JOINED) for day in reversed(days))
    version = next(filter(None, built), None)
    if version is None:
        return None
    try:
        table = pipeline.store.read_side(version.manifest, "unmatched")
    except DamagedFileError:  # the board is needed most when the store is damaged
        return None
    held = table.filter(held_by="portfolio").sort(pl.col("portfolio_weight").abs(), descending=True)
    return Unmatched(version.manifest.day, held.head(_LARGEST_UNMATCHED).to_dicts())
