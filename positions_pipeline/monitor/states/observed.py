"""Everything on record for one trading day, and `Cause`: anything that is wrong with it."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, partial

from positions_pipeline.errors import Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Withheld
from positions_pipeline.model.stages import FETCHES, Stage, with_upstream
from positions_pipeline.model.wording import listed
from positions_pipeline.stages.changes import SETTINGS
from positions_pipeline.store.attempts import TROUBLE
from positions_pipeline.store.database import Row
from positions_pipeline.store.versions import Version

EARLIER = "earlier"
"""The `origin` of a change to an earlier day that this one rests on, which is rebuilt first."""
OF_A_CLOSE = with_upstream(Stage.JOINED)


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
    WARNING = auto()
    """A check had something to say about a table, and let it be published."""


@dataclass(frozen=True)
class Cause:
    kind: Trouble
    message: str
    stage: Stage
    check: str | None = None
    portfolios: tuple[str, ...] = ()
    """The portfolios that are affected. Empty if any may be."""
    origin: str | None = None
    """The name of the feed at fault, or the kind of input that has changed, such as "settings"."""
    lies_on: dt.date | None = None
    """The earlier trading day that is at fault, if this day itself is not."""
    attempt_id: int | None = None
    """The attempt that was refused, or that gave the warning."""
    next_step: str = ""
    """For a warning, the check's advice."""
    acceptable: Sequence[tuple[str, str | None]] = ()
    """The checks whose findings a person could accept, each with its `positions accept --code`."""
    is_accepted: bool = False
    """True if a person has accepted the findings, and the day has not been rerun since."""
    has_rows: bool = False
    """True if the refused rows are in quarantine."""

    def __str__(self) -> str:
        return f"{listed(self.portfolios)}: {self.message}" if self.portfolios else self.message

    def concerns(self, portfolio: str | None) -> bool:
        return not (portfolio and self.portfolios) or portfolio in self.portfolios


