"""Compares each calculated return with the official one, and names the suspects for a gap."""

import datetime as dt
from dataclasses import replace

import polars as pl

from positions_pipeline.books.listings import LABEL
from positions_pipeline.books.period import MonthSoFar, ReferenceRows
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.calendar import ONE_DAY, month_end
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import BASIS_POINT
from positions_pipeline.model.schemas import NUMBER, RECONCILIATION, TEXT
from positions_pipeline.model.tables import Tables, compounded, conform
from positions_pipeline.model.wording import place_of
from positions_pipeline.settings.kinds import Kind

_SUSPECTS = 3
# A holding's return is extreme if it is this many median deviations, or this far, from the median
# return in its portfolio or benchmark.
_EXTREME_DEVIATIONS, _EXTREME_MOVE = 3, 0.05
# A suspect is named only if its score is at least this fraction of the likeliest suspect's.
_AS_LIKELY = 0.25
# A gap below this is rounding, so no suspects are named.
_SMALLEST_GAP_BP = 0.5


def with_reconciliation(
    tables: Tables, month_so_far: MonthSoFar, references: ReferenceRows, day: Day
) -> Tables:
    figures = references.dated(Kind.OFFICIAL, day.last_close, day.date)
    if not day.settings.official:
        return tables
    official = official_returns(figures.filter(~pl.col("is_monthly")), day.last_close, day)
    gaps = reconcile(tables.rows, tables.side_tables["benchmark_returns"], official)
    if day.ends_a_month and (earlier := month_so_far()) is not None:
        gaps = _with_the_month(gaps, earlier, _monthly_returns(references, day))
    # The rows for all dates show which portfolios and benchmarks usually have an official return.
    whole_files = references.whole_files(Kind.OFFICIAL)
    workings = {**tables.workings, "official": figures, "with_figures": whole_files}
    return replace(tables, workings=workings).with_side_tables(reconciliation=gaps)


def _with_the_month(
    gaps: pl.DataFrame, earlier: list[pl.DataFrame], monthly: pl.DataFrame
) -> pl.DataFrame:
    """Adds the month's returns and their gap, as small daily gaps can add up to a large one."""
    rebuilt, official = pl.col("rebuilt"), pl.col("official")
    days = pl.concat([conform(table, RECONCILIATION) for table in (*earlier, gaps)])
    has_several = pl.when(official.count() > 1)
    months = days.group_by("id", "kind").agg(
        is_whole=pl.len() == len(earlier) + 1,
        of_every_day=compounded(rebuilt),
        of_known_days=has_several.then(compounded(rebuilt.filter(official.is_not_null()))),
        linked=has_several.then(compounded(official.drop_nulls())),
    )
    # An official monthly return cannot be used for an account that has only part of the month.
    by_month = pl.when("is_whole", "is_monthly")
    ours = by_month.then("of_every_day").otherwise("of_known_days")
    theirs = by_month.then(official).otherwise("linked")
    figures = {"month_rebuilt": ours, "month_official": theirs}
    months = months.join(monthly, "id", "left")
    months = months.select("id", "kind", **figures, month_gap_bp=(ours - theirs) / BASIS_POINT)
    return gaps.update(months, ["id", "kind"])


def _monthly_returns(references: ReferenceRows, day: Day) -> pl.DataFrame:
    """Returns the month's official return of each account that usually has one. Null if late."""
    none = pl.DataFrame(None, {"id": TEXT, "is_monthly": pl.Boolean(), "official": NUMBER})
    first = day.date.replace(day=1)
    opened = next(iter(day.earlier_in_the_month), day).last_close
    is_a_whole_month = opened == day.calendar.shift(first, -1)
    if not is_a_whole_month or all(feed.frequency == "daily" for feed in day.settings.official):
        return none
    figures = references.dated(Kind.OFFICIAL, opened, month_end(first)).filter("is_monthly")
    usual = references.whole_files(Kind.OFFICIAL).filter("is_monthly").select("id", "is_monthly")
    if figures.is_empty():
        return conform(usual.unique(), none.schema)
    figures = _without_repeats(figures).sort("as_of")
    # A month's figure may be dated on its last trading day or on its last calendar day.
    is_recent = pl.col("as_of") >= day.date
    own, level = (pl.col(n).filter(is_recent).drop_nulls().last() for n in ("return", "level"))
    before = pl.col("level").filter(pl.col("as_of") < first).drop_nulls().last()
    found = figures.group_by("id").agg(official=pl.coalesce(own, level / before - 1))
    return usual.unique().join(found, "id", "left")


