"""Fetches a day's delivery from a feed's files, HTTP server or database, or looks for a change."""

import datetime as dt
import hashlib
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from functools import partial

from positions_pipeline.background import in_background
from positions_pipeline.errors import NotDeliveredError, PipelineError, SourceDownError
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part, Request, require_within
from positions_pipeline.model.wording import Key
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.settings.sections import EVERY_OTHER
from positions_pipeline.sources.formats.file import File
from positions_pipeline.sources.transport import files

# Dagster gives a sensor's tick 60 seconds.
DEADLINE_SECONDS = 20
# OpenSSH starts to drop connections when ten are logging in at once.
_AT_ONCE_PER_SOURCE = 4
# Shared between calls, so that threads do not pile up on a dead mount at each sensor tick.
_turns: dict[str, threading.Semaphore] = {}


class Fetcher:
    """Fetches one feed's day. After a failure, `fetch` requests only what is still missing."""

    def __init__(self, feed: Feed, day: Day, throttle: Callable[[], None] = lambda: None) -> None:
        """`throttle` is called before each request, and returns when the rate limit allows one."""
        self.feed, self._day, self._throttle = feed, day, throttle
        self._fetched: dict[tuple[dt.date, str | None], list[Part]] = {}

    def fetch(self) -> list[Part]:
        for request, optional in self._requests():
            if (request.date, request.entity) in self._fetched:
                continue
            try:
                self._fetched[request.date, request.entity] = self._ask(request)
            except NotDeliveredError as error:
                if not optional or isinstance(error, SourceDownError):
                    raise
            except MemoryError:
                raise File(redact(self.feed.source), b"", self.feed).out_of_memory() from None
            size = sum(len(part.content) for parts in self._fetched.values() for part in parts)
            require_within(self.feed, "max_bytes", size, "the whole delivery")
        whole = [part for parts in self._fetched.values() for part in parts]
        self._fetched.clear()  # so that the bytes are freed once they are read
        return whole

    def stamp(self) -> str | None:
        """Hashes the files' paths, sizes and times. None if all or a required one is missing."""
        if not self.feed.is_files:
            return None
        found = []
        for request, optional in self._requests():
            try:
                found += [match.stamp for match in files.locate(request, self._named())]
            except PipelineError:  # the fetch itself reports what is wrong
                if not optional:
                    return None
        return hashlib.sha256(repr(found).encode()).hexdigest()[:16] if found else None

    def _named(self) -> set[str]:
        return self._day.named_entities(self.feed) | self._day.skipped_portfolios

    def _requests(self) -> list[tuple[Request, bool]]:
        """Returns the day's requests, each with a flag that is True if its data is optional."""
        feed, day = self.feed, self._day
        # A period that spans a skipped day needs that day's transactions too, if there were any.
        spanned = day.spanned if feed.kind == Kind.TRANSACTIONS and feed.is_dated else []
        earlier = [request for each in spanned for request, _ in self._for(each.file_date(feed))]
        return [(request, True) for request in earlier] + self._for(day.file_date(feed))

    def _for(self, date: dt.date) -> list[tuple[Request, bool]]:
        feed = self.feed
        if feed.entity not in feed.placeholders:
            return [(Request(feed, date), False)]
        required, optional = self._day.required_entities(feed), self._day.optional_entities(feed)
        if len(required) > 1 and EVERY_OTHER in required:
            optional |= {EVERY_OTHER}
        return [(Request(feed, date, own), own in optional) for own in sorted(required | optional)]

    def _ask(self, request: Request) -> list[Part]:
        # Imported late, since most feeds need neither library.
        if self.feed.is_http:
            from positions_pipeline.sources.transport.paging import download

            return download(request, self._throttle, self._named())
        self._throttle()
        if self.feed.query:
            from positions_pipeline.sources.transport.sql import run_query

            return [run_query(request, self._day.calendar.zone)]
        if self.feed.is_files:
            return files.read(request, self._named())
        from positions_pipeline.demo.market import made_up_file

        name = f"demo {self.feed.name} {request.date}"
        return [Part(name, made_up_file(self.feed.kind, request.date))]


def stamps(fetchers: Mapping[Key, Fetcher], seconds: float | None = None) -> dict[Key, str | None]:
    """Looks at many feeds' files at once. A source that does not answer in time has no stamp."""
    seconds = DEADLINE_SECONDS if seconds is None else seconds
    deadline = time.monotonic() + seconds
    of_files = {key: fetcher for key, fetcher in fetchers.items() if fetcher.feed.is_files}
    looks = {key: in_background(partial(_stamp, own, deadline)) for key, own in of_files.items()}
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
