"""The answer to the second question: for whom is a day not finished, and why?"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.board.days import RECONCILES, BoardDay, Standing
from positions_pipeline.monitor.board.prose import counted, explanation
from positions_pipeline.monitor.board.remedies import Step, steps_for
from positions_pipeline.monitor.board.returns import reconciliation_of
from positions_pipeline.pipeline import Pipeline

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# One cause often leaves a long run of days in one of these, and one command mends them all.
_COME_IN_RUNS = (Standing.OVERDUE, Standing.OUTDATED, Standing.UNRECONCILED)
# More withheld portfolios than this are not all in view, so they are counted by check.
_FEW = 3


@dataclass(frozen=True)
class Cause:
    holders: Sequence[str]
    """Empty if it concerns every portfolio."""
    text: str


@dataclass(frozen=True)
class Case:
    """One or more days in a row that are unfinished for the same reason."""

    days: Sequence[BoardDay]
    held_up: BoardDay | None
    """The next day, if nothing is wrong with it but that its period opens on this one."""
    causes: Sequence[Cause]
    steps: Sequence[Step]

    @property
    def standing(self) -> Standing:
        return self.days[0].standing

    @property
    def consequence(self) -> str:
        said, withheld = [], self.days[0].status.withheld
        if len(self.days) > 1:
            said.append(f"{counted(len(self.days), 'trading day')}.")
        if self.standing == Standing.PARTIAL:
            checks = Counter(entry.check or "the delivery" for entry in withheld).most_common()
            tally = ", ".join(f"{count:,} for {check}" for check, count in checks)
            tally = tally if checks[1:] else f"all for {checks[0][0]}"
            without = f"Published without {counted(len(withheld), 'portfolio')}"
            said.append(f"{without}: {tally}." if len(withheld) > _FEW else f"{without}.")
        if self.standing == Standing.OUTDATED and self.days[0].published_at:
            said.append("The earlier version is still in place, and export refuses it.")
        if self.standing == Standing.RERUN_REFUSED:
            said.append("The earlier version stands.")
        if self.held_up:
            said.append(f"It also leaves {self.held_up.date} {self.held_up.standing}.")
        return " ".join(said)


def cases_of(pipeline: Pipeline, days: Sequence[BoardDay]) -> list[Case]:
    """Newest first. Every day that needs attention is in exactly one."""
    unfinished = {day.date: day for day in days if day.needs_attention}
    runs: list[list[BoardDay]] = []
    causes = {date: _causes(pipeline, day) for date, day in unfinished.items()}
    held_up = {}
    for day in unfinished.values():
        before = runs[-1][-1] if runs else None
        if before and before.date == day.status.observed.day.opening and _only_waits(day, before):
            held_up[before.date] = day
        elif before and _goes_on(before, day) and _alike(causes[before.date], causes[day.date]):
            runs[-1].append(day)
        else:
            runs.append([day])

    cases = []
    for run in reversed(runs):
        follower = held_up.get(run[-1].date)
        steps = steps_for(pipeline, run[0], (follower or run[-1]).date)
        offered = [command for step in steps for command in step.commands]
        offered += [why.command for why in run[0].status.observed.stale.values()]
        said = [Cause(c.holders, explanation(c.text, offered)) for c in causes[run[0].date]]
        cases.append(Case(run, follower, said, steps))
    return cases


def _only_waits(day: BoardDay, opening: BoardDay) -> bool:
    status = day.status
    if day.standing == Standing.PARTIAL == opening.standing:
        is_all_inherited = all(entry.day == opening.date for entry in status.withheld)
        return is_all_inherited and not day.is_unreconciled
    return day.standing == Standing.WAITING and not status.observed.is_published(opening.date)


def _goes_on(before: BoardDay, day: BoardDay) -> bool:
    is_next = before.date == day.status.observed.day.previous
    return is_next and before.standing == day.standing and day.standing in _COME_IN_RUNS


def _alike(these: Sequence[Cause], those: Sequence[Cause]) -> bool:
    def undated(causes: Sequence[Cause]) -> list[object]:
        return [(cause.holders, _DATE.sub("", cause.text)) for cause in causes]

    return undated(these) == undated(those)


def _causes(pipeline: Pipeline, day: BoardDay) -> list[Cause]:
    status = day.status
    if day.standing == Standing.PARTIAL:
        holders: dict[str, list[str]] = {}
        for entry in status.withheld:
            holders.setdefault(entry.message, []).append(entry.holder)
        shared_first = sorted(holders, key=lambda message: -len(holders[message]))
        causes = [Cause(holders[message], message) for message in shared_first]
        return [*causes, *(_unreconciled(pipeline, day) if day.is_unreconciled else ())]
    if day.standing == Standing.UNRECONCILED:
        return _unreconciled(pipeline, day)
    if day.standing == Standing.OVERDUE:
        return [Cause((), f"The deadline has passed, and {status.stage} never ran.")]
    if day.standing == Standing.RUNNING:
        return [Cause((), f"The deadline has passed, and {status.stage} is still running.")]
    said = str(status.message).removeprefix(f"{status.stage} {day.date}: ")
    return [Cause((), f"At {status.stage}: {said}" if said != status.message else said)]


def _unreconciled(pipeline: Pipeline, day: BoardDay) -> list[Cause]:
    """A warning names only the first few, so the rest are taken from the day's own table."""
    said = " ".join(each.message for each in day.status.warnings if each.check == RECONCILES)
    table = reconciliation_of(pipeline, day.status.observed.versions[Stage.ATTRIBUTION_INPUT])
    lacking = [row.id for row in table if row.is_awaited]
    breaks = [row for row in table if row.is_break]
    causes = [
        Cause([row.id], f"Its return is {abs(row.gap_bp or 0):,.1f} bp from the official one.")
        for row in breaks
    ]
    if lacking:
        text = "There is no official figure yet. The published rows are checked when it comes."
        causes.append(Cause(lacking, text))
    return causes or [Cause((), said)]
