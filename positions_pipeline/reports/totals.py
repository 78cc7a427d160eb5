"""The daily totals of portfolios and composites, which every report starts from.

They come from a version's small side tables, and never from today's settings.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, partial

import numpy as np
import polars as pl

from positions_pipeline.checks.official import with_limits
from positions_pipeline.errors import DamagedFileError, NotPublishedError, UsageError
from positions_pipeline.model.schemas import (
    BENCHMARK_RETURN,
    COUNT,
    DATE,
    RETURNS,
    TEXT,
    numbers,
    texts,
)
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import attach
from positions_pipeline.model.terms import Terms
from positions_pipeline.model.wording import listed
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.reports import gaps
from positions_pipeline.reports.versions import (
    Served,
    Span,
    find_versions,
    read_version,
    require_kept,
)
from positions_pipeline.settings.sections import EVERY_OTHER
from positions_pipeline.store import earlier_formats, late_figures

COMPOSITE_BENCHMARKS = "composite_benchmarks"
IS_MEMBER = pl.col("id") != pl.col("portfolio_id")
# Most of the time goes into opening thousands of small files, which threads do side by side.
_READERS = 4
_DATES = {"day": COUNT, "date": DATE, "from_date": DATE}
_AMOUNTS = ("opening_value", "closing_value", "flow", "base", "management_fee")
_OFFICIAL = ("rebuilt", "official", "month_rebuilt", "month_official")
# What is gathered from each day. Each table also gets the day's place in the range, as `day`.
_GATHERED: dict[str, dict[str, pl.DataType]] = {
    "verdicts": texts("portfolio_id", "verdict", "benchmark_id", "currency", "blend"),
    "net_assets": texts("portfolio_id", "proof") | numbers(*_AMOUNTS, *RETURNS),
    "official": texts("id", "kind") | numbers(*_OFFICIAL),
    "gaps": texts("id", "kind") | numbers("gap_bp", "limit") | {"is_month": pl.Boolean()},
    "fees": texts("portfolio_id") | numbers("fee_bp"),
    "members": texts("id", "portfolio_id", "benchmark_id", "blend")
    | {"whole_months": pl.Boolean()},
    "benchmarks": texts("benchmark_id", "currency") | numbers("benchmark_return"),
}


@dataclass(frozen=True)
class Totals:
    pipeline: Pipeline
    span: Span
    days: Sequence[Served]
    accounts: pl.DataFrame
    """One row for each portfolio and day, and one for each member of a composite.

    `id` is the portfolio or the composite, and its rows are in date order. `day` is the place in
    `days`. A member's row has the composite's benchmark.
    """
    breaks: pl.DataFrame
    """Each day's or month's gap to an official return that is over the day's stored limit."""
    gaps: Mapping[str, Mapping[dt.date, str]]

    @cached_property
    def published(self) -> list[Served]:
        return [each for each in self.days if each.is_expected and each.version]

    @cached_property
    def daily(self) -> pl.DataFrame:
        """One row for each portfolio or composite and day. Members weigh as much as their base."""
        shared = pl.col("date", "from_date", "benchmark_id", "currency", "benchmark_return").first()
        rates, base = pl.col("portfolio_return", "fee_bp", "rebuilt", "official"), pl.col("base")
        members = self.accounts.filter(IS_MEMBER).group_by("id", "day")
        sums = _sum_of_all(pl.col(_AMOUNTS)), _sum_of_all(rates * base) / base.sum()
        composites = members.agg(shared, *sums)
        own = self.accounts.lazy().filter(~IS_MEMBER).select(composites.columns).collect()
        return pl.concat([own, composites.sort("day")])

    @cached_property
    def refusals(self) -> dict[str, str]:
        """Why each name that cannot be reported cannot. One with no return at all is not here."""
        found = {name: gaps.refusal_of(name, own, self.span) for name, own in self.gaps.items()}
        currencies = self.accounts["id", "currency", "date"].drop_nulls()
        currencies = currencies.unique(["id", "currency"], keep="first", maintain_order=True)
        for (name,), own in currencies.filter(pl.len().over("id") > 1).group_by("id"):
            (_, before, _), (_, after, date) = own.head(2).rows()
            said = f"{name} reports in {before}, and from {date} in {after}. Returns in two "
            said += "currencies cannot be linked. Take the days on each side of the change."
            found.setdefault(name, said)
        return dict(sorted(found.items()))

    def without(self, names: Collection[str]) -> "Totals":
        is_kept = ~pl.col("id").is_in(list(names))
        return replace(self, accounts=self.accounts.filter(is_kept)) if names else self


def totals_of(pipeline: Pipeline, span: Span, name: str) -> Totals:
    """Returns the totals of one portfolio or composite. Raises unless it can be reported."""
    totals = totals_in(pipeline, span, name)
    if refusal := totals.refusals.get(name):
        raise NotPublishedError(refusal)
    return totals


