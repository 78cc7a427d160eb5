"""Describes a stopped attempt, or a held-back portfolio, as a `Cause`."""

from collections.abc import Sequence
from dataclasses import replace

from positions_pipeline.errors import Outcome
from positions_pipeline.model.findings import LOCKED, Withheld
from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.model.wording import FINDINGS_SHOWN, code_of, grouped
from positions_pipeline.monitor.states.observed import Cause, Observed, Trouble
from positions_pipeline.store.database import Row

_TROUBLE_OF = {
    Outcome.BLOCKED: Trouble.REFUSED,
    Outcome.PARTIAL: Trouble.REFUSED,
    Outcome.MISSING: Trouble.MISSING,
    Outcome.WAITING: Trouble.WAITING,
}
Accepts = list[tuple[str, str | None]]


def of_attempt(observed: Observed, tried: Row) -> Cause:
    day, blocking = observed.day, observed.blocking.get(tried.id, ())
    if tried.failed_check == LOCKED and not day.is_locked:
        said = "A correction was held while the day was locked, and can be published now."
        return Cause(Trouble.CHANGED, said, Stage(tried.task), attempt_id=tried.id)
    kind = _TROUBLE_OF.get(tried.outcome, Trouble.FAILED)
    acceptable, is_accepted = _accepts_needed(observed, blocking)
    lies_on, said = tried.waits_for, str(tried.message)
    if kind == Trouble.WAITING and not (tried.waits_for or tried.failed_check):
        lies_on = day.opening
        if observed.is_published(day.opening):
            said = f"The close of {day.opening}, which the day was waiting for, is published now."
    has_rows = any(row.key or row.portfolio_id or row.benchmark_id for row in blocking)
    return Cause(
        Trouble.LOCKED if tried.failed_check == LOCKED else kind,
        said,
        Stage(tried.task),
        tried.failed_check,
        lies_on=lies_on if lies_on and lies_on < day.date else None,
        attempt_id=tried.id,
        acceptable=acceptable,
        is_accepted=is_accepted,
        has_rows=has_rows and kind == Trouble.REFUSED,
    )


def of_held_back(observed: Observed, withheld: Sequence[Withheld]) -> list[Cause]:
    causes = []
    for entries in grouped(withheld, lambda entry: entry.message).values():
        first, names = entries[0], tuple(entry.entity for entry in entries)
        kind = _TROUBLE_OF.get(first.outcome, Trouble.FAILED)
        cause = Cause(kind, first.message, first.stage, first.check, names, first.feed, first.day)
        acceptable, is_accepted = _accepts_needed_by(observed, first)
        has_rows = first.outcome == Outcome.BLOCKED and first.check is not None
        cause = replace(cause, acceptable=acceptable, is_accepted=is_accepted)
        causes.append(replace(cause, has_rows=has_rows))
    return causes


def of_resends(observed: Observed) -> list[Cause]:
    """Returns a cause for each fetch that refused part of a resend, and kept the earlier rows.

    A dismissed resend stays dismissed when its file is read again for a held-back portfolio.
    """
    dismissed, causes = observed.day.decisions.dismissed(observed.day.date), []
    for tried in observed.ended(Outcome.PARTIAL):
        if tried.task in FETCHES and not observed.is_dismissed(tried):
            manifest = observed.versions[tried.task].manifest
            held_back = {name for entry in manifest.withheld for name in (entry.entity, entry.feed)}
            if any(
                (row.portfolio_id or row.benchmark_id or row.feed) not in held_back
                and manifest.own_digests.get(row.feed) not in dismissed
                for row in observed.blocking.get(tried.id, ())
            ):
                cause = of_attempt(observed, tried)
                causes.append(replace(cause, message=f"A resend was refused. {cause.message}"))
    return causes


def _accepts_needed(observed: Observed, findings: Sequence[Row]) -> tuple[Accepts, bool]:
    """Returns the accepts that would let these findings pass, and whether all have been given."""
    # If any finding cannot be accepted, accepting the others would not publish the day.
    if not findings or not all(row.key for row in findings):
        return [], False
    day, needed = observed.day, Accepts()
    for check, rows in grouped(findings, lambda row: row.check_name).items():
        keys, accepts = [row.key for row in rows], day.decisions.accepts(day.date, check)
        given = {key for each in accepts for key in each.covers or ()}
        if not given.issuperset(keys):
            needed.append((check, code_of(keys[:FINDINGS_SHOWN])))
    return needed, not needed


def _accepts_needed_by(observed: Observed, entry: Withheld) -> tuple[Accepts, bool]:
    tried = None if entry.day else observed.attempts.get(entry.stage)
    blocking = observed.blocking.get(tried.id, ()) if tried else ()
    if own := [row for row in blocking if row.portfolio_id == entry.entity]:
        return _accepts_needed(observed, own)
    # The findings are about a benchmark, a whole feed or an earlier day.
    given = observed.day.decisions.accepts(entry.day or observed.day.date, str(entry.check))
    last_run = max((row.started_at for row in observed.attempts.values()), default=None)
    if last_run and any(each.decided_at > last_run for each in given):
        return [], True
    return [(str(entry.check), entry.code)] if entry.can_be_accepted else [], False
