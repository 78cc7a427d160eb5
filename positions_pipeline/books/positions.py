"""Sets the two closes of a portfolio or benchmark side by side, in the account's own currency."""

from collections.abc import Sequence

import polars as pl

from positions_pipeline.books.currencies import Rates
from positions_pipeline.books.listings import SECURITY
from positions_pipeline.books.lots import place_in_order
from positions_pipeline.books.securities import Close
from positions_pipeline.model.schemas import TEXT, numbers, texts
from positions_pipeline.model.tables import attach, conform, filled, known_sum
from positions_pipeline.settings.kinds import Kind

KEY = ["account", "security"]
KEYS = {"account": TEXT, "security": SECURITY}
OWED = KEYS | texts("currency") | numbers("owed", "owed_income")
"""An amount that the account owes or is owed at a close, and that its holdings leave out."""
WHENS = ("opening", "closing")
Q0, Q1 = pl.col("opening_quantity"), pl.col("closing_quantity")
V0, V1 = pl.col("opening_value"), pl.col("closing_value")
A0, A1 = pl.col("opening_accrued").fill_null(0), pl.col("closing_accrued").fill_null(0)
FX = pl.col("fx").fill_null(1)
"""The move of a position's currency against the account's."""

_AT_A_CLOSE = numbers("value", "quantity", "accrued", "unrealised", "quote", "owed", "owed_income")
_AT_A_CLOSE |= numbers("multiplier") | texts("currency", "override") | {"is_counted": pl.Boolean()}
# A close stores weights and a total. Their product is the value, but for the last digits.
_DIGITS_OF_A_VALUE = 14


def summary(close: Close, kind: Kind, when: str) -> pl.DataFrame:
    """Returns each account's number of rows, its currency and its total value, if it has values."""
    rows, weight = close.rows_of(kind), pl.col("weight")
    by_account = rows.lazy().group_by("account")
    found = by_account.agg(rows=pl.len(), currency=pl.col("value_currency").first()).collect()
    totals = close.totals.select(account="portfolio_id", total="value")
    if kind == Kind.CONSTITUENTS:  # any member with a quantity and a value shows the total
        total = pl.col("price") * pl.col("quantity") / weight
        valued = rows.filter(pl.col("price_source") == "value", weight != 0)
        totals = valued.group_by("account").agg(total=total.get(weight.abs().arg_max()))
    found = attach(found, totals, ["account"])
    return found.rename({name: f"{when}_{name}" for name in ("rows", "currency", "total")})


def valued(rows: pl.DataFrame, accounts: pl.DataFrame, when: str, rates: Rates) -> pl.DataFrame:
    """Returns the accounts' positions at one close. With weights alone, the value is the weight."""
    if not (is_wanted := rows["account"].is_in(accounts["account"].implode())).all():
        rows = conform(rows.select(filled(rows)).filter(is_wanted), rows.schema)
    total = pl.col(f"{when}_total").fill_null(1)
    totals = accounts.select("account", "account_currency", "is_booked", total=total)
    rows = attach(rows, totals, ["account"])
    # An account's currency may have been another at the previous close.
    rate = rates.of(rows, "value_currency")
    amounts = pl.col(filled(rows, ["accrued", "unrealised"])) * rate
    return rows.with_columns(amounts, value=pl.col("weight") * pl.col("total") * rate).drop("total")


def side_by_side(
    closes: Sequence[pl.DataFrame], owed: Sequence[pl.DataFrame], others: pl.DataFrame
) -> pl.DataFrame:
    """Joins two closes. `owed` has what each leaves out, and `others` the keys of further rows.

    A position that is absent from a close has a value and a quantity of 0 there.
    """
    opening, closing = map(_at_a_close, WHENS, closes, owed)
    rows = opening.join(closing, KEY, "full", coalesce=True)
    rows = pl.concat([rows, others.unique().join(rows, KEY, "anti")], how="diagonal")
    rows = rows.sort(place_in_order(rows, "account"))
    for when in WHENS:
        is_absent = pl.col(f"{when}_value").is_null()
        rows = rows.with_columns(
            pl.col(f"{when}_value").round_sig_figs(_DIGITS_OF_A_VALUE).fill_null(0),
            pl.when(is_absent).then(0.0).otherwise(f"{when}_quantity").alias(f"{when}_quantity"),
            (is_absent | pl.col(f"{when}_is_counted").fill_null(False)).alias(f"{when}_is_counted"),
        )
    return rows.with_columns(
        currency=pl.coalesce("opening_currency", "closing_currency"),
        multiplier=pl.coalesce("opening_multiplier", "closing_multiplier"),
    )


def with_owed(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds what is owed to each close's value, and the income in it to its accrual."""
    for when in WHENS:
        for own, owed in (("value", "owed"), ("accrued", "owed_income")):
            name, added = f"{when}_{own}", f"{when}_{owed}"
            if filled(rows, [added]):
                rows = rows.with_columns(pl.coalesce(pl.col(name) + pl.col(added), name, added))
    return rows


def _at_a_close(when: str, rows: pl.DataFrame, owed: pl.DataFrame) -> pl.DataFrame:
    quantity, value = pl.col("quantity"), pl.col("value")
    # A quantity of 0 is no count if the row has a value, other than its accrued income.
    # With transactions it stays a count, so that it shows as a break.
    is_worthless = value.is_close(pl.col("accrued").fill_null(0))
    is_empty = (quantity == 0) & (is_worthless | pl.col("is_booked"))
    rows = rows.with_columns(
        quantity=pl.when(is_empty | (quantity != 0)).then(quantity),
        is_counted=is_empty | (pl.col("price_source") == "value"),
    )
    if len(owed):
        sums = pl.col("owed").sum(), known_sum(pl.col("owed_income"))
        added = owed.group_by(KEY).agg(*sums, owed_in=pl.col("currency").first())
        currency = pl.when(value.is_null()).then("owed_in").otherwise("currency")
        rows = rows.join(added, KEY, "full", coalesce=True).with_columns(currency=currency)
    return conform(rows, KEYS | _AT_A_CLOSE).rename({n: f"{when}_{n}" for n in _AT_A_CLOSE})
