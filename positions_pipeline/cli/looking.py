"""The commands that look at stored tables: `show`, `sql`, `versions` and `diff`."""

import datetime as dt
import re
import shutil
from collections.abc import Collection, Sequence
from functools import partial

import click
import polars as pl
import pyarrow as pa

from positions_pipeline.cli.arguments import (
    STAGE,
    as_of_option,
    date_argument,
    days_between,
    format_option,
    open_pipeline,
)
from positions_pipeline.cli.printing import print_rows, print_table
from positions_pipeline.errors import NotPublishedError, UsageError
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.findings import Severity
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import as_plain, filled
from positions_pipeline.model.wording import command, listed
from positions_pipeline.monitor.expected import refresh_expected_runs
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.reports.restatements import changed_in_a_range, changed_on_a_day, reasons
from positions_pipeline.reports.sql import Query
from positions_pipeline.reports.versions import (
    days_in_doubt,
    published_periods,
    read_version,
    replaced_by,
    require_kept,
)
from positions_pipeline.stages.changes import sweep
from positions_pipeline.store.database import Row

_REFUSED_ROWS_SHOWN = 20
_OLDER = "A day's version, or a range's time, to compare with."
# What a person needs first to judge a refused row. Other columns follow if there is room.
_TELLING = (
    *("portfolio_id", "ticker", "security_id", "type", "quantity", "price", "market_value"),
    *("amount", "weight", "portfolio_weight", "portfolio_return", "row"),
)


@click.command()
@click.argument("stage", type=STAGE, callback=lambda context, parameter, name: Stage(name))
@date_argument
@click.option("--rejected", "side", flag_value="rejected", help="The rows it dropped, and why.")
@click.option("--unmatched", "side", flag_value="unmatched", help="What only one side holds.")
@click.option("--side", "named", metavar="NAME", help="Any other table kept beside it.")
@click.option("--quarantined", is_flag=True, help="The candidate that was refused last.")
@as_of_option
@format_option
def show(
    stage: Stage, date: dt.date, quarantined: bool, as_of: str | None, style: str, **sides: str
) -> None:
    """Print one stage's table for a trading day."""
    pipeline, side = open_pipeline(), sides["side"] or sides["named"]
    store, moment, days = pipeline.store, pipeline.moment(as_of), pipeline.trading_days(date)
    if quarantined and moment:
        raise click.UsageError("Give --quarantined or --as-of, not both.")
    if quarantined:
        paths = store.quarantined(stage, date)
        _require_side(stage, side, paths.keys() - {"data"})
        rows = store.read_file(paths[side or "data"], date)
        if style == "table" and len(rows):
            tried = pipeline.attempts.latest(days).get((date, stage))
            findings = pipeline.attempts.standing_findings([tried.id] if tried else [])
            return _print_refused(rows.select(filled(rows)), findings)
    else:
        if not moment:
            manifest = pipeline.published(stage, date)
            _name_days_in_doubt(pipeline, days)
        elif version := pipeline.versions.as_of(stage, moment, days).get(date):
            manifest = version.manifest
        else:
            said = f"{stage} {date} had not been published by {moment.isoformat()}."
            raise NotPublishedError(said)
        _require_side(stage, side, set(manifest.side_tables))
        rows = read_version(pipeline, manifest)
        rows = store.read_side(manifest, side) if side else rows
    is_for_reading = style == "table" and len(rows)
    return print_table(as_plain(rows.select(filled(rows)) if is_for_reading else rows), style)


@click.command()
@click.argument("query")
@as_of_option
@format_option
def sql(query: str, as_of: str | None, style: str) -> None:
    """Query the published tables and the run history, in DuckDB's SQL.

    \b
    positions sql "select date, count(*) from joined group by all order by 1"
    positions sql "select * from pipeline_run_facts where status = 'failed'"
    """
    pipeline, words = open_pipeline(), set(re.findall(r"\w+", query.lower()))
    refresh_expected_runs(pipeline, utc_now())
    if has_returns := words & {"reconciliation", "portfolio_returns"}:
        sweep(pipeline)  # brings in official returns that arrived after publication
    asked = Query(pipeline, pipeline.moment(as_of))
    print_table(answer := asked.run(query), style)
    for remark in asked.remarks:
        click.echo(remark, err=True)
    if not as_of and len(answer) and (has_returns or words & {*Stage}):
        names = answer.column_names
        dated = [names.index(name) for name in ("date", "thru_date", "as_of") if name in names]
        days = answer.column(dated[0]).unique().to_pylist() if dated else None
        _name_days_in_doubt(pipeline, days)


