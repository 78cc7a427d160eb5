"""Works out a trading day's state, for `positions status`, the board, the alerts and the logs."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from positions_pipeline.errors import Exit, Outcome
from positions_pipeline.model.findings import RECONCILES, Withheld
from positions_pipeline.model.stages import FETCHES, Stage, entity_column
from positions_pipeline.model.wording import listed, skip_in_words
from positions_pipeline.monitor.causes import Cause, Trouble, of_attempt, of_change, of_held_back
from positions_pipeline.monitor.observed import Caution, Observed
from positions_pipeline.settings.kinds import Kind

CAUSES_SHOWN = 10
FIRST_CLOSE = "The first close: it opens the first period."


class State(StrEnum):
    """The state of a trading day, listed from the most serious to the least."""

    FAILED = "failed"
    BLOCKED = "blocked"
    MISSING = "missing"
    OVERDUE = "overdue"
    PARTIAL = "partial"
    OUTDATED = "outdated"
    WAITING = "waiting"
    RUNNING = "running"
    PENDING = "pending"
    SKIPPED = "skipped"
    PUBLISHED = "published"
    WITHHELD = "withheld"
    """The state of one held-back portfolio, on a day that is partial."""

    @property
    def is_finished(self) -> bool:
        return self in (State.PUBLISHED, State.SKIPPED)

    @property
    def exit(self) -> Exit:
        if self.is_finished:
            return Exit.OK
        return Exit.FAILED if self == State.FAILED else Exit.UNFINISHED


STATE_AFTER = {
    Outcome.FAILED: State.FAILED,
    Outcome.INTERRUPTED: State.FAILED,
    Outcome.BLOCKED: State.BLOCKED,
    Outcome.MISSING: State.MISSING,
    Outcome.WAITING: State.WAITING,
    None: State.RUNNING,
}
"""The state of an unpublished stage, by the outcome of its latest attempt."""


@dataclass(frozen=True)
class Status:
    observed: Observed
    state: State
    causes: Sequence[Cause] = ()
    """Every reason why the day needs attention, starting with the reason to act on first."""
    note: str = ""
    """A remark that is shown even if the day needs no attention, such as when the day is due."""
    is_due: bool = False
    withheld: Sequence[Withheld] = ()
    warnings: Sequence[Caution] = ()

    @property
    def date(self) -> dt.date:
        return self.observed.day.date

    @property
    def fault(self) -> Cause | None:
        """The first reason why this day is unfinished that a rerun or a person's decision could
        fix.

        A late official return is not such a reason.
        """
        return next((cause for cause in self.causes if cause.kind != Trouble.UNRECONCILED), None)

    @property
    def stage(self) -> Stage | None:
        return self.fault.stage if self.fault else None

    @property
    def check(self) -> str | None:
        return self.fault.check if self.fault else None

    @property
    def message(self) -> str:
        more = len(self.causes) - CAUSES_SHOWN
        lines = [self.note, *map(str, self.causes[:CAUSES_SHOWN])]
        return "\n".join([*filter(None, lines), *[f"And {more:,} more causes."] * (more > 0)])

    @property
    def needs_attention(self) -> bool:
        day = self.observed.day
        if self.state == State.OVERDUE:
            return day.date >= day.settings.monitor.watch_from
        return self.is_due if self.state == State.RUNNING else bool(self.causes)

    @property
    def skipped_portfolios(self) -> list[str]:
        """The portfolios missing because they were skipped on this day or at the previous close."""
        day = self.observed.day
        needs_the_close = day.opening and day.settings.is_closing(Kind.POSITIONS)
        earlier = day.on(day.last_close).skipped_portfolios if needs_the_close else set()
        return sorted(day.skipped_portfolios.union(filter(day.benchmark_of, earlier)))

    @property
    def can_be_dismissed(self) -> bool:
        """True if a resend was not published, and the day can stay as it was published before."""
        if self.state == State.OUTDATED:
            return bool(self.observed.failures and self.observed.resends)
        return self.state.is_finished and self.stage is not None

    @property
    def has_an_accepted_break(self) -> bool:
        return RECONCILES in self.observed.accepted_checks


def status_of(observed: Observed, now: dt.datetime) -> Status:
    day = observed.day
    is_due = day.calendar.is_due(day.date, now)
    if skip := day.decisions.skip_of(day.date):
        return Status(observed, State.SKIPPED, note=skip_in_words(skip), is_due=is_due)
    running = [stage for stage, tried in observed.attempts.items() if tried.outcome is None]
    if running and (observed.stale or observed.unbuilt):
        cause = Cause(Trouble.RUNNING, f"{running[0]} is still running.", running[0])
        return Status(observed, State.RUNNING, [cause, *_failures(observed)], is_due=is_due)
    if observed.lost_file and not running:
        said = f"{observed.lost_file} is gone or damaged."
        cause = Cause(Trouble.LOST, said, Stage.ATTRIBUTION_INPUT)
        return Status(observed, State.FAILED, [cause], is_due=is_due)
    if observed.unbuilt:
        state, causes = _of_unbuilt(observed, is_due)
        note = "" if causes else f"Due {day.calendar.due_in_words(day.date)}."
        return Status(observed, state, causes, note, is_due)

    state, causes = _of_outdated(observed) if observed.stale else _of_current(observed)
    warnings = _warnings(observed)
    causes += [
        Cause(Trouble.UNRECONCILED, each.message, check=RECONCILES)
        for each in warnings
        if each.check == RECONCILES
    ]
    note = _note(Status(observed, state))
    return Status(observed, state, causes, note, is_due, observed.withheld, warnings)


def _of_unbuilt(observed: Observed, is_due: bool) -> tuple[State, list[Cause]]:
    day, stage = observed.day, observed.unbuilt[0]
    stopped = observed.failures or [
        tried
        for tried in observed.attempts.values()
        if tried.stage in observed.unbuilt and tried.outcome == Outcome.WAITING
    ]
    if stopped:
        # An earlier stage may have held back some portfolios, for a cause of their own.
        earlier = {
            entry.entity: entry
            for each, version in reversed(list(observed.versions.items()))
            if entity_column(each) == "portfolio_id"
            for entry in version.manifest.withheld
        }
        causes = [of_attempt(observed, tried) for tried in stopped]
        return STATE_AFTER[stopped[0].outcome], causes + of_held_back(observed, [*earlier.values()])
    if observed.was_withdrawn and stage not in FETCHES and stage.declared.covers_a_period:
        said = "Its period was withdrawn, because a skipped day within it has been published."
        return State.OUTDATED, [Cause(Trouble.CHANGED, said, stage, lies_on=day.opening)]
    if is_due:
        said = f"Due {day.calendar.due_in_words(day.date)}; {stage} never ran."
        return State.OVERDUE, [Cause(Trouble.NOT_RUN, said, stage)]
    return State.PENDING, []


def _of_outdated(observed: Observed) -> tuple[State, list[Cause]]:
    """Returns an outdated day's state and causes: any rerun that failed, then what has changed."""
    stage, (why, *_) = next(iter(observed.stale.items()))
    waiting = [tried for tried in observed.attempts.values() if tried.outcome == Outcome.WAITING]
    reruns = [of_attempt(observed, tried) for tried in observed.failures or waiting]
    return State.OUTDATED, [*reruns, of_change(observed, stage, why)]


