"""Brings the run history to the current schema. Files in the store are never rewritten."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from positions_pipeline.errors import StoreError
from positions_pipeline.model.calendar import ONE_DAY
from positions_pipeline.store import schema

_FIRST_REVISION = "0001"
_FEEDS = {"fetch_positions": "positions", "fetch_constituents": "constituents"}
_SIDE_TABLES = {
    "filtered": ["rejected"],
    "joined": ["unmatched", "rejected", "securities", "benchmarks"],
    "attribution_input": ["benchmark_returns", "actions", "left_out"],
}


def migrate(connection: sa.Connection, found: str | None) -> None:
    """Works within the caller's transaction. `found` is None for an empty database."""
    if found not in (None, _FIRST_REVISION):
        raise StoreError(
            f"The run history has revision {found}, from a newer release; this one reads up to "
            f"{schema.REVISION}. Upgrade positions_pipeline."
        )
    # A shared database may have another program's table of the same name, which must be refused.
    schema.metadata.create_all(connection, checkfirst=bool(found))
    schema.revision.create(connection, checkfirst=True)
    if found:
        _from_the_first_revision(connection)
    connection.execute(schema.revision.delete())
    connection.execute(schema.revision.insert().values(version_num=schema.REVISION))


def _from_the_first_revision(connection: sa.Connection) -> None:
    operations, old = Operations(MigrationContext.configure(connection)), sa.MetaData()
    for table in (schema.facts, schema.decisions, schema.versions):
        present = sa.Table(table.name, old, autoload_with=connection).c
        for column in (each for each in table.c if each.name not in present):
            operations.add_column(table.name, sa.Column(column.name, column.type))
        for index in table.indexes:
            index.create(connection, checkfirst=True)

    inputs, digests = defaultdict(list), {}
    for row in connection.execute(schema.version_inputs.select()):
        source = {"stage": row.input_task, "day": str(row.input_period)}
        inputs[row.task, row.logical_period].append(source | {"content_hash": row.input_hash})
    light = [column for column in old.tables["versions"].c if column.name != "measures"]
    for row in connection.execute(sa.select(*light).order_by("version")).all():
        own = schema.versions.update().where(schema.versions.c.version == row.version)
        manifest = _manifest(row, inputs[row.task, row.logical_period])
        connection.execute(own.values(manifest=manifest))
        if row.delivery:
            digests[row.content_hash] = row.delivery
    # An accept named its data by hashes of rows, and now does so by those of the delivered files.
    for row in connection.execute(old.tables["decisions"].select()).all():
        known = {key: digests[rows] for key, rows in row.origins.items() if rows in digests}
        own = schema.decisions.update().where(schema.decisions.c.id == row.id)
        deliveries = known if len(known) == len(row.origins) else {}
        connection.execute(own.values(covers=[], deliveries=deliveries))
    for task, feed in _FEEDS.items():
        operations.execute(
            "insert into feed_results (attempt_id, feed, logical_period, outcome, stamp) "
            f"select id, '{feed}', logical_period, outcome, source_stamp from pipeline_run_facts "
            f"where task = '{task}' and outcome is not null order by id"
        )
    of_fetches = schema.facts.update().where(schema.facts.c.task.in_(_FEEDS))
    connection.execute(of_fetches.values(source_stamp=None))
    for name in ("versions", "decisions"):
        with operations.batch_alter_table(name) as altered:
            for gone in {*old.tables[name].c.keys()} - {*schema.metadata.tables[name].c.keys()}:
                altered.drop_column(gone)


def _manifest(row: Any, inputs: list[dict[str, str]]) -> dict[str, Any]:
    day, kept = str(row.logical_period), ("version", "run_id", "content_hash", "row_count")
    manifest = {name: getattr(row, name) for name in (*kept, "skipped_portfolios", "restarts")} | {
        "format_version": 1,
        "stage": row.task,
        "day": day,
        "build": row.version,
        "size": row.byte_count,
        "side_tables": dict.fromkeys(_SIDE_TABLES.get(row.task, ["prices"])),
        "inputs": inputs if row.is_current else [],
        "opening": row.opening and str(row.opening),
        "notice": row.notice,
    }
    if row.delivery:
        manifest["deliveries"] = [{"feed": _FEEDS[row.task], "day": day, "digest": row.delivery}]
    if row.task == "attribution_input":
        first = row.opening + ONE_DAY if row.opening else row.logical_period
        manifest["slices"] = [{"kind": "corporate_actions", "first": str(first), "last": day}]
    return manifest
