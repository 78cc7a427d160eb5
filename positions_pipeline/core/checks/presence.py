"""The check that follows each portfolio and benchmark from its delivery to its period."""

from positions_pipeline.core.checks.audit import Candidate, Finding, Verdict, check
from positions_pipeline.core.checks.volume import departed, row_counts
from positions_pipeline.core.columns import rows_of, totals
from positions_pipeline.core.results import Severity
from positions_pipeline.core.universe import Reason
from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.settings.section import EVERY_OTHER

_FEWEST_TO_RECOGNISE, _SHARE_RECOGNISED = 3, 0.1


@check(
    *FETCHES,
    Stage.FILTERED,
    Stage.ATTRIBUTION_INPUT,
    rank=2,
    advice="Ask for the right file, or give one account up with `positions skip --portfolio`.",
)
def all_present(candidate: Candidate) -> Verdict:
    """Every configured portfolio or benchmark is there, and no file holds another one."""
    if candidate.stage == Stage.ATTRIBUTION_INPUT:
        left_out = candidate.tables.sides["left_out"].itertuples(index=False)
        findings = [
            Finding(f"{p} is left out: {why}.", p, severity=Severity.WARN) for p, why in left_out
        ]
        return Verdict("No portfolio is left out.", findings, len(findings), (None, 0))

    feed = candidate.feed
    if candidate.rows.empty and feed.may_be_empty:
        return Verdict("No rows, which `may_be_empty` allows.", measured=0)
    held = totals(
        candidate.holders, candidate.reasons == Reason.KEPT if candidate.is_delivery else None
    )
    present = set(held.index[held > 0])
    required = candidate.day.required_holders(feed) - {EVERY_OTHER}
    own_file_may_be_empty = feed.may_be_empty and feed.holder in feed.placeholders
    delivered = ", ".join(held.index[:5]) or "nothing"
    findings = [
        Finding(f"{holder} has no holdings; the delivery has {delivered}.", holder)
        for holder in sorted(required - present)
        if holder in held or not own_file_may_be_empty
    ]
    if candidate.is_delivery:
        findings = [
            *_in_wrong_files(candidate),
            *findings,
            *_comings_and_goings(candidate, present - required),
            *_unrecognisable(candidate),
        ]
    return Verdict(f"{len(present):,} present.", findings, len(present), (len(required), None))


def _in_wrong_files(candidate: Candidate) -> list[Finding]:
    foreign = rows_of(candidate.rows, candidate.reasons == Reason.IN_THE_WRONG_FILE)
    if foreign.empty:
        return []
    pairs = foreign[["file", "requested_for", candidate.feed.holder_column]].drop_duplicates()
    return [
        Finding(f"{file} was fetched for {wanted} and holds {found}.", wanted)
        for file, wanted, found in pairs.itertuples(index=False)
    ]


def _comings_and_goings(candidate: Candidate, unnamed: set[str]) -> list[Finding]:
    if candidate.stage != Stage.FETCH_POSITIONS or not candidate.past:
        return []
    changes = dict.fromkeys(departed(candidate, row_counts(candidate)), "has gone")
    changes |= dict.fromkeys(
        sorted(unnamed - set(candidate.past[0].measures.get("volume_band", {}))), "is new"
    )
    return [
        Finding(f"{holder} {what}.", holder, severity=Severity.WARN)
        for holder, what in changes.items()
    ]


def _unrecognisable(candidate: Candidate) -> list[Finding]:
    """In a file that does not name its fund, this is the only sign of a wrong one."""
    today, before = candidate.tables.sides["prices"], candidate.previous_prices
    if before is None:
        return []
    size, was = totals(today["book"]), totals(before["book"])
    shared = totals(today["book"], candidate.previous_rows >= 0)
    judged = (size >= _FEWEST_TO_RECOGNISE) & size.index.isin(was.index)
    said = "shares almost nothing with its last delivery. Is it the right file?"
    return [
        Finding(f"{holder} {said}", holder, severity=Severity.WARN)
        for holder in size.index[judged & (shared <= _SHARE_RECOGNISED * size)]
    ]
