"""`positions run`."""

import datetime as dt
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import click

from positions_pipeline.cli.arguments import DATE, STAGE, open_pipeline, to_option, trading_days
from positions_pipeline.cli.printing import print_status
from positions_pipeline.core.datasets import Stage
from positions_pipeline.errors import Exit, Outcome, UsageError
from positions_pipeline.redaction import redact

if TYPE_CHECKING:
    from positions_pipeline.pipeline import Pipeline

_QUIET_SECONDS = 10


@click.command()
@click.argument("date", type=DATE)
@to_option
@click.option("--from-stage", type=STAGE, help="Resume here, from the stored stages before it.")
@click.option("--only", type=STAGE, help="Run this stage alone.")
@click.option(
    "--stored", is_flag=True, help="Read the stored deliveries and leave the vendors alone."
)
def run(
    date: dt.date, last: dt.date | None, from_stage: str | None, only: str | None, stored: bool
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
    days, stages = trading_days(pipeline, date, last), list(Stage)
    if days[-1] > pipeline.calendar.today(dt.datetime.now(dt.UTC)):
        raise UsageError(f"{days[-1]} has not come yet.")
    stages = (
        [Stage(only)] if only else stages[stages.index(Stage(from_stage)) if from_stage else 0 :]
    )
    click.get_current_context().exit(run_days(pipeline, days, stages, stored=stored))


def run_days(
    pipeline: "Pipeline", days: Sequence[dt.date], stages: Sequence[Stage], *, stored: bool = False
) -> Exit:
    from positions_pipeline.defs.instance import materialize
    from positions_pipeline.monitor.states import State, statuses
    from positions_pipeline.store import attempts

    with progress(pipeline, len(days) * len(stages)):
        run_id, faults = materialize(pipeline, days, stages, stored=stored)
    pipeline.reconcile()
    tried = attempts.of_run(pipeline.database, run_id)
    codes = {Outcome(row.outcome or Outcome.FAILED).exit for row in tried} | (
        {Exit.FAILED} if faults else set()
    )

    for row in sorted(tried, key=lambda row: row.logical_period):
        if Outcome(row.outcome or Outcome.FAILED).exit != Exit.OK:
            click.echo(f"{row.message}\n", err=True)
        elif len(days) == 1:
            done = (
                f"{row.rows_written:>10,} rows" if row.status == attempts.SUCCESS else row.message
            )
            click.echo(f"{row.task:19}{done}")
    for fault in faults:
        click.echo(
            redact(f"Code or infrastructure failed in run {run_id}, not the data. {fault}"),
            err=True,
        )
    if len(days) == 1:
        for result in attempts.failed_checks(pipeline.database, [row.id for row in tried], days[0]):
            if result.severity == "warn":
                click.echo(
                    f"warning: {result.check_name}: {result.message} {result.next_step}".strip()
                )

    after = pipeline.calendar.between(days[-1])[1:2]
    found = statuses(pipeline, [*days, *after], dt.datetime.now(dt.UTC))
    for status in found:
        is_affected = status.state in (State.WAITING, State.OUTDATED)
        if is_affected or (
            status.date in days and (len(days) == 1 or not status.state.is_finished)
        ):
            print_status(status, brief=not is_affected)
    if len(days) > 1:
        counts = Counter(status.state for status in found[: len(days)])
        click.echo(
            f"{len(days)} days: " + ", ".join(f"{n} {state}" for state, n in counts.most_common())
        )
    return min(codes - {Exit.OK}, default=Exit.OK)


@contextmanager
def progress(pipeline: "Pipeline", total: int) -> Iterator[None]:
    """Read from the history, so it works whichever process or machine does the work."""
    import sqlalchemy as sa
    from rich.console import Console
    from rich.progress import Progress

    from positions_pipeline.store.schema import facts

    console, done = Console(stderr=True), threading.Event()
    bar = Progress(console=console, transient=True, refresh_per_second=2)
    task = bar.add_task("starting", total=total)
    since = pipeline.database.column(sa.select(sa.func.max(facts.c.id)))[0] or 0
    newest = (
        sa.select(facts.c.id, facts.c.task, facts.c.logical_period)
        .order_by(facts.c.id.desc())
        .limit(1)
    )

    def follow() -> None:
        printed = time.monotonic()
        while not done.wait(0.5):
            try:
                rows = pipeline.database.rows(newest.where(facts.c.id > since))
            except sa.exc.SQLAlchemyError:
                return  # the run itself reports that
            for row in rows:
                step, doing = min(row.id - since, total), f"{row.task} {row.logical_period}"
                bar.update(task, completed=step - 1, description=doing)
                if not console.is_terminal and time.monotonic() - printed > _QUIET_SECONDS:
                    click.echo(f"{step} of {total}: {doing}", err=True)
                    printed = time.monotonic()

    follower = threading.Thread(target=follow, daemon=True)
    with bar if console.is_terminal else nullcontext():
        follower.start()
        try:
            yield
        finally:
            done.set()
            follower.join()
