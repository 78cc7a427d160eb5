"""Made-up companies, their prices on any date, and the `demo://` feeds' files of them."""

import csv
import datetime as dt
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from positions_pipeline.demo import BENCHMARK, PORTFOLIOS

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
    tickers = [f"{first[:2]}{second[:2]}".upper() for first, second in chosen]
    names = [f"{a}{b} {trades[sector]}" for (a, b), sector in zip(chosen, sectors, strict=True)]
    return Market(tickers, names, sectors, prices, random.lognormal(24, 1.1, count) / prices)


def closing_prices(day: dt.date) -> NDArray[np.float64]:
    """Each price is a slow wave plus noise seeded by the date, so it needs no earlier day."""
    market, random = made_up_market(), np.random.default_rng(day.toordinal())
    count = len(market.tickers)
    waves = 0.2 * np.sin(day.toordinal() / (60 + np.arange(count) % 90) + np.arange(count))
    noise = random.normal(0, 0.005) + random.normal(0, 0.004, len(_TRADES))[market.sectors]
    return (market.base_prices * np.exp(waves + noise + random.normal(0, 0.008, count))).round(2)


def made_up_file(feed: str, day: dt.date) -> bytes:
    """Returns a CSV file of start-of-day weights and returns, always the same for one date."""
    market, closing = made_up_market(), closing_prices(day)
    opening = closing_prices(day - dt.timedelta(3 if day.weekday() == 0 else 1))
    returns = [f"{each:.6f}" for each in (closing / opening - 1).round(6)]
    described = [*zip(market.tickers, market.names, np.take(SECTORS, market.sectors), strict=True)]
    if feed == "constituents":
        values = (market.shares * opening)[:IN_BENCHMARK]
        weights = enumerate(values / values.sum())
        rows = [[day, BENCHMARK, *described[n], f"{w:.8f}", returns[n]] for n, w in weights]
        return as_csv("as_of,benchmark_id,ticker,name,sector,weight,return", rows).encode()
    rows = []
    for number, portfolio in enumerate(PORTFOLIOS):
        random, today = np.random.default_rng(100 + number), [number, day.toordinal()]
        members = random.choice(IN_BENCHMARK, 40 + 20 * number, replace=False)
        held = [*members, *IN_BENCHMARK + random.choice(OFF_BENCHMARK, 4, replace=False)]
        lots = [
            (n, int(random.uniform(3e5, 2e6) / market.base_prices[n]))
            for n in held
            for _ in range(random.choice([1, 1, 1, 2, 3]))
        ]
        # A few lots come and go, so that the row count moves as a real one does.
        for lot, (n, quantity) in enumerate(lots[np.random.default_rng(today).integers(0, 4) :], 1):
            value = f"{quantity * opening[n]:.2f}"
            rows.append([day, portfolio, lot, *described[n], quantity, value, returns[n]])
        cash = f"{np.random.default_rng(today).uniform(1e6, 3e6):.2f}"
        rows.append([day, portfolio, "", "", "US dollar cash", "Cash", cash, cash, "0.00015"])
    header = "as_of,portfolio_id,lot,ticker,name,sector,quantity,market_value,return"
    return as_csv(header, rows).encode()


def as_csv(header: str, rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows([header.split(","), *rows])
    return file.getvalue()
