"""A day is called published only while it is still what its inputs would give."""

import datetime as dt
import json
import re

import pandas as pd
import pytest

from positions_pipeline.books.day import attribute_day
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.planning.sensor import read_remote_references
from positions_pipeline.settings import Settings
from positions_pipeline_tests.support.project import (
    FIVE,
    FRI,
    INDEX,
    MON,
    THU,
    TUE,
    WED,
    Project,
    book,
)

pytestmark = pytest.mark.slow

FROM_FILTERED = FIVE[2:]
(OTHER_PRICES,) = {"own", "benchmark"} - {Settings.model_fields["portfolio_prices"].default}


def export(project, first, last, *flags, expect=0):
    out = project.folder / "out"
    return project(
        "export", first, "--to", last, "--portfolio", "FUND", "--out", out, *flags, expect=expect
    ).output


@pytest.fixture(scope="module")
def built_week(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("week"))
    project.deliver_books(MON, TUE, WED, THU)
    project.write("actions.csv", "ticker,ex_date,split")
    project.configure(end=THU, corporate_actions={"source": "actions.csv"})
    assert not project.run(MON, THU)
    return project


@pytest.fixture
def week(project, built_week):
    return project.copy_of(built_week)


def test_a_failed_rerun_leaves_an_outdated_day_outdated(week):
    week.deliver(MON, book(21, day=3))
    week.run(MON)
    (week.folder / f"positions-{TUE}.csv").unlink()
    week("run", TUE, expect=3)
    assert week.status(TUE)["state"] == "outdated"
    assert "the day is outdated" in export(week, TUE, TUE, expect=3)


def test_an_accept_does_not_cover_the_next_days_finding(project):
    for day, figure in ((MON, 0.01), (TUE, 0.3), (WED, 2.5)):
        rows = [f"S{n},Tech,0.2,{figure + n / 1000}" for n in range(5)]
        index = f"ticker,weight,return / X,1,{figure / 100}"
        project.deliver(day, " / ".join(["ticker,sector,weight,return", *rows]), index)
    project.run(MON, TUE)
    project("accept", TUE, "plausible_returns", "--reason", "a takeover wave")
    project.run(TUE, WED)
    assert project.states(TUE, WED) == ["published", "blocked"]


def test_an_accept_outlasts_saving_the_same_rows_in_another_order(project):
    project.deliver_books(MON, TUE)
    header, *rows = book(10, day=dt.date.fromisoformat(TUE).toordinal() % 300).split(" / ")
    project.deliver(TUE, " / ".join([header, *rows]))
    project.run(MON, TUE)
    project("accept", TUE, "volume_band", "--reason", "sold half")
    project.deliver(TUE, " / ".join([header, *rows[::-1]]))
    assert not project.run(TUE)


def test_rows_that_a_new_setting_brings_in_are_checked_before_they_are_used(project):
    file = f"as_of,portfolio_id,ticker,weight / {MON},FUND,A,1 / 2023-03-03,OLD,A,0.4"
    project.configure(timing="open").deliver(MON, file, INDEX)
    project.run(MON)
    before = project.published()
    project.configure(portfolios={"FUND": "INDEX", "OLD": "INDEX"})
    (project.folder / f"positions-{MON}.csv").unlink()
    said = project("run", MON, "--from-stage", "filtered", expect=3).output
    assert "OLD is dated 2023-03-03" in said
    assert "OLD's weights come to 40.00%" in said
    assert project.published() == before


def test_a_new_keep_rule_applies_from_the_stored_delivery(week):
    week.configure(positions={"drop": {"ticker": ["S0"]}})
    assert f"positions rerun {TUE}" in week.run(TUE, stages=FROM_FILTERED)
    week("run", MON, "--to", TUE, "--from-stage", "filtered")
    assert week.show("filtered", TUE, "--rejected").ticker.tolist() == ["S0"]


