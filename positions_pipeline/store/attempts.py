"""Records each attempt to build a stage in the run history, with its feed and check results."""

import datetime as dt
import uuid
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from positions_pipeline.errors import Exit, Outcome
from positions_pipeline.model import wording
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import CheckResult, Finding, Severity
from positions_pipeline.model.stages import DAG, Stage
from positions_pipeline.redaction import redact
from positions_pipeline.store.database import Database, Row
from positions_pipeline.store.schema import check_results, facts, feed_results, findings

RUNNING, SUCCESS, FAILED, SKIPPED = "running", "success", "failed", "skipped"
TROUBLE = (Outcome.FAILED, Outcome.INTERRUPTED, Outcome.BLOCKED, Outcome.MISSING)
# Caps the warnings stored per check result, since 10,000 portfolios may all get the same warning.
_WARNINGS_KEPT = 1000
ByDay = dict[tuple[dt.date, str], Row]


class Trigger(StrEnum):
    SCHEDULE = "schedule"
    SENSOR = "sensor"
    MANUAL = "manual"
    BACKFILL = "backfill"


@dataclass(frozen=True)
class RunDetails:
    """The Dagster run that an attempt belongs to."""

    run_id: str
    trigger: Trigger
    queued_at: dt.datetime | None = None
    backfill_id: str | None = None


@dataclass(frozen=True)
class FeedResult:
    feed: str
    outcome: Outcome
    row_count: int | None = None
    delivery: str | None = None
    stamp: str | None = None
    message: str | None = None


class Attempt:
    """One try at building a stage for a trading day, recorded in the run history when it starts.

    The attempt holds a mutex until it ends. If the run history says `running` but the mutex is
    free, the process was killed.
    """

    def __init__(
        self, database: Database, stage: Stage, day: Day, run: RunDetails, is_retry: bool
    ) -> None:
        self._database, self.stage, self.day, self.run = database, stage, day, run
        self.started_at, worker = utc_now(), f"attempt-{uuid.uuid4().hex}"
        run_at = day.settings.run_at
        self.details: dict[str, Any] = {}
        """Run history column values gathered during the attempt. `record` writes them."""
        self.feeds: dict[str, FeedResult] = {}
        same = (facts.c.task == stage) & (facts.c.logical_period == day.date)
        earlier = sa.select(sa.func.count()).where(same).scalar_subquery()
        row = facts.insert().values(
            **asdict(run),
            dag=DAG,
            task=stage,
            logical_period=day.date,
            attempt=earlier + 1,
            attempt_kind="retry" if is_retry else sa.case((earlier > 0, "rerun"), else_="first"),
            started_at=self.started_at,
            status=RUNNING,
            schedule=f"{day.settings.calendar} T+{run_at.trading_days} {run_at.time:%H:%M}",
            worker=worker,
        )
        with ExitStack() as alive:
            alive.callback(database.mutexes.forget, worker)
            alive.enter_context(database.mutexes.hold(worker))
            with database.mutexes.hold("attempts"), database.engine.begin() as connection:
                self.id: int = connection.execute(row.returning(facts.c.id)).scalar_one()
            self.release = alive.pop_all().close

    def record(
        self,
        message: str | None,
        results: Sequence[CheckResult] = (),
        faults: Sequence[Finding] = (),
        ending: Outcome | None = None,
    ) -> None:
        """Writes what the attempt found. `faults` arose outside any check, as a bad cell does.

        Give the `ending` of an attempt that publishes nothing.
        """
        shared = {"attempt_id": self.id, "logical_period": self.day.date}
        fetched = self.feeds.values()
        feeds = [vars(f) | {"message": f.message and redact(f.message)} for f in fetched]
        found = [_finding_row(fault, self.stage) for fault in faults]
        for result in results:
            for number, each in enumerate(result.findings):
                if each.blocks or each.stake_bp or number < _WARNINGS_KEPT:
                    found.append(_finding_row(each, self.stage))
            found += [_finding_row(each, self.stage, accepted=True) for each in result.accepted]
        checked = [result_row(r, self.run.run_id, self.stage, self.day.date) for r in results]
        this = facts.update().where(facts.c.id == self.id)
        with self._database.engine.begin() as connection:
            connection.execute(this.values(message=message and redact(message), **self.details))
            for table, rows in ((check_results, checked), (feed_results, feeds), (findings, found)):
                if rows:
                    connection.execute(table.insert(), [row | shared for row in rows])
            if ending:
                connection.execute(ended(self.id, ending))


