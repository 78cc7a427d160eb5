"""Whatever happens in whatever order, what is called published is right."""

import datetime as dt
import itertools
import json
import random

import pandas as pd
import pytest

import positions_pipeline
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.states import statuses
from positions_pipeline.monitor.states.observing import of_portfolio
from positions_pipeline_tests.support.firm import (
    ACCOUNTS,
    OWED,
    holdings,
    open_firm,
    send,
    send_all,
)
from positions_pipeline_tests.support.project import FIVE, MON, THU, TUE, WED

pytestmark = pytest.mark.slow

DAYS = [MON, TUE, WED, THU]


class Firm:
    """Plays the custodians and the people, and knows which rows each account may have had."""

    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        self.files = {(feed, day): {} for feed in OWED for day in DAYS}
        self.reported = {}
        send_all(
            open_firm(
                project, end=THU, on_bad_portfolio=["withhold", "withhold", "block"][seed % 3]
            ),
            *DAYS,
        )

    def step(self):
        day, feed = self.random.choice(DAYS), self.random.choice(list(OWED))
        account = self.random.choice(OWED[feed])
        actions = [
            self.restate,
            self.halve,
            self.garble,
            self.lose,
            self.fix,
            self.accept,
            self.skip,
        ]
        self.random.choice([*actions, self.fix, self.rerun, self.rerun])(day, feed, account)
        if self.random.random() < 0.7:
            self.project.run(day, self.random.choice([None, THU]))

    def send(self, day, feed, account, rows):
        self.files[feed, day][account] = rows
        send(self.project, feed, day, **self.files[feed, day])

    def restate(self, day, feed, account):
        self.send(
            day, feed, account, holdings(account, day, first_quantity=self.random.randint(11, 30))
        )

    def halve(self, day, feed, account):
        self.send(day, feed, account, holdings(account, day, 10))

    def garble(self, day, feed, account):
        self.send(
            day, feed, account, [*holdings(account, day, 19), f"{account},S19,Tech,10,#VALUE!"]
        )

    def lose(self, day, feed, account):
        (self.project.folder / f"{feed}-{day}.csv").unlink(missing_ok=True)

    def fix(self, day, feed, account):
        self.files[feed, day].clear()
        send(self.project, feed, day)

    def accept(self, day, feed, account):
        self.project("accept", day, "volume_band", "--reason", "it is real", expect=None)

    def skip(self, day, feed, account):
        flags = self.random.choice(
            [(), ("--undo",), ("--portfolio", account), ("--portfolio", account, "--undo")]
        )
        self.project("skip", day, "--reason", "given up", *flags, expect=None)

    def rerun(self, day, feed, account):
        options = self.random.choice(
            [
                {"stored": True},
                {"feeds": [feed]},
                {"stages": FIVE[2:]},
                {"stages": FIVE[:2]},
            ]
        )
        self.project.run(day, **options)


def by_hand(pipeline, account, opening, date):
    """The account's weights, from the rows that its opening fetch accepted, and their returns."""
    lots = pipeline.store.read(pipeline.published(Stage.FETCH_POSITIONS, opening)).to_pandas()
    lots = lots[lots.portfolio_id == account].astype({"ticker": str, "feed": str})
    assert set(lots.feed) == {feed for feed in OWED if account in OWED[feed]}
    values = lots.groupby("ticker").market_value.sum()

    def price(ticker, day):
        return 1000 + 10 * int(ticker[1:]) + day.toordinal() % 300

    returns = {ticker: price(ticker, date) / price(ticker, opening) - 1 for ticker in values.index}
    return (values / values.sum()).to_dict(), returns


def assert_true(firm):
    project, now = firm.project, dt.datetime.now(dt.UTC)
    with project.open() as pipeline:
        for day in statuses(pipeline, pipeline.calendar.between(), now, verify=True):
            for account in ACCOUNTS:
                status = of_portfolio(pipeline, day, account)
                if status.state != "published":
                    assert status.message, status
                    continue
                rows = pipeline.store.read(
                    pipeline.published(Stage.ATTRIBUTION_INPUT, day.date)
                ).to_pandas()
                rows = (
                    rows[(rows.portfolio_id == account) & (rows.portfolio_weight > 0)]
                    .astype({"ticker": str})
                    .set_index("ticker")
                )
                weights, returns = by_hand(pipeline, account, day.observed.day.opening, day.date)
                assert rows.portfolio_weight.to_dict() == pytest.approx(weights)
                assert rows.portfolio_return.to_dict() == pytest.approx(returns)
    files = sorted(project.store.glob("published/attribution_input/*/data.parquet"))
    tables = [table for table in map(pd.read_parquet, files) if len(table)]
    assert all(one.thru_date[0] < other.from_date[0] for one, other in itertools.pairwise(tables))
    if tables:
        firm.reported[now.isoformat()] = pd.concat(tables).portfolio_weight.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_after_every_step_what_is_called_published_is_right(project, seed):
    firm = Firm(project, seed)
    project.run(MON, TUE)
    for _ in range(16):
        firm.step()
        assert_true(firm)
    for moment, weights in firm.reported.items():
        query = "select portfolio_weight from attribution_input"
        said = project("sql", query, "--as-of", moment, "--format", "json").stdout
        assert sorted(row["portfolio_weight"] for row in json.loads(said)) == sorted(weights)

    # With every file fixed and every skip undone, it all ends as a clean run would.
    send_all(project, *DAYS)
    for day in DAYS:
        for flags in ((), *(("--portfolio", account) for account in ACCOUNTS)):
            project("skip", day, "--undo", "--reason", "fixed", *flags, expect=None)
    assert project.run(MON, THU) == ""
    assert_true(firm)
    assert (
        len(positions_pipeline.read("attribution_input", MON, THU, config=project.file))
        == 3 * 4 * 30
    )
