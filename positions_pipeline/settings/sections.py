"""The tables of the configuration file other than feeds: mandates, checks and monitoring."""

import datetime as dt
import math
import re
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from positions_pipeline.local_files import remembered

EVERY_OTHER = "*"
"""The wildcard in a list of portfolios. It matches every delivered portfolio that is not named."""

NO_BENCHMARK = "(none)"
"""Stands for the benchmark of a portfolio that has none."""
# Allows for thirds written as 0.333333.
_WEIGHT_TOLERANCE = 1e-5
CASH_BP = 1.0
"""How much of an account's cash its transactions may leave unexplained, unless that is set."""


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def as_list(value: Any) -> Any:
    """Wraps a single string or table in a list, so that a setting may have one value or many."""
    return [value] if isinstance(value, str | dict) else value


def _as_currency(code: str) -> str:
    if not re.fullmatch("[A-Za-z]{3}", code):
        raise ValueError(f"{code!r} is not a currency code such as USD")
    if code[:2].isupper() and code[2].islower():
        raise ValueError(f"{code!r} names hundredths. Write the whole currency, such as GBP")
    return code.upper()


Texts = Annotated[list[str], BeforeValidator(as_list)]
Currency = Annotated[str, AfterValidator(_as_currency)]


class Mandate(Section):
    """A portfolio's benchmark, reporting currency and fee between two dates, both included."""

    benchmark: str = Field(default=NO_BENCHMARK, min_length=1)
    currency: Currency | None = None
    fee_bp: float = Field(default=0, ge=0, lt=10_000)
    """The yearly management fee that is billed outside the account, in basis points."""
    first: dt.date = Field(default=dt.date.min, alias="from")
    last: dt.date = Field(default=dt.date.max, alias="to")


def _or_only(key: str) -> BeforeValidator:
    """Lets a table be written as the value of this one key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


Mandates = Annotated[list[Mandate], BeforeValidator(as_list), _or_only("benchmark")]


class Blend(Section):
    """A benchmark made of other benchmarks."""

    weights: dict[str, float]
    rebalance: Literal["daily", "monthly", "quarterly"]

    @model_validator(mode="after")
    def _weights_come_to_one(self) -> Self:
        total = sum(self.weights.values())
        if not math.isclose(total, 1, abs_tol=_WEIGHT_TOLERANCE):
            raise ValueError(f"the weights come to {total:g}. Write fractions that come to 1")
        return self

    def first_day_of_cycle(self, day: dt.date) -> dt.date:
        """Returns the calendar day at whose start the blend last had its target weights."""
        if self.rebalance == "daily":
            return day
        months = 1 if self.rebalance == "monthly" else 3
        return dt.date(day.year, day.month - (day.month - 1) % months, 1)


class Member(Section):
    """A portfolio's membership of a composite between two dates, both included."""

    portfolio: str = Field(validation_alias=AliasChoices("portfolio", "name", "id"))
    first: dt.date = Field(default=dt.date.min, alias="from")
    last: dt.date = Field(default=dt.date.max, alias="to")


class Composite(Section):
    portfolios: list[Annotated[Member, _or_only("portfolio")]] = Field(min_length=1)
    benchmark: str = Field(min_length=1)
    whole_months: bool = False
    """True if an account counts only in the months in which it is a member throughout."""

    def members_on(self, day: dt.date) -> list[str]:
        return sorted({m.portfolio for m in self.portfolios if m.first <= day <= m.last})


class CheckSettings(Section):
    # Any other key sets a limit of a built-in check. `checks.validate` rejects unknown keys.
    model_config = ConfigDict(extra="allow")

    severity: Literal["block", "warn"] | None = None
    on: Texts = []
    sql: str | None = None
    function: str | None = Field(default=None, pattern=r"^[\w.]+:[\w.]+$")

    @property
    def limits(self) -> dict[str, object]:
        return self.model_extra or {}

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        is_complete = self.on and bool(self.sql) != bool(self.function)
        if (self.on or self.sql or self.function) and not is_complete:
            raise ValueError("a check of your own needs `on`, and either `sql` or `function`")
        return self


class Channels(Section):
    page: Texts = Field(default=[], repr=False)
    ticket: Texts = Field(default=[], repr=False)

    @field_validator("page", "ticket")
    @classmethod
    def _apprise_takes_them(cls, addresses: list[str]) -> list[str]:
        for number, address in enumerate(addresses, 1):
            # Cached, because Apprise takes a second to load and would slow every command.
            if not remembered("apprise", address, partial(_is_usable, address)):
                scheme = re.match(r"[\w+]{1,20}://", address)
                raise ValueError(
                    f"address {number} ({scheme[0] if scheme else 'no scheme'}) is not one that "
                    "Apprise can use. Check its scheme and keys: https://appriseit.com/services/"
                )
        return addresses


def _is_usable(address: str) -> bool:
    import apprise

    service = apprise.Apprise.instantiate(address)
    return service is not None and bool(service.enabled)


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

    @field_validator("ping_url")
    @classmethod
    def _can_be_called(cls, url: str | None) -> str | None:
        if url and not re.match(r"https?://[^/]", url, re.I):
            raise ValueError("write an http:// or https:// URL")
        return url
