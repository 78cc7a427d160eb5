"""Where an attempt stands after its audit, and how it ends."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass

from positions_pipeline.errors import FailureKind, Outcome, PipelineError, WaitingError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import CheckResult, Finding, Profile
from positions_pipeline.model.tables import Tables
from positions_pipeline.redaction import redact
from positions_pipeline.store.attempts import Attempt
from positions_pipeline.store.manifests import Manifest


@dataclass
class Audited:
    """A table that may be published. Its attempt stays open until it is."""

    attempt: Attempt
    day: Day
    tables: Tables
    manifest: Manifest
    """Still without its files' checksums."""
    profile: Profile
    results: Sequence[CheckResult]
    faults: Sequence[Finding]
    message: str | None
    ended: "Ended | None" = None
    """What came of publishing it."""


@dataclass(frozen=True)
class Ended:
    outcome: Outcome
    message: str | None
    results: Sequence[CheckResult] = ()
    manifest: Manifest | None = None
    """Of the version that is now published, if this attempt published."""
    traceback: str = ""


def stop(attempt: Attempt, error: BaseException) -> Ended:
    ended = explain(attempt, error)
    attempt.details["failure_kind"] = (
        error.kind if isinstance(error, PipelineError) else FailureKind.CODE
    )
    if isinstance(error, WaitingError):
        attempt.details["waits_for"] = error.waits_for
    attempt.end(ended.outcome, str(ended.message))
    return ended


def explain(attempt: Attempt, error: BaseException) -> Ended:
    heading = f"{attempt.stage} {attempt.day}"
    if isinstance(error, PipelineError):
        return Ended(error.outcome, redact(f"{heading}: {error}"))
    outcome = Outcome.FAILED if isinstance(error, Exception) else Outcome.INTERRUPTED
    said = f"code or infrastructure failed, not the data. {type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error))
    return Ended(outcome, redact(f"{heading}: {said}"), traceback=redact(trace))
