"""Works out whether a feed's values are in each holding's own currency, or converted to one."""

from collections.abc import Iterator

import polars as pl

from positions_pipeline.books import currencies
from positions_pipeline.books.currencies import Rates, whole_of
from positions_pipeline.books.guesses import UNKNOWN_MOVE
from positions_pipeline.books.kinds import IS_CASH, IS_MONEY
from positions_pipeline.books.selection import IS_HOLDING
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, about, stake
from positions_pipeline.model.schemas import NUMBER
from positions_pipeline.model.tables import derive, distinct_values, filled
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind

QUOTED_VALUE = pl.col("quantity") * pl.col("price") * pl.col("multiplier").fill_null(1)
# Prices are rounded, and may be struck a moment apart from the values.
_AGREES_WITHIN = 0.01
Evidence = dict[str, bool | None]
"""Each currency that an account holds, commonest first, and whether its values are stated in it."""


def with_currencies(
    rows: pl.DataFrame, feed: Feed, day: Day, values_in: str | None
) -> tuple[pl.DataFrame, list[Finding]]:
    """Adds the currency that a value is `stated_in`, `value_currency` and `return_currency`."""
    column, has_values = feed.entity_column, bool(filled(rows, ["market_value"]))
    evidence = _evidence(rows, feed) if filled(rows, ["currency"]) else {}
    is_local, base, target, undecided = {}, {}, {}, []
    for entity in sorted(distinct_values(rows[column])):
        agrees = evidence.get(entity, {})
        told = values_in or _values_in(agrees, feed.currency)
        undecided += [entity] if told is None else []
        is_local[entity] = told == "local"
        # Among converted values, those that still equal quantity x price show the base currency.
        shown = next((name for name, agree in agrees.items() if agree), None)
        commonest = next(iter(agrees), None) if is_local[entity] else shown
        wanted = day.currency_of(entity) if feed.kind == Kind.POSITIONS else feed.currency
        target[entity] = wanted or day.settings.firm_currency or commonest
        base[entity] = feed.currency or (None if is_local[entity] else shown) or target[entity]

    def stated_in(entity: str, currency: str | None, is_in_hundredths: bool | None) -> str | None:
        if not (is_local.get(entity) and currency):
            return base.get(entity)
        return currency if is_in_hundredths else currencies.whole(currency)

    def return_currency(entity: str, currency: str | None) -> str | None:
        is_own = is_local.get(entity) and not feed.currency and has_values
        return (currencies.whole(currency) if is_own else None) or base.get(entity)

    if evidence:
        rows = rows.with_columns(equals_quoted=_agrees(pl.col("market_value"), QUOTED_VALUE))
    rows = rows.with_columns(
        stated_in=derive(rows, stated_in, column, "currency", "equals_quoted"),
        value_currency=derive(rows, target.get, column),
        return_currency=derive(rows, return_currency, column, "currency"),
    )
    findings, is_unlabelled = list[Finding](), pl.col("currency").is_null()
    if undecided:
        is_foreign = currencies.whole_of(rows).ne_missing(pl.col("stated_in")) & ~is_unlabelled
        said = "holds several currencies, and the file does not show whether its values are "
        said += "converted."
        advice = f'Set `values_in` for {feed.name}: "base" if they are, and else "local".'
        findings += _doubts(rows, column, undecided, is_foreign, said, advice)
    mixed = [entity for entity, own in evidence.items() if len(own) > 1 and is_local[entity]]
    if mixed and rows["currency"].has_nulls() and has_values:
        said = "is valued in several currencies, and {share:.1%} of it names none."
        advice = "Ask for a file that gives each holding's currency."
        findings += _doubts(rows, column, mixed, is_unlabelled & ~IS_MONEY, said, advice)
    return rows, findings


