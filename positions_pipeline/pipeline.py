"""One configured pipeline, opened: its calendar, its store and its history."""

import datetime as dt
import getpass
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import sqlalchemy as sa

from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Decision, Decisions, Ruling
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings import Settings
from positions_pipeline.store import attempts, schema, versions
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline.store.database import Database, utc_now
from positions_pipeline.store.folder import Folder

if TYPE_CHECKING:
    from positions_pipeline.store.parquet import ParquetStore

_KILLED = "The process ended before the attempt did. Nothing was published by it."


class Pipeline:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.calendar = load_calendar(settings)
        self.folder = Folder(settings.store)
        self.database = Database(settings.facts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    @cached_property
    def store(self) -> "ParquetStore":
        # Imported late: it brings pandas, and `status` seldom opens a table.
        from positions_pipeline.store.parquet import ParquetStore

        self.folder.require_known_format()
        return ParquetStore(self.folder)

    def decisions(self) -> Decisions:
        table = schema.decisions
        rows = self.database.rows(
            sa.select(*(c for c in table.c if c.name != "id")).order_by(table.c.id)
        )
        return Decisions(Decision(**{**row._asdict(), "kind": Ruling(row.kind)}) for row in rows)

    def day(self, date: dt.date) -> Day:
        return Day(date, self.calendar, self.decisions())

    def decide(self, kind: Ruling, date: dt.date, reason: str, **details: Any) -> None:
        decision = Decision(kind, date, reason, current_user(), utc_now(), **details)
        self.database.write(schema.decisions.insert().values(asdict(decision)))

    def publishing(self) -> AbstractContextManager[object]:
        """Held for the moment in which a file is replaced and the history told."""
        return self.database.locks.hold("publishing")

    def reconcile(self) -> None:
        """Close every attempt whose process has gone, by what it left in the store."""
        for row in attempts.running(self.database):
            if row.worker and not self.database.locks.is_held(row.worker):
                self.settle(
                    row.id, Stage(row.task), row.logical_period, Outcome.INTERRUPTED, _KILLED
                )
                self.database.locks.forget(row.worker)

    def settle(
        self, attempt_id: int, stage: Stage, day: dt.date, otherwise: Outcome, message: str
    ) -> None:
        """End an attempt that may or may not have published before it was cut short."""
        with self.publishing():
            lineage = self.store.intact_lineage(stage, day)
            version = lineage and versions.find(self.database, lineage.version)
            if lineage and version and version.attempt_id == attempt_id:
                versions.make_current(self.database, lineage, version)
            else:
                self.database.write(
                    attempts.ended(attempt_id, otherwise, message, failure_kind=FailureKind.CODE)
                )


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a number that has no name
        return "unknown"