def test_another_benchmark_outdates_its_days_and_no_other(week):
    mandates = [
        {"benchmark": "INDEX", "to": TUE},
        {"benchmark": "OTHER", "from": WED, "to": WED},
        {"benchmark": "INDEX", "from": THU},
    ]
    week.configure(portfolios={"FUND": mandates})
    assert week.states(TUE, THU) == ["published", "outdated", "published"]
    assert f"positions rerun {WED}" in week.status(WED)["message"]
    week.configure(portfolios={"FUND": "INDEX"})
    assert week.states(TUE, THU) == ["published"] * 3


def test_a_listed_split_outdates_its_day_and_no_other(week):
    week.write("actions.csv", f"ticker,ex_date,split / S1,{WED},1")
    assert week.states(TUE, THU) == ["published", "outdated", "published"]
    assert f"{WED} is outdated" in week("watchdog", expect=3).output
    week.run(WED, stages=[Stage.ATTRIBUTION_INPUT])
    week.write("actions.csv", f"Split;Ex Date;Ticker /  / 1;6 March 2024;S1 / 2;{FRI};S2")
    assert week.states(TUE, THU) == ["published"] * 3


def test_keys_about_reading_or_monitoring_outdate_nothing(week):
    week.write("securities.csv", "ticker,sector / UNHELD,Other")
    week.configure(
        positions={"retries": 9, "decimal": "."},
        portfolios={"FUND": "INDEX", "LATER": [{"benchmark": "INDEX", "from": FRI}]},
        securities={"source": "securities.csv"},
        monitor={"tick_seconds": 5},
    )
    assert week.states(TUE, THU) == ["published"] * 3


def test_a_corrected_rate_outdates_the_days_that_used_it(project):
    def rates(tuesday, more=""):
        figures = zip((MON, TUE, WED, THU), (150, tuesday, 152, 153), strict=True)
        project.write(
            "fx.csv",
            " / ".join(["as_of,currency,rate", *(f"{d},JPY,{r}" for d, r in figures)]) + more,
        )

    project.configure(end=THU, currency="USD", fx={"source": "fx.csv", "base": "USD"})
    for day in (MON, TUE, WED, THU):
        project.deliver(day, "ticker,quantity,price,currency / P,1,100,USD / Q,1,15000,JPY", INDEX)
    rates(151)
    assert project.run(MON, THU) == ""
    assert project.show("attribution_input", TUE, "--side", "rates").rate.tolist() == [150, 151]
    rates(151, f" / {TUE},CHF,0.9")
    assert project.states(TUE, THU) == ["published"] * 3
    rates(149)
    assert project.states(TUE, THU) == ["outdated", "outdated", "published"]
    project.run(TUE, WED, stored=True)
    assert project.states(TUE, THU) == ["published"] * 3


def test_an_identical_rerun_keeps_the_published_files(project):
    project.deliver_books(MON, TUE)
    project.run(MON, TUE)
    before = project.published()
    project.run(MON, TUE)
    assert project.published() == before


@pytest.mark.parametrize("damage", ["deleted", "zeros", "one byte"])
def test_a_lost_file_shows_everywhere_and_withholds_the_ping(week, server, damage):
    week.configure(monitor={"ping_url": f"{server.url}/alive"})
    file = week.store / f"published/attribution_input/date={THU}/data.parquet"
    content = file.read_bytes()
    file.unlink()
    if damage != "deleted":
        file.write_bytes(
            bytes(len(content)) if damage == "zeros" else content[:9] + b"!" + content[10:]
        )
    assert "gone or damaged" in week("status", expect=1).output
    assert f"The published file of {THU} is lost" in week("watchdog", expect=3).output
    assert not server.requests
    week.run(THU, stored=True)
    week("watchdog")
    assert len(server.requests) == 1


def periods(project):
    files = sorted(project.store.glob("published/attribution_input/*/data.parquet"))
    return [tuple(map(str, pd.read_parquet(file).iloc[0, :2])) for file in files]


