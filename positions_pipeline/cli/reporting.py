"""The commands that write for a reader: `attribution`, `returns`, `export` and the board."""

import datetime as dt
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import pyarrow as pa
from rich.console import Console
from rich.progress import Progress

from positions_pipeline.cli.arguments import (
    FOLDER,
    as_of_option,
    date_argument,
    days_between,
    format_option,
    open_pipeline,
    portfolio_option,
    to_option,
)
from positions_pipeline.cli.printing import print_rows, print_table
from positions_pipeline.cli.status import print_warnings
from positions_pipeline.errors import NotPublishedError
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.wording import counted
from positions_pipeline.monitor.board import write_board, write_failure
from positions_pipeline.monitor.states.observing import warnings_of
from positions_pipeline.reports.attribution import Grouping
from positions_pipeline.reports.export import export_periods
from positions_pipeline.reports.files import write
from positions_pipeline.reports.linking import attributions
from positions_pipeline.reports.returns import returns_until
from positions_pipeline.reports.standing import standings, why_not_reconciled
from positions_pipeline.reports.tables import Report, heading_of
from positions_pipeline.reports.totals import totals_in, totals_of
from positions_pipeline.reports.versions import Span

_ENDINGS = (".html", ".htm", ".xlsx")
# Most file systems allow 255 bytes, and the name gets a beginning and an ending.
_LONGEST_NAME = 150
_STALE = "Minutes until it says it is out of date."
_PATH, _WHOSE = partial(click.Path, path_type=Path), "A portfolio's or a composite's id."


@dataclass(frozen=True)
class _Wanted:
    """The options that `attribution` and `returns` share."""

    portfolio: str | None
    everyone: bool
    out: Path | None
    as_of: str | None
    style: str

    def __post_init__(self) -> None:
        if bool(self.portfolio) == self.everyone:
            raise click.UsageError("Give --portfolio or --all.")
        if self.portfolio and self.out and self.out.suffix.lower() not in _ENDINGS:
            raise click.BadParameter("name a file that ends in .html or .xlsx", param_hint="--out")

    def give(self, reports: Iterable[Report], refusals: Mapping[str, str]) -> None:
        """Prints or writes every report that can be made, and then raises if any could not."""
        if self.everyone and self.out:
            _write_all(reports, self.out)
        elif self.everyone:
            self._print(reports)
        elif not refusals:
            (report,) = reports
            if self.out:
                write(report, self.out)
                said = f"Wrote {self.out}. {report.standing.clipping}"
                click.echo(said.strip(), err=self.style != "table")
            if self.style != "table" or not self.out:
                self._print([report])
        if refusals:
            raise NotPublishedError("\n\n".join(refusals.values()))

    def _print(self, reports: Iterable[Report]) -> None:
        if self.style == "json":
            found = [report.as_json() for report in reports]
            click.echo(json.dumps(found if self.everyone else found[0], default=str))
        elif self.style == "csv":
            print_table(pa.Table.from_pylist([row for r in reports for row in r.as_csv()]), "csv")
        else:
            for report in reports:
                _print_in_words(report)


def _report(function: Callable[..., None]) -> click.Command:
    out = "A page, FILE.html, or a workbook, FILE.xlsx. With --all, a folder of pages."
    function = click.option("--out", type=_PATH(), help=out)(as_of_option(format_option(function)))
    every = click.option("--all", "everyone", is_flag=True, help="Every portfolio and composite.")
    return click.command()(portfolio_option(help=_WHOSE)(every(function)))


@_report
@click.argument("first", metavar="DATE|MONTH")
@click.option("--to", "last", metavar="DATE|MONTH", help="The last day or month of a range.")
@click.option(
    "--by",
    multiple=True,
    default=["sector"],
    help="sector, currency, asset_class or one of the feeds' classifications. Several nest.",
)
@click.option("--split-currency", is_flag=True, help="Show the effect of currencies apart.")
def attribution(
    first: str, last: str | None, by: Sequence[str], split_currency: bool, **options: Any
) -> None:
    """Explain a portfolio's return against its benchmark's. Fails if a day is missing.

    \b
    positions attribution 2024-03 --portfolio GROWTH
    positions attribution 2024-01-02 --to 2024-03-28 --portfolio GROWTH --out growth.html
    positions attribution 2024-03 --all --by country --by sector --out march
    """
    wanted, pipeline = _Wanted(**options), open_pipeline()
    moment = pipeline.moment(wanted.as_of)
    span = Span(*days_between(pipeline, first, last or first, moment), moment)
    grouping = Grouping([name.strip() for each in by for name in each.split(",")], split_currency)
    totals = totals_in(pipeline, span, wanted.portfolio)
    with Progress(console=Console(stderr=True), transient=True, disable=not wanted.everyone) as bar:
        reading = bar.add_task("Reading days", total=len(totals.days))
        found = attributions(totals, grouping, lambda: bar.advance(reading))
    wanted.give(*found)


