"""One trading day, with all that the configuration, the calendar and decisions say about it."""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property

from positions_pipeline.model.calendar import Calendar
from positions_pipeline.model.decisions import Decisions
from positions_pipeline.model.stages import DATASETS, Stage
from positions_pipeline.settings import Settings
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.section import EVERY_OTHER


@dataclass(frozen=True)
class Day:
    date: dt.date
    calendar: Calendar
    decisions: Decisions

    def __str__(self) -> str:
        return self.date.isoformat()

    @property
    def settings(self) -> Settings:
        return self.calendar.settings

    @property
    def previous(self) -> dt.date:
        return self.calendar.shift(self.date, -1)

    @cached_property
    def opening(self) -> dt.date | None:
        """The close that opens this day's period: the last trading day that was not given up."""
        if not self.settings.needs_opening:
            return None
        day = self.previous
        while self.decisions.given_up(day):
            day = self.calendar.shift(day, -1)
        return day if day >= self.settings.start else None

    @property
    def expected_stages(self) -> list[Stage]:
        if self.decisions.given_up(self.date):
            return []
        has_period = self.opening or not self.settings.needs_opening
        return [stage for stage in Stage if has_period or stage != Stage.ATTRIBUTION_INPUT]

    @cached_property
    def skipped_portfolios(self) -> set[str]:
        return {portfolio for portfolio in self.decisions.skips(self.date) if portfolio}

    def feed(self, stage: Stage) -> Feed:
        feed: Feed = getattr(self.settings, str(DATASETS[stage].feed))
        return feed

    def file_date(self, feed: Feed) -> dt.date:
        return self.calendar.shift(self.date, feed.lag)

    def benchmark_of(self, portfolio: str) -> str | None:
        return self.settings.benchmark_of(portfolio, self.date)

    def required_holders(self, feed: Feed) -> set[str]:
        """The portfolios or benchmarks that must be delivered. "*" stands for any others."""
        open_today = {
            portfolio: benchmark
            for portfolio in self.settings.portfolios.keys() - self.skipped_portfolios
            if (benchmark := self.benchmark_of(portfolio))
        }
        return set(open_today if feed.holder == "portfolio" else open_today.values())

    def optional_holders(self, feed: Feed) -> set[str]:
        """Tomorrow's new benchmarks, whose close today opens their first period."""
        if feed.holder == "portfolio" or feed.timing == "open":
            return set()
        tomorrow = Day(self.calendar.shift(self.date, 1), self.calendar, Decisions())
        return tomorrow.required_holders(feed) - self.required_holders(feed)

    def named_holders(self, feed: Feed) -> set[str]:
        """Every id that the configuration names, on any day."""
        named = self.settings.portfolios if feed.holder == "portfolio" else self.settings.benchmarks
        return set(named) - {EVERY_OTHER}
