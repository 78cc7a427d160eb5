"""Keeps the `expected_runs` table in step with the calendar, for SQL users of the run history."""

import datetime as dt

import sqlalchemy as sa

from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import stages_of
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store.schema import expected_runs

_MARK = "expected"


def refresh_expected_runs(pipeline: Pipeline, now: dt.datetime) -> None:
    """Updates `expected_runs` to hold one row per stage and trading day that should have started.

    Nothing is written unless the days, the skips or the settings have changed.
    """
    database, calendar, decisions = pipeline.database, pipeline.calendar, pipeline.decisions()
    days, settings = calendar.runnable(now), pipeline.settings
    skipped = [day for day in decisions.days if decisions.skip_of(day)]
    basis = repr(
        (
            settings.calendar,
            settings.holidays,
            settings.extra_days,
            days[:1],
            days[-1:],
            len(days),
            settings.due,
            settings.needs_opening,
            skipped,
            stages_of(settings),
        )
    )
    if (mark := database.mark(_MARK)) and mark.value == basis:
        return
    wanted = {
        (str(stage), date, calendar.due_at(date))
        for date in days
        for stage in Day(date, calendar, decisions).expected_stages
    }
    with database.locks.hold(_MARK):
        present = {tuple(row) for row in database.rows(expected_runs.select())}
        with database.engine.begin() as connection:
            if gone := [{"t": task, "d": date} for task, date, _ in present - wanted]:
                same = (expected_runs.c.task == sa.bindparam("t")) & (
                    expected_runs.c.logical_period == sa.bindparam("d")
                )
                connection.execute(expected_runs.delete().where(same), gone)
            if new := [
                dict(zip(expected_runs.c.keys(), row, strict=True)) for row in wanted - present
            ]:
                connection.execute(expected_runs.insert(), new)
        database.set_mark(_MARK, basis, now)
