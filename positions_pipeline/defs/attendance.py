"""Stays beside the run of a `positions run`, for the time in which it waits for a pool's slot.

Dagster waits in silence, waits as long for a run that has died, and puts off Ctrl-C until a step
starts. A thread says what the wait is for, closes dead runs, and acts on Ctrl-C.
"""

import os
import signal
import socket
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from select import select

import dagster as dg

from positions_pipeline.defs.liveness import COMMAND_TAG, close_run, command_run, live_runs, slots
from positions_pipeline.errors import Exit
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.store import attempts
from positions_pipeline.store.database import utc_now

_POLL_SECONDS = 2
_STOP = b"\0"  # no signal has this number


@contextmanager
def attended(instance: dg.DagsterInstance, pipeline: Pipeline) -> Iterator[dict[str, str]]:
    """Gives the tags for the run, by which other processes know whether this one still lives."""
    live_runs(instance, pipeline, utc_now())
    locks, lock = pipeline.database.locks, f"command-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        stack.callback(locks.forget, lock)
        stack.enter_context(locks.hold(lock))
        signals, sender = map(stack.enter_context, socket.socketpair())
        sender.setblocking(False)
        if threading.current_thread() is threading.main_thread():
            # Dagster replaces the handler of SIGINT. Python writes here whatever the handler is.
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
        attendant = threading.Thread(
            target=_attend, args=(instance, pipeline, lock, signals), daemon=True
        )
        attendant.start()
        stack.callback(attendant.join, _POLL_SECONDS)
        stack.callback(sender.send, _STOP)
        yield {COMMAND_TAG: lock}


def _attend(
    instance: dg.DagsterInstance, pipeline: Pipeline, lock: str, signals: socket.socket
) -> None:
    said, is_interrupted = None, False
    while True:
        received = signals.recv(64) if select([signals], [], [], _POLL_SECONDS)[0] else b""
        if _STOP in received:
            return
        is_interrupted |= signal.SIGINT in received
        try:
            if not (run_id := command_run(instance, lock)) or _is_working(pipeline, run_id):
                continue
            live_runs(instance, pipeline, utc_now())
            news = _wait_in_words(instance, run_id)
            if news and is_interrupted:
                _abort(instance, run_id)
        except Exception as error:  # the run meets the same fault, and fails on it
            news = redact(f"The other runs cannot be seen: {error}").partition("\n")[0]
        if news and news != said:
            print(said := news, file=sys.stderr, flush=True)


def _is_working(pipeline: Pipeline, run_id: str) -> bool:
    locks, running = pipeline.database.locks, attempts.running(pipeline.database)
    return any(row.run_id == run_id and locks.is_held(row.worker) for row in running)


def _wait_in_words(instance: dg.DagsterInstance, run_id: str) -> str | None:
    places = slots(instance)
    own = [slot for slot in places if slot.run_id == run_id]
    if not own or any(slot.offered_at for slot in own):
        return None
    pool = min(slot.pool for slot in own)
    holders = sorted({slot.run_id for slot in places if slot.pool == pool and slot.offered_at})
    held = f", which run {', '.join(holders)} holds" if holders else ""
    return f"Waiting for a slot in the pool {pool}{held}. Ctrl-C gives up."


def _abort(instance: dg.DagsterInstance, run_id: str) -> None:
    """No stage is under way, so nothing is left half done."""
    print("Aborted while waiting for a slot.", file=sys.stderr, flush=True)
    with suppress(Exception):  # the next command closes the run, since this one's lock is free
        close_run(instance, run_id, "Interrupted while it waited for a pool's slot.")
    os._exit(Exit.FAILED)
