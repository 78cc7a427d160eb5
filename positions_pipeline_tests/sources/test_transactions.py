"""A file of transactions: every row is kept as it was written."""

import datetime as dt

import pytest

from positions_pipeline.errors import DeliveryError
from positions_pipeline_tests.sources.reader import read, reading

HEADER = "type,ticker,quantity,amount"


def transactions(content, **keys):
    return read(content, "transactions", **keys)


def test_a_row_needs_only_its_type_and_a_quantity_or_an_amount():
    rows = transactions(f"{HEADER} / Kauf,A,5,-50 / Einzahlung,,,100 / Split,A,5,")
    assert rows.rows() == [
        ("A", "Kauf", 5, -50),
        (None, "Einzahlung", None, 100),
        ("A", "Split", 5, None),
    ]
    assert transactions("type,amount / fee,2 / tax,").rows() == [("fee", 2), ("tax", None)]


def test_equal_rows_and_rows_that_equal_a_sum_are_all_kept():
    file = f"{HEADER} / buy,A,5,617.25 / buy,A,5,617.25 / deposit,,,1234.50 / withdrawal,,,2469.00"
    assert transactions(file)["amount"].to_list() == [617.25, 617.25, 1234.5, 2469]


@pytest.mark.parametrize("content", [HEADER, f"{HEADER} / No transactions today.", b"type,amount"])
def test_a_quiet_day_has_no_rows(content):
    assert reading(content, "transactions").rows.is_empty()


def test_a_file_may_hold_many_days_and_a_trade_date_is_not_one_of_them():
    file = "{},type,amount / 2024-05-09,fee,1 / 2024-05-10,fee,2"
    days = [dt.date(2024, 5, 9), dt.date(2024, 5, 10)]
    assert transactions(file.format("as_of"))["as_of"].to_list() == days
    assert "as_of" not in transactions(file.format("Trade Date"))
    assert "as_of" not in transactions(file.format("Date"))


@pytest.mark.parametrize("total", ["Total,,,5", ",Total,,5", ",Total,1,5", "Transactions Total,5"])
def test_a_labelled_total_is_no_transaction_but_a_row_with_a_type_is(total):
    rows = transactions(f"{HEADER} / buy,Total,1,2 / fee,,,3 / {total}")
    assert rows["amount"].to_list() == [2, 3]


def test_a_column_of_buys_and_sells_is_not_a_holdings_side():
    assert transactions("Side,ticker,quantity,type / Sell,A,5,trade")["quantity"].item() == 5


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("ticker,amount / A,1", "the column type is missing"),
        ("type,ticker / buy,A", "the column quantity or amount is missing"),
        (f"{HEADER} / ,A,1,5", "row 2.*is no type"),
        ("as_of,type,amount / 2024-05-09,fee,1 / ,fee,2", "row 3.*is not a date"),
        (f"{HEADER} / buy,A,1,5 / fee,2", "row 3: it has 2 cells"),
        (f"{HEADER} / buy,A,1,5 / Record count,2", "counts 2 records and there are 1"),
    ],
)
def test_a_bad_file_of_transactions_is_refused(content, said):
    with pytest.raises(DeliveryError, match=said):
        transactions(content)
