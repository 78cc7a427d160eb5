"""Runs `positions` in a process that kills itself at its Nth write.

A write is a file in the store, a change to the history's tables or a commit to the history.
"""

import multiprocessing
import os
import shutil
import signal
from itertools import count

import sqlalchemy as sa

from positions_pipeline.cli import main
from positions_pipeline.store.folder import Folder

# Each process is forked from one that has done the slow imports. Polars must not have started its
# threads by then, because a fork does not copy them.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        __name__,
        "positions_pipeline.cli.running",
        "positions_pipeline.defs.instance",
        "positions_pipeline.defs.project",
        # Dagster imports these only when it opens an instance.
        *("alembic.command", "structlog", "tqdm", "upath", "watchdog.observers"),
    ]
)


def is_killed(project, point, *arguments):
    """`point` is a number, or "published". False if the command has fewer writes, and succeeds."""
    environment = {**os.environ, "POSITIONS_CONFIG": str(project.file)}
    process = PROCESSES.Process(target=_run, args=(environment, point, list(map(str, arguments))))
    process.start()
    process.join(300)
    if process.is_alive():
        process.kill()
        raise AssertionError("It hangs. Does a module compute with Polars as it is imported?")
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def after_each_kill(project, *arguments, first=1, step=1):
    """Yields after a kill at each point in turn, always starting from the store as it is now."""
    before = shutil.copytree(project.store, project.folder / "store-before")
    for point in count(first, step):
        if not is_killed(project, point, *arguments):
            assert point > first, "the command never wrote"
            return
        yield point
        shutil.rmtree(project.store)
        shutil.copytree(before, project.store)


def _run(environment, point, arguments):
    os.environ.clear()
    os.environ.update(environment)
    writes = count(1)

    def write(target=""):
        if point == next(writes) or target.startswith(f"{point}/attribution_input"):
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(method):
        def call(folder, *paths):
            method(folder, *paths)
            write(paths[-1] if isinstance(paths[-1], str) else "")

        return call

    for name in ("write", "copy", "replace"):
        setattr(Folder, name, counted(getattr(Folder, name)))

    @sa.event.listens_for(sa.Engine, "commit")
    def before_commit(connection):
        if "dagster_home" not in str(connection.engine.url):
            write()

    @sa.event.listens_for(sa.Engine, "after_cursor_execute")
    def after_statement(connection, cursor, statement, *_):
        is_ours = "dagster_home" not in str(connection.engine.url)
        if is_ours and statement.split()[0].upper() in ("CREATE", "ALTER", "DROP"):
            write()

    main(arguments)
