"""`positions status`, and the printing of days' states, which other commands share."""

import datetime as dt
import json
from collections.abc import Sequence
from typing import Any

import click

from positions_pipeline.cli.arguments import DAY, open_pipeline, portfolio_option, to_option
from positions_pipeline.errors import Exit
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.monitor.states.observed import Cause
from positions_pipeline.monitor.states.observing import of_portfolio, statuses
from positions_pipeline.monitor.states.status import Status
from positions_pipeline.monitor.states.steps import at_fault, by_cause, next_steps, with_steps

_COLOURS = {"published": "green", "skipped": None, "pending": None, "running": "cyan"}
_COLOURS |= dict.fromkeys(("waiting", "outdated", "partial"), "yellow")


@click.command()
@click.argument("date", type=DAY, required=False)
@to_option
@portfolio_option(help="Answer for this portfolio alone.")
@click.option("--json", "as_json", is_flag=True, help="List {date, state, stage, check, message}.")
def status(
    date: dt.date | None, last: dt.date | None, portfolio: str | None, as_json: bool
) -> Exit:
    """Say whether a trading day is finished and, if not, why not and what to run.

    With no DATE, it reports on the latest day that should have run.
    """
    pipeline, now = open_pipeline(), utc_now()
    if date is None and last is None:
        # Once the calendar has ended, its last day would pass for the latest.
        pipeline.calendar.require_known(min(pipeline.calendar.today(now), pipeline.settings.end))
        date = (pipeline.calendar.runnable(now)[-1:] or pipeline.calendar.between())[0]
    dates = pipeline.trading_days(date or pipeline.settings.start, last)
    found = statuses(pipeline, dates, now, verify=True)
    if portfolio:
        found = [of_portfolio(pipeline, day, portfolio) for day in found]
    if as_json:
        click.echo(json.dumps([*map(_as_json, found)], default=str))
    else:
        print_days(found, with_warnings=True)
    return Exit.gravest(day.state.exit for day in found)


def print_days(days: Sequence[Status], *, with_warnings: bool = False) -> None:
    """Prints each day's state and causes. Days that share a cause get their next steps once."""
    steps = {at_fault(group)[-1].date: next_steps(group) for group in by_cause(days)}
    for day in days:
        state = click.style(f"{day.state:9}", fg=_COLOURS.get(day.state, "red"))
        said = with_steps(day.message, steps.get(day.date, ()))
        click.echo(f"{day.date}  {state}  {said}".rstrip().replace("\n", "\n" + " " * 23))
        if with_warnings:
            others = [each for each in day.warnings if each.message not in said]
            print_warnings(day.date, others, with_advice=len(days) == 1)


def print_warnings(date: dt.date, warnings: Sequence[Cause], *, with_advice: bool = False) -> None:
    for each in warnings:
        words = [each.check and f"{each.check}:", each.message, with_advice and each.next_step]
        said = " ".join(map(str, filter(None, words)))
        click.echo(f"{date}  {click.style('warning:', fg='yellow')} {said}")


def _as_json(day: Status) -> dict[str, Any]:
    def fields(of: object, *names: str) -> dict[str, Any]:
        return {name: getattr(of, name) for name in names}

    steps, cause = next_steps([day]), ("stage", "check", "message")
    said = fields(day, "date", "state", *cause)
    said["message"] = with_steps(day.message, steps) or None
    if steps:
        said["next_steps"] = [fields(each, "label", "commands") for each in steps]
    if day.withheld or day.observed.day.settings.withholds:
        said["withheld"] = [{"portfolio": e.entity} | fields(e, *cause) for e in day.withheld]
    if day.warnings:
        said["warnings"] = [fields(each, *cause) for each in day.warnings]
    return said
