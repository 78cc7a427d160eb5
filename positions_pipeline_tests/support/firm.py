"""Four accounts at two custodians, with SPLIT at both."""

import datetime as dt

from positions_pipeline_tests.support.project import book

OWED = {"north": ["N1", "N2", "SPLIT"], "south": ["S1", "SPLIT"]}
ACCOUNTS = ["N1", "N2", "S1", "SPLIT"]


def open_firm(project, **keys):
    project.keys["positions"] = [
        {"name": name, "source": f"{name}-{{date}}.csv", "portfolios": accounts}
        for name, accounts in OWED.items()
    ]
    portfolios = dict.fromkeys(ACCOUNTS, "INDEX")
    return project.configure(**{"portfolios": portfolios, "on_bad_portfolio": "withhold", **keys})


def holdings(account, day, names=20, first_quantity=10):
    """Its prices are the index's."""
    number = dt.date.fromisoformat(str(day)).toordinal() % 300
    quantities = [first_quantity, *[10] * (names - 1)]
    return [
        f"{account},S{n},Tech,{q},{q * (1000 + 10 * n + number) / 10:.2f}"
        for n, q in enumerate(quantities)
    ]


def send(project, feed, day, **instead):
    """A custodian's file for the day, with these accounts' rows in place of the ordinary ones."""
    rows = [
        row
        for account in {**dict.fromkeys(OWED[feed]), **instead}
        for row in instead.get(account, holdings(account, day))
    ]
    project.write(
        f"{feed}-{day}.csv", " / ".join(["portfolio_id,ticker,sector,quantity,market_value", *rows])
    )


def send_all(project, *days):
    for day in days:
        project.deliver(
            day, constituents=book(30, dt.date.fromisoformat(str(day)).toordinal() % 300)
        )
        for feed in OWED:
            send(project, feed, day)


def withheld(project, day):
    return {entry["portfolio"]: entry["check"] for entry in project.status(day)["withheld"]}


def published_accounts(project, day):
    return sorted(set(project.show("attribution_input", day).portfolio_id))
