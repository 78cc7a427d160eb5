"""Whatever dies in the middle, nothing is lost, torn or left green."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from positions_pipeline.books.day import attribute_day
from positions_pipeline_tests.support.crash import after_each_kill, is_killed
from positions_pipeline_tests.support.firm import (
    ACCOUNTS,
    open_firm,
    published_accounts,
    send,
    send_all,
)
from positions_pipeline_tests.support.project import (
    FIVE,
    MON,
    TUE,
    Project,
    book,
    eventually,
    lines,
)


def held(names):
    """A book whose one rejected row tells which delivery it came from."""
    return f"{book(names)} / ZERO{names},Tech,0,0"


def assert_whole(project):
    """Each stage's table, side tables and history row are of one version."""
    assert not project.sql("select 1 from pipeline_run_facts where status = 'running'")
    rejected = project.show("filtered", MON, "--rejected").ticker.tolist()
    assert rejected == [f"ZERO{len(project.show('filtered', MON))}"]
    recorded = {
        row["task"]: row["version"]
        for row in project.sql("select * from versions where is_current")
    }
    with project.open() as pipeline:
        store, day = pipeline.store, pipeline.settings.start
        stored = {stage: store.load(pipeline.published(stage, day)) for stage in FIVE}
        assert all(side.width for s in stored.values() for side in s.side_tables.values())
        in_files = {s: store.lineage(pipeline.folder.published(s, day)).version for s in FIVE}
    assert recorded == in_files


def names_published(project):
    return (project.period(MON).portfolio_weight > 0).sum()


def published_once(project):
    project.configure(timing="open").deliver(MON, held(20), book(30))
    project("run", MON)
    project.deliver(MON, held(21))
    return project


@pytest.fixture
def partial(project):
    """A day that was published without one custodian, whose file has now come."""
    send_all(open_firm(project, timing="open"), MON)
    (project.folder / f"south-{MON}.csv").unlink()
    project.run(MON)
    send(project, "south", MON)
    return project


@pytest.mark.slow
@pytest.mark.parametrize("first", [1, 2])  # every other point each, so that two workers share them
def test_kill_9_at_any_point_leaves_the_old_day_or_the_new(project, first):
    for _ in after_each_kill(published_once(project), "run", MON, first=first, step=2):
        assert_whole(project)
        assert names_published(project) == 21 or project.status(MON)["next_steps"]
        # With the new file out of sight, the state depends on the stored stages alone.
        (project.folder / f"positions-{MON}.csv").unlink()
        is_behind = names_published(project) != len(project.show("fetch_positions", MON)) - 1
        assert project.status(MON)["state"] == ("outdated" if is_behind else "published")
        project.deliver(MON, held(21))
        project.run(MON)
        assert names_published(project) == 21


@pytest.mark.slow
def test_kill_9_while_a_partial_day_is_completed_leaves_it_partial_or_whole(partial):
    for _ in after_each_kill(partial, "run", MON, "--feed", "south", step=5):
        is_whole = partial.status(MON)["state"] == "published"
        assert published_accounts(partial, MON) == (ACCOUNTS if is_whole else ["N1", "N2"])
        partial.run(MON)
        assert published_accounts(partial, MON) == ACCOUNTS


def test_racing_to_complete_a_partial_day_leaves_it_whole(partial):
    with ThreadPoolExecutor() as racers:
        list(racers.map(lambda _: partial.run(MON), range(3)))
    assert partial.status(MON)["state"] == "published"
    assert published_accounts(partial, MON) == ACCOUNTS


@pytest.mark.slow
def test_kill_9_while_the_history_is_first_created_needs_no_cleaning_up(project):
    project.configure(timing="open").deliver(MON, held(20), book(30))
    assert is_killed(project, 3, "run", MON)
    project("run", MON)
    assert_whole(project)


@pytest.mark.slow
def test_a_crash_between_publishing_and_recording_is_reconciled(either):
    assert is_killed(published_once(either), "published", "run", MON)
    status = either.status(MON)
    assert (status["state"], status["stage"], status["message"]) == ("published", None, None)
    assert names_published(either) == 21
    assert_whole(either)


