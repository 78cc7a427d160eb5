"""Contributions from two closes and the transactions between them, worked by hand."""

import re
from itertools import permutations

import pytest

from positions_pipeline_tests.support.books import judged
from positions_pipeline_tests.support.project import MON, TUE

H = "ticker,asset_class,quantity,market_value"
T = "type,ticker,quantity,amount"
INDEX = "ticker,quantity,market_value / X,1,100"
DOLLARS = {"currency": "USD"}


def cash(amount):
    return f"USD,Cash,{amount},{amount}"


def day(before, after, booked, header=T, holdings=H, **keys):
    closes = ((f"{holdings} / {rows}", INDEX) for rows in (before, after))
    return judged(*closes, transactions=f"{header} / {booked}".removesuffix(" / "), **keys)


def published(*files, **keys):
    found = day(*files, **keys)
    assert (found.refused, found.warned) == ("", "")
    assert found.table.portfolio_weight.sum() == pytest.approx(1)
    return found


def test_a_purchase_below_the_close_is_trading_and_a_fee_has_a_row_of_its_own():
    found = published(
        f"A,,100,6000 / {cash(4000)}",
        f"A,,100,6120 / B,,50,2050 / {cash(1985)}",
        "buy,B,50,2010 / fee,,,5",
    )
    table = found.table.drop("X")
    assert table.portfolio_contribution.to_dict() == pytest.approx(
        {"A": 0.012, "B": 0.004, "Fees": -0.0005, "USD": 0}
    )
    assert table.trading_contribution.to_dict() == pytest.approx(
        {"A": 0, "B": 0.004, "Fees": 0, "USD": 0}
    )
    assert table.portfolio_weight.to_dict() == pytest.approx(
        {"A": 0.6, "B": 0, "Fees": 0, "USD": 0.4}
    )


@pytest.mark.parametrize(
    "rows", list(permutations(["deposit,,,1000", "buy,A,10,1000", "sell,A,10,1010"]))
)
def test_an_empty_account_that_is_funded_and_trades_has_a_return(rows):
    assert published(cash(0), cash(1010), " / ".join(rows)).total == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("before", "after", "booked"),
    [
        (cash(100), "A,,1,101101", "deposit,,,100000 / buy,A,1,100100"),
        ("A,,100,10000", cash(10), "sell,A,100,10100 / withdrawal,,,10090"),
        ("A,,100,10000", cash(0), "sell,A,100,10100 / withdrawal,,,10100"),
    ],
)
def test_an_inflow_counts_from_the_start_of_the_day_and_an_outflow_at_its_end(
    before, after, booked
):
    assert published(before, after, booked).total == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("flows_at", "expected"), [("mixed", 0.005), ("start", 0.005), ("end", 0.01)]
)
def test_flows_at_decides_the_base(flows_at, expected):
    files = "A,,1,1000", f"A,,1,1010 / {cash(1000)}", "deposit,,,1000"
    assert published(*files, top={"flows_at": flows_at}).total == pytest.approx(expected)


def test_a_day_with_no_positive_base_has_no_return_and_says_so():
    found = day(cash(0), cash(5), "deposit,,,100 / income,,,5 / withdrawal,,,100")
    assert found.table.empty
    assert "nothing invested" in found.warned


def test_equal_fills_are_two_trades_unless_they_repeat_an_id():
    files, header = (cash(1000), f"A,,2,200 / {cash(800)}"), f"transaction_id,{T}"
    assert published(*files, "1,buy,A,1,100 / 2,buy,A,1,100", header).total == 0
    assert (
        "rows [2, 3] of FUND repeat the id 1"
        in day(*files, "1,buy,A,1,100 / 1,buy,A,1,100", header).refused
    )


@pytest.mark.parametrize(
    ("booked", "shares", "gain"),
    [
        ("sell,A,1,-3", 499, -5),
        ("fee,A,,-4", 500, 4),
        ("income,A,500,20 / income,A,500,-20 / income,A,500,22", 500, 22),
        ("tax,A,,30 / tax,A,,-30 / tax,A,,15", 500, -15),
    ],
)
def test_each_amount_keeps_its_sign(booked, shares, gain):
    left = 1000 + gain + 2 * (500 - shares)
    found = published(
        f"A,,500,1000 / {cash(1000)}", f"A,,{shares},{2 * shares} / {cash(left)}", booked
    )
    assert found.table.portfolio_contribution["A"] == pytest.approx(gain / 2000)


