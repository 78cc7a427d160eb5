"""Gives each version a manifest, and adds the tables of findings and of each feed's results.

Only the run history changes, in one transaction. Files in storage format 1 stay as they are.
"""

import datetime as dt
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_FEEDS = {"fetch_positions": "positions", "fetch_constituents": "constituents"}
_SIDE_TABLES = {
    "filtered": ["rejected"],
    "joined": ["unmatched", "rejected", "securities", "benchmarks"],
    "attribution_input": ["benchmark_returns", "actions", "left_out"],
}


def upgrade() -> None:
    _add_tables()
    _add_columns()
    connection = op.get_bind()
    tables = sa.MetaData()
    tables.reflect(connection, only=["versions", "version_inputs", "decisions"])
    _write_manifests(connection, tables)
    _tie_accepts_to_deliveries(connection, tables)
    for task, feed in _FEEDS.items():
        op.execute(
            "insert into feed_results (attempt_id, feed, logical_period, outcome, stamp) "
            f"select id, '{feed}', logical_period, outcome, source_stamp from pipeline_run_facts "
            f"where task = '{task}' and outcome is not null order by id"
        )
    op.execute(f"update pipeline_run_facts set source_stamp = null where task in {tuple(_FEEDS)}")


def _add_tables() -> None:
    op.create_table(
        "findings",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("attempt_id", sa.Integer, nullable=False),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("logical_period", sa.Date, nullable=False),
        *(
            sa.Column(name, sa.Text)
            for name in ("check_name", "feed", "portfolio_id", "benchmark_id", "security")
        ),
        *(sa.Column(name, sa.Double) for name in ("measured", "lower_limit", "upper_limit")),
        sa.Column("severity", sa.Text, nullable=False),
        sa.Column("accepted", sa.Boolean, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("key", sa.Text),
    )
    op.create_index("findings_by_attempt", "findings", ["attempt_id"])
    op.create_table(
        "feed_results",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("attempt_id", sa.Integer, nullable=False),
        sa.Column("feed", sa.Text, nullable=False),
        sa.Column("logical_period", sa.Date, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("row_count", sa.BigInteger),
        *(sa.Column(name, sa.Text) for name in ("delivery", "stamp", "message")),
    )
    op.create_index("feed_results_by_day", "feed_results", ["logical_period", "feed", "id"])


def _add_columns() -> None:
    added: dict[str, dict[str, Any]] = {
        "pipeline_run_facts": {"waits_for": sa.Date},
        "decisions": {"covers": sa.JSON, "deliveries": sa.JSON},
        "versions": {
            "manifest": sa.JSON,
            "changes": sa.JSON,
            "needs_attention": sa.Boolean,
            "swept_with": sa.Text,
            "withdrawn_at": sa.DateTime,
        },
    }
    for table, columns in added.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    op.create_index("facts_by_outcome", "pipeline_run_facts", ["outcome"])
    op.create_index("versions_by_day", "versions", ["task", "logical_period"])
    op.create_index("versions_by_attention", "versions", ["needs_attention"])
    op.create_index("versions_by_sweep", "versions", ["is_current", "task", "swept_with"])
    op.create_index("versions_by_withdrawal", "versions", ["withdrawn_at"])


def _write_manifests(connection: sa.Connection, tables: sa.MetaData) -> None:
    versions, inputs = tables.tables["versions"], defaultdict(list)
    for row in connection.execute(tables.tables["version_inputs"].select()):
        inputs[row.task, row.logical_period].append(
            {"stage": row.input_task, "day": str(row.input_period), "content_hash": row.input_hash}
        )
    light = [column for column in versions.c if column.name != "measures"]
    updates = [
        {"name": row.version, "manifest": _manifest(row, inputs[row.task, row.logical_period])}
        for row in connection.execute(sa.select(*light)).all()
    ]
    if updates:
        connection.execute(
            versions.update().where(versions.c.version == sa.bindparam("name")), updates
        )
    # These now stand in the manifest.
    with op.batch_alter_table("versions") as table:
        for name in ("delivery", "opening", "notice", "skipped_portfolios"):
            table.drop_column(name)


def _manifest(row: Any, inputs: list[dict[str, str]]) -> dict[str, Any]:
    day = str(row.logical_period)
    manifest = {
        "format_version": 1,
        "stage": row.task,
        "day": day,
        "version": row.version,
        "build": row.version,
        "run_id": row.run_id,
        "content_hash": row.content_hash,
        "size": row.byte_count,
        "row_count": row.row_count,
        "side_tables": dict.fromkeys(_SIDE_TABLES.get(row.task, ["prices"])),
        "inputs": inputs if row.is_current else [],
        "opening": row.opening and str(row.opening),
        "skipped_portfolios": row.skipped_portfolios,
        "restarts": row.restarts,
        "notice": row.notice,
    }
    if row.delivery:
        manifest["deliveries"] = [{"feed": _FEEDS[row.task], "day": day, "digest": row.delivery}]
    if row.task == "attribution_input":
        first = row.opening + dt.timedelta(days=1) if row.opening else row.logical_period
        manifest["slices"] = [{"kind": "corporate_actions", "first": str(first), "last": day}]
    return manifest


def _tie_accepts_to_deliveries(connection: sa.Connection, tables: sa.MetaData) -> None:
    """Updates each stored decision to identify its data by the hashes of the delivered files.

    The earlier schema used hashes of rows, which are no longer calculated.
    """
    versions, decisions = tables.tables["versions"], tables.tables["decisions"]
    fetched = sa.select(versions.c.content_hash, versions.c.manifest).where(
        versions.c.task.in_(_FEEDS)
    )
    digests = {
        row.content_hash: delivery["digest"]
        for row in connection.execute(fetched.order_by(versions.c.version))
        for delivery in row.manifest.get("deliveries", ())
    }
    for row in connection.execute(decisions.select()).all():
        known = {key: digests[rows] for key, rows in row.origins.items() if rows in digests}
        this = decisions.update().where(decisions.c.id == row.id)
        connection.execute(
            this.values(covers=[], deliveries=known if len(known) == len(row.origins) else {})
        )
    with op.batch_alter_table("decisions") as table:
        table.drop_column("origins")
