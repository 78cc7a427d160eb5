"""Decisions on the record: `accept`, `skip`, `dismiss`, `suppress`."""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from positions_pipeline.cli.arguments import DATE, open_pipeline, portfolio_option, reason_option
from positions_pipeline.errors import UsageError
from positions_pipeline.model.decisions import Ruling
from positions_pipeline.model.findings import LOCKED, Severity
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import FINDINGS_SHOWN, code_of, command, listed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.settings.section import EVERY_OTHER

if TYPE_CHECKING:
    from positions_pipeline.store.database import Row


@click.command()
@click.argument("date", type=DATE)
@click.argument("check")
@reason_option
@portfolio_option(help="Accept it for this portfolio or benchmark alone.")
@click.option("--code", help="From the message: accept only the findings that it showed.")
def accept(date: dt.date, check: str, reason: str, portfolio: str | None, code: str | None) -> None:
    """Let the findings that CHECK has shown pass on the next run, for exactly those rows."""
    from positions_pipeline.store import attempts

    pipeline = open_pipeline()
    pipeline.trading_days(date)
    settings = pipeline.settings
    if portfolio and not {*settings.portfolios, *settings.benchmarks, *settings.blends} & {
        portfolio,
        EVERY_OTHER,
    }:
        raise UsageError(f"{portfolio!r} is not one of {', '.join(settings.portfolios)}.")
    latest = [row.id for row in attempts.latest_attempts(pipeline.database, [date]).values()]
    failed = {row.check_name for row in attempts.failed_checks(pipeline.database, latest, [date])}
    standing = attempts.standing_findings(pipeline.database, latest)
    shown = [row for row in standing if row.check_name == check]
    rerun = command("run", date, "--stored")
    if not shown and check in failed:
        raise UsageError(
            f"{check}'s findings on {date} are not on record. Have them made again: {rerun}"
        )
    if not shown:
        others = ", ".join(sorted(failed)) or "none"
        raise UsageError(
            f"{check} has not failed on {date}, so there is nothing to accept. Failed: {others}."
        )
    own = [
        row for row in shown if not portfolio or portfolio in (row.portfolio_id, row.benchmark_id)
    ]
    if not own:
        others = listed(
            {row.portfolio_id or row.benchmark_id or "the total": None for row in shown}
        )
        raise UsageError(f"{check} has not failed for {portfolio}, but for {others}.")
    covered = [row for row in (_with_code(own, code, date) if code else own) if row.key]
    if not covered:
        raise UsageError(
            f"No right table can be made from this, so it cannot be accepted. {own[0].message}"
        )
    covers = [row.key for row in covered]
    pipeline.decide(
        Ruling.ACCEPT, date, reason, check_name=check, portfolio_id=portfolio, covers=covers
    )
    click.echo(f"Accepted {check} on {date}, for these findings on these rows:")
    for row in covered:
        click.echo(f"  {row.message}")
    click.echo(f"Now: {rerun}")


def _with_code(findings: Sequence["Row"], code: str, date: dt.date) -> Sequence["Row"]:
    """A message shows the first findings of a check: all of them, or one feed's or one holder's."""
    groups: dict[object, list[Row]] = defaultdict(list)
    for row in (row for row in findings if row.severity == Severity.BLOCK):
        for group in (None, row.feed, (row.feed, row.portfolio_id, row.benchmark_id)):
            if not groups[group] or groups[group][-1] is not row:
                groups[group].append(row)
    for rows in groups.values():
        if code_of(row.key for row in rows[:FINDINGS_SHOWN] if row.key) == code:
            return rows[:FINDINGS_SHOWN]
    raise UsageError(
        f"The findings have changed since the message with the code {code}, so nothing is "
        f"accepted. See them as they are now: {command('status', date)}"
    )


@click.command()
@click.argument("date", type=DATE)
@reason_option
@portfolio_option(help="Give up this portfolio alone, so that the others can go on.")
@click.option("--undo", is_flag=True, help="Take an earlier skip back.")
def skip(date: dt.date, reason: str, portfolio: str | None, undo: bool) -> None:
    """Give a day up, on the record. It is no longer expected."""
    from positions_pipeline.store import versions

    pipeline = open_pipeline()
    pipeline.trading_days(date)
    is_portfolio = portfolio and pipeline.settings.benchmark_of(portfolio, date)
    if portfolio == EVERY_OTHER or (portfolio and not is_portfolio):
        raise UsageError(f"{portfolio!r} is not a portfolio on {date}.")
    if undo and portfolio not in pipeline.decisions().skips(date):
        raise UsageError(f"There is no such skip on {date}.")
    with pipeline.publishing():
        if pipeline.day(date).is_locked:
            raise UsageError(f"{date} is locked. To change it: {command('unlock', date)}")
        current = versions.current(pipeline.database, [date])
        if not (portfolio or undo) and (date, Stage.ATTRIBUTION_INPUT) in current:
            raise UsageError(
                f"{date} is published, so it cannot be given up. "
                f"To correct it: positions run {date}"
            )
        ruling = Ruling.RESUME if undo else Ruling.SKIP
        pipeline.decide(ruling, date, reason, portfolio_id=portfolio)
    what = f"{portfolio} on {date}" if portfolio else str(date)
    click.echo(f"{what} is {'expected again' if undo else 'given up'}.")
    if portfolio or undo:
        click.echo(f"Now: positions run {date}")
    if portfolio and not undo and pipeline.settings.is_closing(Kind.POSITIONS):
        following = pipeline.calendar.shift(date, 1)
        click.echo(f"{portfolio} has no period on {following} either, which opens on that close.")
    if not (portfolio or undo) and pipeline.settings.needs_opening:
        click.echo(f"If the next day is waiting: positions run {pipeline.calendar.shift(date, 1)}")


@click.command()
@click.argument("date", type=DATE)
@reason_option
def dismiss(date: dt.date, reason: str) -> None:
    """Keep a published day as it is, and close the matter of its refused or held rerun."""
    from positions_pipeline.monitor.observing import statuses

    pipeline = open_pipeline()
    (status,) = statuses(pipeline, pipeline.trading_days(date), dt.datetime.now(dt.UTC))
    if not (status.state.is_finished and status.stage):
        raise UsageError(
            f"{date} is {status.state}, with no refused rerun that could be dismissed."
        )
    if status.check == LOCKED and not status.observed.trouble:
        raise UsageError(str(status.message))
    pipeline.decide(Ruling.DISMISS, date, reason, check_name=status.check)
    click.echo(f"{date} stays as it was published.")


@click.command()
@click.argument("incident")
@reason_option
@click.option("--until", type=DATE, required=True, help="The last day on which it is silent.")
def suppress(incident: str, reason: str, until: dt.date) -> None:
    """Silence an incident's alerts for a time. It stays on the status board.

    INCIDENT is a key that `positions watchdog` prints, such as 2024-03-08 or daemon, or a
    pattern such as '2024-03-*'.
    """
    from positions_pipeline.pipeline import current_user
    from positions_pipeline.store.schema import suppressions

    pipeline, now = open_pipeline(), dt.datetime.now(dt.UTC)
    if until < pipeline.calendar.today(now):
        raise UsageError(f"--until {until} has passed.")
    row = {
        "key": incident,
        "until": until,
        "reason": reason,
        "decided_by": current_user(),
        "decided_at": now,
    }
    pipeline.database.write(suppressions.insert().values(row))
    click.echo(f"{incident} is silent until the end of {until}.")
