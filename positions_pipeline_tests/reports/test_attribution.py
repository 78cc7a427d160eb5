"""Published answers, through the five assets, the export and `perfattr`."""

import json
import subprocess
import sys

import perfattr
import pytest

from positions_pipeline_tests.support.no_event_log import install_command
from positions_pipeline_tests.support.project import MON, TUE

EFFECTS = ["allocation_effect", "selection_effect", "interaction_effect"]


def effects(project, day):
    out = project.folder / "out"
    project("run", project.keys["start"], "--to", day)
    project("export", day, "--portfolio", "FUND", "--out", out)
    mapping = perfattr.read_mapping_csv(out / "mapping.csv")
    sides = [
        perfattr.read_performance_csv(out / f"{side}.csv") for side in ("portfolio", "benchmark")
    ]
    prepared = perfattr.prepare_attribution(
        *sides, portfolio_mapping=mapping, benchmark_mapping=mapping
    )
    method = perfattr.AttributionMethod.BRINSON_HOOD_BEEBOWER_THREE_EFFECT
    return perfattr.calculate_attribution(
        prepared.portfolio, prepared.benchmark, method=method
    ).period_detail[EFFECTS]


def explained(project, day):
    """The command's allocation and selection. Its selection includes interaction."""
    said = project("attribution", day, "--portfolio", "FUND", "--format", "json").stdout
    return [
        sum(row[name] for row in json.loads(said)["effects"])
        for name in ("allocation", "selection")
    ]


def test_bacons_three_countries(project):
    header = "security_id,sector,weight,return / "
    ours, theirs = (
        "UK,UK,40%,20% / JP,Japan,30%,-5% / US,US,30%,6%",
        "UK,UK,40%,10% / JP,Japan,20%,-4% / US,US,40%,8%",
    )
    project.configure(timing="open").deliver(MON, header + ours, header + theirs)
    assert effects(project, MON).sum().tolist() == pytest.approx([-0.012, 0.030, 0.001], abs=1e-8)
    assert explained(project, MON) == pytest.approx([-0.012, 0.031], abs=1e-8)


def test_the_january_data_of_the_r_package_pa(project, shared):
    feeds = {
        feed: {
            "source": str(shared / f"oracles/pa_january_{feed}.csv"),
            "columns": {"security_id": "barrid", "as_of": "date"},
        }
        for feed in ("positions", "constituents")
    }
    project.configure(timing="open", calendar="24/5", start="2010-01-01", end="2010-01-01", **feeds)
    assert effects(project, "2010-01-01").sum().tolist() == pytest.approx(
        [-0.00139661, 0.01417657, 0.00190947], abs=1e-8
    )
    assert explained(project, "2010-01-01") == pytest.approx([-0.00139661, 0.01608604], abs=1e-8)


def test_a_portfolio_that_equals_its_benchmark_has_no_effects_whatever_it_calls_its_sectors(
    project,
):
    for day, a, b in ((MON, 100, 300), (TUE, 110, 0)):
        file = (
            f"ticker,sector,quantity,market_value / A,{{}},1,{a} / B,Energy,1,{b} / C,Energy,1,500"
        )
        project.deliver(day, file.format("Tech"), file.format("Information Technology"))
    assert effects(project, TUE).abs().max().max() < 1e-15
    assert project.period(TUE).portfolio_return["B"] == -1


@pytest.mark.slow
def test_a_firms_numbers_agree_with_an_independent_ledger(shared, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(install_command(tmp_path / "bin")), prepend=":")
    command = [sys.executable, "-B", shared / "yardsticks/firm.py", "numbers"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
