"""The one way in which a table is published, however its run was started.

1. The table, its side tables and its manifest are written under a new name.
2. The run history records the version, so that a crash after this step can be recovered from.
3. Under a mutex, one atomic replace publishes the table, and the version is marked as current.

A table that equals the published one stays as it is, and only gets the new manifest.
"""

import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

from positions_pipeline.errors import DamagedFileError, FailureKind, Outcome, PipelineError
from positions_pipeline.model.decisions import Ruling
from positions_pipeline.model.findings import LOCKED, CheckResult, Finding, Profile
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables, are_equal, filled
from positions_pipeline.model.terms import terms_in_force
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.store import earlier_formats, late_figures
from positions_pipeline.store.attempts import Attempt, ended
from positions_pipeline.store.manifests import Manifest
from positions_pipeline.store.versions import Version

_ABOUT_THE_FILE = {"format_version", "version", "content_hash", "checksum", "size", "row_count"}


@dataclass
class Audited:
    """A checked table that may be published. Its attempt stays open until `publish` is called."""

    attempt: Attempt
    tables: Tables
    manifest: Manifest
    """The table's manifest, which gets the files' checksums only when the files are written."""
    profile: Profile
    results: Sequence[CheckResult]
    faults: Sequence[Finding]
    message: str | None
    references_read: Sequence[Feed]

    @property
    def is_a_partial_day(self) -> bool:
        """An earlier stage succeeds without its held-back portfolios, so that the others go on."""
        return self.manifest.stage == Stage.ATTRIBUTION_INPUT and bool(self.manifest.withheld)


@dataclass(frozen=True)
class Ended:
    outcome: Outcome
    message: str | None
    results: Sequence[CheckResult] = ()
    manifest: Manifest | None = None
    """The manifest that is now published, or None if this attempt did not publish."""
    traceback: str = ""

    @classmethod
    def by(cls, error: BaseException, attempt: Attempt) -> Self:
        heading = f"{attempt.stage} {attempt.day}"
        if isinstance(error, PipelineError):
            return cls(error.outcome, redact(f"{heading}: {error}"))
        outcome = Outcome.FAILED if isinstance(error, Exception) else Outcome.INTERRUPTED
        said = f"code or infrastructure failed, not the data. {type(error).__name__}: {error}"
        trace = "".join(traceback.format_exception(error))
        return cls(outcome, redact(f"{heading}: {said}"), traceback=redact(trace))


def publish(pipeline: Pipeline, audited: Audited) -> Ended:
    """Publishes a checked table if it can, and closes the attempt whether or not that succeeds."""
    attempt = audited.attempt
    try:
        attempt.record(audited.message, audited.results, audited.faults)
        publisher = _Publisher(pipeline, audited)
        while not (result := publisher.try_once()):
            pass  # another run replaced the version that this one had been compared with
        return result
    except Exception as error:
        failed = Ended.by(error, attempt)
        # If the store or run history is down, the attempt stays open until `recover` closes it.
        with suppress(Exception):
            date, said = attempt.day.date, str(failed.message)
            pipeline.settle(attempt.id, attempt.stage, date, failed.outcome, said)
        return failed
    finally:
        attempt.release()


