"""The real daemon, with a real server at the far end of its alerts."""

import json
from contextlib import contextmanager

import pytest

from positions_pipeline.defs.instance import dagster_home
from positions_pipeline_tests.support.firm import (
    ACCOUNTS,
    open_firm,
    published_accounts,
    send,
    send_all,
)
from positions_pipeline_tests.support.project import FIVE, MON, THU, TUE, WED, book, eventually
from positions_pipeline_tests.support.servers import running
from positions_pipeline_tests.support.ui import check_states, ended, runs_of_backfill

pytestmark = pytest.mark.slow


@contextmanager
def daemon(project, monkeypatch):
    with project.open() as pipeline:
        monkeypatch.setenv("DAGSTER_HOME", str(dagster_home(pipeline.settings)))
    command = ("dagster-daemon", "run", "-m", "positions_pipeline.definitions")
    with (
        (project.folder / "daemon.log").open("w") as log,
        running(project.start(*command, stdout=log)),
    ):
        yield


def test_a_late_custodians_file_completes_both_its_days_unaided(project, server, monkeypatch):
    open_firm(project, end=WED, alerts=server.alert_channels(), monitor={"tick_seconds": 2})
    send_all(project, MON, TUE, WED)
    (project.folder / f"south-{TUE}.csv").unlink()
    project("run", MON, "--to", WED, expect=3)
    with daemon(project, monkeypatch):
        # The run above has sent its own summary, so wait for the daemon's alert.
        eventually(lambda: [post for post in server.posts if post["title"].startswith(TUE)])
        assert project.states(TUE, WED) == ["partial", "partial"]
        send(project, "south", TUE)
        eventually(lambda: project.states(TUE, WED) == ["published", "published"])
        eventually(lambda: server.posts[-1]["title"].startswith("Cleared"))
    assert published_accounts(project, TUE) == published_accounts(project, WED) == ACCOUNTS


def test_a_missing_day_is_flagged_paged_once_and_published_unaided(project, server, monkeypatch):
    project.configure(end=WED, alerts=server.alert_channels(), monitor={"tick_seconds": 2})
    project.deliver_books(MON, WED)
    project.deliver(TUE, constituents=book(30))
    project("run", MON)
    instance = project.instance()

    def flags():
        return check_states(project, instance, "attribution_input", "arrived")

    def heartbeat():
        return project.sql("select marked_at from marks where name = 'daemon'")[0]["marked_at"]

    with daemon(project, monkeypatch):
        eventually(lambda: project.states(TUE, WED) == ["missing", "waiting"])
        eventually(lambda: flags().items() >= {TUE: "FAILED", WED: "FAILED"}.items())
        beats = set()
        eventually(lambda: beats.add(heartbeat()) or len(beats) > 3)
        assert [(post["route"], post["title"]) for post in server.posts] == [
            ("data/page", f"{TUE} is missing")
        ]

        project.deliver(TUE, book())
        eventually(lambda: project.states(TUE, WED) == ["published", "published"])
        eventually(lambda: flags().items() >= {TUE: "SUCCEEDED", WED: "SUCCEEDED"}.items())
        eventually(lambda: len(server.posts) > 1)
    assert [post["title"] for post in server.posts[1:]] == [f"Cleared: {TUE} is missing"]

    project.configure(end=THU, monitor={"heartbeat_minutes": 0.001})("watchdog", expect=3)
    (page,) = server.posts[2:]
    assert page["route"] == "engineering/page"
    assert f"{THU} is overdue" in page["message"]
    assert "daemon has stopped" in page["message"]


def test_a_backfill_runs_the_chosen_days_alone_and_each_once(project, monkeypatch):
    """The instance lets the runs overlap, as Dagster's stock one does. Thursday has never run."""
    (project.folder / "home").mkdir()
    (project.folder / "home/dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(project.folder / "home"))
    project.configure(monitor={"watch_from": "2030-01-01"}).deliver_books(MON, TUE, WED, THU)
    project("run", MON)
    assets = [{"path": [stage]} for stage in FIVE]
    chosen = {"chosen": {"partitionNames": [TUE, WED], "assetSelection": assets}}
    mutation = """mutation ($chosen: LaunchBackfillParams!) {
        launchPartitionBackfill(backfillParams: $chosen) { __typename } }"""
    launch = ("dagster-graphql", "-m", "positions_pipeline.definitions", "--text", mutation)
    said, _ = project.start(*launch, "--variables", json.dumps(chosen)).communicate()
    assert "LaunchBackfillSuccess" in said, said
    with project.instance() as instance, daemon(project, monkeypatch):
        assert ended(instance) == "COMPLETED_SUCCESS"
        assert runs_of_backfill(instance) == [(TUE, "SUCCESS"), (WED, "SUCCESS")]
    assert project.states(TUE, THU) == ["published", "published", "overdue"]
    assert not project.sql(f"select 1 from pipeline_run_facts where logical_period = '{THU}'")
