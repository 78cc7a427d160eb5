import pytest

from positions_pipeline.config import load_settings
from positions_pipeline_tests.support.project import MON

NORTH = {"name": "north", "source": "north.csv", "portfolios": ["FUND"]}
DAILY = {"rebalance": "daily"}


def test_a_second_feed_beside_one_in_single_brackets_is_told_how_to_be_written(project):
    project.file.write_text('[transactions]\nsource = "a"\n[[transactions]]\nsource = "b"\n')
    assert "both need [[double brackets]]" in project("status", expect=2).output


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"calender": "XNYS"}, "calender: unknown key"),
        ({"calendar": "Wall Street"}, "'Wall Street' is not known"),
        ({"positions": {"sorce": "x"}}, "positions.sorce: unknown key"),
        ({"positions": {"name": "../x"}}, "positions.name: String should match"),
        ({"positions": {"columns": {"shares": "x"}}}, "columns.shares is not one of"),
        ({"positions": {"source": "{day}.csv"}}, "{day} cannot be filled in"),
        (
            {"positions": {"source": "${NOT_SET}/x"}},
            "positions.source: set the environment variable NOT_SET",
        ),
        ({"positions": {"source": "postgresql://db/x"}}, "needs a `query`"),
        ({"positions": {"preset": "acme"}}, "'acme' is not one of ishares"),
        ({"positions": {"encoding": "klingon"}}, "not an encoding"),
        (
            {"positions": {"currency": "USD"}, "constituents": {"currency": "EUR"}},
            "differ in `currency`",
        ),
        (
            {"positions": {"source": "{portfolio}.csv"}, "portfolios": {"../x": "I"}},
            "cannot be part of an address",
        ),
        (
            {"portfolios": {"P": [{"benchmark": "I"}, {"benchmark": "J", "from": MON}]}},
            "portfolios.P: the dates overlap",
        ),
        ({"checks": {"volume": {}}}, "checks.volume: unknown key"),
        ({"checks": {"volume_band": {"width": 1}}}, "checks.volume_band.width: unknown key"),
        ({"checks": {"priced": {"severity": "loud"}}}, "'block' or 'warn'"),
        ({"checks": {"own": {"on": "joined"}}}, "either `sql` or `function`"),
        ({"monitor": {"ping_url": "example.com/x"}}, "write an http:// or https:// URL"),
        ({"positions": [NORTH, NORTH]}, "two feeds are named 'north'"),
        (
            {"positions": [NORTH], "portfolios": {"FUND": "INDEX", "OTHER": "INDEX"}},
            "no positions feed delivers OTHER",
        ),
        ({"blends": {"MIX": {"weights": {"A": 60, "B": 40}, **DAILY}}}, "the weights come to 100"),
        ({"blends": {"MIX": {"weights": {"MIX": 1}, **DAILY}}}, "MIX is a blend itself"),
        ({"fx": {"source": "fx.csv"}}, "`base` is required"),
        ({"currency": "dollars"}, "is not a currency code"),
        ({"due": "tomorrow"}, 'write it as "T+1 06:00"'),
        ({"due": "T+1 05:00"}, "`due` is before `run_at`"),
        ({"end": "2020-01-01"}, "`end` is before `start`"),
        ({"store": "s3://bucket/x"}, "needs `facts`"),
    ],
)
def test_a_wrong_configuration_is_named_at_load(project, keys, said):
    assert said in project.configure(**keys)("status", expect=2).output


def test_a_file_that_is_absent_or_not_toml_is_named(project):
    project.file.write_text("calendar = XNYS")
    assert "line 1" in project("status", expect=2).output
    project.file.unlink()
    assert "POSITIONS_CONFIG" in project("status", expect=2).output


def test_paths_are_relative_to_the_file_and_a_feeds_keys_beat_its_preset(project):
    settings = load_settings(
        project.configure(positions={"preset": "ark", "weight_unit": "fraction"}).file
    )
    assert settings.store == str(project.folder / "store")
    assert (settings.positions[0].weight_unit, settings.positions[0].day_first) == (
        "fraction",
        False,
    )
