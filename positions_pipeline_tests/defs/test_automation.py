"""The schedule and the sensors, a tick at a time, with their runs executed."""

import datetime as dt
from zoneinfo import ZoneInfo

import dagster as dg
import pytest
import sqlalchemy as sa

from positions_pipeline.config import load_settings
from positions_pipeline.defs.project import definitions_for
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.store import schema
from positions_pipeline_tests.support.project import FIVE, MON, THU, TUE, WED, book
from positions_pipeline_tests.support.ui import check_states

pytestmark = pytest.mark.slow


class Daemon:
    def __init__(self, project):
        self.definitions = definitions_for(load_settings(project.file))
        self.instance, self.cursors = project.instance(), {}

    def tick(self, name="arrival_sensor", run=True):
        """The days and stages that were launched."""
        sensor = self.definitions.resolve_sensor_def(name)
        with dg.build_sensor_context(
            self.instance, self.cursors.get(name), definitions=self.definitions
        ) as context:
            result = sensor.evaluate_tick(context)
        self.cursors[name] = result.cursor
        job = self.definitions.resolve_job_def(sensor.job_name)
        for request in result.run_requests if run else ():
            config = {
                **request.run_config,
                "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
            }
            job.execute_in_process(
                config,
                self.instance,
                raise_on_error=False,
                asset_selection=request.asset_selection,
                tags=request.tags,
            )
        return {
            r.partition_key: [key.to_user_string() for key in r.asset_selection or ()]
            for r in result.run_requests
        }


def later(monkeypatch, **span):
    monkeypatch.setattr(
        "positions_pipeline.defs.automation.utc_now", lambda: utc_now() + dt.timedelta(**span)
    )


def test_everything_is_running_by_default(project):
    definitions = Daemon(project).definitions
    assert [
        item.default_status.value for item in (*definitions.schedules, *definitions.sensors)
    ] == ["RUNNING"] * 3


@pytest.mark.parametrize(
    ("tick", "expected"),
    [
        ("2024-03-08", ["2024-03-07"]),
        ("2024-03-09", []),
        ("2024-03-11", ["2024-03-08"]),
        ("2024-03-29", []),
        ("2024-04-01", ["2024-03-28"]),
    ],
)
def test_the_schedule_starts_each_trading_day_once(project, tick, expected):
    daemon = Daemon(project.configure(end="2024-12-31"))
    moment = dt.datetime.fromisoformat(f"{tick}T06:00").replace(tzinfo=ZoneInfo("America/New_York"))
    with dg.build_schedule_context(
        daemon.instance, moment, repository_def=daemon.definitions.get_repository_def()
    ) as context:
        requests = (
            daemon.definitions.resolve_schedule_def("daily").evaluate_tick(context).run_requests
        )
    assert [request.partition_key for request in requests] == expected


def test_three_days_that_the_daemon_missed_are_flagged_and_run(either):
    either.configure(timing="open", end=WED).deliver_books(MON, TUE, WED)
    daemon = Daemon(either)
    assert daemon.tick("overdue_sensor")
    assert not daemon.tick("overdue_sensor")
    assert check_states(either, daemon.instance, "attribution_input", "arrived") == dict.fromkeys(
        (MON, TUE, WED), "FAILED"
    )
    assert list(daemon.tick()) == [MON, TUE, WED]
    assert check_states(either, daemon.instance, "attribution_input", "arrived") == dict.fromkeys(
        (MON, TUE, WED), "SUCCEEDED"
    )
    assert either.sql("select distinct trigger from pipeline_run_facts") == [{"trigger": "sensor"}]


def test_a_late_file_runs_its_day_once_and_then_the_day_that_waited(either):
    either.configure(end=WED).deliver_books(MON, WED)
    either.deliver(TUE, constituents=book(30))
    either("run", MON, "--to", WED, expect=3)
    daemon = Daemon(either)
    assert not daemon.tick()
    either.deliver(TUE, book())
    assert daemon.tick() == {TUE: ["fetch_positions", "filtered", "joined", "attribution_input"]}
    assert daemon.tick() == {WED: ["attribution_input"]}
    assert not daemon.tick()
    assert either.states(TUE, WED) == ["published", "published"]


