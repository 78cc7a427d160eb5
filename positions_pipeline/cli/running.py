"""The commands that work through Dagster: `run`, `rerun`, `ui` and `prune`.

Each imports Dagster only when it is called, so that `--help` answers at once.
"""

import datetime as dt
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import click
import sqlalchemy as sa
from rich.console import Console
from rich.progress import track

from positions_pipeline.cli.arguments import STAGE, date_argument, open_pipeline, to_option
from positions_pipeline.cli.status import print_days, print_warnings
from positions_pipeline.config import CONFIG_VARIABLE
from positions_pipeline.errors import Exit, UsageError
from positions_pipeline.model.calendar import ONE_DAY, utc_now
from positions_pipeline.model.stages import FETCHES, Stage, stages_of
from positions_pipeline.monitor.alerts.incidents import summarise_backfill
from positions_pipeline.monitor.alerts.outbox import send_pending
from positions_pipeline.monitor.planning.planner import Launch, with_fetches_to_repeat
from positions_pipeline.monitor.planning.rerun import plan_reruns
from positions_pipeline.monitor.states.observing import statuses
from positions_pipeline.monitor.states.status import Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.stages.retention import expired
from positions_pipeline.store import schema
from positions_pipeline.store.attempts import SUCCESS, exit_of
from positions_pipeline.store.versions import IS_CURRENT

_QUIET_SECONDS = 10


@click.command()
@date_argument
@to_option
@click.option("--from-stage", type=STAGE, help="Resume here, from the stored stages before it.")
@click.option("--only", type=STAGE, help="Run this stage alone.")
@click.option("--stored", is_flag=True, help="Read the stored deliveries, and ask no vendor.")
@click.option("--feed", "feeds", multiple=True, metavar="NAME", help="Ask only this feed's source.")
def run(
    date: dt.date,
    last: dt.date | None,
    from_stage: str | None,
    only: str | None,
    stored: bool,
    feeds: tuple[str, ...],
) -> Exit:
    """Run a trading day, or a range from its oldest day. A bad day does not stop the range.

    \b
    positions run 2024-03-08
    positions run 2024-01-02 --to 2024-03-08
    """
    if from_stage and only:
        raise click.UsageError("Give --from-stage or --only, not both.")
    pipeline = open_pipeline()
    days, stages = _days_that_have_come(pipeline, date, last), stages_of(pipeline.settings)
    known = [feed.name for feed in pipeline.settings.feeds if feed.has_entities]
    for name in set(feeds) - set(known):
        raise UsageError(f"{name!r} is not one of the feeds, {', '.join(known)}.")
    if first := only or from_stage:
        if first not in stages:
            raise UsageError(f"{first} is not part of this pipeline, which has no feed for it.")
        stages = [Stage(first)] if only else stages[stages.index(Stage(first)) :]
    asked = feeds if stored or feeds or not FETCHES.keys() & stages else None
    found = statuses(pipeline, days, utc_now())
    launches = [Launch(s.date, with_fetches_to_repeat(s.observed, stages), asked) for s in found]
    code, found = _run(pipeline, launches, days, as_backfill=len(days) > 1)
    if Stage.ATTRIBUTION_INPUT in stages and any(each.is_left_outdated(stages) for each in found):
        return Exit.gravest([code, Exit.UNFINISHED])
    return code


@click.command()
@date_argument
@to_option
def rerun(date: dt.date, last: dt.date | None) -> Exit:
    """Finish or correct a trading day, with the days that it needs and the days that need it.

    It works out which feeds to fetch again, and takes the others from the store.
    """
    pipeline = open_pipeline()
    days = _days_that_have_come(pipeline, date, last)
    code, found = _run(pipeline, plan_reruns(pipeline, days), days, as_backfill=False)
    return Exit.gravest([code, *(each.state.exit for each in found)])


@click.command()
@click.option("--host", default="127.0.0.1", help="The UI has no login: keep it on loopback.")
@click.option("--port", type=click.IntRange(1, 65535), default=3000, help="The port to serve on.")
def ui(host: str, port: int) -> None:
    """Start Dagster's web UI and its daemon, with the schedule and sensors running."""
    from positions_pipeline.defs import instance

    settings = open_pipeline().settings
    own = {"DAGSTER_HOME": str(instance.dagster_home(settings)), "DAGSTER_DISABLE_TELEMETRY": "1"}
    environment = {**os.environ, **own, CONFIG_VARIABLE: str(settings.file or "")}
    dev = [sys.executable, "-m", "dagster", "dev", "-m", "positions_pipeline.definitions"]
    click.echo(f"Starting at http://{host}:{port}. Ctrl-C stops it.")
    # A script's background job ignores SIGINT, and Dagster would then ignore SIGTERM as well.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execve(sys.executable, [*dev, "--host", host, "--port", str(port)], environment)


