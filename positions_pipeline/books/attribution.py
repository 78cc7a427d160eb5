"""Builds `attribution_input`: each security's figures in a portfolio, beside its benchmark's."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from positions_pipeline.books import blends, classifications, records
from positions_pipeline.books.accounts import (
    BENCHMARK_KEY,
    accounts_of,
    gathered,
    in_currencies,
    ledgers_of,
)
from positions_pipeline.books.currencies import whole_of
from positions_pipeline.books.doubts import Examiner
from positions_pipeline.books.joined import pair
from positions_pipeline.books.ledger import ENTRY, NONE, Ledger
from positions_pipeline.books.listings import labelled
from positions_pipeline.books.period import NO_BASE, Period, with_returns
from positions_pipeline.books.prices import BENCHMARK
from positions_pipeline.model.findings import Finding, about
from positions_pipeline.model.schemas import WEIGHTS, numbers, texts
from positions_pipeline.model.tables import Tables, attach, filled
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.settings.sections import NO_BENCHMARK

_WEIGHT_TOLERANCE = 1e-12
_NAMES = ("security_id", "ticker", "name")
_WEIGHT, _THEIRS = pl.col("weight"), pl.col("their_return")
_EARNED = (_WEIGHT * _THEIRS).sum()
_MEMBER = ENTRY | numbers("price_ratio", "closing_price", "inferred_split")


def attribute(period: Period, drift: blends.PartReturns, listed: pl.DataFrame) -> Tables:
    """`drift` has the benchmarks' earlier returns, and `listed` every corporate action on file."""
    day, (names, booked, reasons, findings) = period.day, with_returns(period)
    portfolios, benchmarks = accounts_of(Kind.POSITIONS, names, period), Benchmarks(period)
    own_currencies = benchmarks.own_currencies({*portfolios["benchmark_id"]})
    wanted = {*portfolios[BENCHMARK_KEY].rows(), *own_currencies, *day.composite_benchmarks}
    members = benchmarks.members(wanted, drift)
    totals = members.group_by(BENCHMARK_KEY).agg(their_total=_EARNED)
    portfolios = attach(portfolios.drop("their_total"), totals, BENCHMARK_KEY).with_columns(
        is_booked=pl.col("account").is_in(list(booked)),
        lacks_income=not filled(listed, ["dividend"]),
    )

    examiner, theirs = Examiner(benchmarks.batches, listed, period), _WEIGHT.alias("their_weight")
    batches = ledgers_of(Kind.POSITIONS, portfolios, members.with_columns(theirs), period)
    books = gathered(map(examiner.examined, batches), ENTRY)
    for account, base in books.totals.filter(pl.col("base") <= 0)["account", "base"].rows():
        said = f"its base is {base:,.2f}, and only a positive base has a return"
        reasons[account] = said if base else NO_BASE
    portfolios = portfolios.filter(~pl.col("account").is_in(list(reasons)))
    members = members.filter(_WEIGHT != 0)
    findings += _without_a_rate(books, portfolios, "portfolio_id", period)
    findings += _without_a_rate(benchmarks.ledger, benchmarks.accounts, "benchmark_id", period)
    findings += [*_unconverted(members, portfolios, period), *examiner.findings()]

    rows = _paired(books.rows, members, portfolios, period.securities)
    rows = rows.with_columns(from_date=day.from_date, thru_date=day.date)
    securities = period.described(rows["security"], members["security"])
    used = {(day.benchmark_of(name), day.currency_of(name)) for name in portfolios["account"]}
    returns = _described(members, own_currencies, period).rename({"their_return": "return"})
    composites = _described(members, day.composite_benchmarks - used, period)
    columns = ("benchmark_id", "security_id", "return_source", "return")
    left_out = pl.DataFrame(sorted(reasons.items()), texts("portfolio_id", "reason"), orient="row")
    side_tables = {
        "benchmark_returns": returns.select(*columns, weight="benchmark_weight"),
        "securities": securities,
        "left_out": left_out,
        "net_assets": records.net_assets(books, portfolios, day),
        "actions": records.actions(benchmarks.ledger, period),
        **records.ledger_and_movements(books, "portfolio_id", "", period),
        **records.ledger_and_movements(benchmarks.ledger, "benchmark_id", "benchmark_", period),
    }
    optional = {
        "composite_benchmarks": composites.drop("their_return", "return_source"),
        "classifications": classifications.as_rows(securities),
        **records.corrections(period, portfolios),
    }
    side_tables |= {name: table for name, table in optional.items() if len(table)}
    workings = {
        "securities": period.securities,
        "accounts": attach(portfolios, books.totals, ["account"]),
        "entries": books.rows,
        "benchmark_entries": benchmarks.ledger.rows,
        "movements": books.movements,
    }
    return Tables(rows, side_tables, findings, workings=workings)


