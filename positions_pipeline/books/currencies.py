"""Currency codes, and the exchange rates in force on a date."""

import datetime as dt
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from positions_pipeline.errors import Outcome
from positions_pipeline.model.schemas import NUMBER
from positions_pipeline.model.tables import derive
from positions_pipeline.settings.feeds import Feed

_HUNDREDTHS = {"GBX": "GBP", "ZAC": "ZAR", "ILA": "ILS", "USX": "USD"}
_HUNDREDTHS_OF_COUNTRY = {code[:2]: code for code in _HUNDREDTHS}
# A rate is taken to be inverted if it has moved by this much and its inverse would have moved less
# than a fifth as much. A rate very near 1 cannot be told from its inverse.
_SUSPICIOUS_MOVE, _AS_INVERSE = 0.05, 0.2


def code(written: str | None) -> str | None:
    """Returns a code in capitals. "GBp" (pence) is "GBX". An unknown minor unit stays as it is."""
    if written and re.fullmatch("[A-Z]{2}[a-z]", written):
        return _HUNDREDTHS_OF_COUNTRY.get(written[:2], written)
    return written and written.upper()


def whole(currency: str | None) -> str | None:
    """Returns the major currency of a minor unit ("GBP" for "GBX"), and any other code as it is."""
    return _HUNDREDTHS.get(currency or "", currency)


def whole_of(rows: pl.DataFrame) -> pl.Expr:
    return derive(rows, whole, "currency")


def unit(currency: str | None) -> float:
    return 0.01 if currency in _HUNDREDTHS else 1.0


def is_upside_down(rate: float, expected: float) -> bool:
    move, move_if_inverted = abs(math.log(rate / expected)), abs(math.log(rate * expected))
    return move > _SUSPICIOUS_MOVE and move_if_inverted < _AS_INVERSE * move


@dataclass
class Rates:
    """The exchange rates for one date. A missing rate is NaN, so it can never default to 1."""

    date: dt.date
    feed: Feed | None = None
    fixings: Callable[[], pl.DataFrame] = pl.DataFrame
    """Reads the FX feed's rows up to `date`. It is called only if a conversion needs a rate."""
    may_stand: Callable[[dt.date], bool] = lambda fixed_on: False
    """True if a rate of that older date may be used, because no newer one is expected."""
    used: dict[str, tuple[dt.date, float]] = field(default_factory=dict)
    """Each currency looked up so far, with its rate's date and its units per unit of the base."""
    problems: dict[str, str] = field(default_factory=dict)
    """Why each currency that was needed has no usable rate."""
    late: set[str] = field(default_factory=set)
    """The currencies in `problems` whose only problem is that the day's rate has not arrived."""

    def between(self, source: str | None, target: str | None) -> float:
        """Returns the units of `target` that one unit of `source` buys. None is the other one."""
        if source is None or target is None or whole(source) == whole(target):
            return unit(source) / unit(target)
        rate = self._per_base(str(whole(target))) / self._per_base(str(whole(source)))
        return rate * unit(source) / unit(target)

    def of(self, rows: pl.DataFrame, source: str, target: str = "account_currency") -> pl.Expr:
        """Each row's rate between the currencies in two of its columns."""
        return derive(rows, self.between, source, target, kind=NUMBER)

    def explain(self, *currencies: str | None) -> str | None:
        """Returns the reason why these currencies cannot be converted, or None if they can."""
        wanted = sorted({str(whole(currency)) for currency in currencies if currency})
        if len(wanted) > 1 and not self.feed:
            return f"converting {' and '.join(wanted)} needs rates. Add a file of them under [fx]."
        return next((self.problems[name] for name in wanted if name in self.problems), None)

    def outcome(self, *currencies: str | None) -> Outcome:
        """A run that cannot convert these currencies waits, if their rates are merely late."""
        lacking = self.problems.keys() & set(map(whole, currencies))
        return Outcome.WAITING if lacking and lacking <= self.late else Outcome.BLOCKED

    def _per_base(self, currency: str) -> float:
        if self.feed is None or currency == self.feed.base:
            return 1.0 if self.feed else math.nan
        if currency not in self.used and currency not in self.problems:
            self._look_up(currency, self.feed)
        return math.nan if currency in self.problems else self.used[currency][1]

    def _look_up(self, currency: str, feed: Feed) -> None:
        own = rows_of(self.fixings(), [currency]).to_dicts()
        # A row whose date cannot be read comes first, so that it is reported.
        own.sort(key=lambda row: row["as_of"] or dt.date.max, reverse=True)
        if problem := _problem(own, currency, self.date, feed):
            self.problems[currency] = f"{feed.name}: {problem}"
        elif (fixed_on := own[0]["as_of"]) == self.date or self.may_stand(fixed_on):
            self.used[currency] = fixed_on, _units_per_base(own[0], feed)
        else:
            self.late.add(currency)
            self.problems[currency] = (
                f"{feed.name}: the rate for {currency} on {self.date} has not come; the last is of "
                f"{fixed_on}. If its publisher has a holiday, set `calendar` under [fx]."
            )


