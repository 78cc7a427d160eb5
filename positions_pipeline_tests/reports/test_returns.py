"""`positions returns`, against published worked examples and figures worked by hand."""

import csv
import datetime as dt
import io
import math
import statistics

import pytest

from positions_pipeline_tests.reports.accounts import (
    HOLDINGS,
    Written,
    as_json,
    deliver,
    open_accounts,
    put_back_afterwards,
    trading_only_on,
)
from positions_pipeline_tests.support.project import FIVE, Project

INDEX = "ticker,sector,quantity,market_value / X,Tech,1,100"
JANUARY = "2024-12-31", "2025-01-15", "2025-01-31"
MONTH_ENDS = [dt.date(2022 + n // 12, n % 12 + 1, 1) - dt.timedelta(1) for n in range(1, 37)]
OURS, THEIRS = [0.03, -0.02] * 18, [0.01, 0.0, -0.01] * 12


def periods(project, name, date=None):
    found = as_json(project, "returns", date or project.keys["end"], "--portfolio", name)
    return {row["period"]: row for row in found["periods"]}


def keep_books(project, days, values, trades, **keys):
    """FUND holds only cash, so that its values, flows and income are just as they are given."""
    transactions = {"source": "trades-{date}.csv"}
    project.configure(**trading_only_on(*days), currency="USD", transactions=transactions, **keys)
    for day, value, rows in zip(days, values, ["", *trades], strict=True):
        project.deliver(day, f"{HOLDINGS} / FUND,USD,Cash,{value},{value}", INDEX)
        project.write(f"trades-{day}.csv", f"type,amount / {rows}")
    assert project.run(days[0], days[-1]) == ""
    return project


@pytest.mark.slow
def test_the_cfa_curriculums_dividend_paying_share(project):
    """Level I, "Money-Weighted and Time-Weighted Return", exhibit 11: 10.76% and 9.39% a year."""
    days = "2021-06-30", "2022-06-30", "2023-06-30"
    trades = "income,30 / deposit,220", "income,30"
    found = periods(keep_books(project, days, (200, 450, 480), trades, flows_at="end"), "FUND")
    # The book rounds the second year's return before it links the two.
    assert found["ITD"]["net"] == pytest.approx(0.1076, abs=1e-4)
    assert found["ITD"]["money_weighted"] == pytest.approx(0.0939, abs=5e-5)
    assert found["1Y"]["net"] == pytest.approx(0.0667, abs=5e-5)
    assert found["3Y"]["net"] is None


@pytest.mark.slow
def test_a_new_accounts_money_weighted_return_starts_with_its_first_money(project):
    days = "2024-03-01", "2024-03-04", "2024-03-05"
    keep_books(project, days, (0, 10_100, 10_200), ("deposit,10000 / income,100", "income,100"))
    found = [periods(project, "FUND", day)["ITD"]["money_weighted"] for day in days[1:]]
    assert found == pytest.approx([0.01, 0.02])


@pytest.mark.slow
def test_a_deposit_on_the_last_day_is_invested_for_the_day_on_which_it_earned(project):
    days = "2024-03-04", "2024-03-05", "2024-03-06"
    keep_books(project, days, (100, 101, 101_202), ("income,1", "deposit,100099 / income,1002"))
    assert periods(project, "FUND")["ITD"]["money_weighted"] == pytest.approx(1.01**2 - 1)


@pytest.mark.slow
@pytest.mark.parametrize("named", ["FUND", "*"])
def test_an_account_that_is_empty_for_a_while_leaves_no_gap(project, named):
    days = "2024-03-04", "2024-03-05", "2024-03-06", "2024-03-07"
    project.configure(
        **trading_only_on(*days),
        currency="USD",
        transactions={"source": "trades-{date}.csv"},
        portfolios={"OTHER": "INDEX", named: "INDEX"},
        composites={"ALL": {"portfolios": ["FUND", "OTHER"], "benchmark": "INDEX"}},
    )
    trades = "", "FUND,income,1 / FUND,withdrawal,101", "", "FUND,deposit,100 / FUND,income,2"
    for day, value, rows in zip(days, (100, 0, 0, 102), trades, strict=True):
        held = f"{HOLDINGS} / FUND,USD,Cash,{value},{value} / OTHER,USD,Cash,100,100"
        project.deliver(day, held, INDEX)
        project.write(f"trades-{day}.csv", f"portfolio_id,type,amount / {rows}")
    assert project.run(days[0], days[-1]) == ""
    assert periods(project, "FUND")["ITD"]["net"] == pytest.approx(1.01 * 1.02 - 1)
    if named == "FUND":
        assert periods(project, "ALL")["ITD"]["net"] == pytest.approx(1.005 * 1.01 - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changed_on", "currency", "right"),
    [
        ("2024-11-29", "USD", 1.1 * 1.02 - 1),
        ("2024-11-15", "USD", None),
        ("2024-11-29", "EUR", None),
    ],
)
def test_a_month_of_history_has_the_benchmark_of_its_time_and_currency_or_none(
    project, changed_on, currency, right
):
    months = "FUND,{0},0 / OLD,{0},{1} / INDEX,{0},{2}".format
    rows = months("2024-11-30", 0.1, -0.1), months("2024-12-31", 0.05, 0.02)
    project.write("history.csv", " / ".join(["id,as_of,return", *rows]))
    project.write("fx.csv", "as_of,currency,rate / 2024-12-31,EUR,1 / 2025-01-15,EUR,1")
    following = dt.date.fromisoformat(changed_on) + dt.timedelta(1)
    mandates = [
        {"benchmark": "OLD", "to": changed_on},
        {"benchmark": "INDEX", "from": following, "currency": currency},
    ]
    keys = {"history": {"source": "history.csv"}, "fx": {"source": "fx.csv", "base": "USD"}}
    keep_books(
        project, JANUARY[:2], (100, 101), ["income,1"], portfolios={"FUND": mandates}, **keys
    )
    assert periods(project, "FUND")["ITD"]["benchmark"] == pytest.approx(right)


def test_the_gips_handbooks_composite_and_its_yearly_table(project):
    """The example of the beginning assets weighting method: 12%, 14% and 11% come to 12.06%."""
    values = {"A": (450_000, 504_000), "B": (785_000, 894_900), "C": (1_400_000, 1_554_000)}
    composites = {"ALL": {"portfolios": list(values), "benchmark": "INDEX"}}
    days = "2023-12-29", "2024-12-31"
    assert open_accounts(project, values, days, (100, 110), composites=composites) == ""
    written = Written(project, "returns", "2024-12", "--portfolio", "ALL")
    (year,) = written.json["years"]
    assert year == {
        "year": 2024,
        "whole": True,
        "gross": pytest.approx(0.1206, abs=5e-5),
        "net": year["gross"],
        "benchmark": pytest.approx(0.1),
        "accounts": 3,
        "assets": 2_952_900,
        "dispersion": pytest.approx(math.sqrt(14 / 9) / 100),
        "deviation": None,
        "benchmark_deviation": None,
    }
    assert "2024 12.06% 12.06% 10.00% 3 2,952,900 1.25% n/a n/a" in written.page
    assert "claims no compliance" in written.page


def history(project, ours=OURS, months=MONTH_ENDS, name="FUND"):
    rows = [f"{name},{month},{r},{r + 0.001:.3f}" for month, r in zip(months, ours, strict=False)]
    rows += [f"INDEX,{month},{r}," for month, r in zip(MONTH_ENDS, THEIRS, strict=True)]
    project.write("history.csv", " / ".join(["id,as_of,return,gross", *rows]))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """In January FUND earns 200, takes in 5,000, pays fees of 30 and 10, and owes 73 bp a year."""
    project = Project(tmp_path_factory.mktemp("client"))
    history(project)
    return keep_books(
        project,
        JANUARY,
        (10_000, 15_200, 15_160),
        ("income,200 / deposit,5000", "management_fee,30 / fee,10"),
        flows_at="end",
        history={"source": "history.csv"},
        portfolios={"FUND": {"benchmark": "INDEX", "fee_bp": 73}},
    )


@pytest.fixture
def borrowed(client, tmp_path):
    with put_back_afterwards(client, tmp_path) as project:
        yield project


GROSS = 1.02 * 15_190 / 15_200
NET = 1.02 * (1 - 15 * 0.00002) * 15_160 / 15_200 * (1 - 16 * 0.00002)


def test_gross_and_net_link_the_history_with_the_days(client):
    found = periods(client, "FUND")
    assert [found["MTD"][name] for name in ("gross", "net")] == pytest.approx([GROSS - 1, NET - 1])
    growth = 1 + found["MTD"]["money_weighted"]
    assert 10_000 * growth + 5000 * growth ** (16 / 31) == pytest.approx(15_160)
    assert found["1Y"]["net"] == pytest.approx(1.03**5 * 0.98**6 * NET - 1)
    assert found["3Y"]["gross"] == pytest.approx((1.031**17 * 0.981**18 * GROSS) ** (1 / 3) - 1)
    assert found["ITD"]["benchmark"] == pytest.approx((1.01 * 0.99) ** (12 * 12 / 37) - 1)
    assert (found["1Y"]["money_weighted"], found["5Y"]["net"]) == (None, None)


def test_a_year_that_starts_within_a_month_of_the_history_is_not_known(client):
    found = periods(client, "FUND", JANUARY[1])
    assert (found["YTD"]["gross"], found["1Y"]["gross"]) == (pytest.approx(0.02), None)
    risk = as_json(client, "returns", JANUARY[1], "--portfolio", "FUND")["risk"]
    assert risk["volatility"] == pytest.approx(0.025 * math.sqrt(36 / 35 * 12))


def test_risk_is_that_of_the_last_36_months_gross(client):
    ours, theirs = [*(r + 0.001 for r in OURS[1:]), GROSS - 1], [*THEIRS[1:], 0]
    tracking_error = statistics.stdev(a - b for a, b in zip(ours, theirs, strict=True)) * 12**0.5
    excess = (1.031**17 * 0.981**18 * GROSS) ** (1 / 3) - (1.01**11 * 0.99**12) ** (1 / 3)
    assert as_json(client, "returns", "2025-01", "--portfolio", "FUND")["risk"] == pytest.approx(
        {
            "volatility": statistics.stdev(ours) * 12**0.5,
            "benchmark_volatility": statistics.stdev(theirs) * 12**0.5,
            "tracking_error": tracking_error,
            "information_ratio": excess / tracking_error,
            "max_drawdown": -0.019,
        }
    )


def test_the_page_the_workbook_the_terminal_csv_and_sql_give_one_table(client):
    written = Written(client, "returns", "2025-01", "--portfolio", "FUND")
    assert "Month to date +1.93% +1.67% +0.00% +1.27%" in written.page
    assert "5 years annualised n/a n/a n/a n/a" in written.page
    assert "Those before 2025-01-01 are the firm's own monthly history" in written.page
    assert "Checked against transactions" in written.remarks
    assert "MTD 1.93% 1.67% 0.00% 1.27%" in " ".join(written.terminal.split())
    nets = pytest.approx([row["net"] for row in written.json["periods"]])
    assert [row[2] for row in written.workbook["Returns"].values][1:] == nets
    assert [row["net"] for row in client.sql("select net from returns")] == nets
    rows = csv.DictReader(
        io.StringIO(client("returns", "2025-01", "--all", "--format", "csv").stdout)
    )
    assert [float(row["net"]) if row["net"] else None for row in rows] == nets
    assert len(list(written.workbook["Months"].values)) == 1 + 37


@pytest.mark.slow
def test_the_lock_and_as_of_cover_the_history_and_the_fee(borrowed):
    project, signed_off = borrowed, periods(borrowed, "FUND")
    project("lock", JANUARY[-1], "--reason", "Sent to the client")
    then = dt.datetime.now(dt.UTC).isoformat()
    history(project, [0.05, *OURS[1:]])
    project.configure(portfolios={"FUND": "INDEX"})
    held = Written(project, "returns", "2025-01", "--portfolio", "FUND")
    assert held.json["periods"] == list(signed_off.values())
    assert "Correction waiting" in held.remarks

    project("unlock", JANUARY[1], "--reason", "The fee was waived")
    project("rerun", JANUARY[1], "--to", JANUARY[2])
    restated = periods(project, "FUND")
    remarks = as_json(project, "returns", "2025-01", "--portfolio", "FUND")["remarks"]
    assert any(
        "history that was stored with this day has been changed" in r["why"] for r in remarks
    )
    assert restated["MTD"]["net"] == pytest.approx(1.02 * 15_160 / 15_200 - 1)
    assert restated["ITD"]["gross"] > signed_off["ITD"]["gross"]
    as_sent = as_json(project, "returns", "2025-01", "--portfolio", "FUND", "--as-of", then)
    assert as_sent["periods"] == list(signed_off.values())


def test_bad_history_is_refused_by_name(project):
    history(project)
    open_accounts(project, {"FUND": (1000, 1010)}, JANUARY, history={"source": "history.csv"})
    later = [*MONTH_ENDS[1:], dt.date(2025, 1, 31)]
    for fault, said in (
        ({"months": MONTH_ENDS[:5] + MONTH_ENDS[6:]}, "FUND has a gap before 2022-07"),
        (
            {"months": MONTH_ENDS[:5] + MONTH_ENDS[4:]},
            "FUND has an overlap: 2022-05 is given twice",
        ),
        ({"months": MONTH_ENDS[:-1]}, "a gap for FUND: its last month ends on 2024-11-30"),
        ({"months": later}, "an overlap for FUND: its last month ends on 2025-01-31"),
        (
            {"months": [month.replace(day=1) for month in later]},
            "FUND is not dated at a month's end",
        ),
        ({"ours": [0.6, -0.3] * 18}, "FUND seems to be in percent"),
        ({"name": "FUNDS"}, "FUNDS fits no portfolio, composite or benchmark"),
    ):
        history(project, **fault)
        assert said in project.run(JANUARY[1], stages=FIVE[-1:])


@pytest.mark.slow
def test_an_account_that_opens_later_is_held_to_its_history_when_it_is_reported(project):
    history(project, name="LATE", months=MONTH_ENDS[:-1])
    portfolios = {"FUND": "INDEX", "LATE": {"benchmark": "INDEX", "from": JANUARY[1]}}
    values = {"FUND": (1000, 1010, 1020), "LATE": (None, 500, 510)}
    open_accounts(
        project, values, JANUARY, portfolios=portfolios, history={"source": "history.csv"}
    )
    done = project("returns", "2025-01", "--all", "--out", project.folder / "out", expect=3)
    assert "[history] has a gap for LATE" in done.output
    assert [page.name for page in (project.folder / "out").iterdir()] == ["FUND.html"]


@pytest.mark.slow
def test_a_skipped_account_has_returns_again_for_the_periods_after_the_skip(project):
    days = "2024-12-31", "2025-01-15", "2025-01-31", "2025-02-28"
    project.configure(**trading_only_on(*days), portfolios={"A": "INDEX", "B": "INDEX"})
    deliver(project, {"A": (1000, 1010, 1020, 1030), "B": (500, None, 500, 510)}, days)
    project.run(days[0], days[1])
    assert (
        "B has a gap at 2025-01-15"
        in project("returns", days[1], "--portfolio", "B", expect=3).output
    )
    project("skip", days[1], "--portfolio", "B", "--reason", "Never delivered")
    assert project.run(days[1], days[3]) == ""
    found = periods(project, "B")
    assert [found[name]["net"] for name in ("MTD", "YTD", "ITD")] == [
        pytest.approx(0.02),
        None,
        None,
    ]
