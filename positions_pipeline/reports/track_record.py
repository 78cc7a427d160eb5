"""The arithmetic of a client's returns, on one unbroken run of monthly and daily returns."""

import datetime as dt
import math
import statistics
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, zip_longest
from operator import mul, truediv

import polars as pl
import pyxirr

from positions_pipeline.model.calendar import ONE_DAY, Calendar, month_end

TIME_WEIGHTED = ("gross", "net", "benchmark")
FIGURES = (*TIME_WEIGHTED, "money_weighted")
_RISK_MONTHS = 36
_DAYS_A_YEAR = 365


def with_gross_and_net(daily: pl.DataFrame) -> pl.DataFrame:
    """Turns daily totals into the rows of a track record.

    A published return is after the management fees that were booked. Gross puts those back, and net
    also takes off the fee that is billed outside the account, accrued by calendar days.
    """
    earned, opened = pl.col("portfolio_return"), pl.col("from_date") - ONE_DAY
    years = (pl.col("date") - opened).dt.total_days() / _DAYS_A_YEAR
    return daily.with_columns(
        opened=opened,
        gross=earned + (pl.col("management_fee") / pl.col("base")).fill_nan(0).fill_null(0),
        net=earned - (1 + earned) * pl.col("fee_bp") / 10_000 * years,
        benchmark="benchmark_return",
    )


@dataclass(frozen=True)
class Linked:
    """The returns of one calendar month or year."""

    start: dt.date
    opened: dt.date
    last: dt.date
    is_whole: bool
    returns: dict[str, float | None]


