import pytest

from positions_pipeline_tests.support import servers
from positions_pipeline_tests.support.pagers import as_pagerduty
from positions_pipeline_tests.support.project import MON


@pytest.fixture
def healthy(project, server):
    project.configure(end=MON, alerts=server.alert_channels(), monitor={"ping_url": server.url})
    project.deliver_books(MON)
    return project


def states(output):
    lines = (line.split(maxsplit=1) for line in output.splitlines() if not line.startswith(" "))
    return {rest.partition(":")[0]: health for health, rest in lines}


def test_a_sound_set_up_passes_and_nothing_is_sent_or_published(healthy, server):
    found = states(healthy("doctor").output)
    assert found.pop("history") == "warning"
    assert set(found.values()) == {"ok"}
    assert found.keys() >= {"calendar", "store", "source positions", "alerts.data.ticket 1"}
    assert not server.posts + server.requests
    assert not healthy.published()
    healthy("watchdog", expect=3)
    assert states(healthy("doctor").output)["history"] == "ok"


def test_each_broken_part_is_named_and_hides_no_other(healthy, server):
    healthy.write("history.db", "not a database at all, but long enough to be tried" * 9)
    healthy.write("file", "")
    closed = f"json://{servers.LOOPBACK}:{servers.free_port()}"
    server.answer_in_turn((401, ""))
    healthy.configure(
        store="file/store",
        facts="sqlite:///history.db",
        positions={"source": server.url},
        alerts={"engineering": {"page": [closed]}},
    )
    said = healthy("doctor", expect=1).output
    failed = [subject for subject, health in states(said).items() if health == "failed"]
    assert failed == ["store", "history", "source positions", "alerts.engineering.page 1"]
    for advice in ("Check `store`", "Check `facts`", "Renew the credential", "Set `ticket`"):
        assert advice in said


def test_a_file_that_is_due_and_absent_is_named(healthy):
    (healthy.folder / f"positions-{MON}.csv").unlink()
    assert f"positions-{MON}.csv" in healthy("doctor", expect=3).output


def test_send_tries_each_address_and_leaves_no_incident_open(healthy, server, monkeypatch):
    server.answer = lambda request: (404 if request.path == "/data/page" else 200, "")
    with servers.Http() as pager:
        channels = server.alert_channels()
        channels["engineering"]["page"] = [as_pagerduty(pager, monkeypatch)]
        found = states(healthy.configure(alerts=channels)("doctor", "--send", expect=1).output)
    assert [subject for subject in found if found[subject] == "failed"] == ["alerts.data.page 1"]
    assert [post["event_action"] for post in pager.posts] == ["trigger", "resolve"]
    assert not pager.incidents
    assert len(server.posts) == 2
    assert len(server.requests) == 1
