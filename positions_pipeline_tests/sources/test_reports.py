"""Totals, counts, notes, pages and accounts: every line of a report is accounted for."""

import datetime as dt
import json
import re
import tomllib
from pathlib import Path

import pytest

from positions_pipeline.errors import DeliveryError
from positions_pipeline_tests.sources.reader import read, reading, values

HEADER = "ticker,name,quantity,market_value"
ROWS = "A,Alpha,1,60 / B,Beta,2,40"
TABLE = f"{HEADER} / {ROWS}"
ACCOUNTS = "portfolio_id,ticker,market_value / ONE,A,60 / ONE,B,40 / {} / TWO,C,7 / TWO,D,5 / {}"


def faults(content, **feed):
    rows = reading(content, **feed).rows.drop_nulls("fault")
    return dict(rows.select("portfolio_id", "fault").rows())


@pytest.mark.parametrize(
    "total",
    [
        ",,,100",
        ",Kokku,,100",
        "Kokku,,3,100",
        "KOKKU,,,100",
        "合計,,,100",
        "Account Total,--,--,$100.00",
        "Total,100",
        "Kokku,100",
        "Total equities,3,100",
        ",Sub Total,,100 / ,Total,,100 / ,GRAND TOTAL,,100",
    ],
)
def test_a_line_that_is_the_sum_of_the_rows_is_not_a_holding(total):
    assert values(f"{TABLE} / {total}") == [60, 40]


@pytest.mark.parametrize("total", [",Total,,103", ",Total equities,,90", "Total,130"])
def test_a_total_whose_rows_are_missing_is_refused(total):
    with pytest.raises(DeliveryError, match=r"row 4: .*says \d+.00 and the rows come to 100.00"):
        read(f"{TABLE} / {total}")


def test_a_short_total_line_is_checked_though_its_value_stands_under_another_header():
    with pytest.raises(DeliveryError, match=r"says 128,579,859\.13"):
        read("quantity,name,ticker,market_value / 1,Alpha,A,60.5 / 3,Total,128 579 859.13 EUR")


@pytest.mark.parametrize("line", [",,,130", ",,,5"])
def test_a_figure_with_no_label_that_is_no_sum_is_refused(line):
    with pytest.raises(DeliveryError, match=r"row 4: .* is no sum of the rows above it"):
        read(f"{TABLE} / {line}")


def test_a_total_may_be_off_by_its_rows_rounding_and_no_more():
    table = "ticker,market_value / A,6000.11 / B,4000.22 / C,1.01 / Total,{}"
    assert len(read(table.format("10001.35"))) == len(read(table.format("10001"))) == 3
    with pytest.raises(DeliveryError, match="the total line says"):
        read(table.format("10002.35"))


def test_drop_turns_off_the_check_of_a_total_of_something_else():
    file = f"{TABLE} / ,Total net assets,,103"
    assert values(file, drop={"name": "Total net assets"}) == [60, 40]
    with pytest.raises(DeliveryError, match=re.escape('drop = { name = ["Total net assets"] }')):
        read(file, keep={"ticker": ["A", "B"]})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("ticker,market_value / A,50 / B,50 / C,100", [50, 50, 100]),
        ("name,market_value / Alpha,50 / Beta,50 / Gamma,100", [50, 50, 100]),
        ("name,market_value / Alpha,50 / Total SA,5", [50, 5]),
        ("ticker,name,asset_class,market_value / A,Alpha,Equity,60 / ,Villa,Land,5", [60, 5]),
        (
            "ticker,quantity,market_value / A,5,617.25 / A,5,617.25 / A,10,1234.5",
            [617.25, 617.25, 1234.5],
        ),
        (f"{HEADER} / A,Alpha,1,50 / ,Deposit,,50", [50, 50]),
        ("ticker,market_value / A,60 / ROW,2 / TRL,3 / SUM,7 / B,3", [60, 2, 3, 7, 3]),
        ("ticker,market_value / Apple,60 / Ford,40 / Intel,100 / X,5", [60, 40, 100, 5]),
        ("ticker,weight,market_value / A,0.25,1 / B,0.25,1 / ,0.5,2", [1, 1, 2]),
        ("ticker,quantity,price,market_value / A,1,7,7 / TOTAL,1,6,6", [7, 6]),
        (
            f"{HEADER} / ,Bond,1,5.25 / ,Bond,1,5.25 / ,Bond,2,10.5 / {ROWS}",
            [5.25, 5.25, 10.5, 60, 40],
        ),
        (f"{TABLE} / ,Cash,,500", [60, 40, 500]),
        (f"{TABLE} / ,Net receivables,,5 / ,Gamma,3,9", [60, 40, 5, 9]),
        (f"{TABLE} / ,Käteinen,,500 / ,Total,,600", [60, 40, 500]),
        (f"{TABLE} / ,Total Return Swap,,7", [60, 40, 7]),
        (f"{TABLE} / TOTAL,Total SA,9,7", [60, 40, 7]),
    ],
)
def test_a_holding_that_resembles_a_total_is_kept(content, expected):
    assert values(content) == expected


