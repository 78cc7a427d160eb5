"""How work can end, and the errors that say so. Any other exception is a bug."""

import datetime as dt
from enum import IntEnum, StrEnum


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    UNFINISHED = 3


class Outcome(StrEnum):
    """How one attempt at one stage and day ended."""

    PUBLISHED = "published"
    PARTIAL = "partial"
    BLOCKED = "blocked"
    MISSING = "missing"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    WAITING = "waiting"
    UNREADY = "unready"
    SKIPPED = "skipped"
    SUPERSEDED = "superseded"

    @property
    def exit(self) -> Exit:
        if self in (Outcome.PUBLISHED, Outcome.SKIPPED, Outcome.SUPERSEDED):
            return Exit.OK
        return Exit.FAILED if self in (Outcome.FAILED, Outcome.INTERRUPTED) else Exit.UNFINISHED

    @property
    def has_published(self) -> bool:
        return self in (Outcome.PUBLISHED, Outcome.PARTIAL)


class FailureKind(StrEnum):
    CODE = "code"
    DATA = "data"
    SOURCE = "source"


class PipelineError(Exception):
    """An expected fault, whose message is complete without a traceback."""

    outcome = Outcome.FAILED
    kind: FailureKind | None = FailureKind.CODE
    check: str | None = None

    @property
    def exit(self) -> Exit:
        return self.outcome.exit


class UsageError(PipelineError):
    """The command or the configuration is wrong."""

    @property
    def exit(self) -> Exit:
        return Exit.USAGE


class StoreError(PipelineError):
    """The store or the history holds something that cannot be used."""


class DamagedFileError(StoreError):
    """A stored file is gone, or is not what was written."""


class DeliveryError(PipelineError):
    """What was delivered is refused."""

    outcome = Outcome.BLOCKED
    kind = FailureKind.DATA

    def __init__(self, message: str, check: str | None = None) -> None:
        super().__init__(message)
        self.check = check


class NotDeliveredError(PipelineError):
    """The source has nothing for the day."""

    outcome = Outcome.MISSING
    kind = FailureKind.SOURCE


class SourceDownError(NotDeliveredError):
    """The source did not answer properly. This is the only fault that is retried."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class SourceRefusedError(PipelineError):
    """The source turned our request down: a credential, an address or a query is wrong."""

    kind = FailureKind.SOURCE


class WaitingError(PipelineError):
    """An earlier day is needed and is not published."""

    outcome = Outcome.WAITING
    kind = None

    def __init__(self, message: str, waits_for: dt.date | None = None) -> None:
        super().__init__(message)
        self.waits_for = waits_for
        """The day at fault, if the wait is for more than the opening to be published."""


class NotPublishedError(PipelineError):
    """What was asked for has not been published."""

    outcome = Outcome.UNREADY
    kind = None


class NotExpectedError(PipelineError):
    """There is nothing to build: the day was given up, or it opens a closing feed."""

    outcome = Outcome.SKIPPED
    kind = None