@pytest.mark.slow
def test_four_racing_first_runs_publish_one_whole_day(either, server):
    sizes = iter(range(20, 24))
    server.answer = lambda request: (200, lines(held(next(sizes))))
    either.configure(timing="open", positions={"source": server.url}).deliver(
        MON, constituents=book(30)
    )
    for racer in [either.start("positions", "run", MON) for _ in range(4)]:
        output, _ = racer.communicate()
        assert racer.returncode == 0, output
    assert_whole(either)
    assert either.status(MON)["state"] == "published"
    assert names_published(either) == len(either.show("fetch_positions", MON)) - 1
    attempts = either.sql("select attempt from pipeline_run_facts where task = 'joined' order by 1")
    assert [row["attempt"] for row in attempts] == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_run_does_not_fail_because_a_newer_one_has_begun_to_replace_its_day(
    project, server, monkeypatch
):
    sizes = iter((20, 21))
    server.answer = lambda request: (200, lines(held(next(sizes))))
    project.configure(timing="open", positions={"source": server.url}).deliver(
        MON, constituents=book(30)
    )

    def overtaken(*arguments):
        assert project.start("positions", "run", MON, "--only", "fetch_positions").wait() == 0
        return attribute_day(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr("positions_pipeline.defs.assets.attribute_day", overtaken)
        assert f"{MON}  outdated" in project("run", MON).output
    # A run that comes after the change, and does not rebuild what it has outdated, does fail.
    project("run", MON, "--only", "attribution_input", expect=3)


@pytest.mark.slow
def test_an_older_run_cannot_overwrite_a_newer_one(either, server):
    released = threading.Event()

    def answer(request):
        is_older = len(server.requests) == 1
        return 200, lines(held(20 if is_older and released.wait(120) else 21))

    server.answer = answer
    either.configure(timing="open", positions={"source": server.url}).deliver(
        MON, constituents=book(30)
    )
    older = either.start("positions", "run", MON)
    eventually(lambda: server.requests)
    assert either.status(MON)["state"] == "running"
    either("run", MON)
    released.set()
    assert "published first" in older.communicate()[0]
    assert names_published(either) == 21
    assert_whole(either)


@pytest.mark.slow
def test_a_file_is_compared_with_a_day_that_was_published_while_it_was_fetched(project, server):
    def answer(request):
        if MON in request.path:
            return 200, lines(book(40))
        assert project.start("positions", "run", MON, "--only", "fetch_positions").wait() == 0
        return 200, lines(book(10, day=1))

    server.answer = answer
    project.configure(positions={"source": server.url + "/{date}"})
    assert "volume_band" in project.run(TUE, stages=FIVE[:1])


def test_a_store_that_goes_away_before_publishing_fails_the_attempt_with_its_checks(project):
    project.configure(timing="open").deliver_books(MON)
    with project.before_publishing(lambda: project.write("store/format.json", '{"format": 99}')):
        project("run", MON, "--only", "fetch_positions", expect=1)
    (project.store / "format.json").unlink()
    (attempt,) = project.sql("select message from pipeline_run_facts")
    assert "newer release" in attempt["message"]
    assert project.check("not_empty", MON, "fetch_positions")["passed"]


@pytest.mark.slow
@pytest.mark.parametrize("line", ["database_line", "store_line"])
def test_a_service_that_goes_away_in_mid_run_fails_it_loudly(production, server, line):
    published_once(production).configure(positions={"source": server.url})
    server.answer = lambda request: getattr(production, line).cut() or (200, lines(held(21)))
    assert "correct-horse" not in production("run", MON, expect=1).output
    production("status", MON, expect=1)
    getattr(production, line).fix()
    assert names_published(production) == 20
    assert_whole(production)
    assert production.status(MON)["stage"]
    server.answer_in_turn((200, lines(held(21))))
    production("run", MON)
    assert names_published(production) == 21


@pytest.mark.slow
@pytest.mark.parametrize("history", ["sqlite:///history.db", "sqlite:///disk/history.db"])
def test_a_full_disk_fails_the_run_and_loses_nothing(tmp_path, monkeypatch, history):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        (tmp_path / "home").mkdir()
        monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
        project = published_once(Project(tmp_path, store="disk/store", facts=history))
        space = os.statvfs(disk)
        (disk / "filler").write_bytes(bytes(space.f_bavail * space.f_frsize - 40_000))
        project("run", MON, expect=1)
        (disk / "filler").unlink()
        assert names_published(project) == 20
        assert_whole(project)
        project("run", MON)
        assert names_published(project) == 21
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("stage", ["fetch_positions", "attribution_input"])
@pytest.mark.slow
def test_a_damaged_file_is_named_and_rebuilt_from_its_own_delivery(project, stage):
    published_once(project).deliver(MON, "")
    project("run", MON, expect=3)
    if stage == "attribution_input":
        project.deliver(MON, held(20))
        project("run", MON, "--only", "fetch_positions")
    file = project.store / f"published/{stage}/date={MON}/data.parquet"
    content = file.read_bytes()
    file.write_bytes(
        content[:200] if stage == "attribution_input" else content[:30] + bytes(8) + content[38:]
    )
    assert f"{file} is damaged" in project("show", stage, MON, expect=1).output
    assert project.status(MON)["state"] == (
        "failed" if stage == "attribution_input" else "published"
    )
    (project.folder / f"positions-{MON}.csv").unlink()
    project("run", MON, "--stored")
    assert names_published(project) == 20
    assert_whole(project)
