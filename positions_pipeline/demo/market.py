"""Made-up companies, and their prices on any date."""

import datetime as dt
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

IN_BENCHMARK, OFF_BENCHMARK = 500, 40
_TRADES = {
    "Communication Services": "Media",
    "Consumer Discretionary": "Brands",
    "Consumer Staples": "Foods",
    "Energy": "Petroleum",
    "Financials": "Bancorp",
    "Health Care": "Therapeutics",
    "Industrials": "Engineering",
    "Information Technology": "Systems",
    "Materials": "Minerals",
    "Real Estate": "Properties",
    "Utilities": "Power",
}
SECTORS = list(_TRADES)
_FIRST = (
    "Al Bel Cor Dun El Fen Gal Hal Il Jor Kel Lum Mar Nor Or Pel Quin Ros Sol Tor Ul Ver Wyn Zel"
)
_SECOND = (
    "andra brook cliff dale enta ford grove haven ion juno kirk lane mont nova ora point quay "
    "ridge stone ton ura vale wick"
)


@dataclass(frozen=True)
class Market:
    tickers: list[str]
    names: list[str]
    sectors: NDArray[np.int64]
    base_prices: NDArray[np.float64]
    shares: NDArray[np.float64]


@cache
def made_up_market() -> Market:
    random, count = np.random.default_rng(0), IN_BENCHMARK + OFF_BENCHMARK
    stems = list(product(_FIRST.split(), _SECOND.split()))
    chosen = [stems[n] for n in random.permutation(len(stems))[:count]]
    sectors = random.integers(0, len(_TRADES), count)
    trades = list(_TRADES.values())
    prices = random.lognormal(4.2, 0.7, count)
    return Market(
        [f"{first[:2]}{second[:2]}".upper() for first, second in chosen],
        [f"{a}{b} {trades[sector]}" for (a, b), sector in zip(chosen, sectors, strict=True)],
        sectors,
        prices,
        random.lognormal(24, 1.1, count) / prices,
    )


def closing_prices(day: dt.date) -> NDArray[np.float64]:
    """Returns every made-up security's closing price on the day.

    A price is a slow sine wave plus noise seeded by the date, so it does not depend on earlier
    days.
    """
    market, random = made_up_market(), np.random.default_rng(day.toordinal())
    count = len(market.tickers)
    waves = 0.2 * np.sin(day.toordinal() / (60 + np.arange(count) % 90) + np.arange(count))
    noise = random.normal(0, 0.005) + random.normal(0, 0.004, len(_TRADES))[market.sectors]
    return (market.base_prices * np.exp(waves + noise + random.normal(0, 0.008, count))).round(2)