@pytest.mark.parametrize(
    "content",
    [
        "ticker,market_value / Total,1000.81 / A,600.26 / B,400.55",
        "ticker,market_value / A,600.26 / Kokku,600.26 / B,400.55 / Kokku,400.55 / Kõik,1000.81",
        "ticker,market_value / A,600.26 / B,400.55 / Total,1000.81 / Summary / Equities,1000.81",
    ],
)
def test_totals_are_found_above_below_and_in_a_summary(content):
    assert values(content) == [600.26, 400.55]


def test_a_total_may_be_of_weights_of_net_values_or_with_accrued_income():
    assert len(read("ticker,weight / A,33.3% / B,33.3% / C,33.3% / ,100%")) == 3
    assert values("ticker,long_short,market_value / A,L,60 / B,S,40 / Total,,20") == [60, -40]
    assert values("ticker,accrued,market_value / A,5,60 / B,5,40 / Total,,110") == [60, 40]


@pytest.mark.parametrize(
    ("content", "held", "amount"),
    [
        (f"{TABLE} / ,Kokku,,130", [60, 40], 130),
        (f"{TABLE} / Kokku,,4,130", [60, 40], 130),
        (f"{TABLE} / ,Kokku,4,130", [60, 40], 130),
        (f"{TABLE} / ,Total,,100 / ,Day change,,3", [60, 40], 3),
        ("ticker,quantity,market_value / A,1,60 / B,1,40 / C,,100", [60, 40], 100),
        (f"{TABLE} / ,Total,,100 / ,Class A units,1,9", [60, 40], 9),
        (f"{TABLE} / ,Total,,100 / ,Accrued fees,,9", [60, 40], 9),
        ("name,market_value / Alpha,60 / Beta,40 / Total,100 / Day change,3", [60, 40], 3),
        ("ticker,market_value / A,60 / B,40 / Energy,12", [60, 40], 12),
        ("name,market_value / Alpha,50 / Beta,30 / Gamma,20 / Kokku,100", [50, 30, 20], 100),
        ("name,market_value / Alpha,60.25 / Beta,40.5 / Kokku,100.75", [60.25, 40.5], 100.75),
    ],
)
def test_a_line_that_may_or_may_not_be_a_holding_is_refused_with_both_rules(content, held, amount):
    with pytest.raises(DeliveryError, match="If it is no holding") as refused:
        read(content)
    drop, keep = map(tomllib.loads, re.findall("`(.*?)`", str(refused.value)))
    assert values(content, **drop) == held
    assert values(content, **keep) == [*held, amount]


def test_a_dropped_line_may_or_may_not_count_in_the_total():
    for total in (100, 103):
        assert values(f"{TABLE} / ,Muu,,3 / ,Total,,{total}", drop={"name": "Muu"}) == [60, 40]


@pytest.mark.parametrize(
    "label",
    [
        "Unrealised gain/loss",
        "Net unrealized P&L",
        "Gain/(loss)",
        "of which cash",
        "NAV per share",
        "Value per unit (EUR)",
    ],
)
@pytest.mark.parametrize(
    "file",
    [
        f"{TABLE} / ,{{}},,10.83",
        f"{TABLE} / ,Total,,100 / ,{{}},1,10.83",
        "name,market_value / Alpha,60 / {},10.83 / Beta,40",
    ],
)
def test_a_gain_or_a_value_per_unit_is_no_holding(file, label):
    assert values(file.format(label)) == [60, 40]


