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
    """Not an incident, but one that is open for it stays open."""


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
    """The cause is not known yet, and the daemon may be about to put it right."""
    behind: tuple[str, dt.datetime] | None = None
    """The incident that holds this day up, and when this day fell due."""

    @property
    def route(self) -> str:
        return route_to(self.audience, self.level)