def last_outcome(project, day):
    facts = f"pipeline_run_facts where logical_period = '{day}'"
    return project.sql(f"select outcome from {facts} order by id")[-1]["outcome"]


def test_a_day_that_is_skipped_while_it_runs_is_not_published(project):
    project.deliver_books(MON, TUE, WED)
    project.run(MON, TUE, stages=FIVE[:4])

    def skip():
        project("skip", TUE, "--reason", "never mind")
        project.run(WED)

    with project.before_publishing(skip):
        project.run(TUE, stages=[Stage.ATTRIBUTION_INPUT])
    assert last_outcome(project, TUE) == "skipped"
    assert periods(project) == [(TUE, WED)]


def test_a_period_whose_skip_is_undone_while_it_runs_is_not_published(project):
    project.deliver_books(MON, TUE, WED)
    project("skip", TUE, "--reason", "never came")
    project.run(MON, WED, stages=FIVE[:4])

    def undo():
        project("skip", TUE, "--undo", "--reason", "it came")
        project.run(TUE)

    with project.before_publishing(undo):
        project.run(WED, stages=[Stage.ATTRIBUTION_INPUT])
    assert last_outcome(project, WED) == "unready"
    assert periods(project) == [(TUE, TUE)]


def test_a_period_is_withdrawn_when_a_day_within_it_is_published(project):
    project.deliver_books(MON, TUE, WED)
    project("skip", TUE, "--reason", "never came")
    project.run(MON, WED)
    project("skip", TUE, "--undo", "--reason", "it came")
    assert project.states(TUE, WED) == ["overdue", "outdated"]
    then = dt.datetime.now(dt.UTC).isoformat()
    project.run(TUE)
    assert (periods(project), project.states(TUE, WED)) == ([(TUE, TUE)], ["published", "outdated"])
    assert "1 periods" in export(project, TUE, WED, "--as-of", then)
    project.run(WED)
    assert periods(project) == [(TUE, TUE), (WED, WED)]


def test_a_holding_that_gains_an_isin_has_one_identifier_in_an_export(project):
    index = "isin,ticker,quantity,market_value / US5949181045,X,1,100"
    for number, day in enumerate((MON, TUE, WED, THU)):
        entered = f" / US0378331005,NEW,1,{50 + number}" if day >= WED else ""
        project.deliver(day, f"ticker,quantity,market_value / NEW,1,{50 + number}", index + entered)
    project.configure(checks={"volume_band": {"small_share": 1}})
    assert not project.run(MON, THU)
    export(project, TUE, THU)
    assert (
        pd.read_csv(project.folder / "out/portfolio.csv").identifier.tolist()
        == ["US0378331005"] * 3
    )


def test_a_warning_on_one_day_of_a_range_is_in_the_output_of_run_status_and_export(project):
    project.configure(max_doubt_bp=100).deliver_books(MON, TUE, WED)
    project.deliver(
        MON, book(20, dt.date.fromisoformat(MON).toordinal() % 300) + " / GONE,Tech,10,200"
    )
    warning = f"{TUE}  warning: priced: "
    assert warning in project("run", MON, "--to", WED).output
    assert warning in project("status", MON, "--to", WED).output
    assert warning in export(project, TUE, WED)
    days = json.loads(project("status", TUE, "--to", WED, "--json").stdout)
    assert [[each["check"] for each in day.get("warnings", [])] for day in days] == [
        ["priced"],
        [],
    ]


@pytest.mark.parametrize(
    "keys",
    [
        {"positions": {"values_in": "base"}},
        {"positions": {"accrued_in_value": True}},
        {"positions": {"drop": {"ticker": ["S0"]}}},
        {"portfolio_prices": OTHER_PRICES},
    ],
    ids=str,
)
def test_a_key_that_made_the_numbers_outdates_its_days_until_they_are_rebuilt(week, keys):
    week.configure(end=FRI, **keys).deliver_books(FRI)
    said = week.run(FRI)
    assert week.states(TUE, THU) == ["outdated"] * 3
    assert (f"The close of {THU} is outdated" in said) == ("positions" in keys)
    assert not week.run(MON, FRI, stored=True)
    assert week.states(TUE, FRI) == ["published"] * 4


