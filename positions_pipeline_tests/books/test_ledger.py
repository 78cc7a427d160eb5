"""The ledger's equations and its kinds of security, and what holds for any book at all."""

import random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from positions_pipeline.books import guesses
from positions_pipeline.model.stages import Stage
from positions_pipeline_tests.support.books import a_day, build, judged, period
from positions_pipeline_tests.support.project import MON, ROOT, TUE

H = "ticker,asset_class,quantity,market_value / "
T = "type,ticker,quantity,amount / "
INDEX = "ticker,quantity,market_value / X,1,100"


def test_the_day_that_the_manual_works_by_hand_is_in_the_ledger():
    day = judged(
        (H + "AAA,,100,6000 / USD,Cash,4000,4000", INDEX),
        (H + "AAA,,100,6120 / BBB,,50,2050 / USD,Cash,1985,1985", INDEX),
        transactions=T + "buy,BBB,50,2010 / fee,,,5",
    )
    columns = ("security_id", "opening_value", "closing_value", "cash", "gain", "trading", "costs")
    assert day.side_tables["ledger"][columns].rows() == [
        ("AAA", 6000, 6120, 0, 120, 0, 0),
        ("BBB", 0, 2050, -2010, 40, 40, 0),
        ("Fees", 0, 0, -5, -5, 0, -5),
        ("USD", 4000, 1985, 2015, 0, 0, 0),
    ]
    moved = day.side_tables["movements"]["security_id", "origin", "units", "cash", "row"]
    assert moved.rows() == [("BBB", "booked", 50, -2010, 2), ("Fees", "booked", 0, -5, 3)]


@pytest.mark.parametrize(
    ("header", "row", "kind"),
    [
        ("ticker,sector,quantity,market_value", "CASH,Financials,200,20000", "share"),
        ("ticker,quantity,market_value", "CASH,200,20000", "share"),
        ("ticker,isin,quantity,market_value", "USD,US74347R6696,200,9000", "share"),
        ("ticker,quantity,market_value", "CASH,200,200", "cash"),
        ("ticker,quantity,market_value", "EUR,1000,1100", "cash"),
        ("name,cusip,quantity,market_value", "Dreyfus Govt Cash,X9USDDGC1,500,500", "cash"),
        ("name,quantity,market_value", "Trade receivable,1,5000", "cash"),
        ("name,isin,quantity,market_value", "Auto Receivables Trust,US89238DAD03,500,510", "share"),
        ("ticker,name,quantity,market_value", "AAA,Dividend receivable,,200", "accrual"),
        ("ticker,asset_class,quantity,market_value", "USD,Equity,200,200", "share"),
        ("ticker,quantity,market_value,coupon,maturity", "T,500,510,3,2030-01-15", "bond"),
    ],
)
def test_a_kind_is_decided_by_the_class_then_by_what_describes_it_and_last_by_the_label(
    header, row, kind
):
    built = build(a_day(), f"{header} / {row}", INDEX, until=Stage.FETCH_POSITIONS)
    assert built[Stage.FETCH_POSITIONS].rows["kind"].to_list() == [kind]


def test_the_securities_file_overrules_any_other_evidence_of_a_kind():
    files = [(f"ticker,quantity,market_value / SWEEP,1,{value}", INDEX) for value in (50, 60)]
    assert period(*files).portfolio_return["SWEEP"] == pytest.approx(0.2)
    assert period(*files, securities="ticker,kind / SWEEP,cash").portfolio_return["SWEEP"] == 0


@pytest.mark.parametrize("other", ["Call", "Cash", "Accrued Income"])
def test_another_line_under_a_shares_cusip_is_not_that_share(other):
    held = (
        "cusip,asset_class,quantity,market_value / 037833100,Stock,10,900 / "
        f"037833100,{other},2,100"
    )
    index = "cusip,weight,price / 037833100,1,90"
    share = period((held, index), (held, index)).loc["037833100"]
    assert (share.portfolio_weight, share.benchmark_weight) == pytest.approx((0.9, 1))


@pytest.mark.parametrize("cost", [8500, 8700, 10900, 14000])
def test_a_transfer_is_a_flow_at_the_close_whatever_it_is_booked_at(cost):
    day = judged(
        (H + "A,,50,10000", INDEX),
        (H + "A,,50,10100 / B,,200,10000", INDEX),
        transactions=T + f"transfer_in,B,200,{cost}",
    )
    assert (day.refused, day.total) == ("", pytest.approx(100 / 20_000))


