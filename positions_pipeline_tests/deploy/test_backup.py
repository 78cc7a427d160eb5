"""The manual's own backup and restore commands, with local programs for the containers."""

import re
import shutil

import pytest

from positions_pipeline_tests.support import servers
from positions_pipeline_tests.support.project import MON, ROOT, TUE

# Runs what Compose would run in a service, here, on this test's own database and folder.
COMPOSE = """
docker() {
    case $2 in stop | up) return ;; esac
    shift 2
    while [[ $1 == -* ]]; do shift; done
    shift
    local words=() previous=
    for word; do
        case $previous:$word in
            --username:*) words+=(owner) ;;
            *:positions) words+=("$PGDATABASE") ;;
            *:/data*) words+=("$PWD$word") ;;
            *) words+=("$word") ;;
        esac
        previous=$word
    done
    "${words[@]}"
}
"""


def follow(project, heading):
    manual = (ROOT / "docs/deployment.md").read_text("utf-8")
    commands = re.search(rf"## {heading}\n.*?```sh\n(.*?)```", manual, re.S)[1]
    process = project.start("bash", "-e", "-c", COMPOSE + commands)
    output, _ = process.communicate()
    assert process.returncode == 0, output


@pytest.mark.slow
def test_a_restore_brings_back_the_published_days_and_the_pipeline_goes_on(
    project, postgres, monkeypatch
):
    url = postgres.new_database()
    login = {"HOST": servers.LOOPBACK, "PORT": postgres.port, "PASSWORD": postgres.password}
    for name, value in {**login, "DATABASE": url.rpartition("/")[2]}.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    project.configure(timing="open", store="data/store", facts=url).deliver_books(MON, TUE)
    project("run", MON)
    published = project.published()
    follow(project, "Backup")

    project("skip", TUE, "--reason", "a mistake, after the backup")
    shutil.rmtree(project.folder / "data/store/published")
    follow(project, "Restore")
    assert project.published() == published
    assert project.states(MON, TUE) == ["published", "overdue"]
    (project.folder / f"positions-{MON}.csv").unlink()
    project("run", MON, "--stored")
    project("run", TUE)
