"""The shape of the configuration file. `config` reads one; docs/configuration.md explains it."""

import codecs
import datetime as dt
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

IDENTIFIERS = ("security_id", "isin", "cusip", "sedol", "ticker")
DESCRIPTIONS = (*IDENTIFIERS, "exchange", "name", "sector", "asset_class")
AMOUNTS = ("quantity", "price", "market_value", "weight", "return")
COLUMNS = {
    "positions": ("as_of", "portfolio_id", *DESCRIPTIONS, *AMOUNTS, "long_short"),
    "constituents": ("as_of", "benchmark_id", *DESCRIPTIONS, *AMOUNTS, "long_short"),
    "securities": DESCRIPTIONS,
    "corporate_actions": ("ex_date", *DESCRIPTIONS, "split", "dividend"),
}
EVERY_OTHER = "*"
PLACEHOLDER = re.compile(r"\{(\w+)(?::([^{}]*))?\}")
GIB = 2**30


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Texts = Annotated[list[str], BeforeValidator(_as_list)]
Unit = Literal["fraction", "percent"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Deadline(NamedTuple):
    trading_days: int
    time: dt.time


def _as_deadline(value: Any) -> Deadline:
    found = re.fullmatch(r"T(?:\+(\d{1,2}))? +(\d\d?):(\d\d)", str(value).strip())
    if not found:
        raise ValueError('write it as "T+1 06:00"')
    return Deadline(int(found[1] or 0), dt.time(int(found[2]), int(found[3])))


class Feed(Section):
    name: str
    source: str
    query: str | None = None
    preset: str | None = None
    lag: Annotated[int, Field(ge=0, le=30)] = 0
    timing: Literal["close", "open"] = "close"
    currency: str | None = None
    may_be_empty: bool = False

    columns: dict[str, Texts] = {}
    preset_columns: dict[str, Texts] = {}
    keep: dict[str, Texts] = {}
    drop: dict[str, Texts] = {}
    weight_unit: Unit = "fraction"
    return_unit: Unit = "fraction"
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    sheet: str | None = None
    records: str | None = None
    as_of_label: Texts = []

    retries: Annotated[int, Field(ge=0, le=20)] = 3
    backoff_seconds: NonNegativeFloat = 2
    max_wait_seconds: NonNegativeFloat = 60
    timeout_seconds: PositiveFloat = 120
    requests_per_minute: PositiveFloat | None = None
    headers: dict[str, str] = Field(default={}, repr=False)
    next_page: str | None = None
    page_parameter: str | None = None

    max_bytes: PositiveInt = 4 * GIB
    max_unpacked_bytes: PositiveInt = 4 * GIB
    max_pages: PositiveInt = 10_000

    @property
    def book(self) -> str:
        """What this feed's rows belong to: the one word for both is "book"."""
        return "portfolio" if self.name == "positions" else "benchmark"

    @property
    def book_column(self) -> str:
        return f"{self.book}_id"

    @property
    def holds_books(self) -> bool:
        return self.book_column in COLUMNS[self.name]

    @property
    def placeholders(self) -> set[str]:
        names = {found[1] for found in PLACEHOLDER.finditer(f"{self.source} {self.query or ''}")}
        return names | set(re.findall(r"(?<![:\w]):(date|portfolio|benchmark)\b", self.query or ""))

    @property
    def is_dated(self) -> bool:
        """Whether the source can be asked for a given day, and not just for its latest."""
        return "date" in self.placeholders or self.source.startswith("demo://")

    @property
    def is_http(self) -> bool:
        return self.source.lower().startswith(("http://", "https://"))

    @property
    def is_files(self) -> bool:
        return not (self.is_http or self.query or self.source.startswith("demo://"))

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; try cp1252 or utf-16") from None

    @model_validator(mode="after")
    def _names_are_ours(self) -> Self:
        ours = COLUMNS[self.name]
        texts = [column for column in ours if column in (*DESCRIPTIONS, self.book_column)]
        for key, allowed in (("columns", ours), ("keep", texts), ("drop", texts)):
            for column in getattr(self, key):
                if column not in allowed:
                    raise ValueError(f"{key}.{column} is not one of {', '.join(allowed)}")
        known = {"date", self.book} if self.holds_books else {"date"}
        for name in sorted(self.placeholders - known):
            raise ValueError(f"{{{name}}} cannot be filled in; use {' or '.join(sorted(known))}")
        if not self.query and re.match(r"(postgres|sqlite|mysql|mssql|oracle)\S*://", self.source):
            raise ValueError("a database source needs a `query`")
        return self


class Mandate(Section):
    """A portfolio's benchmark between two dates, both included."""

    benchmark: str = Field(min_length=1)
    first: dt.date = Field(default=dt.date.min, alias="from")
    last: dt.date = Field(default=dt.date.max, alias="to")


def _as_mandates(value: Any) -> Any:
    if isinstance(value, str):
        return [{"benchmark": value}]
    return [value] if isinstance(value, dict) else value


class Channels(Section):
    page: Texts = Field(default=[], repr=False)
    ticket: Texts = Field(default=[], repr=False)


class Alerts(Section):
    engineering: Channels = Channels()
    data: Channels = Channels()


class Monitor(Section):
    tick_seconds: PositiveInt = 30
    watch_from: dt.date = dt.date.min
    catch_up_days: NonNegativeInt = 30
    correction_days: NonNegativeInt = 10
    max_launches: PositiveInt = 24
    heartbeat_minutes: PositiveFloat = 10
    queued_minutes: PositiveFloat = 30
    hung_minutes: PositiveFloat = 60
    ping_url: str | None = Field(default=None, repr=False)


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
        for feed, books in (
            (self.positions, self.portfolios),
            (self.constituents, self.benchmarks),
        ):
            if feed.book not in feed.placeholders:
                continue
            if EVERY_OTHER in books and not feed.is_files:
                raise ValueError(f'{feed.name}: "*" can fill {{{feed.book}}} only in a file name')
            for book in books:
                if book in (".", "..") or (feed.is_files and re.search(r"[/\\]|::", book)):
                    raise ValueError(f"{feed.name}: {book!r} cannot be part of an address")
        return self
