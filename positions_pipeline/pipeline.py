"""`Pipeline` opens the calendar, the store and the run history that a configuration names."""

import datetime as dt
import getpass
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import sqlalchemy as sa

from positions_pipeline.errors import FailureKind, NotPublishedError, Outcome, UsageError
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Decision, Decisions, Ruling
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings import Settings
from positions_pipeline.store import schema
from positions_pipeline.store.attempts import Attempts, ended
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline.store.database import Database
from positions_pipeline.store.folder import Folder
from positions_pipeline.store.manifests import Manifest
from positions_pipeline.store.terms import StoredTerms, record_earlier_terms
from positions_pipeline.store.versions import Version, Versions

if TYPE_CHECKING:
    from positions_pipeline.store.parquet import ParquetStore

_OWNER = "configuration_file"
_KILLED = "The process ended before the attempt did. Nothing was published by it."


class Pipeline:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.calendar = load_calendar(settings)
        self.folder = Folder(settings.store)
        self.database = Database(settings.facts)
        self.attempts, self.versions = Attempts(self.database), Versions(self.database)
        if not self.database.is_read_only:
            self._claim_the_store()
            record_earlier_terms(self.database, settings)

    def _claim_the_store(self) -> None:
        """Two configurations in one folder would by default replace each other's days."""
        file, mark = self.settings.file, self.database.mark(_OWNER)
        if not file or (mark and mark.value == file.name):
            return
        if mark and not self.settings.is_store_named and file.with_name(mark.value).exists():
            self.database.close()
            said = f"{self.settings.store} holds the days of {mark.value}"
            raise UsageError(f"{file}: {said}. Give this configuration a `store` of its own.")
        if not mark or not self.settings.is_store_named:
            with self.database.mutexes.hold("migration"):
                self.database.set_mark(_OWNER, file.name, utc_now())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    @cached_property
    def store(self) -> "ParquetStore":
        # Imported late because the module imports Polars, and `status` seldom opens a table.
        from positions_pipeline.store.parquet import ParquetStore

        self.folder.require_known_format()
        return ParquetStore(self.folder)

    @cached_property
    def terms(self) -> StoredTerms:
        return StoredTerms(self.store, self.database, self.calendar)

    def decisions(self, as_of: dt.datetime | None = None) -> Decisions:
        table = schema.decisions
        query = sa.select(*(c for c in table.c if c.name != "id")).order_by(table.c.id)
        rows = self.database.rows(query.where(table.c.decided_at <= as_of) if as_of else query)
        return Decisions(Decision(**{**row._asdict(), "kind": Ruling(row.kind)}) for row in rows)

    def day(self, date: dt.date) -> Day:
        return Day(date, self.calendar, self.decisions())

    def decide(
        self, kind: Ruling, date: dt.date, reason: str, by: str | None = None, **details: Any
    ) -> None:
        decision = Decision(kind, date, reason, by or current_user(), utc_now(), **details)
        self.database.write(schema.decisions.insert().values(asdict(decision)))

    def trading_days(self, first: dt.date, last: dt.date | None = None) -> list[dt.date]:
        if last and last < first:
            raise UsageError(f"The last day, {last}, is before {first}.")
        if days := self.calendar.between(first, last or first):
            return days
        self.calendar.require_known(first)
        name, start, end = self.settings.calendar, self.settings.start, self.settings.end
        span = f"from {start}" if end == dt.date.max else f"from {start} to {end}"
        asked = f"{first} to {last} holds no" if last else f"{first} is not a"
        raise UsageError(f"{asked} trading day of this pipeline, which follows {name} {span}.")

    def moment(self, written: dt.datetime | str | None) -> dt.datetime | None:
        """Parses a user's time, by default in the calendar's zone. A date means that day's end."""
        if written is None:
            return None
        text = str(written).strip()
        try:
            moment = dt.datetime.fromisoformat(text)
        except ValueError:
            raise UsageError(f"{text!r} is not a time like 2024-03-11T08:30.") from None
        if len(text) <= len("2024-03-11"):
            moment = dt.datetime.combine(moment, dt.time.max)
        return moment if moment.tzinfo else moment.replace(tzinfo=self.calendar.zone)

    def current(self, stage: Stage, day: dt.date) -> Manifest | None:
        version = self.versions.current_of(stage, day)
        return version.manifest if version else None

    def published(self, stage: Stage, day: dt.date) -> Manifest:
        if manifest := self.current(stage, day):
            return manifest
        raise NotPublishedError(f"{stage} is not published for {day}. Run: positions rerun {day}")

    def publishing(self) -> AbstractContextManager[object]:
        """Returns the mutex to hold while replacing a published file and recording the change."""
        return self.database.mutexes.hold("publishing")

    def recover(self) -> None:
        """Records an outcome for each attempt still marked as running after its process died."""
        for row in () if self.database.is_read_only else self.attempts.running():
            if row.worker and not self.database.mutexes.is_held(row.worker):
                stage, day = Stage(row.task), row.logical_period
                self.settle(row.id, stage, day, Outcome.INTERRUPTED, _KILLED)
                self.database.mutexes.forget(row.worker)

    def settle(self, attempt: int, stage: Stage, day: dt.date, ending: Outcome, why: str) -> None:
        """Ends an attempt that was cut short: as a success if its file is in place already."""
        with self.publishing():
            version = self.unrecorded(stage, day)
            if version and version.attempt_id == attempt:
                self.versions.make_current(version.manifest, attempt)
            else:
                failed = ended(attempt, ending, message=why, failure_kind=FailureKind.CODE)
                self.database.write(failed)

    def unrecorded(self, stage: Stage, day: dt.date) -> Version | None:
        """Returns the version whose run stopped between publishing its file and recording that."""
        own = schema.versions.c
        is_own = (own.task == stage) & (own.logical_period == day)
        announced = self.versions.select(is_own, own.published_at.is_(None))
        return next((each for each in announced if self.store.is_in_place(each.manifest)), None)


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a user id that has no name
        return "unknown"
