"""Groups the trading days that need attention by cause, so that each cause is reported once."""

import datetime as dt
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from positions_pipeline.monitor.states import Status


@dataclass
class Case:
    """Consecutive trading days that need attention for the same cause."""

    days: list[Status]
    held_up: list[Status] = field(default_factory=list)
    """Later days whose only problem is that they depend on an earlier day of this case."""

    @property
    def dates(self) -> list[dt.date]:
        return [status.date for status in (*self.days, *self.held_up)]


def cases_of(days: Iterable[Status]) -> list[Case]:
    """Groups the days that have a problem into cases, one per shared cause, oldest first.

    Every day that has a cause is in exactly one case.
    """
    cases: list[Case] = []
    case_on: dict[dt.date | None, Case] = {}
    for status in sorted((each for each in days if each.causes), key=lambda each: each.date):
        before = case_on.get(status.observed.day.previous)
        if all(cause.lies_on in case_on for cause in status.causes):
            case = case_on[status.causes[0].lies_on]
            case.held_up.append(status)
        elif before and not before.held_up and _identity(before.days[-1]) == _identity(status):
            case = before
            case.days.append(status)
        else:
            cases.append(case := Case([status]))
        case_on[status.date] = case
    return cases


def _identity(status: Status) -> Hashable:
    """Returns a key for grouping days: days with the same state and causes get the same key.

    A day may also inherit causes from an earlier day. Those are used only if the day has no cause
    of its own.
    """
    own = [cause for cause in status.causes if not cause.lies_on] or status.causes
    return status.state, frozenset(cause.identity for cause in own)
