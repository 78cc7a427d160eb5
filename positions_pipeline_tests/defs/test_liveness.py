"""Dead runs are closed and give their pool slots back. Live ones are left to wait."""

import datetime as dt
import signal

import dagster as dg
import pytest

from positions_pipeline.config import load_settings
from positions_pipeline.defs.liveness import live_runs, slots
from positions_pipeline.defs.runs import own_tags
from positions_pipeline.store.database import utc_now
from positions_pipeline_tests.support import servers
from positions_pipeline_tests.support.project import MON, ROOT, book, lines

STATUS = dg.DagsterRunStatus
POOL = "positions_source"


class Runs:
    def __init__(self, project):
        self.project, self.instance = project, project.instance()
        self.pools = self.instance.event_log_storage
        self.pools.set_concurrency_slots(POOL, 1)

    def add(self, status=STATUS.STARTED, wants_slot=False, **tags):
        tags |= own_tags(load_settings(self.project.file))
        run = dg.DagsterRun("positions", status=status, tags={"dagster/partition": MON, **tags})
        self.instance.add_run(run)
        if wants_slot:
            self.pools.claim_concurrency_slot(POOL, run.run_id, "fetch_positions")
        return run.run_id

    def alive(self, **later):
        with self.project.open() as pipeline:
            live = live_runs(self.instance, pipeline, utc_now() + dt.timedelta(**later))
        return {record.dagster_run.run_id for record in live}


@pytest.fixture
def runs(project):
    return Runs(project.configure(timing="open"))


def test_a_run_left_starting_or_canceling_is_closed(runs):
    left = [runs.add(s) for s in (STATUS.NOT_STARTED, STATUS.STARTING, STATUS.CANCELING)]
    assert runs.alive(minutes=1) == set(left)
    assert not runs.alive(minutes=11)
    ends = [runs.instance.get_run_by_id(run_id).status for run_id in left]
    assert ends == [STATUS.FAILURE, STATUS.FAILURE, STATUS.CANCELED]


def test_a_run_that_waits_for_a_slot_is_judged_only_once_it_is_offered_one(runs):
    runs.add(wants_slot=True)
    waiting = runs.add(wants_slot=True)
    assert runs.alive(hours=5) == {waiting}
    assert runs.alive(minutes=1) == {waiting}
    assert not runs.alive(minutes=10)
    assert not slots(runs.instance)


def test_the_slot_of_a_run_that_has_ended_is_freed(runs):
    runs.add(STATUS.FAILURE, wants_slot=True)
    assert not runs.alive()
    assert not slots(runs.instance)


def test_a_run_ends_with_its_command_and_a_copy_of_its_tags_does_not(runs):
    tags = {"positions/command": "command-1f"}
    own, copy = runs.add(wants_slot=True, **tags), runs.add(**tags)
    with runs.project.open() as pipeline, pipeline.database.locks.hold("command-1f"):
        assert runs.alive() == {own, copy}
    assert runs.alive() == {copy}
    assert not slots(runs.instance)


@pytest.mark.slow
def test_a_wait_says_what_it_waits_for_and_ctrl_c_ends_it(runs):
    holder = runs.add(wants_slot=True)
    runs.project.deliver_books(MON)
    with servers.running(runs.project.start("positions", "run", MON)) as process:
        assert f"pool {POOL}, which run {holder} holds" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 1
    assert runs.alive() == {holder}
    assert [slot.run_id for slot in slots(runs.instance)] == [holder]


@pytest.mark.slow
def test_after_postgres_has_stopped_in_mid_run_a_rerun_starts_at_once(
    project, postgres, server, monkeypatch
):
    (project.folder / "dagster.yaml").write_text((ROOT / "deploy/dagster.yaml").read_text())
    with servers.Line(postgres.port) as line:
        url = postgres.new_database(line.port)
        monkeypatch.setenv("DAGSTER_HOME", str(project.folder))
        monkeypatch.setenv("DAGSTER_POSTGRES_URL", url)
        project.configure(timing="open", facts=url, positions={"source": server.url})
        project.deliver(MON, constituents=book(30))
        server.answer = lambda request: line.cut() or (200, lines(book()))
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # Dagster's pauses between tries
        project("run", MON, expect=1)
        line.mend()
        with project.instance() as instance:
            assert POOL in [slot.pool for slot in slots(instance)]
        server.answer_in_turn((200, lines(book())))
        assert "Waiting" not in project("run", MON).output