def totals_in(pipeline: Pipeline, span: Span, name: str | None = None) -> Totals:
    """Returns the totals of one portfolio or composite, or of all, whatever gaps they have."""
    dates = pipeline.trading_days(span.first, span.last)
    days = list(find_versions(pipeline, Stage.ATTRIBUTION_INPUT, dates, span.as_of))
    gathered = _Gathered(pipeline, span, days, {name} if name else None)
    totals = gathered.totals()
    served = dict(totals.accounts.group_by("id").agg(pl.col("day").unique()).iter_rows())
    emptied = totals.accounts.filter(~IS_MEMBER, closing_value=0).group_by("id").agg("date")
    found, emptied_on = {}, dict(emptied.iter_rows())
    for each in {*served, *totals.gaps}:
        with_a_return = {dates[number] for number in served.get(each, ())}
        known = totals.gaps.get(each, {})
        found[each] = gaps.gaps_between(days, with_a_return, known, emptied_on.get(each, ()))
    if name and not served and not found.get(name):
        if name in gathered.known:
            raise NotPublishedError(gaps.refusal_of(name, {}, span))
        names = {each.upper(): each for each in gathered.known}
        near = listed(map(names.get, get_close_matches(name.upper(), names, n=3, cutoff=0)))
        said = f"{name!r} is not a portfolio or a composite. The nearest names are {near}."
        raise UsageError(said)
    return replace(totals, gaps={each: own for each, own in found.items() if own})


def totals_from(
    pipeline: Pipeline,
    days: Sequence[Served],
    as_of: dt.datetime | None = None,
    names: set[str] | None = None,
) -> Totals:
    """Returns the totals that these versions hold. The days need not follow one another."""
    return _Gathered(pipeline, Span(dt.date.min, dt.date.max, as_of), days, names).totals()


def proof_given(agrees: pl.Expr) -> pl.Expr:
    """An official return that agrees is the proof of one that rests on holdings alone."""
    return pl.when(agrees, proof="holdings").then(pl.lit("official", TEXT)).otherwise("proof")


