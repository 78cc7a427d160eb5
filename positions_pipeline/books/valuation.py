"""Calculates each delivered holding's value, applying multipliers, accrued income and FX rates."""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from positions_pipeline.books import currencies
from positions_pipeline.books.currencies import Rates
from positions_pipeline.books.denomination import QUOTED_VALUE, contradicted_rates, with_currencies
from positions_pipeline.books.guesses import UNKNOWN_MOVE
from positions_pipeline.books.kinds import IS_FUTURE, with_kinds
from positions_pipeline.books.selection import IS_HOLDING
from positions_pipeline.books.weights import ACCRUAL, CASH
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, about, stake
from positions_pipeline.model.schemas import NUMBER
from positions_pipeline.model.spelling import fold
from positions_pipeline.model.tables import derive, distinct_values, filled
from positions_pipeline.model.wording import place_of
from positions_pipeline.settings.feeds import Feed

# A future's value does not show its size, so one with no exposure is assumed to weigh 100%.
_WEIGHT_OF_AN_UNSIZED_FUTURE = 1
_SAME_AMOUNT = 1e-3
_LABEL = pl.coalesce("security_id", "isin", "cusip", "sedol", "ticker", "name")
_VALUE, _EXPOSURE = pl.col("market_value"), pl.col("exposure")


def with_values(
    rows: pl.DataFrame, feed: Feed, day: Day, rates: Rates
) -> tuple[pl.DataFrame, list[Finding]]:
    """Adds `value`, in the account's currency, and finds the holdings whose value is not sure."""
    rows = rows.with_columns(currency=derive(rows, currencies.code, "currency"))
    if feed.cash_classes or feed.accrual_classes:
        ours = dict.fromkeys(map(fold, feed.cash_classes), CASH)
        ours |= dict.fromkeys(map(fold, feed.accrual_classes), ACCRUAL)
        classes = derive(rows, lambda own: ours.get(fold(own or ""), own), "asset_class")
        rows = rows.with_columns(asset_class=classes)
    rows, findings = with_kinds(rows), list[Finding]()
    if by_class := {fold(name): multiplier for name, multiplier in feed.multipliers.items()}:
        usual = derive(rows, lambda own: by_class.get(fold(own or "")), "asset_class", kind=NUMBER)
        rows = rows.with_columns(pl.coalesce("multiplier", usual))
    if is_unvalued := not filled(rows, ("market_value", "weight")):
        findings += _without_multiplier(rows, feed)
        quoted = QUOTED_VALUE * derive(rows, currencies.unit, "currency", kind=NUMBER)
        rows = rows.with_columns(market_value=quoted)
    if filled(rows, ["exposure"]):
        # For a future, quantity x price is the exposure. Its value is 0 unless one is delivered.
        # Some vendors give the exposure as the value, too.
        is_notional = is_unvalued | _VALUE.is_close(_EXPOSURE, rel_tol=_SAME_AMOUNT)
        stated = pl.when(~(IS_FUTURE & _EXPOSURE.is_not_null() & is_notional)).then(_VALUE)
        rows = rows.with_columns(market_value=pl.coalesce(stated, _EXPOSURE * 0))

    rows, doubts = with_currencies(rows, feed, day, "local" if is_unvalued else feed.values_in)
    rows, value = rows.with_columns(rate=pl.lit(None, NUMBER)), _VALUE
    if filled(rows, ["accrued"]):
        is_included = _includes_accrued(feed) & (not is_unvalued)
        value += pl.when(is_included).then(0.0).otherwise("accrued").fill_null(0)
    if filled(rows, ["stated_in"]):
        rows = rows.with_columns(rate=rates.of(rows, "stated_in", "value_currency"))
        value *= pl.col("rate")
        findings += [*_without_rate(rows, feed, rates), *contradicted_rates(rows, feed, rates)]
    rows = rows.with_columns(value=value)
    findings = [*_in_unknown_currency(rows, feed), *findings, *_without_value(rows, feed)]
    return rows, [*findings, *doubts, *_futures_without_exposure(rows, feed)]


