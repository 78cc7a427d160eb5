"""`pipeline_run_facts` and `check_results`: every attempt, from the moment that it starts."""

import datetime as dt
import uuid
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from positions_pipeline.core.results import CheckResult
from positions_pipeline.errors import Exit, FailureKind, Outcome
from positions_pipeline.model.stages import DAG, Stage
from positions_pipeline.redaction import redact
from positions_pipeline.store.database import Database, Row, utc_now
from positions_pipeline.store.schema import check_results, facts

RUNNING, SUCCESS, FAILED, SKIPPED = "running", "success", "failed", "skipped"
TROUBLE = (Outcome.FAILED, Outcome.INTERRUPTED, Outcome.BLOCKED, Outcome.MISSING)


class Trigger(StrEnum):
    SCHEDULE = "schedule"
    SENSOR = "sensor"
    MANUAL = "manual"
    BACKFILL = "backfill"


@dataclass(frozen=True)
class Run:
    """What the orchestrator knows about the run that an attempt belongs to."""

    run_id: str
    trigger: Trigger
    queued_at: dt.datetime | None = None
    backfill_id: str | None = None


class Attempt:
    """Holds a lock for as long as it lives: a `running` row whose lock is free has been killed."""

    def __init__(
        self,
        database: Database,
        stage: Stage,
        day: dt.date,
        run: Run,
        schedule: str,
        is_retry: bool,
    ) -> None:
        self._database, self.stage, self.day, self.run = database, stage, day, run
        self.started_at, self._worker = utc_now(), f"attempt-{uuid.uuid4().hex}"
        self.details: dict[str, Any] = {}
        """Columns that are learned on the way, and written with the end."""
        same = (facts.c.task == stage) & (facts.c.logical_period == day)
        earlier = sa.select(sa.func.count()).where(same).scalar_subquery()
        row = facts.insert().values(
            **asdict(run),
            dag=DAG,
            task=stage,
            logical_period=day,
            attempt=earlier + 1,
            attempt_kind="retry" if is_retry else sa.case((earlier > 0, "rerun"), else_="first"),
            started_at=self.started_at,
            status=RUNNING,
            schedule=schedule,
            worker=self._worker,
        )
        with ExitStack() as alive:
            alive.callback(database.locks.forget, self._worker)
            alive.enter_context(database.locks.hold(self._worker))
            with database.locks.hold("attempts"), database.engine.begin() as connection:
                self.id: int = connection.execute(row.returning(facts.c.id)).scalar_one()
            self._alive = alive.pop_all()

    def end(
        self,
        outcome: Outcome,
        message: str,
        kind: FailureKind | None = None,
        check: str | None = None,
        results: Sequence[CheckResult] = (),
    ) -> None:
        try:
            ending = ended(
                self.id, outcome, message, failure_kind=kind, failed_check=check, **self.details
            )
            with self._database.engine.begin() as connection:
                self.record(connection, results)
                connection.execute(ending)
        finally:
            self.release()

    def record(self, connection: sa.Connection, results: Sequence[CheckResult]) -> None:
        record_results(connection, results, self.run.run_id, self.stage, self.day, self.id)

    def release(self) -> None:
        self._alive.close()


def ended(attempt_id: int, outcome: Outcome, message: str | None, **columns: Any) -> sa.Update:
    status = SUCCESS if outcome == Outcome.PUBLISHED else FAILED if outcome in TROUBLE else SKIPPED
    values = {"rows_written": 0, "partitions_written": 0, **columns}
    still_running = facts.update().where(facts.c.id == attempt_id, facts.c.status == RUNNING)
    return still_running.values(
        status=status,
        outcome=outcome,
        ended_at=utc_now(),
        message=message and redact(message),
        **values,
    )


def record_results(
    connection: sa.Connection,
    results: Iterable[CheckResult],
    run_id: str,
    stage: Stage,
    day: dt.date,
    attempt_id: int | None = None,
) -> None:
    shared = {"attempt_id": attempt_id, "run_id": run_id, "task": stage, "logical_period": day}
    rows = [{**vars(result), **shared, "evaluated_at": utc_now()} for result in results]
    if rows:
        connection.execute(check_results.insert(), rows)


def latest_attempts(
    database: Database, days: Collection[dt.date]
) -> dict[tuple[dt.date, str], Row]:
    """By day and stage. An attempt that did nothing does not hide the one before it."""
    says_something = sa.func.coalesce(facts.c.outcome, "").not_in(
        [Outcome.UNREADY, Outcome.SUPERSEDED, Outcome.SKIPPED]
    )
    newest = (
        sa.select(sa.func.max(facts.c.id))
        .where(facts.c.logical_period.in_(days), says_something)
        .group_by(facts.c.logical_period, facts.c.task)
    )
    rows = database.rows(facts.select().where(facts.c.id.in_(newest)))
    return {(row.logical_period, row.task): row for row in rows}


def last_tries(database: Database, where: sa.ColumnElement[bool]) -> list[Row]:
    """The last attempt at each day and stage among those of one run or backfill."""
    rows = database.rows(facts.select().where(where).order_by(facts.c.id))
    return list({(row.logical_period, row.task): row for row in rows}.values())


def exit_of(attempt: Row) -> Exit:
    """An attempt that never ended counts as failed."""
    return Outcome(attempt.outcome or Outcome.FAILED).exit


def of_run(database: Database, run_id: str) -> list[Row]:
    return last_tries(database, facts.c.run_id == run_id)


def running(database: Database) -> Sequence[Row]:
    return database.rows(facts.select().where(facts.c.status == RUNNING))


def failed_checks(database: Database, attempt_ids: Collection[int], day: dt.date) -> Sequence[Row]:
    failed = check_results.select().where(
        check_results.c.logical_period == day, ~check_results.c.passed
    )
    return database.rows(failed.where(check_results.c.attempt_id.in_(attempt_ids)))
