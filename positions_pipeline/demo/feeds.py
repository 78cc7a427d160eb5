"""Believable holdings and constituents for any date. The same date always gives the same file."""

import csv
import datetime as dt
import io
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from positions_pipeline.demo import BENCHMARK, PORTFOLIOS

_IN_BENCHMARK, _OFF_BENCHMARK = 500, 40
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
_FIRST = (
    "Al Bel Cor Dun El Fen Gal Hal Il Jor Kel Lum Mar Nor Or Pel Quin Ros Sol Tor Ul Ver Wyn Zel"
)
_SECOND = (
    "andra brook cliff dale enta ford grove haven ion juno kirk lane mont nova ora point quay "
    "ridge stone ton ura vale wick"
)


@dataclass(frozen=True)
class _Market:
    tickers: list[str]
    names: list[str]
    sectors: NDArray[np.int64]
    base_prices: NDArray[np.float64]
    shares: NDArray[np.float64]


@cache
def _market() -> _Market:
    random, count = np.random.default_rng(0), _IN_BENCHMARK + _OFF_BENCHMARK
    stems = list(product(_FIRST.split(), _SECOND.split()))
    chosen = [stems[n] for n in random.permutation(len(stems))[:count]]
    sectors = random.integers(0, len(_TRADES), count)
    trades = list(_TRADES.values())
    prices = random.lognormal(4.2, 0.7, count)
    return _Market(
        [f"{first[:2]}{second[:2]}".upper() for first, second in chosen],
        [f"{a}{b} {trades[sector]}" for (a, b), sector in zip(chosen, sectors, strict=True)],
        sectors,
        prices,
        random.lognormal(24, 1.1, count) / prices,
    )


def made_up_file(feed: str, day: dt.date) -> bytes:
    """Opening values and the day's returns, as CSV."""
    market = _market()
    weekday_before = day - dt.timedelta(days=3 if day.weekday() == 0 else 1)
    opening, closing = _prices(weekday_before), _prices(day)
    returns, sectors = (closing / opening - 1).round(6), list(_TRADES)

    def security(n: int) -> list[object]:
        return [market.tickers[n], market.names[n], sectors[market.sectors[n]]]

    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    if feed == "constituents":
        values = (market.shares * opening)[:_IN_BENCHMARK]
        writer.writerow(["as_of", "benchmark_id", "ticker", "name", "sector", "weight", "return"])
        for n, weight in enumerate(values / values.sum()):
            writer.writerow([day, BENCHMARK, *security(n), f"{weight:.8f}", f"{returns[n]:.6f}"])
        return file.getvalue().encode()

    header = [
        "as_of",
        "portfolio_id",
        "lot",
        "ticker",
        "name",
        "sector",
        "quantity",
        "market_value",
    ]
    writer.writerow([*header, "return"])
    for number, portfolio in enumerate(PORTFOLIOS):
        for lot, (n, quantity) in enumerate(_lots(number, day), 1):
            value = f"{quantity * opening[n]:.2f}"
            writer.writerow(
                [day, portfolio, lot, *security(n), quantity, value, f"{returns[n]:.6f}"]
            )
        cash = f"{np.random.default_rng([number, day.toordinal()]).uniform(1e6, 3e6):.2f}"
        writer.writerow([day, portfolio, "", "", "US dollar cash", "Cash", cash, cash, "0.00015"])
    return file.getvalue().encode()


def _prices(day: dt.date) -> NDArray[np.float64]:
    """Slow waves and each day's noise, so that no day needs the days before it."""
    market, random = _market(), np.random.default_rng(day.toordinal())
    count = len(market.tickers)
    waves = 0.2 * np.sin(day.toordinal() / (60 + np.arange(count) % 90) + np.arange(count))
    noise = random.normal(0, 0.005) + random.normal(0, 0.004, len(_TRADES))[market.sectors]
    return (market.base_prices * np.exp(waves + noise + random.normal(0, 0.008, count))).round(2)


def _lots(portfolio: int, day: dt.date) -> list[tuple[int, int]]:
    random, market = np.random.default_rng(100 + portfolio), _market()
    held = [
        *random.choice(_IN_BENCHMARK, 40 + 20 * portfolio, replace=False),
        *_IN_BENCHMARK + random.choice(_OFF_BENCHMARK, 4, replace=False),
    ]
    lots = [
        (int(n), int(random.uniform(3e5, 2e6) / market.base_prices[n]))
        for n in held
        for _ in range(random.choice([1, 1, 1, 2, 3]))
    ]
    # A few lots come and go, so that the row count moves as a real one does.
    return lots[int(np.random.default_rng([portfolio, day.toordinal()]).integers(0, 4)) :]
