"""Reads published rows one trading day at a time: for reports, `read` and users' own assets."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import polars as pl

from positions_pipeline.errors import NotPublishedError, UsageError
from positions_pipeline.model.schemas import SCHEMAS, TEXT, WEIGHTS
from positions_pipeline.model.stages import NEVER_QUIET, Stage, entity_column, stages_of
from positions_pipeline.model.tables import as_plain, conform
from positions_pipeline.monitor.states.observing import require_portfolio
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.reports.gaps import NOT_HELD, gaps_between, refusal_of
from positions_pipeline.reports.totals import COMPOSITE_BENCHMARKS, IS_MEMBER, Totals, totals_of
from positions_pipeline.reports.versions import Served, Span, find_versions, read_version

_DESCRIBING = ("ticker", "name", "sector", "currency", "currency_return")
if TYPE_CHECKING:
    import pandas as pd


def holdings_by_day(totals: Totals) -> Iterator[tuple[Served, pl.DataFrame]]:
    """Yields each day's rows of `attribution_input`, a composite's as one portfolio's."""
    pipeline = totals.pipeline
    for (number,), accounts in sorted(totals.accounts.partition_by("day", as_dict=True).items()):
        served = totals.days[number]
        table = read_version(pipeline, served.manifest)
        side_tables = pipeline.store.side_tables(served.manifest)
        parts = [_of(table, accounts.filter(~IS_MEMBER))]
        for (name,), members in accounts.filter(IS_MEMBER).group_by("id"):
            benchmark = _benchmark(table, side_tables, *members["benchmark_id", "currency"].row(0))
            parts.append(_combined(name, _of(table, members), members, benchmark))
        yield served, pl.concat(parts)


def _of(table: pl.DataFrame, accounts: pl.DataFrame) -> pl.DataFrame:
    return table.filter(pl.col("portfolio_id").is_in(accounts["portfolio_id"].implode()))


def _benchmark(
    table: pl.DataFrame, side_tables: Mapping[str, pl.DataFrame], name: str, currency: str | None
) -> pl.DataFrame:
    """Returns a benchmark's constituents, from a portfolio that has this benchmark, if any."""
    users = side_tables["verdicts"].filter(verdict="published", benchmark_id=name)
    if len(users := users.filter(pl.col("currency").eq_missing(currency))):
        return _of(table, users.head(1)).filter(pl.col("benchmark_weight") != 0)
    is_in_currency = pl.col("reporting_currency").eq_missing(currency)
    return side_tables[COMPOSITE_BENCHMARKS].filter(is_in_currency, benchmark_id=name)


def _combined(
    name: str, rows: pl.DataFrame, bases: pl.DataFrame, benchmark: pl.DataFrame
) -> pl.DataFrame:
    """Returns a composite's rows, from its members' `rows`, weighted by their `bases`."""
    share, weight, earned = pl.col("share"), pl.col("portfolio_weight"), pl.col("earned")
    contributions = pl.col("portfolio_contribution", "trading_contribution")
    shares = bases.select("portfolio_id", share=pl.col("base") / pl.col("base").sum())
    counts = (weight != 0) | pl.any_horizontal(contributions != 0)
    counted = rows.join(shares, "portfolio_id").filter(counts)
    held = counted.group_by("security_id").agg(
        (weight * share).sum(),
        (contributions * share).sum(),
        pl.col(*_DESCRIBING, "return_source").drop_nulls().first(),
        earned=(weight * share * pl.col("portfolio_return")).sum(),
    )
    members = benchmark.select("security_id", *_DESCRIBING, "benchmark_weight", "benchmark_return")
    own_return = pl.when(weight != 0).then(earned / weight)
    both = members.join(held, "security_id", "full", coalesce=True, suffix="_held").with_columns(
        *(pl.coalesce(column, f"{column}_held") for column in _DESCRIBING),
        pl.col(WEIGHTS).fill_null(0),
        contributions.fill_null(0),
        pl.col("return_source").fill_null(pl.lit("benchmark", TEXT)),
        portfolio_return=pl.coalesce(own_return, "benchmark_return", 0.0),
        benchmark_return=pl.coalesce("benchmark_return", own_return, 0.0),
        from_date=rows["from_date"][0],
        thru_date=rows["thru_date"][0],
        portfolio_id=pl.lit(name),
        benchmark_id=pl.lit(bases["benchmark_id"][0]),
    )
    return conform(both.sort("security_id"), SCHEMAS[Stage.ATTRIBUTION_INPUT])


def read_frame(pipeline: Pipeline, asset: str, span: Span, portfolio: str | None) -> "pd.DataFrame":
    if asset not in (stages := stages_of(pipeline.settings)):
        raise UsageError(f"{asset!r} is not one of {', '.join(stages)}.")
    pipeline.folder.require_known_format()
    pipeline.recover()
    if portfolio and asset == Stage.ATTRIBUTION_INPUT:
        days = holdings_by_day(totals_of(pipeline, span, portfolio))
        tables = [rows.with_columns(date=served.day.date) for served, rows in days]
    else:
        tables = list(_tables(pipeline, Stage(asset), span, portfolio))
    return as_plain(pl.concat(tables)).to_pandas()


def frame_for_an_asset(pipeline: Pipeline, stage: Stage, days: Sequence[dt.date]) -> "pd.DataFrame":
    """Unlike with `read`, later stages may be unfinished, and a skipped day gives no rows."""
    tables = [pl.DataFrame(None, SCHEMAS[stage])]
    for found in find_versions(pipeline, stage, days, None):
        assert found.status
        if not found.is_expected:
            continue
        is_current = found.version and found.status.observed.is_current_for(None, stage)
        if why := found.withheld(None) if is_current else found.refusal(None):
            raise NotPublishedError(f"{stage} has a gap at {found.day}: {why}")
        tables.append(read_version(pipeline, found.manifest))
    return as_plain(pl.concat(tables)).to_pandas()


def _tables(
    pipeline: Pipeline, stage: Stage, span: Span, portfolio: str | None
) -> Iterator[pl.DataFrame]:
    """Yields the stage's published table for each day, then raises NotPublishedError on any gap.

    A skipped day is usually not a gap, because the next day's return covers it. It is a gap only in
    `attribution_input`, when that next day is not in the range.
    """
    if portfolio:
        require_portfolio(pipeline, portfolio)
        if entity_column(stage) != "portfolio_id":
            raise UsageError(f"{stage} has no portfolios.")
    dates = pipeline.trading_days(span.first, span.last)
    days, read, gaps = list(find_versions(pipeline, stage, dates, span.as_of)), set(), {}
    for served in (each for each in days if each.is_expected):
        date = served.day.date
        if why := served.refusal(portfolio):
            gaps[date] = why
            continue
        rows = read_version(pipeline, served.manifest).with_columns(date=date)
        rows = rows.filter(portfolio_id=portfolio) if portfolio else rows
        if portfolio and rows.is_empty() and stage in NEVER_QUIET:
            gaps[date] = NOT_HELD
        read.add(date)
        yield rows
    if stage == Stage.ATTRIBUTION_INPUT:
        gaps = gaps_between(days, read, gaps)
    if gaps or not read:
        raise NotPublishedError(refusal_of(portfolio or stage, gaps, span))
