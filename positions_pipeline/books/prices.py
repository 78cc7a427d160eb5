"""Gives each position the value of one unit at the opening and at the close.

An account's own values come first, and then its own quoted prices. The `[prices]` file, and after
it the account's benchmark, stand in only where the account has neither.
"""

import polars as pl

from positions_pipeline.books import guesses
from positions_pipeline.books.currencies import Rates, currency_move, whole_of
from positions_pipeline.books.kinds import IS_ACCRUAL, IS_BOND, IS_CASH, IS_MONEY
from positions_pipeline.books.positions import A0, A1, FX, Q0, Q1, V0, V1, WHENS
from positions_pipeline.books.weights import OWN, QUOTED
from positions_pipeline.model.schemas import TEXT
from positions_pipeline.model.tables import first_known

FILED, BENCHMARK = pl.lit("file", TEXT), pl.lit("benchmark", TEXT)
SALE, TRANSFER = pl.lit("sale", TEXT), pl.lit("transfer", TEXT)
"""Where else a closing price may come from, in the column `priced_by`."""

_PER_QUOTE = pl.col("multiplier").fill_null(1)


def with_rates(rows: pl.DataFrame, rates: tuple[Rates, Rates]) -> pl.DataFrame:
    """Adds what one unit of each position's currency is worth at each close, and its move `fx`.

    A missing rate is NaN. With no `[fx]` feed, the account's values and quoted prices may show it.
    """
    rows = rows.with_columns(closing_currency=pl.coalesce("closing_currency", "currency"))
    opening, closing = rates[0].of(rows, "currency"), rates[1].of(rows, "closing_currency")
    implied = [_finite(_own_price(w) / (pl.col(f"{w}_quote") * _PER_QUOTE)) for w in WHENS]
    move, shown = currency_move(rows, "currency", rates), _finite(implied[1] / implied[0])
    if not rates[1].feed:
        opening = opening.fill_nan(pl.coalesce(implied[0], opening))
        closing, move = closing.fill_nan(pl.coalesce(implied[1], closing)), move.fill_nan(shown)
    return rows.with_columns(
        stated_return=converted(rows, "stated_return", rates),
        filed_rate=_filed_rate(rows, "filed_in", rates[1]).fill_null(closing),
        filed_before_rate=_filed_rate(rows, "filed_before_in", rates[0]).fill_null(opening),
        opening_rate=opening,
        closing_rate=closing,
        fx=move,
        value_per_quote=pl.coalesce(implied),
        value_per_quote_move=shown,
        whole_currency=pl.coalesce(whole_of(rows), "account_currency"),
    )


def converted(rows: pl.DataFrame, name: str, rates: tuple[Rates, Rates]) -> pl.Expr:
    """A feed's own return, which is in `return_currency`, in the account's currency."""
    move = currency_move(rows, "return_currency", rates)
    return pl.when(move == 1).then(name).otherwise((1 + pl.col(name)) * move - 1)


