"""The answer to the third question: what do I run? No command is taken from a message's text."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

from positions_pipeline.errors import Outcome
from positions_pipeline.model.findings import LOCKED, Severity
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import FINDINGS_SHOWN, accept_command, code_of, command
from positions_pipeline.monitor.board.days import RECONCILES, BoardDay, Standing
from positions_pipeline.monitor.states import Status, Tried
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import attempts

_MOST_SKIPS_OFFERED = 3


@dataclass(frozen=True)
class Step:
    label: str
    commands: Sequence[str]
    is_a_decision: bool = False
    """It accepts a finding or gives something up, so it is not the first thing to try."""


def steps_for(pipeline: Pipeline, day: BoardDay, last: dt.date) -> list[Step]:
    """The ways on for this day and those after it, through `last`. The likeliest comes first."""
    status, date = day.status, day.date
    observed = status.observed
    match day.standing:
        case Standing.LOST:
            return [Step("Rebuild it from the stored deliveries", [_run(date, last, "--stored")])]
        case Standing.UNRECONCILED:
            label = "When the official figures are in, look again"
            return [Step(label, [command("status", *_span(date, last))])]
        case Standing.RUNNING:
            return [Step("See whether it has ended", [command("status", date)])]
        case Standing.OVERDUE:
            return [Step("Run it" if date == last else "Run them", [_run(date, last)])]
        case Standing.PARTIAL:
            return _for_withheld(status, last)
    if status.check == LOCKED:
        return _for_held(status)
    if refused := observed.trouble or _refused_in_part(day):
        return _for_refusal(pipeline, status, refused, last)
    if day.standing == Standing.OUTDATED:
        return [_rebuild(status, last)]
    return _for_waiting(status, last)


def _for_held(status: Status) -> list[Step]:
    date, observed = status.date, status.observed
    if not observed.trouble:
        (why, *_), *_ = observed.changes.values()
        return [Step("Size the change, which publishes nothing", [why.command])]
    after = observed.day.calendar.between(date)[:2][-1]
    restate = [command("unlock", date), _run(date, after, "--stored")]
    return [_keep(date), Step("To restate the day", restate, is_a_decision=True)]


def _keep(date: dt.date) -> Step:
    return Step("To keep the published version", [command("dismiss", date)], is_a_decision=True)


def _refused_in_part(day: BoardDay) -> Tried | None:
    stage = day.status.stage
    return (
        day.status.observed.attempts[stage]
        if stage and day.standing == Standing.RERUN_REFUSED
        else None
    )


def _for_refusal(pipeline: Pipeline, status: Status, tried: Tried, last: dt.date) -> list[Step]:
    date, observed = status.date, status.observed
    label = {
        Outcome.MISSING: "When the file has come",
        Outcome.FAILED: "When the fault is mended",
        Outcome.INTERRUPTED: "Run it again",
    }.get(tried.outcome or Outcome.FAILED, "When it is mended")
    steps = [Step(label, [_run(date, last)]), *_look(status, [tried.stage])]
    standing = attempts.standing_findings(pipeline.database, [tried.id])
    blocking = [row for row in standing if row.severity == Severity.BLOCK]
    if blocking and all(row.key for row in blocking):
        checks = dict.fromkeys(row.check_name for row in blocking)
        shown = {c: [r.key for r in blocking if r.check_name == c][:FINDINGS_SHOWN] for c in checks}
        steps.append(_accept([(date, check, code_of(keys)) for check, keys in shown.items()], last))
    if status.state.is_finished:
        steps.append(_keep(date))
    elif Stage.ATTRIBUTION_INPUT not in observed.versions:
        after = [_run(last, last)] if last != date else []
        steps.append(
            Step("To give the day up", [command("skip", date), *after], is_a_decision=True)
        )
    return steps


def _for_withheld(status: Status, last: dt.date) -> list[Step]:
    withheld, date = status.withheld, status.date
    first = min(entry.day or date for entry in withheld)
    feeds = dict.fromkeys(entry.feed for entry in withheld)
    only = [] if None in feeds else [word for feed in feeds for word in ("--feed", feed)]
    is_late = all(entry.outcome == Outcome.MISSING for entry in withheld)
    label = "When the file has come" if is_late else "When it is mended"
    steps = [Step(label, [_run(first, last, *only)])]
    steps += _look(status, [entry.stage for entry in withheld])
    if acceptable := [(e.day or date, str(e.check), e.code) for e in withheld if e.can_be_accepted]:
        steps.append(_accept(acceptable, last))
    if len(withheld) <= _MOST_SKIPS_OFFERED:
        skips = [command("skip", e.day or date, "--portfolio", e.holder) for e in withheld]
        label = f"To give {'it' if len(skips) == 1 else 'them'} up for the day"
        steps.append(Step(label, [*skips, _run(first, last)], is_a_decision=True))
    return steps


def _for_waiting(status: Status, last: dt.date) -> list[Step]:
    day, tried = status.observed.day, status.stage and status.observed.attempts.get(status.stage)
    if day.opening and not status.observed.is_published(day.opening):
        give_up = [command("skip", day.opening), _run(day.date, last)]
        return [
            Step("Run the day whose close it needs", [_run(day.opening, last)]),
            Step("To give that day up", give_up, is_a_decision=True),
        ]
    if tried and tried.waits_for:
        return [Step("Run it with the day that it waits for", [_run(tried.waits_for, last)])]
    label = "When the official figures are in" if status.check == RECONCILES else "Finish it"
    return [Step(label, [_run(day.date, last, "--from-stage", status.stage)])]


def _rebuild(status: Status, last: dt.date) -> Step:
    observed, date = status.observed, status.date
    why = next(iter(observed.stale.values()), None)
    if why and why.lies_in_the_opening and not why.needs_a_person:
        return Step("Rebuild it with the close before", [_run(observed.day.last_close, last)])
    if why and why.needs_a_person:
        rerun = _run(observed.day.opening or date, last)
        return Step("If the new settings are meant to restate it", [rerun])
    if why and last == date:
        return Step("Rebuild it", [why.command])
    flags = [] if why and why.command == command("run", date) else ["--stored"]
    return Step("Rebuild it" if last == date else "Rebuild them", [_run(date, last, *flags)])


def _look(status: Status, stages: Sequence[Stage]) -> list[Step]:
    """An attempt's message offers `show` only if there are rows in quarantine."""
    tried = status.observed.attempts
    shows = {stage: command("show", stage, status.date, "--quarantined") for stage in stages}
    kept = [show for s, show in shows.items() if s in tried and show in str(tried[s].message)]
    return [Step("See the refused rows", kept)] if kept else []


def _accept(checks: Sequence[tuple[dt.date, str, str | None]], last: dt.date) -> Step:
    accepts = [accept_command(*each) for each in dict.fromkeys(checks)]
    rerun = _run(min(date for date, *_ in checks), last, "--stored")
    return Step("If the data is right as it is", [*accepts, rerun], is_a_decision=True)


def _run(first: dt.date, last: dt.date, *options: object) -> str:
    return command("run", *_span(first, last), *options)


def _span(first: dt.date, last: dt.date) -> list[object]:
    return [first] if first == last else [first, "--to", last]
