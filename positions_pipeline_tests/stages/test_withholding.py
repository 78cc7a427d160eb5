"""Several custodians, and one bad account at a time."""

import json
import threading

import pytest

import positions_pipeline
from positions_pipeline.model.stages import Stage
from positions_pipeline_tests.support.firm import (
    ACCOUNTS,
    OWED,
    holdings,
    open_firm,
    published_accounts,
    send,
    send_all,
    withheld,
)
from positions_pipeline_tests.support.project import (
    FRI,
    INDEX,
    MON,
    THU,
    TUE,
    WED,
    Project,
    book,
    lines,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def new_firm(project):
    send_all(open_firm(project, end=THU), MON, TUE, WED, THU)
    return project


@pytest.fixture(scope="module")
def built_monday(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("firm"))
    send_all(open_firm(project, end=THU), MON, TUE, WED, THU)
    assert not project.run(MON)
    return project


@pytest.fixture
def firm(project, built_monday):
    """Its Monday is published."""
    return project.copy_of(built_monday)


def broken(account, day):
    return [*holdings(account, day, 19), f"{account},S19,Tech,10,#VALUE!"]


def test_an_account_at_two_custodians_is_their_sum(firm):
    assert not firm.run(TUE)
    quantities = firm.show("filtered", TUE).groupby("portfolio_id").quantity.max()
    assert quantities.to_dict() == {"N1": 10, "N2": 10, "S1": 10, "SPLIT": 20}
    assert firm.status(TUE)["withheld"] == []


def test_a_broken_cell_withholds_its_account_for_that_day_and_the_period_it_opens(firm):
    send(firm, "north", TUE, N2=broken("N2", TUE))
    assert "row 41, column 'market_value'" in firm("run", TUE, "--to", THU, expect=3).output
    assert firm.states(TUE, THU) == ["partial", "partial", "published"]
    (entry,) = firm.status(TUE)["withheld"]
    assert (entry["portfolio"], entry["stage"], "#VALUE!" in entry["message"]) == (
        "N2",
        "fetch_positions",
        True,
    )
    assert published_accounts(firm, TUE) == published_accounts(firm, WED) == ["N1", "S1", "SPLIT"]
    assert set(firm.show("fetch_positions", TUE, "--quarantined").portfolio_id) == {"N2"}
    verdicts = firm.sql(
        f"select portfolio_id, verdict from verdicts "
        f"where date = '{WED}' and verdict != 'published'"
    )
    assert verdicts == [{"portfolio_id": "N2", "verdict": "withheld"}]

    for account, state, code in (("N1", "published", 0), ("N2", "withheld", 3)):
        said = firm("status", TUE, "--portfolio", account, "--json", expect=code).stdout
        assert json.loads(said)[0]["state"] == state
        firm(
            "export",
            TUE,
            "--to",
            THU,
            "--portfolio",
            account,
            "--out",
            firm.folder / account,
            expect=code,
        )
    assert len(positions_pipeline.read("attribution_input", TUE, THU, "N1", config=firm.file)) == 90
    for account in ("N2", None):
        with pytest.raises(positions_pipeline.NotPublishedError, match="N2 is held back"):
            positions_pipeline.read("attribution_input", TUE, THU, account, config=firm.file)

    send(firm, "north", TUE)
    firm("run", TUE, "--to", WED)
    assert firm.states(TUE, THU) == ["published"] * 3


def test_without_the_key_a_bad_account_blocks_the_day(firm):
    send(firm, "north", TUE, N2=broken("N2", TUE))
    firm.configure(on_bad_portfolio="block").run(TUE, THU)
    assert firm.states(TUE, THU) == ["blocked", "waiting", "published"]


def test_a_late_custodian_withholds_what_it_owes_and_is_then_fetched_alone(firm):
    (firm.folder / f"south-{TUE}.csv").unlink()
    firm.run(TUE)
    assert withheld(firm, TUE) == {"S1": None, "SPLIT": None}
    said = firm.status(TUE)["message"]
    assert "there is no file" in said
    assert f"positions rerun {TUE}" in said
    assert "size has changed" not in said
    assert f"positions rerun {TUE}" in firm("status", MON, "--to", TUE, expect=3).output
    (firm.folder / f"north-{TUE}.csv").unlink()
    send(firm, "south", TUE)
    firm("run", TUE, "--feed", "south")
    assert published_accounts(firm, TUE) == ACCOUNTS
    outcomes = firm.sql(
        f"select outcome from feed_results "
        f"where feed = 'south' and logical_period = '{TUE}' order by id"
    )
    assert [row["outcome"] for row in outcomes] == ["missing", "published"]


def test_a_fault_that_no_account_owns_withholds_its_whole_feed(firm):
    send(firm, "south", TUE, S1=[*holdings("S1", TUE), ",S3,Tech,10,100"])
    firm.run(TUE)
    assert published_accounts(firm, TUE) == ["N1", "N2"]


def test_feeds_that_list_no_accounts_are_known_by_what_they_delivered(new_firm):
    for feed in new_firm.keys["positions"]:
        del feed["portfolios"]
        feed["drop"] = {"portfolio_id": ["SPLIT"]}
    new_firm.configure(portfolios={"*": "INDEX"})
    (new_firm.folder / f"south-{TUE}.csv").unlink()
    new_firm.run(MON, TUE)
    assert "S1" in withheld(new_firm, TUE)
    assert published_accounts(new_firm, TUE) == ["N1", "N2"]


@pytest.mark.parametrize("lists_its_accounts", [True, False])
def test_an_account_from_two_feeds_that_do_not_both_owe_it_is_never_doubled(
    new_firm, lists_its_accounts
):
    if not lists_its_accounts:
        for feed in new_firm.keys["positions"]:
            feed["portfolios"] = ["SPLIT", "*"]
    send(new_firm, "south", MON, N1=holdings("N1", MON))
    assert "N1 is delivered by north and south" in new_firm.configure().run(MON)
    assert withheld(new_firm, MON) == {"N1": "no_duplicates"}


def test_half_an_account_is_withheld_until_it_is_accepted_and_the_accept_outlasts_anothers_mend(
    firm,
):
    send(firm, "north", TUE, N1=holdings("N1", TUE, 10), N2=broken("N2", TUE))
    firm.run(TUE)
    assert withheld(firm, TUE) == {"N1": "volume_band", "N2": None}
    said = firm.status(TUE)["withheld"][0]["message"]
    assert f"{firm.folder}/north-{TUE}.csv (feed north)" in said
    firm("accept", TUE, "volume_band", "--portfolio", "N1", "--reason", "half was paid out")
    send(firm, "north", TUE, N1=holdings("N1", TUE, 10))
    assert not firm.run(TUE)


def test_an_account_that_is_refused_in_a_rerun_keeps_its_last_good_rows(firm):
    firm.run(TUE, WED)
    before = firm.show("attribution_input", WED).set_index("portfolio_id")
    send(firm, "north", TUE, N1=holdings("N1", TUE, first_quantity=20), N2=broken("N2", TUE))
    assert "remain for N2" in firm.run(TUE, WED)
    after = firm.show("attribution_input", WED).set_index("portfolio_id")
    assert after.loc["N2"].equals(before.loc["N2"])
    assert not after.loc["N1"].equals(before.loc["N1"])
    assert (firm.status(TUE)["state"], firm.status(TUE)["stage"]) == (
        "published",
        "fetch_positions",
    )
    firm("prune", "--older-than", 0, "--as-reported")
    assert len(list(firm.store.glob(f"deliveries/north/date={TUE}/*"))) == 2


def test_a_break_or_an_own_check_withholds_one_account_and_it_has_no_published_rows(firm):
    restricted = {
        "on": "attribution_input",
        "sql": "from attribution_input where portfolio_id = 'S1' limit 1",
    }
    firm.write("official.csv", f"as_of,id,return / {TUE},N1,0.05 / {WED},N1,0.05")
    firm.run(TUE)
    firm.configure(official={"source": "official.csv"}, checks={"own": restricted}).run(TUE, WED)
    assert withheld(firm, TUE) == withheld(firm, WED) == {"N1": "reconciles", "S1": "own"}
    assert published_accounts(firm, TUE) == published_accounts(firm, WED) == ["N2", "SPLIT"]
    refused = firm.show("attribution_input", WED, "--quarantined", "--side", "reconciliation")
    assert refused[refused.gap_bp < -25].id.tolist() == ["N1"]
    breaks = firm.sql("select date, id from reconciliation where gap_bp < -25 order by date")
    assert breaks == [{"date": str(day), "id": "N1"} for day in (TUE, WED)]


def test_a_bad_benchmark_withholds_those_that_are_measured_against_it(new_firm):
    blend = {"weights": {"INDEX": 0.5, "OTHER": 0.5}, "rebalance": "daily"}
    new_firm.configure(
        portfolios={"N1": "OTHER", "N2": "MIX", "S1": "INDEX", "SPLIT": "INDEX"},
        blends={"MIX": blend},
        constituents={"source": "{benchmark}-{date}.csv"},
    )
    for number, day in enumerate((MON, TUE, WED)):
        new_firm.write(f"INDEX-{day}.csv", book(30, number))
        new_firm.write(f"OTHER-{day}.csv", book(10 if day == TUE else 30, number))
    new_firm.run(MON, WED)
    assert (
        withheld(new_firm, TUE)
        == withheld(new_firm, WED)
        == {"N1": "volume_band", "N2": "volume_band"}
    )
    assert published_accounts(new_firm, TUE) == ["S1", "SPLIT"]


def test_a_missing_rate_withholds_those_that_need_it(new_firm):
    new_firm.write("fx.csv", f"as_of,currency,rate / {MON},EUR,0.9 / {TUE},EUR,0.9")
    mandates = {
        "N1": [{"benchmark": "INDEX", "currency": "EUR"}],
        "N2": [{"benchmark": "INDEX", "currency": "CHF"}],
    }
    new_firm.configure(
        currency="USD",
        fx={"source": "fx.csv", "base": "USD"},
        portfolios=new_firm.keys["portfolios"] | mandates,
    )
    new_firm.run(MON, TUE)
    (entry,) = new_firm.status(TUE)["withheld"]
    assert (entry["portfolio"], "no rate for CHF" in entry["message"]) == ("N2", True)


def test_one_absent_file_of_many_withholds_one_account(project):
    project.configure(
        timing="open", portfolios={"P": "INDEX", "Q": "INDEX"}, on_bad_portfolio="withhold",
        positions={"source": "{portfolio}.csv"},
    ).deliver(MON, constituents=INDEX)  # fmt: skip
    project.run(MON)
    assert project.status(MON)["state"] == "missing"
    project.write("P.csv", INDEX)
    project.run(MON)
    assert withheld(project, MON) == {"Q": "all_present"}


def test_skipping_the_withheld_account_finishes_the_day(firm):
    send(firm, "north", TUE, N2=broken("N2", TUE))
    firm.run(TUE, WED)
    firm("skip", TUE, "--portfolio", "N2", "--reason", "it will not be resent")
    firm("run", TUE, "--to", WED, "--stored")
    assert firm.states(TUE, WED) == ["published", "published"]


def test_feeds_are_fetched_side_by_side_and_only_the_one_that_is_down_is_asked_again(
    new_firm, server
):
    both_have_asked = threading.Barrier(2, timeout=60)

    def answer(request):
        asked = [each.path for each in server.requests].count(request.path)
        if asked == 1:
            both_have_asked.wait()
        file = new_firm.folder / f"{request.path.strip('/')}-{MON}.csv"
        return (503, "") if request.path == "/south" and asked < 3 else (200, file.read_text())

    server.answer = answer
    for feed in new_firm.keys["positions"]:
        feed |= {"source": f"{server.url}/{feed['name']}", "backoff_seconds": 0}
    assert not new_firm.configure().run(MON)
    assert sorted(request.path for request in server.requests) == ["/north", *["/south"] * 3]


def test_a_partial_day_is_one_alert_that_escalates_when_due_and_clears_when_whole(new_firm, server):
    new_firm.configure(timing="open", end=MON, alerts=server.alert_channels())
    (new_firm.folder / f"south-{MON}.csv").unlink()
    new_firm.run(MON)
    for time in ("07:00", "07:30", "08:00", "08:30"):
        new_firm("watchdog", "--now", f"{TUE}T{time}", expect=3)
    send(new_firm, "south", MON)
    new_firm.run(MON)
    new_firm("watchdog", "--now", f"{TUE}T09:00")
    posts = [(post["route"], post["title"]) for post in server.posts]
    assert posts[:2] == [("data/ticket", f"{MON} is partial"), ("data/page", f"{MON} is partial")]
    assert sorted(posts[2:]) == [
        ("data/page", f"Cleared: {MON} is partial"),
        ("data/ticket", f"Cleared: {MON} is partial"),
    ]
    assert "S1, SPLIT: south: there is no file" in server.posts[0]["message"]


def stocks(count, each, day):
    """Each was worth `each` on day 0, and has the index's price."""
    quantities = [round(each / (100 + n)) for n in range(count)]
    return [
        f"P,S{n},Tech,{q},{q * (1000 + 10 * n + day) / 10:.2f}" for n, q in enumerate(quantities)
    ]


def test_an_accounts_ordinary_life_needs_no_person(project):
    days = ["2024-02-27", "2024-02-28", "2024-02-29", "2024-03-01", MON, TUE, WED, THU, FRI]
    life = [
        [],
        ["P,CASH,Cash,1000,1000"],
        ["P,CASH,Cash,200000,200000"],
        [*stocks(19, 10000, 3), "P,CASH,Cash,10000,10000"],
        [*stocks(19, 10000, 4), "P,CASH,Cash,10000,10000"],
        [*stocks(4, 10000, 5), "P,CASH,Cash,160000,160000"],
        ["P,CASH,Cash,200000,200000"],
        ["P,CASH,Cash,0,0"],
        [],
    ]
    project.configure(start=days[0], portfolios={"*": "INDEX"})
    for number, (day, rows) in enumerate(zip(days, life, strict=True)):
        header = "portfolio_id,ticker,sector,quantity,market_value"
        others = [row.replace("P,", "Q,") for row in stocks(20, 1000, number)]
        project.deliver(day, " / ".join([header, *others, *rows]), book(30, number))
    assert project.run(days[0], days[-1]) == ""


@pytest.mark.parametrize("kept", [slice(0, 10), slice(0, 20, 2), slice(10, 20)])
def test_half_a_file_is_refused_even_where_the_lost_half_is_worth_little(project, kept):
    rows = [f"S{n},Tech,10,{{:.2f}}" for n in range(20)]
    for number, day in enumerate((MON, TUE)):
        sized = [
            row.format((100000 if n < 10 else 100) * (1 + number / 100))
            for n, row in enumerate(rows)
        ]
        file = lines(
            " / ".join(["ticker,sector,quantity,market_value", *(sized[kept] if number else sized)])
        )
        project.deliver(day, file, book(30, number))
    assert "volume_band" in project.run(MON, TUE)


def test_an_account_that_is_configured_late_is_missing_until_its_days_are_fetched(new_firm):
    both, portfolios = new_firm.keys["positions"], new_firm.keys["portfolios"]
    new_firm.keys |= {"positions": both[:1], "portfolios": dict.fromkeys(OWED["north"], "INDEX")}
    new_firm.configure().run(MON, TUE)
    new_firm.keys |= {"positions": both, "portfolios": portfolios}
    new_firm.configure()
    rerun = f"positions run {MON} --to {TUE}"
    assert rerun in new_firm("status", TUE, "--portfolio", "S1", expect=3).output
    assert rerun in new_firm("run", TUE, "--from-stage", "attribution_input").output
    assert rerun in new_firm("status", TUE, "--portfolio", "S1", expect=3).output
    new_firm(*rerun.split()[1:])
    assert published_accounts(new_firm, TUE) == ACCOUNTS


def test_one_accounts_late_official_figure_that_breaks_leaves_the_others_served(firm):
    firm.write("official.csv", "as_of,id,return")
    firm.configure(official={"source": "official.csv"}).run(TUE)
    firm.write("official.csv", f"as_of,id,return / {TUE},N1,0.05")
    for account, code in (("N1", 3), ("N2", 0)):
        firm("export", TUE, "--portfolio", account, "--out", firm.folder / "out", expect=code)
        firm("status", TUE, "--portfolio", account, expect=code)


def test_an_export_is_of_one_portfolio_and_prints_its_warnings_alone(new_firm):
    send(new_firm, "north", MON, N1=[*holdings("N1", MON), "N1,GONE,Tech,1,150"])
    new_firm.configure(max_doubt_bp=100).run(MON, TUE)
    export = "export", TUE, "--out", new_firm.folder / "out", "--portfolio"
    assert "GONE" in new_firm(*export, "N1").output
    assert "warning" not in new_firm(*export, "N2").output
    assert "give one portfolio" in new_firm(*export, "N1", "--portfolio", "N2", expect=2).output


def test_an_account_that_is_held_back_day_after_day_never_passes_unasked(project):
    open_firm(project, end="2024-03-22")
    with project.open() as pipeline:
        first, *later = days = pipeline.calendar.between()
    send_all(project, *days)
    for day in later:
        send(project, "north", day, N1=holdings("N1", day, 8))
    said = project.run(first, later[-1], stages=[Stage.FETCH_POSITIONS])
    assert said.count("N1 has 8 rows") == len(later) == 14
    assert "N1" not in set(project.show("fetch_positions", later[-1]).portfolio_id)
