"""Runs a stage's checks on a table, weighs the doubts, and sets aside what a person has accepted.

A doubt's stake is how far the return would move if the other reading were right. An account is
refused if its stakes add up to more than `max_doubt_bp`. Otherwise each of 1 bp or more warns.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl
from blake3 import blake3

from positions_pipeline.books.deliveries import NOT_CONTENT
from positions_pipeline.checks.candidate import Candidate, Judgement, remembered_as
from positions_pipeline.checks.registry import CHECKS, Check, checks_on
from positions_pipeline.model.findings import CheckResult, Finding, Profile, Severity
from positions_pipeline.model.schemas import SCHEMAS
from positions_pipeline.model.stages import FETCHES, Stage, entity_column, kinds_behind
from positions_pipeline.model.tables import filled
from positions_pipeline.model.wording import grouped
from positions_pipeline.settings import Settings
from positions_pipeline.settings.sections import EVERY_OTHER

# Sums taken in another order differ in their last digits, and may come to a hair above nothing.
_DIGITS, _NOTHING = 9, 1e-13
# The check under which `attribution_input` reports the doubts left open by earlier stages.
_WEIGHS_INHERITED_DOUBTS = "plausible_returns"
Whose = tuple[str | None, str | None]
"""Identifies a portfolio as (name, None) or a benchmark as (None, name), as names may coincide."""
SMALLEST_STAKE_BP = 1


@dataclass
class _Evaluation:
    """The outcome of running one check on one table, or on one feed's rows of that table."""

    check: Check
    candidate: Candidate
    judgement: Judgement
    findings: list[Finding] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)

    def add(self, found: Iterable[Finding], feed: str | None) -> None:
        """Fills in the findings. Unless it is configured, a doubt's severity follows its size."""
        for each in found:
            if each.entity not in self.candidate.excused:
                is_doubt = each.stake_bp is not None
                usual = self.check.set_severity if is_doubt else self.check.severity
                severity = Severity.BLOCK if each.is_final else each.severity or usual
                advice = self.check.advice if each.advice is None else each.advice
                named = replace(each, check=self.check.name, feed=feed, key=None, advice=advice)
                kept = self.doubts if is_doubt else self.findings
                kept.append(replace(named, severity=severity))

    @property
    def accepted_upstream(self) -> Collection[str]:
        restarts = self.candidate.provenance.restarts
        return restarts.get(self.check.name, ()) if self.check.follows_the_rows else ()

    def result(self) -> CheckResult:
        name, judgement, candidate = self.check.name, self.judgement, self.candidate
        day, unaccepted, accepted = candidate.day, [], list(judgement.explained)
        by = "The account's value or transactions explain it" if accepted else None
        for finding in _with_keys(self.findings, candidate):
            if not finding.is_final and (decision := candidate.accept_of(finding)):
                accepted.append(finding)
                by = f"Accepted by {decision.decided_by} ({decision.reason})"
            elif not finding.is_final and {EVERY_OTHER, finding.entity} & {*self.accepted_upstream}:
                accepted.append(finding)
                earlier = [*day.decisions.accepts(day.last_close, name)]
                accepts = [*earlier, *day.decisions.accepts(day.date, name)]
                who = f" by {accepts[-1].decided_by} ({accepts[-1].reason})" if accepts else ""
                by = by or f"Accepted at an earlier stage{who}"
            else:
                unaccepted.append(finding)
        severity = self.check.severity
        if unaccepted:
            severity = Severity.BLOCK if any(f.blocks for f in unaccepted) else Severity.WARN
        value = None if judgement.value is None else float(judgement.value)
        feeds = candidate.feed.name if candidate.feed else _feeds_of(candidate.stage, day.settings)
        summary, limits = judgement.summary, judgement.limits
        return CheckResult(name, severity, feeds, summary, unaccepted, value, limits, accepted, by)


