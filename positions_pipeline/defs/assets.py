"""The whole pipeline. History, checks and publishing are in `boundary`, once, for all five.

fetch_positions ──► filtered ──► joined ──► attribution_input
fetch_constituents ────────────────┘
"""

from positions_pipeline.core.lots import sum_lots
from positions_pipeline.core.stages.attribution_input import attribute, find_actions, link_days
from positions_pipeline.core.stages.fetch import with_price_sample
from positions_pipeline.core.stages.filtered import assign_benchmarks
from positions_pipeline.core.stages.joined import (
    identify_and_weigh,
    join_sides,
    kept_for_attribution,
    unmatched,
)
from positions_pipeline.core.tables import Tables
from positions_pipeline.core.universe import dropped_weight, select_holdings
from positions_pipeline.defs.boundary import boundary
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage
from positions_pipeline.runner.inputs import Inputs


@boundary
def fetch_positions(day: Day, inputs: Inputs) -> Tables:
    """One row per row of holdings delivered, typed and under our column names."""
    return with_price_sample(inputs.delivery(), day.settings.positions)


@boundary
def fetch_constituents(day: Day, inputs: Inputs) -> Tables:
    """One row per row of benchmark constituents delivered, typed and under our column names."""
    return with_price_sample(inputs.delivery(), day.settings.constituents)


@boundary
def filtered(day: Day, inputs: Inputs) -> Tables:
    """One row per portfolio and security held on the day."""
    feed = day.settings.positions
    held, rejected = select_holdings(inputs.published(Stage.FETCH_POSITIONS).rows, day, feed)
    holdings = assign_benchmarks(sum_lots(held, feed), day)
    return Tables(holdings, {"rejected": rejected}, dropped_weight(held, rejected))


@boundary
def joined(day: Day, inputs: Inputs) -> Tables:
    """One row per portfolio and security that it or its benchmark holds."""
    feed = day.settings.constituents
    holdings = inputs.published(Stage.FILTERED).rows
    members, rejected = select_holdings(inputs.published(Stage.FETCH_CONSTITUENTS).rows, day, feed)
    sides = identify_and_weigh(holdings, sum_lots(members, feed), inputs.reference(), day)
    rows = join_sides(sides, day)
    beside = {"unmatched": unmatched(rows), "rejected": rejected, **kept_for_attribution(sides)}
    return Tables(rows, beside, dropped_weight(members, rejected))


@boundary
def attribution_input(day: Day, inputs: Inputs) -> Tables:
    """One row per portfolio, security and period: opening weights and returns on both sides."""
    today = inputs.published(Stage.JOINED)
    period = link_days(today, inputs.opening(Stage.JOINED), day)
    actions = find_actions(period, inputs.reference(), day)
    return attribute(period, actions, day)


BOUNDARIES = [fetch_positions, fetch_constituents, filtered, joined, attribution_input]