@dataclass(frozen=True)
class Observed:
    day: Day
    versions: Mapping[Stage, Version] = field(default_factory=dict)
    attempts: Mapping[Stage, Row] = field(default_factory=dict)
    """Each stage's latest row of `pipeline_run_facts`. Its `outcome` is None while it runs."""
    hashes: Mapping[tuple[dt.date, Stage], str] = field(default_factory=dict)
    """The content hashes of the published tables of this day and of the days that it depends on."""
    blocking: Mapping[int, Sequence[Row]] = field(default_factory=dict)
    """The rows of `findings` that stopped an attempt, by the attempt's id."""
    checks: Sequence[Row] = ()
    """The published tables' rows of `check_results` that warned, or passed only by an accept."""
    last_read: Mapping[str, str | None] = field(default_factory=dict)
    """The hash of the delivery that a run last read from each feed, whether or not it passed."""
    was_withdrawn: bool = False
    """True if this day's period covered a skipped day that has since been published."""
    lost_file: str | None = None
    earlier: Mapping[dt.date, "Observed"] = field(default_factory=dict)
    """The previous close and any other day that this one rests on, with their versions alone."""

    @property
    def opening(self) -> "Observed | None":
        return self.earlier.get(self.day.opening) if self.day.opening else None

    @property
    def unbuilt(self) -> list[Stage]:
        """The expected stages that are not published. A new fetch does not undo a published day."""
        if Stage.ATTRIBUTION_INPUT in self.versions:
            return []
        return [stage for stage in self.day.expected_stages if stage not in self.versions]

    @property
    def failures(self) -> list[Row]:
        """The failed attempts that nobody has dismissed: our own failures, then the vendors'."""
        failed = [tried for tried in self.ended(*TROUBLE) if not self.is_dismissed(tried)]
        return sorted(failed, key=lambda tried: tried.outcome in (Outcome.BLOCKED, Outcome.MISSING))

    @property
    def withheld(self) -> list[Withheld]:
        """The portfolios held back from the day's last table."""
        last = self.versions.get(Stage.ATTRIBUTION_INPUT if self.day.has_period else Stage.JOINED)
        return last.manifest.withheld if last else []

    @property
    def resends(self) -> dict[str, str]:
        """Maps "<feed> <hash>" of each delivery that is not built on to the hash it replaces."""
        fetches = (each.manifest for stage, each in self.versions.items() if stage in FETCHES)
        fetched = {feed: digest for each in fetches for feed, digest in each.own_digests.items()}
        period = self.versions.get(Stage.ATTRIBUTION_INPUT)
        built_on = period.manifest.own_digests if period and self.stale else fetched

        def replacing(newer: Mapping[str, str | None], older: Mapping[str, str]) -> dict[str, str]:
            both = (feed for feed in self.last_read.keys() & older if newer.get(feed))
            return {f"{f} {newer[f]}": older[f] for f in both if newer[f] != older[f]}

        # A fetch that refuses a resend shows which is at fault. A later stage cannot tell.
        return replacing(self.last_read, fetched) or replacing(fetched, built_on)

    @cached_property
    def changes(self) -> list[Cause]:
        """Why building a published stage again would give a different table, in stage order."""
        return [cause for version in self.versions.values() for cause in self._since(version)]

    @property
    def stale(self) -> list[Cause]:
        """The changes that make the day outdated. A locked day is never outdated."""
        return [] if self.day.is_locked else self.changes

    def is_current_for(self, portfolio: str | None, stage: Stage = Stage.ATTRIBUTION_INPUT) -> bool:
        """True if no change affects this portfolio's rows of the stage."""
        stages = with_upstream(stage)
        return not any(each.stage in stages and each.concerns(portfolio) for each in self.stale)

    def is_published(self, date: dt.date | None, stage: Stage = Stage.JOINED) -> bool:
        return (date, stage) in self.hashes

    def is_dismissed(self, tried: Row) -> bool:
        return self.day.decisions.is_dismissed(self.day.date, tried.started_at)

    def ended(self, *outcomes: Outcome | None) -> list[Row]:
        return [tried for tried in self.attempts.values() if tried.outcome in outcomes]

    def _since(self, version: Version) -> Iterator[Cause]:
        manifest, day, stage = version.manifest, self.day, version.manifest.stage
        changed = partial(Cause, Trouble.CHANGED, stage=stage)
        for source in manifest.inputs:
            if source.differs_from(self.hashes):
                said = f"{source.stage} {source.day} has changed since {stage} was built from it."
                yield changed(said, lies_on=source.day if source.day < day.date else None)
        if stage in FETCHES:
            if names := day.skipped_portfolios.symmetric_difference(manifest.skipped_portfolios):
                said = "A portfolio has been skipped, or its skip undone, since the day was built."
                yield changed(said, origin="skip", portfolios=tuple(sorted(names)))
            for feed, digest in manifest.own_digests.items():
                if day.decisions.in_place_of(day.date, feed, digest):
                    yield changed(f"The resend of {feed} has been dismissed.", origin=feed)
        if stage.declared.covers_a_period and manifest.opening != day.opening:
            yield changed(f"Its period now opens on {day.last_close}.", lies_on=day.opening)
        dismissed = day.decisions.dismissed(day.date)
        for aspect, change in version.changes.items():
            if change.outdates and not (day.is_locked and change.digest in dismissed):
                kind = Trouble.NEW_SETTINGS if aspect == SETTINGS else Trouble.CHANGED
                portfolios = tuple(change.portfolios or ())
                yield Cause(kind, str(change.message), stage, change.check, portfolios, aspect)
        if stage != Stage.ATTRIBUTION_INPUT:
            return
        for date, earlier in self.earlier.items():
            read = {s for i in manifest.inputs if i.day == date for s in with_upstream(i.stage)}
            needs = "It rests on"
            if date == day.opening:
                read.update(OF_A_CLOSE)
                needs = "Its period opens on"
            for cause in (each for each in earlier.stale if each.stage in read):
                said = f"{needs} {date}, which is outdated. {cause.message}"
                yield replace(cause, message=said, stage=stage, origin=EARLIER, lies_on=date)
