from urllib.parse import quote

import pytest

from positions_pipeline.errors import NotDeliveredError, SourceDownError, SourceRefusedError
from positions_pipeline.sources.transport.stamps import stamps
from positions_pipeline_tests.support.fetching import fetched, fetcher
from positions_pipeline_tests.support.project import MON, TUE, Project, eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def vendor(project, monkeypatch):
    pytest.importorskip("paramiko")
    from positions_pipeline_tests.support.sftp import PASSWORD, Sftp

    monkeypatch.setenv("HOME", str(project.folder))
    monkeypatch.setenv("SFTP_PASSWORD", quote(PASSWORD, safe=""))
    (project.folder / "out").mkdir()
    project.write(f"out/FUND-{MON}.csv", "ticker,weight / A,1")
    with Sftp(project.folder) as server:
        server.url = f"sftp://fund:${{SFTP_PASSWORD}}@127.0.0.1:{server.port}"
        project.configure(positions={"source": server.url + "/out/{portfolio}-{date}.csv"})
        yield server
        server.is_answering.set()


def test_a_day_is_fetched_over_sftp_and_its_connections_are_closed(project, vendor):
    project("run", MON, "--only", "fetch_positions")
    assert project.show("fetch_positions", MON).ticker.tolist() == ["A"]
    assert eventually(lambda: not any(session.is_active() for session in vendor.sessions))


@pytest.mark.parametrize("name", ["FUND-{date}.csv", "F??D-{date}*"])
def test_a_file_is_missing_until_it_lands_and_its_stamp_follows_it(project, vendor, name):
    tuesday = fetcher(project, TUE, source=f"{vendor.url}/out/{name}")
    with pytest.raises(NotDeliveredError, match="there is no file"):
        tuesday.fetch()
    project.write(f"out/FUND-{TUE}.csv", "first")
    before = tuesday.stamp()
    project.write(f"out/FUND-{TUE}.csv", "corrected")
    assert None is not before != tuesday.stamp()
    assert [part.content for part in tuesday.fetch()] == [b"corrected\n"]


def test_a_wrong_password_is_not_retried_and_not_shown(project, vendor, monkeypatch):
    monkeypatch.setenv("SFTP_PASSWORD", "not-the-password")
    said = project("run", MON, "--only", "fetch_positions", expect=1).output
    assert "credentials" in said
    assert "not-the-password" not in said


def test_a_server_whose_key_has_changed_is_refused(project, vendor):
    known = project.folder / ".ssh/known_hosts"
    known.parent.mkdir()
    known.write_text(f"[127.0.0.1]:{vendor.port} {vendor.key.get_name()} {vendor.key.get_base64()}")
    assert fetched(project)
    vendor.key = type(vendor.key).generate()
    with pytest.raises(SourceRefusedError, match="host key"):
        fetched(project)


def test_a_server_that_stalls_after_the_login_times_out(project, vendor):
    vendor.is_answering.clear()
    with pytest.raises(SourceDownError):
        fetched(project, timeout_seconds=0.5)


def test_a_source_that_stalls_gives_no_stamp_and_the_others_do(project, vendor, tmp_path_factory):
    vendor.is_answering.clear()
    local = Project(tmp_path_factory.mktemp("local"))
    local.deliver_books(MON)
    fetchers = {**{number: fetcher(project) for number in range(9)}, "local": fetcher(local)}
    found = stamps(fetchers, seconds=1)
    assert [key for key, stamp in found.items() if stamp] == ["local"]
    assert len(vendor.sessions) <= 4


def test_the_sensor_launches_a_corrected_file_while_another_source_stalls(
    project, vendor, monkeypatch
):
    from positions_pipeline_tests.defs.test_automation import Daemon

    monkeypatch.setattr("positions_pipeline.sources.transport.stamps.DEADLINE_SECONDS", 1)
    project.configure(timing="open", end=MON).deliver(MON, constituents="ticker,weight / A,1")
    project("run", MON)
    project.deliver(MON, constituents="ticker,weight / A,0.5 / B,0.5")
    vendor.is_answering.clear()
    assert Daemon(project).tick(run=False)[MON][0] == "fetch_constituents"
