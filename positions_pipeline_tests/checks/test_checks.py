import datetime as dt
from dataclasses import replace

import pytest

from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import message_of
from positions_pipeline_tests.support.books import a_day, audit_of, build
from positions_pipeline_tests.support.project import MON, book


def audit_days(files, stage=Stage.FETCH_POSITIONS, index=None, **configuration):
    """The last file's results, after the others were accepted on the trading days before."""
    dates = a_day().calendar.between(dt.date(2024, 3, 4))
    past, prices = [], None
    for number, file in enumerate(files):
        day = a_day(str(dates[number]), timing="open", **configuration)
        tables = build(day, file, index or book(30), until=stage)[stage]
        results, profile = audit_of(day, stage, tables, past, prices)
        past, prices = [profile, *past], tables.side_tables.get("sample")
    return results


def failing(results):
    return {name: result.severity for name, result in results.items() if not result.passed}


def accounts(names, day=0):
    rows = [f"P{p},S{n},10,{1000 + n + day}" for p in names for n in range(20)]
    return " / ".join(["portfolio_id,ticker,quantity,market_value", *rows])


def test_with_no_history_the_band_passes_and_says_so():
    result = audit_days([book()])["volume_band"]
    assert result.passed
    assert "No history" in message_of(result)


@pytest.mark.parametrize(("usual", "low", "high"), [(10, 7, 13), (40, 32, 48), (400, 380, 420)])
def test_the_band_is_the_widest_of_its_three_widths(usual, low, high):
    for rows in (low - 1, low, high, high + 1):
        result = audit_days([book(usual), book(rows, day=1, scale=2 * usual / rows)])["volume_band"]
        assert (result.value, *result.limits) == (rows, low, high)
        assert result.passed == (low <= rows <= high)


def test_a_weekday_is_held_to_its_own_history_once_it_has_three():
    weeks = [book(60 if day % 5 == 0 else 20, day) for day in range(15)]
    assert audit_days([*weeks, book(60, 15)])["volume_band"].passed
    assert "Mondays have 52 to 68" in message_of(audit_days([*weeks, book(20, 15)])["volume_band"])


def test_one_account_may_go_with_a_warning_but_half_of_them_may_not():
    def after_ten(names):
        return failing(
            audit_days([accounts(range(10)), accounts(names, 1)], portfolios={"*": "INDEX"})
        )

    assert after_ten(range(9)) == after_ten(range(15)) == {"all_present": "warn"}
    assert after_ten(range(5))["volume_band"] == "block"


def test_a_missing_portfolio_is_named():
    result = audit_days([accounts([1])], portfolios={"P1": "INDEX", "P2": "INDEX"})["all_present"]
    assert result.blocking
    assert "P2 has no holdings" in message_of(result)


@pytest.mark.parametrize(
    ("file", "passes"),
    [
        ("ticker,weight / A,60% / B,37%", False),
        ("ticker,weight / A,60% / B,37% / C,3%", True),
        ("ticker,weight / A,60% / B,38.5%", True),
        ("ticker,weight / A,60 / B,40", False),
        ("ticker,weight / A,9999.9999", False),
        ("ticker,weight,market_value / A,0.6,6 / B,0.2,2", False),
    ],
)
def test_delivered_weights_are_judged_before_scaling(file, passes):
    assert audit_days([file])["weights_sum"].passed == passes


@pytest.mark.parametrize(("scale", "passes"), [(2, True), (1000, False), (0.01, False)])
def test_a_total_value_that_jumps_severalfold_is_refused(scale, passes):
    assert audit_days([book(), book(day=1, scale=scale)])["weights_sum"].passed == passes


def test_yesterdays_prices_are_stale_even_after_trading():
    traded = book().replace("S0,Tech,10,1000", "S0,Tech,30,3000")
    assert failing(audit_days([book(), traded])) == {"not_stale": "block"}


def test_an_undated_file_from_two_weeks_ago_is_stale():
    result = audit_days([*(book(day=n) for n in range(10)), book()])["not_stale"]
    assert "prices of 2024-03-04" in message_of(result)


def test_cash_and_very_small_books_may_stand_still():
    cash = " / ".join(["name,quantity,market_value", *(f"Cash {n},{n},{n}" for n in range(1, 9))])
    assert not failing(audit_days([cash, cash]))
    assert not failing(audit_days([book(3), book(3)]))


def test_a_file_dated_another_day_is_stale():
    result = audit_days(["as_of,ticker,weight / 2024-02-20,A,1"])["not_stale"]
    assert "dated 2024-02-20, not 2024-03-04" in message_of(result)