class _Publisher:
    def __init__(self, pipeline: Pipeline, audited: Audited) -> None:
        self.pipeline, self.store, self.versions = pipeline, pipeline.store, pipeline.versions
        self.audited, self.attempt = audited, audited.attempt
        self.stage, self.day = audited.attempt.stage, audited.attempt.day

    def try_once(self) -> Ended | None:
        pipeline, versions, audited = self.pipeline, self.versions, self.audited
        date = self.day.date
        manifest = self._write(pipeline.current(self.stage, date))
        if is_new := manifest.version == manifest.build:
            versions.announce(manifest, self.attempt.id, audited.profile)
        with pipeline.publishing():
            if crashed := pipeline.unrecorded(self.stage, date):
                versions.make_current(crashed.manifest, crashed.attempt_id)
            incumbent = versions.current_of(self.stage, date)
            if not (objection := self._objection(manifest, incumbent)):
                is_confirmed = incumbent and incumbent.manifest.version == manifest.version
                if not (is_new or is_confirmed):
                    return None
                self._clear_the_way()
                if is_new:
                    self.store.publish(manifest, incumbent.manifest if incumbent else None)
                confirming = None if is_new else audited.profile
                versions.make_current(manifest, self.attempt.id, confirming)
                return Ended(manifest.outcome, audited.message, audited.results, manifest)
        pipeline.folder.remove(manifest.folder)
        ending = ended(self.attempt.id, objection.outcome, message=objection.message)
        if objection.outcome == Outcome.BLOCKED:
            ending = ending.values(failed_check=LOCKED, failure_kind=FailureKind.DATA)
        pipeline.database.write(ending)
        return objection

    def _write(self, published: Manifest | None) -> Manifest:
        tables, manifest = self.audited.tables, self.audited.manifest
        manifest = manifest.model_copy(update={"side_tables": dict.fromkeys(tables.side_tables)})
        is_same = published and self._has_same_content(published)
        if published and is_same and earlier_formats.can_be_built_on(published):
            file = published.model_dump(include={*_ABOUT_THE_FILE, "empty_columns"})
        else:
            checksum, size = self.store.write(manifest.folder, "candidate", tables.rows, manifest)
            file = {"content_hash": checksum, "checksum": checksum, "size": size}
            file["row_count"] = len(tables.rows)
            file["empty_columns"] = sorted(set(tables.rows.columns) - set(filled(tables.rows)))
            # A lost table that is rebuilt from the same inputs outdates nothing.
            if published and (is_same or (is_same is None and published.recipe == manifest.recipe)):
                file["content_hash"] = published.content_hash
        write = partial(self.store.write, manifest.folder, manifest=manifest)
        file["side_tables"] = {n: write(n, rows)[0] for n, rows in tables.side_tables.items()}
        manifest = manifest.model_copy(update=file)
        content = manifest.model_dump_json(indent=1).encode()
        self.pipeline.folder.write(f"{manifest.folder}/manifest.json", content)
        return manifest

    def _has_same_content(self, published: Manifest) -> bool | None:
        """True if the new table equals the published one. None if its files are damaged."""
        new, day, content = self.audited.tables, self.day, set(self.stage.declared.content)
        both = published, self.audited.manifest
        gaps = [(each.opening, [entry.entity for entry in each.withheld]) for each in both]
        if published.row_count != len(new.rows) or gaps[0] != gaps[1]:
            return False
        is_classified = any(feed.classifications for feed in day.settings.feeds)
        if published.is_of_an_earlier_format and not is_classified:
            content.discard("classifications")  # it then holds only what the rows already say
        names = content & new.side_tables.keys()
        try:
            old = self.store.load(published)
            if day.is_locked and "reconciliation" in names:
                frozen = late_figures.reconciliation(self.store, published)
                old = old if frozen is None else old.with_side_tables(reconciliation=frozen)
            if names != content & old.side_tables.keys():
                return False
            is_period = self.stage == Stage.ATTRIBUTION_INPUT
            if is_period and self.pipeline.terms.of(published, day) != terms_in_force(day):
                return False
            pairs = [(old.rows, new.rows)] + [
                (old.side_tables[n], new.side_tables[n]) for n in names
            ]
        except DamagedFileError:
            return None
        comparable = (earlier_formats.comparable(*pair, published, day) for pair in pairs)
        return all(pair and are_equal(*pair) for pair in comparable)

    def _objection(self, manifest: Manifest, incumbent: Version | None) -> Ended | None:
        """Says why not to publish: a lock, a decision made while it ran, or a newer run."""
        day, results = self.pipeline.day(self.day.date), self.audited.results
        replaced = [version.manifest.day for version in self.versions.overlapping(manifest)]
        if any(day.on(date).is_locked for date in (day.date, *replaced)):
            if not (incumbent and incumbent.manifest.content_hash == manifest.content_hash):
                said = "the day is locked, so this correction is not published."
                return Ended(Outcome.BLOCKED, f"{self.stage} {day}: {said}", results)
            if incumbent.manifest.version == manifest.version:
                # The new settings and reference rows give the same table, so they are no change.
                harmless = {"settings": manifest.settings, "slices": manifest.slices}
                self.versions.amend(incumbent.manifest.model_copy(update=harmless))
                return Ended(Outcome.PUBLISHED, None, results, incumbent.manifest)
        skip = day.decisions.skip_of(day.date)
        if skip and skip != self.day.decisions.skip_of(day.date):
            said = f"Skipped by {skip.decided_by} while it ran: {skip.reason}"
            return Ended(Outcome.SKIPPED, said)
        if self.stage.declared.covers_a_period and manifest.opening != day.opening:
            said = f"Its period came to open on {day.opening} while it ran."
            return Ended(Outcome.UNREADY, f"{self.stage} {day}: {said} Run: positions rerun {day}")
        if incumbent:
            # A table that was built from current inputs wins, and else the later attempt.
            theirs = not self.versions.changed_inputs(incumbent.manifest), incumbent.attempt_id
            if theirs > (not self.versions.changed_inputs(manifest), self.attempt.id):
                said = f"The newer run {incumbent.manifest.run_id} published first."
                return Ended(Outcome.SUPERSEDED, said)
        return None

    def _clear_the_way(self) -> None:
        """Undoes the day's skip, and withdraws any period that would then cover it twice."""
        pipeline, date = self.pipeline, self.day.date
        is_a_close = self.stage in (Stage.JOINED, Stage.ATTRIBUTION_INPUT)
        if is_a_close and pipeline.decisions().skip_of(date):
            pipeline.decide(Ruling.RESUME, date, "The day was delivered and run after all.")
        for other in (each.manifest for each in self.versions.overlapping(self.audited.manifest)):
            self.store.archive(other)
            self.versions.withdraw(other)
            if self.store.is_in_place(other):
                pipeline.folder.remove(pipeline.folder.published(self.stage, other.day))
