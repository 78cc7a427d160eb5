"""A problem that monitoring has found, with the team to alert and the level of urgency."""

import datetime as dt
from dataclasses import dataclass
from enum import StrEnum

ALL_CLEAR = "This is resolved; there is nothing to do."


class Audience(StrEnum):
    ENGINEERING = "engineering"
    DATA = "data"


class Level(StrEnum):
    PAGE = "page"
    TICKET = "ticket"
    BOARD = "board"
    NONE = "none"
    """A problem at this level opens no incident, but keeps an existing incident from clearing."""


def route_to(audience: Audience, level: Level) -> str:
    return f"{audience}/{level}"


@dataclass(frozen=True)
class Problem:
    key: str
    title: str
    body: str
    level: Level
    audience: Audience = Audience.ENGINEERING
    is_provisional: bool = False
    """True if the day is late for no known reason, so the daemon may be about to run it."""
    behind: tuple[str, dt.datetime] | None = None
    """If this day only waits for an earlier day: that day's incident key, and this day's due time.
    """

    @property
    def route(self) -> str:
        return route_to(self.audience, self.level)
