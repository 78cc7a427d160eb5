"""Runs a stage's checks on a candidate, and weighs what they find against what was accepted."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl
from blake3 import blake3

from positions_pipeline.checks.candidate import Candidate, Verdict
from positions_pipeline.checks.registry import CHECKS, Check, checks_on
from positions_pipeline.model.decisions import Decision
from positions_pipeline.model.findings import CheckResult, Finding, Profile, Severity
from positions_pipeline.model.schemas import SCHEMAS
from positions_pipeline.model.stages import FETCHES, holder_column, kinds_behind
from positions_pipeline.model.tables import filled
from positions_pipeline.settings.section import EVERY_OTHER

# Where a row stood is no part of what it holds.
_PLACE = ("file", "row", "copy")
# Sums taken in another order differ in their last digits.
_DIGITS = 9


@dataclass(frozen=True)
class Provenance:
    """What an audit needs to know of the inputs."""

    restarts: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By check, the holders that were accepted in the tables that this one is built from."""
    deliveries: Mapping[str, str] = field(default_factory=dict)


def audit(candidate: Candidate, provenance: Provenance) -> tuple[list[CheckResult], Profile]:
    settings, stage = candidate.day.settings, candidate.stage
    feeds = settings.feeds_of(FETCHES[stage]) if stage in FETCHES else []
    parts = [replace(candidate, feed=f) for f in feeds if f.name in candidate.tables.workings]
    results, measures, restarts = [], {}, {}
    for declared in checks_on(stage, settings):
        # The built-in checks judge each feed by its own history. A firm's own see the whole table.
        for part in parts if feeds and declared.name in CHECKS else [candidate]:
            verdict = declared.evaluate(part, **declared.limits)
            inherited = (
                provenance.restarts.get(declared.name, ()) if declared.follows_the_rows else ()
            )
            result = _judge(declared, verdict, part, inherited, provenance)
            results.append(result)
            for measure, values in verdict.remember.items():
                measures[part.remembered_as(measure)] = dict(values.drop_nulls().rows())
            accepted = {finding.holder or EVERY_OTHER for finding in result.accepted}
            if restarted := accepted.union(inherited):
                restarts[part.remembered_as(declared.name)] = sorted(restarted)
    return results, Profile(candidate.day.date, measures, restarts)


def _judge(
    declared: Check,
    verdict: Verdict,
    candidate: Candidate,
    inherited: Collection[str],
    provenance: Provenance,
) -> CheckResult:
    feed = candidate.feed.name if candidate.feed else None
    on_the_way = [
        finding
        for finding in candidate.tables.findings
        if finding.severity and finding.check == declared.name and finding.feed in (None, feed)
    ]
    findings = [
        replace(
            finding,
            check=declared.name,
            feed=feed,
            severity=Severity.BLOCK if finding.is_final else finding.severity or declared.severity,
            advice=declared.advice if finding.advice is None else finding.advice,
        )
        for finding in [*on_the_way, *verdict.findings]
        if finding.holder not in candidate.excused
    ]
    standing, accepted = [], list(verdict.explained)
    by = "The total value shows that nothing is missing" if accepted else None
    accepts = candidate.day.decisions.accepts(candidate.day.date, declared.name)
    for finding in _with_keys(findings, candidate):
        if finding.is_final:
            standing.append(finding)
        elif decision := next((d for d in accepts if _covers(d, finding, provenance)), None):
            accepted.append(finding)
            by = f"Accepted by {decision.decided_by} ({decision.reason})"
        elif EVERY_OTHER in inherited or finding.holder in inherited:
            accepted.append(finding)
            by = by or _accepted_upstream(declared, candidate)
        else:
            standing.append(finding)
    severity = declared.severity
    if standing:
        severity = Severity.BLOCK if any(f.blocks for f in standing) else Severity.WARN
    value = None if verdict.value is None else float(verdict.value)
    feeds = feed or " and ".join(kinds_behind(candidate.stage))
    return CheckResult(
        declared.name,
        severity,
        feeds,
        verdict.summary,
        standing,
        value,
        verdict.limits,
        accepted,
        by,
    )


def _covers(accept: Decision, finding: Finding, provenance: Provenance) -> bool:
    if finding.key in accept.covers:
        return True
    is_same_bytes = (
        bool(accept.deliveries) and accept.deliveries.items() <= provenance.deliveries.items()
    )
    return is_same_bytes and accept.portfolio_id in (None, finding.holder)


def _accepted_upstream(declared: Check, candidate: Candidate) -> str:
    day = candidate.day
    accepts = [
        d for date in (day.last_close, day.date) for d in day.decisions.accepts(date, declared.name)
    ]
    by = f" by {accepts[-1].decided_by} ({accepts[-1].reason})" if accepts else ""
    return f"Accepted at an earlier stage{by}"


def _with_keys(findings: Sequence[Finding], candidate: Candidate) -> list[Finding]:
    """A key names the finding and, if it blocks, its holder's rows. With other rows it is new."""
    holders = {f.portfolio or f.benchmark for f in findings if f.blocks and not f.is_final}
    rows = _digests(candidate, holders) if holders else {}
    keyed = []
    for finding in findings:
        what = finding.text if finding.value is None else f"{finding.value:.6g}"
        names = (str(candidate.stage), finding.feed, finding.holder, finding.security, what)
        shown_on = rows.get(finding.holder, "") if finding.blocks else ""
        keyed.append(replace(finding, key=blake3(f"{names}{shown_on}".encode()).hexdigest(12)))
    return keyed


def _digests(candidate: Candidate, holders: set[str | None]) -> dict[str | None, str]:
    """A digest of each holder's rows, whatever their order. None stands for all the rows."""
    column = holder_column(candidate.stage)
    names = [
        name for name in filled(candidate.rows, SCHEMAS[candidate.stage]) if name not in _PLACE
    ]
    if column not in names:
        return {}
    rows = candidate.rows.select(names)
    if None not in holders:
        rows = rows.filter(pl.col(column).is_in(list(holders)))
    rows = rows.with_columns(pl.col(pl.Float64).round_sig_figs(_DIGITS))
    digests: dict[str | None, str] = {}
    for (holder,), own in rows.group_by(column):
        lines = sorted(own.write_csv(include_header=False).splitlines())
        digests[holder] = blake3("\n".join(lines).encode()).hexdigest()
    return {**digests, None: blake3("".join(sorted(digests.values())).encode()).hexdigest()}
