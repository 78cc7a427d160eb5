"""Named locks that end with the process that holds them, so a crash leaves none behind."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

# Locks are held for a rename or a round of alerts. Far longer means an entity that is stuck.
WAIT_SECONDS = 300


class Locks(Protocol):
    def hold(self, name: str) -> AbstractContextManager[object]: ...

    def is_held(self, name: str) -> bool: ...

    def forget(self, name: str) -> None:
        """Tidy up after a name that is never used again."""


class FileLocks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def hold(self, name: str, wait: float = WAIT_SECONDS) -> AbstractContextManager[object]:
        from filelock import FileLock

        return FileLock(self._folder / name, wait, thread_local=False)

    def is_held(self, name: str) -> bool:
        try:
            with self.hold(name, wait=0):
                return False
        except TimeoutError:
            return True

    def forget(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)


class PostgresLocks:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def hold(self, name: str) -> Iterator[None]:
        with self._engine.connect() as connection:
            connection.execute(sa.select(sa.func.pg_advisory_lock(_key(name))))
            try:
                yield
            finally:
                # If the connection has gone, so has the lock.
                with suppress(sa.exc.DBAPIError):
                    connection.execute(sa.select(sa.func.pg_advisory_unlock(_key(name))))

    def is_held(self, name: str) -> bool:
        with self._engine.connect() as connection:
            return not connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(_key(name))))

    def forget(self, name: str) -> None:
        """An advisory lock leaves nothing behind."""


def _key(name: str) -> int:
    digest = hashlib.blake2b(f"positions_pipeline {name}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