@pytest.mark.parametrize(
    ("after", "booked"),
    [
        ("USD,Cash,11000,11000", "sell,ES,1,1000,"),
        ("USD,Cash,11000,11000", "sell,ES,1,1000,2020"),
        ("USD,Cash,11000,11000", "sell,ES,1,0,2020"),
        ("ES,Future,1,0,101000,50 / USD,Cash,11000,11000", "income,ES,,1000,"),
    ],
)
def test_a_futures_gain_counts_once_whether_or_not_its_margin_is_booked(after, booked):
    header = "ticker,asset_class,quantity,market_value,exposure,multiplier / "
    day = judged(
        (header + "ES,Future,1,0,100000,50 / USD,Cash,10000,10000,,", INDEX),
        (header + after + ",,", INDEX),
        transactions=f"type,ticker,quantity,amount,price / {booked}",
    )
    assert (day.refused, day.table.portfolio_contribution["ES"]) == ("", pytest.approx(0.1))


def test_a_whole_withdrawal_at_the_start_leaves_no_base_however_it_rounds():
    day = judged(
        (H + "USD,Cash,0.1,0.1 / MORE,Cash,0.2,0.2", INDEX),
        (H + "USD,Cash,0,0", INDEX),
        transactions=T + "withdrawal,,,0.3",
        top={"flows_at": "start"},
    )
    assert day.side_tables["left_out"].rows() == [("FUND", "it has nothing invested on this day")]


def a_book(seed, account="FUND"):
    """Two closes of an account that trades at the close, with its transactions."""
    draw, shared = random.Random(f"{seed} {account}"), random.Random(seed)
    prices = {
        f"S{n}": (p := shared.uniform(20, 200), p * shared.uniform(0.98, 1.02)) for n in range(6)
    }
    opening = {name: draw.randint(50, 500) for name in draw.sample(sorted(prices), 4)}
    traded = {name: draw.randint(-40, 40) or 1 for name in draw.sample(sorted(prices), 3)}
    closing = {name: opening.get(name, 0) + traded.get(name, 0) for name in {*opening, *traded}}
    flow = -draw.randint(0, 3000)
    cash = [20_000, 20_000 + flow - sum(n * prices[name][1] for name, n in traded.items())]
    closes = [
        [[account, name, n, n * prices[name][day]] for name, n in sorted(held.items())]
        + [[account, "USD", cash[day], cash[day]]]
        for day, held in enumerate((opening, closing))
    ]
    booked = [
        [account, "buy" if n > 0 else "sell", name, n, -n * prices[name][1]]
        for name, n in traded.items()
    ]
    return closes, [*booked, [account, "withdrawal", "", "", flow]]


def as_file(header, rows):
    return " / ".join([f"portfolio_id,{header}", *(",".join(map(str, row)) for row in rows)])


def contributions(closes, booked=None):
    files = [(as_file("ticker,quantity,market_value", rows), INDEX) for rows in closes]
    transactions = booked and as_file("type,ticker,quantity,amount", booked)
    table = period(*files, {"*": "INDEX"}, transactions=transactions)
    own = table[table.portfolio_id == "FUND"].portfolio_contribution
    return own[own.abs() > 1e-14].to_dict()


