"""The commands that keep it running: `ui`, `watchdog`, `report` and `prune`."""

import datetime as dt
import os
import signal
import sys
from pathlib import Path

import click

from positions_pipeline.cli.arguments import open_pipeline
from positions_pipeline.errors import Exit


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


@click.command()
@click.option(
    "--now", metavar="TIME", help="Judge as at this ISO time; without a zone, the calendar's."
)
@click.option(
    "--ping", metavar="URL", help="A dead-man's switch to call, in place of monitor.ping_url."
)
def watchdog(now: str | None, ping: str | None) -> None:
    """Find overdue days, hung runs and a dead daemon, and send the alerts.

    It needs nothing of Dagster's, so run it from cron, every few minutes.
    """
    from positions_pipeline.config import load_settings
    from positions_pipeline.monitor.watchdog import patrol

    try:
        moment = dt.datetime.fromisoformat(now) if now else dt.datetime.now(dt.UTC)
    except ValueError:
        raise click.BadParameter("write it like 2024-03-11T08:30", param_hint="--now") from None
    settings = load_settings()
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


@click.command()
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The HTML file to write.",
)
@click.option(
    "--days",
    type=click.IntRange(1, 260),
    default=30,
    show_default=True,
    help="Trading days in the table and the plots. Older unfinished days still count.",
)
def report(out: Path, days: int) -> None:
    """Write the status board as one self-contained HTML file."""
    from positions_pipeline.monitor.board import write_board

    write_board(open_pipeline(), out, dt.datetime.now(dt.UTC), days)
    click.echo(f"Wrote {out}.")


@click.command()
@click.option(
    "--older-than",
    "days",
    type=click.IntRange(0),
    default=90,
    show_default=True,
    metavar="DAYS",
    help="Remove only what is older than this.",
)
@click.option(
    "--as-reported", is_flag=True, help="Also remove the earlier versions of attribution_input."
)
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
def prune(days: int, as_reported: bool, dry_run: bool) -> None:
    """Remove old versions, quarantine, unused deliveries and Dagster's old runs.

    The history stays, and so does every attribution_input that was published, with its deliveries.
    """
    from positions_pipeline.defs.instance import prune_runs
    from positions_pipeline.store import versions
    from positions_pipeline.store.retention import expired

    pipeline = open_pipeline()
    before = dt.datetime.now(dt.UTC) - dt.timedelta(days=days)
    old = expired(
        pipeline.store,
        pipeline.database,
        before,
        keep_reported=not as_reported,
        locked_through=pipeline.decisions().locked_through,
    )
    for item in old:
        click.echo(item.folder)
        if not dry_run:
            pipeline.folder.remove(item.folder)
    runs = prune_runs(pipeline, before, versions.current_runs(pipeline.database), dry_run=dry_run)
    size = sum(item.size for item in old) / 1e6
    click.echo(
        f"{'Would remove' if dry_run else 'Removed'} {len(old)} folders ({size:,.1f} MB) and "
        f"{runs} Dagster runs."
    )
