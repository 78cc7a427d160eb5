"""Blended benchmarks, such as 60% equity and 40% bonds. The weights drift until a rebalancing."""

import datetime as dt
from collections.abc import Mapping

import polars as pl

from positions_pipeline.model.day import Day
from positions_pipeline.model.schemas import NUMBER, TEXT
from positions_pipeline.settings.sections import Blend

PartReturns = Mapping[dt.date, Mapping[str, float]]
"""The returns of blends' parts on earlier days, by date and then benchmark, in one currency."""


def days_of_drift(blend: Blend, day: Day) -> list[Day]:
    """Returns the earlier trading days whose returns have moved the blend's weights off target."""
    earlier = map(day.on, day.calendar.between(blend.first_day_of_cycle(day.date), day.previous))
    return [each for each in earlier if each.has_period and not day.decisions.skip_of(each.date)]


def is_known(blend: Blend, day: Day, returns: PartReturns) -> bool:
    known = (returns.get(earlier.date, {}) for earlier in days_of_drift(blend, day))
    return all(blend.weights.keys() <= each.keys() for each in known)


def drifted_weights(blend: Blend, day: Day, returns: PartReturns) -> pl.DataFrame:
    grown = dict(blend.weights)
    for earlier in days_of_drift(blend, day):
        grown = {part: size * (1 + returns[earlier.date][part]) for part, size in grown.items()}
    return as_shares(grown)


def blended(name: str, shares: pl.DataFrame, members: pl.DataFrame) -> pl.DataFrame:
    """Returns a blend's members in each currency. A security in two of its parts is one row."""
    weight, earned = pl.col("weight"), pl.col("their_return")
    has_a_return = (earned.count() > 0) & (weight.sum() != 0)
    mean = pl.when(has_a_return).then((weight * earned).sum() / weight.sum())
    others = pl.exclude("weight", "their_return", "share", "benchmark_id").drop_nulls().first()
    parts = members.join(shares, "benchmark_id").with_columns(weight * pl.col("share"))
    by_security = parts.sort("benchmark_id").group_by("account_currency", "security")
    rows = by_security.agg(weight.sum(), others, their_return=mean)
    return rows.with_columns(benchmark_id=pl.lit(name, TEXT)).select(members.columns)


def as_shares(sizes: Mapping[str, float]) -> pl.DataFrame:
    shares = [(part, size / sum(sizes.values())) for part, size in sizes.items()]
    return pl.DataFrame(shares, {"benchmark_id": TEXT, "share": NUMBER}, orient="row")
