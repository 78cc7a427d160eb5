"""Everything on record for one trading day. `states` works out the day's state from it."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Withheld
from positions_pipeline.model.stages import FETCHES, Stage, with_upstream
from positions_pipeline.stages.fingerprints import SETTINGS
from positions_pipeline.store.attempts import TROUBLE
from positions_pipeline.store.database import Row
from positions_pipeline.store.versions import Version

_LONG_AGO = dt.datetime.min.replace(tzinfo=dt.UTC)


@dataclass(frozen=True)
class Tried:
    """The latest attempt to build one stage for one trading day."""

    stage: Stage
    outcome: Outcome | None
    """How the attempt ended, or None while it is running."""
    message: str | None = None
    check: str | None = None
    failure_kind: FailureKind | None = None
    waits_for: dt.date | None = None
    id: int = 0
    started_at: dt.datetime = _LONG_AGO
    trigger: str | None = None
    source_stamp: str | None = None
    blocking: Sequence[Row] = ()
    """The attempt's blocking findings, as rows of the `findings` table."""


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
    """One reason why building a published stage again would give a different table."""

    reason: str
    aspect: str
    """What changed: an input, a skip, the settings, a delivery or a kind of reference feed."""
    check: str | None = None
    portfolios: Sequence[str] | None = None
    """The portfolios whose numbers the change affects. None means that it may affect any."""
    lies_on: dt.date | None = None
    """The earlier trading day on which the change happened, if it was not this day."""
    lies_in_the_opening: bool = False
    """True if the previous close is outdated too, and so must be rebuilt first."""

    @property
    def needs_a_person(self) -> bool:
        """True if the change is to a setting.

        The sensor does not rerun days for such a change, because that would restate past days. A
        person must start the rerun.
        """
        return self.aspect == SETTINGS


@dataclass(frozen=True)
class Observed:
    day: Day
    versions: Mapping[Stage, Version] = field(default_factory=dict)
    attempts: Mapping[Stage, Tried] = field(default_factory=dict)
    hashes: Mapping[tuple[dt.date, Stage], str] = field(default_factory=dict)
    """The content hashes of the published tables of this day and of the days that it depends on."""
    warnings: Sequence[Caution] = ()
    accepted_checks: Sequence[str] = ()
    """The checks that the published tables passed only because a person accepted their findings."""
    was_withdrawn: bool = False
    """True if this day's period covered a skipped day that has since been published."""
    lost_file: str | None = None
    opening: "Observed | None" = None
    """The record of the previous close, with only its published versions filled in."""

    @property
    def unbuilt(self) -> list[Stage]:
        """The stages that are expected for this day but not published.

        The list is empty once `attribution_input` is published. A fetch stage that is added to the
        configuration afterwards does not make the day unfinished.
        """
        if Stage.ATTRIBUTION_INPUT in self.versions:
            return []
        return [stage for stage in self.day.expected_stages if stage not in self.versions]

    @property
    def failures(self) -> list[Tried]:
        """The day's failed attempts, except those that a person has dismissed.

        Failures of code or infrastructure come before failures caused by bad data. The attempts are
        otherwise in stage order.
        """
        failed = [
            tried
            for tried in self.attempts.values()
            if tried.outcome in TROUBLE and not self.is_dismissed(tried)
        ]
        return sorted(failed, key=lambda tried: tried.outcome in (Outcome.BLOCKED, Outcome.MISSING))

    @property
    def withheld(self) -> list[Withheld]:
        """The portfolios held back from `attribution_input`, or from `joined` on the very first
        day.
        """
        last = self.versions.get(Stage.ATTRIBUTION_INPUT if self.day.has_period else Stage.JOINED)
        return last.manifest.withheld if last else []

    @property
    def resends(self) -> dict[str, str]:
        """The deliveries that have been fetched since `attribution_input` was published.

        Each key is a resend's "<feed> <hash>". Its value is the hash of the delivery it replaces.
        """
        period = self.versions.get(Stage.ATTRIBUTION_INPUT)
        used = period.manifest.own_digests if period else {}
        return {
            f"{feed} {digest}": used[feed]
            for stage in FETCHES.keys() & self.versions.keys()
            for feed, digest in self.versions[stage].manifest.own_digests.items()
            if used.get(feed, digest) != digest
        }

    @cached_property
    def changes(self) -> dict[Stage, list[Staleness]]:
        """What has changed since each published stage was built, by stage in running order."""
        found = {stage: list(_staleness(self, version)) for stage, version in self.versions.items()}
        return {stage: reasons for stage, reasons in found.items() if reasons}

    @property
    def stale(self) -> dict[Stage, list[Staleness]]:
        """The changes that make the day outdated. A locked day is never outdated."""
        return {} if self.day.is_locked else self.changes

    def is_current_for(self, portfolio: str | None, stage: Stage = Stage.ATTRIBUTION_INPUT) -> bool:
        """True if no change affects this portfolio's rows of the stage."""
        reasons = [why for each in with_upstream(stage) for why in self.stale.get(each, ())]
        return all(
            portfolio and why.portfolios and portfolio not in why.portfolios for why in reasons
        )

    def is_published(self, date: dt.date | None, stage: Stage = Stage.JOINED) -> bool:
        return (date, stage) in self.hashes

    def is_dismissed(self, tried: Tried) -> bool:
        return self.day.decisions.is_dismissed(self.day.date, tried.started_at)


def _staleness(observed: Observed, version: Version) -> Iterator[Staleness]:
    manifest, day = version.manifest, observed.day
    stage = manifest.stage
    for source in manifest.inputs:
        published = observed.hashes.get((source.day, source.stage), source.content_hash)
        if published != source.content_hash:
            said = f"{source.stage} {source.day} has changed since {stage} was built from it."
            yield Staleness(said, "input", lies_on=source.day if source.day < day.date else None)
    if stage in FETCHES and set(manifest.skipped_portfolios) != day.skipped_portfolios:
        said = "A portfolio has been skipped, or its skip undone, since the day was built."
        changed = sorted(day.skipped_portfolios.symmetric_difference(manifest.skipped_portfolios))
        yield Staleness(said, "skip", portfolios=changed)
    for feed, digest in manifest.own_digests.items() if stage in FETCHES else ():
        if day.decisions.in_place_of(day.date, feed, digest):
            yield Staleness(f"The resend of {feed} has been dismissed.", "dismissal")
    if stage.declared.covers_a_period and manifest.opening != day.opening:
        yield Staleness(f"Its period now opens on {day.last_close}.", "skip", lies_on=day.opening)
    for aspect, change in version.changes.items():
        if change.outdates:
            yield Staleness(str(change.message), aspect, change.check, change.portfolios)
    if observed.opening and Stage.JOINED in stage.declared.upstream:
        for why in (why for reasons in observed.opening.stale.values() for why in reasons):
            said = f"Its period opens on {day.opening}, which is outdated. {why.reason}"
            yield replace(why, reason=said, lies_on=day.opening, lies_in_the_opening=True)