def audit(candidate: Candidate) -> tuple[list[CheckResult], Profile]:
    evaluations = list(_evaluations(candidate))
    open_doubts = _weigh_doubts(evaluations, candidate)
    results, measures, restarts = [], {}, {}
    for each in evaluations:
        results.append(result := each.result())
        for measure, values in each.judgement.remember.items():
            measures[remembered_as(measure, each.candidate.feed)] = dict(values.drop_nulls().rows())
        accepted = {f.entity or EVERY_OTHER for f in result.accepted if f.stake_bp is None}
        if restarted := accepted.union(each.accepted_upstream):
            restarts[remembered_as(result.check, each.candidate.feed)] = sorted(restarted)
    return results, Profile(candidate.day.date, measures, restarts, open_doubts)


def with_faults(
    results: Sequence[CheckResult], faults: Sequence[Finding], stage: Stage, settings: Settings
) -> tuple[list[CheckResult], list[Finding]]:
    """Adds the errors met in building the table, and returns those whose check is not run here.

    A fault that names no check, such as a missing file, fails `all_present`.
    """
    declared = {each.name for each in checks_on(stage, settings)}
    behind = _feeds_of(stage, settings)
    shown = {(result.check, result.feed): result for result in results}
    by_result = grouped(faults, lambda fault: (fault.check or "all_present", fault.feed or behind))
    for (name, feed), found in by_result.items():
        if name in declared:
            result = shown.get((name, feed)) or CheckResult(name, Severity.BLOCK, feed, "")
            findings = [*found, *result.findings]
            shown[name, feed] = replace(result, severity=Severity.BLOCK, findings=findings)
    return [*shown.values()], [f for f in faults if (f.check or "all_present") not in declared]


def _feeds_of(stage: Stage, settings: Settings) -> str:
    return " and ".join(kinds_behind(stage, settings))


def _evaluations(candidate: Candidate) -> Iterator[_Evaluation]:
    settings, stage = candidate.day.settings, candidate.stage
    feeds = settings.feeds_of(FETCHES[stage]) if stage in FETCHES else []
    parts = [replace(candidate, feed=f) for f in feeds if f.name in candidate.tables.workings]
    on_the_way = [finding for finding in candidate.tables.findings if not finding.is_fault]
    for declared in checks_on(stage, settings):
        # The built-in checks judge each feed by its own history. A firm's own see the whole table.
        for part in parts if stage in FETCHES and declared.name in CHECKS else [candidate]:
            evaluation = _Evaluation(declared, part, declared.evaluate(part, **declared.limits))
            feed = part.feed.name if part.feed else None
            own = [f for f in on_the_way if f.check == declared.name and f.feed in (None, feed)]
            evaluation.add([*own, *evaluation.judgement.findings], feed)
            yield evaluation


def _weigh_doubts(evaluations: Sequence[_Evaluation], candidate: Candidate) -> list[Finding]:
    """Turns doubts into findings, and returns those that a later stage must decide.

    A doubt is reported once: where it blocks, or else at `attribution_input`. Only that stage is
    blocked if there are official returns, as one that agrees settles the doubt. The pipeline's
    first close has no return, so its doubts wait for the next trading day.
    """
    settings, is_period = candidate.day.settings, candidate.stage == Stage.ATTRIBUTION_INPUT
    proved = {entity for each in evaluations for entity in each.judgement.proves}
    left_open = [d for d in candidate.provenance.doubts if d.entity not in candidate.excused]
    for each in evaluations:
        if each.check.name == _WEIGHS_INHERITED_DOUBTS:
            each.add(left_open, None)
            left_open = []
        each.doubts = _with_keys(unsettled(each.doubts, proved), each.candidate)

    def is_open(doubt: Finding) -> bool:
        return doubt.severity is None and not candidate.accept_of(doubt)

    left_open += [doubt for each in evaluations for doubt in each.doubts if is_open(doubt)]
    may_refuse = is_period or (candidate.day.has_period and not settings.official)
    stakes = grouped(left_open if may_refuse else (), whose).items()
    most = settings.max_doubt_bp
    refused = {who for who, own in stakes if sum(doubt.stake_bp or 0 for doubt in own) > most}
    for each in evaluations:
        for doubt in each.doubts:
            is_reported = is_period or not is_open(doubt) or whose(doubt) in refused
            if is_reported and (finding := weighed(doubt, refused, most)):
                each.findings.append(finding)
    reported = {doubt.key for each in evaluations for doubt in each.findings}
    return [] if is_period else [doubt for doubt in left_open if doubt.key not in reported]