def _of_current(observed: Observed) -> tuple[State, list[Cause]]:
    if withheld := observed.withheld:
        return State.PARTIAL, of_held_back(observed, withheld) + _failures(observed)
    state = State.PUBLISHED if Stage.ATTRIBUTION_INPUT in observed.versions else State.SKIPPED
    # A rerun that was refused, wholly or in part, leaves the earlier rows published.
    in_part = [
        tried
        for tried in observed.attempts.values()
        if tried.outcome == Outcome.PARTIAL and not observed.is_dismissed(tried)
    ]
    if reruns := observed.failures or in_part[:1]:
        return state, [of_attempt(observed, tried) for tried in reruns]
    changes = [of_change(observed, stage, why) for stage, (why, *_) in observed.changes.items()]
    return state, changes[:1]


def _failures(observed: Observed) -> list[Cause]:
    return [of_attempt(observed, tried) for tried in observed.failures]


def _note(status: Status) -> str:
    observed = status.observed
    if status.state == State.PARTIAL:
        return f"Published without {listed(entry.entity for entry in observed.withheld)}."
    if status.state != State.PUBLISHED:
        return FIRST_CLOSE if status.state == State.SKIPPED else ""
    skipped = status.skipped_portfolios
    notes = [
        skipped and f"Published without {listed(skipped)}, because of a skip.",
        observed.versions[Stage.ATTRIBUTION_INPUT].manifest.notice,
        status.has_an_accepted_break and "A gap to the official return was accepted.",
    ]
    return " ".join(map(str, filter(None, notes)))


def _warnings(observed: Observed) -> list[Caution]:
    """Returns the day's warnings, using the latest result of any check that was evaluated again."""
    changes = [
        (stage, change)
        for stage, version in observed.versions.items()
        for change in version.changes.values()
    ]
    replaced = {change.check for _, change in changes}
    later = [
        Caution(stage, c.check, c.message) for stage, c in changes if c.message and not c.outdates
    ]
    return [*(warning for warning in observed.warnings if warning.check not in replaced), *later]
