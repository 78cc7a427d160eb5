"""`positions run`."""

import datetime as dt
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from positions_pipeline.cli.arguments import DATE, STAGE, open_pipeline, to_option
from positions_pipeline.cli.printing import print_status, print_warnings
from positions_pipeline.cli.progress import progress
from positions_pipeline.errors import Exit, UsageError
from positions_pipeline.model.stages import FETCHES, Stage, stages_of
from positions_pipeline.redaction import redact

if TYPE_CHECKING:
    from positions_pipeline.pipeline import Pipeline


@click.command()
@click.argument("date", type=DATE)
@to_option
@click.option("--from-stage", type=STAGE, help="Resume here, from the stored stages before it.")
@click.option("--only", type=STAGE, help="Run this stage alone.")
@click.option(
    "--stored", is_flag=True, help="Read the stored deliveries and leave the vendors alone."
)
@click.option(
    "--feed",
    "feeds",
    multiple=True,
    metavar="NAME",
    help="Ask this feed, and take the others from the store.",
)
def run(
    date: dt.date,
    last: dt.date | None,
    from_stage: str | None,
    only: str | None,
    stored: bool,
    feeds: tuple[str, ...],
) -> None:
    """Run a day, or a range: oldest first, and past bad days.

    \b
    positions run 2024-03-08
    positions run 2024-01-02 --to 2024-03-08
    positions run 2024-03-08 --stored      after mending a column name
    """
    if from_stage and only:
        raise click.UsageError("Give --from-stage or --only, not both.")
    pipeline = open_pipeline()
    days = pipeline.trading_days(date, last)
    if days[-1] > pipeline.calendar.today(dt.datetime.now(dt.UTC)):
        raise UsageError(f"{days[-1]} has not come yet.")
    known = [feed.name for feed in pipeline.settings.feeds if feed.has_holders]
    for name in set(feeds) - set(known):
        raise UsageError(f"{name!r} is not one of the feeds, {', '.join(known)}.")
    stages = stages_of(pipeline.settings)
    for stage in {from_stage, only} - {None, *stages}:
        raise UsageError(f"{stage} is not part of this pipeline, which has no feed for it.")
    if only or from_stage:
        stages = [Stage(only)] if only else stages[stages.index(Stage(str(from_stage))) :]
    click.get_current_context().exit(_run(pipeline, days, stages, stored, feeds))


def _run(
    pipeline: "Pipeline",
    days: Sequence[dt.date],
    stages: Sequence[Stage],
    stored: bool,
    feeds: Sequence[str],
) -> Exit:
    from positions_pipeline.defs.instance import materialize
    from positions_pipeline.monitor.backfills import send_summary
    from positions_pipeline.monitor.launches import with_fetches_to_repeat
    from positions_pipeline.monitor.observing import statuses
    from positions_pipeline.store import attempts

    plan = dict.fromkeys(days, stages)
    if not FETCHES.keys() & stages:
        stored, found = True, statuses(pipeline, days, dt.datetime.now(dt.UTC))
        plan = {status.date: with_fetches_to_repeat(status.observed, stages) for status in found}
    with progress(pipeline, len(days) * len(stages)):
        ran = materialize(pipeline, plan, stored=stored, feeds=feeds)
    pipeline.reconcile()
    tried = [row for run_id in ran.run_ids for row in attempts.of_run(pipeline.database, run_id)]
    for row in sorted(tried, key=lambda row: row.logical_period):
        if attempts.exit_of(row) != Exit.OK:
            click.echo(f"{row.message}\n", err=True)
        elif len(days) == 1:
            is_built = row.status == attempts.SUCCESS
            done = f"{row.rows_written:>10,} rows" if is_built else row.message
            click.echo(f"{row.task:19}{done}")
    for fault in ran.faults:
        said = f"Code or infrastructure failed in run {ran.run_ids[-1]}, not the data. {fault}"
        click.echo(redact(said), err=True)
    if len(days) > 1:
        send_summary(pipeline, ran.range_id, dt.datetime.now(dt.UTC))
    _print_states(pipeline, days)
    codes = {attempts.exit_of(row) for row in tried} - {Exit.OK}
    return Exit.FAILED if ran.faults else min(codes, default=Exit.OK)


def _print_states(pipeline: "Pipeline", days: Sequence[dt.date]) -> None:
    """Of the days that were run, and of the next one if this run has touched it."""
    from positions_pipeline.monitor.observing import statuses
    from positions_pipeline.monitor.states import State

    after = pipeline.calendar.between(days[-1])[1:2]
    found = statuses(pipeline, [*days, *after], dt.datetime.now(dt.UTC))
    for status in found:
        if status.date in days:
            print_warnings(
                status.date, status.warnings or status.observed.warnings, with_advice=True
            )
        if status.state in (State.WAITING, State.OUTDATED, State.PARTIAL):
            print_status(status, brief=False)
        elif status.date in days and (len(days) == 1 or not status.state.is_finished):
            print_status(status, brief=True)
    if len(days) > 1:
        counts = Counter(status.state for status in found[: len(days)]).most_common()
        click.echo(f"{len(days)} days: " + ", ".join(f"{n} {state}" for state, n in counts))
