"""`positions watchdog` and `positions doctor`, which work without Dagster."""

import datetime as dt
from textwrap import indent

import click

from positions_pipeline.config import load_settings
from positions_pipeline.errors import Exit
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.monitor.alerts.rounds import patrol, settings_to_watch
from positions_pipeline.monitor.doctor import examine

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option("--now", metavar="TIME", help="Judge as at this ISO time, in the calendar's zone.")
@click.option("--ping", metavar="URL", help="A dead-man's switch to call, for monitor.ping_url.")
def watchdog(now: str | None, ping: str | None) -> Exit:
    """Find overdue days, hung runs and a dead daemon, and send the alerts.

    It works even when Dagster is down. Run it from cron, every few minutes.
    """
    try:
        moment = dt.datetime.fromisoformat(now) if now else utc_now()
    except ValueError:
        raise click.BadParameter("write it like 2024-03-11T08:30", param_hint="--now") from None
    settings = settings_to_watch()
    if settings.is_demo:
        click.echo("This watches the demo. Set POSITIONS_CONFIG to watch your own feeds.", err=True)
    found = patrol(settings, moment, ping)
    for each in found.incidents:
        muted = found.suppressed.get(each.key)
        note = f"suppressed until {muted.until}" if muted else f"{each.level}, {each.audience}"
        click.echo(f"[{each.key}] {each.title} ({note})\n{indent(each.body, '    ')}")
    for fault in found.faults:
        click.echo(fault, err=True)
    if len(found.incidents) > len(found.suppressed):
        return Exit.UNFINISHED
    if not found.faults:
        click.echo("All is well.")
    return Exit.FAILED if found.faults else Exit.OK


@click.command()
@click.option("--send", is_flag=True, help="Try each alert address, and the dead-man's switch.")
def doctor(send: bool) -> Exit:
    """Test the configuration, each source, the store, the run history, the calendar and the alerts.

    It says what to fix, and publishes nothing.
    """
    codes = set()
    for found in examine(load_settings(), utc_now(), send=send):
        health = click.style(f"{found.health:8}", fg=_COLOURS[found.health])
        click.echo(f"{health} {found.subject}: " + found.message.replace("\n", "\n" + " " * 9))
        codes.add(found.exit)
    return Exit.gravest(codes)
