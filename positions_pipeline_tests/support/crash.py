"""`python crash.py N ARGS...` runs `positions ARGS...` and kills itself at its Nth write.

A write is a rename in the store or a commit to the history. N may also be "published".
"""

import os
import signal
import sys

import sqlalchemy as sa

from positions_pipeline.cli import main
from positions_pipeline.store.folder import Folder

point, writes = sys.argv[1], 0


def count(target=""):
    global writes
    writes += 1
    if point == str(writes) or target.startswith(f"{point}/attribution_input"):
        os.kill(os.getpid(), signal.SIGKILL)


def counted(method):
    def call(folder, *paths):
        method(folder, *paths)
        count(paths[-1] if isinstance(paths[-1], str) else "")

    return call


for name in ("write", "copy", "replace"):
    setattr(Folder, name, counted(getattr(Folder, name)))


@sa.event.listens_for(sa.Engine, "commit")
def before_commit(connection):
    if "dagster_home" not in str(connection.engine.url):
        count()


main(sys.argv[2:])
