"""`positions ui`: starts Dagster's web UI and daemon."""

import os
import signal
import sys

import click

from positions_pipeline.cli.arguments import open_pipeline


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The UI has no login: keep it on loopback.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=3000,
    show_default=True,
    help="The port to serve on.",
)
def ui(host: str, port: int) -> None:
    """Start Dagster's web UI and its daemon, with the schedule and sensors running."""
    from positions_pipeline.config import CONFIG_VARIABLE
    from positions_pipeline.store.dagster_home import dagster_home

    settings = open_pipeline().settings
    environment = {
        **os.environ,
        "DAGSTER_HOME": str(dagster_home(settings)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
    }
    environment[CONFIG_VARIABLE] = str(settings.file or "")
    command = [sys.executable, "-m", "dagster", "dev", "-m", "positions_pipeline.definitions"]
    click.echo(f"Starting at http://{host}:{port}. Ctrl-C stops it.")
    # A script's background job ignores SIGINT, and Dagster would then ignore SIGTERM as well.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execve(sys.executable, [*command, "--host", host, "--port", str(port)], environment)
