"""A row's currency is read from wherever the file shows it, or the file is refused."""

import pytest

from positions_pipeline.errors import DeliveryError
from positions_pipeline_tests.sources.reader import read


def currencies(content, kind="positions", **keys):
    rows = read(content, kind, **keys)
    return rows["currency"].to_list() if "currency" in rows else None


@pytest.mark.parametrize("header", ["Ccy", "CUR", "Local Currency", "Währung", "CurrencyPrimary"])
def test_an_unmapped_column_of_currencies_is_read_in_the_case_that_it_has(header):
    file = f"ticker,market_value,{header} / A,1,USD / B,2,GBp / C,3,ZAr / D,4,ILs / Total,10,"
    assert currencies(file) == ["USD", "GBp", "ZAr", "ILs"]
    assert currencies(file, columns={"currency": []}) is None


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("prices", "as_of,ticker,price,Ccy / 2024-05-10,A,1,JPY"),
        ("transactions", "type,amount,Ccy / fee,1,JPY"),
        ("corporate_actions", "ex_date,ticker,dividend,Ccy / 2024-05-10,A,1,Yen"),
        ("fx", "as_of,currency,rate / 2024-05-10,Japanese Yen,150"),
    ],
)
def test_every_kind_of_feed_finds_its_currencies(kind, file):
    assert currencies(file, kind) == ["JPY"]


def test_columns_of_currencies_that_differ_are_left_to_the_user():
    file = "ticker,market_value,Base Ccy,Local Ccy / A,1,USD,USD / B,2,USD,JPY"
    with pytest.raises(DeliveryError, match="`currency = 'Base Ccy'` or `currency = 'Local Ccy'`"):
        read(file)
    assert currencies(file, columns={"currency": "Local Ccy"}) == ["USD", "JPY"]
    assert currencies(file.replace("JPY", "USD")) == ["USD", "USD"]


def test_rates_flags_and_the_currency_of_a_fee_are_not_the_rows_currency():
    assert not currencies(
        "ticker,weight,Ccy Rate,Ccy Flag,Fee Ccy / A,1,1.5,Yes,EUR / B,1,2,No,USD"
    )


@pytest.mark.parametrize(
    ("row", "expected"),
    [("60,60", None), ("65,60", ["USD", "EUR"]), ("65,65", ["USD", "EUR"])],
    ids=["all in dollars", "a local price", "a local value"],
)
def test_weights_may_show_that_an_unmapped_currency_is_only_a_label(row, expected):
    file = f"ticker,quantity,price,market_value,weight,Ccy / A,1,40,40,0.4,USD / B,1,{row},0.6,EUR"
    assert currencies(file) == expected


def test_a_small_cash_balance_that_is_priced_per_100_leaves_the_currency_a_label():
    rows = "A,1,4000,4000,0.4,USD / B,1,5997,5997,0.5997,EUR / NOK,30,10,3,0.0003,NOK"
    assert currencies(f"ticker,quantity,price,market_value,weight,Ccy / {rows}") is None


@pytest.mark.parametrize("header", ["currency", "Ccy"])
def test_names_of_currencies_become_codes(header):
    names = ["Japanese Yen", "YEN", "Euros", "U.S. Dollar", "Pound Sterling", "Schweizer Franken"]
    file = f"ticker,market_value,{header} / " + " / ".join(f"A,1,{name}" for name in names)
    assert currencies(file) == ["JPY", "JPY", "EUR", "USD", "GBP", "CHF"]


@pytest.mark.parametrize("header", ["currency", "Ccy"])
def test_several_words_that_are_not_all_currencies_are_refused_unless_converted(header):
    file = f"ticker,market_value,{header} / A,1,Euro / B,2,Peso"
    with pytest.raises(DeliveryError, match=r"row 3.*'Peso' is not a currency code.*`values_in"):
        read(file)
    assert currencies(file, values_in="base") is None


def test_a_slip_among_codes_is_a_fault_of_its_row():
    with pytest.raises(DeliveryError, match=r"row 3.*'US D' is not a currency code"):
        read("ticker,market_value,currency / A,1,JPY / B,2,US D", values_in="base")


@pytest.mark.parametrize(
    ("cells", "keys", "expected"),
    [
        (("€5", "£7"), {}, ["EUR", "GBP"]),
        (("US$ 5", "(7 JPY)"), {}, ["USD", "JPY"]),
        (("$5", "7 €"), {"currency": "CAD"}, ["CAD", "EUR"]),
        (("5", "€7"), {}, [None, "EUR"]),
        (("€5", "7"), {}, ["EUR", None]),
        (("€5", "€7"), {}, ["EUR", "EUR"]),
        (("$5", "$7"), {}, None),
        (("$5", "7"), {}, None),
    ],
)
def test_a_sign_that_only_one_currency_has_gives_the_currency(cells, keys, expected):
    assert currencies("ticker,market_value / A,{} / B,{}".format(*cells), **keys) == expected


@pytest.mark.parametrize(
    ("file", "keys", "said"),
    [
        ("market_value / A,$5 / B,¥7", {}, "several currencies share"),
        ("market_value / A,$5 / B,¥7", {"currency": "USD"}, "row 3.*several currencies share"),
        ("market_value / A,5 / B,¥7", {}, "row 3.*several currencies share"),
        ("market_value / A,¥5 / B,7", {}, "row 2.*several currencies share"),
        ("quantity,price / A,1,$5 / B,1,¥7", {}, "several currencies share"),
        ("market_value / A,€5 / B,£7", {"values_in": "base"}, '`values_in` is not "base"'),
        ("market_value,currency / A,$5,USD / B,¥7,USD", {}, "row 3.*another currency"),
    ],
)
def test_amounts_with_different_signs_are_never_added_up(file, keys, said):
    with pytest.raises(DeliveryError, match=said):
        read(f"ticker,{file}", **keys)


def test_a_column_of_codes_settles_a_shared_sign():
    assert currencies("ticker,market_value,Ccy / A,$5,CAD / B,¥7,JPY") == ["CAD", "JPY"]


def test_a_header_called_currency_decides_unless_it_hides_a_column_that_varies():
    file = "ticker,market_value,{} / A,1,USD,USD / B,2,JPY,USD"
    assert currencies(file.format("Currency,Base Currency")) == ["USD", "JPY"]
    with pytest.raises(DeliveryError, match="`currency = 'Currency'` or `currency = 'Local Ccy'`"):
        read(file.format("Local Ccy,Currency"))