def rows_of(fixings: pl.DataFrame, currencies: list[str]) -> pl.DataFrame:
    """Returns the rows of a rates file for these currencies and their minor units (GBP and GBX)."""
    if fixings.is_empty():
        return fixings
    written = [name for name in fixings["currency"].unique() if whole(code(name)) in currencies]
    return fixings.filter(pl.col("currency").is_in(written))


def currency_move(rows: pl.DataFrame, source: str, rates: tuple[Rates, Rates]) -> pl.Expr:
    """How the currency in `source` moved against the account's. 1.01 means that it gained 1%."""

    def move(own: str | None, target: str | None) -> float:
        return rates[1].between(own, target) / rates[0].between(own, target)

    return derive(rows, move, source, "account_currency", kind=NUMBER)


def _units_per_base(row: dict[str, Any], feed: Feed) -> float:
    size = unit(code(row["currency"])) * (row["unit"] or 1)
    return float(size / row["rate"] if feed.inverse else size * row["rate"])


def _problem(rows: list[dict[str, Any]], currency: str, date: dt.date, feed: Feed) -> str | None:
    """Says why the first of `rows`, which is the newest, cannot be used."""
    if not rows:
        said = f"{feed.source} has no rate for {currency} on or shortly before {date}."
        return f"{said} Add one, or correct the currency's code if it is unknown."
    latest = rows[0]
    place, fixed_on = f"{latest['file']}, row {latest['row']}", latest["as_of"]
    if latest["fault"] or not (latest["rate"] and fixed_on):
        return str(latest["fault"] or f"{place} has no rate or no date.")
    if latest["unit"] not in (None, 1) and not feed.inverse:
        said = f"a rate for {latest['unit']:g} {currency} is an amount of {feed.base}."
        return f"{place}: {said} Set `inverse = true`."
    if (date - fixed_on).days > feed.max_age_days:
        said = f"the last rate for {currency} is of {fixed_on}, too old for {date}."
        return f"{place}: {said} Add a newer one, or raise `max_age_days`."
    rate = _units_per_base(latest, feed)
    for other in (row for row in rows if row["rate"]):
        theirs = _units_per_base(other, feed)
        if other["as_of"] < fixed_on:
            how = _leap(rate, theirs)
            said = f"the rate for {currency}, {rate:g}, is {how} against {theirs:g}"
            return how and f"{place}: {said} on {other['as_of']}. Correct the one that is wrong."
        if not math.isclose(rate, theirs):
            return f"{place}: {currency} has two different rates for {fixed_on}. Remove one."
    return None


def _leap(rate: float, before: float) -> str | None:
    """No market turns a rate into its inverse, or moves it by a power of ten."""
    if is_upside_down(rate, before):
        return "upside down"
    tens = math.log10(rate / before)
    has_slipped = round(tens) != 0 and abs(tens - round(tens)) < math.log10(1 + _SUSPICIOUS_MOVE)
    return "in another unit" if has_slipped else None