class _Gathered:
    """Reads each day's side tables once. They are joined for all days together, which is faster."""

    def __init__(
        self, pipeline: Pipeline, span: Span, days: Sequence[Served], names: set[str] | None
    ) -> None:
        self._pipeline, self._span, self._days, self._names = pipeline, span, days, names
        self._tables: dict[str, dict[int, pl.DataFrame]] = {name: {} for name in _GATHERED}
        self._gaps: dict[str, dict[dt.date, str]] = defaultdict(dict)
        self.known = {*pipeline.settings.portfolios, *pipeline.settings.composites} - {EVERY_OTHER}
        published = {n: each for n, each in enumerate(days) if each.is_expected and each.version}
        last, of_terms = None, dict[str, pl.DataFrame]()
        with ThreadPoolExecutor(_READERS) as readers:
            read = readers.map(self._read, published.values())
            for (number, served), (terms, tables) in zip(published.items(), read, strict=True):
                last, of_terms = terms, of_terms if terms is last else _as_tables(terms)
                self._note_absences(served, terms, tables["verdicts"])
                for name, table in (tables | of_terms).items():
                    self._tables[name][number] = table[list(_GATHERED[name])]
        for served in (each for each in days if each.is_expected and not each.version):
            for name in filter(partial(gaps.is_configured, served.day), names or self.known):
                self._gaps[name][served.day.date] = str(served.refusal(None))

    def totals(self) -> Totals:
        table, key = {name: self._stacked(name) for name in _GATHERED}, ["day", "portfolio_id"]
        breaks = table["gaps"].filter(pl.col("gap_bp").abs() > pl.col("limit")).collect()
        dates = [(number, each.day.date, each.from_date) for number, each in enumerate(self._days)]
        broken = breaks.lazy().filter(kind="portfolio", is_month=False)
        joined = table["verdicts"].filter(verdict="published")
        for other, on in (
            (table["net_assets"], key),
            (table["official"].filter(kind="portfolio").rename({"id": "portfolio_id"}), key),
            (broken.select("day", "gap_bp", portfolio_id="id"), key),
            (table["fees"], key),
            (table["fees"].filter(portfolio_id=EVERY_OTHER).select("day", usual="fee_bp"), ["day"]),
            (pl.LazyFrame(dates, _DATES, orient="row"), ["day"]),
        ):
            joined = joined.join(other, on, "left", maintain_order="left")
        agrees = pl.col("official").is_not_null() & pl.col("gap_bp").is_null()
        fee = pl.coalesce("fee_bp", "usual", 0.0)
        joined = joined.with_columns(fee_bp=fee, proof=proof_given(agrees))
        portfolios = joined.drop("usual", "gap_bp", "verdict", "kind").collect()
        is_asked = self._names is None or pl.col("id").is_in(list(self._names))
        members = self._members(portfolios, table["members"].filter(is_asked), table["benchmarks"])
        own = portfolios.with_columns(id="portfolio_id", whole_months=False).filter(is_asked)
        accounts = pl.concat([own, members.select(own.columns)])
        if absent := [(name, date) for name, dates in self._gaps.items() for date in dates]:
            refused = pl.DataFrame(absent, {"id": TEXT, "date": DATE}, orient="row")
            accounts = accounts.join(refused, ["id", "date"], "anti", maintain_order="left")
        return Totals(self._pipeline, self._span, self._days, accounts, breaks, self._gaps)

    def _members(
        self, portfolios: pl.DataFrame, members: pl.LazyFrame, apart: pl.LazyFrame
    ) -> pl.DataFrame:
        """Returns the members' rows, with their composite's benchmark in place of their own."""
        key, own = ["day", "benchmark_id", "currency"], portfolios.lazy()
        benchmarks = pl.concat([own.select(*key, "benchmark_return"), apart], how="diagonal")
        own = own.drop("benchmark_id", "blend", "benchmark_return")
        rows = members.join(own, ["day", "portfolio_id"], maintain_order="left").collect()
        rows = attach(rows, benchmarks.unique(key, keep="first").collect(), key)
        is_unweighed = (pl.col("currency").n_unique() > 1) | pl.col("base").is_null().any()
        fault = (
            pl.when(is_unweighed.over("id", "day"))
            .then(pl.lit("its members must have market values, and report in one currency."))
            .when(pl.col("benchmark_return").is_null())
            .then(pl.format("the day was built without its benchmark, {}.", "benchmark_id"))
        )
        for name, date, why in rows.select("id", "date", why=fault).drop_nulls().unique().rows():
            self._gaps[name].setdefault(date, why)
        return rows

    def _note_absences(self, served: Served, terms: Terms, verdicts: pl.DataFrame) -> None:
        names, messages = (verdicts[name].to_list() for name in ("portfolio_id", "message"))
        left_out = {name: why for name, why in zip(names, messages, strict=True) if why}
        self.known.update(terms.composites, names)
        asked = self.known if self._names is None else self._names
        for name, why in gaps.absences(served, asked, {*names} - {*left_out}, left_out, terms):
            self._gaps[name][served.day.date] = why

    def _stacked(self, name: str) -> pl.LazyFrame:
        tables, schema = self._tables.pop(name), _GATHERED[name]
        rows = pl.concat([pl.DataFrame(None, schema), *tables.values()], how="vertical_relaxed")
        days = np.repeat(np.array([*tables], np.int32), [*map(len, tables.values())] or 0)
        return rows.rechunk().with_columns(day=days).lazy().cast(pl.Schema(schema))

    def _read(self, served: Served) -> tuple[Terms, dict[str, pl.DataFrame]]:
        pipeline, store, manifest = self._pipeline, self._pipeline.store, served.manifest
        side_tables = store.side_tables(manifest)
        try:
            tables = {name: side_tables[name] for name in ("verdicts", "net_assets")}
        except DamagedFileError:
            require_kept(pipeline, manifest)
            raise
        terms = pipeline.terms.of(manifest, served.day)
        if "portfolio_return" not in tables["net_assets"]:
            rows = read_version(pipeline, manifest)
            tables["net_assets"] = earlier_formats.with_returns(tables["net_assets"], rows)
        if COMPOSITE_BENCHMARKS in side_tables:
            members = side_tables[COMPOSITE_BENCHMARKS]
            own = members.group_by("benchmark_id", currency="reporting_currency")
            tables["benchmarks"] = own.agg(benchmark_return=BENCHMARK_RETURN)
        if (official := late_figures.reconciliation(store, manifest, self._span.as_of)) is not None:
            tables["official"] = official
            tables["gaps"] = with_limits(official, side_tables, terms.limits_bp)
        return terms, tables


def _as_tables(terms: Terms) -> dict[str, pl.DataFrame]:
    members = [
        (name, member, each.benchmark, each.blend, each.whole_months)
        for name, each in terms.composites.items()
        for member in each.members
    ]
    rows: dict[str, Sequence[object]] = {"members": members, "fees": list(terms.fees_bp.items())}
    return {name: pl.DataFrame(own, _GATHERED[name], orient="row") for name, own in rows.items()}


def _sum_of_all(values: pl.Expr) -> pl.Expr:
    """The sum, or null if any value is unknown."""
    return pl.when(values.null_count() == 0).then(values.sum())
