import pytest

from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.stages import Stage
from positions_pipeline_tests.support.books import a_day, audit_of, build, join, judged, period
from positions_pipeline_tests.support.project import MON, TUE

H = "ticker,quantity,market_value / "
INDEX = H + "X,1,100"
BOND = "ticker,asset_class,quantity,price / B,Bond,10000,{}"


def values(file, **keys):
    return build(a_day(**keys), file, INDEX)[Stage.FILTERED].rows["market_value"].to_list()


def warnings(file, **keys):
    day = a_day(**keys)
    fetched = build(day, file, INDEX, until=Stage.FETCH_POSITIONS)[Stage.FETCH_POSITIONS]
    findings = audit_of(day, Stage.FETCH_POSITIONS, fetched)[0]["weights_sum"].findings
    return " ".join(f"{finding.severity}: {finding.text}" for finding in findings)


def total_return(table):
    return (table.portfolio_weight * table.portfolio_return).sum()


def test_a_bond_is_priced_in_percent_of_par():
    assert values(BOND.format("98.00%")) == [9800]
    assert values(BOND.format(98), multipliers={"bond": 0.01}) == [9800]


@pytest.mark.parametrize("kind", ["Bond", "Fixed Income", "Equity Option"])
def test_a_bond_or_option_with_no_multiplier_is_refused(kind):
    with pytest.raises(DeliveryError, match=r"row 2: B .* no multiplier"):
        values(BOND.format(98).replace("Bond", kind))


def test_a_bond_fund_is_no_bond():
    assert values(BOND.format(98).replace("Bond", "Bond ETF")) == [980000]


def test_options_are_valued_with_their_multiplier():
    assert values("ticker,Quantity,Price,Multiplier / C,10,5,100") == [5000]


def test_a_value_per_unit_is_never_compared_with_a_quoted_price():
    file = "ticker,quantity,price,market_value / B,{},{},{}"
    table = period((file.format(10000, 99, 9900), INDEX), (file.format("", 99.99, 9999), INDEX))
    assert table.portfolio_return["B"] == pytest.approx(0.01)
    table = period((file.format(10000, "", 9900), INDEX), (file.format("", 99.99, 9999), INDEX))
    assert table.return_source["B"] == "none"


@pytest.mark.parametrize(("first", "keys"), [(9800, {}), (10049, {"accrued_in_value": True})])
def test_a_coupon_replaces_the_income_that_had_accrued(first, keys):
    file = "ticker,quantity,market_value,accrued / B,10000,{},{}"
    coupon = f"ticker,ex_date,dividend / B,{TUE},0.025"
    table = period(
        (file.format(first, 249), INDEX),
        (file.format(9800, 0), INDEX),
        corporate_actions=coupon,
        ours=keys,
    )
    assert table.portfolio_return["B"] == pytest.approx(1 / 10049)


def test_a_future_counts_at_its_exposure():
    file = (
        "name,asset_class,quantity,market_value,exposure / Cash,Cash,{0},{0}, / ES,Future,1,0,{1}"
    )
    table = period((file.format(50000, 250000), INDEX), (file.format(52500, 252500), INDEX))
    assert table.portfolio_weight.to_dict() == {"Cash": 1, "ES": 5, "Futures offset": -5, "X": 0}
    assert total_return(table) == pytest.approx(0.05)
    assert set(table.return_source.drop("X")) == {"price"}


def test_foreign_cash_earns_its_currencys_return_with_or_without_a_quantity():
    rates = f"as_of,currency,rate / {MON},JPY,151.5 / {TUE},JPY,150"
    for quantities in (("151500", "303000"), ("1", "1"), ("", "")):
        files = [
            (f"name,quantity,market_value,currency / Cash,{quantity},{balance},JPY", INDEX)
            for quantity, balance in zip(quantities, (151500, 303000), strict=True)
        ]
        table = period(*files, fx=rates, top={"currency": "USD"}, ours={"values_in": "local"})
        assert table.portfolio_return["Cash"] == pytest.approx(0.01)


