"""`positions watchdog`: looks for problems and sends the alerts, independently of Dagster."""

import datetime as dt

import click

from positions_pipeline.errors import Exit


@click.command()
@click.option(
    "--now", metavar="TIME", help="Judge as at this ISO time; without a zone, the calendar's."
)
@click.option(
    "--ping", metavar="URL", help="A dead-man's switch to call, in place of monitor.ping_url."
)
def watchdog(now: str | None, ping: str | None) -> None:
    """Find overdue days, hung runs and a dead daemon, and send the alerts.

    It works even when Dagster is down. Run it from cron, every few minutes.
    """
    from positions_pipeline.monitor.watchdog import patrol, settings_to_watch

    try:
        moment = dt.datetime.fromisoformat(now) if now else dt.datetime.now(dt.UTC)
    except ValueError:
        raise click.BadParameter("write it like 2024-03-11T08:30", param_hint="--now") from None
    settings = settings_to_watch()
    if settings.is_demo:
        click.echo("This watches the demo. Set POSITIONS_CONFIG to watch your own feeds.", err=True)
    outcome = patrol(settings, moment, ping)
    for problem in outcome.problems:
        silenced = outcome.suppressed.get(problem.key)
        note = (
            f"suppressed until {silenced.until}"
            if silenced
            else f"{problem.level}, {problem.audience}"
        )
        click.echo(
            f"[{problem.key}] {problem.title} ({note})\n    " + problem.body.replace("\n", "\n    ")
        )
    for fault in outcome.faults:
        click.echo(fault, err=True)
    if outcome.exit == Exit.OK:
        click.echo("All is well.")
    click.get_current_context().exit(outcome.exit)