def test_a_corrected_file_is_run_and_carried_forward_and_an_archived_one_is_not(project):
    project.configure(end=WED).deliver_books(MON, TUE, WED)
    project("run", MON, "--to", WED)
    daemon = Daemon(project)
    (project.folder / f"positions-{MON}.csv").unlink()
    project.deliver(TUE, book(21))
    assert [list(daemon.tick()) for _ in range(3)] == [[TUE], [WED], []]


def test_a_file_with_no_date_in_its_name_is_never_fetched_for_an_earlier_day(project):
    project.configure(timing="open", end=TUE, positions={"source": "latest.csv"}).deliver_books(
        MON, TUE
    )
    project.write("latest.csv", book())
    project("run", MON)
    project.write("latest.csv", book(21, day=2))
    assert Daemon(project).tick() == {TUE: ["fetch_constituents"]}


def test_an_accept_is_acted_on_and_a_skip_clears_the_flag(project):
    project.configure(timing="open", end=TUE).deliver(MON, "ticker,weight / S1,0.9", book())
    project("run", MON, "--to", TUE, expect=3)
    daemon = Daemon(project)
    daemon.tick("overdue_sensor")
    project("accept", MON, "weights_sum", "--reason", "cash is left out")
    project("skip", TUE, "--reason", "a strike")
    assert list(daemon.tick()) == [MON]
    daemon.tick("overdue_sensor")
    assert set(check_states(project, daemon.instance, "attribution_input", "arrived").values()) == {
        "SUCCEEDED"
    }


def test_a_remote_source_is_polled_with_pauses_and_not_for_ever(project, server, monkeypatch):
    server.answer_in_turn((404, ""))
    project.configure(
        end=MON, positions={"source": server.url + "/{date}"}, monitor={"max_launches": 2}
    ).deliver_books(MON)
    project("run", MON, expect=3)
    daemon = Daemon(project)
    assert not daemon.tick()
    for hours, launched in ((1, True), (2, True), (3, False)):
        later(monkeypatch, hours=hours)
        assert bool(daemon.tick()) == launched


def test_no_day_is_launched_beside_a_run_in_flight_and_a_dead_run_does_not_hold_it(
    project, monkeypatch
):
    daemon = Daemon(project.configure(timing="open", end=TUE))
    job = daemon.definitions.resolve_job_def("positions")
    run = daemon.instance.create_run_for_job(
        job, status=dg.DagsterRunStatus.STARTED, tags={"dagster/partition": MON, **job.run_tags}
    )
    assert list(daemon.tick(run=False)) == [TUE]
    later(monkeypatch, hours=2)
    assert MON in daemon.tick(run=False)
    assert daemon.instance.get_run_by_id(run.run_id).is_failure


def test_a_killed_runs_row_is_closed_as_failed_and_its_day_run_again(project, server, monkeypatch):
    project.configure(
        timing="open", end=MON, positions={"source": server.url + "/{date}"}
    ).deliver_books(MON)
    process = project.start("positions", "run", MON)
    server.answer = lambda request: process.kill() or (200, "ticker,weight\nS1,1")
    process.communicate()
    later(monkeypatch, minutes=2)
    assert list(Daemon(project).tick()) == [MON]
    rows = project.sql(
        "select status from pipeline_run_facts where task = 'fetch_positions' order by id"
    )
    assert [row["status"] for row in rows] == ["failed", "success"]


def test_the_demo_launches_only_its_last_few_days(project, monkeypatch):
    monkeypatch.setenv("POSITIONS_STORE", str(project.store))
    project.file = ""
    daemon = Daemon(project)
    assert 2 <= len(daemon.tick(run=False)) <= 3
    assert not daemon.tick(run=False)


