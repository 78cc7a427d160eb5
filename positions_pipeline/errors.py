"""Exit codes, attempt outcomes and the expected errors. Any other exception is a bug."""

import datetime as dt
from collections.abc import Iterable
from enum import IntEnum, StrEnum


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    UNFINISHED = 3

    @classmethod
    def gravest(cls, codes: Iterable["Exit"]) -> "Exit":
        """Returns the lowest of these exit codes that is not OK, or OK if they all are."""
        return min({*codes} - {cls.OK}, default=cls.OK)


class Outcome(StrEnum):
    """How an attempt to build one stage for one trading day ended."""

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
    """The store or the run history holds something that cannot be used."""


class DamagedFileError(StoreError):
    """A stored file is gone, or is not what was written."""


class DeliveryError(PipelineError):
    """The data that a feed delivered is unreadable or invalid, and is refused."""

    outcome = Outcome.BLOCKED
    kind = FailureKind.DATA

    def __init__(self, message: str, check: str | None = None) -> None:
        super().__init__(message)
        self.check = check


class NotDeliveredError(PipelineError):
    """A feed's source has no data for the trading day."""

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
    """An earlier day is needed and is not published: `waits_for`, or else the previous close."""

    outcome = Outcome.WAITING
    kind = None

    def __init__(self, message: str, waits_for: dt.date | None = None) -> None:
        super().__init__(message)
        self.waits_for = waits_for


class NotPublishedError(PipelineError):
    """The requested data has not been published."""

    outcome = Outcome.UNREADY
    kind = None


class NotExpectedError(PipelineError):
    """There is nothing to build: the day was skipped, or is the first close and has no return."""

    outcome = Outcome.SKIPPED
    kind = None
