"""What each delivered holding is worth: multipliers, accrued income and currencies."""

import re
from collections.abc import Iterator

import polars as pl

from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, Severity, about
from positions_pipeline.model.schemas import NUMBER, TEXT
from positions_pipeline.model.spelling import fold
from positions_pipeline.model.tables import derive, distinct_values, filled
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.transforms import currencies
from positions_pipeline.transforms.currencies import Rates
from positions_pipeline.transforms.selection import IS_HOLDING

_FUTURE = re.compile(r"\bfut(ure)?s?\b", re.I)
_NEEDS_MULTIPLIER = re.compile(
    r"\b(bonds?|fixed.?income|notes?|bills?|gilts?|treasury|treasuries|debt|anleihen?|renten"
    r"|obligations?|options?|calls?|puts?)\b",
    re.I,
)
_IS_A_FUND = re.compile(r"\b(etfs?|funds?|fonds)\b", re.I)
# Prices are rounded, and may be struck a moment apart from the values.
_AGREES_WITHIN = 0.01
_LABEL = pl.coalesce("security_id", "isin", "cusip", "sedol", "ticker", "name")
_QUOTED_VALUE = pl.col("quantity") * pl.col("price") * pl.col("multiplier").fill_null(1)


def with_values(
    rows: pl.DataFrame, feed: Feed, day: Day, rates: Rates
) -> tuple[pl.DataFrame, list[Finding]]:
    """Adds `value`, in the holder's currency, and says what stands in the way of that."""
    by_class = {fold(name): multiplier for name, multiplier in feed.multipliers.items()}
    rows = rows.with_columns(currency=derive(rows, currencies.code, "currency", kind=TEXT))
    if by_class:
        usual = derive(
            rows, lambda kind: by_class.get(fold(kind or "")), "asset_class", kind=NUMBER
        )
        rows = rows.with_columns(pl.coalesce("multiplier", usual))
    findings: list[Finding] = []
    is_unvalued = not filled(rows, ("market_value", "weight"))
    if is_unvalued:
        findings += _without_multiplier(rows, feed)
        quoted = _QUOTED_VALUE * derive(rows, currencies.unit, "currency", kind=NUMBER)
        rows = rows.with_columns(market_value=quoted)
    if filled(rows, ["exposure"]):
        rows = rows.with_columns(pl.coalesce("market_value", pl.col("exposure") * 0))

    rows, doubts = _with_currencies(rows, feed, day, "local" if is_unvalued else feed.values_in)
    value = pl.col("market_value")
    if filled(rows, ["accrued"]) and (is_unvalued or not feed.accrued_in_value):
        value += pl.col("accrued").fill_null(0)
    if filled(rows, ["stated_in"]):
        rate = derive(rows, rates.between, "stated_in", "value_currency", kind=NUMBER)
        rows, value = rows.with_columns(rate=rate), value * pl.col("rate")
        findings += _without_rate(rows, feed, rates)
    rows = rows.with_columns(value=value)
    findings += [*_in_unknown_currency(rows, feed), *_without_value(rows, feed)]
    return rows, [*findings, *doubts, *_futures_without_exposure(rows, feed)]


def _with_currencies(
    rows: pl.DataFrame, feed: Feed, day: Day, values_in: str | None
) -> tuple[pl.DataFrame, list[Finding]]:
    """Adds the currency that each amount is `stated_in`, and the one that it is converted to."""
    column = feed.holder_column
    evidence = _evidence(rows, feed) if filled(rows, ["currency"]) else {}
    is_local, base, target, doubts = {}, {}, {}, []
    for holder in sorted(distinct_values(rows[column])):
        agrees = evidence.get(holder, {})
        told = values_in or _values_in(agrees, feed.currency)
        if told is None:
            said = f"{holder} holds {', '.join(agrees)}, and its values are taken as converted."
            advice = f'Set `values_in` to "base" for {feed.name} if they are, and else to "local".'
            doubts.append(_warning(column, holder, said, advice))
        is_local[holder] = told == "local"
        # Among converted values, those that still equal quantity x price show the base currency.
        shown = next((name for name, agree in agrees.items() if agree), None)
        commonest = next(iter(agrees), None) if is_local[holder] else shown
        wanted = day.currency_of(holder) if feed.kind == Kind.POSITIONS else feed.currency
        target[holder] = wanted or day.settings.firm_currency or commonest
        base[holder] = feed.currency or (None if is_local[holder] else shown) or target[holder]

    def stated_in(holder: str, currency: str | None, is_in_hundredths: bool | None) -> str | None:
        if not (is_local.get(holder) and currency):
            return base.get(holder)
        return currency if is_in_hundredths else currencies.whole(currency)

    def return_currency(holder: str, currency: str | None) -> str | None:
        is_own = is_local.get(holder) and not feed.currency and filled(rows, ["market_value"])
        return (currencies.whole(currency) if is_own else None) or base.get(holder)

    if evidence:
        rows = rows.with_columns(equals_quoted=_agrees(pl.col("market_value"), _QUOTED_VALUE))
    return rows.with_columns(
        stated_in=derive(rows, stated_in, column, "currency", "equals_quoted", kind=TEXT),
        value_currency=derive(rows, target.get, column, kind=TEXT),
        return_currency=derive(rows, return_currency, column, "currency", kind=TEXT),
    ), doubts


