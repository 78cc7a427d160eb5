"""Links daily attribution effects over a range, for each portfolio or composite.

Each day's holdings are read once for all the reports, and only running sums are kept.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from positions_pipeline.books.period import FEES, UNEXPLAINED
from positions_pipeline.errors import UsageError
from positions_pipeline.model.calendar import ONE_DAY
from positions_pipeline.model.schemas import INDEX_LEVEL, RETURNS, WEIGHTS
from positions_pipeline.model.tables import known_sum
from positions_pipeline.model.wording import listed
from positions_pipeline.reports import effects
from positions_pipeline.reports.attribution import OTHER_LINES, Attribution, Group, Grouping
from positions_pipeline.reports.holdings import holdings_by_day
from positions_pipeline.reports.standing import Standing, standings
from positions_pipeline.reports.totals import Totals
from positions_pipeline.reports.versions import Served

_COLUMNS = ("sector", "currency")
# Rows that are no security keep their sector under any classification.
_NO_SECURITIES = ("Cash", FEES, UNEXPLAINED)

_FACTORS = {
    "factor": effects.carino(*map(pl.col, RETURNS)),
    "own_factor": effects.carino(pl.col("portfolio_return"), pl.lit(0.0)),
}


def attributions(
    totals: Totals, grouping: Grouping, after_each_day: Callable[[], None] = lambda: None
) -> tuple[Iterator[Attribution], dict[str, str]]:
    """Returns the reports, made one at a time to save memory, and why any other is refused."""
    wiped_out = totals.daily.filter(pl.min_horizontal(RETURNS) <= -1)
    refusals = {
        name: f"{name} or its benchmark lost everything on {date}, and such a day cannot be "
        "linked to others. Take the days on each side of it."
        for name, date in wiped_out["id", "date"].rows()
    } | totals.refusals
    totals = totals.without(refusals)
    sums = _Sums(totals, grouping)
    for served, rows in holdings_by_day(totals):
        sums.add(served, rows)
        after_each_day()
    return sums.linked(), refusals


class _Sums:
    def __init__(self, totals: Totals, grouping: Grouping) -> None:
        self._totals, self._grouping = totals, grouping
        self._levels = [f"level {number}" for number, _ in enumerate(grouping.by)]
        self._groups = [pl.DataFrame() for _ in grouping.by]
        self._holdings = self._other = pl.DataFrame()
        self._against_levels: set[str] = set()
        self._classifications = set(_COLUMNS)

    def add(self, served: Served, rows: pl.DataFrame) -> None:
        today = self._totals.daily.filter(date=served.day.date)
        factors = today.select(portfolio_id="id", theirs="benchmark_return", **_FACTORS)
        self._against_levels.update(rows.filter(sector=INDEX_LEVEL)["portfolio_id"])
        classified, split = self._classified(served, rows), self._grouping.split_currency
        groups = effects.by_group(classified, factors, self._levels, split_currency=split)
        self._groups = [_added(*pair) for pair in zip(self._groups, groups, strict=True)]
        holdings = effects.by_holding(rows, factors)
        self._holdings = _added(self._holdings, holdings, "ticker", "name", "sector")
        lines, other = pl.col(*OTHER_LINES), effects.other(rows).join(factors, "portfolio_id")
        scaled = lines * pl.col("factor"), (lines * pl.col("own_factor")).name.prefix("own_")
        self._other = _added(self._other, other.select("portfolio_id", *scaled))

    def linked(self) -> Iterator[Attribution]:
        if self._other.is_empty():
            return iter(())
        for name in self._grouping.by:
            if name.casefold() not in self._classifications:
                known = listed(sorted(self._classifications))
                raise UsageError(
                    f"--by {name}: these days were built with {known}. For another, list its "
                    "column under a feed's `classifications`, and run the days again."
                )
        daily = self._totals.daily.rename({"id": "portfolio_id"})
        tables = (daily, self._other, self._holdings, *self._groups)
        parts = [t.partition_by("portfolio_id", as_dict=True, include_key=False) for t in tables]
        found = standings(self._totals).items()
        return (self._report(own, *(part[name,] for part in parts)) for name, own in found)

    def _classified(self, served: Served, rows: pl.DataFrame) -> pl.DataFrame:
        store = self._totals.pipeline.store
        for level, name in zip(self._levels, map(str.casefold, self._grouping.by), strict=True):
            of_a_line = pl.when(pl.col("sector").is_in(_NO_SECURITIES)).then("sector")
            group = pl.col(name) if name in _COLUMNS else of_a_line
            if name not in _COLUMNS and "classifications" in served.manifest.side_tables:
                table = store.read_side(served.manifest, "classifications")
                names = table["classification"].cast(pl.String).str.to_lowercase()
                self._classifications.update(names.unique())
                groups = table.filter(names == name)["security_id", "group"]
                rows = rows.join(groups, "security_id", "left")
                group = pl.coalesce("group", group)
            rows = rows.with_columns(group.cast(pl.String).fill_null("Not given").alias(level))
            rows = rows.drop("group", strict=False)
        return rows

    def _report(self, standing: Standing, *tables: pl.DataFrame) -> Attribution:
        daily, other, holdings, *levels = tables
        has_benchmark = not daily["benchmark_return"].has_nulls()
        has_effects = has_benchmark and standing.name not in self._against_levels
        ours, theirs = ((pl.col(name) + 1).cum_prod() - 1 for name in RETURNS)
        theirs = theirs if has_benchmark else pl.lit(None, pl.Float64).alias("benchmark_return")
        growth = daily.select("date", ours, theirs)
        factor, own_factor = growth.tail(1).select(**_FACTORS).fill_null(1).row(0)

        def linked(sums: pl.DataFrame, figures: Sequence[str], key: str) -> list[dict[str, Any]]:
            total = pl.sum_horizontal(figures) if has_effects else pl.col("contribution")
            is_ours = (pl.col("portfolio_weight") != 0) | (pl.col("contribution") != 0)
            rows = sums.filter(has_effects | is_ours).with_columns(
                pl.col(WEIGHTS) / standing.days,
                pl.col(figures) / factor,
                pl.col("contribution") / own_factor,
                (pl.col("^.*_return$").exp() - 1).fill_nan(None),
            )
            return rows.with_columns(total=total).sort(-total, key).to_dicts()

        within: dict[tuple[str, ...], list[Group]] = {}
        for depth, sums in reversed(list(enumerate(levels))):
            for row in linked(sums, ("allocation", "selection", "currency"), self._levels[depth]):
                path = tuple(row[level] for level in self._levels[: depth + 1])
                row |= {"group": path[-1], "within": within.get(path, [])}
                within.setdefault(path[:-1], []).append(row)
        closes = [(standing.first - ONE_DAY, 0.0, 0.0 if has_benchmark else None), *growth.rows()]
        securities = linked(holdings, ["effect"], "security_id")
        held = [row for row in securities if row["is_held"] or not has_effects]
        prefix, scale = ("", factor) if has_effects else ("own_", own_factor)
        rest = {line: other[prefix + line][0] / scale for line in OTHER_LINES}
        return Attribution(standing, self._grouping, closes, has_effects, within[()], held, rest)


def _added(sums: pl.DataFrame, day: pl.DataFrame, *latest: str) -> pl.DataFrame:
    """Adds one day's figures to the sums. A figure that has only ever been null stays null."""
    figures = pl.selectors.float()
    both = pl.concat([sums, day], how="diagonal").group_by(day.drop(figures, *latest).columns)
    return both.agg(*(pl.col(name).last() for name in latest), known_sum(figures.as_expr()))
