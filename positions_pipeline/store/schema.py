"""The run history's tables. Any change here needs a step in `migration`, which a test enforces."""

import datetime as dt
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Column, Date, Double, Index, Integer, Table, Text

REVISION = "0002"
metadata = sa.MetaData()
# Not Alembic's default name: Dagster uses that, perhaps in the same database.
VERSION_TABLE = "positions_schema_version"
revision = Table(VERSION_TABLE, sa.MetaData(), Column("version_num", Text, primary_key=True))


class Moment(sa.TypeDecorator[dt.datetime]):
    """A timestamp column, stored as naive UTC because SQLite has no time zones."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: dt.datetime | None, dialect: Any) -> dt.datetime | None:
        return value and value.astimezone(dt.UTC).replace(tzinfo=None)

    def process_result_value(self, value: dt.datetime | None, dialect: Any) -> dt.datetime | None:
        return value and value.replace(tzinfo=dt.UTC)


def _columns(nullable: bool, **kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable) for name, kind in kinds.items()]


_required, _optional = partial(_columns, False), partial(_columns, True)


def _numbered(name: str, *parts: Any) -> Table:
    return Table(name, metadata, Column("id", Integer, primary_key=True), *parts)


def _keyed(name: str, key: list[Column[Any]], *parts: Any) -> Table:
    return Table(name, metadata, *key, sa.PrimaryKeyConstraint(*(c.name for c in key)), *parts)


facts = _numbered(
    "pipeline_run_facts",
    *_required(dag=Text, task=Text, logical_period=Date, attempt=Integer, started_at=Moment),
    *_optional(ended_at=Moment),
    *_required(status=Text),
    *_optional(rows_read=BigInteger, rows_written=BigInteger, partitions_written=Integer),
    *_optional(watermark_to=Date, run_id=Text, trigger=Text, failure_kind=Text, message=Text),
    *_optional(queued_at=Moment, schedule=Text, attempt_kind=Text, outcome=Text),
    *_optional(failed_check=Text, backfill_id=Text, source_stamp=Text, worker=Text),
    *_optional(origins=JSON, waits_for=Date),  # `origins` is filled in format 1 only
    Index("facts_by_day", "logical_period", "task", "id"),
    Index("facts_by_task", "task", "id"),
    Index("facts_by_status", "status"),
    Index("facts_by_outcome", "outcome"),
    Index("facts_by_run", "run_id"),
    Index("facts_by_backfill", "backfill_id"),
)
check_results = _numbered(
    "check_results",
    *_optional(attempt_id=Integer),
    *_required(run_id=Text, task=Text, logical_period=Date, check_name=Text),
    *_required(passed=Boolean, severity=Text, accepted=Boolean),
    *_optional(measured=Double, lower_limit=Double, upper_limit=Double),
    *_required(feed=Text, message=Text, next_step=Text, evaluated_at=Moment),
    Index("checks_by_day", "logical_period", "task"),
)
findings = _numbered(
    "findings",
    *_required(attempt_id=Integer, task=Text, logical_period=Date),
    *_optional(check_name=Text, feed=Text, portfolio_id=Text, benchmark_id=Text, security=Text),
    *_optional(measured=Double, lower_limit=Double, upper_limit=Double),
    *_required(severity=Text, accepted=Boolean, message=Text),
    *_optional(key=Text),
    Index("findings_by_attempt", "attempt_id"),
)
feed_results = _numbered(
    "feed_results",
    *_required(attempt_id=Integer, feed=Text, logical_period=Date, outcome=Text),
    *_optional(row_count=BigInteger, delivery=Text, stamp=Text, message=Text),
    Index("feed_results_by_day", "logical_period", "feed", "id"),
)
expected_runs = _keyed(
    "expected_runs", _required(task=Text, logical_period=Date), *_required(due_at=Moment)
)
versions = _keyed(
    "versions",
    _required(version=Text),
    *_required(attempt_id=Integer, run_id=Text, task=Text, logical_period=Date, is_current=Boolean),
    *_optional(published_at=Moment),
    *_required(content_hash=Text, row_count=BigInteger, byte_count=BigInteger),
    *_required(restarts=JSON, measures=JSON),
    # `changes` is what has changed since the build, as of the stamp in `swept_with`.
    *_optional(manifest=JSON, changes=JSON, needs_attention=Boolean, swept_with=Text),
    *_optional(withdrawn_at=Moment),
    Index("versions_by_day", "task", "logical_period"),
    Index("versions_by_attention", "needs_attention"),
    Index("versions_by_sweep", "is_current", "task", "swept_with"),
    Index("versions_by_withdrawal", "withdrawn_at"),
    Index("current_versions", "is_current", "task", "logical_period", "content_hash"),
)
# Lists each current version's inputs, so that outdated days are found without reading manifests.
version_inputs = _keyed(
    "version_inputs",
    _required(task=Text, logical_period=Date, input_task=Text, input_period=Date),
    *_required(input_hash=Text, has_changed=Boolean),
    Index("inputs_by_source", "input_task", "input_period"),
    Index("inputs_by_change", "has_changed"),
)
decisions = _numbered(
    "decisions",
    *_required(kind=Text, logical_period=Date),
    *_optional(portfolio_id=Text, check_name=Text),
    *_required(reason=Text, decided_by=Text, decided_at=Moment),
    *_optional(covers=JSON, deliveries=JSON),
)
incidents = _numbered(
    "incidents",
    *_required(key=Text, title=Text, body=Text, audience=Text, level=Text),
    *_required(opened_at=Moment, told=JSON),
    *_optional(told_at=Moment, cleared_at=Moment),
    Index("incidents_by_key", "key"),
    Index("incidents_by_clearing", "cleared_at"),
)
alerts = _numbered(
    "alerts",
    *_required(route=Text, title=Text, body=Text, is_all_clear=Boolean, created_at=Moment),
    *_required(tries=Integer, reached=JSON),
    *_optional(sent_at=Moment),
    Index("alerts_by_sending", "sent_at"),
)
suppressions = _numbered(
    "suppressions",
    *_required(key=Text, until=Date, reason=Text, decided_by=Text, decided_at=Moment),
)
# Small shared values, such as the daemon's heartbeat and when each feed may next be called.
marks = _keyed("marks", _required(name=Text), *_required(value=JSON, marked_at=Moment))