def _evidence(rows: pl.DataFrame, feed: Feed) -> dict[str, dict[str, bool | None]]:
    """By holder and currency, commonest first: whether most values equal quantity x price."""
    clean = pl.col("market_value") - pl.col("accrued").fill_null(0) * feed.accrued_in_value
    # A hundredth allows for prices in pence, and for bonds that have no multiplier.
    agrees = _agrees(clean, _QUOTED_VALUE) | _agrees(clean, _QUOTED_VALUE / 100)
    rows = rows.with_columns(currency=derive(rows, currencies.whole, "currency", kind=TEXT))
    counted = (
        rows.lazy()
        .filter(IS_HOLDING, pl.col("currency").is_not_null())
        .group_by(feed.holder_column, "currency")
        .agg(pl.len(), agrees=pl.when(clean != 0).then(agrees).mean() > 0.5)
        .sort("len", "currency", descending=[True, False])
        .collect()
    )
    has_values = bool(filled(rows, ["market_value"]))
    evidence: dict[str, dict[str, bool | None]] = {}
    for holder, currency, _, agree in counted.rows():
        # Weights need no converting, so a feed of weights alone leaves no doubt.
        evidence.setdefault(holder, {})[currency] = agree if has_values else True
    return evidence


def _values_in(agrees: dict[str, bool | None], feed_currency: str | None) -> str | None:
    """ "local" or "base", as quantity x price shows it; None if the file cannot tell."""
    telling = [agree for name, agree in agrees.items() if name != feed_currency]
    if False in telling:
        return "base"
    if not telling or (len(agrees) == 1 and not feed_currency):
        return "local"
    # If the feed's currency is not stated, any one of the holder's currencies may be it.
    return "local" if telling.count(True) >= (1 if feed_currency else 2) else None


def _agrees(value: pl.Expr, quoted: pl.Expr) -> pl.Expr:
    return (value - quoted).abs() <= _AGREES_WITHIN * quoted.abs()


def _first_of_each_holder(
    rows: pl.DataFrame, feed: Feed, is_wrong: pl.Expr, *details: str
) -> Iterator[tuple[str, str, dict[str, str]]]:
    """The holder, the place and some details of its first holding that is wrong in this way."""
    column = feed.holder_column
    wrong = rows.lazy().filter(IS_HOLDING, pl.col("fault").is_null(), is_wrong)
    first = wrong.unique(column, keep="first", maintain_order=True)
    for row in first.select(column, "file", "row", *details, label=_LABEL).collect().to_dicts():
        yield row[column], f"{feed.name}: {row['file']}, row {row['row']}", row


def _is_class(rows: pl.DataFrame, pattern: re.Pattern[str]) -> pl.Expr:
    def fits(kind: str | None) -> bool:
        return bool(kind and pattern.search(kind) and not _IS_A_FUND.search(kind))

    return derive(rows, fits, "asset_class", kind=pl.Boolean())


def _without_multiplier(rows: pl.DataFrame, feed: Feed) -> Iterator[Finding]:
    rows = rows.with_columns(needs=_is_class(rows, _NEEDS_MULTIPLIER))
    lacks = pl.col("needs") & pl.col("multiplier").is_null()
    for holder, place, row in _first_of_each_holder(rows, feed, lacks, "asset_class"):
        yield about(
            feed.holder_column,
            holder,
            f"{place}: {row['label']} ({row['asset_class']}) has no value and no multiplier. Map "
            "`multiplier` or `market_value`, or set `multipliers` for its asset class.",
        )


def _without_rate(rows: pl.DataFrame, feed: Feed, rates: Rates) -> Iterator[Finding]:
    lacks = pl.col("rate").is_nan() & pl.col("market_value").is_not_null()
    for holder, place, row in _first_of_each_holder(
        rows, feed, lacks, "stated_in", "value_currency"
    ):
        why = rates.explain(row["stated_in"], row["value_currency"])
        said = f"{place}: {row['label']} is valued in {row['stated_in']}: {why}"
        yield about(feed.holder_column, holder, said)


def _in_unknown_currency(rows: pl.DataFrame, feed: Feed) -> Iterator[Finding]:
    codes = distinct_values(rows["currency"])
    unknown = [name for name in codes if not re.fullmatch("[A-Z]{3}", name)]
    wrong = pl.col("currency").is_in(unknown)
    for holder, place, row in (
        _first_of_each_holder(rows, feed, wrong, "currency") if unknown else ()
    ):
        said = f"{place}: {row['currency']!r} is not a currency code. Ask for a corrected file."
        yield about(feed.holder_column, holder, said)


def _without_value(rows: pl.DataFrame, feed: Feed) -> Iterator[Finding]:
    """A holder's weights come from its values or, if it has none, its delivered weights."""
    if not rows["value"].has_nulls():
        return
    has_values = (IS_HOLDING & pl.col("value").is_not_null()).any().over(feed.holder_column)
    by_weight = ~has_values & pl.lit(bool(filled(rows, ["weight"])))
    rows = rows.with_columns(wanted=pl.when(by_weight).then(pl.lit("weight")))
    lacks = pl.when(pl.col("wanted").is_null()).then("value").otherwise("weight").is_null()
    for holder, place, row in _first_of_each_holder(rows, feed, lacks, "wanted"):
        yield about(
            feed.holder_column,
            holder,
            f"{place}, column {row['wanted'] or 'market_value'}: a holding has no value. Ask for a "
            "corrected file, or exclude such rows with `drop`.",
        )


def _futures_without_exposure(rows: pl.DataFrame, feed: Feed) -> Iterator[Finding]:
    if not filled(rows, ["asset_class"]):
        return
    rows = rows.with_columns(is_future=_is_class(rows, _FUTURE))
    lacks = pl.col("is_future") & pl.col("exposure").is_null()
    for holder, _, row in _first_of_each_holder(rows, feed, lacks):
        said = (
            f"{row['label']} in {holder} is a future with no exposure, so it counts at its value."
        )
        yield _warning(feed.holder_column, holder, said, "Map `exposure`.")


def _warning(column: str, holder: str | None, text: str, advice: str) -> Finding:
    return about(column, holder, text, check="weights_sum", severity=Severity.WARN, advice=advice)