class TrackRecord:
    """`rows` has each return from the close `opened` to the close `date`, oldest first."""

    def __init__(self, rows: pl.DataFrame, calendar: Calendar) -> None:
        self._calendar = calendar
        # Plain lists: a firm's report makes thousands of sums that are too small to repay a query.
        self._opened: list[dt.date] = rows["opened"].to_list()
        self._dates: list[dt.date] = rows["date"].to_list()
        self._growth = {name: (rows[name] + 1).to_list() for name in TIME_WEIGHTED}
        self._amounts = [rows[n].to_list() for n in ("opening_value", "closing_value", "flow")]
        self._last_base = rows["base"][-1]
        self.inception = self._opened[0]

    def since(self, start: dt.date, months: float) -> dict[str, float | None]:
        """Returns the figures from the end of the day `start`, annualised if over 12 `months`."""
        first = bisect_right(self._dates, start)
        if first == len(self._dates) or not self.is_close_of(self._opened[first], start):
            return dict.fromkeys(FIGURES)
        figures = self._linked(slice(first, None)) | {"money_weighted": self._money_weighted(first)}
        return {name: _annualised(each, months) for name, each in figures.items()}

    def cumulative(self) -> list[tuple[dt.date, float, float | None]]:
        """Returns each close with the net return and the benchmark's, from inception."""
        ours, theirs = self._growth["net"], self._growth["benchmark"]
        levels = accumulate(ours, mul, initial=1.0)
        benchmark = () if None in theirs else accumulate(theirs, mul, initial=1.0)
        return [
            (date, level - 1, None if other is None else other - 1)
            for date, level, other in zip_longest([self.inception, *self._dates], levels, benchmark)
        ]

    def months_between(self, start: dt.date, end: dt.date) -> float:
        """Counts months, and parts of months. A month's last close is its end."""

        def place(date: dt.date) -> float:
            last = month_end(date)
            part = 1 if self.is_close_of(date, last) else date.day / last.day
            return 12 * date.year + date.month + part

        return place(end) - place(start)

    @cached_property
    def months(self) -> list[Linked]:
        return self._linked_by(lambda date: (date.replace(day=1), month_end(date)))

    @cached_property
    def years(self) -> list[Linked]:
        return self._linked_by(lambda date: (dt.date(date.year, 1, 1), dt.date(date.year, 12, 31)))

    def risk(self, until: dt.date) -> dict[str, float | None]:
        """Returns the risk figures of the gross returns of the 36 whole months up to `until`."""
        ended = [month for month in self.months if month.last <= until]
        # The month in progress does not count. Any other part of a month leaves a hole.
        months = (ended if ended and ended[-1].is_whole else ended[:-1])[-_RISK_MONTHS:]
        ours, theirs = (_all_known(months, name) for name in ("gross", "benchmark"))
        tracking_error = _deviation([a - b for a, b in zip(ours, theirs, strict=False)])
        levels, others = _levels(ours), _levels(theirs)
        our_year, their_year = (_annualised(o[-1] - 1, _RISK_MONTHS) or 0 for o in (levels, others))
        drawdown = min(map(truediv, levels, accumulate(levels, max))) - 1
        ratio = (our_year - their_year) / tracking_error if tracking_error else None
        return {
            "volatility": _deviation(ours),
            "benchmark_volatility": _deviation(theirs),
            "tracking_error": tracking_error,
            "information_ratio": ratio,
            "max_drawdown": drawdown if ours else None,
        }

    def is_close_of(self, close: dt.date, date: dt.date) -> bool:
        """True if the values of `close` still stand at the end of `date`."""
        # The months of a history may lie before the calendar's first day.
        is_known, last_open = close >= self._calendar.days[0], self._calendar.last_open
        return close == date or (is_known and last_open(close) == last_open(date))

    def _linked(self, rows: slice) -> dict[str, float | None]:
        parts = {name: growth[rows] for name, growth in self._growth.items()}
        return {name: None if None in own else math.prod(own) - 1 for name, own in parts.items()}

    def _linked_by(self, ends_of: Callable[[dt.date], tuple[dt.date, dt.date]]) -> list[Linked]:
        found, first = [], 0
        while first < len(self._dates):
            start, end = ends_of(self._dates[first])
            after = bisect_right(self._dates, end)
            opened, last = self._opened[first], self._dates[after - 1]
            is_whole = self.is_close_of(opened, start - ONE_DAY) and self.is_close_of(last, end)
            found.append(Linked(start, opened, last, is_whole, self._linked(slice(first, after))))
            first = after
        return found

    def _money_weighted(self, first: int) -> float | None:
        """Returns the internal rate of return from row `first` on, not as a yearly rate."""
        opening, closing, flows = (amounts[first:] for amounts in self._amounts)
        if None in opening or None in closing or None in flows:
            return None
        start, dates = self._opened[first], self._dates[first:]
        if not opening[0]:
            # A new account starts with its first money, which earned the whole of its first day.
            start, opening[0], flows[0] = dates[0] - ONE_DAY, flows[0], 0
        paid_in = [(start, opening[0]), (dates[-1], -closing[-1])]
        paid_in += [(date, flow) for date, flow in zip(dates, flows, strict=True) if flow]
        # A flow on the last day has had no time to earn, unless it counts from that day's start.
        if early := (self._last_base or opening[-1]) - opening[-1]:
            paid_in += [(dates[-1] - ONE_DAY, early), (dates[-1], -early)]
        # A member that joins or leaves a composite brings or takes its value between two days.
        between = zip(dates, closing, opening[1:], strict=False)
        paid_in += [(date, after - before) for date, before, after in between if after != before]
        # A few days' return would be beyond reach as a yearly rate, so stretch them to a year.
        days = (dates[-1] - start).days
        stretch = math.ceil(_DAYS_A_YEAR / days)
        stretched = [(start + stretch * (date - start), amount) for date, amount in paid_in]
        rate = pyxirr.xirr(stretched, silent=True)
        return None if rate is None else math.pow(1 + rate, stretch * days / _DAYS_A_YEAR) - 1


def _all_known(months: Sequence[Linked], name: str) -> list[float]:
    returns = [month.returns[name] for month in months if month.is_whole]
    known = [each for each in returns if each is not None]
    return known if len(known) == _RISK_MONTHS else []


def _levels(returns: Sequence[float]) -> list[float]:
    return list(accumulate((1 + each for each in returns), mul, initial=1.0))


def _annualised(earned: float | None, months: float) -> float | None:
    if earned is None or months <= 12:
        return earned
    return math.pow(1 + earned, 12 / months) - 1 if earned >= -1 else None


def _deviation(monthly: Sequence[float]) -> float | None:
    return statistics.stdev(monthly) * math.sqrt(12) if monthly else None
