"""Runs one stage for one trading day: records the attempt, makes the table, and checks it."""

from collections.abc import Callable
from time import sleep

from positions_pipeline.errors import (
    FailureKind,
    NotDeliveredError,
    NotExpectedError,
    PipelineError,
)
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables
from positions_pipeline.model.wording import skip_in_words
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages import changes
from positions_pipeline.stages.auditing import Auditor
from positions_pipeline.stages.fetching import Asked, Sources, TryAgainError
from positions_pipeline.stages.inputs import Inputs
from positions_pipeline.stages.publishing import Audited, Ended
from positions_pipeline.store.attempts import Attempt, RunDetails, Trigger

Build = Callable[[Inputs], Tables]


def attempt(
    build: Build, pipeline: Pipeline, stage: Stage, day: Day, run: RunDetails, asked: Asked
) -> Audited | Ended:
    """Returns `Audited` if the table may be published, and otherwise `Ended`, with the reason.

    Only a source that is down causes a retry, and each retry is recorded as a separate attempt.
    """
    sources, is_retry = Sources(pipeline, day, asked), False
    while True:
        record = Attempt(pipeline.database, stage, day, run, is_retry)
        record.feeds, is_retry = sources.results, True
        try:
            _require_expected(stage, day, run)
            # Stamp the files before reading them, so that a change during the attempt is noticed.
            stamps = changes.Stamps(pipeline, [day.date]).at_build(stage, day)
            record.details["source_stamp"] = changes.references_stamp(stage, day)
            inputs = Inputs(pipeline, day, sources)
            # Built first: the checks compare with a day that is published in the meantime too.
            tables = build(inputs)
            return Auditor(pipeline, record, inputs, stamps).audit(tables)
        except TryAgainError as again:
            _stop(record, again.error)
            sleep(again.pause)
        except Exception as error:
            return _stop(record, error)
        except BaseException as error:
            _stop(record, error)
            raise


def _require_expected(stage: Stage, day: Day, run: RunDetails) -> None:
    if day.date > day.calendar.today(utc_now()):
        raise NotDeliveredError("This day has not come yet.")
    # A skipped day runs only when a person asks for that particular day.
    if (skip := day.decisions.skip_of(day.date)) and run.trigger != Trigger.MANUAL:
        raise NotExpectedError(skip_in_words(skip))
    if stage.declared.covers_a_period and not day.has_period:
        raise NotExpectedError("This is the first close: it opens the first period.")


def _stop(record: Attempt, error: BaseException) -> Ended:
    stopped = Ended.by(error, record)
    kind = error.kind if isinstance(error, PipelineError) else FailureKind.CODE
    record.details |= {"failure_kind": kind, "waits_for": getattr(error, "waits_for", None)}
    try:
        record.record(stopped.message, ending=stopped.outcome)
    finally:
        record.release()
    return stopped
