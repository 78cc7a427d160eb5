"""The shape of the configuration file. `config` reads one; docs/configuration.md explains it."""

import datetime as dt
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.monitoring import Alerts, Monitor
from positions_pipeline.settings.section import EVERY_OTHER, Section, Texts


class Deadline(NamedTuple):
    trading_days: int
    time: dt.time


def _as_deadline(value: Any) -> Deadline:
    found = re.fullmatch(r"T(?:\+(\d{1,2}))? +(\d\d?):(\d\d)", str(value).strip())
    if not found:
        raise ValueError('write it as "T+1 06:00"')
    return Deadline(int(found[1] or 0), dt.time(int(found[2]), int(found[3])))


class Mandate(Section):
    """A portfolio's benchmark between two dates, both included."""

    benchmark: str = Field(min_length=1)
    first: dt.date = Field(default=dt.date.min, alias="from")
    last: dt.date = Field(default=dt.date.max, alias="to")


def _as_mandates(value: Any) -> Any:
    if isinstance(value, str):
        return [{"benchmark": value}]
    return [value] if isinstance(value, dict) else value


class Settings(Section):
    file: Path | None = None
    calendar: str
    start: dt.date
    end: dt.date = dt.date.max
    store: str
    facts: str = Field(repr=False)
    run_at: Annotated[Deadline, BeforeValidator(_as_deadline)] = Deadline(1, dt.time(6))
    due: Annotated[Deadline, BeforeValidator(_as_deadline)] = Deadline(1, dt.time(8))
    executor: Literal["in_process", "multiprocess", "celery"] = "in_process"

    portfolios: dict[str, Annotated[list[Mandate], BeforeValidator(_as_mandates)]] = Field(
        min_length=1
    )
    positions: Feed
    constituents: Feed
    securities: Feed | None = None
    corporate_actions: Feed | None = None
    checks: dict[str, dict[str, float | str]] = {}
    alerts: Alerts = Alerts()
    monitor: Monitor = Monitor()

    @property
    def is_demo(self) -> bool:
        return self.file is None

    @property
    def needs_opening(self) -> bool:
        return "close" in (self.positions.timing, self.constituents.timing)

    @property
    def benchmarks(self) -> set[str]:
        return {m.benchmark for mandates in self.portfolios.values() for m in mandates}

    def benchmark_of(self, portfolio: str, day: dt.date) -> str | None:
        mandates = self.portfolios.get(portfolio, self.portfolios.get(EVERY_OTHER, []))
        return next((m.benchmark for m in mandates if m.first <= day <= m.last), None)

    @model_validator(mode="after")
    def _dates_are_in_order(self) -> Self:
        if self.end < self.start:
            raise ValueError("`end` is before `start`")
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
    def _feeds_agree(self) -> Self:
        feeds = [self.positions, self.constituents, self.corporate_actions]
        currencies = {f.name: f.currency.upper() for f in feeds if f and f.currency}
        if len(set(currencies.values())) > 1:
            said = ", ".join(f"{name} is in {code}" for name, code in currencies.items())
            raise ValueError(f"the feeds differ in `currency` ({said}); nothing here converts")
        for feed, holders in (
            (self.positions, self.portfolios),
            (self.constituents, self.benchmarks),
        ):
            if feed.holder not in feed.placeholders:
                continue
            if EVERY_OTHER in holders and not feed.is_files:
                raise ValueError(f'{feed.name}: "*" can fill {{{feed.holder}}} only in a file name')
            for holder in holders:
                if holder in (".", "..") or (feed.is_files and re.search(r"[/\\]|::", holder)):
                    raise ValueError(f"{feed.name}: {holder!r} cannot be part of an address")
        return self
