"""`positions doctor`: tests everything that the pipeline depends on."""

import datetime as dt

import click

from positions_pipeline.errors import Exit

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option(
    "--send",
    is_flag=True,
    help="Send a test message to each alert address, and call the dead-man's switch.",
)
def doctor(send: bool) -> None:
    """Test the configuration, each source, the store, the run history, the calendar and the alerts.

    It says what to fix, and publishes nothing.
    """
    from positions_pipeline.config import load_settings
    from positions_pipeline.monitor.doctor import examine

    codes = set()
    for found in examine(load_settings(), dt.datetime.now(dt.UTC), send=send):
        health = click.style(f"{found.health:8}", fg=_COLOURS[found.health])
        click.echo(f"{health} {found.subject}: " + found.message.replace("\n", "\n" + " " * 9))
        codes.add(found.exit)
    click.get_current_context().exit(Exit.gravest(codes))