class Benchmarks:
    """The ledger of the delivered benchmarks, from which blends and other currencies follow."""

    def __init__(self, period: Period) -> None:
        self.period, self.settings, kind = period, period.day.settings, Kind.CONSTITUENTS
        self.accounts = accounts_of(kind, sorted(period.whole_benchmarks()), period)
        self.batches = list(ledgers_of(kind, self.accounts, pl.DataFrame(), period))
        self.ledger = gathered(self.batches, _MEMBER)

    def returns(self) -> dict[str, float]:
        """Returns each delivered benchmark's return for the period, all in the same currency."""
        currency = self.settings.firm_currency or self.accounts["account_currency"].max()
        members = self._converted((name, currency) for name in self.accounts["account"])
        return dict(members.group_by("benchmark_id").agg(_EARNED).rows())

    def own_currencies(self, used: set[str]) -> set[tuple[str, str | None]]:
        """Returns each benchmark in use, with the currency of its official return."""
        of_feed, own = dict(self.accounts["account", "account_currency"].rows()), {}
        for benchmark in {*used, *dict(self.period.day.composite_benchmarks)} - {NO_BENCHMARK}:
            parts = self.settings.parts_of(benchmark)
            own[benchmark] = self.settings.firm_currency or of_feed.get(parts[0])
            own |= {part: of_feed.get(part) for part in parts}
        return set(own.items())

    def members(self, wanted: set[Any], drift: blends.PartReturns) -> pl.DataFrame:
        """Returns the members of each `wanted` benchmark or blend, in each wanted currency."""
        day, key = self.period.day, ["benchmark_id", "security"]
        parts = {(part, own) for name, own in wanted for part in self.settings.parts_of(name)}
        # A member keeps the sector that its benchmark gives it today, or else at the opening.
        closes = reversed(self.period.closes(Kind.CONSTITUENTS))
        sectors = pl.concat(close.members.select(*key, "sector").drop_nulls() for close in closes)
        members = attach(self._converted(parts), sectors.unique(key, keep="first"), key)
        blended = [
            blends.blended(name, blends.drifted_weights(blend, day, drift), members)
            for name, blend in self.settings.blends.items()
            if name in dict(wanted) and blends.is_known(blend, day, drift)
        ]
        return pl.concat([members, *blended])

    def _converted(self, wanted: Iterable[Any]) -> pl.DataFrame:
        return in_currencies(self.ledger.rows, self.accounts, _as_keys(wanted), self.period)


def require_whole_weights(rows: pl.DataFrame) -> None:
    """The checks have refused bad data already, so weights that do not sum to 1 are a bug."""
    weights, has_none = pl.col(WEIGHTS), pl.col("benchmark_id").first() == NO_BENCHMARK
    sums = rows.lazy().group_by("portfolio_id").agg(weights.sum(), has_none=has_none).collect()
    sums = sums.with_columns(pl.col("benchmark_weight") + pl.col("has_none"))
    if len(wrong := sums.filter(pl.any_horizontal((weights - 1).abs() > _WEIGHT_TOLERANCE))):
        raise ArithmeticError(f"weights do not come to 1: {wrong.row(0, named=True)}")


def _as_keys(benchmarks: Iterable[Any]) -> pl.DataFrame:
    return pl.DataFrame(list(benchmarks), texts(*BENCHMARK_KEY), orient="row")


