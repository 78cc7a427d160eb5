import datetime as dt
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from positions_pipeline.errors import DeliveryError
from positions_pipeline_tests.sources.reader import read


def column(name, cells, **feed):
    rows = [f"S{n};1;{cell}" for n, cell in enumerate(cells)]
    return read("\n".join([f"ticker;market_value;{name}", *rows]).encode(), **feed)[name].to_list()


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("$1,234.50", 1234.5),
        ("US$ 12", 12),
        ("(40.00)", -40),
        ("($40.00)", -40),
        ("-$5.25", -5.25),
        ("5.25-", -5.25),
        ("−3", -3),
        ("1.234,5", 1234.5),
        ("1 234,56 €", 1234.56),
        ("1'234.50", 1234.5),
        ("12,34,567.80", 1234567.8),
        ("1,234,567", 1234567),
        ("0,125", 0.125),
        ("1.6e+10", 1.6e10),
        ("1,6E+10", 1.6e10),
        (" 7 ", 7),
    ],
)
def test_numbers_as_people_write_them(cell, value):
    assert column("quantity", [cell]) == [value]


@pytest.mark.parametrize(
    "cell", ["1.2M", "1,23,4.5", "(5", "--5", "1 2", "12 shares", "#REF!", "0x10", "1_000"]
)
def test_what_is_not_a_number_is_never_guessed_at(cell):
    with pytest.raises(DeliveryError, match="is not a number"):
        column("quantity", [cell])


@pytest.mark.parametrize("cell", ["", "-", "N/A", " n/a ", "$ -"])
def test_an_absent_amount_is_not_zero(cell):
    assert column("quantity", ["5", cell]) == [5, None]


def test_a_percent_sign_says_percent_by_itself_and_only_once():
    assert column("weight", ["5.2%", "0.5"]) == pytest.approx([0.052, 0.5])
    assert column("weight", ["5.2%", "0.5"], weight_unit="percent") == pytest.approx([0.052, 0.005])


@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5),
    st.sampled_from([("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), ("\xa0", ",")]),
    st.sampled_from(["{}", "${}", "{} EUR", " {} ", "€ {}"]),
    st.sampled_from(["-{}", "({})", "{}-"]),
)
def test_amounts_read_back_in_any_style(cents, marks, dress, negative):
    def write(amount):
        digits = f"{abs(amount) / 100:,.2f}".translate(
            str.maketrans(dict(zip(",.", marks, strict=True)))
        )
        return dress.format(negative.format(digits) if amount < 0 else digits)

    assert column("quantity", map(write, cents)) == [amount / 100 for amount in cents]


PLAIN = [
    "%Y-%m-%d",
    "%Y%m%d",
    "%Y/%m/%d",
    "%Y-%m-%dT00:00:00Z",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%d %B %Y",
    "%d.%b.%Y",
    "%d-%b-%y",
    "%A, %B %d, %Y",
]
ORDERED = {"%d/%m/%Y": True, "%d.%m.%y": True, "%m/%d/%Y": False, "%m-%d-%Y 00:00": False}
DATES = st.dates(dt.date(2001, 1, 1), dt.date(2035, 1, 1))


@given(DATES, st.sampled_from(PLAIN))
def test_an_unambiguous_date_needs_no_key(date, style):
    assert column("as_of", [format(date, style)]) == [date]


@given(DATES, st.sampled_from(list(ORDERED)))
def test_a_numeric_date_is_read_rightly_or_refused_with_the_key(date, style):
    cells = [format(date, style)]
    assert column("as_of", cells, day_first=ORDERED[style]) == [date]
    if date.day > 12 or date.day == date.month:
        assert column("as_of", cells) == [date]
    else:
        with pytest.raises(DeliveryError, match="day_first"):
            column("as_of", cells)


@pytest.mark.parametrize("cell", ["4. März 2024", "04.Mär.2024", "4 mars 2024", "45355"])
def test_other_languages_and_spreadsheet_serials(cell):
    assert column("as_of", [cell]) == [dt.date(2024, 3, 4)]


@pytest.mark.parametrize(
    "stamp",
    [
        "2024-05-20T22:00:00Z",
        "2024-05-20 22:00 UTC",
        "2024-05-21T00:30:00.250+02:00",
        "2024-05-21 07:00:00+09",
        "2024-05-20T18:00:00-0400",
        "20240520T220000Z",
        "05/20/2024 6:00 PM EDT",
        "Mon, 20 May 2024 22:00:00 GMT",
        "/Date(1716242400000)/",
    ],
)
@pytest.mark.parametrize(("zone", "day"), [("America/New_York", 20), ("Asia/Tokyo", 21)])
def test_a_time_stamp_has_its_date_in_the_calendars_zone(stamp, zone, day):
    prices = read(f"as_of|ticker|price / {stamp}|A|1", "prices", zone=ZoneInfo(zone))
    titled = read(f"As of {stamp} / ticker|weight / A|1", as_of_label="As of", zone=ZoneInfo(zone))
    assert prices["as_of"].item() == titled["as_of"].item() == dt.date(2024, 5, day)


@pytest.mark.parametrize(
    "cell",
    ["2024-05-20T00:00:00Z", "2024-05-20 00:00+09:00", "2024-05-20 01:00", "5/20/24 1:00 AM"],
)
def test_a_midnight_or_a_time_without_a_zone_has_the_date_that_is_written(cell):
    assert column("as_of", [cell], zone=ZoneInfo("America/New_York")) == [dt.date(2024, 5, 20)]
