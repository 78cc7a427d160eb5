"""Every command that the board or a message offers runs as pasted."""

import copy
import re
import shlex
import shutil

import pytest
from click.testing import CliRunner

from positions_pipeline.cli import main
from positions_pipeline_tests.support import board as days
from positions_pipeline_tests.support import direct, firm
from positions_pipeline_tests.support.project import book

pytestmark = pytest.mark.slow
# As a person would copy it: from the program's name to the end of the line.
OFFERED = re.compile(rf"(?<![\w/])positions (?:{'|'.join(main.commands)})\b.*")


@pytest.fixture
def fresh(troubled, tmp_path, monkeypatch):
    """Gives the troubled firm as it was, since one command may take away the need for another."""
    direct.in_place_of_dagster(monkeypatch)

    def copied():
        project = copy.copy(troubled)
        project.folder = tmp_path / "copy"
        project.file, project.store = project.folder / "positions.toml", project.folder / "store"
        shutil.rmtree(project.folder, ignore_errors=True)
        shutil.copytree(troubled.folder, project.folder)
        return project

    return copied


def paste(project, command):
    environment = {"POSITIONS_CONFIG": str(project.file)}
    done = CliRunner().invoke(main, shlex.split(command)[1:], "A reason\n", environment)
    is_a_look = command.split()[1] not in ("run", "status")
    assert done.exit_code in ((0,) if is_a_look else (0, 3)), f"{command}\n{done.output}"
    assert "covers nothing" not in done.output, command
    return done.output


def test_every_offered_command_runs_as_pasted(troubled, troubled_board, fresh):
    board, project = troubled_board, fresh()
    setup, *offered = board.texts("command")
    assert setup == f"export POSITIONS_CONFIG={troubled.file}"
    said = [project("watchdog", expect=3).output]
    for day in re.findall(r'id="day-(.*?)"', board.source):
        said.append(project("status", day, expect=None).output)
    said.append(project("run", days.PARTIAL, "--to", days.UNMATCHED, expect=3).output)
    offered = set(offered) | set(OFFERED.findall("\n".join(said)))
    for part in ("accept", "skip", "--portfolio", "--unmatched", "--stored", "--feed", "--from-"):
        assert any(part in command for command in offered), part

    # What leaves the troubles as they are can share one copy.
    project = fresh()
    for kind in ("show", "status", "accept"):
        for command in sorted(each for each in offered if each.split()[1] == kind):
            paste(project, command)
            offered.remove(command)
    for command in sorted(offered):
        paste(fresh(), command)


@pytest.mark.parametrize(
    ("day", "step", "is_fixed"),
    [
        (days.WAITING, 0, False),
        (days.LOST, 0, False),
        (days.OUTDATED, 0, False),
        (days.AFTER_SKIPPED, 0, True),
        (days.AFTER_BLOCKED, -1, False),
        (days.AFTER_PARTIAL, 0, True),
        (days.AFTER_PARTIAL, -1, False),
    ],
)
def test_a_cases_commands_get_its_day_published(troubled_board, fresh, day, step, is_fixed):
    project = fresh()
    if is_fixed:
        firm.send(project, "north", days.PARTIAL)
        project.deliver(days.MISSING, constituents=book(30, day=1))
    for command in troubled_board.steps(day)[step]:
        paste(project, command)
    assert project.status(day)["state"] == "published"


def test_a_waiting_days_own_message_gets_it_published(fresh):
    project = fresh()
    paste(project, OFFERED.findall(project.status(days.WAITING)["message"])[0])
    assert project.status(days.WAITING)["state"] == "published"
