import datetime as dt

import pytest

from positions_pipeline.defs.project import trading_day_partitions
from positions_pipeline_tests.support.books import a_day

CALENDAR = a_day().calendar


def test_weekends_and_good_friday_are_never_expected():
    days = CALENDAR.between(dt.date(2024, 3, 28), dt.date(2024, 4, 1))
    assert list(map(str, days)) == ["2024-03-28", "2024-04-01"]


@pytest.mark.parametrize(
    ("day", "due"),
    [
        ("2024-03-07", "2024-03-08 13:00"),
        ("2024-03-08", "2024-03-11 12:00"),
        ("2024-03-28", "2024-04-01 12:00"),
        ("2024-11-01", "2024-11-04 13:00"),
    ],
)
def test_a_day_is_due_at_local_time_across_weekends_holidays_and_clock_changes(day, due):
    day, due = dt.date.fromisoformat(day), dt.datetime.fromisoformat(f"{due}Z")
    assert CALENDAR.is_due(day, due)
    assert not CALENDAR.is_due(day, due - dt.timedelta(seconds=1))


def test_the_partitions_are_the_trading_days_with_none_lost_or_doubled():
    keys = trading_day_partitions(CALENDAR).get_partition_keys(
        dt.datetime(2024, 12, 31, 17, tzinfo=dt.UTC)
    )
    assert keys == list(map(str, CALENDAR.between(last=dt.date(2024, 12, 31))))


def test_friday_can_be_built_on_saturday():
    assert "2024-03-08" in trading_day_partitions(CALENDAR).get_partition_keys(
        dt.datetime(2024, 3, 9, 12, tzinfo=dt.UTC)
    )
