"""The files in deploy/, with the Compose file's own commands run as local processes."""

import datetime as dt
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pandas as pd
import pytest
import requests
import yaml

from positions_pipeline.model.calendar import utc_now
from positions_pipeline_tests.support import servers
from positions_pipeline_tests.support.books import a_day
from positions_pipeline_tests.support.project import MON, ROOT, Project, book, eventually, lines

DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


@pytest.fixture
def start(production, redis, monkeypatch):
    """Lays the folder out as the image's /app, and gives a way to start a service in it."""
    app = production.folder
    for file in (
        DEPLOY / "dagster.yaml",
        DEPLOY / "dagster_celery_config.py",
        DEPLOY / "workspace.yaml",
    ):
        shutil.copy(file, app)
    environment = {
        "DAGSTER_POSTGRES_URL": production.keys["facts"],
        "POSITIONS_FACTS": production.keys["facts"],
        "POSITIONS_BROKER": redis,
        "POSITIONS_STORE": production.keys["store"],
        "POSITIONS_CODE_HOST": servers.LOOPBACK,
        "DAGSTER_CODE_SERVER_PORT": str(servers.free_port()),
        "DAGSTER_CODE_SERVER_HOST": servers.LOOPBACK,
        "DAGSTER_WEBSERVER_HOST": servers.LOOPBACK,
    }
    assert environment.keys() == SERVICES["worker"]["environment"].keys()
    for name, value in {**environment, "DAGSTER_HOME": str(app)}.items():
        monkeypatch.setenv(name, value)
    production.instance().dispose()
    with ExitStack() as stack:

        def service(name, *more):
            log = stack.enter_context((app / f"{name}.log").open("a"))
            return stack.enter_context(
                servers.running(production.start(*SERVICES[name]["command"], *more, stdout=log))
            )

        yield service


def terminate_a_run_that_the_daemon_starts(project, port, day):
    """It has no worker, so it cannot end by itself."""

    def mutate(call, fields):
        query = {"query": f"mutation {{ done: {call} {{ __typename {fields} }} }}"}
        url = f"http://{servers.LOOPBACK}:{port}/graphql"
        return requests.post(url, json=query, timeout=60).json()["data"]["done"]

    job = (
        'repositoryLocationName: "positions_pipeline.definitions", '
        'repositoryName: "__repository__", jobName: "positions"'
    )
    tags = f'tags: [{{key: "dagster/partition", value: "{day}"}}]'
    launch = f"launchRun(executionParams: {{selector: {{{job}}}, executionMetadata: {{{tags}}}}})"
    run_id = mutate(launch, "... on LaunchRunSuccess { run { id } }")["run"]["id"]
    with project.instance() as instance:
        eventually(lambda: instance.get_run_by_id(run_id).status.value == "STARTED")
        # A socket file, as the daemon's own code server has, would not be in the UI's container.
        address = json.loads(instance.get_run_by_id(run_id).tags[".dagster/grpc_info"])
        assert address["port"] == int(os.environ["DAGSTER_CODE_SERVER_PORT"])
        assert mutate(f'terminateRun(runId: "{run_id}")', "")["__typename"] == "TerminateRunSuccess"

        def has_heard():
            # Once a stage is queued, Celery waits for a worker to confirm that it is revoked.
            said = [e.dagster_event.message for e in instance.all_logs(run_id) if e.dagster_event]
            is_revoking = any("received termination signal" in (each or "") for each in said)
            return is_revoking or instance.get_run_by_id(run_id).is_finished

        eventually(has_heard)