class Attempts:
    """Looks up past attempts, and what they found."""

    def __init__(self, database: Database) -> None:
        self._rows = database.rows

    def latest(self, days: Collection[dt.date]) -> ByDay:
        """Returns the latest attempt that did anything, for each day and stage."""
        idle, day = [Outcome.UNREADY, Outcome.SUPERSEDED, Outcome.SKIPPED], facts.c.logical_period
        did_anything = sa.func.coalesce(facts.c.outcome, "").not_in(idle)
        ids = sa.select(sa.func.max(facts.c.id)).where(day.in_(days), did_anything)
        newest = self.of(facts, facts.c.id.in_(ids.group_by(day, facts.c.task)))
        return {(row.logical_period, row.task): row for row in newest}

    def last_tries(self, where: sa.ColumnElement[bool]) -> list[Row]:
        """Returns the last attempt for each day and stage, among those that match `where`."""
        return list({(row.logical_period, row.task): row for row in self.of(facts, where)}.values())

    def of_run(self, run_id: str) -> list[Row]:
        return self.last_tries(facts.c.run_id == run_id)

    def running(self) -> Sequence[Row]:
        return self.of(facts, facts.c.status == RUNNING)

    def standing_findings(self, attempt_ids: Collection[int]) -> Sequence[Row]:
        is_theirs = findings.c.attempt_id.in_(attempt_ids)
        return self.of(findings, is_theirs, ~findings.c.accepted) if attempt_ids else []

    def latest_feed_results(self, days: Collection[dt.date]) -> ByDay:
        rows = self.of(feed_results, feed_results.c.logical_period.in_(days))
        return {(row.logical_period, row.feed): row for row in rows}

    def of(self, table: sa.Table, *where: sa.ColumnElement[bool]) -> Sequence[Row]:
        return self._rows(table.select().where(*where).order_by(table.c.id))


def ended(attempt_id: int, outcome: Outcome, **columns: Any) -> sa.Update:
    status = SUCCESS if outcome.has_published else FAILED if outcome in TROUBLE else SKIPPED
    values = {"rows_written": 0, "partitions_written": 0, **columns}
    still_running = facts.update().where(facts.c.id == attempt_id, facts.c.status == RUNNING)
    return still_running.values(status=status, outcome=outcome, ended_at=utc_now(), **values)


def exit_of(attempt: Row) -> Exit:
    """An unfinished attempt counts as failed."""
    return Outcome(attempt.outcome or Outcome.FAILED).exit


def result_row(result: CheckResult, run_id: str, stage: Stage, day: dt.date) -> dict[str, Any]:
    return _figures(result, stage) | {
        "run_id": run_id,
        "logical_period": day,
        "passed": result.passed,
        "severity": result.severity,
        "accepted": result.passed and bool(result.accepted),
        "message": redact(wording.message_of(result)),
        "next_step": wording.next_step_of(result, day),
        "evaluated_at": utc_now(),
    }


def _finding_row(finding: Finding, stage: Stage, accepted: bool = False) -> dict[str, Any]:
    return _figures(finding, stage) | {
        "portfolio_id": finding.portfolio,
        "benchmark_id": finding.benchmark,
        "security": finding.security,
        "severity": Severity.BLOCK if finding.blocks else Severity.WARN,
        "accepted": accepted,
        "message": redact(finding.text),
        "key": None if finding.is_final else finding.key,
    }


def _figures(found: Finding | CheckResult, stage: Stage) -> dict[str, Any]:
    figures = {"task": stage, "check_name": found.check, "feed": found.feed}
    lower, upper = found.limits
    return {**figures, "measured": found.value, "lower_limit": lower, "upper_limit": upper}
