"""Brings together what a period needs beside its two closes: reference rows and earlier days."""

import datetime as dt
import math
from dataclasses import replace

import polars as pl

from positions_pipeline.errors import Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.tables import Tables
from positions_pipeline.model.wording import command
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.stages.inputs import Inputs
from positions_pipeline.transforms.actions import require_shared_identifier
from positions_pipeline.transforms.attribution import benchmark_returns
from positions_pipeline.transforms.blends import PartReturns, days_of_drift
from positions_pipeline.transforms.joined import as_close, benchmarks_of
from positions_pipeline.transforms.period import Period, link
from positions_pipeline.transforms.reconciliation import official_returns, reconcile
from positions_pipeline.transforms.returns import Returns, period_returns


def returns_between(
    today: Tables, opening: Tables | None, day: Day, inputs: Inputs
) -> tuple[Period, Returns]:
    """The period between two days of `joined`, and each opening holding's return over it."""
    prices = inputs.dated(Kind.PRICES, day.last_close, day.date)
    period = link(as_close(today), as_close(opening) if opening else None, prices)
    rates = inputs.rates(day.last_close), inputs.rates(day.date)
    actions = inputs.dated(Kind.CORPORATE_ACTIONS, day.from_date, day.date)
    require_shared_identifier(inputs.whole_files(Kind.CORPORATE_ACTIONS), period.securities)
    return period, period_returns(period, actions, rates, day)


def with_reconciliation(tables: Tables, day: Day, inputs: Inputs) -> Tables:
    figures = inputs.dated(Kind.OFFICIAL, day.last_close, day.date)
    workings = {"official": figures, "with_figures": inputs.whole_files(Kind.OFFICIAL)}
    tables = replace(tables, workings={**tables.workings, **workings})
    if not day.settings.official:
        return tables
    days = day.calendar.between(day.from_date, day.date)
    official = official_returns(figures, day.last_close, days)
    gaps = reconcile(tables.rows, tables.side_tables["benchmark_returns"], official)
    return tables.with_side_tables(reconciliation=gaps)


def earlier_benchmark_returns(
    day: Day, inputs: Inputs, holdings: pl.DataFrame
) -> tuple[PartReturns, list[Finding]]:
    """The returns of the blends' parts since their last reset, and a finding for each gap.

    They are worked out again from each day's close, and not taken from its published period.
    A period that is refused for one portfolio's sake would otherwise hold up the rest of the month.
    """
    returns: dict[dt.date, dict[str, float]] = {}
    findings = []
    used = set(benchmarks_of(holdings, day)["benchmark_id"]) if day.settings.blends else set()
    for name in sorted(used & day.settings.blends.keys()):
        blend = day.settings.blends[name]
        for earlier in days_of_drift(blend, day):
            if earlier.date not in returns:
                returns[earlier.date] = _returns_on(earlier, inputs)
            if lacking := blend.weights.keys() - returns[earlier.date].keys():
                inputs.waits_for = inputs.first_unpublished or earlier.date
                said = f"{name} drifts with {min(lacking)}'s return on {earlier}, which is unknown."
                look = command("status", earlier.last_close, "--to", earlier)
                advice = f"Publish or skip that day and the one before: {look}"
                findings.append(
                    Finding(said, benchmark=name, advice=advice, outcome=Outcome.WAITING)
                )
                break
    return returns, findings


def _returns_on(day: Day, inputs: Inputs) -> dict[str, float]:
    today = inputs.benchmarks_on(day.date)
    opening = inputs.benchmarks_on(day.opening) if day.opening else None
    if today is None or (day.opening and opening is None):
        return {}
    period, returns = returns_between(today, opening, day, inputs)
    found = benchmark_returns(returns, day)
    closed = set(period.today.members["benchmark_id"].unique())
    return {name: value for name, value in found.items() if name in closed and math.isfinite(value)}
