"""The whole pipeline. Recording, checks and publishing are the same for all five: see `running`.

fetch_positions ──► filtered ──► joined ──► attribution_input
fetch_constituents ────────────────┘
"""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from positions_pipeline.model.day import Day
from positions_pipeline.model.schemas import TEXT
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables
from positions_pipeline.settings.feeds import Kind
from positions_pipeline.stages.drift import earlier_benchmark_returns
from positions_pipeline.stages.inputs import Inputs
from positions_pipeline.transforms.actions import require_shared_identifier
from positions_pipeline.transforms.attribution import attribute
from positions_pipeline.transforms.deliveries import as_one_table
from positions_pipeline.transforms.joined import as_close, join_benchmarks, without_benchmark
from positions_pipeline.transforms.lots import holdings_of, sum_holdings
from positions_pipeline.transforms.period import left_out, link
from positions_pipeline.transforms.reconciliation import official_returns, reconcile
from positions_pipeline.transforms.returns import period_returns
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
    tables = join_benchmarks(close, day)
    side_tables = {**tables.side_tables, **members.side_tables}
    return Tables(tables.rows, side_tables, without_benchmark(close, day), members.notes)


def attribution_input(day: Day, inputs: Inputs) -> Tables:
    """One row per portfolio, security and period: opening weights, and returns for the period."""
    today, opening = as_close(inputs.published(Stage.JOINED)), inputs.opening()
    period = link(
        today,
        as_close(opening) if opening else None,
        inputs.dated(Kind.PRICES, day.last_close, day.date),
    )
    rates = inputs.rates(day.last_close), inputs.rates(day.date)
    actions = inputs.dated(Kind.CORPORATE_ACTIONS, day.from_date, day.date)
    require_shared_identifier(inputs.whole_files(Kind.CORPORATE_ACTIONS), period.securities)
    returns = period_returns(period, actions, rates, day)

    drift, without_drift = earlier_benchmark_returns(day, inputs, today.holdings)
    absent = {p: why for p, why in left_out(period, day).items() if p not in inputs.withheld}
    tables = attribute(returns, period.securities, {*absent, *inputs.withheld}, drift, rates, day)
    reasons = pl.DataFrame(
        list(absent.items()), {"portfolio_id": TEXT, "reason": TEXT}, orient="row"
    )
    side_tables = {**tables.side_tables, "left_out": reasons}

    figures = inputs.dated(Kind.OFFICIAL, day.last_close, day.date)
    if day.settings.official:
        official = official_returns(
            figures, day.last_close, day.calendar.between(day.from_date, day.date)
        )
        side_tables["reconciliation"] = reconcile(
            tables.rows, side_tables["benchmark_returns"], official
        )
    workings = {
        **tables.workings,
        "official": figures,
        "with_figures": inputs.whole_files(Kind.OFFICIAL),
    }
    return Tables(tables.rows, side_tables, [*without_drift, *tables.findings], workings=workings)


STEPS: dict[Stage, Callable[[Day, Inputs], Tables]] = {
    Stage(step.__name__): step
    for step in (fetch_positions, fetch_constituents, filtered, joined, attribution_input)
}
