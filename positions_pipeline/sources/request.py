"""The request for one day's delivery from a feed, and the errors that refuse a delivery."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass

from positions_pipeline.errors import DeliveryError
from positions_pipeline.settings.feeds import PLACEHOLDER, Feed


@dataclass(frozen=True)
class Request:
    feed: Feed
    date: dt.date
    entity: str | None = None

    def fill(self, template: str, escape: Callable[[str], str]) -> str:
        return PLACEHOLDER.sub(
            lambda found: (
                format(self.date, found[2] or "%Y-%m-%d")
                if found[1] == "date"
                else escape(self.entity or "")
            ),
            template,
        )


def refusal(feed: Feed, place: str, problem: str, check: str | None = None) -> DeliveryError:
    return DeliveryError(f"{feed.name}: {place}: {problem}", check)


def require_within(feed: Feed, key: str, amount: int, place: str) -> None:
    limit = getattr(feed, key)
    if amount > limit:
        problem = (
            f"this is past `{key}` = {limit:,}. If it is real, raise that under [{feed.name}]."
        )
        raise refusal(feed, place, problem)
