"""Transactions from their file to the export. `test_transactions` has the arithmetic."""

import json

import pandas as pd
import pytest

from positions_pipeline_tests.support.project import FRI, MON, THU, TUE, WED

pytestmark = pytest.mark.slow

HOLDINGS = "portfolio_id,ticker,asset_class,quantity,market_value"
TRADES = "portfolio_id,type,ticker,quantity,amount"
QUIET = "QUIET,A,,10,{} / QUIET,USD,Cash,50,50"


@pytest.fixture
def books(project):
    """FUND buys B on Tuesday for 40 less than its close, and takes in 1,000 on Wednesday."""
    project.configure(
        end=WED,
        currency="USD",
        on_bad_portfolio="withhold",
        portfolios={"FUND": "INDEX", "QUIET": "INDEX"},
        transactions={"source": "trades-{date}.csv"},
    )
    closes = {
        MON: (60, "FUND,A,,100,6000 / FUND,USD,Cash,4000,4000"),
        TUE: (61.2, "FUND,A,,100,6120 / FUND,B,,50,2050 / FUND,USD,Cash,1985,1985"),
        WED: (61.2, "FUND,A,,100,6120 / FUND,B,,50,2100 / FUND,USD,Cash,2985,2985"),
    }
    for day, (price, rows) in closes.items():
        index = f"ticker,sector,quantity,market_value / A,Tech,1,{price}"
        project.deliver(day, f"{HOLDINGS} / {rows} / {QUIET.format(10 * price)}", index)
    project.write(f"trades-{TUE}.csv", f"{TRADES} / FUND,buy,B,50,2010 / FUND,fee,,,5")
    project.write(f"trades-{WED}.csv", f"{TRADES} / FUND,deposit,,,1000")
    return project


def returns(project):
    query = "select * from portfolio_returns where portfolio_id = 'FUND' order by date"
    return {row["date"]: (row["flow"], row["portfolio_return"]) for row in project.sql(query)}


def test_the_export_and_the_report_tie_to_the_books_with_no_residual(books):
    books("run", MON, "--to", WED)
    assert returns(books) == {
        TUE: (0, pytest.approx(155 / 10_000)),
        WED: (1000, pytest.approx(50 / 11_155)),
    }
    assert books.check("rolls_forward", TUE, "attribution_input")["passed"]
    books("export", TUE, "--portfolio", "FUND", "--out", books.folder / "out")
    assert pd.read_csv(books.folder / "out/portfolio.csv").contribution.sum() == pytest.approx(
        0.0155
    )
    said = books("attribution", TUE, "--portfolio", "FUND", "--format", "json").stdout
    other = json.loads(said)["other"]
    assert (other["trading"], other["fees"]) == pytest.approx((0.004, -0.0005))


def test_a_missing_trade_holds_back_its_account_alone_until_the_file_is_resent(books):
    books.write(f"trades-{TUE}.csv", f"{TRADES} / FUND,fee,,,5")
    books.run(MON, TUE)
    (entry,) = books.status(TUE)["withheld"]
    assert (entry["portfolio"], entry["check"]) == ("FUND", "rolls_forward")
    books.write(f"trades-{TUE}.csv", f"{TRADES} / FUND,buy,B,50,2010 / FUND,fee,,,5")
    books("rerun", TUE)
    assert returns(books)[TUE][1] == pytest.approx(0.0155)


def test_a_rerun_takes_in_transactions_that_were_added_later_once_their_keys_are_right(books):
    feed = books.keys["transactions"]
    books.configure(on_bad_portfolio="block", transactions=[]).run(MON, WED)
    books.write(f"trades-{WED}.csv", f"{TRADES} / FUND,Wire,,,1000")
    books.write(f"trades-{TUE}.csv", f"{TRADES} / FUND,buy,B,50,2010 / FUND,Custody,,,5")
    said = books.configure(transactions=feed)("rerun", TUE, "--to", WED, expect=3).output
    assert "The published version is unchanged" in said
    assert returns(books)[TUE][1] == pytest.approx(0.012)
    books.configure(transactions={**feed, "types": {"Custody": "fee", "Wire": "deposit"}})
    books("rerun", TUE)  # the one command that is offered for both days
    assert [each for _, each in returns(books).values()] == pytest.approx([0.0155, 50 / 11_155])


@pytest.mark.parametrize("policy", ["block", "withhold"])
def test_an_entry_of_the_firms_own_is_taken_back_by_deleting_its_file(books, policy):
    own = {"name": "own", "source": "own-{date}.csv"}
    books.configure(on_bad_portfolio=policy, transactions=[books.keys["transactions"], own])
    books.write(f"trades-{WED}.csv", f"{TRADES} / FUND,deposit,,,1299.99 / FUND,withdrawal,,,-300")
    books.write(f"own-{WED}.csv", f"{TRADES} / FUND,withdrawal,,,300")
    said = books("run", MON, "--to", WED, expect=3).output
    assert f"own-{WED}.csv, row 2 and {books.folder}/trades-{WED}.csv, row 3 is a doubled" in said
    (books.folder / f"own-{WED}.csv").unlink()
    books("rerun", WED)
    assert returns(books)[WED] == pytest.approx((1000, 50 / 11_155), rel=1e-5)


