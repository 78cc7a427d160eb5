import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from positions_pipeline import redaction
from positions_pipeline.defs import instance
from positions_pipeline_tests.support import no_event_log, servers
from positions_pipeline_tests.support.project import SHARED, Project

gc.set_threshold(100_000, 50, 100)  # Dagster's many objects make each collection slow
_OPEN_INSTANCE = instance.open_instance


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked slow")


def pytest_configure(config):
    # Every run flushes dozens of small files, and on a disk that is half of the tests' time.
    in_memory = Path("/dev/shm")
    if in_memory.is_dir() and shutil.disk_usage(in_memory).free > 4 * 2**30:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(in_memory))
    settings.register_profile(
        "seeded",
        derandomize=True,
        max_examples=20 if config.getoption("--all") else 10,
        deadline=None,
        database=None,
        # An example builds whole days, so shrinking a failure would take minutes.
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_make_parametrize_id(val):
    # A packed file holds the time, and two workers must agree on each test's name.
    return "bytes" if isinstance(val, bytes) else None


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "slow" in item.keywords and not config.getoption("--all"):
            item.add_marker(
                pytest.mark.skip(reason="slow or needs servers: make test EXTRAS=dev ALL=1")
            )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and item.config.getoption("--all"):
        report.outcome, report.longrepr = (
            "failed",
            f"Nothing may be skipped in CI: {report.longrepr}",
        )
    return report


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in ("POSITIONS_CONFIG", "POSITIONS_STORE", "DAGSTER_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(redaction, "_secrets", {})


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _without_an_event_log():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(instance, "open_instance", no_event_log.open_instance)
        yield


@pytest.fixture
def event_log(monkeypatch):
    """Runs in this process use the project's own Dagster instance, as a user's do."""
    monkeypatch.setattr(instance, "open_instance", _OPEN_INSTANCE)


@pytest.fixture(autouse=True)
def _event_log_where_dagster_is_the_subject(request):
    if request.path.parent.name in ("defs", "deploy"):
        request.getfixturevalue("event_log")


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real feeds in ../shared are not here")
    return SHARED


@pytest.fixture
def server():
    with servers.Http() as started:
        yield started


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as started:
        yield started


@pytest.fixture(scope="session")
def s3_server():
    with servers.s3() as port:
        yield port


@pytest.fixture
def redis():
    with servers.redis() as url:
        yield url


@pytest.fixture
def production(tmp_path, postgres, s3_server, monkeypatch):
    """PostgreSQL and S3, each behind a line that a test can cut."""
    with servers.Line(postgres.port) as database_line, servers.Line(s3_server) as store_line:
        store = servers.new_bucket(s3_server, store_line.port, monkeypatch)
        project = Project(tmp_path, store=store, facts=postgres.new_database(database_line.port))
        project.database_line, project.store_line = database_line, store_line
        yield project


@pytest.fixture(params=["project", pytest.param("production", marks=pytest.mark.slow)])
def either(request):
    """A project on each back end in turn."""
    return request.getfixturevalue(request.param)