def _with_keys(findings: Sequence[Finding], candidate: Candidate) -> list[Finding]:
    """Gives each finding the `key` by which `positions accept` refers to it.

    The key of a finding that can block covers its account's rows, so an accept lapses with them.
    """

    def may_block(finding: Finding) -> bool:
        return finding.blocks or (finding.stake_bp or 0) >= SMALLEST_STAKE_BP

    entities = {f.entity for f in findings if may_block(f) and not (f.is_final or f.key)}
    rows, keyed = _digests(candidate, entities) if entities else {}, []
    for finding in findings:
        measured = finding.value if finding.stake_bp is None else finding.stake_bp
        what = finding.text if measured is None else f"{measured:.6g}"
        names = (str(candidate.stage), finding.feed, finding.entity, finding.security, what)
        shown_on = rows.get(finding.entity, "") if may_block(finding) else ""
        key = finding.key or blake3(f"{names}{shown_on}".encode()).hexdigest(12)
        keyed.append(replace(finding, key=key))
    return keyed


def _digests(candidate: Candidate, entities: set[str | None]) -> dict[str | None, str]:
    """Returns a hash of each account's rows in any order, and under None one of the whole table."""
    column, schema = entity_column(candidate.stage), SCHEMAS[candidate.stage]
    names = [name for name in filled(candidate.rows, schema) if name not in NOT_CONTENT]
    if column not in names:
        return {}
    rows, number = candidate.rows.select(names), pl.col(pl.Float64)
    if None not in entities:
        rows = rows.filter(pl.col(column).is_in(list(entities)))
    rounded = pl.when(number.abs() < _NOTHING).then(0.0).otherwise(number.round_sig_figs(_DIGITS))
    digests: dict[str | None, str] = {}
    for (entity,), own in rows.with_columns(rounded.name.keep()).group_by(column):
        lines = sorted(own.select(filled(own)).write_csv(include_header=False).splitlines())
        digests[entity] = blake3("\n".join(lines).encode()).hexdigest()
    return {**digests, None: blake3("".join(sorted(digests.values())).encode()).hexdigest()}


def whose(doubt: Finding) -> Whose:
    return doubt.portfolio, doubt.benchmark


def unsettled(doubts: Sequence[Finding], proved: Collection[Whose]) -> list[Finding]:
    """Returns each doubt once, unless its account is `proved` by an official return."""
    # Both closes of a period may raise the same doubt.
    by_stake = sorted(doubts, key=lambda doubt: doubt.stake_bp or 0)
    once = {(whose(doubt), doubt.security, doubt.check, doubt.advice): doubt for doubt in by_stake}
    return [doubt for doubt in reversed(once.values()) if whose(doubt) not in proved]


def weighed(doubt: Finding, refused: Collection[Whose], max_doubt_bp: float) -> Finding | None:
    """Returns the doubt with its severity and stake, or None if it is too small to warn of."""
    at_stake = doubt.stake_bp or 0
    severity = doubt.severity or (Severity.BLOCK if whose(doubt) in refused else Severity.WARN)
    if severity == Severity.WARN and at_stake < SMALLEST_STAKE_BP:
        return None
    said = f"{doubt.text} At stake: {at_stake:,.{0 if at_stake >= 100 else 1}f} bp."
    return replace(doubt, text=said, severity=severity, value=at_stake, limits=(None, max_doubt_bp))
