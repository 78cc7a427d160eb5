"""The `all_present` check: no portfolio or benchmark is missing from a delivery or later stage."""

from collections.abc import Iterator
from itertools import filterfalse

import polars as pl

from positions_pipeline.books.period import NO_BENCHMARK_OPENING, NO_CLOSE, NO_OPENING
from positions_pipeline.checks.candidate import Candidate, Judgement, remembered_as
from positions_pipeline.checks.registry import check
from positions_pipeline.checks.volume import ROWS_OF_A_CLOSING_ACCOUNT, departed
from positions_pipeline.model.findings import Finding, Severity
from positions_pipeline.model.schemas import Reason
from positions_pipeline.model.stages import SNAPSHOTS, Stage
from positions_pipeline.model.wording import command, listed
from positions_pipeline.settings.sections import EVERY_OTHER

_FEWEST_TO_RECOGNISE, _SHARE_RECOGNISED = 3, 0.1
_STAGES = (*SNAPSHOTS, Stage.FILTERED, Stage.ATTRIBUTION_INPUT)


@check(*_STAGES, rank=2, follows_the_rows=True, advice="Ask for the right file.")
def all_present(candidate: Candidate) -> Judgement:
    """Every configured portfolio or benchmark is present, and no file holds the wrong one."""
    if candidate.stage == Stage.ATTRIBUTION_INPUT:
        return Judgement("No portfolio is left out.", list(_left_out(candidate)))

    feed, day, totals = candidate.feed, candidate.day, candidate.totals
    feeds = [feed] if feed else day.settings.positions
    if candidate.rows.is_empty() and any(each.may_be_empty for each in feeds):
        return Judgement("No rows, which `may_be_empty` allows.", value=0)
    present = set(totals.filter(pl.col("held") > 0)["entity"])
    required = (day.required_entities(feed) if feed else day.portfolios) - {EVERY_OTHER}
    absent = required - present
    if any(each.may_be_empty and each.entity in each.placeholders for each in feeds):
        absent &= set(totals["entity"])  # an empty file of its own is allowed
    said = f"has no holdings; the delivery has {listed(totals['entity'], 5) or 'nothing'}."
    emptied = absent and absent & _emptied(candidate)
    findings = [candidate.finding(name, f"{name} {said}") for name in sorted(absent - emptied)]
    if feed:
        changes = _comings_and_goings(candidate, present - required)
        findings = [*in_wrong_files(candidate), *findings, *changes, *_unrecognisable(candidate)]
    closed = [_warning(candidate, name, "is empty.") for name in sorted(emptied)]
    limits = (len(required), None)
    return Judgement(f"{len(present):,} present.", findings, len(present), limits, explained=closed)


def _left_out(candidate: Candidate) -> Iterator[Finding]:
    day, run = candidate.day, command("run", *candidate.day.span)
    opening = day.on(day.last_close)
    for name, why in candidate.tables.side_tables["left_out"].rows():
        said = f"is left out: {why}."
        if why == NO_BENCHMARK_OPENING:
            # The portfolio has a return, so only a person may let the day go without it.
            first = f"{command('unlock', opening)}, and then " if opening.is_locked else ""
            advice = f"To add the benchmark to that close: {first}{run}"
            yield candidate.finding(name, f"{name} {said}", advice=advice)
        else:
            may_be_new = why in (NO_OPENING, NO_CLOSE) and name not in opening.skipped_portfolios
            advice = f"If it has just been configured: {run}" if may_be_new else ""
            yield _warning(candidate, name, said, advice)


def _warning(candidate: Candidate, entity: str, said: str, advice: str = "") -> Finding:
    return candidate.finding(entity, f"{entity} {said}", severity=Severity.WARN, advice=advice)


def _emptied(candidate: Candidate) -> set[str]:
    """Returns the accounts that may rightly be empty, as they are closing or may have sold all."""
    day = candidate.day
    if candidate.stage != Stage.FETCH_POSITIONS:
        # The fetch has judged whether an account with transactions may be empty.
        return set(filter(day.has_transactions, day.portfolios)) if not candidate.feed else set()
    zeros = candidate.rows.filter(reason=Reason.ZERO.value).select(candidate.entity)
    before = candidate.with_last(zeros, before="volume_band")
    sold_down = before.filter(pl.col("before") <= ROWS_OF_A_CLOSING_ACCOUNT)["entity"]
    closing = filter(day.is_last_of, day.portfolios)
    return {*closing, *sold_down, *filter(candidate.is_left_to_transactions, zeros["entity"])}


def in_wrong_files(candidate: Candidate) -> Iterator[Finding]:
    foreign = candidate.rows.lazy().filter(reason=Reason.WRONG_FILE.value)
    pairs = foreign.select("file", "requested_for", candidate.entity).unique(maintain_order=True)
    for file, wanted, found in pairs.collect().rows():
        yield candidate.finding(wanted, f"{file} was fetched for {wanted} and holds {found}.")


def _comings_and_goings(candidate: Candidate, unnamed: set[str]) -> Iterator[Finding]:
    if candidate.stage == Stage.FETCH_POSITIONS and candidate.past:
        name = remembered_as("volume_band", candidate.feed)
        known = {entity for profile in candidate.past for entity in profile.measures.get(name, ())}
        yield from (_warning(candidate, entity, "has gone.") for entity in departed(candidate))
        yield from (_warning(candidate, entity, "is new.") for entity in sorted(unnamed - known))


def _unrecognisable(candidate: Candidate) -> Iterator[Finding]:
    """Catches another fund's file that was sent by mistake, and does not name its fund."""
    if candidate.previous_sample is None or candidate.rows["names_its_entity"].all():
        return
    is_strange = pl.sum("was_there") <= _SHARE_RECOGNISED * pl.len()
    is_strange &= pl.len() >= _FEWEST_TO_RECOGNISE
    known = candidate.sample.join(candidate.previous_sample, ["feed", "entity"], "semi")
    strange = known.group_by("entity").agg(is_strange=is_strange).filter("is_strange")
    said = "shares almost nothing with its last delivery, and the file does not say whose it is."
    for entity in filterfalse(candidate.is_left_to_transactions, strange["entity"].sort()):
        yield candidate.finding(entity, f"{entity} {said}")