def test_a_corrected_row_of_the_securities_file_outdates_the_days_that_used_it(week):
    rows = f"ticker,sector,from / S1,{{}},{THU} / UNHELD,{{}},"
    week.write("securities.csv", rows.format("Tech", "Tech"))
    week.configure(securities={"source": "securities.csv"}).run(THU)
    week.write("securities.csv", rows.format("Tech", "Energy"))
    assert week.states(TUE, THU) == ["published"] * 3
    week.write("securities.csv", rows.format("Energy", "Energy"))
    assert week.states(TUE, THU) == ["published", "published", "outdated"]


def test_a_replaced_file_outdates_both_its_periods_and_a_touched_or_lost_one_does_not(week):
    file = week.folder / f"positions-{TUE}.csv"
    content = file.read_text()
    file.write_text(content.replace(",", ";"))
    (week.folder / f"positions-{THU}.csv").unlink()
    assert week.states(TUE, THU) == ["published"] * 3
    file.write_text(content + "NEW,Tech,1,5\n")
    assert f"{TUE} is outdated" in week("watchdog", expect=3).output
    assert week.states(TUE, THU) == ["outdated", "outdated", "published"]
    assert "has been replaced" in export(week, WED, WED, expect=3)
    for arguments in (("show", "joined", TUE), ("sql", "select count(*) from joined")):
        assert f"{TUE} is outdated" in week(*arguments).stderr
    assert not week("sql", f"select date from joined where date = '{THU}'").stderr
    week.run(TUE, WED)
    assert week.states(TUE, THU) == ["published"] * 3


def test_a_correction_at_a_remote_source_is_seen_after_one_failed_download(week, server):
    server.answer_in_turn((200, "ticker,ex_date,split\n"))
    week.configure(corporate_actions={"source": server.url}).run(WED)
    server.answer_in_turn((500, ""), (200, f"ticker,ex_date,split\nS1,{WED},1\n"))
    now = dt.datetime.now(dt.UTC)
    for state in ("published", "outdated"):
        with week.open() as pipeline:
            read_remote_references(pipeline, [dt.date.fromisoformat(WED)], now)
        assert week.status(WED)["state"] == state


def test_an_accept_with_a_code_covers_what_its_message_showed_and_nothing_else(project):
    def deliver(size):
        rows = [f"P{p:02},S{n},10,{1000 + n + size}" for p in range(12) for n in range(size)]
        return " / ".join(["portfolio_id,ticker,quantity,market_value", *rows])

    def offered():
        shown = set(re.findall(r"P\d\d", project.run(TUE)))
        steps = project("status", TUE, expect=3).output
        return re.search("positions (accept .*)", steps)[1].split(), shown

    project.configure(portfolios={"*": "INDEX"}).deliver_books(MON, TUE)
    project.deliver(MON, deliver(20))
    project.run(MON)
    project.deliver(TUE, deliver(9))
    before, _ = offered()
    project.deliver(TUE, deliver(10))
    accept, shown = offered()
    assert "have changed" in project(*before, "--reason", "seen", expect=2).output
    assert set(re.findall(r"P\d\d", project(*accept, "--reason", "seen").output)) == shown
    assert (len(shown), offered()[1]) == (10, {"P10", "P11"})


def test_the_day_waits_for_its_rate_unless_the_publisher_has_a_holiday(project):
    friday, holiday = "2024-05-03", "2024-05-06"
    project.configure(
        start=friday, end=holiday, currency="USD", fx={"source": "fx.csv", "base": "USD"}
    )
    project.write("fx.csv", f"as_of,currency,rate / {friday},JPY,150")
    for day in (friday, holiday):
        project.deliver(day, "ticker,quantity,price,currency / P,1,15000,JPY", INDEX)
    assert "has not come" in project.run(friday, holiday)
    assert project.status(holiday)["state"] == "waiting"
    assert not project.configure(fx={**project.keys["fx"], "calendar": "XLON"}).run(holiday)


