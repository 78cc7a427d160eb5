"""Works out a trading day's state, as a pure function of its record and the clock."""

import datetime as dt
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from positions_pipeline.errors import Exit, Outcome
from positions_pipeline.model.findings import LOCKED, RECONCILES, Severity, Withheld
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import listed, skip_in_words
from positions_pipeline.monitor.states.observed import Cause, Observed, Trouble
from positions_pipeline.monitor.states.refusals import of_attempt, of_held_back, of_resends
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


STATE_OF = {
    Trouble.REFUSED: State.BLOCKED,
    Trouble.FAILED: State.FAILED,
    Trouble.MISSING: State.MISSING,
    Trouble.WAITING: State.WAITING,
}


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
    warnings: Sequence[Cause] = ()

    @property
    def date(self) -> dt.date:
        return self.observed.day.date

    @property
    def fault(self) -> Cause | None:
        """The first cause that a rerun or a decision could fix. A late official return is none."""
        return next((cause for cause in self.causes if cause.kind != Trouble.WARNING), None)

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
        if self.state == State.OVERDUE:
            return self.date >= self.observed.day.settings.monitor.watch_from
        return self.is_due if self.state == State.RUNNING else bool(self.causes)

    @property
    def only_waits(self) -> bool:
        """True if earlier trading days are all that is wrong with this one."""
        return bool(self.causes) and all(cause.lies_on for cause in self.causes)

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
        is_current = self.state.is_finished or self.state == State.PARTIAL
        return is_current and any(c.attempt_id and c.kind != Trouble.WARNING for c in self.causes)

    def is_left_outdated(self, built: Container[str]) -> bool:
        """True if a run that has just built these stages is to fail because the day is outdated.

        If this day's own table has changed under a stage that the run built, then another run has
        begun to replace the day, and that run answers for it.
        """
        stale = self.observed.stale
        overtaken = stale and all(c.stage in built and not (c.origin or c.lies_on) for c in stale)
        return self.state == State.OUTDATED and not overtaken


def status_of(observed: Observed, now: dt.datetime) -> Status:
    day = observed.day
    is_due = day.calendar.is_due(day.date, now)
    if skip := day.decisions.skip_of(day.date):
        return Status(observed, State.SKIPPED, note=skip_in_words(skip), is_due=is_due)
    failures = [of_attempt(observed, tried) for tried in observed.failures]
    running = [Stage(tried.task) for tried in observed.ended(None)]
    if running and (observed.stale or observed.unbuilt):
        cause = Cause(Trouble.RUNNING, f"{running[0]} is still running.", running[0])
        return Status(observed, State.RUNNING, [cause, *failures], is_due=is_due)
    if observed.lost_file and not running:
        said = f"{observed.lost_file} is gone or damaged."
        cause = Cause(Trouble.LOST, said, Stage.ATTRIBUTION_INPUT)
        return Status(observed, State.FAILED, [cause], is_due=is_due)

    waits = [of_attempt(observed, tried) for tried in observed.ended(Outcome.WAITING)]
    warnings = _warnings(observed)
    if observed.unbuilt:
        stopped = failures or [cause for cause in waits if cause.stage in observed.unbuilt]
        state, causes = _of_unbuilt(observed, stopped, is_due)
        note = "" if causes else f"Due {day.calendar.due_in_words(day.date)}."
        return Status(observed, state, causes, note, is_due, warnings=warnings)
    if observed.stale:
        state, causes = State.OUTDATED, [*(failures or waits), observed.stale[0]]
    else:
        state, causes = _of_current(observed, failures)
    causes += [warning for warning in warnings if warning.check == RECONCILES]
    status = Status(observed, state, causes, "", is_due, observed.withheld, warnings)
    return replace(status, note=_note(status))


def _of_unbuilt(observed: Observed, stopped: list[Cause], due: bool) -> tuple[State, list[Cause]]:
    day, stage = observed.day, observed.unbuilt[0]
    if stopped:
        # An earlier stage may have held back some portfolios, for a cause of their own.
        built = [v for each, v in observed.versions.items() if each != Stage.FETCH_CONSTITUENTS]
        earlier = {e.entity: e for version in reversed(built) for e in version.manifest.withheld}
        state = STATE_OF.get(stopped[0].kind, State.BLOCKED)
        return state, stopped + of_held_back(observed, [*earlier.values()])
    if observed.was_withdrawn and stage == Stage.ATTRIBUTION_INPUT:
        said = "Its period was withdrawn, because a skipped day within it has been published."
        return State.OUTDATED, [Cause(Trouble.CHANGED, said, stage, lies_on=day.opening)]
    if due:
        said = f"Due {day.calendar.due_in_words(day.date)}; {stage} never ran."
        return State.OVERDUE, [Cause(Trouble.NOT_RUN, said, stage)]
    return State.PENDING, []


def _of_current(observed: Observed, failures: list[Cause]) -> tuple[State, list[Cause]]:
    # A rerun that was refused, wholly or in part, leaves the earlier rows published.
    causes = failures + of_resends(observed)
    for change in () if causes else observed.changes[:1]:
        said = f"{change.message} The day is locked, so it stays as it is."
        causes = [Cause(Trouble.LOCKED, said, change.stage, LOCKED, origin=change.origin)]
    if observed.withheld:
        return State.PARTIAL, of_held_back(observed, observed.withheld) + causes
    is_published = Stage.ATTRIBUTION_INPUT in observed.versions
    return State.PUBLISHED if is_published else State.SKIPPED, causes


def _note(status: Status) -> str:
    observed, skipped = status.observed, status.skipped_portfolios
    if status.state == State.PARTIAL:
        return f"Published without {listed(entry.entity for entry in observed.withheld)}."
    if status.state != State.PUBLISHED:
        return FIRST_CLOSE if status.state == State.SKIPPED else ""
    has_a_break = any(row.accepted and row.check_name == RECONCILES for row in observed.checks)
    notes = [
        skipped and f"Published without {listed(skipped)}, because of a skip.",
        observed.versions[Stage.ATTRIBUTION_INPUT].manifest.notice,
        has_a_break and "A gap to the official return was accepted.",
    ]
    return " ".join(map(str, filter(None, notes)))


def _warnings(observed: Observed) -> list[Cause]:
    """Returns the day's warnings, using the latest result of any check that was evaluated again."""
    warning = partial(Cause, Trouble.WARNING)
    since = [(stage, c) for stage, each in observed.versions.items() for c in each.changes.values()]
    replaced = {change.check for _, change in since}
    found = []
    for row in observed.checks:
        if row.severity == Severity.WARN and not row.accepted and row.check_name not in replaced:
            cause = warning(row.message, Stage(row.task), row.check_name)
            found.append(replace(cause, attempt_id=row.attempt_id, next_step=row.next_step))
    late = ((stage, each) for stage, each in since if each.message and not each.outdates)
    return found + [warning(str(each.message), stage, each.check) for stage, each in late]
