"""Groups the trading days that share a cause, and works out the commands that would finish them.

A person takes the steps in order, and stops when the days are finished. The first step is a rerun.
The later steps are decisions, which finish the days even if no vendor sends a new file.
"""

import datetime as dt
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.model.wording import accept_command, command, listed, span_of
from positions_pipeline.monitor.states.observed import Cause, Trouble
from positions_pipeline.monitor.states.status import CAUSES_SHOWN, State, Status
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.settings.sections import EVERY_OTHER

_WHEN_TO_RERUN = {
    Trouble.FAILED: "When the fault is fixed",
    Trouble.REFUSED: "When the file or the setting is corrected",
    Trouble.MISSING: "When the file has come",
    Trouble.NEW_SETTINGS: "If the new settings should apply",
    Trouble.LOCKED: "To see what the correction would change, without publishing it",
}
_NEED_NOTHING_NEW = {Trouble.LOST, Trouble.NOT_RUN, Trouble.CHANGED, Trouble.NEW_SETTINGS}
# These compare a day with the last good days, so an accept on one day passes the days after it.
_SET_A_NEW_LEVEL = ("volume_band", "weights_sum", "match_rate")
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


def by_cause(days: Iterable[Status]) -> list[list[Status]]:
    """Groups consecutive days that have the same causes, with the days that only wait for them."""
    groups: list[list[Status]] = []
    group_on: dict[dt.date | None, list[Status]] = {}
    for status in sorted((each for each in days if each.causes), key=lambda each: each.date):
        before = group_on.get(status.observed.day.previous)
        awaited = group_on.get(status.causes[0].lies_on)
        if status.only_waits and awaited and awaited[0].fault:
            group = awaited
        elif before and _identity(before[-1]) == _identity(status):
            group = before
        else:
            groups.append(group := [])
        group.append(status)
        group_on[status.date] = group
    return groups


def at_fault(group: Sequence[Status]) -> list[Status]:
    """Returns a group's days, without the later ones that only wait."""
    return [group[0], *(status for status in group[1:] if not status.only_waits)]


def next_steps(group: Sequence[Status]) -> list[Step]:
    """Returns the steps that would finish one trading day, or a group from `by_cause`."""
    days, first = at_fault(group), group[0]
    causes = [
        (cause.lies_on or status.date, cause)
        for status in days
        for cause in status.causes[:CAUSES_SHOWN]
        if cause.kind not in (Trouble.RUNNING, Trouble.WARNING)
    ]
    if not causes:
        is_running = first.state == State.RUNNING
        label = "To see whether it has ended" if is_running else "When the official figures come"
        look = command("status", *span_of(first.date, days[-1].date))
        return [Step(label, [look])] if first.causes else []

    rerun = command("rerun", first.date)
    steps = [Step(_when_to_rerun([cause for _, cause in causes]), [rerun])]
    unbuilt = (FETCHES[stage] for stage in first.observed.unbuilt if stage in FETCHES)
    feeds = (feed for kind in unbuilt for feed in first.observed.day.settings.feeds_of(kind))
    if undated := listed(feed.name for feed in feeds if not feed.is_dated):
        label = f"If the source of {undated} still holds this day, and a rerun does not fetch it"
        steps.append(Step(label, [command("run", first.date)], is_a_decision=True))
    if all(cause.is_accepted or cause.kind in _NEED_NOTHING_NEW for _, cause in causes):
        return steps
    if all(cause.kind == Trouble.LOCKED and cause.attempt_id for _, cause in causes):
        steps = []  # that rerun has been made, and the message gives its result
    refused = {(c.stage, date): None for date, c in causes if c.has_rows and date <= first.date}
    if shows := [command("show", *each, "--quarantined") for each in refused]:
        steps.append(Step("To see the refused rows", shows))
    return [*steps, *_decisions(days, causes, rerun), *_skips(days, causes, rerun)]


def with_steps(message: str, steps: Sequence[Step]) -> str:
    """Appends the next steps to a message: one step on the same line, several on a line each."""
    return (" " if len(steps) == 1 else "\n").join([message, *map(str, steps)]).strip()


def smallest_skip(days: Iterable[Status], since: dt.date = dt.date.min) -> set[tuple[dt.date, str]]:
    """Returns the (day, portfolio) pairs, none before `since`, whose skip finishes partial days.

    A portfolio that is skipped at one close is left out of the next day too. So where only its
    return was refused, and it is held back at the previous close as well, that close is skipped.
    """
    skips = set()
    for status in days:
        day, opening = status.observed.day, status.observed.opening
        carries_over = day.settings.is_closing(Kind.POSITIONS) and day.last_close >= since
        before = {e.entity for e in opening.withheld if not e.day} if opening else set()
        for entry in (e for e in status.withheld if not e.day and e.entity != EVERY_OTHER):
            follows = carries_over and entry.stage == Stage.ATTRIBUTION_INPUT
            date = day.last_close if follows and entry.entity in before else day.date
            skips.add((date, entry.entity))
    return skips


def _identity(status: Status) -> object:
    """Returns a key that is equal for days with the same state and the same causes of their own."""
    own = [cause for cause in status.causes if not cause.lies_on] or status.causes
    return status.state, {(c.kind, c.stage, c.check, c.portfolios, c.origin) for c in own}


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
        rebuild = [rerun] if first.state == State.OUTDATED else []
        yield Step("To keep the published version", [*dismissals, *rebuild], is_a_decision=True)
    unlock = [command("unlock", first.date)] if first.observed.day.is_locked else []
    accepts = {
        accept_command(date, check, code): None
        for date, cause in causes
        for check, code in cause.acceptable
        if date <= first.date or check not in _SET_A_NEW_LEVEL
    }
    if accepts:
        label = "To publish the new data instead" if dismissals else "If those findings are real"
        yield Step(label, [*unlock, *accepts, rerun], is_a_decision=True)
    elif any(cause.kind == Trouble.LOCKED for _, cause in causes):
        yield Step("To restate the day", [*unlock, rerun], is_a_decision=True)


def _skips(days: Sequence[Status], causes: Dated, rerun: str) -> Iterator[Step]:
    first, last, opening = days[0], days[-1].date, days[0].observed.day.opening
    if first.state.is_finished:
        return
    if first.state == State.PARTIAL:
        earlier = {date for date, _ in causes if date < first.date}
        dates = earlier | {date for date, _ in smallest_skip(days)} or {first.date}
        label, skip = "these portfolios", [*span_of(min(dates), max(dates)), "--held-back"]
    elif first.only_waits and not first.observed.is_published(opening):
        label, skip = str(opening), [opening]
    elif not first.observed.is_published(first.date, Stage.ATTRIBUTION_INPUT):
        label, skip = "this day" if first.date == last else "these days", span_of(first.date, last)
    else:
        return
    yield Step(f"To go on without {label}", [command("skip", *skip), rerun], is_a_decision=True)
