"""Reads the terms that a version of `attribution_input` was built under.

Earlier releases stored no terms with a day. The settings that give them are recorded once, when
this release first opens the run history, and stand for all of those days from then on.
"""

import json
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_type_hints

from pydantic import TypeAdapter

from positions_pipeline.model.calendar import Calendar, utc_now
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import RECONCILES
from positions_pipeline.model.terms import TERMS, Terms, terms_in_force
from positions_pipeline.settings import Settings
from positions_pipeline.store.database import Database
from positions_pipeline.store.manifests import Manifest

if TYPE_CHECKING:
    import polars as pl

    from positions_pipeline.store.parquet import ParquetStore

_MARK = "terms_of_earlier_formats"
_RECORDED: Any = {"portfolios": True, "blends": True, "composites": True, "checks": {RECONCILES}}


def record_earlier_terms(database: Database, settings: Settings) -> None:
    if database.mark(_MARK):
        return
    with database.mutexes.hold("migration"):
        if not database.mark(_MARK):
            recorded = settings.model_dump_json(include=_RECORDED, by_alias=True)
            database.set_mark(_MARK, json.loads(recorded), utc_now())


class StoredTerms:
    def __init__(self, store: "ParquetStore", database: Database, calendar: Calendar) -> None:
        self._store, self._database, self._calendar = store, database, calendar
        self._last: tuple[pl.DataFrame, Terms] | None = None

    def of(self, manifest: Manifest, day: Day) -> Terms:
        if TERMS in manifest.side_tables:
            table = self._store.read_side(manifest, TERMS)
            # The terms seldom change from one day to the next, and a large firm has thousands.
            last = self._last
            if not (last and table.equals(last[0])):
                last = self._last = table, Terms.from_rows(table.rows())
            return last[1]
        return terms_in_force(replace(day, calendar=self._calendar_as_recorded))

    @cached_property
    def _calendar_as_recorded(self) -> Calendar:
        # A read-only copy of an earlier release's store has no record, so today's settings serve.
        mark, kinds = self._database.mark(_MARK), get_type_hints(Settings, include_extras=True)
        written = mark.value if mark else {}
        recorded: Any = {k: TypeAdapter(kinds[k]).validate_python(v) for k, v in written.items()}
        settings = self._calendar.settings.model_copy(update={**recorded, "history": []})
        return replace(self._calendar, settings=settings)
