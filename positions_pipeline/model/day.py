"""One trading day as the settings, the calendar and users' decisions define it."""

import datetime as dt
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from positions_pipeline.model.calendar import ONE_DAY, Calendar
from positions_pipeline.model.decisions import Decisions
from positions_pipeline.model.stages import Stage, stages_of
from positions_pipeline.settings import Settings
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import KINDS, Kind
from positions_pipeline.settings.sections import EVERY_OTHER


@dataclass(frozen=True)
class Day:
    date: dt.date
    calendar: Calendar
    decisions: Decisions

    def __str__(self) -> str:
        return self.date.isoformat()

    def on(self, date: dt.date) -> "Day":
        return replace(self, date=date)

    @property
    def settings(self) -> Settings:
        return self.calendar.settings

    @property
    def previous(self) -> dt.date:
        return self.calendar.shift(self.date, -1)

    @property
    def following(self) -> dt.date:
        return self.calendar.shift(self.date, 1)

    @cached_property
    def opening(self) -> dt.date | None:
        """The previous close: the last earlier trading day that was not skipped.

        None on the pipeline's first day, and if every feed gives start-of-day weights.
        """
        if not self.settings.needs_opening:
            return None
        day = self.previous
        while self.decisions.skip_of(day):
            day = self.calendar.shift(day, -1)
        return day if day >= self.settings.start else None

    @property
    def last_close(self) -> dt.date:
        """The close from which this day's returns are measured, even if it needs no `opening`."""
        return self.opening or self.previous

    @property
    def span(self) -> tuple[object, ...]:
        """The `positions run` arguments that cover this day and, if needed, its previous close."""
        return (self.opening, "--to", self.date) if self.opening else (self.date,)

    @property
    def from_date(self) -> dt.date:
        return self.last_close + ONE_DAY

    @property
    def has_period(self) -> bool:
        return bool(self.opening) or not self.settings.needs_opening

    @property
    def expected_stages(self) -> list[Stage]:
        if self.decisions.skip_of(self.date):
            return []
        stages = stages_of(self.settings)
        return [stage for stage in stages if self.has_period or not stage.declared.covers_a_period]

    @cached_property
    def skipped_portfolios(self) -> set[str]:
        return {portfolio for portfolio in self.decisions.skips(self.date) if portfolio}

    def file_date(self, feed: Feed) -> dt.date:
        """Returns the date that the feed's file for this trading day bears, allowing for `lag`."""
        calendar = self.calendar if self.is_holiday_of(feed) else self.calendar.of(feed)
        return calendar.shift(self.date, feed.lag)

    def last_open(self, feed: Feed) -> dt.date:
        """The last date, up to this day, on which the feed's own market was open."""
        return self.calendar.of(feed).last_open(self.date)

    def is_holiday_of(self, feed: Feed) -> bool:
        return bool(feed.calendar) and self.last_open(feed) != self.date

    def dates_in(self, feed: Feed) -> list[dt.date]:
        """Returns the dates that the feed's rows for this trading day may bear, oldest first."""
        first, last = self.on(self.last_open(feed)).file_date(feed), self.file_date(feed)
        return [first + n * ONE_DAY for n in range((last - first).days)] + [last]

    @property
    def ends_a_month(self) -> bool:
        return self.following.month != self.date.month

    @property
    def earlier_in_the_month(self) -> list["Day"]:
        """The earlier trading days of this month for which returns are expected."""
        days = map(self.on, self.calendar.between(self.date.replace(day=1), self.previous))
        return [day for day in days if Stage.ATTRIBUTION_INPUT in day.expected_stages]

    @property
    def is_locked(self) -> bool:
        return self.date <= self.decisions.locked_through

    @property
    def spanned(self) -> list["Day"]:
        """The skipped trading days between the previous close and this day."""
        return [*map(self.on, self.calendar.between(self.from_date, self.previous))]

    def has_transactions(self, portfolio: str) -> bool:
        feeds = self.settings.feeds_for(Kind.TRANSACTIONS, portfolio)
        return any(feed.start <= self.date for feed in feeds)

    def may_lack(self, feed: Feed) -> bool:
        """True for the firm's own entries: a transactions feed that is no account's first."""
        if feed.kind != Kind.TRANSACTIONS:
            return False
        accounts = {*self.settings.portfolios, *self.named_entities(feed)}
        return all(self.settings.feeds_for(feed.kind, each)[:1] != [feed] for each in accounts)

    def is_last_of(self, portfolio: str) -> bool:
        """True if this is the portfolio's last trading day and it has a transactions feed."""
        is_open_next = self.on(self.following).benchmark_of(portfolio)
        return self.has_transactions(portfolio) and not is_open_next

    def benchmark_of(self, portfolio: str) -> str | None:
        return self.settings.benchmark_of(portfolio, self.date)

    def currency_of(self, portfolio: str) -> str | None:
        return self.settings.currency_of(portfolio, self.date)

    @cached_property
    def portfolios(self) -> set[str]:
        """The configured portfolios that are open and not skipped. "*" may be among them."""
        named = self._named(Kind.POSITIONS) - self.skipped_portfolios
        return {portfolio for portfolio in named if self.benchmark_of(portfolio)}

    @cached_property
    def benchmarks(self) -> set[str]:
        """The benchmarks that feeds must deliver for this day's portfolios and composites."""
        used = {*map(self.benchmark_of, self.portfolios), *dict(self.composite_benchmarks)}
        return {part for name in used if name for part in self.settings.parts_of(name)}

    @cached_property
    def composite_benchmarks(self) -> set[tuple[str, str | None]]:
        """Each composite's benchmark, with the currency that its members report in."""
        return {
            (composite.benchmark, self.currency_of(member))
            for composite in self.settings.composites.values()
            for member in composite.members_on(self.date)
            if self.benchmark_of(member)
        }

    @cached_property
    def coming_benchmarks(self) -> set[str]:
        """The benchmarks that are first used on the next trading day, which needs this close."""
        if not self.settings.is_closing(Kind.CONSTITUENTS):
            return set()
        return Day(self.following, self.calendar, Decisions()).benchmarks - self.benchmarks

    def entities(self, kind: Kind) -> set[str]:
        return self.portfolios if KINDS[kind].owner == "portfolio" else self.benchmarks

    def required_entities(self, feed: Feed) -> set[str]:
        """Returns the portfolios or benchmarks that must come from this feed on this day."""
        settings = self.settings
        is_only_open_feed = settings.open_feeds(feed.kind) == [feed]
        unlisted = {h for h in self.entities(feed.kind) if not settings.feeds_listing(feed.kind, h)}
        listed = self.entities(feed.kind).intersection(feed.listed_entities or ()) - {EVERY_OTHER}
        return listed | unlisted if is_only_open_feed else listed

    def optional_entities(self, feed: Feed) -> set[str]:
        """Returns the accounts that are requested from the feed, and that it may lack."""
        wanted = self.entities(feed.kind)
        if feed.kind == Kind.CONSTITUENTS:
            wanted = wanted | self.coming_benchmarks
        offered = {h for h in wanted if feed in self.settings.feeds_for(feed.kind, h)}
        # If bad portfolios are held back, every portfolio or benchmark is optional here: the
        # `all_present` check reports the absent ones, and the others continue.
        return offered if self.settings.withholds else offered - self.required_entities(feed)

    def named_entities(self, feed: Feed) -> set[str]:
        """Returns each portfolio or benchmark that the configuration names, on any day."""
        return self._named(feed.kind) - {EVERY_OTHER}

    def measured_against(self, benchmarks: Collection[str], among: Iterable[str]) -> set[str]:
        """Returns the portfolios that have one of these benchmarks, alone or in a blend."""
        own = {portfolio: self.benchmark_of(portfolio) or "" for portfolio in among}
        return {
            p for p, name in own.items() if {name, *self.settings.parts_of(name)} & {*benchmarks}
        }

    def _named(self, kind: Kind) -> set[str]:
        settings = self.settings
        named = settings.portfolios if KINDS[kind].owner == "portfolio" else settings.benchmarks
        return set(named).union(*(feed.listed_entities or () for feed in settings.feeds_of(kind)))
