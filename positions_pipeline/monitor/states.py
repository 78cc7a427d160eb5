"""A day's state: one pure function of its manifests, its attempts, the decisions and the clock."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from positions_pipeline.errors import Exit, FailureKind, Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import LOCKED, Withheld
from positions_pipeline.model.stages import FETCHES, Stage, with_upstream
from positions_pipeline.model.wording import accept_command, command, listed, who_is_withheld
from positions_pipeline.stages.fingerprints import DELIVERIES, SETTINGS
from positions_pipeline.store.attempts import TROUBLE
from positions_pipeline.store.versions import Version

_CAUSES_SHOWN = 10
_LONG_AGO = dt.datetime.min.replace(tzinfo=dt.UTC)


class State(StrEnum):
    PUBLISHED = "published"
    PARTIAL = "partial"
    BLOCKED = "blocked"
    MISSING = "missing"
    FAILED = "failed"
    WAITING = "waiting"
    OUTDATED = "outdated"
    SKIPPED = "skipped"
    RUNNING = "running"
    PENDING = "pending"
    OVERDUE = "overdue"
    WITHHELD = "withheld"
    """Of one portfolio, on a day that is partial."""

    @property
    def is_finished(self) -> bool:
        return self in (State.PUBLISHED, State.SKIPPED)

    @property
    def exit(self) -> Exit:
        if self.is_finished:
            return Exit.OK
        return Exit.FAILED if self == State.FAILED else Exit.UNFINISHED


_STATE_OF = {Outcome.BLOCKED: State.BLOCKED, Outcome.MISSING: State.MISSING}


@dataclass(frozen=True)
class Tried:
    """The latest attempt at one stage."""

    stage: Stage
    outcome: Outcome | None
    """None while it runs."""
    message: str | None = None
    check: str | None = None
    failure_kind: FailureKind | None = None
    waits_for: dt.date | None = None
    id: int = 0
    started_at: dt.datetime = _LONG_AGO
    trigger: str | None = None
    source_stamp: str | None = None


@dataclass(frozen=True)
class Caution:
    """A warning on a published table."""

    stage: Stage
    check: str | None
    message: str
    next_step: str = ""
    attempt_id: int | None = None


@dataclass(frozen=True)
class Staleness:
    """Why a published stage is no longer what its inputs would give, and what rebuilds it."""

    reason: str
    command: str
    check: str | None = None
    needs_a_person: bool = False
    """A change of settings restates history, so the sensor leaves that to someone's decision."""
    portfolios: Sequence[str] | None = None
    """The only portfolios whose numbers it touches. None if it may touch any."""
    lies_in_the_opening: bool = False
    """Then the day cannot be rebuilt until the close before it has been."""


@dataclass(frozen=True)
class Observed:
    """All that is on record for one day."""

    day: Day
    versions: Mapping[Stage, Version] = field(default_factory=dict)
    attempts: Mapping[Stage, Tried] = field(default_factory=dict)
    hashes: Mapping[tuple[dt.date, Stage], str] = field(default_factory=dict)
    """The content that is now published, for this day and every day that it rests on."""
    warnings: Sequence[Caution] = ()
    was_withdrawn: bool = False
    """Its period had spanned a day that was given up, and that day has been published since."""
    lost_file: str | None = None
    opening: "Observed | None" = None
    """The versions of the close that opens its period."""

    @property
    def unbuilt(self) -> list[Stage]:
        """A period that was published before a kind of feed was configured does not lack it."""
        if Stage.ATTRIBUTION_INPUT in self.versions:
            return []
        return [stage for stage in self.day.expected_stages if stage not in self.versions]

    @property
    def trouble(self) -> Tried | None:
        """The failed attempt to speak of: ours before a vendor's, then the earliest stage."""
        failed = [tried for tried in self.attempts.values() if tried.outcome in TROUBLE]
        return min(failed, key=lambda tried: tried.outcome in _STATE_OF, default=None)

    @property
    def withheld(self) -> list[Withheld]:
        """The first close has no period, so there it is `joined` that shows who is missing."""
        last = self.versions.get(Stage.ATTRIBUTION_INPUT if self.day.has_period else Stage.JOINED)
        return last.manifest.withheld if last else []

    @property
    def causes(self) -> dict[Stage, list[Staleness]]:
        """A locked day is never outdated, whatever has changed."""
        return {} if self.day.is_locked else self.changes

    @cached_property
    def changes(self) -> dict[Stage, list[Staleness]]:
        """By stage, in running order, every way in which it is not what its inputs would give."""
        found = {stage: list(_staleness(self, version)) for stage, version in self.versions.items()}
        return {stage: reasons for stage, reasons in found.items() if reasons}

    @property
    def stale(self) -> dict[Stage, Staleness]:
        return {stage: reasons[0] for stage, reasons in self.causes.items()}

    def is_current_for(self, portfolio: str | None, stage: Stage = Stage.ATTRIBUTION_INPUT) -> bool:
        """Whether nothing that has changed touches this portfolio's rows of the stage."""
        reasons = [why for each in with_upstream(stage) for why in self.causes.get(each, ())]
        return all(
            portfolio and why.portfolios and portfolio not in why.portfolios for why in reasons
        )

    def is_published(self, date: dt.date | None, stage: Stage = Stage.JOINED) -> bool:
        return (date, stage) in self.hashes