def _paired(
    entries: pl.DataFrame, members: pl.DataFrame, portfolios: pl.DataFrame, securities: pl.DataFrame
) -> pl.DataFrame:
    """If only one side holds a security, the other gets a weight of 0 and the same return."""
    figures = pl.col("weight", "return", "return_source", "currency", "fx", "contribution")
    ours = entries.select(figures, "security", "trading_share", portfolio_id="account")
    is_idle = (_WEIGHT == 0) & (pl.col("contribution") == 0)
    ours = ours.filter(~is_idle) if ours.select(is_idle.any()).item() else ours
    figures = pl.col(*BENCHMARK_KEY, "security", "sector", "their_return", "currency_return")
    theirs = members.select(figures, benchmark_weight="weight", member_currency="currency")
    portfolios = portfolios.select(*BENCHMARK_KEY, portfolio_id="account")
    is_member, is_held = pl.col("benchmark_weight").is_not_null(), pl.col("return").is_not_null()
    own = pl.coalesce("return", "their_return", 0.0)
    source = pl.when(is_held).then("return_source").when(_THEIRS.is_not_null()).then(BENCHMARK)
    has_currency = pl.col("currency").is_not_null() | pl.col("member_currency").is_null()
    own_currency_return = pl.when(_WEIGHT.is_not_null(), has_currency).then(pl.col("fx") - 1)
    rows = (
        pair(ours, theirs, portfolios, securities)
        .select(
            pl.col("portfolio_id", "benchmark_id", "security", *_NAMES, "sector"),
            portfolio_weight=_WEIGHT.fill_null(0),
            benchmark_weight=pl.col("benchmark_weight").fill_null(0),
            portfolio_return=own,
            benchmark_return=pl.when(is_member).then(_THEIRS.fill_null(0)).otherwise(own),
            return_source=source.otherwise(NONE),
            currency=pl.coalesce("currency", "member_currency"),
            currency_return=own_currency_return.otherwise("currency_return"),
            portfolio_contribution=pl.col("contribution").fill_null(0),
            trading_contribution=pl.col("trading_share").fill_null(0),
        )
        .collect()
    )
    return rows.with_columns(currency=whole_of(rows))


def _described(members: pl.DataFrame, wanted: Iterable[Any], period: Period) -> pl.DataFrame:
    rows = members.join(_as_keys(wanted), BENCHMARK_KEY, nulls_equal=True)
    named = period.securities.select("security", *_NAMES, own_sector="sector")
    rows = rows.join(named, "security").sort(*BENCHMARK_KEY, "security")
    return rows.select(
        "benchmark_id",
        pl.col("account_currency").alias("reporting_currency"),
        pl.col(*_NAMES, "currency", "currency_return", "return_source", "their_return"),
        sector=pl.coalesce("sector", "own_sector"),
        benchmark_weight="weight",
        benchmark_return=_THEIRS.fill_null(0),
    )


def _without_a_rate(
    books: Ledger, accounts: pl.DataFrame, column: str, period: Period
) -> Iterator[Finding]:
    is_unknown = pl.col("gain").is_nan() | pl.col("fx").is_nan()
    lacking = books.rows.lazy().filter(is_unknown).unique("account", keep="first").collect()
    if lacking.is_empty():
        return
    unconverted = books.movements.filter(pl.col("cash").is_nan(), origin="booked")
    places = {row["account"]: row for row in unconverted.reverse().to_dicts()}
    lacking = labelled(lacking.join(accounts, "account"), period.securities)
    for row in lacking.sort("account").to_dicts():
        said, own = f"{row['label']} has no return in {row['account_currency']}", row["currency"]
        if booked := places.get(row["account"]):
            said = "{feed}: {file}, row {row}: this {type} is in {paid_in}".format(**booked)
            own = booked["paid_in"]
        yield _lacks_a_rate(column, row["account"], said, [own, row["account_currency"]], period)


def _unconverted(members: pl.DataFrame, users: pl.DataFrame, period: Period) -> Iterator[Finding]:
    """Yields a finding for each portfolio whose benchmark cannot be converted to its currency."""
    is_unknown = _THEIRS.is_nan() | pl.col("currency_return").is_nan()
    lacking = members.filter(is_unknown).unique(BENCHMARK_KEY, keep="first")
    for row in users.join(lacking, BENCHMARK_KEY, nulls_equal=True).sort("account").to_dicts():
        said = f"{row['benchmark_id']} has no return in {row['account_currency']}"
        feeds = period.day.settings.feeds_for(Kind.CONSTITUENTS, row["benchmark_id"])
        involved = [row["currency"], row["account_currency"], *(feed.currency for feed in feeds)]
        yield _lacks_a_rate("portfolio_id", row["account"], said, involved, period)


def _lacks_a_rate(
    column: str, account: str, said: str, involved: list[str | None], period: Period
) -> Finding:
    rates = period.rates[1]
    reasons = [each.explain(*involved) for each in period.rates] + [*rates.problems.values()]
    why = next(filter(None, reasons), "an amount is in another currency. Add rates under [fx].")
    outcome = rates.outcome(*involved)
    return about(column, account, f"{said}: {why}", outcome=outcome, waits_for=rates.date)
