"""Works out which commands a person should run for a trading day that needs attention.

A person takes the steps in order, and stops when the day is finished. The first step is a rerun.
The later steps are decisions, which finish the day even if no vendor sends a new file.
"""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import accept_command, command, span_of
from positions_pipeline.monitor.causes import Cause, Trouble
from positions_pipeline.monitor.states import CAUSES_SHOWN, State, Status

_WHEN_TO_RERUN = {
    Trouble.FAILED: "When the fault is fixed",
    Trouble.REFUSED: "When a corrected file has come",
    Trouble.MISSING: "When the file has come",
    Trouble.NEW_SETTINGS: "If the new settings should apply",
    Trouble.LOCKED: "To see what the correction would change, without publishing it",
}
_NEED_NOTHING_NEW = {Trouble.LOST, Trouble.NOT_RUN, Trouble.CHANGED, Trouble.NEW_SETTINGS}
Dated = Sequence[tuple[dt.date, Cause]]


@dataclass(frozen=True)
class Step:
    label: str
    commands: Sequence[str]
    is_a_decision: bool = False
    """True if the step accepts or skips something, and so is not the first thing to try."""

    def __str__(self) -> str:
        if len(self.commands) == 1:
            return f"{self.label}: {self.commands[0]}"
        return "\n  ".join([f"{self.label}:", *self.commands])


def next_steps(days: Sequence[Status]) -> list[Step]:
    """Returns the steps that would finish a trading day, or consecutive days with one cause."""
    first, look = days[0], [command("status", *span_of(days[0].date, days[-1].date))]
    causes = [
        (cause.lies_on or status.date, cause)
        for status in days
        for cause in status.causes[:CAUSES_SHOWN]
        if cause.kind not in (Trouble.RUNNING, Trouble.UNRECONCILED)
    ]
    if not causes:
        is_running = first.state == State.RUNNING
        label = "To see whether it has ended" if is_running else "When the official figures come"
        return [Step(label, look)] if first.causes else []

    rerun = command("rerun", first.date)
    steps = [Step(_when_to_rerun([cause for _, cause in causes]), [rerun])]
    refused = {(cause.stage, date): None for date, cause in causes[::-1] if cause.has_rows}
    if shows := [
        command("show", *each, "--quarantined") for each in refused if each[1] <= first.date
    ]:
        steps.append(Step("To see the refused rows", shows[::-1]))
    if all(cause.is_accepted or cause.kind in _NEED_NOTHING_NEW for _, cause in causes):
        return steps[:1]
    return [*steps, *_decisions(days, causes, rerun)]


def with_steps(message: str, steps: Sequence[Step]) -> str:
    """Appends the next steps to a message: one step on the same line, several on a line each."""
    return (" " if len(steps) == 1 else "\n").join([message, *map(str, steps)]).strip()


def _when_to_rerun(causes: Sequence[Cause]) -> str:
    waiting = [cause for cause in causes if not cause.is_accepted]
    if not waiting:
        return "The findings have been accepted. Run"
    if waiting[0].kind == Trouble.WAITING and not waiting[0].lies_on:
        return "When what it waits for has come"
    return _WHEN_TO_RERUN.get(waiting[0].kind, "Run")


def _decisions(days: Sequence[Status], causes: Dated, rerun: str) -> Iterator[Step]:
    first = days[0]
    if dismissals := [command("dismiss", each.date) for each in days if each.can_be_dismissed]:
        # An outdated day's earlier stages hold the resend, and must be built again without it.
        rebuild = [] if first.state.is_finished else [rerun]
        yield Step("To keep the published version", [*dismissals, *rebuild], is_a_decision=True)
    unlock = [command("unlock", first.date)] if first.observed.day.is_locked else []
    accepts = {
        accept_command(date, *each): None for date, cause in causes for each in cause.acceptable
    }
    if accepts:
        label = "To publish the new data instead" if dismissals else "If the data is right"
        yield Step(label, [*unlock, *accepts, rerun], is_a_decision=True)
    elif any(cause.kind == Trouble.LOCKED for _, cause in causes):
        yield Step("To restate the day", [*unlock, rerun], is_a_decision=True)
    if not first.state.is_finished:
        yield from _skips(days, causes, rerun)


def _skips(days: Sequence[Status], causes: Dated, rerun: str) -> Iterator[Step]:
    first, last = days[0], days[-1].date
    if first.state == State.PARTIAL:
        dates = [date for date, _ in causes]
        skip = command("skip", *span_of(min(dates), max(dates)), "--held-back")
        yield Step("To go on without these portfolios", [skip, rerun], is_a_decision=True)
        return
    opening = first.observed.day.opening
    if all(cause.lies_on for _, cause in causes) and not first.observed.is_published(opening):
        skip = command("skip", opening)
        yield Step(f"To go on without {opening}", [skip, rerun], is_a_decision=True)
        return
    if not first.observed.is_published(first.date, Stage.ATTRIBUTION_INPUT):
        label = "To go on without " + ("this day" if first.date == last else "these days")
        skip = command("skip", *span_of(first.date, last))
        yield Step(label, [skip, rerun], is_a_decision=True)