@pytest.mark.parametrize(
    ("row", "keys"), [("buy,A,10,1000", {}), ("buy,A,-10,1000", {"signed": True})]
)
def test_a_cancellation_reverses_its_row(row, keys):
    files = f"A,,20,2000 / {cash(0)}", f"A,,10,1000 / {cash(1000)}", f"T1,{row}"
    assert published(*files, f"cancels,{T}", booked_keys=keys).total == 0


def test_a_dividend_after_the_sale_belongs_to_its_security():
    row = published(cash(1000), cash(1020), "income,A,,20").table.loc["A"]
    assert (row.portfolio_weight, row.portfolio_contribution) == pytest.approx((0, 0.02))


def test_a_sale_prices_a_holding_that_has_no_close():
    row = published(f"A,,10,1000 / {cash(1000)}", cash(2030), "sell,A,10,1030").table.loc["A"]
    assert (row.portfolio_return, row.return_source) == (pytest.approx(0.03), "price")


@pytest.mark.parametrize("amount", ["", 1000, 1500])
def test_shares_that_leave_in_kind_leave_at_their_value_and_not_their_cost(amount):
    files = f"A,,20,3000 / {cash(100)}", f"A,,10,1500 / {cash(100)}", f"transfer_out,A,10,{amount}"
    assert published(*files).total == 0


@pytest.mark.parametrize("booked", ["income,A,,98 / buy,A,1,98", "income,A,1,"])
def test_a_reinvested_dividend_is_no_flow(booked):
    found = published("A,,49,4900", "A,,50,4900", booked)
    assert (found.total, found.side_tables["net_assets"]["flow"][0]) == (0, 0)


def test_a_currency_trade_is_no_flow_and_costs_its_spread():
    found = published(
        "EUR,Cash,900,900,EUR / USD,Cash,1000,1000,USD",
        "EUR,Cash,450,450,EUR / USD,Cash,1498,1498,USD",
        "exchange,,,-450,EUR / exchange,,,498,USD",
        f"{T},currency",
        f"{H},currency",
        fx=f"as_of,currency,rate / {MON},EUR,0.9 / {TUE},EUR,0.9",
        top=DOLLARS,
        ours={"values_in": "local"},
    )
    assert (found.total, found.table.trading_contribution.sum()) == pytest.approx((-0.001, -0.001))
    assert found.side_tables["net_assets"]["flow"][0] == 0


def test_a_short_sale_gains_when_the_price_falls():
    found = published(cash(1000), f"A,,-10,-490 / {cash(1500)}", "sell,A,10,500")
    assert found.table.trading_contribution["A"] == pytest.approx(0.01)


def test_a_futures_margin_needs_no_transaction_and_its_trades_move_no_cash():
    found = published(
        "ES,Future,2,0,20000, / USD,Cash,10000,10000,,",
        "ES,Future,3,0,30300, / USD,Cash,10248,10248,,",
        "buy,ES,1,2,10050",
        f"{T},price",
        f"{H},exposure,price",
    )
    assert found.table.portfolio_contribution["ES"] == pytest.approx(0.0248)


def test_an_accrual_changes_with_no_transaction_and_counts_once_when_it_is_paid():
    keys = {"ours": {"accrual_classes": ["Receivable"]}}
    owed, paid = f"A,,10,980 / DIV,Receivable,20,20 / {cash(1)}", f"A,,10,980 / {cash(21)}"
    assert published(f"A,,10,1000 / {cash(1)}", owed, "", **keys).total == pytest.approx(0)
    assert published(owed, paid, "income,A,,20", **keys).total == pytest.approx(0)


def test_a_sale_whose_cash_is_nowhere_in_the_holdings_is_refused_with_that_cause():
    before, after = f"A,,50,5000 / {cash(1000)}", cash(1000)
    assert "shown only as settled" in day(before, after, "sell,A,50,5000").refused
    owed = f"{after} / OPEN,Unsettled,5000,5000"
    assert published(before, owed, "sell,A,50,5000", ours={"cash_classes": "Unsettled"}).total == 0


