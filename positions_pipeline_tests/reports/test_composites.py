"""A composite is what its days were built with, and is never without a member in silence."""

import datetime as dt
import shutil
from pathlib import Path

import pytest

from positions_pipeline_tests.reports.accounts import as_json, attribution, open_accounts
from positions_pipeline_tests.support.project import MON, THU, TUE, WED, Project

pytestmark = pytest.mark.slow

TWO = {"A": (1000, 1010), "B": (1000, 980)}


def composite(*members, benchmark="INDEX", **keys):
    return {"BOTH": {"portfolios": list(members), "benchmark": benchmark, **keys}}


def refusal(project, first=TUE, last=None):
    last = last or project.keys["end"]
    return project("attribution", first, "--to", last, "--portfolio", "BOTH", expect=3).output


def test_a_locked_composite_keeps_its_members_until_the_day_is_unlocked(project):
    open_accounts(project, TWO, composites=composite("A", "B"), currency="USD")
    project("lock", TUE, "--reason", "Signed off")
    signed_off = dt.datetime.now(dt.UTC).isoformat()
    project.configure(composites=composite("A"))

    held = attribution(project, "BOTH")
    assert "BOTH trailed INDEX by 50.0 bp" in held.page
    assert {"Locked", "Correction waiting"} <= held.remarks.keys()
    for said in (held.page, held.terminal, str(held.notes)):
        assert "A composite of A, B." in said
        assert "in USD" in said
    assert "Correction waiting" not in attribution(project, "A").remarks
    assert "the day is locked" in project.run(TUE)

    project("unlock", TUE, "--reason", "B never belonged")
    assert "the day is outdated" in refusal(project)
    project("rerun", TUE)
    restated = attribution(project, "BOTH")
    assert "BOTH beat INDEX by 100.0 bp" in restated.page
    assert "Restated" in restated.remarks
    assert "Restated" not in attribution(project, "A").remarks
    (change,) = as_json(project, "diff", TUE)
    assert (change["old_return"], change["new_return"]) == pytest.approx((-0.005, 0.01))
    assert "the members, benchmark, fee or history of BOTH changed" in change["cause"]

    project.configure(composites={})
    then = attribution(project, "BOTH", TUE, TUE, "--as-of", signed_off)
    assert then.json["portfolio_return"] == pytest.approx(-0.005)
    assert {"Locked", "As of an earlier time"} <= then.remarks.keys()
    assert not {"Restated", "Correction waiting"} & then.remarks.keys()


def test_a_member_that_misses_a_file_or_is_misspelt_is_named(project):
    values = {"A": (1000, 1010, 1020, 1030), "B": (1000, 980, None, 990)}
    composites = composite("A", "B") | {"TYPO": {"portfolios": ["A", "b"], "benchmark": "INDEX"}}
    checks = {"all_present": {"severity": "warn"}, "volume_band": {"severity": "warn"}}
    open_accounts(project, values, portfolios={"*": "INDEX"}, composites=composites, checks=checks)
    for first, last in ((TUE, THU), (TUE, WED), (THU, THU)):
        assert "its member B has no return" in refusal(project, first, last)
    out = project.folder / "pages"
    said = project("attribution", TUE, "--all", "--out", out, expect=3).output
    assert "TYPO has a gap" in said
    assert "its member b has no return" in said
    assert sorted(page.stem for page in out.iterdir()) == ["A", "B", "BOTH"]


def test_it_says_who_was_a_member_when_and_whose_trades_count(project):
    for day in (TUE, WED, THU):
        project.write(f"trades-{day}.csv", "portfolio_id,type,amount")
    open_accounts(
        project,
        {"A": (1000, 1010, 1020, 1030), "B": (1000, 980, 970, 990)},
        transactions={"source": "trades-{date}.csv", "portfolios": ["A"]},
        composites=composite("A", {"portfolio": "B", "to": TUE}, {"portfolio": "B", "from": THU}),
    )
    written = attribution(project, "BOTH")
    growth = 1990 / 2000 * 1020 / 1010 * 2020 / 1990
    assert written.json["portfolio_return"] == pytest.approx(growth - 1)
    assert f"A composite of A, B (on {TUE}, on {THU})." in written.page
    assert written.json["proof"] == {"transactions": 1, "holdings": 2}
    assert "The trades and fees of A count. Those of B " in written.remarks["Partly checked"]
    assert "These days have no transactions" not in written.page


def test_with_whole_months_an_account_counts_from_its_first_whole_month(project):
    days = "2024-01-31", "2024-02-01", "2024-02-29", "2024-03-28"
    joins = {"portfolio": "B", "from": "2024-02-29"}
    values = {"A": (1000, 1010, 1020, 1030), "B": (1000, 980, 960, 940)}
    open_accounts(project, values, days, composites=composite("A", joins, whole_months=True))
    written = attribution(project, "BOTH", "2024-02", "2024-03")
    assert written.json["portfolio_return"] == pytest.approx(1.02 * 1970 / 1980 - 1)
    assert "B (on 2024-03-28)" in written.page
    assert "a member throughout" in written.page


def test_a_benchmark_that_only_a_composite_uses_is_reconciled_and_its_accept_is_listed(project):
    project.write("official.csv", f"as_of,id,return / {TUE},A,0.01 / {TUE},OTHER,0.009")
    keys = {"official": {"source": "official.csv"}, "composites": composite("A", benchmark="OTHER")}
    project.configure(constituents={"source": "{benchmark}-{date}.csv"})
    for name in ("INDEX", "OTHER"):
        for day in (MON, TUE):
            project.write(f"{name}-{day}.csv", "ticker,sector,quantity,market_value / X,Tech,1,100")
    assert "90.0 bp apart" in open_accounts(project, {"A": TWO["A"]}, **keys)
    project("accept", TUE, "reconciles", "--reason", "The vendor is wrong")
    assert project.run(TUE) == ""
    remarks = attribution(project, "BOTH").remarks
    assert "OTHER is 90.0 bp from its official return" in remarks["Not reconciled"]
    assert "The vendor is wrong" in remarks["Accepted"]
    assert {"Reconciled", "Nothing accepted"} <= attribution(project, "A").remarks.keys()


def test_a_composite_that_is_added_later_names_the_command_that_builds_it(project):
    open_accounts(project, TWO)
    project.configure(composites=composite("A", "B"))
    assert project.status(TUE)["state"] == "published"
    assert f"add it with: positions run {MON} --to {TUE}" in refusal(project)
    project.run(MON, TUE)
    assert attribution(project, "BOTH").json["portfolio_return"] == pytest.approx(-0.005)


@pytest.mark.parametrize("version", [1, 3])
def test_an_earlier_releases_days_keep_the_composites_of_the_upgrade(tmp_path, version):
    shutil.unpack_archive(
        Path(__file__).parents[1] / f"store/fixtures/format-{version}.zip", tmp_path
    )
    project = Project(tmp_path, end=THU, composites=composite("FUND"))
    project("lock", THU, "--reason", "Signed off")
    assert project.status(THU)["message"] is None

    project.configure(composites=composite({"portfolio": "FUND", "from": THU}))
    written = attribution(project, "BOTH")
    assert written.json["portfolio_return"] == pytest.approx(0.1)
    assert (written.json["days"], written.json["proof"]) == (2, {"holdings": 2})
    assert written.remarks["Correction waiting"].startswith(f"{TUE}:")
    assert project.sql("select distinct proof from portfolio_returns") == [{"proof": "holdings"}]
