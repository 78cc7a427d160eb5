import dagster as dg
import pytest

from positions_pipeline.model.stages import Stage
from positions_pipeline_tests.support.project import INDEX, MON, TUE, WED
from positions_pipeline_tests.support.ui import check_states

pytestmark = pytest.mark.slow

RESTRICTED = {"on": "joined", "sql": "select * from joined where ticker = 'XYZ'"}
HELD = (
    "ticker,sector,quantity,market_value"
    " / A,Tech,1,100 / B,Energy,1,100 / C,Tech,1,100 / D,Tech,1,100"
)


@pytest.fixture
def firm(project):
    for day in (MON, TUE, WED):
        project.deliver(day, HELD + " / XYZ,Tech,1,0.2" * (day == TUE), INDEX)
    return project


def test_an_own_check_blocks_before_publishing_and_shows_like_ours(firm, event_log):
    firm.configure(checks={"restricted": RESTRICTED})
    assert "refused by restricted. XYZ in FUND" in firm("run", MON, "--to", WED, expect=3).output
    assert firm.states(TUE, WED) == ["blocked", "waiting"]
    assert not [path for path in firm.published() if f"joined/date={TUE}" in path]
    assert firm.status(TUE)["check"] == "restricted"
    assert not firm.check("restricted", TUE, "joined")["passed"]
    with firm.instance() as instance:
        assert check_states(firm, instance, "joined", "restricted")[TUE] == "FAILED"
        assert TUE not in instance.get_materialized_partitions(dg.AssetKey("joined"))
    assert "not published" in firm.run(TUE, stages=[Stage.ATTRIBUTION_INPUT])
    firm("accept", TUE, "restricted", "--reason", "compliance has agreed")
    assert not firm.run(TUE, WED)


def test_a_function_beside_the_configuration_gets_a_pandas_frame(firm):
    firm.write(
        "rules_of_the_firm.py",
        "def small(rows): / "
        "    return rows[rows.market_value < 10].assign(message='is too small to hold.')",
    )
    firm.configure(
        checks={
            "small": {"on": "filtered", "function": "rules_of_the_firm:small", "severity": "warn"}
        }
    )
    assert not firm.run(MON, TUE)
    said = [each["message"] for each in firm.status(TUE)["warnings"] if each["check"] == "small"]
    assert said == ["XYZ in FUND: is too small to hold."]


def test_a_query_may_look_at_the_days_earlier_stages(firm):
    tech = "select ticker from filtered where sector = 'Tech'"
    query = f"from joined where held_by = 'both' and ticker not in ({tech})"
    assert "B in FUND" in firm.configure(checks={"tech": {"on": "joined", "sql": query}}).run(MON)


@pytest.mark.parametrize(
    "keys",
    [
        {"sql": "select nothing"},
        {"sql": "from 'positions.toml'"},
        {"function": "nowhere:check"},
        {"function": "builtins:len"},
    ],
)
def test_a_check_that_cannot_run_fails_the_day(firm, keys):
    firm.configure(checks={"broken": {"on": "filtered", **keys}})
    assert "Fix [checks.broken]" in firm.run(MON)
    assert firm.status(MON)["state"] == "failed"


def test_a_query_cannot_depend_on_a_stage_that_is_not_upstream(firm):
    firm.run(MON)
    firm.configure(checks={"index": {"on": "filtered", "sql": "from fetch_constituents limit 0"}})
    assert "fetch_constituents does not exist" in firm.run(MON)