@pytest.mark.parametrize(
    ("header", "whole", "lacking"),
    [
        ("ticker,name,market_value", "A,Alpha,60", "B,Beta,"),
        ("ticker,name,market_value", "A,Alpha,60", "brk b,Berkshire Hathaway Class B,n/a"),
        ("ticker,name,market_value", "A,Alpha,60", ",Cash,"),
        ("ticker,name,market_value", "A,Alpha,60", ",Villa,"),
        ("ticker,name,market_value", "A,Alpha,60", "B,,"),
        ("ticker,market_value", "A,60", "B,"),
        ("name,market_value", "Alpha,60", "Beta Holdings Inc.,"),
        ("name,market_value", "Alpha,60", "Bank of the West Core World UCITS ETF USD Acc,"),
        ("ticker,name,currency,market_value", "A,Alpha,USD,60", ",Villa,USD,"),
        ("ticker,name,quantity,market_value", "A,Alpha,1,60", "ESZ4 Index,,5,"),
        ("ticker,name,quantity,market_value", "A,Alpha,1,60", ",S&P 500 Dec 24,5,"),
        ("ticker,name,Contracts,market_value", "A,Alpha,,60", ",S&P 500 Dec 24,5,"),
        ("ticker,name,exposure,market_value", "A,Alpha,,60", ",S&P 500 Dec 24,18000,"),
    ],
)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_holding_that_has_no_value_is_still_a_row(header, whole, lacking, place):
    rows = [whole, whole.replace("60", "45")]
    rows.insert(place, lacking)
    found = reading(" / ".join([header, *rows])).rows["market_value"].to_list()
    assert (len(found), found.index(None)) == (3, place)


@pytest.mark.parametrize(
    "file",
    [
        f"{HEADER} / ,Energy,, / A,Alpha,1,60 / ,Health Care,, / B,Beta,2,40",
        f"{HEADER} / EQUITIES,,, / A,Alpha,1,60 / FUNDS,,, / B,Beta,2,40 /  / ,Unaudited,,",
        f"{HEADER} / ,Cash,, / ,Cash at bank,,60 / ,Equities,, / B,Beta,2,40",
        "name,market_value / Equities, / Alpha,60 / Bonds, / Beta,40",
        "name,market_value / Energy, / Alpha,60 / Total,60 / Banks, / Beta,40 / Total,40",
    ],
)
def test_a_heading_is_no_row(file):
    assert values(file) == [60, 40]


def test_lots_under_their_holding_are_not_holdings():
    file = (
        "ticker,price,quantity,market_value / AAA,61.25,100,6125 /      02/09/2015,61.25,70,4287.5"
        " /      05/15/2016,61.25,30,1837.5"
    )
    assert read(f"{file} / TOTAL,,,6125").rows() == read(file).rows() == [("AAA", 100, 61.25, 6125)]
    with pytest.raises(DeliveryError, match=r"row 3: .*lots come to 101 and the holding .* 100"):
        read(file.replace(",30,", ",31,"))


def test_sections_each_with_a_sub_total_and_a_total():
    found = reading(
        f"{HEADER} / ,Equity,, / ,(a) Listed,, / {ROWS} / ,Sub Total,,100 / ,(b) Unlisted,,NIL / "
        ",Sub Total,,NIL / ,Total,,100 / ,Debt,, / C,Gamma,1,7 / ,Sub Total,,7 / ,Total,,7 / "
        ",Net receivables,,3 / ,GRAND TOTAL,,110"
    )
    assert found.rows.select("row", "market_value").rows() == [(4, 60), (5, 40), (11, 7), (14, 3)]
    assert +found.set_aside == {"title_rows": 4, "total_rows": 6}


@pytest.mark.parametrize(
    "notes",
    [
        "Les cours sont indicatifs,, / et peuvent changer.,,",
        "価格は参考値です。 / 詳細",
        '"Alle Angaben\nohne Gewähr",,',
        "Prices as of March 8, 2024, in dollars, unaudited",
        "Hinweis:,ohne Gewähr,",
    ],
)
def test_notes_in_the_date_column_in_any_language(notes):
    rows = read(f"as_of,ticker,weight / 2024-03-08,A,0.6 / {notes} / 2024-03-08,B,0.4 / {notes}")
    assert rows.rows() == [(dt.date(2024, 3, 8), "A", 0.6), (dt.date(2024, 3, 8), "B", 0.4)]


