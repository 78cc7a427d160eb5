"""Generates the `demo://` feeds' files for any date. The same date always gives the same file."""

import csv
import datetime as dt
import io

import numpy as np

from positions_pipeline.demo import BENCHMARK, PORTFOLIOS
from positions_pipeline.demo.market import (
    IN_BENCHMARK,
    OFF_BENCHMARK,
    SECTORS,
    closing_prices,
    made_up_market,
)


def made_up_file(feed: str, day: dt.date) -> bytes:
    """Returns a CSV file of made-up start-of-day holdings or constituents and their returns."""
    market = made_up_market()
    weekday_before = day - dt.timedelta(days=3 if day.weekday() == 0 else 1)
    opening, closing = closing_prices(weekday_before), closing_prices(day)
    returns = (closing / opening - 1).round(6)

    def security(n: int) -> list[object]:
        return [market.tickers[n], market.names[n], SECTORS[market.sectors[n]]]

    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    if feed == "constituents":
        values = (market.shares * opening)[:IN_BENCHMARK]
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


def _lots(portfolio: int, day: dt.date) -> list[tuple[int, int]]:
    random, market = np.random.default_rng(100 + portfolio), made_up_market()
    held = [
        *random.choice(IN_BENCHMARK, 40 + 20 * portfolio, replace=False),
        *IN_BENCHMARK + random.choice(OFF_BENCHMARK, 4, replace=False),
    ]
    lots = [
        (int(n), int(random.uniform(3e5, 2e6) / market.base_prices[n]))
        for n in held
        for _ in range(random.choice([1, 1, 1, 2, 3]))
    ]
    # A few lots come and go, so that the row count moves as a real one does.
    return lots[int(np.random.default_rng([portfolio, day.toordinal()]).integers(0, 4)) :]
