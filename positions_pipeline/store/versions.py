"""The history's index of the store: which version of each day is current, and from what."""

import datetime as dt
from collections.abc import Collection

import sqlalchemy as sa

from positions_pipeline.core.results import Profile
from positions_pipeline.errors import Outcome
from positions_pipeline.model.stages import Stage
from positions_pipeline.store.attempts import ended
from positions_pipeline.store.database import Database, Row, utc_now
from positions_pipeline.store.lineage import Lineage
from positions_pipeline.store.schema import version_inputs, versions

# The bands want 8 recent days and 8 of one weekday; 80 days hold both, holidays and all.
_LOOK_BACK, _OF_EACH_KIND = 80, 10
_LIGHT = [column for column in versions.c if column.name != "measures"]
IS_CURRENT = versions.c.is_current == sa.true()


def current(database: Database, days: Collection[dt.date]) -> dict[tuple[dt.date, str], Row]:
    wanted = versions.c.task.in_(list(Stage)) & versions.c.logical_period.in_(days)
    rows = database.rows(sa.select(*_LIGHT).where(IS_CURRENT, wanted))
    return {(row.logical_period, row.task): row for row in rows}


def find(database: Database, version: str) -> Row | None:
    return next(iter(database.rows(sa.select(*_LIGHT).where(versions.c.version == version))), None)


def published_days(database: Database, stage: Stage) -> set[dt.date]:
    return set(
        database.column(
            sa.select(versions.c.logical_period).where(IS_CURRENT, versions.c.task == stage)
        )
    )


def current_runs(database: Database) -> set[str]:
    return set(database.column(sa.select(versions.c.run_id).where(IS_CURRENT)))


def with_changed_inputs(database: Database) -> set[tuple[dt.date, str]]:
    changed = sa.select(version_inputs.c.logical_period, version_inputs.c.task)
    return {
        (row.logical_period, row.task)
        for row in database.rows(changed.where(version_inputs.c.has_changed == sa.true()))
    }


def has_current_inputs(database: Database, lineage: Lineage) -> bool:
    now = current(database, {source.day for source in lineage.inputs}) if lineage.inputs else {}
    hashes = {key: row.content_hash for key, row in now.items()}
    return all(
        hashes.get((s.day, s.stage), s.content_hash) == s.content_hash for s in lineage.inputs
    )


def profiles(database: Database, stage: Stage, before: dt.date) -> list[Profile]:
    """Accepted days before `before`, newest first. Only those in use have their measures."""
    recent = database.rows(
        sa.select(versions.c.version, versions.c.logical_period, versions.c.restarts)
        .where(IS_CURRENT, versions.c.task == stage, versions.c.logical_period < before)
        .order_by(versions.c.logical_period.desc())
        .limit(_LOOK_BACK)
    )
    same_weekday = [row for row in recent if row.logical_period.weekday() == before.weekday()]
    used = {row.version for row in [*recent[:_OF_EACH_KIND], *same_weekday[:_OF_EACH_KIND]]}
    found = database.rows(
        sa.select(versions.c.version, versions.c.measures).where(versions.c.version.in_(used))
    )
    measures = {row.version: row.measures for row in found}
    return [
        Profile(row.logical_period, measures.get(row.version, {}), row.restarts) for row in recent
    ]


def make_current(database: Database, lineage: Lineage, version: Row) -> None:
    """Record a publish that has happened, and its attempt's success, in one transaction.

    The caller holds the day's publishing lock, which `pipeline.publishing` takes.
    """
    stage, day = lineage.stage, lineage.day
    same_day = (versions.c.task == stage) & (versions.c.logical_period == day)
    inputs, known = version_inputs.c, current(database, {s.day for s in lineage.inputs})
    own_inputs = [
        {
            "task": stage,
            "logical_period": day,
            "input_task": source.stage,
            "input_period": source.day,
            "input_hash": source.content_hash,
            "has_changed": (key := (source.day, source.stage)) in known
            and known[key].content_hash != source.content_hash,
        }
        for source in lineage.inputs
    ]
    with database.engine.begin() as connection:
        for statement in (
            versions.update().where(IS_CURRENT, same_day).values(is_current=False),
            versions.update()
            .where(versions.c.version == lineage.version)
            .values(is_current=True, published_at=utc_now()),
            version_inputs.delete().where(inputs.task == stage, inputs.logical_period == day),
            version_inputs.update()
            .where(inputs.input_task == stage, inputs.input_period == day)
            .values(has_changed=inputs.input_hash != lineage.content_hash),
            ended(
                version.attempt_id,
                Outcome.PUBLISHED,
                version.notice,
                rows_written=version.row_count,
                partitions_written=1,
                watermark_to=day,
            ),
        ):
            connection.execute(statement)
        if own_inputs:
            connection.execute(version_inputs.insert(), own_inputs)