@pytest.mark.parametrize("is_sent_again", [True, False])
def test_a_feeds_last_file_stands_on_a_holiday_of_its_own_market(project, is_sent_again):
    friday, holiday = "2024-05-03", "2024-05-06"
    project.configure(start=friday, end=holiday)
    file = " / ".join(
        ["as_of,ticker,quantity,market_value", *(f"{friday},L{n},1,{50 + n}" for n in range(9))]
    )
    project.deliver(friday, file, INDEX)
    project.deliver(holiday, file if is_sent_again else None, INDEX)
    assert project.run(friday, holiday)
    assert not project.configure(positions={"calendar": "XLON"}).run(holiday)


def test_days_can_be_added_to_the_calendar_and_taken_from_it(week):
    sunday = "2024-03-10"
    week.configure(end=sunday, holidays=[WED, FRI], extra_days=[sunday]).deliver_books(sunday)
    assert week.status(THU)["state"] == "outdated"
    assert not week.run(THU, sunday)
    assert periods(week) == [(TUE, TUE), (WED, THU), (FRI, sunday)]


@pytest.mark.parametrize(
    ("block", "file", "outdated"),
    [
        ("overrides", f"as_of,ticker,price,reason / {TUE},S1,99,stale", [TUE, WED]),
        ("overrides", f"as_of,ticker,price,reason / {FRI},S1,99,stale", []),
        ("history", "as_of,id,return / 2024-02-29,FUND,0.01", [TUE]),
    ],
)
def test_a_new_block_outdates_only_the_days_that_its_rows_concern(week, block, file, outdated):
    week.write("new.csv", file)
    states = week.configure(**{block: {"source": "new.csv"}}).states(TUE, THU)
    assert states == ["outdated" if day in outdated else "published" for day in (TUE, WED, THU)]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"positions": {"cash_basis": "settled"}}, "`positions.cash_basis` has changed"),
        ({"positions": {"accrued_in_value": False}}, "`positions.accrued_in_value` has changed"),
        ({"positions": {"classifications": ["country"]}}, "`positions.classifications`"),
        ({"portfolios": {"FUND": {"benchmark": "INDEX", "fee_bp": 50}}}, "fee of FUND"),
    ],
    ids=str,
)
def test_an_outdated_day_names_the_term_that_changed(week, keys, said):
    status = week.configure(**keys).status(TUE)
    assert status["state"] == "outdated"
    assert said in status["message"]


def test_a_new_fee_makes_a_new_version_and_is_held_on_a_locked_day(week):
    def versions():
        return len(week.sql("select 1 from versions where task = 'attribution_input'"))

    week("lock", TUE, "--reason", "signed off")
    week.configure(portfolios={"FUND": {"benchmark": "INDEX", "fee_bp": 50}})
    assert "the day is locked" in week.run(TUE, stages=[Stage.ATTRIBUTION_INPUT])
    assert versions() == 4  # the held one is on record, and was never published
    assert week.run(WED, stages=[Stage.ATTRIBUTION_INPUT]) == ""
    assert (versions(), week.status(WED)["state"]) == (5, "published")


def test_the_firms_own_entries_may_be_absent_and_outdate_the_day_when_they_come(project):
    feeds = [{"name": name, "source": f"{name}-{{date}}.csv"} for name in ("custodian", "own")]
    project.configure(end=TUE, transactions=feeds).deliver_books(MON, TUE)
    assert "custodian: there is no file" in project.run(MON, TUE)
    project.write(f"custodian-{TUE}.csv", "type,amount")
    assert project.run(TUE) == ""
    assert project.status(TUE)["state"] == "published"
    project.write(f"own-{TUE}.csv", "type,amount / fee,-1")
    assert "The file of own has been replaced" in project.status(TUE)["message"]


