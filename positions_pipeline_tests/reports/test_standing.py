"""What a report says of itself is true: in the page, the workbook and the terminal alike."""

import datetime as dt
import re

import pytest
import sqlalchemy as sa

from positions_pipeline.reports.standing import why_not_reconciled
from positions_pipeline.store import schema
from positions_pipeline_tests.reports.accounts import (
    HOLDINGS,
    as_json,
    attribution,
    deliver,
    open_accounts,
    trading_only_on,
)
from positions_pipeline_tests.support.project import MON, THU, TUE, WED

pytestmark = pytest.mark.slow

OFFICIAL = {"source": "official.csv"}
GAINS_ONE_PERCENT = {"A": (1000, 1010)}


def official(project, figure):
    project.write("official.csv", f"as_of,id,return / {TUE},A,{figure}")


def headline(project):
    with project.open() as pipeline:
        return why_not_reconciled(pipeline, pipeline.calendar.between())


def proofs(project):
    return [row["proof"] for row in project.sql("select proof from portfolio_returns")]


def test_a_break_that_only_warns_is_never_called_reconciled(project):
    official(project, 0.04)
    checks = {"reconciles": {"severity": "warn"}}
    open_accounts(project, GAINS_ONE_PERCENT, official=OFFICIAL, checks=checks)
    # Today's limit is not the one that the day was judged by.
    project.configure(checks={"reconciles": {"severity": "warn", "portfolio_bp": 500}})
    written, said = attribution(project, "A"), f"A is 300.0 bp from its official return on {TUE}."
    assert said in written.remarks["Not reconciled"]
    assert "Reconciled" not in written.page
    assert (headline(project), proofs(project)) == (said, ["holdings"])


def test_a_break_stays_known_after_the_official_block_is_taken_out(project):
    open_accounts(project, GAINS_ONE_PERCENT)
    assert "No official return was compared for A" in headline(project)
    official(project, 0.08)
    assert project.configure(official=OFFICIAL).status(TUE)["state"] == "outdated"
    project.configure(official=[])
    assert (
        "700.0 bp from its official return" in attribution(project, "A").remarks["Not reconciled"]
    )


def test_an_accept_counts_only_while_its_version_is_served(project):
    official(project, 0.04)
    open_accounts(project, GAINS_ONE_PERCENT, official=OFFICIAL)
    project("accept", TUE, "reconciles", "--reason", "The figure is stale")
    project.run(TUE)
    accepted, then = attribution(project, "A").remarks, dt.datetime.now(dt.UTC).isoformat()
    assert "The figure is stale" in accepted["Accepted"]
    assert "Reconciled" not in accepted

    official(project, 0.01)
    project.run(TUE)
    corrected = attribution(project, "A").remarks
    assert list(corrected) == [
        "Reconciled",
        "Checked against official returns",
        "Not locked",
        "Nothing accepted",
    ]
    assert (headline(project), proofs(project)) == (None, ["official"])
    assert attribution(project, "A", TUE, TUE, "--as-of", then).remarks.items() >= accepted.items()


def test_monthly_figures_reconcile_a_composite_and_a_part_month_gets_the_true_reason(project):
    days = "2024-01-31", "2024-02-01", "2024-02-15", "2024-02-29"
    values = {"A": (1000, 1010, 1020, 1030), "B": (500, 490, 480, 470), "C": (None, 100, 101, 102)}
    figures = [f"{days[-1]},{name},{r}" for name, r in (("A", 0.03), ("B", -0.06), ("C", 0.02))]
    project.write("official.csv", " / ".join(["as_of,id,return", *figures]))
    open_accounts(
        project,
        values,
        days,
        official=OFFICIAL | {"frequency": "monthly"},
        portfolios={"A": "INDEX", "B": "INDEX", "C": {"benchmark": "INDEX", "from": days[1]}},
        composites={"BOTH": {"portfolios": ["A", "B"], "benchmark": "INDEX"}},
    )
    both = attribution(project, "BOTH", "2024-02")
    assert "Each member was compared with its own on all 3" in both.remarks["Reconciled"]
    assert (both.json["proof"], both.json["clipped"]) == ({"official": 3}, False)
    assert (
        "the official return is -6.00%"
        in attribution(project, "B", "2024-02").remarks["Reconciled"]
    )
    for name, first in (("C", "2024-02"), ("A", days[2])):
        said = attribution(project, name, first).remarks["Not reconciled"]
        assert "If its figures are monthly, they need a whole month." in said


def test_a_range_that_is_not_the_one_asked_for_is_clipped_and_names_its_skip(project):
    days = "2024-04-29", "2024-04-30", "2024-05-31"
    project.configure(**trading_only_on(*days), portfolios={"A": "INDEX"})
    deliver(project, {"A": (1000, None, 1020)}, days)
    project.run(days[0], days[1])
    project("skip", days[1], "--reason", "The custodian lost it")
    project.run(days[2])
    for first, last in (("2024-05", "2024-05"), ("2015-01", "2024-12")):
        written = attribution(project, "A", first, last)
        assert written.json["clipped"]
        assert "this covers 2024-04-30 to 2024-05-31, not the range asked for" in written.page
        assert re.fullmatch("2024-04-30: .*The custodian lost it", written.remarks["Skipped"])


