"""Checks many feeds' files for changes concurrently, so that a stalled source delays no other."""

import threading
import time
from collections.abc import Hashable, Mapping
from concurrent.futures import wait
from functools import partial
from typing import TypeVar

from positions_pipeline.background import in_background
from positions_pipeline.sources.transport.fetcher import Fetcher

Key = TypeVar("Key", bound=Hashable)

# Dagster gives a sensor's tick 60 seconds.
DEADLINE_SECONDS = 20
# OpenSSH starts to drop connections when ten are logging in at once.
_AT_ONCE_PER_SOURCE = 4
# Shared between calls, so that threads do not pile up on a dead mount at each sensor tick.
_turns: dict[str, threading.Semaphore] = {}


def stamps(fetchers: Mapping[Key, Fetcher], seconds: float | None = None) -> dict[Key, str | None]:
    """Returns each fetcher's stamp: a hash that changes when the feed's files change.

    The stamp is None if the source is not files, lacks a required file, or does not answer within
    `seconds`.
    """
    seconds = DEADLINE_SECONDS if seconds is None else seconds
    deadline = time.monotonic() + seconds
    looks = {
        key: in_background(partial(_stamp, fetcher, deadline))
        for key, fetcher in fetchers.items()
        if fetcher.feed.is_files
    }
    wait(looks.values(), seconds)
    return dict.fromkeys(fetchers) | {key: f.result() for key, f in looks.items() if f.done()}


def _stamp(fetcher: Fetcher, deadline: float) -> str | None:
    turns = _turns.setdefault(fetcher.feed.source, threading.Semaphore(_AT_ONCE_PER_SOURCE))
    if not turns.acquire(timeout=max(deadline - time.monotonic(), 0)):
        return None
    try:
        return fetcher.stamp()
    finally:
        turns.release()
