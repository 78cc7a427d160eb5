"""Currency codes, and the exchange rates in force on a date."""

import datetime as dt
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from positions_pipeline.settings.feeds import Feed

_HUNDREDTHS = {"GBX": "GBP", "ZAC": "ZAR", "ILA": "ILS"}
# A rate counts as upside down if it has moved this much, and its inverse would have moved less
# than a fifth as much. Nearer to parity than that, the two cannot be told apart.
_SUSPICIOUS_MOVE, _AS_INVERSE = 0.05, 0.2


def code(written: str | None) -> str | None:
    """The code in capitals. GBp, which is pence, becomes GBX."""
    return "GBX" if written == "GBp" else written and written.upper()


def whole(currency: str | None) -> str | None:
    """Pounds for pence, and so on. Any other currency is itself."""
    return _HUNDREDTHS.get(currency or "", currency)


def unit(currency: str | None) -> float:
    """One unit of this currency, in its whole currency."""
    return 0.01 if currency in _HUNDREDTHS else 1.0


@dataclass
class Rates:
    """Answers NaN for a rate that it lacks, so that nothing is ever converted at 1 by default."""

    date: dt.date
    feed: Feed | None = None
    fixings: Callable[[], pl.DataFrame] | None = None
    """Reads the feed's rows for the days up to `date`. A day in one currency never asks."""
    used: dict[str, tuple[dt.date, float]] = field(default_factory=dict)
    """Each rate that was asked for and found, with its own date."""
    problems: dict[str, str] = field(default_factory=dict)
    """Each rate that was asked for and cannot be used, with the reason."""

    def between(self, source: str | None, target: str | None) -> float:
        """Units of `target` for one of `source`. Where either is unknown, they count as one."""
        if source is None or target is None:
            return unit(source) / unit(target)
        whole_source, whole_target = str(whole(source)), str(whole(target))
        if whole_source == whole_target:
            return unit(source) / unit(target)
        rate = self._per_base(whole_target) / self._per_base(whole_source)
        return rate * unit(source) / unit(target)

    def explain(self, *currencies: str | None) -> str | None:
        """Why these currencies cannot be converted into each other, if they cannot."""
        wanted = sorted({str(whole(currency)) for currency in currencies if currency})
        if len(wanted) > 1 and not self.feed:
            return f"converting {' and '.join(wanted)} needs rates. Add a file of them under [fx]."
        return next((self.problems[name] for name in wanted if name in self.problems), None)

    def _per_base(self, currency: str) -> float:
        if self.feed is None or self.fixings is None:
            return math.nan
        if currency == self.feed.base:
            return 1.0
        if currency not in self.used and currency not in self.problems:
            own = self.fixings()
            if len(own):
                is_own = pl.col("currency").cast(pl.String).str.to_uppercase() == currency
                # A row whose date cannot be read comes first, so that it is reported.
                own = own.filter(is_own).sort("as_of", descending=True)
            if problem := _problem(own, currency, self.date, self.feed):
                self.problems[currency] = problem
            else:
                self.used[currency] = own.select("as_of", "rate").row(0)
        if currency in self.problems:
            return math.nan
        rate = self.used[currency][1]
        return 1 / rate if self.feed.inverse else rate


def currency_move(opening: Rates, closing: Rates, source: str | None, target: str | None) -> float:
    """What one unit of `source` is worth in `target` at the close, over that at the opening."""
    return closing.between(source, target) / opening.between(source, target)


def _problem(newest_first: pl.DataFrame, currency: str, date: dt.date, feed: Feed) -> str | None:
    if newest_first.is_empty():
        return (
            f"{feed.name}: {feed.source} has no rate for {currency} on or shortly before {date}. "
            "Add one, or mend the currency's code if it is unknown."
        )
    latest = newest_first.row(0, named=True)
    place = f"{feed.name}: {latest['file']}, row {latest['row']}"
    if latest["fault"] or None in (latest["rate"], latest["as_of"]):
        return (
            f"{feed.name}: {latest['fault']}"
            if latest["fault"]
            else f"{place} has no rate or no date."
        )
    if (date - latest["as_of"]).days > feed.max_age_days:
        return (
            f"{place}: the last rate for {currency} is of {latest['as_of']}, too old for {date}. "
            "Add a newer one, or raise `max_age_days`."
        )
    if newest_first.filter(as_of=latest["as_of"])["rate"].n_unique() > 1:
        return f"{place}: {currency} has two different rates for {latest['as_of']}. Remove one."
    earlier = newest_first.filter(pl.col("as_of") < latest["as_of"]).drop_nulls("rate")
    if len(earlier) and _is_upside_down(latest["rate"], earlier["rate"][0]):
        return (
            f"{place}: the rate for {currency}, {latest['rate']:g}, is upside down against "
            f"{earlier['rate'][0]:g} on {earlier['as_of'][0]}. Mend the one that is wrong."
        )
    return None


def _is_upside_down(rate: float, before: float) -> bool:
    move, move_if_inverted = abs(math.log(rate / before)), abs(math.log(rate * before))
    return move > _SUSPICIOUS_MOVE and move_if_inverted < _AS_INVERSE * move
