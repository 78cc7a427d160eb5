"""The commands that look at what is published: `status`, `show`, `sql` and `export`."""

import datetime as dt
import json
import re
from pathlib import Path

import click

from positions_pipeline.cli.arguments import (
    DATE,
    STAGE,
    as_of_option,
    format_option,
    open_pipeline,
    portfolio_option,
    to_option,
)
from positions_pipeline.cli.printing import (
    print_days_in_doubt,
    print_status,
    print_table,
    print_warnings,
    status_as_json,
)
from positions_pipeline.errors import Exit, NotPublishedError, UsageError
from positions_pipeline.model.stages import Stage


@click.command()
@click.argument("date", type=DATE, required=False)
@to_option
@portfolio_option(help="Answer for this portfolio alone.")
@click.option(
    "--json", "as_json", is_flag=True, help="A list of {date, state, stage, check, message}."
)
def status(
    date: dt.date | None, last: dt.date | None, portfolio: str | None, as_json: bool
) -> None:
    """Say whether a day is finished: by default, the latest that should have run."""
    from positions_pipeline.monitor.expected import refresh_expected_runs
    from positions_pipeline.monitor.observing import of_portfolio, statuses
    from positions_pipeline.monitor.states import State

    pipeline, now = open_pipeline(), dt.datetime.now(dt.UTC)
    if date is None and last is None:
        # Once the calendar has ended, its last day would pass for the latest.
        pipeline.calendar.require_known(min(pipeline.calendar.today(now), pipeline.settings.end))
        date = (pipeline.calendar.runnable(now)[-1:] or pipeline.calendar.between())[0]
    refresh_expected_runs(pipeline, now)
    found = statuses(
        pipeline, pipeline.trading_days(date or pipeline.settings.start, last), now, verify=True
    )
    if portfolio:
        found = [of_portfolio(pipeline, day, portfolio) for day in found]
    if as_json:
        click.echo(json.dumps([*map(status_as_json, found)], default=str))
    for day in () if as_json else found:
        print_status(day, whole=len(found) == 1 or day.state == State.PARTIAL)
        print_warnings(day.date, day.warnings, with_advice=len(found) == 1)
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
    "--unmatched",
    "side",
    flag_value="unmatched",
    help="What only a portfolio or its benchmark holds.",
)
@click.option("--side", "named_side", metavar="NAME", help="Any other table kept beside it.")
@click.option("--quarantined", is_flag=True, help="The candidate that was refused last.")
@as_of_option
@format_option
def show(
    stage: str,
    date: dt.date,
    side: str | None,
    named_side: str | None,
    quarantined: bool,
    as_of: str | None,
    style: str,
) -> None:
    """Open one stage's table for a day."""
    from positions_pipeline.model.tables import as_plain, filled
    from positions_pipeline.serving.versions import days_in_doubt, read_version
    from positions_pipeline.store import versions

    pipeline, side = open_pipeline(), side or named_side
    pipeline.trading_days(date)
    store, moment = pipeline.store, pipeline.moment(as_of)
    if quarantined and moment:
        raise click.UsageError("Give --quarantined or --as-of, not both.")
    if quarantined:
        paths = store.quarantined(Stage(stage), date)
        _require_side(stage, side, paths.keys() - {"data"})
        rows = store.read_file(paths[side or "data"], date)
    else:
        if not moment:
            manifest = pipeline.published(Stage(stage), date)
        elif version := versions.as_of(pipeline.database, Stage(stage), moment, [date]).get(date):
            manifest = version.manifest
        else:
            raise NotPublishedError(
                f"{stage} {date} had not been published by {moment.isoformat()}."
            )
        _require_side(stage, side, set(manifest.side_tables))
        if not moment:
            print_days_in_doubt(days_in_doubt(pipeline, [date]))
        rows = read_version(pipeline, manifest)
        rows = store.read_side(manifest, side) if side else rows
    print_table(
        as_plain(rows.select(filled(rows)) if style == "table" and len(rows) else rows), style
    )


def _require_side(stage: str, side: str | None, kept: set[str]) -> None:
    if side and side not in kept:
        raise UsageError(f"{stage} keeps no {side} table. It keeps: {', '.join(sorted(kept))}.")


@click.command()
@click.argument("query")
@as_of_option
@format_option
def sql(query: str, as_of: str | None, style: str) -> None:
    """Query the five assets and the run history, in DuckDB's SQL.

    \b
    positions sql "select date, count(*) from joined group by all order by 1"
    positions sql "select * from pipeline_run_facts where status = 'failed'"
    """
    from positions_pipeline.monitor.expected import refresh_expected_runs
    from positions_pipeline.serving.versions import days_in_doubt
    from positions_pipeline.stages.changes import sweep
    from positions_pipeline.store.queries import run_sql

    pipeline = open_pipeline()
    refresh_expected_runs(pipeline, dt.datetime.now(dt.UTC))
    if "reconciliation" in query.lower():
        sweep(pipeline)  # so that official figures which have come since are in it
    answer = run_sql(query, pipeline.store, pipeline.database, pipeline.moment(as_of))
    print_table(answer, style)
    tables = {*Stage, "reconciliation", "portfolio_returns"}
    if not as_of and len(answer) and tables.intersection(re.findall(r"\w+", query.lower())):
        dated = [name for name in ("date", "thru_date", "as_of") if name in answer.column_names]
        days = (
            answer.column(answer.column_names.index(dated[0])).unique().to_pylist()
            if dated
            else None
        )
        print_days_in_doubt(days_in_doubt(pipeline, days))


@click.command()
@click.argument("date", type=DATE)
@to_option
@portfolio_option(required=True, help="A portfolio's or a composite's id.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder to write to.",
)
@click.option(
    "--residual", is_flag=True, help="Add a line that ties each period to the official return."
)
@as_of_option
def export(
    date: dt.date,
    last: dt.date | None,
    portfolio: str,
    out: Path,
    residual: bool,
    as_of: str | None,
) -> None:
    """Write portfolio.csv, benchmark.csv and mapping.csv for perfattr. A gap is refused."""
    from positions_pipeline.serving.export import export_periods
    from positions_pipeline.serving.periods import Coverage

    pipeline = open_pipeline()
    days, moment = pipeline.trading_days(date, last), pipeline.moment(as_of)
    coverage = Coverage(portfolio)
    periods = export_periods(pipeline, days, coverage, out, as_of=moment, residual=residual)
    for period in periods:
        print_warnings(period.manifest.day, period.warnings)
    click.echo(
        f"Wrote {len(periods)} periods of {portfolio} to {out}. {coverage.clipping or ''}".strip()
    )