@click.command()
@date_argument
@click.option("--stage", type=STAGE, default=Stage.ATTRIBUTION_INPUT.value, help="The asset.")
@format_option
def versions(date: dt.date, stage: str, style: str) -> None:
    """List every version of a day that was ever published, oldest first."""
    pipeline = open_pipeline()
    found = pipeline.versions.ever_published(Stage(stage), pipeline.trading_days(date))[::-1]
    if not found:
        said = f"{stage} has never been published for {date}. Run: positions run {date}"
        raise NotPublishedError(said)
    rows = [
        {
            "version": version.manifest.version,
            "published_at": version.published_at and version.published_at.isoformat(),
            "is_current": version.is_current,
            "is_kept": pipeline.store.locate(version.manifest) is not None,
            "rows": version.manifest.row_count,
            "withheld": listed(entry.entity for entry in version.manifest.withheld),
            "cause": reasons(pipeline, found[n - 1].manifest, version.manifest) if n else "",
        }
        for n, version in enumerate(found)
    ]
    print_table(pa.Table.from_pylist(rows), style)


@click.command()
@click.argument("first", metavar="DATE|MONTH")
@click.option("--to", "last", metavar="DATE|MONTH", help="The last day or month of a range.")
@click.option("--from", "older", metavar="VERSION|TIME", help=_OLDER)
@format_option
def diff(first: str, last: str | None, older: str | None, style: str) -> None:
    """Show what the last restatement changed, and why: a day's rows, or a range's returns."""
    pipeline = open_pipeline()
    start, end = days_between(pipeline, first, last or first)
    dates = pipeline.trading_days(start, end)
    if not (now := published_periods(pipeline, None, dates)):
        pipeline.published(Stage.ATTRIBUTION_INPUT, dates[0])  # raises, and says what to run
    earlier, say = replaced_by(pipeline, now), partial(click.echo, err=style != "table")
    if start < end:
        then = published_periods(pipeline, pipeline.moment(older), dates) if older else earlier
        latest = {each.day.date: each.manifest for each in reversed(then)}
        for served in now:
            before = latest.get(served.day.date)
            if before and before.version != served.manifest.version:
                require_kept(pipeline, before)
                say(f"{served.day}: {reasons(pipeline, before, served.manifest)}.")
        kept = [each for each in then if pipeline.store.locate(each.manifest)]
        return print_table(as_plain(changed_in_a_range(pipeline, kept, now)), style)
    if older and not (earlier := [e for e in (*now, *earlier) if e.manifest.version == older]):
        raise UsageError(f"{first} has no version {older!r}. See: {command('versions', first)}")
    if not earlier:
        say(f"{first} has been published once, so nothing has changed.")
    old, new = (earlier or now)[0], now[0]
    rows, returns = changed_on_a_day(pipeline, old, new)
    why = reasons(pipeline, old.manifest, new.manifest)
    if style != "table":
        key = "portfolio_id"
        rows = rows.join(returns, key, "full", coalesce=True, maintain_order="left_right")
        print_table(as_plain(rows.with_columns(cause=pl.lit(why))), style)
    elif earlier:
        click.echo(f"From {old.manifest.version} to {new.manifest.version}: {why}.\n")
        print_table(as_plain(returns), style)
        click.echo()
        print_table(as_plain(rows), style)
    return None


def _name_days_in_doubt(pipeline: Pipeline, days: Collection[dt.date] | None) -> None:
    for status in days_in_doubt(pipeline, days):
        state = "outdated" if status.observed.stale else "partial"
        look = command("status", status.date)
        click.echo(f"{status.date} is {state}, so its rows are not final. See: {look}", err=True)


def _require_side(stage: str, side: str | None, kept: set[str]) -> None:
    if side and side not in kept:
        raise UsageError(f"{stage} keeps no {side} table. It keeps: {', '.join(sorted(kept))}.")


def _print_refused(rows: pl.DataFrame, findings: Sequence[Row]) -> None:
    """Prints one screen: the accounts and securities at fault first, and the columns that fit."""
    blocking = [row for row in findings if row.severity == Severity.BLOCK]
    accounts = {row.portfolio_id or row.benchmark_id for row in blocking} - {None}
    securities = {row.security for row in blocking} - {None}
    text = pl.col(pl.String, pl.Categorical).cast(pl.String)
    is_named = [pl.any_horizontal(False, text.is_in([*names])) for names in (accounts, securities)]
    shown = rows.sort(is_named, descending=True, maintain_order=True).head(_REFUSED_ROWS_SHOWN)
    room, columns = shutil.get_terminal_size().columns, {}
    for name in dict.fromkeys([*filter(rows.columns.__contains__, _TELLING), *rows.columns]):
        cells = [f"{v:.6g}" if isinstance(v, float) and abs(v) < 1 else v for v in shown[name]]
        if (width := max(len(str(cell)) for cell in (name, *cells))) <= room:
            columns[name], room = cells, room - width - 3
    numeric = [number for number, name in enumerate(columns) if rows[name].dtype.is_numeric()]
    print_rows(list(columns), list(zip(*columns.values(), strict=True)), numeric)
    click.echo(f"{len(shown)} of {len(rows):,} rows, any at fault first. For all: --format csv")
