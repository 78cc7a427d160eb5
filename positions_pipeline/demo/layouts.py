"""Formats the demo's made-up data as CSV, in a different layout for each custodian or vendor."""

import datetime as dt
from collections.abc import Iterable

import numpy as np
from dateutil.relativedelta import relativedelta

from positions_pipeline.demo.ledger import BENCHMARK, BOND_HOLDER, Action, Close, Ledger, security
from positions_pipeline.demo.market import as_csv

NEW_YORK_PORTFOLIOS, FRANKFURT_PORTFOLIOS = ("BALANCED", "GROWTH", "INCOME"), ("GLOBAL", "PENSION")
WITHOUT_OFFICIAL_RETURN = "INCOME"

_CASH = ("", "US dollar cash", "Cash", "USD")


def new_york_holdings(close: Close) -> str:
    """Values are in dollars, the bond's is clean, and the cash leaves out the day's trades."""
    header = "As Of Date,Account,Symbol,Description,Sector,Currency,Shares,Price,Market Value"
    rows: list[list[object]] = []
    date, bond = f"{close.date:%m/%d/%Y}", close.bond
    for portfolio in NEW_YORK_PORTFOLIOS:
        for number, shares in close.shares[portfolio].items():
            price = close.prices[number]
            value = f"{close.in_dollars(number, shares * price):,.2f}"
            amounts: list[object] = [shares, f"{price:.2f}", value]
            rows.append([date, portfolio, *_described(number), *amounts, "", ""])
        own = [each for each in close.transactions if each.portfolio == portfolio]
        cash = f"{close.cash[portfolio] - sum(t.dollars for t in own if t.is_a_trade):,.2f}"
        rows.append([date, portfolio, *_CASH, cash, "1.00", cash, "", ""])
    price = bond.price(close.date)
    amounts = [bond.face, price, f"{bond.face * price / 100:,.2f}", bond.coupon]
    described = ["HALWICK", "Halwick Water notes", "Bonds", "USD"]
    rows.append([date, BOND_HOLDER, *described, *amounts, f"{bond.maturity:%m/%d/%Y}"])
    return as_csv(f"{header},Coupon,Maturity", rows)


def new_york_transactions(close: Close, next_day: dt.date) -> str:
    """Returns the New York custodian's transactions CSV, with its own type names and no signs."""
    words = {"buy": "Bought", "sell": "Sold", "income": "Dividend", "fee": "Management fee"}
    rows = [
        [
            f"{close.date:%m%d}-{number}",
            each.portfolio,
            words[each.type],
            "" if each.security is None else security(each.security).ticker,
            each.shares and abs(each.shares),
            f"{abs(each.dollars):,.2f}",
            next_day if each.is_a_trade else close.date,
        ]
        for number, each in enumerate(close.transactions, 1)
        if each.portfolio in NEW_YORK_PORTFOLIOS
    ]
    return as_csv("Reference,Account,Activity,Symbol,Shares,Net Amount,Settle Date", rows)


def frankfurt_holdings(close: Close) -> str:
    """Values are in local currency, with semicolons, German headings and decimal commas."""

    def german(*amounts: float) -> list[str]:
        return [f"{amount:.2f}".replace(".", ",") for amount in amounts]

    header = "Stichtag,Depot,Kuerzel,Bezeichnung,Branche,Waehrung,Bestand,Kurs,Kurswert"
    rows, date = [], f"{close.date:%d.%m.%Y}"
    for portfolio in FRANKFURT_PORTFOLIOS:
        for number, shares in close.shares[portfolio].items():
            amounts = german(shares, close.prices[number], shares * close.prices[number])
            rows.append([date, portfolio, *_described(number), *amounts])
        amounts = german(close.cash[portfolio], 1, close.cash[portfolio])
        rows.append([date, portfolio, *_CASH, *amounts])
    return as_csv(header, rows, ";")


def constituents(close: Close) -> str:
    rows, whole = [], close.worth(BENCHMARK)
    for number, shares in close.shares[BENCHMARK].items():
        price = close.prices[number]
        weight = close.in_dollars(number, shares * price) / whole
        rows.append([close.date, BENCHMARK, *_described(number), f"{price:.2f}", f"{weight:.8f}"])
    return as_csv("as_of,benchmark_id,ticker,name,sector,currency,price,weight", rows)


def rates(ledger: Ledger) -> str:
    rows = ([close.date, "USD", close.dollars_per_euro] for close in ledger.closes)
    return as_csv("as_of,currency,rate", rows)


def official_levels(ledger: Ledger) -> str:
    levels = [(*key, f"{level:.6f}") for key, level in ledger.levels.items()]
    return as_csv("as_of,id,level", (row for row in levels if row[1] != WITHOUT_OFFICIAL_RETURN))


def history(last_month: dt.date) -> str:
    """Returns five years of monthly returns, net and gross of fees, up to this date."""
    random, rows = np.random.default_rng(11), list[list[object]]()
    for months_back in reversed(range(60)):
        end = last_month + relativedelta(months=-months_back, day=31)
        index = random.normal(0.008, 0.035)
        rows.append([BENCHMARK, end, f"{index:.6f}", ""])
        for portfolio in NEW_YORK_PORTFOLIOS:
            gross = 0.9 * index + random.normal(0.0015, 0.008)
            rows.append([portfolio, end, f"{gross - 0.0005:.6f}", f"{gross:.6f}"])
    return as_csv("id,as_of,return,gross", rows)


def corporate_actions(actions: Iterable[Action]) -> str:
    rows = []
    for action in sorted(actions, key=lambda action: action.ex_date):
        receives = action.receives and security(action.receives).ticker
        terms = [action.split, action.dividend, receives, action.ratio]
        rows.append([action.ex_date, security(action.security).ticker, *terms])
    return as_csv("ex_date,ticker,split,dividend,receives,ratio", rows)


def _described(number: int) -> list[str]:
    found = security(number)
    return [found.ticker, found.name, found.sector, found.currency]