def _includes_accrued(feed: Feed) -> pl.Expr | bool:
    """True for an account whose values are mostly quantity x price plus the accrued income."""
    if feed.accrued_in_value is not None:
        return feed.accrued_in_value
    accrued = pl.col("accrued")

    def is_quoted(amount: pl.Expr) -> pl.Expr:
        # A bond's price may be per 100 of face, with no multiplier to say so.
        gap = pl.min_horizontal((amount - QUOTED_VALUE * scale).abs() for scale in (1, 0.01))
        return gap < accrued.abs() / 4

    shown = pl.when(is_quoted(_VALUE - accrued)).then(True).when(is_quoted(_VALUE)).then(False)
    return (shown.mean().over(feed.entity_column) > 0.5).fill_null(False)


def _first_of_each_account(
    rows: pl.DataFrame, feed: Feed, is_wrong: pl.Expr, *details: str
) -> list[dict[str, Any]]:
    wrong = rows.lazy().filter(IS_HOLDING, pl.col("fault").is_null(), is_wrong)
    first = wrong.unique(feed.entity_column, keep="first", maintain_order=True)
    columns = pl.col(feed.entity_column, "feed", "file", "row", *details)
    return first.select(columns, label=_LABEL).collect().to_dicts()


def _at(row: dict[str, Any], feed: Feed, said: str, **details: object) -> Finding:
    return about(feed.entity_column, row[feed.entity_column], place_of(row) + said, **details)


def _without_multiplier(rows: pl.DataFrame, feed: Feed) -> Iterator[Finding]:
    lacks = pl.col("kind").is_in(["bond", "option"]) & pl.col("multiplier").is_null()
    advice = "Map `multiplier` or `market_value`, or set `multipliers` for its asset class."
    for row in _first_of_each_account(rows, feed, lacks, "kind"):
        said = f"{row['label']} ({row['kind']}) has no value and no multiplier."
        yield _at(row, feed, f": {said} {advice}")


def _without_rate(rows: pl.DataFrame, feed: Feed, rates: Rates) -> Iterator[Finding]:
    lacks = pl.col("rate").is_nan() & _VALUE.is_not_null()
    for row in _first_of_each_account(rows, feed, lacks, "stated_in", "value_currency"):
        involved = row["stated_in"], row["value_currency"]
        said = f": {row['label']} is valued in {row['stated_in']}: {rates.explain(*involved)}"
        yield _at(row, feed, said, outcome=rates.outcome(*involved), waits_for=rates.date)


def _in_unknown_currency(rows: pl.DataFrame, feed: Feed) -> Iterator[Finding]:
    unknown = [c for c in distinct_values(rows["currency"]) if not re.fullmatch("[A-Z]{3}", c)]
    is_wrong, advice = pl.col("currency").is_in(unknown), "Ask for a corrected file."
    for row in _first_of_each_account(rows, feed, is_wrong, "currency") if unknown else ():
        yield _at(row, feed, f": {row['currency']!r} is not a currency code. {advice}")


def _without_value(rows: pl.DataFrame, feed: Feed) -> Iterator[Finding]:
    """Finds a holding with no value, or with no weight in an account of weights alone."""
    if not rows["value"].has_nulls():
        return
    has_values = (IS_HOLDING & pl.col("value").is_not_null()).any().over(feed.entity_column)
    rows = rows.with_columns(by_weight=~has_values & pl.lit(bool(filled(rows, ["weight"]))))
    lacks = pl.when("by_weight").then("weight").otherwise("value").is_null()
    said = "a holding has no value. Ask for a corrected file, or exclude such rows with `drop`."
    for row in _first_of_each_account(rows, feed, lacks, "by_weight"):
        yield _at(row, feed, f", column {'weight' if row['by_weight'] else 'market_value'}: {said}")


def _futures_without_exposure(rows: pl.DataFrame, feed: Feed) -> Iterator[Finding]:
    column, at_stake = feed.entity_column, stake(_WEIGHT_OF_AN_UNSIZED_FUTURE, UNKNOWN_MOVE)
    advice = "Map `exposure` to its notional value, or exclude futures with `drop`."
    details = {"check": "weights_sum", "stake_bp": at_stake, "advice": advice}
    for row in _first_of_each_account(rows, feed, IS_FUTURE & _EXPOSURE.is_null()):
        said = f"{row['label']} in {row[column]} is a future with no exposure."
        yield about(column, row[column], said, security=row["label"], **details)
