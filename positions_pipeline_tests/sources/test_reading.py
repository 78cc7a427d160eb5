import csv
import datetime as dt
import gzip
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from positions_pipeline.errors import DeliveryError
from positions_pipeline_tests.sources.reader import (
    as_csv,
    as_parquet,
    as_xls,
    as_xlsx,
    as_zip,
    read,
    reading,
)

HEADER = ["Ticker", "Name", "Quantity", "Market Value"]
ROWS = [["NA", "Société, SA", 10, 1234.5], ["007", 'The "Q" Co', -2, -40.125]]
EXPECTED = [tuple(row) for row in ROWS]
FOOTER = "Holdings are subject to change, and are not advice."
TABLE = "ticker,name,market_value / A,Alpha,60 / B,Beta,40"


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FORMATS = {
    "csv": as_csv([HEADER, *ROWS]),
    "tsv": as_csv([HEADER, *ROWS], delimiter="\t"),
    "bom": b"\xef\xbb\xbf" + as_csv([HEADER, *ROWS]),
    "gzip": gzip.compress(as_csv([HEADER, *ROWS])),
    "zip": as_zip(holdings=as_csv([HEADER, *ROWS])),
    "xlsx": as_xlsx(Notes=[[FOOTER]], Holdings=[["Fund"], [], HEADER, *ROWS, [], [FOOTER]]),
    "zipped xlsx": as_zip(holdings=as_xlsx(Holdings=[HEADER, *ROWS])),
    "xls": as_xls([["Fund"], HEADER, *ROWS]),
    "json": json.dumps(RECORDS).encode(),
    "nested json": json.dumps({"data": [{"errors": [], "holdings": RECORDS}]}).encode(),
    "parquet": as_parquet(pl.DataFrame(RECORDS)),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_rows(name):
    assert read(FORMATS[name]).rows() == EXPECTED


@pytest.mark.parametrize("name", ["gzip", "zip", "xlsx", "xls", "json", "parquet"])
def test_a_cut_off_file_of_any_format_is_refused(name):
    with pytest.raises(DeliveryError, match=r"(?i)ask for it again"):
        read(FORMATS[name][: len(FORMATS[name]) // 3])


def test_a_typed_number_is_not_subject_to_the_decimal_key():
    assert read(FORMATS["xlsx"], decimal=",").rows() == EXPECTED


@given(
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([str.lower, str.upper, lambda text: f" {text.replace(' ', '  ')} "]),
    st.lists(st.sampled_from([[], ["My fund"], ["Name", "My fund"], ["a;b,c"]]), max_size=3),
    st.lists(st.sampled_from([[], [""] * 4, [" "]]), max_size=2),
    st.lists(st.sampled_from([[], [FOOTER], [FOOTER, "", "", ""]]), max_size=2),
    st.permutations(range(4)),
)
def test_a_table_reads_back_however_it_is_saved(
    separator, line_end, quoting, case, titles, gaps, footers, order
):
    header, first, second = ([row[n] for n in order] for row in ([*map(case, HEADER)], *ROWS))
    rows = [*titles, header, first, *gaps, second, *footers]
    content = as_csv(rows, delimiter=separator, lineterminator=line_end, quoting=quoting)
    assert read(content).rows() == EXPECTED


@pytest.mark.parametrize(
    "ending",
    [
        ",Total,100",
        "Total,,100",
        ",,100",
        "Total,100",
        "TOTAL:,,100.5",
        "Rows: 2",
        "Record count,2,",
        FOOTER,
        "Source: us",
        "```",
    ],
)
def test_footers_and_total_lines_are_counted_and_are_not_holdings(ending):
    found = reading(f"Title /  / {TABLE} /  / {ending}")
    assert found.rows["market_value"].to_list() == [60, 40]
    assert (
        found.set_aside["footer_rows"] + found.set_aside["total_rows"]
        == found.set_aside["blank_rows"]
        == 1
    )
    assert found.set_aside["title_rows"] == 2


def test_subtotals_are_not_holdings_and_a_company_called_total_is_one():
    file = (
        f"{TABLE} / ,Total equities,100 / TTE,Total SA,5 / ,Total Return Swap,7 / ,Subtotal,12 / "
        ",Grand total,112"
    )
    assert read(file)["market_value"].to_list() == [60, 40, 5, 7]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("ticker,name,market_value / A,60 / B,Beta,40", "row 2: it has 2 cells"),
        (f"{TABLE} / C,Gamma,1,234 / D,Delta,1", "row 4: it has 4 cells"),
        (f"{TABLE} / C,Gam", "row 4: .* cut off"),
        (b"name,ticker,weight\nAlpha,A,1\nBeta Hold", "row 3: .* cut off"),
        (b'ticker,market_value\nA,"1,000.00"\nB,"2,5', "row 3: a quote is never closed"),
        (f'{TABLE} / C,"Gamma,1 / D,Delta,1 / E,Eps",1', "a quote is astray"),
        (f"{TABLE} /  / currency,rate / EUR,1.1", "second table"),
        (f"{TABLE} / {TABLE}", "row 4: the header is repeated"),
        (f"{TABLE} / ,Total,200", "the total line says 200.00 and the rows come to 100.00"),
        (
            f"{TABLE} / C,A Very Long Name Indeed Inc,12x",
            r"row 4, column 'market_value'.*'12x' is not a number",
        ),
        (f"{TABLE} / Account: OTHER,, / C,Gamma,5", "row 4.*another account's table"),
        ("ticker,long_short,weight / A,flat,1", "neither long nor short"),
        ("ticker,market_value / A,inf", "is not a number"),
        ("ticker,market_value / A,5%", "is not a number"),
        ("ticker,market_value / A,1.234 / B,20", "'1.234' can be read two ways. Set `decimal"),
        ('ticker,market_value / A,1.5 / B,2.5 / C,"3,5"', "'3,5' is not a number"),
        ("as_of,ticker,weight / 03/04/2024,A,1", "Set `day_first`"),
        ("as_of,ticker,weight / soon,A,1", "'soon' is not a date"),
        ("ticker,weight,return / A,1,-2.5", "return_unit"),
        ("ticker,weight,Weight / A,1,1", "two columns are headed"),
        (
            "ticker,shares / A,1",
            "market_value or weight is missing. The headers found are 'ticker', 'shares'",
        ),
        ("<html><body>Moved</body></html>", "web page"),
        ("error code: 1020", "no row holds the wanted columns"),
        ('{"error": "try later"}', "holds no list of records"),
        ('{"a": [{"ticker": "A"}], "b": [{"ticker": "B"}]}', "set `records` to one of 'a'"),
        ("ticker,name,weight\nA,Société,1".encode("cp1252"), "Set `encoding`"),
        (as_zip(one="a", two="b"), "holds 2 files"),
        (as_xlsx(One=[HEADER], Two=[HEADER]), "Set `sheet`"),
    ],
)
def test_a_misshapen_file_is_refused_with_its_place_and_cause(content, said):
    with pytest.raises(DeliveryError, match=f"^positions: file.csv.*{said}"):
        read(content)


@pytest.mark.parametrize(
    "content", ["", " / ", "ticker,weight", f"ticker,weight / {FOOTER}", '{"holdings": []}']
)
def test_a_file_without_holdings_has_no_rows(content):
    assert read(content).is_empty()


def test_cash_that_happens_to_equal_the_rest_is_a_holding():
    assert read(f"{TABLE} / ,Cash,100")["market_value"].to_list() == [60, 40, 100]


def test_a_side_column_makes_shorts_negative():
    rows = read(
        "ticker,L/S,market_value / A,Long,60 / B,Short,40 / C,S,-5", columns={"long_short": "L/S"}
    )
    assert rows["market_value"].to_list() == [60, -40, -5]


def test_a_title_may_give_the_time_before_the_date():
    rows = read(f'"Account 45000 as of 04:15 PM ET, 2024/03/07" / {TABLE}', as_of_label="as of")
    assert set(rows["as_of"]) == {dt.date(2024, 3, 7)}


def test_a_renamed_header_is_read_if_both_are_listed():
    file = "ticker,Quantity Held,weight / A,5,1"
    assert read(file, columns={"quantity": ["Shares", "Quantity Held"]})["quantity"].to_list() == [
        5
    ]
    with pytest.raises(DeliveryError, match=r"quantity \('Shares'\) is missing.*'Quantity Held'"):
        read(file, columns={"quantity": "Shares"})


def test_the_keys_settle_what_a_file_cannot_say():
    content = "Stand;04.03.2024\nticker;name;market_value\nA;Société;1.234".encode("cp1252")
    rows = read(content, encoding="cp1252", decimal=",", day_first=True, as_of_label="Stand")
    assert rows.rows() == [(dt.date(2024, 3, 4), "A", "Société", 1234)]


@pytest.mark.parametrize(
    ("limit", "content"),
    [
        ("max_unpacked_bytes", gzip.compress(b"0" * 5000)),
        ("max_unpacked_bytes", as_zip(big="0" * 5000)),
        ("max_unpacked_bytes", FORMATS["xlsx"]),
        ("max_unpacked_bytes", as_parquet({"weight": [0.0] * 5000})),
    ],
)
def test_what_unpacks_past_the_limit_is_refused(limit, content):
    with pytest.raises(DeliveryError, match=f"past `{limit}` = 1,000"):
        read(content, **{limit: 1000})


def test_a_large_file_with_a_footer_keeps_its_row_numbers():
    rows = b"".join(b"S%d,%d.25\n" % (n % 500, n) for n in range(300_000))
    assert len(read(b"ticker,market_value\n" + rows + FOOTER.replace(",", "").encode())) == 300_000
    assert read(b"ticker,market_value\n" + rows + b"A,(1.50)\n")["market_value"][-1] == -1.5
    with pytest.raises(DeliveryError, match="row 300002: it has 3 cells"):
        read(b"ticker,market_value\n" + rows + b"A,1,2\nB,1\n")
