"""What earlier releases stored opens whole, and what later ones store is refused clearly."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from positions_pipeline.store import schema
from positions_pipeline.store.folder import FORMAT_VERSION
from positions_pipeline.store.schema import VERSION_TABLE
from positions_pipeline_tests.support.project import FIVE, MON, THU, TUE, WED, Project

FIXTURES = Path(__file__).with_name("fixtures")


def differences_from_the_schema(project):
    with project.open() as pipeline, pipeline.database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert context.get_current_revision() == schema.REVISION
        return compare_metadata(context, schema.metadata)


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_every_format_opens_whole(tmp_path, version):
    shutil.unpack_archive(FIXTURES / f"format-{version}.zip", tmp_path)
    project = Project(tmp_path)
    assert project.states() == ["skipped", "published", "skipped", "published", "overdue"]
    assert project.period(TUE).portfolio_return.to_dict() == pytest.approx({"A": 0.1, "B": -0.1})
    assert project.show("filtered", TUE, "--rejected").ticker.tolist() == ["ZERO"]
    assert project.show("fetch_positions", WED, "--quarantined").empty
    assert project.sql("select reason from decisions") == [{"reason": "never corrected"}]
    assert project.sql("select count(*) as n from pipeline_run_facts") == [{"n": 17}]
    for file in project.store.rglob("*.parquet"):
        pd.read_parquet(file)
    assert differences_from_the_schema(project) == []

    # The same deliveries must give the same content hash, or an upgrade would outdate every day.
    project("run", TUE, "--stored")
    assert project.status(THU)["state"] == "published"
    project("run", THU, "--only", "attribution_input")


def test_a_new_history_has_the_schema_that_the_code_uses(either):
    assert differences_from_the_schema(either) == []


@pytest.mark.slow
def test_several_processes_may_create_the_history_at_once(either):
    for process in [either.start("positions", "status", MON) for _ in range(4)]:
        assert "overdue" in process.communicate()[0]


def test_a_newer_history_is_refused(either):
    with either.open() as pipeline:
        pipeline.database.write(sa.text(f"update {VERSION_TABLE} set version_num = '9999'"))
    assert "newer release" in either("status", expect=1).output


@pytest.mark.parametrize("command", ["status", "run"])
def test_a_newer_store_is_refused(project, command):
    project.store.mkdir()
    (project.store / "format.json").write_text('{"format": 99}')
    assert "newer release" in project(command, MON, expect=1).output


def test_only_plain_data_files_lie_under_published(project):
    project.deliver_books(MON, TUE)
    project("run", MON, "--to", TUE)
    assert {Path(path).name for path in project.published()} == {"data.parquet"}
    assert {path.split("/")[1] for path in project.published()} == set(FIVE)
    table = pd.read_parquet(project.store / f"published/attribution_input/date={TUE}/data.parquet")
    assert " ".join(table) == (
        "from_date thru_date portfolio_id benchmark_id security_id ticker name sector "
        "portfolio_weight benchmark_weight portfolio_return benchmark_return return_source "
        "currency currency_return portfolio_contribution trading_contribution"
    )
    assert table.select_dtypes("category").columns.empty


@pytest.mark.slow
def test_prune_spares_what_is_published_and_the_delivery_behind_it(either, event_log):
    either.deliver_books(MON, TUE)
    good = (either.folder / f"positions-{TUE}.csv").read_text()
    either("run", MON, "--to", TUE)
    for file, code in ((good + "NEW,Tech,1,1\n", 0), ("", 3)):
        (either.folder / f"positions-{TUE}.csv").write_text(file)
        either("run", TUE, "--only", "fetch_positions", expect=code)
    published, history = either.published(), either.sql("select * from pipeline_run_facts")

    assert "Removed 0 folders" in either("prune").output
    planned = either("prune", "--older-than", 0, "--dry-run").output
    done = either("prune", "--older-than", 0).output
    assert planned.replace("Would remove", "Removed") == done
    assert [line.split("/")[0] for line in done.splitlines()[:-1]] == [
        "deliveries",
        "quarantine",
        "versions",
    ]
    assert "and 1 Dagster runs" in done
    assert (either.published(), either.sql("select * from pipeline_run_facts")) == (
        published,
        history,
    )
    either("run", TUE, "--stored")
    assert len(either.show("filtered", TUE)) == 21


def test_another_programs_table_of_the_same_name_is_not_taken_over(project):
    with closing(sqlite3.connect(project.folder / "shared.db")) as database:
        database.execute("create table alerts (theirs text)")
    project.configure(facts="sqlite:///shared.db")
    assert "alerts already exists" in project("status", expect=1).output
