"""Deadlines for work that cannot be interrupted: a DNS look-up, a dead mount, a silent server.

The work runs in a daemon thread, which is left behind at the deadline and ends with the process.
ThreadPoolExecutor would not do, since Python waits for its threads at exit.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def in_background(work: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def within(seconds: float, work: Callable[[], Result]) -> Result:
    """Returns the result of `work()`, or raises TimeoutError if it takes longer than `seconds`."""
    future = in_background(work)
    try:
        future.exception(seconds)
    except TimeoutError:
        raise TimeoutError(f"no answer within {seconds:g} s") from None
    return future.result()