@dataclass(frozen=True)
class Status:
    observed: Observed
    state: State
    stage: Stage | None = None
    check: str | None = None
    message: str | None = None
    withheld: Sequence[Withheld] = ()
    warnings: Sequence[Caution] = ()

    @property
    def date(self) -> dt.date:
        return self.observed.day.date


def judge(observed: Observed, now: dt.datetime) -> Status:
    day = observed.day
    if skip := day.decisions.given_up(day.date):
        return Status(
            observed, State.SKIPPED, message=f"Given up by {skip.decided_by}: {skip.reason}"
        )
    running = [stage for stage, tried in observed.attempts.items() if tried.outcome is None]
    if running and (observed.stale or observed.unbuilt):
        return Status(observed, State.RUNNING, running[0])
    if observed.lost_file and not running:
        rebuild = command("run", day, "--stored")
        said = f"{observed.lost_file} is gone or damaged. Rebuild it: {rebuild}"
        return Status(observed, State.FAILED, Stage.ATTRIBUTION_INPUT, message=said)
    if observed.unbuilt:
        return _judge_unbuilt(observed, now)
    status = _judge_outdated(observed) if observed.stale else _judge_current(observed)
    return replace(status, withheld=observed.withheld, warnings=_warnings(observed))


def _judge_unbuilt(observed: Observed, now: dt.datetime) -> Status:
    day, stage = observed.day, observed.unbuilt[0]
    resume = command("run", day, "--from-stage", stage)
    if trouble := observed.trouble:
        state = _STATE_OF.get(trouble.outcome or Outcome.FAILED, State.FAILED)
        return Status(observed, state, trouble.stage, trouble.check, trouble.message)
    waiting = (observed.attempts.get(each) for each in observed.unbuilt)
    if last := next((each for each in waiting if each and each.outcome == Outcome.WAITING), None):
        stage = last.stage
        # An attempt that waited for its opening has no other cause on record.
        if not (last.waits_for or last.check) and observed.is_published(day.opening):
            return Status(
                observed,
                State.WAITING,
                stage,
                message=f"The close before it is there now. Run: {resume}",
            )
        return Status(observed, State.WAITING, stage, last.check, last.message)
    if observed.was_withdrawn and stage == Stage.ATTRIBUTION_INPUT:
        said = f"It was withdrawn, since a day within its period was published. Run: {resume}"
        return Status(observed, State.OUTDATED, stage, message=said)
    due = day.calendar.due_in_words(day.date)
    if day.calendar.is_due(day.date, now):
        return Status(
            observed,
            State.OVERDUE,
            stage,
            message=f"Due {due}; {stage} never ran. Run: {command('run', day)}",
        )
    return Status(observed, State.PENDING, message=f"Due {due}.")


def _judge_outdated(observed: Observed) -> Status:
    """No failed rerun changes this state. It only adds why the day is still outdated."""
    stage, why = next(iter(observed.stale.items()))
    waiting = (tried for tried in observed.attempts.values() if tried.outcome == Outcome.WAITING)
    if rerun := observed.trouble or next(waiting, None):
        return Status(
            observed, State.OUTDATED, rerun.stage, rerun.check, f"{rerun.message}\n{why.reason}"
        )
    return Status(observed, State.OUTDATED, stage, why.check, f"{why.reason} Run: {why.command}")


