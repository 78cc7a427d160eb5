"""Takes one stage through one day: record the attempt, compute and audit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from time import sleep

from positions_pipeline.errors import (
    NotDeliveredError,
    NotExpectedError,
    Outcome,
)
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import FETCHES, UPSTREAM, Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages import terms
from positions_pipeline.stages.fetching import Options, own_digests
from positions_pipeline.stages.inputs import Inputs, Load
from positions_pipeline.stages.judging import judge
from positions_pipeline.stages.outcomes import Audited, Ended, stop
from positions_pipeline.stages.publishing import publish
from positions_pipeline.stages.receiving import TryAgainError
from positions_pipeline.stages.steps import STEPS
from positions_pipeline.store import versions
from positions_pipeline.store.attempts import Attempt, Run, Trigger
from positions_pipeline.store.database import utc_now


@dataclass(frozen=True)
class Job:
    """What all the days and stages of one run have in common."""

    pipeline: Pipeline
    run: Run
    options: Options
    load: Load
    log: Callable[[str], None]


def build(job: Job, stage: Stage, day: Day) -> Audited | Ended:
    """Only a source that is down is tried again, and each try is an attempt of its own."""
    if refused := _check_fetch_again(job, stage, day):
        return refused
    pipeline, settings = job.pipeline, day.settings
    schedule = f"{settings.calendar} T+{settings.run_at.trading_days} {settings.run_at.time:%H:%M}"
    inputs = Inputs(pipeline, stage, day, job.load, job.options, job.log)
    for tries in count():
        attempt = Attempt(pipeline.database, stage, day.date, job.run, schedule, is_retry=tries > 0)
        inputs.begin()
        if inputs.fetch:
            attempt.feeds = inputs.fetch.results
        try:
            _require_wanted(day, job.run)
            # Taken before anything is read, so that a change during the attempt shows afterwards.
            states = terms.of_references(stage, day)
            attempt.details["source_stamp"] = terms.digest(states)
            return judge(pipeline, attempt, day, STEPS[stage](day, inputs), inputs, states)
        except TryAgainError as again:
            stop(attempt, again.error)
            sleep(again.pause)
        except BaseException as error:
            ended = stop(attempt, error)
            if not isinstance(error, Exception):
                raise
            return ended
    raise AssertionError("unreachable")


def _require_wanted(day: Day, run: Run) -> None:
    if day.date > day.calendar.today(utc_now()):
        raise NotDeliveredError("This day has not come yet.")
    # Only a person who asks for this very day takes it up again.
    if (skip := day.decisions.given_up(day.date)) and run.trigger != Trigger.MANUAL:
        raise NotExpectedError(f"Given up by {skip.decided_by}: {skip.reason}")


def _check_fetch_again(job: Job, stage: Stage, day: Day) -> Ended | None:
    """Settings that have changed since a fetch may bring in rows that no check has seen.

    The fetch is then done again from the bytes that it had. If that is refused, so is this stage.
    """
    for fetch in set(UPSTREAM[stage]) & FETCHES.keys():
        version = versions.current_of(job.pipeline.database, fetch, day.date)
        if version and version.manifest.selection != terms.selection(fetch, day):
            job.log(f"The settings have changed since {fetch} {day}, so it is checked again.")
            options = Options(stored=True, digests=own_digests(version.manifest))
            built = build(replace(job, options=options), fetch, day)
            ended = publish(job.pipeline, built) if isinstance(built, Audited) else built
            if not ended.outcome.has_published and ended.outcome != Outcome.SUPERSEDED:
                return replace(ended, results=())
    return None
