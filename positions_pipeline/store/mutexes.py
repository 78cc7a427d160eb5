"""Named mutexes that are released when their process ends, so a crash never leaves one held."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from positions_pipeline.errors import UsageError

# A mutex is waited for only during a rename or a round of alerts. A much longer wait means that the
# process which holds it is stuck.
WAIT_SECONDS = 300


class FileMutexes:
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
        """Removes the file of a mutex whose name will never be used again."""
        (self._folder / name).unlink(missing_ok=True)


class PostgresMutexes:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine.execution_options(isolation_level="AUTOCOMMIT")
        # An advisory lock belongs to a server process, and so to every client that shares it.
        process = sa.select(sa.func.pg_backend_pid())
        with self._engine.connect() as one, self._engine.connect() as other:
            is_shared = one.scalar(process) == other.scalar(process)
        if is_shared:
            raise UsageError(
                "facts: the database is behind a pooler in transaction mode, where its locks do "
                "not hold. Connect directly, or set the pooler to session mode."
            )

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
        """Does nothing: a PostgreSQL advisory lock leaves nothing to clean up."""


def _key(name: str) -> int:
    digest = hashlib.blake2b(f"positions_pipeline {name}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
