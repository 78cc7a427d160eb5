"""Most of a small day's run is Dagster storing its events, which few tests read."""

import functools
import sys
from contextlib import nullcontext
from threading import current_thread, main_thread

import dagster as dg

from positions_pipeline.cli import console
from positions_pipeline.defs import instance


def _forgetful_instance():
    forgetful = dg.DagsterInstance.ephemeral()
    forgetful.event_log_storage.store_event = lambda event: None
    forgetful.fetch_materializations = lambda *_, **__: dg.EventRecordsResult([], "", False)
    return forgetful


_shared = functools.cache(_forgetful_instance)


def open_instance(pipeline):
    # An instance in memory must be closed by the thread that opened it.
    return nullcontext(_shared()) if current_thread() is main_thread() else _forgetful_instance()


def install_command(folder):
    """Writes a `positions` command whose runs store no events, and returns its folder."""
    folder.mkdir(parents=True)
    (folder / "positions").write_text(
        f'#!/bin/sh\ncase "$1" in run | rerun | demo) exec "{sys.executable}" -m {__name__} "$@"; '
        f'esac\nexec "$(dirname "{sys.executable}")/positions" "$@"\n'
    )
    (folder / "positions").chmod(0o755)
    return folder


if __name__ == "__main__":
    instance.open_instance = open_instance
    console()