def test_a_correction_to_an_earlier_day_that_a_day_has_read_outdates_it(week, monkeypatch):
    def looking_back(closes, *others):
        assert len(closes.earlier(Stage.JOINED, dt.date.fromisoformat(MON), True).rows) == 30
        assert closes.earlier(Stage.FETCH_TRANSACTIONS, dt.date.fromisoformat(TUE), True) is None
        return attribute_day(closes, *others)

    monkeypatch.setattr("positions_pipeline.defs.assets.attribute_day", looking_back)
    assert week.run(THU, stages=[Stage.ATTRIBUTION_INPUT]) == ""
    week.deliver(MON, book(21, day=3))
    assert f"It rests on {MON}, which is outdated" in week.status(THU)["message"]
    week.run(MON)
    assert week.states(TUE, THU) == ["outdated", "published", "outdated"]


def classify(project, sector):
    project.write("securities.csv", f"ticker,sector / S1,{sector}")
    project.configure(securities={"source": "securities.csv"})


def test_one_rerun_finishes_a_day_whose_previous_close_has_changed_with_it(week):
    classify(week, "Health")
    week("rerun", THU, expect=3)  # Wednesday's own return still rests on an outdated close
    assert week.states(WED, THU) == ["outdated", "published"]


@pytest.mark.parametrize(
    ("resend", "is_dismissed_first"),
    [(f"{book(20, 7)} / S20,Tech,1,oops", True), ("<html>Busy</html>", False)],
    ids=["a bad cell", "an error page"],
)
def test_a_dismissed_resend_is_not_read_when_its_day_is_built_again(
    week, resend, is_dismissed_first
):
    before = week.period(THU).portfolio_return.drop("S1")
    week.deliver(THU, resend)
    week("rerun", THU, expect=3)
    if is_dismissed_first:
        week("dismiss", THU, "--reason", "the first file is right")
    week.write("overrides.csv", f"as_of,ticker,price,reason / {THU},S1,107,A broker's quote")
    week.configure(overrides={"source": "overrides.csv"})
    if not is_dismissed_first:
        assert f"positions dismiss {THU}" in week("rerun", THU, expect=3).output
        week("dismiss", THU, "--reason", "the first file is right")
    assert "fetch_positions" in week("rerun", THU).output
    assert week.show("filtered", THU).set_index("ticker").market_value["S1"] == 1070
    pd.testing.assert_series_equal(week.period(THU).portfolio_return.drop("S1"), before)


def test_an_accept_takes_back_the_dismissal_of_a_resend(week):
    week.deliver(THU, book(10, 7))
    week("rerun", THU, expect=3)
    week("dismiss", THU, "--reason", "half the file is missing")
    week("accept", THU, "volume_band", "--reason", "the fund did sell half")
    week.run(THU, stages=FIVE[:2])
    assert len(week.show("fetch_positions", THU)) == 10


@pytest.mark.parametrize(
    ("change", "effect"),
    [
        (classify, "no return"),
        (
            lambda project, fee: project.configure(
                portfolios={"FUND": {"benchmark": "INDEX", "fee_bp": len(fee)}}
            ),
            "the fee or the members in the reports of FUND",
        ),
    ],
)
def test_a_dismissal_on_a_locked_day_covers_that_change_and_no_later_one(week, change, effect):
    week("lock", THU, "--reason", "signed off")
    change(week, "Health")
    assert f"It would change {effect}" in week("rerun", THU, expect=3).output
    week("dismiss", THU, "--reason", "too small to restate")
    assert "locked" not in week("status", THU).output
    change(week, "Utilities")
    assert "The day is locked" in week("status", THU).output
    week("rerun", THU, expect=3)
    week("unlock", THU, "--reason", "restating")
    assert "is locked" not in week("status", THU, expect=3).output