def test_one_service_builds_the_image_from_files_that_are_not_ignored():
    assert [name for name, service in SERVICES.items() if "build" in service] == ["code"]
    copies = re.findall(r"^COPY (?:--\S+ )?(.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.M)
    copied = {name for names in copies for name in names.split()}
    assert all((ROOT / name).exists() for name in copied)
    assert copied == set(re.findall("!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text()))


@pytest.mark.slow
def test_a_busy_worker_leaves_the_next_stage_in_redis(production, start, redis):
    from celery import Celery
    from redis import Redis

    production.write(
        "busy.py",
        "import time, celery / @celery.shared_task(name='busy') / def busy(n): / "
        "    open(f'started-{n}', 'w').close() /     time.sleep(600)",
    )
    with Celery(broker=redis) as app:
        for number in range(3):
            app.send_task("busy", [number], queue="dagster")
    worker = start("worker", "--include", "busy")
    eventually(lambda: len(list(production.folder.glob("started-*"))) == 2)
    with Celery(broker=redis) as app:
        reserved = eventually(lambda: app.control.inspect(limit=1).reserved())
    os.killpg(worker.pid, signal.SIGKILL)
    assert list(reserved.values()) == [[]]
    assert Redis.from_url(redis).llen("dagster") == 1


def test_nothing_runs_as_root_or_listens_beyond_loopback():
    assert "\nUSER positions\n" in (DEPLOY / "Dockerfile").read_text()
    for service in SERVICES.values():
        assert service["image"] == "positions-pipeline" or service["user"] != "root"
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    assert SERVICES["postgres"]["environment"]["POSTGRES_PASSWORD"] == "${POSTGRES_PASSWORD}"


@pytest.mark.slow
def test_compose_accepts_the_file_and_demands_a_password(tmp_path):
    has_plugin = (
        shutil.which("docker")
        and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    )
    compose = ["docker", "compose"] if has_plugin else [servers.program("docker-compose")]
    folder = shutil.copytree(DEPLOY, tmp_path / "deploy")
    for secrets, code in (("", 1), ("POSTGRES_PASSWORD=for-this-test\n", 0)):
        (folder / ".env").write_text(secrets)
        done = subprocess.run(
            [*compose, "config", "--quiet"], cwd=folder, capture_output=True, text=True
        )
        assert min(done.returncode, 1) == code, done.stderr


@pytest.mark.slow
def test_two_celery_workers_publish_demo_days_equal_to_the_embedded_ones(
    production, start, monkeypatch, tmp_path_factory
):
    days = a_day().calendar.runnable(utc_now() - dt.timedelta(days=1))[-2:]
    port = servers.free_port()
    monkeypatch.setenv("DAGSTER_WEBSERVER_PORT", str(port))
    monkeypatch.setenv("POSITIONS_START", str(days[0]))
    production.file.write_text(
        f"end = {days[-1]}\n" + (DEPLOY / "config/positions.toml").read_text()
    )
    start("watchdog")
    eventually(lambda: "is overdue" in (production.folder / "watchdog.log").read_text())
    start("code")
    workers = [start("worker"), start("worker")]
    eventually(lambda: servers.is_listening(int(os.environ["DAGSTER_CODE_SERVER_PORT"])))
    for name in ("webserver", "daemon"):
        start(name)

    eventually(lambda: production.states(*days) == ["published", "published"], seconds=240)
    assert requests.get(f"http://{servers.LOOPBACK}:{port}/server_info", timeout=60).ok
    assert (production.folder / "worker.log").read_text().count(" ready.") == 2
    with production.instance() as instance:
        runs = instance.get_runs()
        said = [
            entry.message or entry.dagster_event.message
            for run in runs
            for entry in instance.all_logs(run.run_id)
            if entry.dagster_event
        ]
    assert sum("in celery worker" in (message or "") for message in said) >= 10
    remote = [production.period(day) for day in days]

    for worker in workers:
        os.killpg(worker.pid, signal.SIGKILL)
    terminate_a_run_that_the_daemon_starts(production, port, days[0])

    monkeypatch.delenv("DAGSTER_HOME")
    monkeypatch.setenv("POSITIONS_STORE", str(tmp_path_factory.mktemp("embedded")))
    embedded = Project(tmp_path_factory.mktemp("demo"))
    embedded.file = ""
    embedded("run", days[0], "--to", days[1])
    for day, table in zip(days, remote, strict=True):
        pd.testing.assert_frame_equal(table, embedded.period(day), rtol=1e-13, atol=1e-16)


@pytest.mark.slow
def test_a_killed_worker_fails_the_run_and_the_next_one_publishes(production, start, server):
    production.configure(timing="open", executor="celery", positions={"source": server.url})
    production.deliver(MON, constituents=book(30))
    worker, killed = start("worker"), threading.Event()

    def answer(request):
        if not killed.is_set():
            os.killpg(worker.pid, signal.SIGKILL)
            killed.set()
        return 200, lines(book())

    server.answer = answer
    run = production.start("positions", "run", MON)
    output, _ = run.communicate(timeout=120)
    assert run.returncode == 1, output
    assert production.status(MON)["state"] == "failed"

    start("worker")
    run = production.start("positions", "run", MON)
    output, _ = run.communicate(timeout=120)
    assert run.returncode == 0, output


@pytest.mark.slow
def test_a_worker_that_is_stopped_finishes_its_stage_first(production, start, server):
    production.configure(timing="open", executor="celery", positions={"source": server.url})
    production.deliver(MON, constituents=book(30))
    worker = start("worker")
    server.answer = lambda request: worker.terminate() or time.sleep(3) or (200, lines(book()))
    with servers.running(
        production.start("positions", "run", MON, "--only", "fetch_positions")
    ) as run:
        output, _ = run.communicate(timeout=120)
    assert run.returncode == 0, output
    assert worker.wait(60) == 0


@pytest.mark.slow
def test_a_long_stage_outlasts_an_idle_timeout_and_a_pooler_in_session_mode(
    project, postgres, server
):
    url = postgres.new_database()
    name = url.rpartition("/")[2]
    postgres.execute(url, f"alter database {name} set idle_session_timeout = '1s'")
    project.configure(timing="open", positions={"source": server.url}).deliver_books(MON)
    seen = []

    def answer(request):
        time.sleep(2.5)
        with project.open() as pipeline:
            pipeline.recover()
            seen.extend(row.task for row in pipeline.attempts.running())
        return 200, lines(book())

    server.answer = answer
    with servers.pgbouncer(postgres, "session") as port:
        for facts in (url, postgres.url(name, port)):
            assert project.configure(facts=facts).run(MON) == ""
    assert seen == ["fetch_positions"] * 2
    with servers.pgbouncer(postgres) as port:
        said = project.configure(facts=postgres.url(name, port))("status", expect=2).output
    assert "transaction mode" in said


@pytest.mark.slow
def test_the_wait_for_a_mutex_outlasts_a_statement_timeout_whichever_driver_is_named(
    project, postgres
):
    url = postgres.new_database()
    postgres.execute(url, f"alter database {url.rpartition('/')[2]} set statement_timeout = 200")
    project.configure(facts=url.replace("+psycopg2", "+psycopg"))

    def publish(pipeline):
        with pipeline.publishing():
            return "in its turn"

    with project.open() as one, project.open() as other, ThreadPoolExecutor() as threads:
        with one.publishing():
            waiting = threads.submit(publish, other)
            assert not wait([waiting], 1).done
        assert waiting.result() == "in its turn"
    said = project.configure(facts=url.replace("psycopg2", "nodriver"))("status", expect=2).output
    assert "postgresql+nodriver:// is not installed" in said


def test_no_instance_stops_a_slow_run():
    for file in (DEPLOY / "dagster.yaml", ROOT / "dagster.yaml"):
        assert "max_runtime_seconds" not in yaml.safe_load(file.read_text())["run_monitoring"]
