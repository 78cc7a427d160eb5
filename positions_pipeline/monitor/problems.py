"""Something that is wrong: whose it is, and how loudly to say so."""

import datetime as dt
from dataclasses import dataclass
from enum import StrEnum


class Audience(StrEnum):
    ENGINEERING = "engineering"
    DATA = "data"


class Level(StrEnum):
    PAGE = "page"
    TICKET = "ticket"
    BOARD = "board"
    NONE = "none"
    """Opens no incident, and does not clear one that is open under the same key."""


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
    """The day is late for no known reason, and the daemon may be about to run it."""
    behind: tuple[str, dt.datetime] | None = None
    """The key of the day that this day waits for, and when this day fell due."""

    @property
    def route(self) -> str:
        return route_to(self.audience, self.level)
