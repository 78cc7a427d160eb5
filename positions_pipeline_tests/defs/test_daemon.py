"""The real daemon, with a real server at the far end of its alerts."""

from contextlib import contextmanager

import pytest

from positions_pipeline.store.dagster_home import dagster_home
from positions_pipeline_tests.support.firm import (
    ACCOUNTS,
    open_firm,
    published_accounts,
    send,
    send_all,
)
from positions_pipeline_tests.support.project import MON, THU, TUE, WED, book, eventually
from positions_pipeline_tests.support.servers import running
from positions_pipeline_tests.support.ui import check_states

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
        eventually(lambda: server.posts)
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
