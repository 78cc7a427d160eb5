"""The request for one day's delivery from a feed, its raw parts, and the errors that refuse it."""

import datetime as dt
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from positions_pipeline.errors import DeliveryError, SourceDownError
from positions_pipeline.settings.feeds import PLACEHOLDER, Feed


@dataclass(frozen=True)
class Part:
    """One file or HTTP page of a feed's delivery, exactly as it was received."""

    name: str
    content: bytes = field(repr=False)
    entity: str | None = None
    """The portfolio or benchmark that this file was requested for, if any."""


@dataclass(frozen=True)
class Request:
    feed: Feed
    date: dt.date
    entity: str | None = None

    def fill(self, template: str, escape: Callable[[str], str]) -> str:
        def filled_in(found: re.Match[str]) -> str:
            is_date = found[1] == "date"
            return f"{self.date:{found[2] or '%Y-%m-%d'}}" if is_date else escape(self.entity or "")

        return PLACEHOLDER.sub(filled_in, template)


def refusal(feed: Feed, place: str, problem: str, check: str | None = None) -> DeliveryError:
    return DeliveryError(f"{feed.name}: {place}: {problem}", check)


def timed_out(feed: Feed, place: str) -> SourceDownError:
    said = f"timed out after {feed.timeout_seconds:g} s (`timeout_seconds`)."
    return SourceDownError(f"{feed.name}: {place} {said}")


def require_within(feed: Feed, key: str, amount: int, place: str) -> None:
    limit = getattr(feed, key)
    if amount > limit:
        problem = f"this is past `{key}` = {limit:,}. If it is real, raise that under"
        raise refusal(feed, place, f"{problem} [{feed.name}].")