def test_a_file_of_several_days_gives_this_days_rows():
    file = "as_of,ticker,weight / 2024-03-01,A,1 / 2024-03-04,B,1"
    assert not failing(audit_days([file]))
    assert build(a_day(), file, file)[Stage.FILTERED].rows["ticker"].to_list() == ["B"]


@pytest.mark.parametrize(
    ("file", "passes"),
    [
        ("ticker,market_value / A,60 / B,40 / A,60 / B,40", False),
        ("ticker,market_value / A,50 / A,50 / B,100", True),
        ("lot,ticker,market_value / 1,A,60 / 2,B,40 / 3,A,60 / 4,B,40", True),
        ("lot,ticker,market_value / 1,A,60 / 2,B,40 / 1,A,60 / 2,B,40", False),
    ],
)
def test_a_doubled_delivery_is_refused_and_honest_lots_pass(file, passes):
    assert audit_days([file])["no_duplicates"].passed == passes


def test_values_that_disagree_with_the_delivered_weights_are_refused():
    assert failing(audit_days(["ticker,market_value,weight / JP,300000,0.1 / US,17000,0.9"])) == {
        "weights_sum": "block"
    }


def test_a_book_that_shares_nothing_with_yesterdays_is_refused_unless_it_names_its_account():
    assert failing(audit_days([book(), book(first=20)])) == {"all_present": "block"}
    named = [accounts([1]), accounts([1], 1).replace(",S", ",T")]
    assert not failing(audit_days(named, portfolios={"P1": "INDEX"}))


def sized(sizes, day):
    rows = [f"P{p},S{n},10,{1000 + n + day}" for p, size in enumerate(sizes) for n in range(size)]
    return " / ".join(["portfolio_id,ticker,quantity,market_value", *rows])


def test_the_total_does_not_block_when_every_account_is_within_its_own_band():
    files = [sized([30, 30, 30], 0), sized([33, 33, 33], 1)]
    result = audit_days(files, portfolios={"*": "INDEX"})["volume_band"]
    assert (result.passed, result.value, result.limits) == (True, 99, (82, 98))


def test_a_file_that_is_cut_at_a_line_break_is_refused():
    files = [sized([40] * 12, 0), sized([40] * 10 + [32], 1)]
    said = message_of(audit_days(files, portfolios={"*": "INDEX"})["volume_band"])
    assert "ends in P10, which has 32 of its 40 rows, and it lacks P11" in said


@pytest.mark.parametrize("first", [12, 60])
def test_the_band_follows_an_account_that_gains_a_holding_a_day(first):
    dates, past = a_day().calendar.between(dt.date(2024, 3, 4))[:63], []
    nothing = build(a_day(), book(), book(), until=Stage.FILTERED)[Stage.FILTERED]

    def audited(number, size):
        tables = replace(nothing, rows=nothing.rows.sample(size, with_replacement=True))
        return audit_of(a_day(str(dates[number])), Stage.FILTERED, tables, past)

    for number in range(62):
        results, profile = audited(number, first + number)
        assert results["volume_band"].passed, number
        past.insert(0, profile)
    assert not audited(62, 5)[0]["volume_band"].passed


def test_one_repeated_constituent_is_refused():
    results = audit_days([book()], Stage.FETCH_CONSTITUENTS, book() + " / S0,Tech,10,1000")
    assert failing(results) == {"no_duplicates": "block"}


def test_matched_weight_that_collapses_blocks_and_none_at_all_warns():
    assert audit_days([book(), book(first=28)], Stage.JOINED)["match_rate"].blocking
    assert failing(audit_days([book(first=100)], Stage.JOINED)) == {"match_rate": "warn"}


def test_weight_without_a_return_is_refused_and_without_a_sector_warns():
    results = audit_days(["ticker,weight / Z,1"], Stage.ATTRIBUTION_INPUT)
    assert failing(results) == {"priced": "block", "classified": "warn"}


def test_percents_given_as_fractions_block():
    file = " / ".join(["ticker,sector,weight,return", *(f"S{n},Tech,0.2,1.{n}" for n in range(5))])
    result = audit_days([file], Stage.ATTRIBUTION_INPUT)["plausible_returns"]
    assert result.blocking
    assert "return_unit" in result.findings[0].advice


@pytest.mark.parametrize(("member", "warns"), [("X,Tech,1,100", True), ("USD,,100,100", False)])
def test_only_a_benchmark_of_cash_may_match_no_holding_without_a_warning(project, member, warns):
    project.deliver(MON, book(20), f"ticker,sector,quantity,market_value / {member}")
    project.run(MON)
    assert ("Nothing in FUND matches" in project("status", MON).output) == warns