@pytest.mark.parametrize(("is_listed", "is_booked"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize(
    ("after", "listed", "booked"),
    [
        (f"P,,10,800 / C,,5,200 / {cash(100)}", ",,C,0.5,", "corporate_action,C,5,"),
        (
            f"C,,5,700 / {cash(400)}",
            ",30,C,0.5,yes",
            "corporate_action,P,-10,300 / corporate_action,C,5,",
        ),
        (f"P,,40,1000 / {cash(100)}", "4,,,,", "corporate_action,P,30,"),
    ],
    ids=["spin-off", "merger", "split"],
)
def test_an_action_that_is_listed_booked_or_both_counts_once(
    after, listed, booked, is_listed, is_booked
):
    actions = "ticker,ex_date,split,cash,receives,ratio,ends" + f" / P,{TUE},{listed}" * is_listed
    found = published(
        f"P,,10,1000 / {cash(100)}", after, booked * is_booked, corporate_actions=actions
    )
    assert found.total == pytest.approx(0)
    assert found.table.portfolio_contribution.tolist() == pytest.approx([0] * len(found.table))


@pytest.mark.parametrize(
    ("after", "booked", "said"),
    [
        ("A,,150,15000 / USD,Cash,5000,5000", "", "A in FUND does not roll.*a missing purchase"),
        (
            "A,,150,15000 / USD,Cash,5000,5000",
            "buy,A,50,5000 / buy,A,50,5000",
            "row 3 is a doubled row",
        ),
        ("A,,150,15000 / USD,Cash,5000,5000", "sell,A,50,5000", "row 2 has the wrong sign"),
        ("A,,200,10000 / USD,Cash,10000,10000", "", "a split of 2 for 1.* would be 5,000.00"),
        ("A,,100,10000 / USD,Cash,10300,10300", "", "USD cash in FUND .* 300.00 USD more"),
    ],
)
def test_what_does_not_roll_forward_is_named_with_its_likely_cause(after, booked, said):
    assert re.search(said, day(f"A,,100,10000 / {cash(10000)}", after, booked, top=DOLLARS).refused)


def test_a_basis_point_of_cash_may_be_unexplained_and_is_a_flow():
    found = published(cash(100_000), cash(100_009), "")
    assert found.total == 0
    assert found.side_tables["movements"]["origin", "type", "flow"].rows() == [
        ("inferred", "deposit", 9)
    ]
    assert found.side_tables["net_assets"]["flow", "proof"].rows() == [(9, "transactions")]


def test_a_booked_purchase_settles_what_looks_like_a_split():
    assert published(
        f"A,,100,10000 / {cash(5000)}", f"A,,200,10000 / {cash(0)}", "buy,A,100,5000"
    ).total == pytest.approx(-1 / 3)


@pytest.mark.parametrize(
    ("booked", "said"),
    [
        ("Kauf,A,1,100,", "transactions: file.csv, row 2: the type 'Kauf' is not known.*`types`"),
        ("buy,,1,100,", "row 2: this buy names no security"),
        ("fee,,,,", "row 2: this fee has no amount"),
        ("fee,,,5,CHF", r"row 2: this fee is in CHF.*\[fx\]"),
    ],
)
def test_a_row_that_cannot_be_used_is_refused_with_its_place(booked, said):
    assert re.search(said, day(cash(100), cash(100), booked, f"{T},currency", top=DOLLARS).refused)


def test_the_official_return_must_be_met_within_two_basis_points():
    files = "A,,1,1000", "A,,1,1010", ""
    assert not day(*files, official=f"as_of,id,return / {TUE},FUND,0.0101").refused
    assert "5.0 bp apart" in day(*files, official=f"as_of,id,return / {TUE},FUND,0.0105").refused


@pytest.mark.parametrize("column", ["ticker", "security_id"])
@pytest.mark.parametrize("label", ["USD", "Cash", "CASH_USD", "USD-CASH"])
def test_cash_is_known_by_its_label_in_a_file_with_no_asset_class(column, label):
    found = published(
        f"A,100,6000 / {label},4000,4000",
        f"A,110,6710 / {label},3395,3395",
        "buy,A,10,605",
        header=f"type,{column},quantity,amount",
        holdings=f"{column},quantity,market_value",
    )
    assert found.total == pytest.approx(0.0105)
