"""Finds what a report's reader must be told about its days, such as accepts and restatements."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.decisions import Ruling
from positions_pipeline.model.schemas import NUMBER, RETURNS
from positions_pipeline.model.tables import is_equal
from positions_pipeline.model.terms import HISTORY, parts_in
from positions_pipeline.model.wording import grouped
from positions_pipeline.reports.totals import Totals, totals_from
from positions_pipeline.reports.versions import Served, published_periods, replaced_by
from positions_pipeline.store import schema
from positions_pipeline.store.versions import Version


class Happened(Enum):
    """The kinds of event, in the order in which they are told, each with its heading."""

    BREAK = "Break"
    SKIP = "Skipped"
    WAITING = "Correction waiting"
    RESTATED = "Restated"
    LATE_TRADE = "Booked later"
    OVERRIDE = "Price overridden"
    ACCEPT = "Accepted"


class Event(NamedTuple):
    date: dt.date
    kind: Happened
    text: str


_About = tuple[str | None, Event]
"""An event, with the portfolio, composite or benchmark that it concerns. None stands for all."""
_FIGURES = (*RETURNS, "closing_value", "management_fee", "fee_bp")


def events_of(totals: Totals) -> dict[str, list[Event]]:
    about = chain(*(find(totals) for find in (_breaks, _of_the_days, _late_trades, _accepts)))
    by_owner = grouped(about, lambda each: (each[1].date, each[0]))
    found: dict[str, set[Event]] = defaultdict(set)
    accounts = totals.accounts["date", "id", "portfolio_id", "benchmark_id", "blend"]
    is_eventful = pl.col("date").is_in(list({date for date, _ in by_owner}))
    for date, name, account, benchmark, blend in accounts.filter(is_eventful).iter_rows():
        for whose in (None, name, account, benchmark, *parts_in(blend)):
            found[name].update(event for _, event in by_owner.get((date, whose), ()))
    for name, date, said in _restatements(totals):
        found[name].add(Event(date, Happened.RESTATED, said))
    order = list(Happened)
    return {n: sorted(found[n], key=lambda e: (order.index(e.kind), e.date, e.text)) for n in found}


def _breaks(totals: Totals) -> Iterator[_About]:
    for number, name, gap, is_month in totals.breaks["day", "id", "gap_bp", "is_month"].rows():
        date = totals.days[number].day.date
        when = f"for {date:%Y-%m}" if is_month else f"on {date}"
        said = f"{name} is {abs(gap):,.1f} bp from its official return {when}."
        yield name, Event(date, Happened.BREAK, said)


def _of_the_days(totals: Totals) -> Iterator[_About]:
    """Yields each day's overrides, and any change that has come for it and is not published."""
    for served in totals.published:
        date, status = served.day.date, served.status
        if status and status.state.is_finished and status.fault:
            said = "A change has come since the day was published, and is not in these figures."
            for cause in status.observed.changes or [status.fault]:
                for name in cause.portfolios or [None]:
                    yield name, Event(date, Happened.WAITING, said)
        for row in _side_rows(totals, served, "overrides"):
            said = f"{row['security_id']} is valued at the firm's own price: {row['reason']}"
            yield row["portfolio_id"], Event(date, Happened.OVERRIDE, said)


def _restatements(totals: Totals) -> Iterator[tuple[str, dt.date, str]]:
    """Yields each day on which an earlier version gave a portfolio or composite other figures."""
    pipeline, now = totals.pipeline, totals.daily
    earlier = replaced_by(pipeline, totals.published)
    by_fate = grouped(earlier, lambda each: bool(pipeline.store.locate(each.manifest)))
    kept, pruned = by_fate.get(True), [each.day.date for each in by_fate.get(False, ())]
    said = "The day was published again, and the version before it is no longer kept."
    for name, date in now.filter(pl.col("date").is_in(pruned))["id", "date"].rows():
        yield name, date, said
    if not kept:
        return
    before = totals_from(pipeline, kept, totals.span.as_of, set(now["id"].unique())).daily
    is_same = pl.all_horizontal(is_equal(pl.col(n), pl.col(f"{n}_right"), NUMBER) for n in _FIGURES)
    for name, date in now.join(before, ["id", "date"]).filter(~is_same)["id", "date"].rows():
        yield name, date, "Other figures were published before these."
    served = {each.day.date: each for each in totals.days}
    said = "The monthly history that was stored with this day has been changed."
    for each in kept:
        old, new = (_side_rows(totals, own, HISTORY) for own in (each, served[each.day.date]))
        changed = {(*row.values(),) for row in old} - {(*row.values(),) for row in new}
        yield from ((row[0], each.day.date, said) for row in changed)


def _side_rows(totals: Totals, served: Served, name: str) -> list[dict[str, Any]]:
    has_it = name in served.manifest.side_tables
    return totals.pipeline.store.read_side(served.manifest, name).to_dicts() if has_it else []


def _late_trades(totals: Totals) -> Iterator[_About]:
    """Yields each trade that is dated within the range, and counts on a day after it."""
    after = totals.pipeline.calendar.between(totals.published[-1].day.date)[1:]
    for later in published_periods(totals.pipeline, totals.span.as_of, after):
        for row in _side_rows(totals, later, "late_trades"):
            what = " ".join(filter(None, (row["type"], row["security_id"])))
            amount = "" if row["amount"] is None else f" for {abs(row['amount']):,.2f}"
            said = f"{row['portfolio_id']}'s {what}{amount} was booked on {later.day}. "
            said += "It counts on that day, and is not in these figures."
            for each in totals.published:
                if each.from_date <= row["trade_date"] <= each.day.date:
                    yield row["portfolio_id"], Event(each.day.date, Happened.LATE_TRADE, said)


def _accepts(totals: Totals) -> Iterator[_About]:
    """Yields each accepted finding of the served versions, and of those they were built from."""
    pipeline, findings, told = totals.pipeline, schema.findings, set[tuple[str | None, str]]()
    for served in totals.published:
        decisions, dates = served.day.decisions, (served.manifest.opening, served.day.date)
        accepts = [d for on in dates if on for d in decisions.on(on) if d.kind == Ruling.ACCEPT]
        if not (accepts and served.version):
            continue
        is_behind = findings.c.attempt_id.in_(_attempts_behind(totals, served.version))
        for row in pipeline.attempts.of(findings, is_behind, findings.c.accepted):
            # An accept of storage format 1 names a check, and no findings.
            of_format_1 = [d for d in accepts if d.deliveries and d.check_name == row.check_name]
            own = [d for d in accepts if row.key in d.covers or d in of_format_1]
            if own and (row.key, row.message) not in told:
                told.add((row.key, row.message))
                said = f"{row.message} Accepted by {own[-1].decided_by}: {own[-1].reason}"
                whose = row.portfolio_id or row.benchmark_id
                yield whose, Event(served.day.date, Happened.ACCEPT, said)


def _attempts_behind(totals: Totals, version: Version) -> set[int]:
    found, until = {version.attempt_id}, totals.span.as_of or utc_now()
    for source in version.manifest.inputs:
        for each in totals.pipeline.versions.ever_published(source.stage, [source.day]):
            was_published = (each.published_at or until) <= until
            if was_published and each.manifest.content_hash == source.content_hash:
                found |= _attempts_behind(totals, each)
                break
    return found
