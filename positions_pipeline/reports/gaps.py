"""Finds the days of a range on which a portfolio or composite should have a return, and has none.

A missing day would go unnoticed downstream, so a range with a gap is refused. Days before an
account opens or after it closes are not gaps.
"""

import datetime as dt
from collections.abc import Container, Iterator, Mapping, Sequence

from positions_pipeline.books.period import NO_BASE, NO_CLOSE, NO_OPENING
from positions_pipeline.model.calendar import ONE_DAY
from positions_pipeline.model.day import Day
from positions_pipeline.model.terms import Membership, Terms
from positions_pipeline.model.wording import command, listed, span_of
from positions_pipeline.reports.versions import Served, Span

NOT_HELD = "the published day does not hold it."


def absences(
    served: Served, names: set[str], published: set[str], left_out: Mapping[str, str], terms: Terms
) -> Iterator[tuple[str, str]]:
    """Yields each of `names` that is open on the day and has no return, with the reason.

    The reason `NO_BASE` makes no gap. `left_out` has the day's own reason for each portfolio.
    """
    day, is_whole = served.day, not served.refusal(None)
    for name in names - published if is_whole else names:
        composite = terms.composites.get(name)
        whose = [name, *composite.members] if composite else [name]
        may_be_refused = not is_whole and (composite or name in published or day.benchmark_of(name))
        if may_be_refused and (why := next(filter(None, map(served.refusal, whose)), None)):
            yield name, why
        elif composite:
            lacking = {m: left_out.get(m) for m in composite.members if m not in published}
            if why := _without_a_member(composite, lacking):
                yield name, why
        elif (reason := left_out.get(name)) == NO_BASE:
            yield name, NO_BASE
        elif reason:
            was_skipped = name in day.on(served.from_date - ONE_DAY).skipped_portfolios
            if was_skipped or reason not in (NO_OPENING, NO_CLOSE):
                yield name, f"{NOT_HELD} {name} is left out: {reason}."
        elif name not in published and _was_added(served, name):
            run = command("run", *day.span)
            yield name, f"{NOT_HELD} If it was configured since, add it with: {run}"


def is_configured(day: Day, name: str) -> bool:
    """True if today's settings have this portfolio, or a member of this composite, open."""
    composite = day.settings.composites.get(name)
    return any(map(day.benchmark_of, composite.members_on(day.date) if composite else [name]))


def _was_added(served: Served, name: str) -> bool:
    """True if the settings now name what the day was built without, and it can be built again."""
    day, settings = served.day, served.day.settings
    is_named = name in settings.portfolios or name in settings.composites
    return bool(served.status) and not day.is_locked and is_named and is_configured(day, name)


def _without_a_member(composite: Membership, lacking: Mapping[str, str | None]) -> str | None:
    """Says which member a composite cannot do without. `lacking` has why each has no return."""
    for member, reason in lacking.items():
        is_joining = reason == NO_OPENING and member in composite.joining
        is_leaving = reason == NO_CLOSE and member in composite.leaving
        if not (reason == NO_BASE or is_joining or is_leaving):
            said = f"its member {member} has no return: {reason or 'no file has its holdings'}."
            return f"{said} If it was not open then, give its membership a `from` or `to` date."
    is_empty = len(lacking) == len(composite.members) and NO_BASE in lacking.values()
    return NO_BASE if is_empty else None


def gaps_between(
    days: Sequence[Served],
    with_a_return: Container[dt.date],
    known: Mapping[dt.date, str],
    emptied_on: Container[dt.date] = (),
) -> dict[dt.date, str]:
    """Returns the gaps among the `known` absences, and those that only the order of days shows."""
    gaps = {date: why for date, why in known.items() if why != NO_BASE}
    skipped, absent = list[dt.date](), list[dt.date]()
    # None until the account has a return, and again from the day on which it is emptied.
    last: dt.date | None = None
    unspanned = "the day was skipped, and no period here spans it."
    for served in days:
        date = served.day.date
        if not served.is_expected:
            # The pipeline's first close has no return, so it cannot be a gap.
            skipped += [date] if served.day.has_period else []
        elif date in with_a_return:
            if skipped or absent:
                gaps |= {each: unspanned for each in skipped if each < served.from_date}
                gaps |= dict.fromkeys(absent, NOT_HELD)
                skipped, absent = [], []
            if last and not gaps and served.from_date != last + ONE_DAY:
                gaps[date] = "its period does not follow the one before."
            last = None if date in emptied_on else date
        elif date not in gaps:
            last, skipped = None if date in known else last, []
            absent += [date] if last else []
    return gaps | dict.fromkeys(() if absent else skipped, unspanned)


def is_due_to_a_skip(served: Served, portfolios: set[str]) -> bool:
    """True if a gap of these portfolios on this day comes from a decision to skip."""
    if not served.is_expected:
        return True
    day = served.day
    skipped = day.skipped_portfolios | day.on(day.last_close).skipped_portfolios
    return bool(day.spanned or skipped & portfolios) and not any(map(served.refusal, portfolios))


def refusal_of(name: str, gaps: Mapping[dt.date, str], span: Span) -> str:
    if not gaps:
        return f"{name} has no period from {span.first} to {span.last}."
    first, *others = dates = sorted(gaps)
    also = f"It also has one at {listed(others)}.\n" if others else ""
    advice = f"Once the cause is fixed, run: {command('rerun', *span_of(first, dates[-1]))}"
    return f"{name} has a gap at {first}: {gaps[first].strip()}\n{also}{advice}"
