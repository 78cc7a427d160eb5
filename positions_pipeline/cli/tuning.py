"""Memory settings that suit one short command. A process of Dagster's own keeps the defaults."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # as in malloc.h


@contextmanager
def short_lived_process() -> Iterator[None]:
    # Importing Dagster makes a million objects that live to the end. Searching them for garbage,
    # on the way and again at exit, would take a fifth of an ordinary day's time.
    gc.set_threshold(500_000, 50, 100)
    # glibc hands each large array back to the kernel, which must clear fresh pages for the next.
    # Reusing them saves a tenth of a large day's time.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        gc.freeze()
