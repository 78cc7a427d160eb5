"""Formats the demo's made-up data as CSV, in a different layout for each custodian or vendor."""

import csv
import io
from collections.abc import Iterable, Sequence

from positions_pipeline.demo.ledger import BENCHMARK, Action, Close, Ledger, security

NEW_YORK_PORTFOLIOS, FRANKFURT_PORTFOLIOS = ("BALANCED", "GROWTH", "INCOME"), ("GLOBAL", "PENSION")
WITHOUT_OFFICIAL_RETURN = "INCOME"


def new_york_holdings(close: Close) -> str:
    """Returns the New York custodian's holdings CSV, with US dates and all values in dollars."""
    header = "As Of Date,Account,Symbol,Description,Sector,Currency,Shares,Price,Market Value"
    rows, date = [], f"{close.date:%m/%d/%Y}"
    for portfolio in NEW_YORK_PORTFOLIOS:
        for number, shares in close.shares[portfolio].items():
            price = close.prices[number]
            value = f"{close.in_dollars(number, shares * price):,.2f}"
            rows.append([date, portfolio, *_described(number), shares, f"{price:.2f}", value])
        cash = f"{close.cash[portfolio]:,.2f}"
        rows.append([date, portfolio, "", "US dollar cash", "Cash", "USD", cash, "1.00", cash])
    return _as_csv(header, rows)


def new_york_transactions(close: Close) -> str:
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
        ]
        for number, each in enumerate(close.transactions, 1)
        if each.portfolio in NEW_YORK_PORTFOLIOS
    ]
    return _as_csv("Reference,Account,Activity,Symbol,Shares,Net Amount", rows)


def frankfurt_holdings(close: Close) -> str:
    """Returns the Frankfurt custodian's holdings CSV, with values in local currency.

    It uses semicolons, German headings and decimal commas.
    """

    def german(*amounts: float) -> list[str]:
        return [f"{amount:.2f}".replace(".", ",") for amount in amounts]

    header = "Stichtag,Depot,Kuerzel,Bezeichnung,Branche,Waehrung,Bestand,Kurs,Kurswert"
    rows, date = [], f"{close.date:%d.%m.%Y}"
    for portfolio in FRANKFURT_PORTFOLIOS:
        for number, shares in close.shares[portfolio].items():
            amounts = german(shares, close.prices[number], shares * close.prices[number])
            rows.append([date, portfolio, *_described(number), *amounts])
        amounts = german(close.cash[portfolio], 1, close.cash[portfolio])
        rows.append([date, portfolio, "", "US dollar cash", "Cash", "USD", *amounts])
    return _as_csv(header, rows, ";")


def constituents(close: Close) -> str:
    rows, whole = [], close.worth(BENCHMARK)
    for number, shares in close.shares[BENCHMARK].items():
        price = close.prices[number]
        weight = close.in_dollars(number, shares * price) / whole
        rows.append([close.date, BENCHMARK, *_described(number), f"{price:.2f}", f"{weight:.8f}"])
    return _as_csv("as_of,benchmark_id,ticker,name,sector,currency,price,weight", rows)


def rates(ledger: Ledger) -> str:
    rows = ([close.date, "USD", close.dollars_per_euro] for close in ledger.closes)
    return _as_csv("as_of,currency,rate", rows)


def official_levels(ledger: Ledger) -> str:
    rows = (
        [date, entity, f"{level:.6f}"]
        for (date, entity), level in ledger.levels.items()
        if entity != WITHOUT_OFFICIAL_RETURN
    )
    return _as_csv("as_of,id,level", rows)


def corporate_actions(actions: Iterable[Action]) -> str:
    rows = []
    for action in sorted(actions, key=lambda action: action.ex_date):
        receives = action.receives and security(action.receives).ticker
        terms = [action.split, action.dividend, receives, action.ratio]
        rows.append([action.ex_date, security(action.security).ticker, *terms])
    return _as_csv("ex_date,ticker,split,dividend,receives,ratio", rows)


def _described(number: int) -> list[str]:
    found = security(number)
    return [found.ticker, found.name, found.sector, found.currency]


def _as_csv(header: str, rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows([header.split(","), *rows])
    return file.getvalue()
