"""Audits a step's tables, and decides what may be published: all of them, a part, or nothing."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import polars as pl

from positions_pipeline.checks.audit import Provenance, audit
from positions_pipeline.checks.candidate import Candidate
from positions_pipeline.errors import DamagedFileError, FailureKind, Outcome, WaitingError
from positions_pipeline.model import wording
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import CheckResult, Finding, Profile, Severity, Withheld
from positions_pipeline.model.schemas import COLUMNS_OF, DATE, NUMBER, SCHEMAS, TEXT
from positions_pipeline.model.stages import (
    FETCHES,
    Stage,
    holder_column,
    kinds_behind,
    with_downstream,
)
from positions_pipeline.model.tables import Tables, conform
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.stages import terms, withholding
from positions_pipeline.stages.inputs import Inputs
from positions_pipeline.stages.outcomes import Audited, Ended
from positions_pipeline.store import versions
from positions_pipeline.store.attempts import Attempt
from positions_pipeline.store.manifests import Manifest
from positions_pipeline.transforms.attribution import require_whole_weights
from positions_pipeline.transforms.samples import price_sample

# Of several causes, the first of these is the one to act on.
_GRAVITY = [Outcome.FAILED, Outcome.BLOCKED, Outcome.MISSING, Outcome.UNREADY, Outcome.WAITING]
_FAILURE_KINDS = {
    Outcome.BLOCKED: FailureKind.DATA,
    Outcome.MISSING: FailureKind.SOURCE,
    Outcome.FAILED: FailureKind.SOURCE,
}
_RATES = {"date": DATE, "currency": TEXT, "rate_date": DATE, "rate": NUMBER}


def judge(
    pipeline: Pipeline,
    attempt: Attempt,
    day: Day,
    tables: Tables,
    inputs: Inputs,
    states: Mapping[str, str],
) -> Audited | Ended:
    stage = attempt.stage
    attempt.details |= {"rows_read": inputs.rows_read, "waits_for": inputs.waits_for}
    inherited = _withheld_upstream(stage, day, tables, inputs)
    if stage == Stage.JOINED and inherited.keys() - inputs.withheld.keys():
        tables = withholding.without(tables, stage, inherited)
    faults = [
        replace(finding, is_final=True)
        for finding in tables.findings
        if not finding.severity and finding.holder not in inputs.withheld_benchmarks
    ]
    past = versions.profiles(pipeline.database, stage, day.date)
    results: list[CheckResult] = []
    profile = Profile(day.date, {}, {})
    if day.settings.withholds or not faults:
        excused = {*inherited, *(fault.holder for fault in faults if fault.holder)}
        if stage not in FETCHES:
            holders = tables.rows["portfolio_id"].unique().to_list() if faults else []
            excused |= {
                p
                for f in faults
                if f.benchmark
                for p in withholding.measured_against(f.benchmark, holders, day)
            }
        candidate = Candidate(
            stage,
            day,
            tables,
            None,
            past,
            _previous_sample(pipeline, stage, past),
            excused,
            _upstream(pipeline, stage, day),
        )
        results, profile = audit(candidate, _provenance(stage, day, inputs))
    blocking = _in_order_of_cause(faults, results)
    manifest = _draft(attempt, day, inputs, states, profile)
    _note_cause(attempt, blocking)

    refused = (
        withholding.whom_to_withhold(blocking, stage, day, tables, past)
        if day.settings.withholds
        else None
    )
    tables = _as_stored(tables, stage, inputs)
    remaining = withholding.without(tables, stage, refused) if refused else tables
    if blocking and (refused is None or remaining.rows.is_empty()):
        return _refuse(pipeline, attempt, tables, manifest, inputs, blocking, results, faults)

    audited = Audited(
        attempt, day, remaining, manifest, profile, results, faults, _notice(stage, results)
    )
    audited.manifest = manifest.model_copy(update={"notice": audited.message})
    withheld = inherited | (refused or {})
    if withheld:
        if refused:
            pipeline.store.quarantine(withholding.only(tables, stage, refused), manifest)
        withheld = _go_without(pipeline, audited, withheld, blocking)
    if stage == Stage.ATTRIBUTION_INPUT:
        require_whole_weights(audited.tables.rows)
        verdicts = withholding.verdicts(audited.tables, withheld, day)
        audited.tables = replace(
            audited.tables, side_tables={**audited.tables.side_tables, "verdicts": verdicts}
        )
    _require_complete(audited.tables.rows, stage)
    return audited


def _withheld_upstream(
    stage: Stage, day: Day, tables: Tables, inputs: Inputs
) -> dict[str, Withheld]:
    """The portfolios that the inputs lack, and those whose benchmark they lack."""
    withheld = dict(inputs.withheld)
    for benchmark, entry in inputs.withheld_benchmarks.items():
        for portfolio in withholding.measured_against(
            benchmark, tables.rows["portfolio_id"].unique().to_list(), day
        ):
            withheld.setdefault(portfolio, replace(entry, holder=portfolio))
    holders = set(tables.rows["portfolio_id"].unique()) if withheld else set()
    if withheld and holders <= withheld.keys():
        waits_for = next((entry.day for entry in withheld.values() if entry.day), day.date)
        causes = " ".join(wording.who_is_withheld(list(withheld.values()))[:3])
        raise WaitingError(f"Every portfolio is withheld. {causes}", waits_for)
    return withheld


def _provenance(stage: Stage, day: Day, inputs: Inputs) -> Provenance:
    restarts: dict[str, set[str]] = {}
    for manifest in inputs.manifests:
        for name, holders in manifest.restarts.items():
            if manifest.stage == Stage.FETCH_CONSTITUENTS:
                # A benchmark's size shows in the rows of each portfolio measured against it.
                using = (withholding.measured_against(b, day.portfolios, day) for b in holders)
                holders = [EVERY_OTHER] if EVERY_OTHER in holders else list(set().union(*using))
            restarts.setdefault(name.partition(":")[0], set()).update(holders)
    return Provenance(
        restarts, {f"{each.feed} {each.day}": each.digest for each in inputs.delivered}
    )


def _previous_sample(
    pipeline: Pipeline, stage: Stage, past: Sequence[Profile]
) -> pl.DataFrame | None:
    version = (
        stage in FETCHES and past and versions.current_of(pipeline.database, stage, past[0].day)
    )
    if not version:
        return None
    if "sample" in version.manifest.side_tables:
        return pipeline.store.read_side(version.manifest, "sample")
    # Format 1 had one feed of each kind, and kept its sample in another form.
    rows = pipeline.store.read(version.manifest).with_columns(
        feed=pl.lit(FETCHES[stage].value, TEXT)
    )
    return price_sample(rows, holder_column(stage))


def _upstream(
    pipeline: Pipeline, stage: Stage, day: Day
) -> dict[Stage, Callable[[], pl.DataFrame]]:
    def rows(earlier: Stage) -> pl.DataFrame:
        return pipeline.store.read(pipeline.published(earlier, day.date))

    return {
        each: partial(rows, each)
        for each in Stage
        if each != stage and stage in with_downstream(each)
    }


def _in_order_of_cause(faults: Sequence[Finding], results: Sequence[CheckResult]) -> list[Finding]:
    found = [finding for result in results for finding in result.findings if finding.blocks]
    # Whatever else fails on an empty table fails because it is empty.
    empty = {finding.feed for finding in found if finding.check == "not_empty"}
    found = [
        finding for finding in found if finding.feed not in empty or finding.check == "not_empty"
    ]
    return sorted([*faults, *found], key=lambda finding: _GRAVITY.index(finding.outcome))


def _draft(
    attempt: Attempt, day: Day, inputs: Inputs, states: Mapping[str, str], profile: Profile
) -> Manifest:
    stage, slices = attempt.stage, inputs.slices()
    name = f"{attempt.started_at:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}"
    compared_with = {each.kind.value: states[each.kind] for each in slices}
    is_period = stage == Stage.ATTRIBUTION_INPUT
    return Manifest(
        stage=stage,
        day=day.date,
        version=name,
        build=name,
        run_id=attempt.run.run_id,
        inputs=list(inputs.inputs.values()),
        deliveries=list(inputs.delivered),
        slices=slices,
        compared_with=compared_with
        | ({terms.SETTINGS: terms.of_settings(day.settings)} if is_period else {}),
        selection=terms.selection(stage, day) if stage in FETCHES else None,
        opening=day.opening if is_period else None,
        skipped_portfolios=sorted(day.skipped_portfolios),
        restarts=profile.restarts,
    )


def _note_cause(attempt: Attempt, blocking: Sequence[Finding]) -> None:
    if blocking:
        first = blocking[0]
        attempt.details |= {
            "failed_check": first.check,
            "failure_kind": _FAILURE_KINDS.get(first.outcome),
        }
    for finding in reversed(blocking):
        result = attempt.feeds.get(finding.feed or "")
        if result and result.row_count is not None:
            is_partial = finding.holder and result.outcome != Outcome.BLOCKED
            outcome = Outcome.PARTIAL if is_partial else Outcome.BLOCKED
            attempt.feeds[result.feed] = replace(result, outcome=outcome, message=finding.text)


def _as_stored(tables: Tables, stage: Stage, inputs: Inputs) -> Tables:
    side_tables = dict(tables.side_tables)
    if used := inputs.rates_used():
        side_tables["rates"] = pl.DataFrame(used, _RATES, orient="row")
    return Tables(conform(tables.rows, SCHEMAS[stage]), side_tables, notes=tables.notes)


def _refuse(
    pipeline: Pipeline,
    attempt: Attempt,
    tables: Tables,
    manifest: Manifest,
    inputs: Inputs,
    blocking: Sequence[Finding],
    results: Sequence[CheckResult],
    faults: Sequence[Finding],
) -> Ended:
    stage, date, first = attempt.stage, attempt.day, blocking[0]
    has_rows = not all(finding in faults and not finding.holder for finding in blocking)
    if has_rows:
        pipeline.store.quarantine(tables, manifest)
    for name, feed in attempt.feeds.items():
        if feed.outcome == Outcome.PARTIAL:
            attempt.feeds[name] = replace(feed, outcome=Outcome.BLOCKED)
    # A fault that a check is named for, such as a repeated header, shows as that check's result.
    named = {fault.check: fault for fault in faults if fault.check}
    feeds = " and ".join(kinds_behind(stage))
    results = [r for r in results if r.check not in named]
    results += [
        CheckResult(name, Severity.BLOCK, f.feed or feeds, "", [f]) for name, f in named.items()
    ]

    receivers = inputs.fetch.receivers if inputs.fetch else {}
    files = [
        file
        for feed in dict.fromkeys(f.feed for f in blocking)
        if feed in receivers
        for file in receivers[feed].files
    ]
    stands = versions.current_of(pipeline.database, stage, date) is not None
    message = redact(wording.refusal(stage, date, blocking, files, stands, has_rows))
    attempt.end(
        first.outcome, message, results, [fault for fault in faults if fault not in named.values()]
    )
    return Ended(first.outcome, message, results)


def _go_without(
    pipeline: Pipeline, audited: Audited, withheld: dict[str, Withheld], blocking: Sequence[Finding]
) -> dict[str, Withheld]:
    """Makes `audited` a partial version, and returns who is withheld from it.

    A holder that was published keeps its last good rows. In a fetch those are inputs like any
    other, so it is not withheld at all. In a period they are no longer what the inputs give.
    """
    stage, day, manifest = audited.attempt.stage, audited.day, audited.manifest
    version = versions.current_of(pipeline.database, stage, day.date)
    kept: list[str] = []
    earlier_measures, deliveries = {}, manifest.deliveries
    if version and _can_lend_rows(version.manifest, manifest):
        with suppress(DamagedFileError):
            published = pipeline.store.load(version.manifest).tables
            kept = sorted(withheld.keys() & set(published.rows[holder_column(stage)].unique()))
    if version and kept:
        audited.tables = withholding.with_last_good_rows(audited.tables, published, stage, kept)
        earlier_measures = versions.measures_of(pipeline.database, [version.manifest.version])[
            version.manifest.version
        ]
        older = [
            each
            for each in pipeline.store.deliveries_behind(version.manifest)
            if each not in deliveries
        ]
        deliveries = [*older, *deliveries]
    audited.profile = withholding.profile_without(audited.profile, withheld, earlier_measures, kept)
    if stage in FETCHES:
        withheld = {holder: entry for holder, entry in withheld.items() if holder not in kept}
    if blocking:
        audited.message = redact(wording.withholding(stage, day.date, blocking, kept))
    elif stage == Stage.ATTRIBUTION_INPUT:
        audited.message = f"{stage} {day}: published without {wording.listed(sorted(withheld))}."
    is_partial = blocking or stage == Stage.ATTRIBUTION_INPUT
    audited.manifest = manifest.model_copy(
        update={
            "withheld": [withheld[holder] for holder in sorted(withheld)],
            "deliveries": deliveries,
            "outcome": Outcome.PARTIAL if is_partial else Outcome.PUBLISHED,
        }
    )
    return withheld


def _can_lend_rows(published: Manifest, new: Manifest) -> bool:
    if new.stage in FETCHES:
        return published.format_version == new.format_version
    return new.stage == Stage.ATTRIBUTION_INPUT and published.opening == new.opening


def _notice(stage: Stage, results: Sequence[CheckResult]) -> str | None:
    """What `status` says beside a published day: who is left out of it."""
    if stage != Stage.ATTRIBUTION_INPUT:
        return None
    left_out = [wording.message_of(r) for r in results if r.check == "all_present" and not r.passed]
    return " ".join(left_out) or None


def _require_complete(rows: pl.DataFrame, stage: Stage) -> None:
    """A table that breaks its schema is a bug, and is never written."""
    for column in COLUMNS_OF[stage]:
        values = rows[column.name]
        if column.required and (
            values.has_nulls() or (column.type == NUMBER and not values.is_finite().all())
        ):
            raise ValueError(f"{stage} has rows without {column.name}")
