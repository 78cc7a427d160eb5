"""Audits a step's tables, and decides what may be published: all of them, a part, or nothing."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from positions_pipeline.errors import FailureKind, Outcome
from positions_pipeline.model import wording
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import CheckResult, Finding, Profile, Severity
from positions_pipeline.model.schemas import COLUMNS_OF, DATE, NUMBER, SCHEMAS, TEXT
from positions_pipeline.model.stages import (
    FETCHES,
    Stage,
    kinds_behind,
)
from positions_pipeline.model.tables import Tables, conform, null_counts
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.stages import terms, withholding
from positions_pipeline.stages.auditing import owners_of, run_checks
from positions_pipeline.stages.inputs import Inputs
from positions_pipeline.stages.outcomes import Audited, Ended
from positions_pipeline.stages.partial_versions import go_without, withheld_upstream
from positions_pipeline.store import versions
from positions_pipeline.store.attempts import Attempt
from positions_pipeline.store.manifests import Manifest
from positions_pipeline.transforms.attribution import require_whole_weights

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
    inherited = withheld_upstream(stage, day, tables, inputs)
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
        excused = {*inherited, *owners_of(faults, stage, day, tables)}
        results, profile = run_checks(pipeline, stage, day, tables, inputs, past, excused)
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
        withheld = go_without(pipeline, audited, withheld, blocking)
    if stage == Stage.ATTRIBUTION_INPUT:
        require_whole_weights(audited.tables.rows)
        verdicts = withholding.verdicts(audited.tables, withheld, day)
        audited.tables = audited.tables.with_side_tables(verdicts=verdicts)
    _require_complete(audited.tables.rows, stage)
    return audited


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


def _notice(stage: Stage, results: Sequence[CheckResult]) -> str | None:
    """What `status` says beside a published day: who is left out of it."""
    if stage != Stage.ATTRIBUTION_INPUT:
        return None
    left_out = [wording.message_of(r) for r in results if r.check == "all_present" and not r.passed]
    return " ".join(left_out) or None


def _require_complete(rows: pl.DataFrame, stage: Stage) -> None:
    """A table that breaks its schema is a bug, and is never written."""
    nulls = null_counts(rows)
    for column in COLUMNS_OF[stage]:
        if column.required and (
            nulls[column.name]
            or (column.type == NUMBER and not rows[column.name].is_finite().all())
        ):
            raise ValueError(f"{stage} has rows without {column.name}")