def test_a_tick_asks_as_many_queries_for_2000_days_as_for_20(project, monkeypatch):
    def queries(start):
        daemon, asked = Daemon(project.configure(start=start, end=THU)), []

        def note(connection, cursor, statement, *_):
            asked.extend([statement] * ("history.db" in str(connection.engine.url)))

        for sensor in ("overdue_sensor", "arrival_sensor"):
            daemon.tick(sensor, run=False)
        sa.event.listen(sa.Engine, "before_cursor_execute", note)
        for sensor in ("overdue_sensor", "arrival_sensor"):
            daemon.tick(sensor, run=False)
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
        return len(asked)

    assert 0 < queries("2024-02-08") == queries("2016-03-24")


def test_the_schedules_run_publishes_its_day(project):
    project.configure(timing="open").deliver_books(MON)
    daemon = Daemon(project)
    moment = dt.datetime.fromisoformat(f"{TUE}T06:00").replace(tzinfo=ZoneInfo("America/New_York"))
    schedule = daemon.definitions.resolve_schedule_def("daily")
    repository = daemon.definitions.get_repository_def()
    with dg.build_schedule_context(daemon.instance, moment, repository_def=repository) as context:
        (request,) = schedule.evaluate_tick(context).run_requests
    job = daemon.definitions.resolve_job_def(schedule.job_name)
    assert job.execute_in_process(instance=daemon.instance, tags=request.tags).success
    assert project.status(MON)["state"] == "published"
    assert project.sql("select distinct trigger from pipeline_run_facts") == [
        {"trigger": "schedule"}
    ]


def test_a_run_whose_worker_died_just_after_it_published_is_ended(project, monkeypatch):
    project.configure(timing="open", end=MON).deliver_books(MON)
    daemon = Daemon(project)
    job = daemon.definitions.resolve_job_def("positions")
    run = daemon.instance.create_run_for_job(
        job, status=dg.DagsterRunStatus.STARTED, tags={"dagster/partition": MON, **job.run_tags}
    )
    project.run(MON, stages=FIVE[:1])
    with project.open() as pipeline:
        pipeline.database.write(schema.facts.update().values(run_id=run.run_id))
    assert not daemon.tick(run=False)
    later(monkeypatch, minutes=1)
    assert list(daemon.tick(run=False)) == [MON]
    assert daemon.instance.get_run_by_id(run.run_id).is_failure


def test_the_sensor_keeps_a_reference_feeds_rate_limit(project, server, monkeypatch):
    server.answer = lambda request: (200, "ex_date,ticker,dividend\n2024-01-02,S1,1")
    actions = {"source": server.url + "/{date}", "requests_per_minute": 600}
    project.configure(end=WED, corporate_actions=actions).deliver_books(MON, TUE, WED)
    project.run(MON, WED)
    turns = []
    monkeypatch.setattr("positions_pipeline.stages.fetching.sleep", turns.append)
    server.requests.clear()
    Daemon(project).tick(run=False)
    assert len(turns) == len(server.requests) > 1


def test_the_sensor_holds_a_correction_to_a_locked_day_and_sends_one_ticket(project, server):
    project.configure(end=WED, alerts=server.alert_channels()).deliver_books(MON, TUE, WED)
    project.run(MON, WED)
    project("lock", WED, "--reason", "Signed off")
    before, daemon = project.published(), Daemon(project)
    project.deliver(TUE, book(21, day=1))
    assert [list(daemon.tick()) for _ in range(2)] == [[TUE], []]
    for _ in range(2):
        daemon.tick("overdue_sensor")
    assert project.published() == before
    (ticket,) = server.posts
    assert (ticket["route"], ticket["title"]) == ("data/ticket", f"A correction to {TUE} is held")
    assert "it would move FUND by" in ticket["message"]
