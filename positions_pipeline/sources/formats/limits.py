"""Refuses, by name, a file that would take too long or exhaust the memory.

Polars aborts the process when memory runs out, so the room is checked before it is needed.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from positions_pipeline.errors import DeliveryError
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.request import refusal

MIB = 1 << 20
# Lines that are not plain records are looked at one by one, at some 10,000 a second.
MOST_ODD_LINES = 100_000
MOST_BLANK_LINES = 2_000_000
MOST_COLUMNS = 2_000
LONGEST_LINE_BYTES = 8 * MIB
# Workbooks, JSON and irregular CSV are read cell by cell, at a few megabytes a second.
WORKBOOK_SHARE, JSON_SHARE, IRREGULAR_SHARE = 64, 64, 16
BYTES_PER_CELL = 16
# Small files are never refused for memory, so that reading them costs no system call.
_ALWAYS_FITS = 16 * MIB
# For Polars' threads and buffers, and for reporting the refusal.
_RESERVE = 256 * MIB


def too_many_odd_lines(feed: Feed, file: str) -> DeliveryError:
    problem = (
        f"more than {MOST_ODD_LINES:,} lines are notes, totals or broken rows, or more than "
        f"{MOST_BLANK_LINES:,} are blank. Ask for a plain table."
    )
    return refusal(feed, file, problem)


def require_columns(feed: Feed, file: str, count: int) -> None:
    if count > MOST_COLUMNS:
        problem = f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}. Ask for fewer."
        raise refusal(feed, file, problem)


def require_share(feed: Feed, file: str, size: int, kind: str, share: int) -> None:
    """A format that is read cell by cell may take only a share of `max_unpacked_bytes`."""
    if size * share > feed.max_unpacked_bytes:
        problem = (
            f"this is past `max_unpacked_bytes` = {feed.max_unpacked_bytes:,}, of which {kind} may "
            f"take 1/{share}. Ask for plain CSV or Parquet, or raise that under [{feed.kind}]."
        )
        raise refusal(feed, file, problem)


def require_memory(feed: Feed, file: str, needed: int) -> None:
    if needed > _ALWAYS_FITS and needed + _RESERVE > _room():
        raise out_of_memory(feed, file)


def out_of_memory(feed: Feed, file: str) -> DeliveryError:
    problem = (
        "it is too large for the memory that this process may use. "
        "Ask for smaller files, or allow more memory (see `ulimit -v`)."
    )
    return refusal(feed, file, problem)


def _room() -> float:
    """The bytes left under the address-space limit and in the machine. Only Linux tells."""
    if sys.platform != "linux":
        return float("inf")
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    mapped, resident = (int(n) * page for n in Path("/proc/self/statm").read_text().split()[:2])
    memory = os.sysconf("SC_PHYS_PAGES") * page
    with suppress(OSError, ValueError):  # a container's limit, or "max"
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return min(
        memory - resident, float("inf") if limit == resource.RLIM_INFINITY else limit - mapped
    )
