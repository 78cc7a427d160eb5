"""The trading calendar, and the times at which each trading day's run starts and is due."""

import datetime as dt
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count, islice
from zoneinfo import ZoneInfo

from positions_pipeline.errors import UsageError
from positions_pipeline.settings import Deadline, Settings
from positions_pipeline.settings.feeds import Feed

ONE_DAY = dt.timedelta(days=1)
# A year's holidays count as incomplete only if at least this many are missing. A smaller shortfall
# can come from holidays that fall on weekends.
_MIN_MISSING_HOLIDAYS = 7
UPGRADE_COMMAND = "pip install --upgrade exchange-calendars"


@dataclass(frozen=True)
class Calendar:
    """The exchange's trading days, from before the configured start to well past today."""

    settings: Settings
    days: list[dt.date]
    zone: ZoneInfo
    known_until: dt.date = dt.date.max
    """The exchange's holidays after this date are not known, so no later day can be run."""
    markets: Mapping[str, "Calendar"] = field(default_factory=dict)
    """The calendars of feeds that follow another exchange, keyed by calendar name."""

    def of(self, feed: Feed) -> "Calendar":
        return self.markets[feed.calendar] if feed.calendar else self

    def last_open(self, date: dt.date) -> dt.date:
        """Returns `date` if it is a trading day, or else the last trading day before it."""
        if date > self.known_until:
            return date
        return self.days[max(bisect_right(self.days, date) - 1, 0)]

    def lacks_holidays_of(self, year: int) -> bool:
        """True if the year has far fewer holidays than earlier ones. Some exchanges announce theirs
        year by year, and the library gives no warning that it has only the fixed ones.
        """
        weekdays = {each for each, _ in Counter(d.weekday() for d in self.days).most_common(5)}

        def holidays(year: int) -> int:
            dates = (dt.date(year, 1, 1) + n * ONE_DAY for n in range(365))
            return len({date for date in dates if date.weekday() in weekdays} - {*self.days})

        if not self.days[0].year < year <= min(self.known_until.year, self.settings.end.year):
            return False
        usual = max(map(holidays, range(max(self.days[0].year, year - 3), year)))
        return 2 * holidays(year) < usual and usual - holidays(year) >= _MIN_MISSING_HOLIDAYS

    def require_known(self, day: dt.date) -> None:
        if day > self.known_until:
            raise UsageError(
                f"The calendar {self.settings.calendar} ends on {self.known_until}, before {day}. "
                f"Run: {UPGRADE_COMMAND}"
            )

    def between(self, first: dt.date = dt.date.min, last: dt.date = dt.date.max) -> list[dt.date]:
        first, last = max(first, self.settings.start), min(last, self.settings.end)
        return self.days[bisect_left(self.days, first) : bisect_right(self.days, last)]

    def shift(self, day: dt.date, trading_days: int) -> dt.date:
        """Returns the date that is `trading_days` trading days after `day` (before, if negative).

        Beyond the calendar's end, the exchange's usual weekdays count as trading days, so that the
        calendar's last days still have deadlines.
        """
        self.require_known(day)
        index = bisect_left(self.days, day) + trading_days
        if index < 0:
            raise UsageError(
                f"The calendar {self.settings.calendar} begins on {self.days[0]}, and {day} needs "
                "a trading day before that. Set a later `start`."
            )
        if index < len(self.days):
            return self.days[index]
        weekdays = {known.weekday() for known in self.days[-20:]}
        later = (self.known_until + n * ONE_DAY for n in count(1))
        usual = (date for date in later if date.weekday() in weekdays)
        return next(islice(usual, index - len(self.days), None))

    def today(self, now: dt.datetime) -> dt.date:
        return now.astimezone(self.zone).date()

    def run_at(self, day: dt.date) -> dt.datetime:
        return self._moment(day, self.settings.run_at)

    def due_at(self, day: dt.date) -> dt.datetime:
        return self._moment(day, self.settings.due)

    def due_in_words(self, day: dt.date) -> str:
        return f"{self.due_at(day).astimezone(self.zone):%Y-%m-%d %H:%M %Z}"

    def runnable(self, now: dt.datetime) -> list[dt.date]:
        """Returns the trading days whose scheduled run time has been reached."""
        days = self.between(last=self.today(now))
        while days and self.run_at(days[-1]) > now:
            days.pop()
        return days

    def starting_on(self, date: dt.date) -> dt.date | None:
        """Returns the trading day whose run is scheduled to start on this date, if there is one."""
        latest = self.between(last=date)[-self.settings.run_at.trading_days - 1 :]
        return next((day for day in latest if self.today(self.run_at(day)) == date), None)

    def is_due(self, day: dt.date, now: dt.datetime) -> bool:
        return day <= self.today(now) and self.due_at(day) <= now

    def _moment(self, day: dt.date, deadline: Deadline) -> dt.datetime:
        date = self.shift(day, deadline.trading_days)
        return dt.datetime.combine(date, deadline.time, self.zone).astimezone(dt.UTC)


def month_end(date: dt.date) -> dt.date:
    return (date.replace(day=1) + 31 * ONE_DAY).replace(day=1) - ONE_DAY


def utc_now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)