@pytest.mark.parametrize(
    "trailer",
    [
        "Record count,{},,",
        "Rows: {}",
        "TRAILER,00000{}",
        "({} rows)",
        "Kirjeid,{}",
        "Total records,,,{}",
    ],
)
def test_a_trailers_count_is_checked(trailer):
    assert values(f"{TABLE} / {trailer.format(2)}") == [60, 40]
    with pytest.raises(
        DeliveryError, match=r"row 4: it (counts 3 records and there are 2|has 2 cells)"
    ):
        read(f"{TABLE} / {trailer.format(3)}")


def test_a_trailers_sum_is_checked_beside_its_count():
    assert values(f"{TABLE} / TRAILER,2,100.00") == [60, 40]
    with pytest.raises(DeliveryError, match=r"says 130\.00 and the rows come to 100\.00"):
        read(f"{TABLE} / TRAILER,2,130.00")


def test_a_trailer_in_a_file_whose_lines_start_with_their_type():
    file = "H,20240308 / type,ticker,market_value / D,A,60 / D,B,40 / T,{}"
    assert values(file.format("2,100")) == values(file.format("2")) == [60, 40]
    for trailer, said in [("3,100", "counts 3 records"), ("2,130", "says 130")]:
        with pytest.raises(DeliveryError, match=said):
            read(file.format(trailer))


def test_a_count_in_a_title_or_in_json_may_leave_out_cash_but_no_more_rows_may_be_missing():
    assert values(f"Number of holdings,1 / {TABLE}") == [60, 40]
    records = json.dumps({"meta": {"count": 3}, "rows": [{"ticker": "A", "weight": 1}]})
    for content in (f"Number of holdings,3 / {TABLE}", records):
        with pytest.raises(DeliveryError, match="says that it has 3 records"):
            read(content)


@pytest.mark.parametrize("page", ["Page {} of 2", "Seite {}", "- {} -", ",,,{}", "\f"])
def test_the_header_again_on_each_page(page):
    first, second = (page.format(number) for number in (1, 2))
    file = f"Report / {TABLE} / {first} / Report / {HEADER} / C,Gamma,1,5 / ,Total,,105 / {second}"
    assert values(file) == [60, 40, 5]


def test_totals_carried_from_page_to_page():
    file = (
        f"{TABLE} / ,Carried forward,,100 / Page 1 / {HEADER} / ,Brought forward,,100 / "
        "C,Gamma,1,5 / D,Delta,1,7 / ,Page total,,12 / ,Total,,112 / Page 2"
    )
    assert values(file) == [60, 40, 5, 7]


@pytest.mark.parametrize(
    "file",
    [
        TABLE,
        f"Report / {TABLE} / ,Total,,100 / Prices may change.",
        f"Account: ONE / {TABLE} / Page 1",
        f"{TABLE} / Page 1 / {HEADER} / C,Gamma,1,5 / Page 2",
    ],
)
def test_a_file_appended_to_itself_is_refused(file):
    for again in (file, file.replace("60", "61").replace("100", "101")):
        with pytest.raises(DeliveryError, match="the header is repeated") as refused:
            read(f"{file} / {again}")
        assert refused.value.check == "no_duplicates"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (f"Page 1 of 3 / {TABLE} / Page 2 of 3 / {HEADER} / C,Gamma,1,5", "2 of its 3 pages"),
        (f"{TABLE} / ,Total,,100 / Bonds / C,Gamma,1,5", "this one does not: the file is cut off"),
        (b"ticker,market_value\nA,1.50\nB,2.25\nC,3.75\nD,12", "stops in the middle of a row"),
        (f"{TABLE} / C / D,Delta,1,4", "row 4: it has 1 cells"),
        (f"{TABLE} / Pending trades / {HEADER} / C,Gamma,1,5", "second table"),
        (f"{TABLE} / name,ticker,market_value,quantity / Gamma,C,5,1", "second table"),
    ],
)
def test_a_report_that_shows_that_it_is_not_whole_is_refused(content, said):
    with pytest.raises(DeliveryError, match=said):
        read(content)


@pytest.mark.parametrize(
    "title",
    [
        "Account: {}",
        "Account,{}",
        "Portfolio {}",
        "{}",
        "Tili {}",
        "Positions for account {} as of 03/08/2024",
    ],
)
def test_accounts_in_sections_are_taken_from_their_titles(title):
    one, two = title.format("GROWTH"), title.format("A-1002")
    file = f"Report / {one} / {TABLE} / ,Total,,100 /  / {two} / {TABLE} / ,Total,,100 / Total,200"
    assert read(file)["portfolio_id"].to_list() == ["GROWTH", "GROWTH", "A-1002", "A-1002"]


