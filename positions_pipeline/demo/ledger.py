"""The accounts of a made-up firm: its shares, cash and net asset values at each close.

This module uses no weights or security returns, so the official figures that it produces are an
independent test of the pipeline's returns.
"""

import datetime as dt
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from positions_pipeline.demo.market import IN_BENCHMARK, SECTORS, closing_prices, made_up_market

BENCHMARK = "WORLD200"
REPORTING_CURRENCY = dict.fromkeys(("BALANCED", "GROWTH", "INCOME", "GLOBAL"), "USD")
REPORTING_CURRENCY["PENSION"] = "EUR"
SPIN_OFF_HOLDER, BOND_HOLDER = "GLOBAL", "BALANCED"

# A security is identified by its index in the made-up market. The spin-off's parent and child are
# outside the benchmark.
_MEMBERS, _PARENT, _CHILD = range(200), IN_BENCHMARK, IN_BENCHMARK + 1
_SPUN_OFF_SHARE, _SPIN_OFF_RATIO = 0.2, 0.5
_POSITION_DOLLARS, _DIVIDEND_YIELD = 1e6, 0.006
# If transactions are not supplied, fees and trades away from the closing price leave a gap of a few
# basis points from the official return.
_DAILY_FEE, _TRADE_SLIPPAGE = 0.006 / 252, 0.01


@dataclass(frozen=True)
class Security:
    ticker: str
    name: str
    sector: str
    currency: str


@dataclass(frozen=True)
class Bond:
    """A bond that is quoted clean, per 100 of face, and pays no coupon during the demo."""

    last_coupon: dt.date
    face: int = 6_000_000
    coupon: float = 4.5

    @property
    def maturity(self) -> dt.date:
        return self.last_coupon.replace(year=self.last_coupon.year + 5)

    def price(self, day: dt.date) -> float:
        return round(98.5 + math.sin(day.toordinal() / 9), 3)

    def worth(self, day: dt.date) -> float:
        """Its clean value, and the interest since its last coupon on months of 30 days."""
        last = self.last_coupon
        days = 360 * (day.year - last.year) + 30 * (day.month - last.month) + day.day - last.day
        return self.face * (self.price(day) + self.coupon * days / 360) / 100


@dataclass(frozen=True)
class Action:
    ex_date: dt.date
    security: int
    split: int | None = None
    dividend: float | None = None
    receives: int | None = None
    ratio: float | None = None


@dataclass(frozen=True)
class Transaction:
    portfolio: str
    type: str
    dollars: float
    """The cash amount in dollars: positive if the portfolio receives it, negative if it pays."""
    security: int | None = None
    shares: int | None = None

    @property
    def is_a_trade(self) -> bool:
        return self.shares is not None


@dataclass(frozen=True)
class Close:
    date: dt.date
    dollars_per_euro: float
    prices: Mapping[int, float]
    """Each security's closing price in its own currency, keyed by security number."""
    shares: Mapping[str, Mapping[int, int]]
    """The shares held, keyed by portfolio or benchmark and then by security number."""
    cash: Mapping[str, float]
    """The cash balance of each portfolio or benchmark, in dollars."""
    bond: Bond
    transactions: Sequence[Transaction] = ()

    def in_dollars(self, number: int, amount: float) -> float:
        return amount * (self.dollars_per_euro if security(number).currency == "EUR" else 1)

    def worth(self, entity: str) -> float:
        """Returns the total value of a portfolio or benchmark, in its reporting currency."""
        held = self.shares[entity].items()
        dollars = self.cash[entity] + sum(self.in_dollars(n, q * self.prices[n]) for n, q in held)
        dollars += self.bond.worth(self.date) if entity == BOND_HOLDER else 0
        return dollars / (self.dollars_per_euro if REPORTING_CURRENCY.get(entity) == "EUR" else 1)


@dataclass(frozen=True)
class Ledger:
    closes: Sequence[Close]
    actions: Sequence[Action]
    levels: Mapping[tuple[dt.date, str], float]
    """Each portfolio's net asset value per share and the benchmark's total-return index, by day."""


@cache
def security(number: int) -> Security:
    market, currency = made_up_market(), "EUR" if number % 4 == 3 else "USD"
    sector = SECTORS[market.sectors[number]]
    return Security(market.tickers[number], market.names[number], sector, currency)


