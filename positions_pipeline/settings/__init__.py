"""The schema of the configuration file. `config` loads it; docs/configuration.md explains it."""

import datetime as dt
import re
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, cast

from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.settings.sections import (
    EVERY_OTHER,
    NO_BENCHMARK,
    Alerts,
    Blend,
    CheckSettings,
    Composite,
    Currency,
    Mandate,
    Mandates,
    Monitor,
    Section,
)


class Deadline(NamedTuple):
    trading_days: int
    time: dt.time


def _as_deadline(value: Any) -> Deadline:
    found = re.fullmatch(r"T(?:\+(\d{1,2}))? +(\d\d?):(\d\d)", str(value).strip())
    if not found:
        raise ValueError('write it as "T+1 06:00"')
    return Deadline(int(found[1] or 0), dt.time(int(found[2]), int(found[3])))


class Settings(Section):
    file: Path | None = None
    calendar: str
    holidays: list[dt.date] = []
    extra_days: list[dt.date] = []
    start: dt.date
    end: dt.date = dt.date.max
    store: str
    is_store_named: bool = True
    """False if `store` is the default, which is beside the configuration file."""
    facts: str = Field(repr=False)
    run_at: Annotated[Deadline, BeforeValidator(_as_deadline)] = Deadline(1, dt.time(6))
    due: Annotated[Deadline, BeforeValidator(_as_deadline)] = Deadline(1, dt.time(8))
    executor: Literal["in_process", "multiprocess", "celery"] = "in_process"

    portfolios: dict[str, Mandates] = Field(min_length=1)
    blends: dict[str, Blend] = {}
    composites: dict[str, Composite] = {}
    currency: Currency | None = None
    portfolio_prices: Literal["benchmark", "own"] = "own"
    flows_at: Literal["mixed", "start", "end"] = "mixed"
    max_doubt_bp: NonNegativeFloat = 10
    on_bad_portfolio: Literal["block", "withhold"] = "block"

    positions: list[Feed] = Field(min_length=1)
    constituents: list[Feed] = []
    transactions: list[Feed] = []
    securities: list[Feed] = []
    corporate_actions: list[Feed] = []
    fx: list[Feed] = Field(default=[], max_length=1)
    prices: list[Feed] = []
    official: list[Feed] = []
    history: list[Feed] = []
    overrides: list[Feed] = []

    checks: dict[str, CheckSettings] = {}
    alerts: Alerts = Alerts()
    monitor: Monitor = Monitor()

    @property
    def is_demo(self) -> bool:
        return self.file is None

    @property
    def withholds(self) -> bool:
        return self.on_bad_portfolio == "withhold"

    @property
    def feeds(self) -> list[Feed]:
        return [feed for kind in Kind for feed in self.feeds_of(kind)]

    def feeds_of(self, kind: Kind) -> list[Feed]:
        return cast(list[Feed], getattr(self, kind))

    def is_closing(self, kind: Kind) -> bool:
        return (self.feeds_of(kind) or self.positions)[0].timing == "close"

    @property
    def needs_opening(self) -> bool:
        return self.is_closing(Kind.POSITIONS) or self.is_closing(Kind.CONSTITUENTS)

    @cached_property
    def benchmarks(self) -> set[str]:
        """The benchmarks that feeds must deliver on any day, with blends split into their parts."""
        named = {mandate.benchmark for own in self.portfolios.values() for mandate in own}
        named |= {composite.benchmark for composite in self.composites.values()}
        return {part for benchmark in named for part in self.parts_of(benchmark)}

    def parts_of(self, benchmark: str) -> list[str]:
        if benchmark == NO_BENCHMARK:
            return []
        return list(self.blends[benchmark].weights) if benchmark in self.blends else [benchmark]

    def limit(self, check: str, key: str, usual: float) -> float:
        """Returns a number that is set under `[checks.NAME]`, or else the usual one."""
        own = self.checks[check].limits.get(key) if check in self.checks else None
        return own if isinstance(own, int | float) else usual

    def mandate(self, portfolio: str, day: dt.date) -> Mandate | None:
        mandates = self.portfolios.get(portfolio) or self.portfolios.get(EVERY_OTHER, [])
        return next((mandate for mandate in mandates if mandate.first <= day <= mandate.last), None)

    def benchmark_of(self, portfolio: str, day: dt.date) -> str | None:
        mandate = self.mandate(portfolio, day)
        return mandate.benchmark if mandate else None

    def currency_of(self, portfolio: str, day: dt.date) -> str | None:
        """Returns the portfolio's reporting currency, or None if no currency is configured."""
        mandate = self.mandate(portfolio, day)
        return (mandate.currency if mandate else None) or self.firm_currency

    @cached_property
    def firm_currency(self) -> str | None:
        feeds = (*self.positions, *self.constituents)
        stated = [self.currency, *(feed.currency for feed in feeds), *(fx.base for fx in self.fx)]
        return next(filter(None, stated), None)

    def feeds_listing(self, kind: Kind, entity: str) -> list[Feed]:
        """Returns the feeds that list this account by name. They alone must deliver it."""
        return self._listing_feeds.get((kind, entity), [])

    def open_feeds(self, kind: Kind) -> list[Feed]:
        """Returns the feeds that may deliver any account: they have no list, or "*" is in it."""
        lists = ((feed, feed.listed_entities) for feed in self.feeds_of(kind))
        return [feed for feed, listed in lists if listed is None or EVERY_OTHER in listed]

    def feeds_for(self, kind: Kind, entity: str) -> list[Feed]:
        return self.feeds_listing(kind, entity) or self.open_feeds(kind)

    def has_settled_cash(self, portfolio: str) -> bool:
        return any(f.cash_basis == "settled" for f in self.feeds_for(Kind.POSITIONS, portfolio))

    @cached_property
    def _listing_feeds(self) -> dict[tuple[Kind, str], list[Feed]]:
        listing: dict[tuple[Kind, str], list[Feed]] = {}
        for feed in self.feeds:
            for entity in set(feed.listed_entities or ()) - {EVERY_OTHER}:
                listing.setdefault((feed.kind, entity), []).append(feed)
        return listing

    @model_validator(mode="after")
    def _dates_are_in_order(self) -> Self:
        if self.end < self.start:
            raise ValueError("`end` is before `start`")
        for day in set(self.holidays) & set(self.extra_days):
            raise ValueError(f"{day} is in both `holidays` and `extra_days`")
        if self.due < self.run_at:
            raise ValueError("`due` is before `run_at`")
        for portfolio, mandates in self.portfolios.items():
            spans = sorted((mandate.first, mandate.last) for mandate in mandates)
            ends = [dt.date.min, *(last for _, last in spans)]
            for number, (first, last) in enumerate(spans):
                if last < first or (number and first <= ends[number]):
                    raise ValueError(f"portfolios.{portfolio}: the dates overlap or run backwards")
        return self

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        for name, blend in self.blends.items():
            for part in blend.weights.keys() & self.blends.keys():
                raise ValueError(f"blends.{name}: {part} is a blend itself. List its parts instead")
        for name, composite in self.composites.items():
            if name in self.portfolios:
                raise ValueError(f"composites.{name}: a portfolio has this name. Choose another")
            for each in composite.portfolios:
                if not self.portfolios.keys() & {each.portfolio, EVERY_OTHER}:
                    raise ValueError(f"composites.{name}: [portfolios] lacks {each.portfolio}")
                if each.last < each.first:
                    raise ValueError(f"composites.{name}: {each.portfolio} leaves before it joins")
        known = [*self.portfolios, *self.benchmarks, *self.blends]
        for feed in (each for each in self.official if each.id and EVERY_OTHER not in known):
            # Feeds vary a name's case and punctuation.
            own, *others = (re.sub(r"[\W_]", "", n.casefold()) for n in (feed.id or "", *known))
            if own not in others:
                raise ValueError(f"{feed.name}.id: {feed.id!r} is not one of {', '.join(known)}")
        return self

    @model_validator(mode="after")
    def _feeds_agree(self) -> Self:
        for name, count in Counter(feed.name.casefold() for feed in self.feeds).items():
            if count > 1:
                raise ValueError(f"two feeds are named {name!r}. Give each its own `name`")
        for kind in (Kind.POSITIONS, Kind.CONSTITUENTS):
            if len({feed.timing for feed in self.feeds_of(kind)}) > 1:
                raise ValueError(f"the {kind} feeds differ in `timing`, and must not")
        if self.transactions and not self.is_closing(Kind.POSITIONS):
            raise ValueError('[transactions] needs closing holdings, and they have timing = "open"')
        feeds = (*self.positions, *self.constituents, *self.corporate_actions)
        currencies = {feed.name: feed.currency for feed in feeds if feed.currency}
        is_one_pair = len(self.positions) == len(self.constituents) == 1
        if is_one_pair and len(set(currencies.values())) > 1 and not self.fx:
            said = ", ".join(f"{name} is in {code}" for name, code in currencies.items())
            raise ValueError(f"the feeds differ in `currency` ({said}). Add rates under [fx]")
        return self

    @model_validator(mode="after")
    def _every_entity_has_a_feed(self) -> Self:
        for kind in (Kind.POSITIONS, Kind.CONSTITUENTS, Kind.TRANSACTIONS):
            entities = self.benchmarks if kind == Kind.CONSTITUENTS else set(self.portfolios)
            for entity in sorted(entities):
                feeds = self.feeds_for(kind, entity)
                if not feeds and entity != EVERY_OTHER and kind != Kind.TRANSACTIONS:
                    raise ValueError(f"no {kind} feed delivers {entity}. List it under one of them")
                for feed in feeds:
                    _require_usable_in_address(entity, feed)
            for feed in self.feeds_of(kind):
                for entity in set(feed.listed_entities or ()) - entities - {EVERY_OTHER}:
                    if EVERY_OTHER not in entities:
                        raise ValueError(f"{feed.name} lists {entity}, which [portfolios] lacks")
                    _require_usable_in_address(entity, feed)
        return self


def _require_usable_in_address(entity: str, feed: Feed) -> None:
    if feed.entity not in feed.placeholders:
        return
    if entity == EVERY_OTHER and not feed.is_files:
        raise ValueError(f'{feed.name}: "*" can fill {{{feed.entity}}} only in a file name')
    if entity in (".", "..") or (feed.is_files and re.search(r"[/\\]|::", entity)):
        raise ValueError(f"{feed.name}: {entity!r} cannot be part of an address")