def official_returns(figures: pl.DataFrame, last_close: dt.date, day: Day) -> pl.DataFrame:
    """Returns each account's official return since `last_close`, where `figures` give it whole."""
    days = day.calendar.between(last_close + ONE_DAY, day.date)
    if figures.is_empty():
        return pl.DataFrame(None, {"id": TEXT, "official": NUMBER})
    figures = _without_repeats(figures)

    def level_on(date: dt.date) -> pl.Expr:
        return pl.col("level").filter(pl.col("as_of") == date).max()

    # A fund may strike a value on the calendar's holiday, and that return is part of the period.
    daily = pl.col("return").filter(pl.col("as_of") > last_close)
    is_whole = pl.col("return").filter(pl.col("as_of").is_in(days)).count() == len(days)
    linked = pl.when(is_whole).then(compounded(daily))
    official = pl.coalesce(linked, level_on(days[-1]) / level_on(last_close) - 1)
    return figures.group_by("id").agg(official=official).drop_nulls()


def _without_repeats(figures: pl.DataFrame) -> pl.DataFrame:
    figures = figures.unique(["id", "as_of", "return", "level"], keep="first", maintain_order=True)
    for name in ("return", "level"):
        twice = figures.drop_nulls(name).filter(pl.struct("id", "as_of").is_duplicated())
        for row in twice.to_dicts():
            said = f"{row['id']} has two different figures for {row['as_of']}. Remove one."
            raise DeliveryError(f"{place_of(row)}: {said}")
    return figures


def reconcile(rows: pl.DataFrame, benchmarks: pl.DataFrame, official: pl.DataFrame) -> pl.DataFrame:
    """Returns each portfolio's and benchmark's calculated return, and any official one's gap."""
    names = {f"portfolio_{name}": name for name in ("id", "weight", "return", "contribution")}
    portfolios = _reconciled(rows.lazy().rename(names), "portfolio", official)
    tickers = rows.lazy().select("security_id", "ticker").unique("security_id")
    members = benchmarks.lazy().rename({"benchmark_id": "id"}).join(tickers, "security_id", "left")
    members = members.with_columns(contribution=pl.col("weight") * pl.col("return"))
    return pl.concat([portfolios, _reconciled(members, "benchmark", official)])


def _reconciled(holdings: pl.LazyFrame, kind: str, official: pl.DataFrame) -> pl.DataFrame:
    gap = (pl.col("rebuilt") - pl.col("official")) / BASIS_POINT
    sums = holdings.group_by("id").agg(rebuilt=pl.sum("contribution")).collect()
    gaps = sums.join(official, "id", "left").with_columns(kind=pl.lit(kind), gap_bp=gap).sort("id")
    if len(breaks := gaps.filter(pl.col("gap_bp").abs() > _SMALLEST_GAP_BP)):
        gaps = gaps.join(_suspects(holdings, breaks), "id", "left", maintain_order="left")
    return conform(gaps, RECONCILIATION)


def _suspects(holdings: pl.LazyFrame, breaks: pl.DataFrame) -> pl.DataFrame:
    """Names the holdings with no price, or with an extreme return that widens the gap."""
    own_return, gap = pl.col("return").fill_null(0), pl.col("gap_bp") * BASIS_POINT
    excess, fit, weight = pl.col("excess"), pl.col("fit"), pl.col("weight")
    is_extreme = excess.abs() > _EXTREME_DEVIATIONS * excess.abs().median().over("id")
    is_extreme |= excess.abs() > _EXTREME_MOVE
    score = pl.when(is_extreme).then(excess.abs() * (1 - ((gap - weight * excess) / gap).abs()))
    # A holding with no price counts as 0, so it is suspect if a possible return would explain it.
    is_unpriced = (pl.col("return_source") == "none") & ((gap / weight).abs() < 1)
    return (
        holdings.filter(weight != 0)
        .join(breaks.lazy().select("id", "gap_bp"), "id")
        .with_columns(excess=own_return - own_return.median().over("id"), label=LABEL)
        .with_columns(fit=pl.when(is_unpriced).then(_EXTREME_MOVE).otherwise(score))
        .filter(fit > 0, fit >= _AS_LIKELY * fit.max().over("id"))
        .sort(-fit, "security_id")
        .group_by("id")
        .agg(suspect=pl.col("label").head(_SUSPECTS).str.join(", "))
        .collect()
    )