SEEDS = st.integers(0, 10_000)
FEW = settings(max_examples=settings.default.max_examples // 3)


@FEW
@given(SEEDS)
def test_holdings_alone_equal_the_same_book_with_its_trades_booked_at_the_close(seed):
    closes, booked = a_book(seed)
    assert contributions(closes, booked) == pytest.approx(contributions(closes), abs=1e-12)


@FEW
@given(SEEDS)
def test_an_accounts_figures_do_not_depend_on_the_other_accounts_in_the_run(seed):
    (ours, _), (theirs, _) = a_book(seed), a_book(seed, "OTHER")
    del ours[1][0]  # sold, so that only another account could price it
    theirs[1].append(["OTHER", ours[0][0][1], 1, 77])
    together = [own + other for own, other in zip(ours, theirs, strict=True)]
    # One ticker at two prices is taken for two securities, so its label may gain a number.
    found = {label.split()[0]: each for label, each in contributions(together).items()}
    assert found == pytest.approx(contributions(ours), abs=1e-14)


@FEW
@given(SEEDS, st.booleans(), st.data())
def test_a_small_change_in_any_input_moves_a_return_by_little_more_than_itself(
    seed, is_booked, data
):
    closes, booked = a_book(seed)
    before = sum(contributions(closes, booked if is_booked else None).values())
    row = data.draw(st.sampled_from([*closes[0], *closes[1], *booked[:-1]]))
    row[data.draw(st.sampled_from([-1, -2]))] *= 1 + 1e-4
    after = sum(contributions(closes, booked if is_booked else None).values())
    assert abs(after - before) <= 3e-4


@FEW
@given(SEEDS, st.booleans())
def test_every_entry_keeps_the_ledgers_equations(seed, is_booked):
    closes, booked = a_book(seed)
    files = [(as_file("ticker,quantity,market_value", rows), INDEX) for rows in closes]
    transactions = as_file("type,ticker,quantity,amount", booked) if is_booked else None
    listed = f"ticker,ex_date,dividend / S1,{TUE},1 / S2,{MON},1"
    ledger = judged(*files, transactions=transactions, corporate_actions=listed).side_tables[
        "ledger"
    ]
    column = pl.col
    gaps = ledger.select(
        quantity=column("closing_quantity") - column("opening_quantity") - column("units"),
        gain=column("closing_value")
        - column("opening_value")
        + column("cash")
        - column("flow")
        - column("gain"),
        cash=column("cash").sum(),
    )
    assert max(gaps.select(pl.all().abs().max()).row(0)) < 1e-8


def test_fifty_thousand_trades_with_the_wrong_sign_are_refused_in_a_short_message():
    held = "ticker,quantity,market_value / A,{0},{0}0 / USD,{1},{1}"
    trades = "type,ticker,quantity,amount" + " / buy,A,-1,10" * 50_000
    index = "ticker,quantity,market_value / X,1,100"
    closes = [(held.format(*each), index) for each in ((100, 600_000), (50_100, 100_000))]
    day = judged(*closes, transactions=trades)
    assert "A in FUND does not roll forward" in day.refused
    assert len(day.refused) < 2000


def test_every_guess_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in vars(guesses) if name.isupper() and f"`{name}`" not in manual] == []


def day_of(before, after, header="ticker,asset_class,quantity,market_value", **keys):
    index = "ticker,quantity,market_value / X,1,100"
    return judged((f"{header} / {before}", index), (f"{header} / {after}", index), **keys)


def test_an_unlisted_spin_off_of_a_share_that_is_already_held_is_refused():
    before, cash = "A,,100,50000 / B,,100,10000", "USD,,40000,40000"
    day = day_of(f"{before} / {cash}", f"A,,100,40000 / B,,200,20000 / {cash}")
    assert "A in FUND moved -20.0%, and new units that nothing paid for" in day.refused


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("B,,100,10000", "B,,200,20000"),
        ("MMF,,500,500", "MMF,,10500,10500"),
        ("MMF,,500,500 / USD,,400,400", "MMF,,10500,10500 / USD,,400,400"),
        ("B,,100,9000 / C,,9,900 / USD,,400,400", "B,,200,18000 / C,,8,800 / USD,,400,400"),
    ],
    ids=["with no cash listed", "into a money fund", "and beside cash", "beside other trades"],
)
def test_money_that_comes_in_on_the_day_of_a_fall_is_no_spin_off(before, after):
    day = day_of(f"A,,100,50000 / {before}", f"A,,100,40000 / {after}")
    assert not day.refused


@pytest.mark.parametrize(("value", "is_refused"), [(50, False), (4000, False), (5, True)])
def test_an_option_may_move_tenfold_but_not_by_its_multiplier(value, is_refused):
    day = day_of("C,Option,10,500 / USD,,9500,9500", f"C,Option,10,{value} / USD,,9500,9500")
    assert bool(day.refused) == is_refused


def test_a_future_is_rolled_into_a_contract_whose_multiplier_only_the_close_shows():
    day = day_of(
        "JUN,Future,1,5000,0,250000 / USD,Cash,100000,1,100000,",
        "SEP,Future,1,5100,0,255000 / USD,Cash,102500,1,102500,",
        "ticker,asset_class,quantity,price,market_value,exposure",
        transactions="type,ticker,quantity,price / sell,JUN,1,5040 / buy,SEP,1,5090",
    )
    assert (day.refused, day.total) == ("", pytest.approx(0.025))
