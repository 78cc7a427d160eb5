"""The whole pipeline. Recording, checks and publishing are the same for all five: see `running`.

fetch_positions ──► filtered ──► joined ──► attribution_input
fetch_constituents ────────────────┘
"""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.stages.inputs import Inputs
from positions_pipeline.stages.periods import (
    earlier_benchmark_returns,
    returns_between,
    with_reconciliation,
)
from positions_pipeline.transforms.attribution import attribute
from positions_pipeline.transforms.deliveries import as_one_table
from positions_pipeline.transforms.joined import join_benchmarks, without_benchmark
from positions_pipeline.transforms.lots import holdings_of, sum_holdings
from positions_pipeline.transforms.period import left_out
from positions_pipeline.transforms.securities import identify_and_weigh


def fetch_positions(day: Day, inputs: Inputs) -> Tables:
    """One row per row of holdings delivered: typed, valued, and under our column names."""
    return as_one_table(inputs.deliveries(), Kind.POSITIONS, day, inputs.rates(day.date))


def fetch_constituents(day: Day, inputs: Inputs) -> Tables:
    """One row per row of constituents delivered: typed, valued, and under our column names."""
    return as_one_table(inputs.deliveries(), Kind.CONSTITUENTS, day, inputs.rates(day.date))


def filtered(day: Day, inputs: Inputs) -> Tables:
    """One row per portfolio and security held on the day."""
    lots = holdings_of(inputs.published(Stage.FETCH_POSITIONS).rows, day.settings.positions)
    return replace(lots, rows=sum_holdings(lots.rows, day))


def joined(day: Day, inputs: Inputs) -> Tables:
    """One row per portfolio and security that it or its benchmark holds."""
    holdings = inputs.published(Stage.FILTERED).rows
    members = holdings_of(
        inputs.published(Stage.FETCH_CONSTITUENTS).rows, day.settings.constituents
    )
    close = identify_and_weigh(holdings, members.rows, inputs.securities())
    tables = join_benchmarks(close, day).with_side_tables(**members.side_tables)
    findings = [*without_benchmark(close, day), *close.doubts]
    return replace(tables, findings=findings, notes=members.notes)


def attribution_input(day: Day, inputs: Inputs) -> Tables:
    """One row per portfolio, security and period: opening weights, and returns for the period."""
    period, returns = returns_between(inputs.published(Stage.JOINED), inputs.opening(), day, inputs)
    drift, unknown_drift = earlier_benchmark_returns(day, inputs, period.today.holdings)
    reasons = left_out(period, day).filter(~pl.col("portfolio_id").is_in(list(inputs.withheld)))
    tables = attribute(returns, {*reasons["portfolio_id"], *inputs.withheld}, drift, day)
    tables = replace(tables, findings=[*unknown_drift, *tables.findings])
    return with_reconciliation(tables.with_side_tables(left_out=reasons), day, inputs)


STEPS: dict[Stage, Callable[[Day, Inputs], Tables]] = {
    Stage(step.__name__): step
    for step in (fetch_positions, fetch_constituents, filtered, joined, attribution_input)
}