def test_an_accounts_title_may_stand_under_one_header_for_all():
    file = f"{HEADER} / Account: ONE,,, / {ROWS} / Account: TWO,,, / C,Gamma,1,5"
    assert read(file)["portfolio_id"].to_list() == ["ONE", "ONE", "TWO"]


def test_each_account_has_the_date_of_its_own_title():
    file = f"Account: ONE / As of 2024-03-08 / {TABLE} / Account: TWO / As of 2024-03-07 / {TABLE}"
    assert [day.day for day in read(file, as_of_label="As of")["as_of"]] == [8, 8, 7, 7]


def test_headings_of_asset_classes_are_not_accounts():
    assert "portfolio_id" not in read(f"Equities / {TABLE} / Bonds / {HEADER} / C,Gamma,1,5")


def test_the_title_of_a_lone_table_names_its_entity_only_if_the_feed_owes_that_one():
    assert "portfolio_id" not in read(f"Account: 12345 / {TABLE}")
    rows = read(f"Account: 12345 / {TABLE}", portfolios=["12345", "OTHER"])
    assert set(rows["portfolio_id"]) == {"12345"}


def test_one_accounts_wrong_total_is_that_accounts_fault_alone():
    found = faults(ACCOUNTS.format("ONE,Total,130", "TWO,Total,12 / ,Total,142"))
    assert list(found) == ["ONE"]
    assert "file.csv, row 4: " in found["ONE"]
    assert "says 130.00 and the rows come to 100.00" in found["ONE"]


def test_a_wrong_total_of_all_accounts_refuses_the_file():
    with pytest.raises(DeliveryError, match=r"says 150\.00 and the rows come to 112\.00"):
        reading(ACCOUNTS.format("ONE,Total,100", "TWO,Total,12 / ,Total,150"))


def test_accounts_totals_may_stand_together_at_the_end():
    assert values(ACCOUNTS.format("ONE,E,1", "ONE,Total,101 / TWO,Total,12")) == [60, 40, 1, 7, 5]


def test_a_broken_row_among_one_accounts_rows_is_that_accounts_fault():
    assert list(faults(ACCOUNTS.format("ONE,E", "TWO,F,1"))) == ["ONE"]
    for broken, last in [("E,1", "TWO,F,1"), ("ONE,E,1", "TWO,F")]:
        with pytest.raises(DeliveryError, match="it has 2 cells"):
            reading(ACCOUNTS.format(broken, last))


def test_a_total_is_not_called_wrong_because_one_of_its_cells_is_bad():
    rows = reading(f"{TABLE} / C,Gamma,1,10l1 / ,Total,,1111").rows
    assert rows["market_value"].to_list() == [60, 40, None]
    assert rows["fault"].drop_nulls().to_list() == [
        "file.csv, row 4, column 'market_value' (market_value): '10l1' is not a number. "
        "Ask for a corrected file, or set `decimal`."
    ]


def test_the_manuals_example_is_read_as_it_says():
    page = (Path(__file__).parents[2] / "docs/reading.md").read_text(encoding="utf-8")
    report, message = re.findall(r"```text\n(.*?)\n```", page, re.S)
    assert reading(report).rows["portfolio_id"].to_list() == ["GROWTH"] * 3 + ["VALUE"]
    ((entity, fault),) = faults(report).items()
    assert (entity, fault[: len(message)]) == ("VALUE", message)


def test_a_long_table_has_the_rules_of_a_short_one():
    bonds = " / ".join(f"S{n},Share {n},1,1 / ,Bond {n},1,1" for n in range(6_000))
    assert sum(values(f"{HEADER} / {bonds} / ,Cash,,5 / ,Kokku,,12005 / {ROWS}")) == 12_105
    with pytest.raises(DeliveryError, match="'Kokku 7' has no identifier"):
        read(f"{HEADER} / ,Kokku,,7 / {bonds}")


def test_a_holding_that_is_named_like_a_total_can_be_kept():
    file = "name,market_value / Alpha,60 / Total System Services,4"
    with pytest.raises(DeliveryError, match="If it is a holding, set `keep") as refused:
        read(file)
    assert values(file, **tomllib.loads(re.findall("`(.*?)`", str(refused.value))[-1])) == [60, 4]
