"""`positions demo`."""

import datetime as dt
import shlex
import shutil
import sys
from pathlib import Path

import click

from positions_pipeline.cli.progress import progress
from positions_pipeline.errors import PipelineError, UsageError
from positions_pipeline.model.stages import Stage


@click.command()
@click.argument(
    "folder",
    metavar="[DIR]",
    type=click.Path(file_okay=False, path_type=Path),
    default="positions-demo",
)
def demo(folder: Path) -> None:
    """Make three weeks of feeds with planted faults, run them, and show what was caught."""
    from positions_pipeline.config import built_in_settings, load_settings
    from positions_pipeline.defs.instance import materialize
    from positions_pipeline.demo.folder import DAYS, is_untouched_demo, write_demo
    from positions_pipeline.monitor.board import write_board
    from positions_pipeline.monitor.observing import statuses
    from positions_pipeline.pipeline import Pipeline
    from positions_pipeline.store.calendars import load_calendar

    now, config, board = dt.datetime.now(dt.UTC), folder / "positions.toml", folder / "report.html"
    if is_untouched_demo(folder):
        for made in ("feeds", "corrected", "store"):
            shutil.rmtree(folder / made, ignore_errors=True)
    elif folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} holds other files. Name a new or empty folder.")
    days = load_calendar(built_in_settings(store=str(folder))).runnable(now)[-DAYS:]
    planted = write_demo(folder, days)
    click.echo(
        f"Running {len(days)} trading days of made-up feeds in {folder}, three of them bad.\n"
    )

    with Pipeline(load_settings(config)) as pipeline:
        with progress(pipeline, len(days) * len(Stage)):
            _, faults = materialize(pipeline, days, list(Stage), stored=False)
        found = statuses(pipeline, days, now)
        write_board(pipeline, board, dt.datetime.now(dt.UTC), DAYS)
    unpublished = [status for status in found if not status.state.is_finished]
    for status in unpublished:
        cause = planted.get(status.date, "not planted")
        click.secho(f"{status.date}: {cause}, so the day is {status.state}", bold=True)
        click.echo("  " + (status.message or "").replace("\n", "\n  ") + "\n")
    if faults or {status.date for status in unpublished} != planted.keys():
        raise PipelineError(f"The demo did not go as planned. {' '.join(faults)}")
    click.echo(f"The other {len(days) - len(planted)} days are published. Open {board}, or try:\n")
    click.echo(_next_steps(folder, days, min(planted)))


def _next_steps(folder: Path, days: list[dt.date], first_bad: dt.date) -> str:
    here, tools = shlex.quote(str(folder)), Path(sys.executable).parent
    activate = [] if shutil.which("positions") else [f"source {shlex.quote(str(tools))}/activate"]
    commands = [
        *activate,
        f"export POSITIONS_CONFIG={shlex.quote(str(folder.absolute() / 'positions.toml'))}",
        f"positions status {days[0]} --to {days[-1]}",
        f"positions show attribution_input {days[-1]} | head",
        f"cp {here}/corrected/* {here}/feeds/ && positions run {first_bad} --to {days[-1]}",
        "positions ui",
    ]
    return "\n".join(f"  {command}" for command in commands)
