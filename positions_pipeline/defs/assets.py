"""The whole pipeline. Each asset makes one trading day's table from the assets that it names.

    fetch_positions ──► filtered ──► joined ──► attribution_input
    fetch_constituents ────────────────┘               ▲
    fetch_transactions ─ ─ ─ ─ if it is configured ─ ─ ┘

Each asset hands its `build` function to the gate of the resource `positions_audit`. The gate calls
it, and yields the results of the checks in `checks/`. If none blocks, it also yields the table,
which the IO manager publishes as Parquet. Otherwise it raises `Failure`, and a table that was
published earlier stays in place.

`Published` is an upstream table, read on demand. `Tables` is a table with its side tables, such as
the rejected rows. Whatever `build` takes from its `inputs` is recorded with the table, so that a
later change to it makes the day outdated.
"""

from collections.abc import Callable
from typing import Any, TypedDict

import dagster as dg

from positions_pipeline.books.day import attribute_day, filter_holdings, join_with_benchmarks
from positions_pipeline.books.deliveries import as_one_table
from positions_pipeline.defs.audit import Audit, Results
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.stages.inputs import Inputs, Published


class Daily(TypedDict):
    """The arguments of `dg.asset` that depend on the configuration. `project.py` fills them in."""

    key: dg.AssetKey
    ins: dict[str, dg.AssetIn]
    deps: list[dg.AssetKey]  # the reference feeds in `inputs.references`, such as exchange rates
    partitions_def: dg.PartitionsDefinition[str]  # one for each of the exchange's trading days
    check_specs: list[dg.AssetCheckSpec]
    io_manager_key: str
    output_required: bool  # False, since a day that a person has skipped gives no table
    pool: str | None
    group_name: str
    kinds: set[str]
    metadata: dict[str, Any]


def build_assets(daily: Callable[[Stage], Daily]) -> list[dg.AssetsDefinition]:
    @dg.asset(**daily(Stage.FETCH_POSITIONS))
    def fetch_positions(context: dg.AssetExecutionContext, positions_audit: Audit) -> Results:
        """The delivered holdings, row for row: typed, valued, and under our column names."""

        def build(inputs: Inputs) -> Tables:
            deliveries = inputs.fetch(Kind.POSITIONS)
            return as_one_table(deliveries, inputs.day, inputs.references)

        yield from positions_audit.gate(context, build)

    @dg.asset(**daily(Stage.FETCH_CONSTITUENTS))
    def fetch_constituents(context: dg.AssetExecutionContext, positions_audit: Audit) -> Results:
        """The delivered benchmark members, row for row: typed, valued, under our column names."""

        def build(inputs: Inputs) -> Tables:
            deliveries = inputs.fetch(Kind.CONSTITUENTS)
            return as_one_table(deliveries, inputs.day, inputs.references)

        yield from positions_audit.gate(context, build)

    @dg.asset(**daily(Stage.FETCH_TRANSACTIONS))
    def fetch_transactions(context: dg.AssetExecutionContext, positions_audit: Audit) -> Results:
        """One row per transaction delivered, signed so that what the account gets is positive."""

        def build(inputs: Inputs) -> Tables:
            deliveries = inputs.fetch(Kind.TRANSACTIONS)
            return as_one_table(deliveries, inputs.day, inputs.references)

        yield from positions_audit.gate(context, build)

    @dg.asset(**daily(Stage.FILTERED))
    def filtered(
        context: dg.AssetExecutionContext, positions_audit: Audit, fetch_positions: Published
    ) -> Results:
        """One row per portfolio and security held on the day."""

        def build(inputs: Inputs) -> Tables:
            return filter_holdings(inputs.read(fetch_positions), inputs.day)

        yield from positions_audit.gate(context, build)

    @dg.asset(**daily(Stage.JOINED))
    def joined(
        context: dg.AssetExecutionContext,
        positions_audit: Audit,
        filtered: Published,
        fetch_constituents: Published,
    ) -> Results:
        """One row per portfolio and security that the portfolio or its benchmark holds."""

        def build(inputs: Inputs) -> Tables:
            holdings, members = inputs.read(filtered), inputs.read(fetch_constituents)
            return join_with_benchmarks(holdings, members, inputs.references, inputs.day)

        yield from positions_audit.gate(context, build)

    @dg.asset(**daily(Stage.ATTRIBUTION_INPUT))
    def attribution_input(
        context: dg.AssetExecutionContext,
        positions_audit: Audit,
        joined: Published,
        **if_configured: Published,
    ) -> Results:
        """One row per portfolio, security and period: opening weights, and the period's returns."""

        def build(inputs: Inputs) -> Tables:
            # The previous trading day's `joined` comes from the store, and the day fails without
            # that table. A partition mapping would make a backfill take two runs for each day, and
            # also run the day after the chosen ones.
            closes = inputs.closes(inputs.read(joined).tables(), opening=inputs.previous_close())
            transactions = if_configured.get("fetch_transactions")
            booked = inputs.read(transactions) if transactions else None
            return attribute_day(closes, booked, inputs.references, inputs.day)

        yield from positions_audit.gate(context, build)

    fetches = [fetch_positions, fetch_constituents, fetch_transactions]
    return [*fetches, filtered, joined, attribution_input]
