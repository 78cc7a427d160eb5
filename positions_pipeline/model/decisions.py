"""Users' recorded decisions, such as skipping or locking a day, or accepting a finding."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum


class Ruling(StrEnum):
    ACCEPT = "accept"
    SKIP = "skip"
    RESUME = "resume"
    LOCK = "lock"
    UNLOCK = "unlock"
    DISMISS = "dismiss"


@dataclass(frozen=True)
class Decision:
    kind: Ruling
    logical_period: dt.date
    reason: str
    decided_by: str
    decided_at: dt.datetime
    portfolio_id: str | None = None
    check_name: str | None = None
    covers: Sequence[str] = ()
    """For an accept, each finding's `key`. For a dismissal, the hashes of what it covers."""
    deliveries: Mapping[str, str] = field(default_factory=dict)
    """For a dismissal, maps "<feed> <hash>" of each resend to the hash of the delivery to read
    instead. For an accept of store format 1, the hashes of the accepted deliveries.
    """


class Decisions:
    def __init__(self, oldest_first: Iterable[Decision] = ()) -> None:
        self._by_day: dict[dt.date, list[Decision]] = {}
        self.locked_through = dt.date.min
        """The last locked day. Published numbers for that day and earlier days may not change."""
        self.locks: list[Decision] = []
        for decision in oldest_first:
            date = decision.logical_period
            self._by_day.setdefault(date, []).append(decision)
            if decision.kind == Ruling.LOCK:
                self.locked_through = max(self.locked_through, date)
                self.locks.append(decision)
            elif decision.kind == Ruling.UNLOCK:
                self.locked_through = min(self.locked_through, date - dt.timedelta(days=1))

    def lock_of(self, day: dt.date) -> Decision | None:
        """Returns the latest lock decision that covers this day, or None if the day is unlocked."""
        covering = (lock for lock in reversed(self.locks) if day <= lock.logical_period)
        return next(covering, None) if day <= self.locked_through else None

    @property
    def days(self) -> list[dt.date]:
        return list(self._by_day)

    def on(self, day: dt.date) -> list[Decision]:
        return self._by_day.get(day, [])

    def accepts(self, day: dt.date, check: str) -> list[Decision]:
        return [d for d in self.on(day) if d.kind == Ruling.ACCEPT and d.check_name == check]

    def skips(self, day: dt.date) -> dict[str | None, Decision]:
        """Returns the day's active skip decisions by portfolio. The key None is the whole day."""
        last = {d.portfolio_id: d for d in self.on(day) if d.kind in (Ruling.SKIP, Ruling.RESUME)}
        return {portfolio: d for portfolio, d in last.items() if d.kind == Ruling.SKIP}

    def is_dismissed(self, day: dt.date, started_at: dt.datetime) -> bool:
        """True if a user has dismissed the refused rerun that began at `started_at`."""
        return any(d.kind == Ruling.DISMISS and d.decided_at > started_at for d in self.on(day))

    def dismissed(self, day: dt.date) -> set[str]:
        return {key for d in self.on(day) if d.kind == Ruling.DISMISS for key in d.covers}

    def in_place_of(self, day: dt.date, feed: str, digest: str | None) -> str | None:
        """Returns the hash of the delivery to read instead, if this resend was dismissed.

        A later accept of the check that refused the resend takes the dismissal back.
        """
        for each in reversed(self.on(day)):
            if each.kind == Ruling.DISMISS and (earlier := each.deliveries.get(f"{feed} {digest}")):
                accepts = self.accepts(day, each.check_name or "")
                return None if any(a.decided_at > each.decided_at for a in accepts) else earlier
        return None

    def skip_of(self, day: dt.date) -> Decision | None:
        return self.skips(day).get(None)