def test_weights_that_fall_short_leave_cash_and_are_not_scaled_up():
    file = "ticker,quantity,market_value,weight / A,1,{},0.9"
    table = period((file.format(90), INDEX), (file.format(99), INDEX), ours={"remainder": "Cash"})
    assert table.portfolio_weight[["A", "Cash"]].tolist() == pytest.approx([0.9, 0.1])
    assert total_return(table) == pytest.approx(0.09)
    assert "block" in warnings(file.format(90).replace("0.9", "0.7"), remainder="Cash")


def test_a_holding_that_is_sold_out_is_priced_from_the_file():
    prices = f"as_of,ticker,price / {MON},A,50 / {TUE},A,51 / {TUE},B,49"
    before, after = H + "A,2,100 / B,2,100 / C,1,1", H + "C,1,1"
    table = period((before, INDEX), (after, INDEX), prices=prices)
    assert table.portfolio_return[["A", "B"]].tolist() == pytest.approx([0.02, -0.02])


def test_a_holding_that_is_sold_out_takes_no_other_portfolios_price():
    file = "portfolio_id,ticker,quantity,market_value / P,C,1,1 / Q,A,1,{} {}"
    table = period(
        (file.format(100, "/ P,A,1,100"), INDEX), (file.format(103, ""), INDEX), {"*": "INDEX"}
    )
    assert table.return_source["A"].tolist() == ["none", "price"]


@pytest.mark.parametrize(("left", "expected"), [(140, (0, "none")), (1000, (-1, "price"))])
def test_a_value_of_nought_is_a_total_loss_unless_it_is_the_remnant_of_a_sale(left, expected):
    table = period((H + "A,1000,50000 / B,1,9", INDEX), (H + f"A,{left},0 / B,1,9", INDEX))
    assert (table.portfolio_return["A"], table.return_source["A"]) == expected


def test_a_quote_is_finer_than_a_value_that_is_rounded_to_a_whole_number():
    file = "ticker,quantity,price,market_value / A,1,{},{}"
    table = period((file.format(2.4, 2), INDEX), (file.format(2.52, 3), INDEX))
    assert table.portfolio_return["A"] == pytest.approx(0.05)


@pytest.mark.parametrize(("whose", "expected"), [("benchmark", -0.01), ("own", 0.04)])
def test_prices_that_differ_are_refused_whosever_are_used(whose, expected):
    files, top = [(H + "A,1,100",) * 2, (H + "A,1,104", H + "A,1,99")], {"portfolio_prices": whose}
    assert period(*files, top=top).portfolio_return["A"] == pytest.approx(expected)
    assert "A in FUND moved +4.00%, and -1.00% in INDEX" in judged(*files, top=top).refused


@pytest.mark.parametrize("identifier", ["security_id", "isin", "ticker"])
def test_rows_under_one_identifier_at_other_prices_are_other_holdings(identifier):
    code = "KR0000000001" if identifier == "isin" else "KRW"
    rows = f"{code},Won cash,1300000,{{}} / {code},Won forward,13000000,-1"
    file = f"{identifier},name,quantity,market_value / {rows}"
    table = join(file.format(1000), INDEX).dropna(subset="name").set_index("name")
    assert table.portfolio_weight.to_dict() == pytest.approx(
        {"Won cash": 1000 / 999, "Won forward": -1 / 999}
    )
    returns = (
        period((file.format(1000), INDEX), (file.format(1010), INDEX))
        .set_index("name")
        .portfolio_return
    )
    assert returns["Won cash"] == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("rows", "holdings"),
    [
        ("1,Equity,10,1000 / 1,Option,10,1000", 2),
        ("1,Equity,10,1000 / 1,Equity,10,50", 2),
        ("1,Equity,10,1000 / 1,,5,501", 1),
        ("1,Equity,10,34 / 1,Equity,1,3", 1),
    ],
    ids=["another kind", "another price", "lots", "lots with rounded values"],
)
def test_lots_are_summed_only_when_they_are_the_same_thing(rows, holdings):
    assert len(values(f"security_id,asset_class,quantity,market_value / {rows}")) == holdings


def test_two_portfolios_may_mark_one_security_differently():
    file = "portfolio_id,security_id,quantity,market_value / P,1,10,1000 / Q,1,10,1200"
    assert set(join(file, INDEX, {"*": "INDEX"}).security_id) == {"1", "X"}
