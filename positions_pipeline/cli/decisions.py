"""The commands that put a person's decision on record, with who made it and why."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import click

from positions_pipeline.cli.arguments import (
    DAY,
    date_argument,
    open_pipeline,
    portfolio_option,
    to_option,
)
from positions_pipeline.errors import NotPublishedError, UsageError
from positions_pipeline.model.calendar import ONE_DAY, utc_now
from positions_pipeline.model.decisions import Ruling
from positions_pipeline.model.findings import LOCKED, Severity
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import FINDINGS_SHOWN, code_of, command, listed, span_of
from positions_pipeline.monitor.states.observing import statuses
from positions_pipeline.monitor.states.status import State
from positions_pipeline.monitor.states.steps import smallest_skip
from positions_pipeline.pipeline import Pipeline, current_user
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.settings.sections import EVERY_OTHER
from positions_pipeline.store import schema
from positions_pipeline.store.database import Row

# User names that identify no person: the containers' service account, and a nameless account.
_NOT_PEOPLE = ("positions", "unknown")
Skips = Sequence[tuple[dt.date, str | None]]
"""Trading days, each with the portfolio to skip on it. None means the whole day."""


def _decision(function: Callable[..., None]) -> click.Command:
    why = click.option("--reason", help="Why, for the record. It is asked for if not given.")
    by = "Who decides, if not you."
    who = click.option("--by", envvar="POSITIONS_USER", metavar="NAME", help=by)
    return click.command()(why(who(function)))


@_decision
@date_argument
@click.argument("check")
@portfolio_option(help="Accept it for this portfolio or benchmark alone.")
@click.option("--code", help="From the message: accept only the findings that it showed.")
def accept(
    date: dt.date, check: str, portfolio: str | None, code: str | None, **given: str
) -> None:
    """Accept the findings that CHECK has shown for a trading day, so that a rerun publishes it.

    The acceptance covers only the rows that were checked. If they change, it no longer applies.
    """
    pipeline = open_pipeline()
    latest = pipeline.attempts.latest(pipeline.trading_days(date)).values()
    standing = pipeline.attempts.standing_findings([row.id for row in latest])
    shown, rerun = [row for row in standing if row.check_name == check], command("rerun", date)
    if not shown:
        others = listed(sorted({row.check_name for row in standing} - {None})) or "none"
        raise UsageError(
            f"{check} has not failed on {date}, so there is nothing to accept. Failed: {others}. "
            f"To have the day checked again: {rerun}"
        )
    own = [row for row in shown if portfolio in (None, row.portfolio_id, row.benchmark_id)]
    if not own:
        names = sorted({row.portfolio_id or row.benchmark_id or "the total" for row in shown})
        raise UsageError(f"{check} has not failed for {portfolio}, but for {listed(names)}.")
    covered = [row for row in (_with_code(own, code, date) if code else own) if row.key]
    if not covered:
        said = "This cannot be accepted: no correct table can be made from it."
        raise UsageError(f"{said} {own[0].message}")
    click.echo(f"This accepts {check} on {date}, for these findings on these rows:")
    for row in covered:
        click.echo(f"  {row.message}")
    details: dict[str, Any] = {"check_name": check, "covers": [row.key for row in covered]}
    pipeline.decide(Ruling.ACCEPT, date, *_why_and_who(**given), portfolio_id=portfolio, **details)
    click.echo(f"Accepted. Now run: {rerun}")


@_decision
@date_argument
@to_option
@portfolio_option(help="Skip this portfolio alone, so that the others can be published.")
@click.option("--held-back", is_flag=True, help="Skip each portfolio that is being held back.")
@click.option("--undo", is_flag=True, help="Take an earlier skip back.")
def skip(
    date: dt.date,
    last: dt.date | None,
    portfolio: str | None,
    held_back: bool,
    undo: bool,
    **given: str,
) -> None:
    """Put on record that a trading day, or a portfolio on that day, will not be published."""
    if held_back and (portfolio or undo):
        raise click.UsageError("--held-back goes with neither --portfolio nor --undo.")
    pipeline = open_pipeline()
    days = pipeline.trading_days(date, last)
    skips: Skips = [(day, portfolio) for day in days]
    if held_back:
        found = statuses(pipeline, pipeline.calendar.between(date)[: len(days) + 1], utc_now())
        skips = sorted(each for each in smallest_skip(found, days[0]) if each[0] in days)
    if not skips:
        click.echo("No portfolio is being held back, so nothing is skipped.")
        return
    _require_possible(pipeline, skips, undo)
    names = listed({name: None for _, name in skips if name})
    if names and not undo and pipeline.settings.is_closing(Kind.POSITIONS):
        following = pipeline.calendar.shift(skips[-1][0], 1)
        click.echo(f"{following} will lack {names} too, because its period opens on that close.")
    record, ruling = _why_and_who(**given), Ruling.RESUME if undo else Ruling.SKIP
    with pipeline.publishing():
        _require_possible(pipeline, skips, undo)  # again, since a run may have ended meanwhile
        for day, name in skips:
            pipeline.decide(ruling, day, *record, portfolio_id=name)
    when = " to ".join(map(str, sorted({skips[0][0], skips[-1][0]})))
    click.echo(f"{'Expected again' if undo else 'Skipped'}: {names and f'{names} on '}{when}.")
    click.echo(f"Now run: {command('rerun', *span_of(days[0], days[-1]))}")


@_decision
@date_argument
def dismiss(date: dt.date, **given: str) -> None:
    """Keep a published day as it is, and stop reporting a resend that was not published."""
    pipeline, rerun = open_pipeline(), command("rerun", date)
    (status,) = statuses(pipeline, pipeline.trading_days(date), utc_now())
    if status.check == LOCKED and not status.can_be_dismissed:
        raise UsageError(f"{status.message} First see what the correction would change: {rerun}")
    if not status.can_be_dismissed:
        raise UsageError(f"{date} is {status.state}, with no refused rerun to dismiss.")
    # A correction that only the lock has stopped may be right, and is published after an unlock.
    resends = {} if status.check == LOCKED else status.observed.resends
    versions = status.observed.versions.values()
    covers = {digest for each in versions for digest in each.manifest.own_digests.values()}
    covers |= {c.digest for each in versions for c in each.changes.values() if c.digest}
    details: dict[str, Any] = {"deliveries": resends, "covers": sorted(covers)}
    pipeline.decide(
        Ruling.DISMISS, date, *_why_and_who(**given), check_name=status.check, **details
    )
    click.echo(f"{date} stays as it was published.")
    if feeds := listed(sorted(key.rpartition(" ")[0] for key in resends)):
        click.echo(f"Later runs will not use what {feeds} resent.")
    if status.state == State.OUTDATED:
        click.echo(f"To go back to the earlier delivery, run: {rerun}")


@_decision
@date_argument
def lock(date: dt.date, **given: str) -> None:
    """Freeze every day through DATE, official figures included. All of them must be finished."""
    pipeline, now = open_pipeline(), utc_now()
    pipeline.trading_days(pipeline.settings.start, date)
    if date > pipeline.calendar.today(now):
        raise UsageError(f"{date} has not come yet.")
    record, watched = _why_and_who(**given), pipeline.settings.monitor.watch_from
    # No table can be published while this mutex is held, so no day can change after it is checked.
    with pipeline.publishing():
        first = max(pipeline.decisions().locked_through + ONE_DAY, watched)
        days = statuses(pipeline, pipeline.calendar.between(first, date), now, verify=True)
        if open_days := [status for status in days if not status.state.is_finished]:
            said = listed(f"{status.date} is {status.state}" for status in open_days)
            look = command("status", open_days[0].date, "--to", open_days[-1].date)
            raise NotPublishedError(f"Nothing is locked: {said}. See what each needs: {look}")
        pipeline.decide(Ruling.LOCK, date, *record)
    click.echo(f"Every day through {pipeline.decisions().locked_through} is locked.")


@_decision
@date_argument
def unlock(date: dt.date, **given: str) -> None:
    """Open DATE and every later day to corrections again."""
    pipeline, record = open_pipeline(), _why_and_who(**given)
    with pipeline.publishing():
        if date > (last := pipeline.decisions().locked_through):
            raise UsageError(f"{date} is not locked.")
        pipeline.decide(Ruling.UNLOCK, date, *record)
    click.echo(f"The days from {date} to {last} are open. Lock them again: {command('lock', last)}")


@_decision
@click.argument("incident")
@click.option("--until", type=DAY, required=True, help="The last day on which it is silent.")
def suppress(incident: str, until: dt.date, **given: str) -> None:
    """Silence an incident's alerts for a time. It stays on the status board.

    INCIDENT is a key that `positions watchdog` prints, such as 2024-03-08 or daemon, or a
    pattern such as '2024-03-*'.
    """
    pipeline, now = open_pipeline(), utc_now()
    if until < pipeline.calendar.today(now):
        raise UsageError(f"--until {until} has passed.")
    reason, by = _why_and_who(**given)
    row = schema.suppressions.insert().values(key=incident, until=until, reason=reason)
    pipeline.database.write(row.values(decided_by=by, decided_at=now))
    click.echo(f"{incident} is silent until the end of {until}.")


def _why_and_who(reason: str | None, by: str | None) -> tuple[str, str]:
    if (by := by or current_user()) in _NOT_PEOPLE:
        by = _asked("Your name, for the record", "--by")
    reason = _asked("Why, for the record", "--reason") if reason is None else reason
    if not any(letter.isalnum() for letter in reason):
        raise click.BadParameter("say why, in words; it goes on the record", param_hint="--reason")
    return reason.strip(), by


def _asked(question: str, option: str) -> str:
    try:
        # When several commands are pasted at once, the next one arrives as the answer.
        while (answer := str(click.prompt(question, err=True))).split()[:1] == ["positions"]:
            click.echo(f"That is a command, so it is not recorded. Run it next: {answer}", err=True)
    except click.Abort:
        raise click.UsageError(f"Missing option '{option}'.") from None
    return answer


def _with_code(findings: Sequence[Row], code: str, date: dt.date) -> Sequence[Row]:
    """A message has the code of the first findings of a whole check, a feed or an account."""
    groups: dict[object, list[Row]] = defaultdict(list)
    for row in (row for row in findings if row.severity == Severity.BLOCK):
        whose = row.portfolio_id, row.benchmark_id
        for group in ((), (row.feed,), whose, (row.feed, *whose)):
            groups[group].append(row)
    for rows in groups.values():
        if code_of(row.key for row in rows[:FINDINGS_SHOWN] if row.key) == code:
            return rows[:FINDINGS_SHOWN]
    raise UsageError(
        f"The findings have changed since the message with the code {code}, so nothing is "
        f"accepted. See them as they are now: {command('status', date)}"
    )


def _require_possible(pipeline: Pipeline, skips: Skips, undo: bool) -> None:
    decisions = pipeline.decisions()
    for date, name in skips:
        if name == EVERY_OTHER or (name and not pipeline.settings.benchmark_of(name, date)):
            raise UsageError(f"{name!r} is not a portfolio on {date}.")
        if undo and name not in decisions.skips(date):
            raise UsageError(f"There is no such skip on {date}.")
        if date <= decisions.locked_through:
            raise UsageError(f"{date} is locked. To change it: {command('unlock', date)}")
        if not (name or undo) and pipeline.current(Stage.ATTRIBUTION_INPUT, date):
            advice = f"To correct it: {command('rerun', date)}"
            raise UsageError(f"{date} is published, so it cannot be skipped. {advice}")