def test_a_correction_is_told_while_it_waits_and_diff_gives_the_range_before_and_after(project):
    open_accounts(project, {"A": (1000, 990, 980), "B": (500, 505, 510)})
    project("lock", WED, "--reason", "Signed off")
    with project.open() as pipeline:  # late in the evening in New York, and tomorrow in UTC
        evening = dt.datetime(2024, 3, 8, 2, tzinfo=dt.UTC)
        pipeline.database.write(sa.update(schema.decisions).values(decided_at=evening))
    signed_off = dt.datetime.now(dt.UTC).isoformat()
    deliver(project, {"A": (1000, 990, 970), "B": (500, 505, 510)})
    waiting = attribution(project, "A")
    assert waiting.remarks["Correction waiting"].startswith(f"{WED}:")
    assert " on 2024-03-07: Signed off" in waiting.remarks["Locked"]
    assert re.search(r"Written on \d{4}-\d\d-\d\d at \d\d:\d\d E[SD]T", waiting.page)
    assert "−2.00%" in waiting.page
    assert not re.search(r" -\d|\d Mar", waiting.page)

    project("unlock", WED, "--reason", "The price was wrong")
    project("rerun", WED)
    assert attribution(project, "A").remarks["Restated"].startswith(f"{WED}:")
    (change,) = as_json(project, "diff", "2024-03")
    assert [
        change[key] for key in ("portfolio_id", "old_return", "new_return", "days_changed")
    ] == [
        "A",
        pytest.approx(-0.02),
        pytest.approx(-0.03),
        1,
    ]
    assert as_json(project, "diff", TUE, "--to", WED, "--from", signed_off) == [change]
    assert f"{WED}: positions was delivered anew" in project("diff", "2024-03").output


def test_a_range_with_two_reporting_currencies_is_refused(project):
    rates = [f"{day},USD,1.1186" for day in (MON, TUE, WED, THU)]
    project.write("fx.csv", " / ".join(["as_of,currency,rate", *rates]))
    mandates = [
        {"benchmark": "INDEX", "currency": "EUR", "to": TUE},
        {"benchmark": "INDEX", "currency": "USD", "from": WED},
    ]
    feeds = {feed: {"currency": "USD"} for feed in ("positions", "constituents")}
    fx = {"source": "fx.csv", "base": "EUR"}
    assert not open_accounts(project, {"A": [1000] * 4}, portfolios={"A": mandates}, fx=fx, **feeds)
    said = project("attribution", "2024-03", "--portfolio", "A", expect=3).output
    assert f"A reports in EUR, and from {WED} in USD" in said
    after = attribution(project, "A", WED)
    assert (after.json["currency"], after.json["portfolio_return"]) == ("USD", pytest.approx(0))
    returns = as_json(project, "returns", THU, "--portfolio", "A")
    assert (returns["first"], returns["periods"][-1]["net"]) == (WED, None)


def test_an_account_that_is_emptied_at_the_start_of_a_day_has_no_gap(project):
    project.configure(
        end=THU,
        currency="USD",
        flows_at="start",
        portfolios={"A": "INDEX", "B": "INDEX"},
        transactions={"source": "trades-{date}.csv"},
        composites={"BOTH": {"portfolios": ["A", "B"], "benchmark": "INDEX"}},
    )
    # 0.1 + 0.2 - 0.3 is not quite 0.
    trades = {
        TUE: "A,deposit,0.2",
        WED: "A,withdrawal,0.1 / A,withdrawal,0.2",
        THU: "A,deposit,50",
    }
    for day, value in ((MON, 0.1), (TUE, 0.3), (WED, 0), (THU, 50)):
        rows = f"{HOLDINGS} / A,USD,Cash,{value},{value} / B,USD,Cash,100,100"
        project.deliver(day, rows, "ticker,sector,quantity,market_value / X,Tech,1,100")
        project.write(f"trades-{day}.csv", f"portfolio_id,type,amount / {trades.get(day, '')}")
    assert project.run(MON, THU) == ""
    assert [attribution(project, name).json["days"] for name in ("A", "BOTH")] == [2, 3]
    assert attribution(project, "A", TUE, WED).json["last"] == TUE


def test_an_overrides_reason_and_a_trade_that_was_booked_later_are_told(project):
    project.write("overrides.csv", "as_of,ticker,price,reason")
    project.configure(
        end=WED,
        currency="USD",
        portfolios={"A": "INDEX"},
        overrides={"source": "overrides.csv"},
        transactions={"source": "trades-{date}.csv"},
    )
    for day, shares, cash in ((MON, 10, 500), (TUE, 10, 500), (WED, 11, 400)):
        rows = f"{HOLDINGS} / A,S,Tech,{shares},{100 * shares} / A,USD,Cash,{cash},{cash}"
        project.deliver(day, rows, "ticker,sector,quantity,market_value / X,Tech,1,100")
    header = "as_of,portfolio_id,type,ticker,quantity,amount"
    project.write(f"trades-{TUE}.csv", header)
    assert project.run(MON, TUE) == ""
    project.write("overrides.csv", f"as_of,ticker,price,reason / {TUE},S,101,A stale quote")
    assert project.run(TUE) == ""
    project.write(f"trades-{WED}.csv", f"{header} / {TUE},A,buy,S,1,100")
    assert project.run(WED) == ""

    assert "the price of S is overridden with 101: A stale quote" in project("diff", TUE).output
    remarks = attribution(project, "A", TUE, TUE).remarks
    assert (
        remarks["Price overridden"] == f"{TUE}: S is valued at the firm's own price: A stale quote"
    )
    assert f"A's buy S for 100.00 was booked on {WED}" in remarks["Booked later"]
    assert "Booked later" not in attribution(project, "A", TUE, WED).remarks
