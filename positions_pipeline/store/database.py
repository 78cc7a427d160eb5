"""Opens the run history database (SQLite or PostgreSQL) and migrates it to the current schema."""

import datetime as dt
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sa

from positions_pipeline.errors import StoreError, UsageError
from positions_pipeline.store import schema
from positions_pipeline.store.mutexes import WAIT_SECONDS, FileMutexes, PostgresMutexes

Row = sa.Row[*tuple[Any, ...]]


class Database:
    def __init__(self, url: str) -> None:
        self.mutexes: FileMutexes | PostgresMutexes
        self._copy: TemporaryDirectory[str] | None = None
        if url.startswith("sqlite:///"):
            file = Path(url.removeprefix("sqlite:///"))
            if file.exists() and not all(os.access(each, os.W_OK) for each in (file, file.parent)):
                # SQLite writes beside a file even to read it, and an old one needs migrating.
                self._copy = TemporaryDirectory(prefix="positions-")
                for part in filter(Path.exists, (file, file.with_name(f"{file.name}-wal"))):
                    shutil.copyfile(part, Path(self._copy.name, part.name))
                file = Path(self._copy.name, file.name)
            file.parent.mkdir(parents=True, exist_ok=True)
            address = sa.URL.create("sqlite", database=str(file))
            self.engine = sa.create_engine(address, connect_args={"timeout": 60})
            self.mutexes = FileMutexes(file.with_name(f"{file.name}.locks"))
        elif url.startswith("postgresql"):
            self.engine = _postgresql(url)
            self.mutexes = PostgresMutexes(self.engine)
        else:
            raise UsageError("facts: write a sqlite:/// or a postgresql:// URL")
        if self._revision() != schema.REVISION:
            self._migrate()
        self._notes = self.engine
        if self.is_read_only:
            self.engine = sa.create_engine(self._notes.url)
            sa.event.listen(self.engine, "before_execute", _refuse_writes)

    @property
    def is_read_only(self) -> bool:
        return self._copy is not None

    def close(self) -> None:
        self.engine.dispose()
        self._notes.dispose()
        if self._copy:
            self._copy.cleanup()

    def rows(self, query: sa.Executable) -> Sequence[Row]:
        with self.engine.connect() as connection:
            return connection.execute(query).all()

    def column(self, query: sa.Executable) -> list[Any]:
        return [row[0] for row in self.rows(query)]

    def write(self, *statements: sa.Executable) -> None:
        with self.engine.begin() as connection:
            for statement in statements:
                connection.execute(statement)

    def remember(self, *statements: sa.Executable) -> None:
        """Writes what can be worked out again. A read-only history keeps it until it is closed."""
        if statements:
            with self._notes.begin() as connection:
                for statement in statements:
                    connection.execute(statement)

    def mark(self, name: str) -> Row | None:
        return next(iter(self.rows(schema.marks.select().where(schema.marks.c.name == name))), None)

    def set_mark(self, name: str, value: Any, now: dt.datetime) -> None:
        """Stores a small shared value. The caller must hold a mutex, or be its only writer."""
        self.write(
            schema.marks.delete().where(schema.marks.c.name == name),
            schema.marks.insert().values(name=name, value=value, marked_at=now),
        )

    def _revision(self) -> str | None:
        with self.engine.connect() as connection:
            has_one = sa.inspect(connection).has_table(schema.revision.name)
            return connection.scalar(schema.revision.select()) if has_one else None

    def _migrate(self) -> None:
        from positions_pipeline.store.migration import migrate

        with self.mutexes.hold("migration"):
            if (found := self._revision()) == schema.REVISION:
                return
            with self.engine.begin() as connection:
                if self.engine.name == "sqlite":
                    connection.exec_driver_sql("pragma journal_mode=wal")
                    # Otherwise each CREATE is committed alone, and a crash leaves half a schema.
                    connection.exec_driver_sql("begin immediate")
                migrate(connection, found)


def _refuse_writes(connection: sa.Connection, statement: object, *_: object) -> None:
    if isinstance(statement, sa.UpdateBase):
        raise StoreError("The store is read-only. Run this on one that can be written to.")


def _postgresql(url: str) -> sa.Engine:
    try:
        engine = sa.create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 10})
    except (ImportError, sa.exc.NoSuchModuleError):
        said = f"facts: the driver for {url.partition(':')[0]}:// is not installed."
        raise UsageError(f"{said} Install it, or write postgresql+psycopg2://") from None
    sa.event.listen(engine, "connect", _configure_session)
    return engine


def _configure_session(connection: Any, _: object) -> None:
    """Sets a new connection's timeouts by SQL, because PgBouncer refuses connection options."""
    wanted = {
        "lock_timeout": f"{WAIT_SECONDS}s",
        # A role's own limit would end the wait for a mutex early.
        "statement_timeout": "0",
        # This frees the mutexes of a machine that vanished without closing its connections.
        "tcp_keepalives_idle": "60",
        # The connection that holds an attempt's mutex is idle for as long as the stage runs.
        "idle_session_timeout": "0",
    }
    with connection.cursor() as cursor:
        for name, value in wanted.items():
            # Selected from pg_settings, because an older server lacks some of these.
            query = "select set_config(name, %s, false) from pg_settings where name = %s"
            cursor.execute(query, (value, name))
    connection.commit()
