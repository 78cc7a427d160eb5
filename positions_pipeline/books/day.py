"""The arithmetic of a trading day, as pure functions from tables to tables."""

import datetime as dt
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from positions_pipeline.books.actions import require_shared_identifier
from positions_pipeline.books.attribution import Benchmarks, attribute
from positions_pipeline.books.blends import PartReturns, days_of_drift
from positions_pipeline.books.deliveries import Delivery, as_one_table
from positions_pipeline.books.earlier import counted_today
from positions_pipeline.books.joined import benchmarks_of, join_benchmarks, without_benchmark
from positions_pipeline.books.listings import SECURITY
from positions_pipeline.books.lots import holdings_of, sum_holdings
from positions_pipeline.books.owed import open_items
from positions_pipeline.books.period import Closes, Period, ReferenceRows, link
from positions_pipeline.books.reconciliation import with_reconciliation
from positions_pipeline.books.securities import identify_and_weigh
from positions_pipeline.books.terms import with_terms
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, waiting
from positions_pipeline.model.schemas import SCHEMAS
from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.model.tables import Tables, Upstream, conform
from positions_pipeline.model.wording import command, sentences
from positions_pipeline.settings.kinds import Kind


def build_day(
    day: Day,
    fetch: Callable[[Kind], Sequence[Delivery]],
    references: ReferenceRows,
    closes_with: Callable[[Tables], Closes],
) -> Iterator[tuple[Stage, Tables]]:
    """Yields each stage's tables in turn, in memory, as the assets make them one at a time.

    No check runs. Raises DeliveryError at a fault, which would stop a run as well.
    """

    def whole(stage: Stage, tables: Tables) -> Tables:
        if faults := [finding for finding in tables.findings if finding.is_fault]:
            raise DeliveryError(sentences(faults))
        # The checks read the number of each row's security, which is not stored.
        numbered = {"security": SECURITY} if stage == Stage.ATTRIBUTION_INPUT else {}
        return replace(tables, rows=conform(tables.rows, {**SCHEMAS[stage], **numbered}))

    def fetched(stage: Stage) -> Tables:
        return whole(stage, as_one_table(fetch(FETCHES[stage]), day, references))

    yield Stage.FETCH_POSITIONS, (positions := fetched(Stage.FETCH_POSITIONS))
    yield Stage.FETCH_CONSTITUENTS, (members := fetched(Stage.FETCH_CONSTITUENTS))
    yield Stage.FILTERED, (holdings := whole(Stage.FILTERED, filter_holdings(positions, day)))
    close = whole(Stage.JOINED, join_with_benchmarks(holdings, members, references, day))
    yield Stage.JOINED, close
    if day.has_period:
        booked = None
        if day.settings.transactions:
            yield Stage.FETCH_TRANSACTIONS, (booked := fetched(Stage.FETCH_TRANSACTIONS))
        period = attribute_day(closes_with(close), booked, references, day)
        yield Stage.ATTRIBUTION_INPUT, whole(Stage.ATTRIBUTION_INPUT, period)


def filter_holdings(delivered: Upstream, day: Day) -> Tables:
    lots = holdings_of(delivered.rows, day.settings.positions)
    return replace(lots, rows=sum_holdings(lots.rows, day))


def join_with_benchmarks(
    holdings: Upstream, constituents: Upstream, references: ReferenceRows, day: Day
) -> Tables:
    members = holdings_of(constituents.rows, day.settings.constituents)
    close = identify_and_weigh(holdings.rows, members.rows, references.securities())
    tables = join_benchmarks(close, day).with_side_tables(**members.side_tables)
    findings = [*without_benchmark(close, day), *close.doubts]
    return replace(tables, findings=findings, notes=members.notes)


def attribute_day(
    closes: Closes, transactions: Upstream | None, references: ReferenceRows, day: Day
) -> Tables:
    mentions, findings = {}, list[Finding]()
    if transactions:
        booked, findings = counted_today(transactions.rows, closes, day)
        owed, unknown = open_items(booked, closes, references, day)
        mentions, findings = {"transactions": booked, **owed}, findings + unknown
    period = link(closes.today, closes.opening, mentions, references, day)
    listed = references.whole_files(Kind.CORPORATE_ACTIONS)
    require_shared_identifier(listed, period.described())
    drift, unknown_drift = _drift_of_blends(period, closes, references)
    tables = attribute(period, drift, listed).with_findings(*findings, *unknown_drift)
    tables = with_reconciliation(tables, closes.month_so_far, references, day)
    return with_terms(tables, references, day)


def _drift_of_blends(
    period: Period, closes: Closes, references: ReferenceRows
) -> tuple[PartReturns, list[Finding]]:
    """Returns the returns of the blends' parts since the last rebalancing, and which are unknown.

    They are worked out again from each day's close. If they were read from `attribution_input`, a
    day that was refused because of one portfolio would hold up the rest of the month.
    """
    day, blends, findings = period.day, period.day.settings.blends, []
    returns: dict[dt.date, dict[str, float]] = {}
    used = set(benchmarks_of(period.today.holdings, day)["benchmark_id"]) if blends else set()
    for name in sorted({*used, *dict(day.composite_benchmarks)} & blends.keys()):
        for earlier in days_of_drift(blends[name], day):
            if earlier.date not in returns:
                returns[earlier.date] = _benchmark_returns(earlier, closes, references)
            if lacking := blends[name].weights.keys() - returns[earlier.date].keys():
                said = f"{name} drifts with {min(lacking)}'s return on {earlier}, which is unknown."
                look = command("status", earlier.last_close, "--to", earlier)
                lacks_opening = earlier.opening and closes.benchmarks_on(earlier.opening) is None
                awaited = earlier.last_close if lacks_opening else earlier.date
                advice = f"Publish or skip that day and the one before: {look}"
                findings.append(waiting("benchmark_id", name, said, awaited, advice))
                break
    return returns, findings


def _benchmark_returns(day: Day, closes: Closes, references: ReferenceRows) -> dict[str, float]:
    today = closes.benchmarks_on(day.date)
    opening = closes.benchmarks_on(day.opening) if day.opening else None
    if today is None or (day.opening and opening is None):
        return {}
    found = Benchmarks(link(today, opening, {}, references, day)).returns()
    return {name: value for name, value in found.items() if math.isfinite(value)}
