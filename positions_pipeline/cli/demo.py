"""`positions demo`: runs the pipeline on made-up feeds with planted faults."""

import datetime as dt
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from textwrap import indent

import click

from positions_pipeline.cli.arguments import FOLDER
from positions_pipeline.cli.running import with_progress
from positions_pipeline.config import built_in_settings, load_settings
from positions_pipeline.demo.folder import (
    DAYS_AFTER_THE_MONTH,
    REPORTED,
    Fault,
    days_of_the_demo,
    is_untouched_demo,
    write_demo,
)
from positions_pipeline.errors import PipelineError, UsageError
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.stages import stages_of
from positions_pipeline.monitor import board
from positions_pipeline.monitor.planning.planner import Launch
from positions_pipeline.monitor.states.observing import statuses
from positions_pipeline.monitor.states.status import Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.reports.attribution import Grouping
from positions_pipeline.reports.files import write
from positions_pipeline.reports.linking import attributions
from positions_pipeline.reports.returns import returns_until
from positions_pipeline.reports.standing import why_not_reconciled
from positions_pipeline.reports.totals import totals_of
from positions_pipeline.reports.versions import Span
from positions_pipeline.store.calendars import load_calendar


@click.command()
@click.argument("folder", metavar="[DIR]", type=FOLDER, default="positions-demo")
def demo(folder: Path) -> None:
    """Make a month of feeds with planted faults, run them, and show what was caught."""
    from positions_pipeline.defs import instance

    if is_untouched_demo(folder):
        for made in ("feeds", "corrected", "store"):
            shutil.rmtree(folder / made, ignore_errors=True)
    elif folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} holds other files. Name a new or empty folder.")
    days = days_of_the_demo(load_calendar(built_in_settings(store=str(folder))).runnable(utc_now()))
    planted, page = write_demo(folder, days), folder / "report.html"
    click.echo(
        f"Running {len(days)} trading days of made-up feeds from two custodians in {folder}, "
        f"with {len(planted)} planted faults.\n"
    )

    with Pipeline(load_settings(folder / "positions.toml")) as pipeline:
        launches = with_progress([Launch(d, stages_of(pipeline.settings)) for d in days], len(days))
        crashes = instance.materialize(pipeline, launches, as_backfill=True).faults
        found = {status.date: status for status in statuses(pipeline, days, utc_now())}
        board.write_board(pipeline, page, utc_now(), len(days), why_not_reconciled)
        if surprises := [*crashes, *_surprises(found, planted)]:
            raise PipelineError("\n".join(["The demo did not go as planned.", *surprises]))
        last = days[-1 - DAYS_AFTER_THE_MONTH]
        month = totals_of(pipeline, Span(days[1], last), REPORTED)
        write(next(attributions(month, Grouping())[0]), folder / "attribution.html")
        write(next(returns_until(pipeline, last, REPORTED)[0]), folder / "returns.html")
    for fault in planted:
        status = found[fault.day]
        click.secho(f"{fault.day}: {fault.story}, so the day is {status.state}", bold=True)
        click.echo(indent(status.message, "  "))
        if later := fault.holds_up:
            click.echo(f"  {later} depends on that file, so it is {found[later].state}.")
        click.echo()
    whole = sum(status.state == "published" for status in found.values())
    click.echo(f"{whole} days are published whole, with no warning.\nThe status board is {page}.")
    click.echo(f"Beside it are {REPORTED}'s attribution.html and returns.html.")
    click.echo("Look around, and then fix the rest:\n")
    click.echo(indent("\n".join(_next_steps(folder, days, planted[0].day)), "  "))


def _surprises(found: Mapping[dt.date, Status], planted: Sequence[Fault]) -> Iterator[str]:
    """Yields a message for each demo day whose state does not match the planted faults."""
    faults = {day: fault for fault in planted for day in (fault.day, fault.holds_up)}
    for day, status in found.items():
        if fault := faults.get(day):
            is_as_planned = (
                not status.state.is_finished
                and {entry.entity for entry in status.withheld} == set(fault.withheld)
                and (day != fault.day or fault.named in str(status.message))
            )
        else:
            is_as_planned = status.state.is_finished and not status.warnings
        if not is_as_planned:
            said = [status.message, *(warning.message for warning in status.warnings)]
            yield f"{day} is {status.state}. {' '.join(said)}"


def _next_steps(folder: Path, days: list[dt.date], first_bad: dt.date) -> list[str]:
    here, tools = (shlex.quote(str(p)) for p in (folder.absolute(), Path(sys.executable).parent))
    return [
        *([] if shutil.which("positions") else [f'export PATH={tools}:"$PATH"']),
        f"export POSITIONS_CONFIG={here}/positions.toml",
        f"positions status {days[0]} --to {days[-1]}",
        'positions sql "select * from reconciliation order by abs(gap_bp) desc limit 5"',
        f"cp {here}/corrected/* {here}/feeds/",
        f"positions rerun {first_bad} --to {days[-1]}",
        f"positions report --out {here}/report.html",
        f"positions attribution {days[1]:%Y-%m} --portfolio US_EQUITY",
        f"positions returns {days[1]:%Y-%m} --portfolio GROWTH",
        "positions ui",
    ]
