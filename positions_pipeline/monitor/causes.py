"""Why a trading day needs attention, as data. `next_steps` turns these causes into commands."""

import datetime as dt
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from positions_pipeline.errors import Outcome
from positions_pipeline.model.findings import LOCKED, Withheld
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import FINDINGS_SHOWN, code_of, listed
from positions_pipeline.monitor.observed import Observed, Staleness, Tried


class Trouble(Enum):
    FAILED = auto()
    REFUSED = auto()
    MISSING = auto()
    LOST = auto()
    NOT_RUN = auto()
    NEW_SETTINGS = auto()
    CHANGED = auto()
    WAITING = auto()
    LOCKED = auto()
    """A correction has come for a locked day."""
    RUNNING = auto()
    UNRECONCILED = auto()


_TROUBLE_OF = {
    Outcome.BLOCKED: Trouble.REFUSED,
    Outcome.PARTIAL: Trouble.REFUSED,
    Outcome.MISSING: Trouble.MISSING,
    Outcome.WAITING: Trouble.WAITING,
}


@dataclass(frozen=True)
class Cause:
    kind: Trouble
    text: str
    stage: Stage | None = None
    check: str | None = None
    portfolios: tuple[str, ...] = ()
    """The portfolios that the cause holds back. Empty if it affects the whole day."""
    origin: str | None = None
    """The name of the feed at fault, or the kind of input that has changed, such as "settings"."""
    lies_on: dt.date | None = None
    """The earlier trading day that is at fault, if this day itself is not."""
    acceptable: Sequence[tuple[str, str | None]] = ()
    """The checks whose findings a person could accept, each with its `positions accept --code`."""
    is_accepted: bool = False
    """True if a person has accepted the findings, and the day has not been rerun since."""
    has_rows: bool = False
    """True if the refused rows are in quarantine."""

    def __str__(self) -> str:
        return f"{listed(self.portfolios)}: {self.text}" if self.portfolios else self.text

    @property
    def identity(self) -> Hashable:
        """A key that is equal for the same cause on different trading days."""
        return self.kind, self.stage, self.check, self.portfolios, self.origin


def of_attempt(observed: Observed, tried: Tried) -> Cause:
    day, keys = observed.day, dict[str, list[str]]()
    kind = _TROUBLE_OF.get(tried.outcome or Outcome.FAILED, Trouble.FAILED)
    # If any finding cannot be accepted, accepting the others would not publish the day.
    for row in tried.blocking if all(row.key for row in tried.blocking) else ():
        keys.setdefault(row.check_name, []).append(row.key)
    unaccepted = {check: own for check, own in keys.items() if not _covered(observed, check, own)}
    lies_on, text = tried.waits_for, str(tried.message)
    if kind == Trouble.WAITING and not (tried.waits_for or tried.check):
        lies_on = day.opening
        if observed.is_published(day.opening):
            text = f"The close of {day.opening}, which the day was waiting for, is published now."
    return Cause(
        Trouble.LOCKED if tried.check == LOCKED else kind,
        text,
        tried.stage,
        tried.check,
        lies_on=lies_on if lies_on and lies_on < day.date else None,
        acceptable=[(check, code_of(own[:FINDINGS_SHOWN])) for check, own in unaccepted.items()],
        is_accepted=bool(keys) and not unaccepted,
        has_rows=kind == Trouble.REFUSED
        and any(row.key or row.portfolio_id or row.benchmark_id for row in tried.blocking),
    )


def of_held_back(observed: Observed, withheld: Sequence[Withheld]) -> list[Cause]:
    """Groups held-back portfolios by the reason for holding them back, as one cause per reason."""
    sharing: dict[str, list[Withheld]] = {}
    for entry in withheld:
        sharing.setdefault(entry.message, []).append(entry)
    causes = []
    for first, *others in sharing.values():
        is_accepted = _is_accepted(observed, first)
        can_be_accepted = first.can_be_accepted and not is_accepted
        causes.append(
            Cause(
                _TROUBLE_OF.get(first.outcome, Trouble.FAILED),
                first.message,
                first.stage,
                first.check,
                tuple(entry.entity for entry in (first, *others)),
                first.feed,
                first.day,
                [(str(first.check), first.code)] if can_be_accepted else [],
                is_accepted,
                has_rows=first.outcome == Outcome.BLOCKED and first.check is not None,
            )
        )
    return causes


def of_change(observed: Observed, stage: Stage, why: Staleness) -> Cause:
    if observed.day.is_locked:
        said = f"{why.reason} The day is locked, so it stays as it is."
        return Cause(Trouble.LOCKED, said, stage, LOCKED, origin=why.aspect)
    kind = Trouble.NEW_SETTINGS if why.needs_a_person else Trouble.CHANGED
    return Cause(kind, why.reason, stage, why.check, origin=why.aspect, lies_on=why.lies_on)


def _is_accepted(observed: Observed, entry: Withheld) -> bool:
    day, tried = observed.day, observed.attempts.get(entry.stage)
    accepts = day.decisions.accepts(entry.day or day.date, str(entry.check))
    if not accepts:
        return False
    keys = [
        row.key
        for row in (tried.blocking if tried else ())
        if row.check_name == entry.check and row.portfolio_id in (None, entry.entity)
    ]
    is_by_code = any(code_of(each.covers) == entry.code for each in accepts)
    return is_by_code or (bool(keys) and _covered(observed, str(entry.check), keys))


def _covered(observed: Observed, check: str, keys: Sequence[str]) -> bool:
    accepts = observed.day.decisions.accepts(observed.day.date, check)
    return set(keys) <= {key for each in accepts for key in each.covers or ()}
