"""Records an attempt, computes the stage, and audits the result. Nothing is published here."""

import datetime as dt
import random
import traceback
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from time import sleep

import pandas as pd

from positions_pipeline.core.checks import audit
from positions_pipeline.core.checks.audit import Candidate
from positions_pipeline.core.results import IF_REAL, CheckResult, Profile, Severity
from positions_pipeline.core.tables import Tables, from_arrow
from positions_pipeline.errors import (
    FailureKind,
    NotDeliveredError,
    NotExpectedError,
    Outcome,
    PipelineError,
    SourceDownError,
)
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import DATASETS, Stage, feeds_of
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.runner.inputs import Inputs
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.store import versions
from positions_pipeline.store.attempts import Attempt, Run, Trigger
from positions_pipeline.store.database import utc_now
from positions_pipeline.store.encoding import Encoding
from positions_pipeline.store.lineage import Lineage

Compute = Callable[[Day, Inputs], Tables]


@dataclass
class Audited:
    """A table that has passed its checks. Its attempt stays open until it is published."""

    attempt: Attempt
    day: Day
    lineage: Lineage
    results: Sequence[CheckResult]
    profile: Profile
    payload: tuple[Tables, Encoding] | None

    def hand_over(self) -> tuple[Tables, Encoding]:
        """Once only, since Dagster may hold this object, and their memory, until the run ends."""
        payload, self.payload = self.payload, None
        assert payload
        return payload


@dataclass(frozen=True)
class Stopped:
    """An attempt that has ended without a table to publish."""

    outcome: Outcome
    message: str
    results: Sequence[CheckResult] = ()
    traceback: str = ""


def build(
    pipeline: Pipeline, stage: Stage, day: Day, compute: Compute, inputs: Inputs, run: Run
) -> Audited | Stopped:
    """Only a source that is down is tried again, and each try is an attempt of its own."""
    run_at, feed = day.settings.run_at, inputs.feed
    schedule = f"{day.settings.calendar} T+{run_at.trading_days} {run_at.time:%H:%M}"
    for tries in count():
        attempt = Attempt(pipeline.database, stage, day.date, run, schedule, is_retry=tries > 0)
        inputs.begin(attempt)
        try:
            _require_wanted(day, run)
            return _audit(pipeline, attempt, day, compute(day, inputs), inputs)
        except BaseException as error:
            stopped = stop(attempt, error)
            if not isinstance(error, Exception):
                raise
            if not (isinstance(error, SourceDownError) and feed and tries < feed.retries):
                return stopped
            sleep(_pause(feed, tries, error.retry_after))
    raise AssertionError("unreachable")


def stop(attempt: Attempt, error: BaseException) -> Stopped:
    stopped = explain(attempt, error)
    kind = error.kind if isinstance(error, PipelineError) else FailureKind.CODE
    check = error.check if isinstance(error, PipelineError) else None
    attempt.end(stopped.outcome, stopped.message, kind, check, stopped.results)
    return stopped


def explain(attempt: Attempt, error: BaseException) -> Stopped:
    heading = f"{attempt.stage} {attempt.day}"
    if isinstance(error, PipelineError):
        said, feed = redact(str(error)), " and ".join(feeds_of(attempt.stage))
        failed = error.check and CheckResult(error.check, False, Severity.BLOCK, said, feed)
        return Stopped(error.outcome, f"{heading}: {said}", [failed] if failed else [])
    outcome = Outcome.FAILED if isinstance(error, Exception) else Outcome.INTERRUPTED
    said = f"code or infrastructure failed, not the data. {type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error))
    return Stopped(outcome, redact(f"{heading}: {said}"), traceback=redact(trace))


def _require_wanted(day: Day, run: Run) -> None:
    if day.date > day.calendar.today(utc_now()):
        raise NotDeliveredError("This day has not come yet.")
    # Only a person who asks for this very day takes it up again.
    if (skip := day.decisions.given_up(day.date)) and run.trigger != Trigger.MANUAL:
        raise NotExpectedError(f"Given up by {skip.decided_by}: {skip.reason}")


def _pause(feed: Feed, tries: int, asked_for: float | None) -> float:
    backoff = feed.backoff_seconds * 2**tries * random.uniform(1, 1.5)
    return float(min(max(backoff, asked_for or 0), feed.max_wait_seconds))


def _audit(
    pipeline: Pipeline, attempt: Attempt, day: Day, tables: Tables, inputs: Inputs
) -> Audited | Stopped:
    stage, encoding = attempt.stage, Encoding(attempt.stage, tables)
    feed, content_hash = DATASETS[stage].feed, tables.content_hash()
    lineage = Lineage(
        stage=stage,
        day=day.date,
        version=f"{attempt.started_at:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}",
        run_id=attempt.run.run_id,
        content_hash=content_hash,
        inputs=inputs.tables,
        origins={f"{feed} {day}": content_hash} if feed else inputs.origins,
        deliveries=inputs.deliveries,
        sides=list(tables.sides),
    )
    attempt.details |= {"rows_read": inputs.rows_read, "origins": lineage.origins}
    past = versions.profiles(pipeline.database, stage, day.date)
    prices = _prices(pipeline, stage, past[0].day) if feed and past else None
    results, profile = audit(Candidate(stage, day, tables, lineage.origins, past, prices))
    refusals = [result for result in results if result.blocks]
    if not refusals:
        return Audited(attempt, day, lineage, results, profile, (tables, encoding))

    pipeline.store.quarantine(encoding, lineage)
    message = _refusal(pipeline, lineage, inputs, refusals)
    attempt.end(Outcome.BLOCKED, message, FailureKind.DATA, refusals[0].check_name, results)
    return Stopped(Outcome.BLOCKED, redact(message), results)


def _prices(pipeline: Pipeline, stage: Stage, date: dt.date) -> pd.DataFrame | None:
    lineage = pipeline.store.lineage(stage, date)
    return lineage and from_arrow(pipeline.store.read_side(lineage, "prices", keep_encoded=True))


def _refusal(
    pipeline: Pipeline, lineage: Lineage, inputs: Inputs, refusals: list[CheckResult]
) -> str:
    stage, day = lineage.stage, lineage.day
    # Whatever else fails on an empty table fails because it is empty.
    refusals = refusals[:1] if refusals[0].check_name == "not_empty" else refusals
    first, *others = refusals
    lines = [f"{stage} {day}: refused by {first.check_name}. {first.message}"]
    lines += [f"Also by {result.check_name}. {result.message}" for result in others]
    was_published = (day, stage) in versions.current(pipeline.database, [day])
    lines.append(
        "The published version is unchanged." if was_published else "Nothing was published."
    )
    files = ", ".join(inputs.files[:3]) + (", ..." if len(inputs.files) > 3 else "")
    lines.append(f"  feed:    {first.feed}" + (f", from {files}" if files else ""))
    lines.append(f"  look:    positions show {stage} {day} --quarantined")
    if advice := first.next_step.partition(IF_REAL)[0].strip():
        lines.append(f"  next:    {advice}")
    commands = (result.next_step.partition(IF_REAL)[2].strip() for result in refusals)
    lines += [f"  if real: {command}" for command in commands if command]
    return "\n".join(lines)
