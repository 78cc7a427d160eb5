import tomllib
from urllib.parse import quote

import pytest

from positions_pipeline.errors import NotDeliveredError, SourceDownError, SourceRefusedError
from positions_pipeline.sources.transport.fetcher import stamps
from positions_pipeline_tests.support.fetching import fetched, fetcher
from positions_pipeline_tests.support.project import MON, TUE, Project, eventually

pytestmark = pytest.mark.slow


def written(key):
    return f"{key.get_name()} {key.get_base64()}"


def know(project, *lines):
    (project.folder / ".ssh").mkdir(exist_ok=True)
    (project.folder / ".ssh/known_hosts").write_text("\n".join(lines))


@pytest.fixture
def vendor(project, monkeypatch):
    pytest.importorskip("paramiko")
    from positions_pipeline_tests.support.sftp import PASSWORD, Sftp

    monkeypatch.setenv("HOME", str(project.folder))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("SFTP_PASSWORD", quote(PASSWORD, safe=""))
    (project.folder / "out").mkdir()
    project.write(f"out/FUND-{MON}.csv", "ticker,weight / A,1")
    with Sftp(project.folder) as server:
        server.url = f"sftp://fund:${{SFTP_PASSWORD}}@127.0.0.1:{server.port}"
        know(project, f"[127.0.0.1]:{server.port} {written(server.key)}")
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


@pytest.mark.parametrize(
    "lines",
    [
        [],
        ["{server} {other}"],
        ["* {other}"],
        ["elsewhere.example {key}"],
        ["*,!{server} {key}"],
        ["@cert-authority * {key}"],
        ["{server} {key}", "@revoked * {key}"],
    ],
)
def test_an_unknown_server_is_sent_no_password_until_its_key_is_pasted(project, vendor, lines):
    keys = {"key": written(vendor.key), "other": written(vendor.key.generate())}
    know(project, *(line.format(server=f"[127.0.0.1]:{vendor.port}", **keys) for line in lines))
    with pytest.raises(SourceRefusedError, match="no password was sent") as refused:
        fetched(project)
    assert vendor.passwords == []
    know(project)
    assert fetched(project, **tomllib.loads(str(refused.value).rpartition(": ")[2]))


def test_host_key_takes_fingerprints_and_overrules_known_hosts(project, vendor):
    other = vendor.key.generate()
    with pytest.raises(SourceRefusedError, match="not the one that is known"):
        fetched(project, host_key=written(other))
    assert vendor.passwords == []
    assert fetched(project, host_key=[other.fingerprint, vendor.key.fingerprint])


@pytest.mark.parametrize("name", ["[127.0.0.?]:*", "a.example,{server}", "{hashed}"])
def test_known_hosts_is_read_as_openssh_reads_it(project, vendor, name):
    import paramiko

    vendor.other_keys = [key := paramiko.RSAKey.generate(2048)]
    server = f"[127.0.0.1]:{vendor.port}"
    name = name.format(server=server, hashed=paramiko.HostKeys.hash_host(server))
    unrelated = f"@cert-authority *.example {written(vendor.key.generate())}"
    know(project, "# vendors", unrelated, "|1|damaged a b", f"{name} {written(key)} a comment")
    assert fetched(project) == [b"ticker,weight\nA,1\n"]


@pytest.mark.parametrize("wants", ["publickey,password", "password,publickey", "publickey"])
def test_a_server_may_want_a_key_or_a_key_and_a_password(project, vendor, wants):
    vendor.wants, vendor.user_key = wants.split(","), vendor.key.generate()
    file = str(project.folder / ".ssh/id_ecdsa")
    vendor.user_key.write_private_key_file(file)
    assert fetched(project) == [b"ticker,weight\nA,1\n"]
    vendor.user_key.write_private_key_file(file, password="a passphrase")
    with pytest.raises(SourceRefusedError, match="id_ecdsa has a passphrase, so add it to the SSH"):
        fetched(project)


def test_a_connection_lost_in_the_login_is_tried_again(project, vendor):
    vendor.hangs_up_in_login = True
    with pytest.raises(SourceDownError, match="lost in the login"):
        fetched(project)


def test_a_server_that_never_starts_sftp_times_out(project, vendor):
    vendor.stalls_at_login = True
    with pytest.raises(SourceDownError, match=r"no answer within 0\.5 s"):
        fetched(project, timeout_seconds=0.5)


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

    monkeypatch.setattr("positions_pipeline.sources.transport.fetcher.DEADLINE_SECONDS", 1)
    project.configure(timing="open", end=MON).deliver(MON, constituents="ticker,weight / A,1")
    project("run", MON)
    project.deliver(MON, constituents="ticker,weight / A,0.5 / B,0.5")
    vendor.is_answering.clear()
    assert Daemon(project).tick(run=False)[MON][0] == "fetch_constituents"