def test_a_correction_that_was_dismissed_under_a_lock_is_published_after_an_unlock(week):
    week("lock", THU, "--reason", "signed off")
    number = dt.date.fromisoformat(THU).toordinal() % 300 + 1
    week.deliver(THU, book(20, number))
    week("rerun", THU, expect=3)
    week("dismiss", THU, "--reason", "too small to restate")
    week("unlock", THU, "--reason", "the client asks for it")
    week("rerun", THU)
    assert week.show("filtered", THU).market_value.min() == 1000 + number


def test_a_dismissal_drops_only_the_resend_that_was_refused(week):
    number = dt.date.fromisoformat(THU).toordinal() % 300
    week.deliver(THU, "ticker,sector,quantity,market_value", book(30, number + 1))
    week("rerun", THU, expect=3)
    assert "what positions resent" in week("dismiss", THU, "--reason", "it is empty").output
    week("rerun", THU)
    assert week.show("fetch_constituents", THU).market_value.min() == 1001 + number
    assert len(week.show("filtered", THU)) == 20


def test_a_rerun_builds_a_day_whose_files_are_archived_from_the_stored_ones(project):
    project.configure(
        end=TUE, on_bad_portfolio="withhold", constituents={"source": "{benchmark}-{date}.csv"}
    )
    for number, day in enumerate((MON, TUE)):
        project.deliver(day, book(20, number))
        project.write(f"INDEX-{day}.csv", book(30, number))
    project.run(MON, TUE)
    for file in project.folder.glob("*-2024-*.csv"):
        file.unlink()
    classify(project, "Health")
    project("rerun", TUE)
    assert project.period(TUE).sector["S1"] == "Health"


def test_a_rerun_does_not_take_an_overwritten_file_with_no_date_for_a_missed_day(project):
    project.configure(end=WED, positions={"source": "latest.csv"}).deliver_books(MON, TUE, WED)
    (project.folder / f"positions-{MON}.csv").replace(project.folder / "latest.csv")
    project.run(MON)
    (project.folder / f"positions-{WED}.csv").replace(project.folder / "latest.csv")
    for _ in range(2):
        assert f"positions run {TUE}" in project("rerun", TUE, expect=3).output
    (project.folder / f"positions-{TUE}.csv").replace(project.folder / "latest.csv")
    project("run", TUE)


def test_giving_an_account_a_last_day_outdates_its_later_days(week):
    week.configure(portfolios={"FUND": {"benchmark": "INDEX", "to": WED}})
    assert week.states(TUE, THU) == ["published", "published", "outdated"]


def test_a_benchmark_that_a_locked_close_lacks_refuses_the_day_until_that_close_has_it(project):
    project.configure(end=TUE, constituents={"source": "{benchmark}-{date}.csv"})
    for number, day in enumerate((MON, TUE)):
        project.deliver(day, book(20, number))
        for name in ("INDEX", "NEW"):
            project.write(f"{name}-{day}.csv", book(30, number))
    project.run(MON)
    project("lock", MON, "--reason", "signed off")
    mandates = [{"benchmark": "INDEX", "to": MON}, {"benchmark": "NEW", "from": TUE}]
    said = project.configure(portfolios={"FUND": mandates})("run", TUE, expect=3).output
    assert f"positions unlock {MON}, and then positions run {MON} --to {TUE}" in said
    project("unlock", MON, "--reason", "to add the new benchmark")
    project("run", MON, "--to", TUE)
    assert set(project.period(TUE).benchmark_id) == {"NEW"}


def test_a_day_that_is_built_on_an_outdated_close_fails_its_run(week):
    week.deliver(WED, book(20, 3))
    assert f"{THU}  outdated" in week("run", THU, expect=3).output
    day = ["--partition", THU, "--select", "attribution_input"]
    run = week.start(
        "dagster", "asset", "materialize", "-m", "positions_pipeline.definitions", *day
    )
    assert f"{THU} is outdated" in run.communicate()[0]
    assert run.returncode == 1