def contradicted_rates(rows: pl.DataFrame, feed: Feed, rates: Rates) -> Iterator[Finding]:
    """Yields a finding for each rate that is the inverse of what the custodian's values imply."""
    if not rates.feed or len(filled(rows, ("currency", "stated_in", "quantity", "price"))) < 4:
        return
    quoted = QUOTED_VALUE * derive(rows, currencies.unit, "currency", kind=NUMBER)
    implied, stated = pl.col("implied"), pl.col("stated_in")
    rows = rows.with_columns(local=whole_of(rows), implied=pl.col("market_value") / quoted)
    is_converted = (pl.col("local") != stated) & (pl.col("currency") != stated)
    converted = rows.filter(IS_HOLDING, is_converted, implied > 0, implied.is_finite())
    medians = converted.group_by("local", "stated_in").agg(implied.median())
    for local, stated_in, shown in medians.sort("local").rows():
        if currencies.is_upside_down(listed := rates.between(local, stated_in), shown):
            yield Finding(
                f"{rates.feed.name}: the rates give {listed:.6g} {stated_in} for one {local}, and "
                f"the values in {feed.name} show {shown:.6g}, so the rate is upside down. Check "
                "`base` and `inverse` under [fx]."
            )


def _doubts(
    rows: pl.DataFrame, column: str, entities: list[str], is_unsure: pl.Expr, said: str, advice: str
) -> Iterator[Finding]:
    """Yields a doubt about the share of each account whose currency `is_unsure`."""
    size, unsure = pl.col("market_value").abs(), pl.col("is_unsure")
    held = rows.with_columns(is_unsure=is_unsure).filter(IS_HOLDING, pl.col(column).is_in(entities))
    # Values in different currencies could understate the share, so the rows are counted too.
    larger = pl.max_horizontal((size * unsure).sum() / size.sum(), unsure.mean())
    shares = held.group_by(column).agg(share=larger).filter(pl.col("share") > 0)
    for entity, share in sorted(shares.rows()):
        text, at_stake = f"{entity} {said.format(share=share)}", stake(share, UNKNOWN_MOVE)
        yield about(column, entity, text, check="weights_sum", stake_bp=at_stake, advice=advice)


def _evidence(rows: pl.DataFrame, feed: Feed) -> dict[str, Evidence]:
    clean = pl.col("market_value") - pl.col("accrued").fill_null(0) * bool(feed.accrued_in_value)
    # Dividing by 100 allows for prices in pence, and for bonds that have no multiplier.
    is_local = _agrees(clean, QUOTED_VALUE) | _agrees(clean, QUOTED_VALUE / 100)
    # A balance's price is its rate, so only its quantity can show that it was not converted.
    of_balances = pl.when(IS_CASH, pl.col("price") != 1).then(_agrees(clean, pl.col("quantity")))
    is_local = pl.when(clean != 0).then(of_balances.otherwise(is_local))
    if filled(rows, ["weight"]) and not filled(rows, ["price"]):
        # If the unconverted values reproduce the delivered weights, they are all in one currency.
        share, weight = (pl.col(n) / pl.col(n).sum() for n in ("market_value", "weight"))
        gives_weights = ((share - weight).abs().sum() < _AGREES_WITHIN).over(feed.entity_column)
        is_mixed = pl.col("currency").drop_nulls().n_unique().over(feed.entity_column) > 1
        is_local = pl.when(gives_weights, is_mixed).then(False)
    held = rows.with_columns(currency=currencies.whole_of(rows)).lazy().filter(IS_HOLDING).collect()
    held = held.with_columns(is_local=is_local).drop_nulls("currency")
    counted = held.group_by(feed.entity_column, "currency").agg(pl.len(), pl.mean("is_local") > 0.5)
    has_values, evidence = bool(filled(rows, ["market_value"])), dict[str, Evidence]()
    for entity, currency, _, agrees in counted.sort(-pl.col("len").cast(int), "currency").rows():
        # Weights need no converting, so a feed of weights alone leaves no doubt.
        evidence.setdefault(entity, {})[currency] = agrees if has_values else True
    return evidence


def _values_in(agrees: Evidence, feed_currency: str | None) -> str | None:
    """Returns the setting `values_in` that the evidence shows, or None if it is unclear."""
    telling = [agree for name, agree in agrees.items() if name != feed_currency]
    # If the feed's currency is not configured, any one of the currencies held may be the base.
    local = telling.count(True) - (0 if feed_currency else 1)
    if False in telling:
        return "base" if local <= telling.count(False) else None
    is_plain = not telling or (len(agrees) == 1 and not feed_currency)
    return "local" if is_plain or local > 0 else None


def _agrees(value: pl.Expr, quoted: pl.Expr) -> pl.Expr:
    return (value - quoted).abs() <= _AGREES_WITHIN * quoted.abs()
