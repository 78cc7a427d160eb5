"""Dagster's SQLite event log with its connections kept open, for the life of one command.

The stock class builds an engine, compiles its SQL and checkpoints the file for every event, which
is most of an ordinary day's cost. This one writes the same files, so the UI reads them as ever.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import sqlalchemy as sa
from dagster._core.storage.event_log import SqliteEventLogStorage

_INDEX = "index"
_SHARDS_KEPT_OPEN = 8


class OpenEventLog(SqliteEventLogStorage):
    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._engines: dict[str, sa.Engine] = {}
        self._tables: set[str] = set()
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(config_value["base_dir"], inst_data)

    def run_connection(self, run_id: str | None = None) -> AbstractContextManager[sa.Connection]:
        return self._transaction(str(run_id))

    def index_connection(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(_INDEX)

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._tables:
            with self.index_connection() as connection:
                self._tables = set(sa.inspect(connection).get_table_names())
        return table_name in self._tables

    def store_event(self, event: Any) -> None:
        super().store_event(event)
        # The UI follows a run by watching this file, which an open connection seldom writes to.
        os.utime(self.path_for_shard(event.run_id))

    def dispose(self) -> None:
        while self._engines:
            self._engines.popitem()[1].dispose()
        super().dispose()

    @contextmanager
    def _transaction(self, shard: str) -> Iterator[sa.Connection]:
        with (self._engines.get(shard) or self._open(shard)).begin() as connection:
            yield connection

    def _open(self, shard: str) -> sa.Engine:
        with super().run_connection(shard):
            pass  # the stock way creates the file and its tables
        if len(self._engines) >= _SHARDS_KEPT_OPEN:
            self._engines.pop(next(iter(self._engines))).dispose()
        engine = sa.create_engine(self.conn_string_for_shard(shard), connect_args={"timeout": 30})
        # A power cut may cost the last events, never the file. The product's own history is synced.
        sa.event.listen(engine, "connect", lambda raw, _: raw.execute("pragma synchronous=normal"))
        self._engines[shard] = engine
        return engine