def keep_books(days: Sequence[dt.date], spin_off_day: dt.date) -> Ledger:
    actions = _actions(days, spin_off_day)
    closes = [_first_close(days[0], actions)]
    levels = {(days[0], entity): 100.0 for entity in closes[0].shares}
    for day in days[1:]:
        before, after = closes[-1], _next_close(closes[-1], day, actions)
        for entity in after.shares:
            growth = after.worth(entity) / before.worth(entity)
            levels[day, entity] = levels[before.date, entity] * growth
        # An index reinvests its dividends, and so keeps no cash overnight.
        closes.append(replace(after, cash={**after.cash, BENCHMARK: 0.0}))
    return Ledger(closes, actions, levels)


def _actions(days: Sequence[dt.date], spin_off_day: dt.date) -> list[Action]:
    prices = closing_prices(days[0])
    dividends = [
        Action(day, number, dividend=round(_DIVIDEND_YIELD * float(prices[number]), 2))
        for first, day in enumerate(days[1:], 1)
        for number in _MEMBERS[first::50]
    ]
    split = Action(days[2], _MEMBERS[0], split=2)
    spin_off = Action(spin_off_day, _PARENT, receives=_CHILD, ratio=_SPIN_OFF_RATIO)
    return [*dividends, split, spin_off]


def _prices(day: dt.date, actions: Sequence[Action]) -> dict[int, float]:
    prices = closing_prices(day)
    for action in (action for action in actions if action.ex_date <= day):
        if action.split:
            prices[action.security] /= action.split
        if action.receives and action.ratio:
            prices[action.receives] = prices[action.security] * _SPUN_OFF_SHARE / action.ratio
            prices[action.security] *= 1 - _SPUN_OFF_SHARE
    return dict(enumerate(prices.round(2).tolist()))


def _dollars_per_euro(day: dt.date) -> float:
    noise = np.random.default_rng([1, day.toordinal()]).normal(0, 0.002)
    return round(1.1 + 0.04 * math.sin(day.toordinal() / 40) + noise, 4)


def _first_close(day: dt.date, actions: Sequence[Action]) -> Close:
    prices, random = _prices(day, actions), np.random.default_rng(7)
    shares = {BENCHMARK: {number: int(made_up_market().shares[number]) for number in _MEMBERS}}
    for place, portfolio in enumerate(REPORTING_CURRENCY):
        members = random.choice(_MEMBERS, 40 + 4 * place, replace=False).tolist()
        held = [*members, _CHILD + 1 + place]
        dollars = {number: random.uniform(0.4, 1.6) * _POSITION_DOLLARS for number in held}
        if portfolio == SPIN_OFF_HOLDER:
            dollars[_PARENT] = 2 * _POSITION_DOLLARS
        shares[portfolio] = {n: 100 * round(dollars[n] / prices[n] / 100) for n in dollars}
    cash = dict.fromkeys(REPORTING_CURRENCY, 1.5 * _POSITION_DOLLARS) | {BENCHMARK: 0.0}
    return Close(day, _dollars_per_euro(day), prices, shares, cash, Bond(day.replace(day=15)))


def _next_close(before: Close, day: dt.date, actions: Sequence[Action]) -> Close:
    shares = {entity: Counter(held) for entity, held in before.shares.items()}
    cash, booked, prices = dict(before.cash), list[Transaction](), _prices(day, actions)
    close = Close(day, _dollars_per_euro(day), prices, shares, cash, before.bond, booked)

    def book(entity: str, kind: str, dollars: float, *what: int) -> None:
        booked.append(Transaction(entity, kind, round(dollars, 2), *what))
        cash[entity] += booked[-1].dollars

    random = np.random.default_rng([2, day.toordinal()])
    for entity, held in shares.items():
        for action in (each for each in actions if each.ex_date == day and each.security in held):
            number = action.security
            held[number] *= action.split or 1
            if action.dividend:
                paid = close.in_dollars(number, held[number] * action.dividend)
                book(entity, "income", paid, number)
            if action.receives and action.ratio:
                held[action.receives] = int(held[number] * action.ratio)
        if entity == BENCHMARK:
            continue
        # One new holding a day, paid for by selling part of the largest.
        members = [number for number in held if number in _MEMBERS]
        largest = max(members, key=lambda number: held[number] * close.prices[number])
        new = int(random.choice([number for number in _MEMBERS if number not in held]))
        for number, size in ((largest, -0.4), (new, 0.4)):
            dollars = size * _POSITION_DOLLARS
            bought = round(dollars / close.in_dollars(number, close.prices[number]))
            paid = bought * close.prices[number] * (1 + random.uniform(-1, 1) * _TRADE_SLIPPAGE)
            held[number] += bought
            kind = "buy" if bought > 0 else "sell"
            book(entity, kind, -close.in_dollars(number, paid), number, bought)
        book(entity, "fee", -_DAILY_FEE * before.worth(entity))
    return close
