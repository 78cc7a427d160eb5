"""Runs a table's checks, and decides what may be published: all of it, a part, or nothing."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from positions_pipeline.checks.audit import audit, with_faults
from positions_pipeline.checks.candidate import Candidate, Provenance
from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.model.findings import CheckResult, Finding, Profile
from positions_pipeline.model.schemas import DATE, NUMBER, TEXT, as_stored
from positions_pipeline.model.stages import (
    FETCHES,
    NEVER_QUIET,
    Stage,
    entity_column,
    with_downstream,
)
from positions_pipeline.model.tables import Tables
from positions_pipeline.model.wording import advice_for, grouped, listed, message_of, sentences
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.settings.sections import EVERY_OTHER
from positions_pipeline.stages import changes
from positions_pipeline.stages.holding_back import HoldingBack
from positions_pipeline.stages.inputs import Inputs
from positions_pipeline.stages.publishing import Audited, Ended
from positions_pipeline.store.attempts import Attempt
from positions_pipeline.store.manifests import Manifest

# When a table is refused for several causes, the earliest in this list is reported first.
_GRAVITY = [Outcome.FAILED, Outcome.BLOCKED, Outcome.MISSING, Outcome.UNREADY, Outcome.WAITING]
_OF_SOURCES = dict.fromkeys((Outcome.MISSING, Outcome.FAILED), FailureKind.SOURCE)
_FAILURE_KINDS = {Outcome.BLOCKED: FailureKind.DATA, **_OF_SOURCES}
# The checks that refuse a file which was cut short.
_OF_SIZE = ("volume_band", "rolls_forward")
_RATES = {"date": DATE, "currency": TEXT, "rate_date": DATE, "rate": NUMBER}


@dataclass
class Auditor:
    pipeline: Pipeline
    attempt: Attempt
    inputs: Inputs
    stamps: dict[str, str]
    """The digests of the settings and the files, taken before any file was read."""

    def __post_init__(self) -> None:
        self.stage, self.day = self.attempt.stage, self.attempt.day
        self.past = self.pipeline.versions.profiles(self.stage, self.day.date)

    def audit(self, tables: Tables) -> Audited | Ended:
        """Returns the table without any held-back account, or `Ended` if all of it is refused."""
        stage, day, attempt = self.stage, self.day, self.attempt
        attempt.details["rows_read"] = self.inputs.rows_read
        holding = HoldingBack(self.pipeline, stage, day, self.past)
        inherited = holding.inherited(tables, self.inputs.withheld)
        tables = holding.without(tables, inherited)
        absent = {*inherited, *self.inputs.withheld["benchmark_id"]}
        found = (each for each in tables.findings if each.is_fault and each.entity not in absent)
        faults = [replace(each, is_final=True) for each in found]
        results, profile = list[CheckResult](), Profile(day.date, {}, {})
        if day.settings.withholds or not faults:
            named = {each.entity: each for each in faults if each.entity}
            stopped = (holding.stopped_by(fault, tables) for fault in named.values())
            results, profile = audit(self._candidate(tables, {*inherited, *named}.union(*stopped)))
        blocking = self._causes(faults, results, tables)
        results, unchecked = with_faults(results, faults, stage, day.settings)
        manifest = self._manifest(tables, profile, results)

        refused = holding.refused(blocking, tables) if day.settings.withholds else None
        tables = replace(tables, findings=(), workings={})
        if used := self.inputs.references.rates_used():
            tables = tables.with_side_tables(rates=pl.DataFrame(used, _RATES, orient="row"))
        passed = holding.without(tables, refused or {})
        # An empty table of transactions is still right for the portfolios that did not trade.
        needs_rows = stage in NEVER_QUIET or day.portfolios <= {*(refused or ())}
        is_refused = bool(blocking) and (refused is None or (needs_rows and passed.rows.is_empty()))
        self._note(blocking, is_refused)
        if is_refused:
            if any(finding.entity or not finding.is_fault for finding in blocking):
                self.pipeline.store.quarantine(tables, manifest)
            message = self._refusal(blocking)
            attempt.record(message, results, unchecked, blocking[0].outcome)
            attempt.release()
            return Ended(blocking[0].outcome, message, results)

        if refused:
            self.pipeline.store.quarantine(holding.only(tables, refused), manifest)
        passed = replace(passed, rows=as_stored(passed.rows, stage))
        read, notice = self.inputs.sources.references_read, manifest.notice
        audited = Audited(attempt, passed, manifest, profile, results, unchecked, notice, read)
        holding.go_without(audited, inherited | (refused or {}), blocking)
        return audited

    def _candidate(self, tables: Tables, excused: Collection[str]) -> Candidate:
        pipeline, stage, day = self.pipeline, self.stage, self.day
        sample, ordinary, restarts = None, set[str](), defaultdict(set)
        if "sample" in tables.side_tables:
            if self.past:
                last_good = pipeline.published(stage, self.past[0].day)
                sample = pipeline.store.read_side(last_good, "sample")
            if day.settings.transactions and (current := pipeline.current(stage, day.date)):
                ordinary.update(*pipeline.versions.measures_of(current).values())
                ordinary.difference_update(*current.restarts.values())
        for manifest in self.inputs.manifests:
            for name, entities in manifest.restarts.items():
                if entity_column(manifest.stage) == "benchmark_id" and EVERY_OTHER not in entities:
                    # A benchmark's size affects the row count of each portfolio that has it.
                    entities = list(day.measured_against(entities, day.portfolios))
                restarts[name.partition(":")[0]].update(entities)
        deliveries = {f"{each.feed} {each.day}": each.digest for each in self.inputs.delivered()}
        doubts = [doubt for manifest in self.inputs.manifests for doubt in manifest.doubts]
        behind = Provenance(restarts, deliveries, doubts, self._rows_of)
        return Candidate(stage, day, tables, None, self.past, sample, excused, ordinary, behind)

    def _rows_of(self, stage: Stage) -> pl.DataFrame:
        return self.pipeline.store.read(self.pipeline.published(stage, self.day.date))

    def _causes(
        self, faults: list[Finding], results: Sequence[CheckResult], tables: Tables
    ) -> list[Finding]:
        """Returns the blocking findings, the likeliest cause first."""
        found = [finding for result in results for finding in result.blocking]
        # On an empty table, other checks fail only because it is empty.
        empty = {finding.feed for finding in found if finding.check == "not_empty"}
        found = [each for each in found if each.feed not in empty or each.check == "not_empty"]
        found = sorted([*faults, *found], key=lambda finding: _GRAVITY.index(finding.outcome))

        # The first finding about an account's size names its files. A refused fetch lists them all.
        first = {f.entity: f for f in reversed(found) if f.check in _OF_SIZE and f.entity}
        if not first or (self.stage in FETCHES and not self.day.settings.withholds):
            return found
        rows = tables.rows if self.stage in FETCHES else self._rows_of(Stage.FETCH_POSITIONS)
        account, file = pl.col(entity_column(self.stage)), pl.format("{} (feed {})", "file", "feed")
        theirs = rows.lazy().filter(account.is_in(list(first))).select(account, "feed", "file")
        files = theirs.unique().drop_nulls().group_by(account).agg(file.sort()).collect().rows()
        said = {id(first[name]): f" Its holdings are in {listed(own, 3)}." for name, own in files}
        return [replace(each, text=each.text + said.get(id(each), "")) for each in found]

    def _manifest(
        self, tables: Tables, profile: Profile, results: Sequence[CheckResult]
    ) -> Manifest:
        stage, day, slices = self.stage, self.day, self.inputs.references.slices(tables.side_tables)
        name = f"{self.attempt.started_at:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}"
        absences = [message_of(result) for result in results if result.check == "all_present"]
        return Manifest(
            stage=stage,
            day=day.date,
            version=name,
            build=name,
            run_id=self.attempt.run.run_id,
            inputs=list(self.inputs.versions.values()),
            deliveries=self.inputs.delivered(),
            slices=slices,
            compared_with=self.stamps,
            selection=changes.selection(stage, day),
            settings=changes.keys_of(stage, day.settings, any(s.kind == Kind.FX for s in slices)),
            opening=day.opening if stage.declared.covers_a_period else None,
            skipped_portfolios=sorted(day.skipped_portfolios),
            restarts=profile.restarts,
            doubts=[replace(doubt, text=redact(doubt.text)) for doubt in profile.doubts],
            notice=" ".join(absences) if len(tables.side_tables.get("left_out", ())) else None,
        )

    def _note(self, blocking: Sequence[Finding], is_refused: bool) -> None:
        """Puts the cause in the attempt's record, and in that of each feed at fault."""
        attempt = self.attempt
        if blocking:
            attempt.details |= {
                "failed_check": blocking[0].check,
                "failure_kind": _FAILURE_KINDS.get(blocking[0].outcome),
                "waits_for": next((each.waits_for for each in blocking if each.waits_for), None),
            }
        for name, own in grouped(blocking, lambda finding: finding.feed or "").items():
            if (result := attempt.feeds.get(name)) and result.row_count is not None:
                is_partial = not is_refused and all(finding.entity for finding in own)
                outcome = Outcome.PARTIAL if is_partial else Outcome.BLOCKED
                attempt.feeds[name] = replace(result, outcome=outcome, message=own[0].text)

    def _refusal(self, blocking: Sequence[Finding]) -> str:
        (check, likeliest), *others = grouped(blocking, lambda finding: finding.check).items()
        by = f"refused by {check}. " if check else ""
        lines = [f"{self.stage} {self.day}: {by}{sentences(likeliest)}"]
        lines += [f"Also{f' by {name}' if name else ''}. {sentences(own)}" for name, own in others]
        stages = with_downstream(self.stage)
        current = any(self.pipeline.current(stage, self.day.date) for stage in stages)
        lines += ["The published version is unchanged." if current else "Nothing was published."]
        if feeds := dict.fromkeys(finding.feed for finding in blocking if finding.feed):
            files = listed(self.inputs.sources.files_of(feeds), 3)
            lines.append(f"  feed:    {listed(feeds)}{files and f', from {files}'}")
        lines += [f"  next:    {advice}" for advice in advice_for(likeliest)]
        return redact("\n".join(lines))