def test_a_deleted_entry_outdates_its_day_unless_the_days_files_were_all_archived(books):
    own = {"name": "own", "source": "own-{date}.csv"}
    books.configure(transactions=[books.keys["transactions"], own])
    for day in (TUE, WED):
        books.write(f"own-{day}.csv", f"{TRADES} / FUND,fee,,,20 / FUND,deposit,,,20")
    assert not books.run(MON, WED)
    for file in [*books.folder.glob(f"*-{TUE}.csv"), books.folder / f"own-{WED}.csv"]:
        file.unlink()
    assert books.states(TUE, WED) == ["published", "outdated"]
    books("rerun", TUE, "--to", WED)
    assert returns(books) == {
        TUE: (20, pytest.approx(135 / 10_000, rel=0.01)),
        WED: (1000, pytest.approx(50 / 11_155)),
    }


def test_a_trade_that_breaks_when_it_settles_is_corrected_by_a_rerun_of_that_day(project):
    project.configure(
        currency="USD",
        positions={"cash_basis": "settled"},
        transactions={"source": "trades-{date}.csv"},
    )
    for price, day in enumerate((MON, TUE, WED, THU, FRI), 100):
        held, cash = 100 if day == MON else 110, 990 if day == FRI else 2000
        rows = f"{HOLDINGS} / FUND,A,,{held},{held * price} / FUND,USD,Cash,{cash},{cash}"
        project.deliver(day, rows, f"ticker,sector,quantity,market_value / A,Tech,1,{price}")
        project.write(f"trades-{day}.csv", TRADES)
    project.write(f"trades-{TUE}.csv", f"{TRADES},settle_date / FUND,buy,A,10,1000,{FRI}")
    assert "does not roll forward" in project.run(MON, FRI)
    project.write(f"trades-{TUE}.csv", f"{TRADES},settle_date / FUND,buy,A,10,1010,{FRI}")
    assert project.states(TUE, THU) == ["outdated"] * 3
    project("rerun", FRI)
    assert returns(project)[THU][1] == pytest.approx(110 / (110 * 102 + 990))


def test_a_dismissed_resend_of_one_account_does_not_fail_a_rerun(books):
    books.run(MON, WED)
    file = books.folder / f"positions-{WED}.csv"
    file.write_text(file.read_text().replace("QUIET,USD,Cash,50,50", "QUIET,USD,Cash,50,oops"))
    books("rerun", WED, expect=3)
    books("dismiss", WED, "--reason", "the first file is right")
    assert "oops" not in books("rerun", WED).output


def test_a_late_file_of_transactions_leaves_the_next_day_to_be_published(books):
    (books.folder / f"trades-{TUE}.csv").unlink()
    books.run(MON, WED)
    assert books.states(TUE, WED) == ["missing", "published"]


def test_a_period_that_spans_a_skipped_day_takes_in_that_days_transactions(books):
    books("skip", TUE, "--reason", "No holdings came")
    books.run(MON, WED)
    assert returns(books) == {WED: (1000, pytest.approx(205 / 11_000))}


def test_a_restated_fee_outdates_the_day_and_shows_in_diff(books):
    books.run(MON, TUE)
    books.write(f"trades-{TUE}.csv", f"{TRADES} / FUND,buy,B,50,2000 / FUND,fee,,,15")
    assert books.status(TUE)["state"] == "outdated"
    books("rerun", TUE)
    assert "trading_contribution" in books("diff", TUE).output


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [("trades", "B,50,2010", "B,5,201"), ("positions", "B,,50,2050", "B,,60,2460")],
)
def test_a_resend_that_only_the_last_stage_refuses_can_be_dismissed(books, file, right, wrong):
    books.configure(on_bad_portfolio="block")
    books.run(MON, WED)
    before, path = returns(books), books.folder / f"{file}-{TUE}.csv"
    path.write_text(path.read_text().replace(right, wrong))
    books("rerun", TUE, expect=3)
    offered = [step["commands"] for step in books.status(TUE)["next_steps"]]
    assert [f"positions dismiss {TUE}", f"positions rerun {TUE}"] in offered
    assert "positions skip" not in str(offered)  # a published day cannot be skipped

    books("dismiss", TUE, "--reason", "The resend is wrong")
    books("rerun", TUE)
    assert (books.states(TUE, WED), returns(books)) == (["published"] * 2, before)
    books("run", TUE)  # the dismissed file is still at the source
    assert (books.states(TUE, WED), returns(books)) == (["published"] * 2, before)


def test_a_correction_to_an_unsettled_trade_outdates_the_days_that_carry_it(project):
    project.configure(
        end=THU, positions={"cash_basis": "settled"}, transactions={"source": "trades-{date}.csv"}
    )
    header = "type,ticker,quantity,amount,settle_date"
    for day, units, price, cash in (
        (MON, 100, 60, 4000),
        (TUE, 150, 61, 4000),
        (WED, 150, 62, 4000),
        (THU, 150, 63, 950),
    ):
        held = f"ticker,quantity,market_value / A,{units},{units * price} / USD,{cash},{cash}"
        project.deliver(day, held, f"ticker,sector,quantity,market_value / A,Tech,1,{price}")
        project.write(f"trades-{day}.csv", header)
    project.write(f"trades-{TUE}.csv", f"{header} / buy,A,50,3000,{THU}")
    assert "rolls_forward" in project.run(MON, THU)  # the wrong amount shows when it settles
    assert returns(project)[WED][1] == pytest.approx(150 / 10_150)

    project.write(f"trades-{TUE}.csv", f"{header} / buy,A,50,3050,{THU}")
    project("run", TUE)
    assert project.status(WED)["state"] == "outdated"
    project("rerun", TUE, "--to", THU)
    earned = [each for _, each in returns(project).values()]
    assert earned == pytest.approx([100 / 10_000, 150 / 10_100, 150 / 10_250])
    rows = project.period(WED)
    project("run", WED, "--stored")
    assert project.period(WED).equals(rows)
