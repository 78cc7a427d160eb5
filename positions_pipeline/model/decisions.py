"""What people have decided, on the record: days given up and failed checks accepted."""

import datetime as dt
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

Origins = Mapping[str, str]
"""The deliveries behind a table: "<feed> <day>" to the hash of the delivered rows."""


class Ruling(StrEnum):
    ACCEPT = "accept"
    SKIP = "skip"
    RESUME = "resume"


@dataclass(frozen=True)
class Decision:
    kind: Ruling
    logical_period: dt.date
    reason: str
    decided_by: str
    decided_at: dt.datetime
    portfolio_id: str | None = None
    check_name: str | None = None
    origins: Origins = field(default_factory=dict)

    def covers(self, origins: Origins) -> bool:
        """Whether a table with these origins comes from exactly the rows that were accepted."""
        shared = self.origins.keys() & origins.keys()
        return bool(shared) and all(self.origins[key] == origins[key] for key in shared)


class Decisions:
    def __init__(self, oldest_first: Iterable[Decision] = ()) -> None:
        self._by_day: dict[dt.date, list[Decision]] = {}
        for decision in oldest_first:
            self._by_day.setdefault(decision.logical_period, []).append(decision)

    @property
    def days(self) -> list[dt.date]:
        return list(self._by_day)

    def on(self, day: dt.date) -> list[Decision]:
        return self._by_day.get(day, [])

    def skips(self, day: dt.date) -> dict[str | None, Decision]:
        """The skips in force, by portfolio. `None` is the whole day."""
        last = {d.portfolio_id: d for d in self.on(day) if d.kind != Ruling.ACCEPT}
        return {portfolio: d for portfolio, d in last.items() if d.kind == Ruling.SKIP}

    def given_up(self, day: dt.date) -> Decision | None:
        return self.skips(day).get(None)
