"""The whole pipeline. Each asset makes one trading day's table from the inputs that it names.

    fetch_positions ──► filtered ──► joined ──► attribution_input
    fetch_constituents ────────────────┘               ▲
    fetch_transactions ─ ─ ─ ─ if it is configured ─ ─ ┘

Recording, checking and publishing are the same for every asset, and are in `audited_asset`.
"""

from dataclasses import replace

import dagster as dg

from positions_pipeline.defs.audited_asset import audited_asset
from positions_pipeline.model.day import Day
from positions_pipeline.model.tables import Tables, Upstream
from positions_pipeline.stages.references import References
from positions_pipeline.transforms.attribution import attribute
from positions_pipeline.transforms.contributions import keep_books
from positions_pipeline.transforms.currencies import Rates
from positions_pipeline.transforms.deliveries import Delivery, as_one_table
from positions_pipeline.transforms.drift import drift_of_blends
from positions_pipeline.transforms.joined import join_benchmarks, without_benchmark
from positions_pipeline.transforms.lots import holdings_of, sum_holdings
from positions_pipeline.transforms.period import Closes
from positions_pipeline.transforms.reconciliation import with_reconciliation
from positions_pipeline.transforms.returns import returns_between
from positions_pipeline.transforms.securities import identify_and_weigh

TODAY_AND_THE_CLOSE_BEFORE = dg.TimeWindowPartitionMapping(
    start_offset=-1, allow_nonexistent_upstream_partitions=True
)


@audited_asset()
def fetch_positions(day: Day, deliveries: list[Delivery], references: References) -> Tables:
    """The delivered holdings, row for row: typed, valued, and under our column names."""
    return as_one_table(deliveries, day, references.rates(day.date))


@audited_asset()
def fetch_constituents(day: Day, deliveries: list[Delivery], references: References) -> Tables:
    """The delivered benchmark constituents, row for row: typed, valued, under our column names."""
    return as_one_table(deliveries, day, references.rates(day.date))


@audited_asset()
def fetch_transactions(day: Day, deliveries: list[Delivery]) -> Tables:
    """One row per transaction delivered, signed so that what the account gets is positive."""
    return as_one_table(deliveries, day, Rates(day.date))


@audited_asset()
def filtered(day: Day, fetch_positions: Upstream) -> Tables:
    """One row per portfolio and security held on the day."""
    lots = holdings_of(fetch_positions.rows, day.settings.positions)
    return replace(lots, rows=sum_holdings(lots.rows, day))


@audited_asset()
def joined(
    day: Day, filtered: Upstream, fetch_constituents: Upstream, references: References
) -> Tables:
    """One row per portfolio and security that the portfolio or its benchmark holds."""
    members = holdings_of(fetch_constituents.rows, day.settings.constituents)
    close = identify_and_weigh(filtered.rows, members.rows, references.securities())
    tables = join_benchmarks(close, day).with_side_tables(**members.side_tables)
    findings = [*without_benchmark(close, day), *close.doubts]
    return replace(tables, findings=findings, notes=members.notes)


@audited_asset(partition_mappings={"joined": TODAY_AND_THE_CLOSE_BEFORE})
def attribution_input(
    day: Day, closes: Closes, fetch_transactions: Upstream | None, references: References
) -> Tables:
    """One row per portfolio, security and period: opening weights, and returns for the period."""
    returns = returns_between(closes.today, closes.opening, references, day, fetch_transactions)
    drift, unknown_drift = drift_of_blends(returns.period, closes, references, day)
    tables = attribute(keep_books(returns, day), drift, day).with_findings(*unknown_drift)
    return with_reconciliation(tables, closes.month_so_far, references, day)


ASSETS = [
    fetch_positions,
    fetch_constituents,
    fetch_transactions,
    filtered,
    joined,
    attribution_input,
]