@_report
@click.argument("date", metavar="DATE|MONTH")
def returns(date: str, **options: Any) -> None:
    """Give gross and net returns for every period up to DATE. Fails if a day is missing.

    \b
    positions returns 2024-03 --portfolio GROWTH
    positions returns 2024-03-28 --all --out first-quarter
    """
    wanted, pipeline = _Wanted(**options), open_pipeline()
    moment = pipeline.moment(wanted.as_of)
    _, last = days_between(pipeline, date, date, moment)
    wanted.give(*returns_until(pipeline, last, wanted.portfolio, moment))


@click.command()
@date_argument
@to_option
@portfolio_option(required=True, help=_WHOSE)
@click.option("--out", type=FOLDER, required=True, help="The folder to write to.")
@click.option("--residual", is_flag=True, help="Add a line to tie each day to its official return.")
@as_of_option
def export(
    date: dt.date,
    last: dt.date | None,
    portfolio: str,
    out: Path,
    residual: bool,
    as_of: str | None,
) -> None:
    """Write portfolio.csv, benchmark.csv and mapping.csv for perfattr. No day may be missing."""
    pipeline = open_pipeline()
    totals = totals_of(pipeline, Span(date, last or date, pipeline.moment(as_of)), portfolio)
    export_periods(totals, portfolio, out, residual=residual)
    for number, accounts in totals.accounts.group_by("day").agg("portfolio_id").sort("day").rows():
        if status := totals.days[number].status:
            print_warnings(status.date, warnings_of(pipeline, status, *accounts))
    own = standings(totals)[portfolio]
    click.echo(f"Wrote {own.days} periods of {portfolio} to {out}. {own.clipping}".strip())


@click.command()
@click.option("--out", type=_PATH(dir_okay=False), required=True, help="The HTML file to write.")
@click.option("--days", type=click.IntRange(1, 260), default=30, help="Trading days to show.")
@click.option("--stale-after", type=click.IntRange(1), default=30, help=_STALE)
def report(out: Path, days: int, stale_after: int) -> None:
    """Write the status board as one self-contained HTML file. Older unfinished days count too."""
    now = utc_now()
    try:
        write_board(open_pipeline(), out, now, days, why_not_reconciled, stale_after)
    except Exception as error:
        # The last board may be green, and nothing would tell its readers that it is wrong.
        write_failure(out, now, error)
        raise
    click.echo(f"Wrote {out}.")


def _write_all(reports: Iterable[Report], out: Path) -> None:
    """If `out` names a file, each portfolio's name is added to that file's name."""
    is_a_file, written = out.suffix.lower() in _ENDINGS, 0
    for each in reports:
        name = _as_file_name(each.standing.name)
        write(each, out.with_stem(f"{out.stem}-{name}") if is_a_file else out / f"{name}.html")
        written += 1
    click.echo(f"Wrote {counted(written, 'report')} to {out.parent if is_a_file else out}.")


def _as_file_name(name: str) -> str:
    """Keeps the letters of any script, escapes other signs, and shortens a long name."""
    safe = re.sub(r"[^\w ~-]", lambda sign: "".join(f"%{b:02X}" for b in sign[0].encode()), name)
    if len(safe.encode()) <= _LONGEST_NAME:
        return safe
    beginning = safe.encode()[:_LONGEST_NAME].decode(errors="ignore")
    return f"{beginning}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _print_in_words(report: Report) -> None:
    standing = report.standing
    click.secho(heading_of(standing), bold=True)
    click.echo("\n".join(filter(None, (standing.clipping, standing.membership, report.summary))))
    for table in (each for each in report.tables() if each.is_printed):
        click.echo()
        print_rows(table.headings, table.as_shown, right=range(1, len(table.headings)))
    click.echo("\n".join(["", *(f"{word}. {why}" for _, word, why in standing.remarks), ""]))