def with_prices(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `opening_price` and `closing_price`, without accrued income, and `priced_by`.

    The two are always of one sort, since a quoted price may be per 100 of face or in pence. Where a
    close has no quantity or no value, the quantity becomes the value over the price.
    """
    # Some vendors write 0 for the remnant of a holding that was sold.
    is_remnant = ((V1 == 0) & (Q1.abs() < Q0.abs()) & ~pl.col("is_booked")).fill_null(False)
    opened, closed = _own_price("opening"), pl.when(~is_remnant).then(_own_price("closing"))
    is_new = Q0.eq_missing(0)
    quoted = [pl.col(f"{when}_quote") * _PER_QUOTE * pl.col(f"{when}_rate") for when in WHENS]
    quoted[1] = pl.when(~is_remnant | (pl.col("closing_quote") != 0)).then(quoted[1])
    filed = pl.col("filed") * _PER_QUOTE * pl.col("filed_rate")
    filed_before = pl.col("filed_before") * _PER_QUOTE * pl.col("filed_before_rate")
    # A bond's file price is per 100 of face, so it cannot be set against a value per unit.
    as_a_quote = pl.when(~IS_BOND | pl.col("multiplier").is_not_null()).then(opened)
    filed_before = pl.coalesce(filed_before, quoted[0], as_a_quote)
    opening = pl.coalesce(opened, quoted[0], filed_before)

    def carried(before: pl.Expr, after: pl.Expr) -> pl.Expr:
        moved = pl.when(before != 0).then(opening * after / before)
        return pl.when(is_new).then(after).otherwise(moved)

    theirs = pl.when(is_new).then("their_price").otherwise(opening * pl.col("their_ratio"))
    sources = [
        (OWN, pl.when(is_new | opened.is_not_null()).then(closed)),
        (QUOTED, carried(*quoted)),
        (FILED, carried(filed_before, filed)),
        (BENCHMARK, pl.when(is_new | pl.col("is_booked")).then(theirs)),
    ]
    closing, source = first_known(sources)
    rows = rows.with_columns(
        opening_price=opening,
        closing_price=closing,
        priced_by=source,
        quote_ratio=_finite(quoted[1] / quoted[0]),
        filed_ratio=_finite(filed / filed_before),
        is_counted=pl.col("opening_is_counted") & pl.col("closing_is_counted"),
        counted_ratio=_finite(Q1 / Q0),
    )
    return _with_quantities(_with_money_at_par(rows))


def _with_money_at_par(rows: pl.DataFrame) -> pl.DataFrame:
    """Cash and accruals earn their currency's move, unless a balance has units with a price.

    A money fund and a balance that was converted have such units. A quantity of 1 is no count.
    """
    is_at_par = (pl.col("closing_quote") == 1) | ((V0 - Q0).abs() + (V1 - Q1).abs() <= 1)
    is_own = pl.col("whole_currency").eq_missing(pl.col("account_currency"))
    has_a_price = pl.all_horizontal(
        IS_CASH,
        ~(is_at_par & is_own).fill_null(False),
        pl.col("priced_by") != BENCHMARK,
        *(quantity.abs().ne_missing(1) for quantity in (Q0, Q1)),
        *(value.abs() >= guesses.SMALLEST_PRICED_BALANCE for value in (V0, V1)),
        pl.col("opening_price", "closing_price") > 0,
    ).fill_null(False)
    is_a_balance = IS_ACCRUAL | (IS_CASH & ~has_a_price)
    unit = pl.coalesce(
        pl.when(Q1.abs() > 1).then("closing_price"),
        pl.when(Q0.abs() > 1).then(pl.col("opening_price") * FX),
        "closing_rate",
    )
    ratio = pl.col("closing_price") / pl.col("opening_price")
    return rows.with_columns(
        growth=pl.when(is_a_balance).then(FX).when(IS_CASH).then(ratio),
        closing_price=pl.when(is_a_balance).then(unit).otherwise("closing_price"),
        priced_by=pl.when(IS_MONEY).then(OWN).otherwise("priced_by"),
    )


def _with_quantities(rows: pl.DataFrame) -> pl.DataFrame:
    is_kept = pl.col("is_counted") | IS_MONEY
    opening, closing = pl.col("opening_price"), pl.col("closing_price")
    as_opened = pl.when(is_kept | pl.col("opening_is_counted")).then(Q0)
    return rows.with_columns(
        opening_quantity=as_opened.otherwise(_finite((V0 - A0) / opening)),
        closing_quantity=pl.when(is_kept | (V1 == 0))
        .then(Q1)
        .otherwise(_finite((V1 - A1) / closing)),
        price_ratio=_finite(closing / opening),
    )


def _filed_rate(rows: pl.DataFrame, currency: str, rates: Rates) -> pl.Expr:
    """The rate for a price in the `[prices]` file. Null if that file names no other currency."""
    is_other = pl.col(currency).is_not_null() & pl.col(currency).ne_missing(pl.col("currency"))
    return pl.when(is_other).then(rates.of(rows, currency))


def _own_price(when: str) -> pl.Expr:
    value = pl.col(f"{when}_value") - pl.col(f"{when}_accrued").fill_null(0)
    quantity = pl.col(f"{when}_quantity")
    return pl.when(f"{when}_is_counted", quantity != 0).then(value / quantity)


def _finite(number: pl.Expr) -> pl.Expr:
    return pl.when(number.is_finite()).then(number)
