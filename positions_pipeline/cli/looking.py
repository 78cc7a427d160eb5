"""The commands that only read: `status`, `show`, `sql`, `export` and `inspect`."""

import datetime as dt
import json
from pathlib import Path

import click

from positions_pipeline.cli.arguments import (
    DATE,
    STAGE,
    format_option,
    open_pipeline,
    to_option,
    trading_days,
)
from positions_pipeline.cli.printing import print_status, print_table
from positions_pipeline.errors import Exit, UsageError
from positions_pipeline.model.stages import Stage


@click.command()
@click.argument("date", type=DATE, required=False)
@to_option
@click.option(
    "--json", "as_json", is_flag=True, help="A list of {date, state, stage, check, message}."
)
def status(date: dt.date | None, last: dt.date | None, as_json: bool) -> None:
    """Say whether a day is finished: by default, the latest that should have run."""
    from positions_pipeline.monitor.expected import refresh_expected_runs
    from positions_pipeline.monitor.states import statuses, verified

    pipeline, now = open_pipeline(), dt.datetime.now(dt.UTC)
    if date is None and last is None:
        date = (pipeline.calendar.runnable(now)[-1:] or pipeline.calendar.between())[0]
    refresh_expected_runs(pipeline, now)
    days = trading_days(pipeline, date or pipeline.settings.start, last)
    found = verified(pipeline, statuses(pipeline, days, now))
    if as_json:
        shown = ("date", "state", "stage", "check", "message")
        click.echo(
            json.dumps([{key: getattr(day, key) for key in shown} for day in found], default=str)
        )
    else:
        for day in found:
            print_status(day, whole=len(found) == 1)
    click.get_current_context().exit(
        min({day.state.exit for day in found} - {Exit.OK}, default=Exit.OK)
    )


@click.command()
@click.argument("stage", type=STAGE)
@click.argument("date", type=DATE)
@click.option(
    "--rejected", "side", flag_value="rejected", help="The rows that it dropped, and why."
)
@click.option(
    "--unmatched", "side", flag_value="unmatched", help="The keys that only one side has."
)
@click.option("--side", "named_side", metavar="NAME", help="Any other table kept beside it.")
@click.option("--quarantined", is_flag=True, help="The candidate that was refused last.")
@format_option
def show(
    stage: str,
    date: dt.date,
    side: str | None,
    named_side: str | None,
    quarantined: bool,
    style: str,
) -> None:
    """Open one stage's table for a day."""
    from positions_pipeline.store.parquet import QUARANTINE, VERSIONS

    pipeline, side = open_pipeline(), side or named_side
    trading_days(pipeline, date)
    store = pipeline.store
    lineage, table = (store.read_quarantined if quarantined else store.read_arrow)(
        Stage(stage), date
    )
    if side:
        if side not in lineage.sides:
            raise UsageError(
                f"{stage} keeps no {side} table. It keeps: {', '.join(lineage.sides)}."
            )
        table = store.read_side(lineage, side, area=QUARANTINE if quarantined else VERSIONS)
    if style == "table" and len(table):
        table = table.select([n for n in table.column_names if table[n].null_count < len(table)])
    print_table(table, style)


@click.command()
@click.argument("query")
@format_option
def sql(query: str, style: str) -> None:
    """Query the five assets and the run history, in DuckDB's SQL.

    \b
    positions sql "select date, count(*) from joined group by all order by 1"
    positions sql "select * from pipeline_run_facts where status = 'failed'"
    """
    from positions_pipeline.monitor.expected import refresh_expected_runs
    from positions_pipeline.store.queries import run_sql

    pipeline = open_pipeline()
    refresh_expected_runs(pipeline, dt.datetime.now(dt.UTC))
    print_table(run_sql(query, pipeline.store, pipeline.database), style)


@click.command()
@click.argument("date", type=DATE)
@to_option
@click.option("--portfolio", required=True, help="The portfolio's id.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder to write to.",
)
def export(date: dt.date, last: dt.date | None, portfolio: str, out: Path) -> None:
    """Write portfolio.csv, benchmark.csv and mapping.csv for perfattr. A gap is refused."""
    from positions_pipeline.runner.export import export_periods

    pipeline = open_pipeline()
    periods = export_periods(pipeline, trading_days(pipeline, date, last), portfolio, out)
    click.echo(f"Wrote {periods} periods of {portfolio} to {out}.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--feed",
    "name",
    type=click.Choice(["positions", "constituents"]),
    default="positions",
    show_default=True,
    help="The feed to propose a block for.",
)
@click.option("--encoding", help="The file's encoding, if it is not UTF-8.")
@click.option("--sheet", help="The sheet, if a workbook has several tables.")
@click.option("--records", help="The dotted path to the records, if JSON has several lists.")
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="OURS=HEADER",
    help="A column that it does not guess, or guesses wrongly.",
)
def inspect(file: Path, name: str, columns: tuple[str, ...], **given: str | None) -> None:
    """Show how a vendor's file is read, and propose its feed block. The output is TOML."""
    import glob

    from positions_pipeline.cli.feed_block import as_toml
    from positions_pipeline.config import build_feed
    from positions_pipeline.model.delivery import Part
    from positions_pipeline.sources.reading.proposal import propose
    from positions_pipeline.sources.request import require_within

    keys = {key: value for key, value in given.items() if value}
    told = dict(column.partition("=")[::2] for column in columns)
    feed = build_feed(name, {"source": "inspected", "columns": told, **keys})
    require_within(feed, "max_bytes", file.stat().st_size, str(file))
    proposal = propose(Part(str(file), file.read_bytes()), feed)
    click.echo(as_toml(proposal, feed, {"source": glob.escape(str(file.absolute())), **keys}))