@click.command()
@click.option("--older-than", type=click.IntRange(0), default=90, help="Spare these last days.")
@click.option("--as-reported", is_flag=True, help="Also remove earlier attribution_input versions.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
def prune(older_than: int, as_reported: bool, dry_run: bool) -> None:
    """Remove old versions, quarantined tables, unused deliveries and Dagster's old runs.

    The run history is kept. So is every attribution_input that was ever published, with its
    deliveries, unless you give --as-reported.
    """
    from positions_pipeline.defs import instance

    pipeline, before = open_pipeline(), utc_now() - older_than * ONE_DAY
    old = expired(pipeline, before, keep_reported=not as_reported)
    for folder in old:
        click.echo(folder)
        if not dry_run:
            pipeline.folder.remove(folder)
    current = pipeline.database.column(sa.select(schema.versions.c.run_id).where(IS_CURRENT))
    runs = instance.prune_runs(pipeline, before, current, dry_run=dry_run)
    did, size = "Would remove" if dry_run else "Removed", sum(old.values()) / 1e6
    click.echo(f"{did} {len(old)} folders ({size:,.1f} MB) and {runs} Dagster runs.")


def with_progress(launches: Iterable[Launch], total: int) -> Iterator[Launch]:
    """Yields the launches, with a bar on a terminal and an occasional line in a log."""
    console, printed = Console(stderr=True), time.monotonic()
    if console.is_terminal:
        launches = track(launches, "Running", total, console=console, transient=True)
    for number, launch in enumerate(launches, 1):
        if not console.is_terminal and time.monotonic() - printed > _QUIET_SECONDS:
            # A rerun may find further days on its way.
            click.echo(f"{number} of {max(number, total)}: {launch.date}", err=True)
            printed = time.monotonic()
        yield launch


def _days_that_have_come(pipeline: Pipeline, first: dt.date, last: dt.date | None) -> list[dt.date]:
    days = pipeline.trading_days(first, last)
    if days[-1] > pipeline.calendar.today(utc_now()):
        raise UsageError(f"{days[-1]} has not come yet.")
    return days


def _run(
    pipeline: Pipeline, launches: Iterable[Launch], days: Collection[dt.date], as_backfill: bool
) -> tuple[Exit, list[Status]]:
    """Executes the planned runs and prints the results. Returns an exit code and the statuses."""
    from positions_pipeline.defs import instance

    launches = with_progress(launches, len(days))
    ran = instance.materialize(pipeline, launches, as_backfill=as_backfill)
    pipeline.recover()
    tried = [row for run_id in ran.run_ids for row in pipeline.attempts.of_run(run_id)]
    days, now = {*days, *(row.logical_period for row in tried)}, utc_now()
    found = statuses(pipeline, [*days, *pipeline.calendar.between(max(days))[1:2]], now)
    found, following = found[: len(days)], found[len(days) :]

    messages = {status.date: status.message for status in found}
    for row in tried:
        if exit_of(row) != Exit.OK:
            if str(row.message) not in messages[row.logical_period]:
                click.echo(f"{row.message}\n", err=True)
        elif len(days) == 1:
            rows = f"{row.rows_written:>10,} rows"
            said = str(row.message).removeprefix(f"{row.task} {row.logical_period}: ")
            click.echo(f"{row.task:19}{rows if row.status == SUCCESS else said}")
    for fault in ran.faults:
        said = f"Code or infrastructure failed in run {ran.run_ids[-1]}, not the data. {fault}"
        click.echo(redact(said), err=True)
    if as_backfill:
        summarise_backfill(pipeline, ran.range_id, now)
        send_pending(pipeline, now)

    for status in found:
        print_warnings(status.date, status.warnings, with_advice=True)
    affected = [status for status in following if any(cause.lies_on for cause in status.causes)]
    print_days([*(status for status in found if status.fault or len(days) == 1), *affected])
    if len(days) > 1:
        counts = Counter(status.state for status in found).most_common()
        click.echo(f"{len(days)} days: " + ", ".join(f"{n} {state}" for state, n in counts))
    return Exit.FAILED if ran.faults else Exit.gravest(map(exit_of, tried)), found