def _judge_current(observed: Observed) -> Status:
    in_part = [tried for tried in observed.attempts.values() if tried.outcome == Outcome.PARTIAL]
    if withheld := observed.withheld:
        first, causes = withheld[0], who_is_withheld(withheld)
        lines = [
            f"Published without {listed(entry.holder for entry in withheld)}.",
            *causes[:_CAUSES_SHOWN],
        ]
        return Status(
            observed,
            State.PARTIAL,
            first.stage,
            first.check,
            "\n".join([*lines, *_ways_on(observed)]),
        )
    period = observed.versions.get(Stage.ATTRIBUTION_INPUT)
    state = State.PUBLISHED if period else State.SKIPPED
    # A rerun that was refused, wholly or in part, leaves the earlier rows standing.
    rerun, day = observed.trouble or next(iter(in_part), None), observed.day
    if rerun and not day.decisions.is_dismissed(day.date, rerun.started_at):
        return Status(observed, state, rerun.stage, rerun.check, rerun.message)
    for stage, (why, *_) in () if rerun else observed.changes.items():
        said = (
            f"{why.reason} The day is locked, and stays as it is. To size the change: {why.command}"
        )
        return Status(observed, state, stage, LOCKED, said)
    if not period:
        return Status(observed, state, message="The first close: it opens the first period.")
    unreconciled = [each.message for each in _warnings(observed) if each.check == "reconciles"]
    return Status(
        observed,
        state,
        message=" ".join(filter(None, [period.manifest.notice, *unreconciled])) or None,
    )


def _ways_on(observed: Observed) -> list[str]:
    """The commands that complete a partial day, starting on the day where each cause lies."""
    day, lines = observed.day, dict[str, None]()
    for entry in _shown(observed.withheld):
        first = entry.day or day.date
        span = (first, "--to", day) if entry.day else (day,)
        feed = ("--feed", entry.feed) if entry.feed else ()
        lines[f"  when mended: {command('run', *span, *feed)}"] = None
        if entry.can_be_accepted:
            lines[f"  if real:     {accept_command(first, entry.check, entry.code)}"] = None
    return list(lines)


def _shown(withheld: Sequence[Withheld]) -> list[Withheld]:
    """One for each cause that the day's message has room for."""
    return list({entry.message: entry for entry in withheld}.values())[:_CAUSES_SHOWN]


def _staleness(observed: Observed, version: Version) -> Iterator[Staleness]:
    manifest, day = version.manifest, observed.day
    stage = manifest.stage
    rebuild = command("run", day, *(["--stored"] if stage in FETCHES else ["--from-stage", stage]))
    for source in manifest.inputs:
        published = observed.hashes.get((source.day, source.stage), source.content_hash)
        if published != source.content_hash:
            said = f"{source.stage} {source.day} has changed since this was built from it."
            yield Staleness(said, rebuild)
    if stage in FETCHES and set(manifest.skipped_portfolios) != day.skipped_portfolios:
        said = "A portfolio has been skipped, or taken up again, since it was built."
        changed = sorted(day.skipped_portfolios.symmetric_difference(manifest.skipped_portfolios))
        yield Staleness(said, rebuild, portfolios=changed)
    if stage.declared.covers_a_period and manifest.opening != day.opening:
        yield Staleness(f"Its period now opens on {day.last_close}.", rebuild)
    for aspect, change in version.changes.items():
        why = Staleness(str(change.message), rebuild, change.check, portfolios=change.portfolios)
        if change.outdates and aspect == SETTINGS:
            # A new benchmark, like a new way of valuing, is needed for the close before too.
            flags = ["--stored"] if stage in FETCHES else []
            yield replace(why, command=command("run", *day.span, *flags), needs_a_person=True)
        elif change.outdates:
            yield replace(why, command=command("run", day)) if aspect == DELIVERIES else why
    if observed.opening and Stage.JOINED in stage.declared.upstream:
        for why in (why for reasons in observed.opening.causes.values() for why in reasons):
            flags = ["--stored"] if why.needs_a_person else []
            said = f"Its period opens on {day.opening}, which is outdated. {why.reason}"
            rerun = command("run", *day.span, *flags)
            yield replace(why, reason=said, command=rerun, lies_in_the_opening=True)


def _warnings(observed: Observed) -> list[Caution]:
    """The checks' warnings, unless a comparison since has a later word on the same check."""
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
