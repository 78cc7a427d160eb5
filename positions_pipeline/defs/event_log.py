"""Keeps the connections of Dagster's SQLite event log open between events.

The stock class builds an engine, compiles its SQL and checkpoints the file for every event, which
takes a third of a backfill's time: see docs/performance.md. No setting changes that, and a
subclass would reach only the instances whose dagster.yaml names it, so three methods are replaced
here. The files stay the same, and PostgreSQL is not affected.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log import SqliteEventLogStorage as EventLog

_stock_connect, _stock_store_event = EventLog._connect, EventLog.store_event
_engines: WeakKeyDictionary[EventLog, dict[str, sa.Engine]] = WeakKeyDictionary()
_tables_found: WeakKeyDictionary[EventLog, set[str]] = WeakKeyDictionary()
_FILES_KEPT_OPEN = 8  # each run has a file, and one process may read many
_BUSY_SECONDS = 30


def keep_connections_open() -> None:
    for method in (_connect, has_table, store_event):
        setattr(EventLog, method.__name__, method)


@contextmanager
def _connect(log: EventLog, shard: str) -> Iterator[sa.Connection]:
    engine = _engines.get(log, {}).get(shard) or _open(log, shard)
    with engine.begin() as connection:
        yield connection


def has_table(log: EventLog, table_name: str) -> bool:
    """Dagster asks this for every check result. A table that is there stays there."""
    found = _tables_found.setdefault(log, set())
    if table_name not in found:
        with log.index_connection() as connection:
            if connection.dialect.has_table(connection, table_name):
                found.add(table_name)
    return table_name in found


def store_event(log: EventLog, event: dg.EventLogEntry) -> None:
    _stock_store_event(log, event)
    # The UI follows a run by watching this file, which an open connection seldom writes to.
    os.utime(log.path_for_shard(event.run_id))


def _open(log: EventLog, shard: str) -> sa.Engine:
    engine = sa.create_engine(
        log.conn_string_for_shard(shard), connect_args={"timeout": _BUSY_SECONDS}
    )
    # A power cut may cost the last events, never the file. Our own history is synced.
    sa.event.listen(engine, "connect", lambda raw, _: raw.execute("pragma synchronous=normal"))
    with _stock_connect(log, shard):  # creates the file's tables, and holds other threads off
        engines = _engines.setdefault(log, {})
        if len(engines) >= _FILES_KEPT_OPEN:
            engines.pop(next(iter(engines))).dispose()
        return engines.setdefault(shard, engine)
