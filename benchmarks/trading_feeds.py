"""`python trading_feeds.py FOLDER ACCOUNTS LOTS TRADES DAYS` writes a trading firm's feeds.

Each account has LOTS tax lots and a cash balance, and makes TRADES purchases a day. The files are
closing files, for DAYS trading days and the day before them. `holdings.toml` configures the
holdings alone, and `positions.toml` adds the transactions.
"""

import datetime as dt
import sys
from pathlib import Path

import exchange_calendars
import numpy as np
import polars as pl

LAST = dt.date(2024, 6, 28)
SECURITIES, MEMBERS, SECTORS = 550, 500, 11

folder = Path(sys.argv[1])
accounts, lots_per_account, trades_per_account, days = map(int, sys.argv[2:])
dates = exchange_calendars.get_calendar("XNYS").sessions_window(LAST, -(days + 1)).date
random = np.random.default_rng(1)

security_ids = pl.Series([f"SEC{number:05}" for number in range(SECURITIES)])
account_ids = pl.Series([f"ACC{number:05}" for number in range(accounts)])
prices = random.lognormal(4, 0.5, SECURITIES).round(2)
owner = np.repeat(np.arange(accounts), lots_per_account)
held = random.integers(0, SECURITIES, owner.size)
quantities = random.integers(100, 900, owner.size)
cash = np.full(accounts, 2_000.0 * lots_per_account)


def trade(day):
    """Adds to each account's first lots, at prices a little off the close, and pays in cash."""
    lots = np.flatnonzero(np.arange(owner.size) % lots_per_account < trades_per_account)
    bought = random.integers(1, 10, lots.size)
    amounts = (bought * prices[held[lots]] * random.normal(1, 0.003, lots.size)).round(2)
    quantities[lots] += bought
    np.subtract.at(cash, owner[lots], amounts)
    trades = {
        "portfolio_id": account_ids[owner[lots]],
        "type": "buy",
        "security_id": security_ids[held[lots]],
        "quantity": bought,
        "amount": amounts,
    }
    pl.DataFrame(trades).write_csv(folder / f"trades-{day}.csv")


def write_close(day):
    lots = {
        "portfolio_id": account_ids[owner],
        "lot_number": np.arange(owner.size),
        "security_id": security_ids[held],
        "quantity": quantities,
        "market_value": (quantities * prices[held]).round(2),
    }
    balances = {
        "portfolio_id": account_ids,
        "lot_number": -1,
        "security_id": "USD",
        "quantity": cash.round(2),
        "market_value": cash.round(2),
    }
    holdings = pl.concat([pl.DataFrame(lots), pl.DataFrame(balances)], how="vertical_relaxed")
    holdings.write_csv(folder / f"lots-{day}.csv")
    members = {
        "security_id": security_ids[:MEMBERS],
        "sector": [f"Sector {number % SECTORS}" for number in range(MEMBERS)],
        "price": prices[:MEMBERS],
        "weight": prices[:MEMBERS] / prices[:MEMBERS].sum(),
    }
    pl.DataFrame(members).write_csv(folder / f"members-{day}.csv")


write_close(dates[0])
for day in dates[1:]:
    prices = (prices * random.normal(1, 0.01, SECURITIES)).round(2)
    trade(day)
    write_close(day)

holdings_alone = f"""calendar = "XNYS"
start = {dates[0]}
end = {LAST}
[portfolios]
"*" = "INDEX"
[positions]
source = "lots-{{date}}.csv"
[constituents]
source = "members-{{date}}.csv"
"""
(folder / "holdings.toml").write_text('store = "holdings-store"\n' + holdings_alone)
(folder / "positions.toml").write_text(
    holdings_alone + '[transactions]\nsource = "trades-{date}.csv"\n'
)
