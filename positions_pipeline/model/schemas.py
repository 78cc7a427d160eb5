"""The columns of each stage's table, which decide what is written and what Dagster's UI lists."""

from enum import StrEnum
from typing import NamedTuple

import polars as pl

from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import conform, null_counts
from positions_pipeline.settings.kinds import AMOUNTS, DESCRIPTIONS, INSTRUMENT_AMOUNTS

# Text repeats from row to row, so it is held as categories. In the files it is plain text.
TEXT, NUMBER, DATE, COUNT = pl.Categorical(), pl.Float64(), pl.Date(), pl.Int32()
UNCLASSIFIED = "Unclassified"

WEIGHTS = ("portfolio_weight", "benchmark_weight")
RETURNS = ("portfolio_return", "benchmark_return")
INDEX_LEVEL = "Index level"
"""The sector of the one row that stands for a benchmark whose feed gives only levels."""


class Reason(StrEnum):
    """Why a delivered row is not a holding. Where several apply, the first one here is given."""

    WRONG_FILE = "in the wrong file"
    NOT_CONFIGURED = "not configured"
    SKIPPED = "skipped portfolio"
    ANOTHER_DAY = "another day"
    EXCLUDED = "excluded by keep or drop"
    NO_AMOUNTS = "no amounts"
    ZERO = "zero holding"


class Column(NamedTuple):
    name: str
    type: pl.DataType
    about: str
    required: bool = False


def _required(name: str, kind: pl.DataType, about: str) -> Column:
    return Column(name, kind, about, required=True)


def texts(*names: str) -> dict[str, pl.DataType]:
    return dict.fromkeys(names, TEXT)


def numbers(*names: str) -> dict[str, pl.DataType]:
    return dict.fromkeys(names, NUMBER)


_PLACE = [
    _required("file", TEXT, "The delivered file or page."),
    _required("row", COUNT, "The row's number in that file or page."),
]
_AS_OF = _required("as_of", DATE, "The trading day.")
_PORTFOLIO = _required("portfolio_id", TEXT, "The portfolio.")
_BENCHMARK = _required("benchmark_id", TEXT, "The portfolio's benchmark on that day.")
_HOLDING = [
    *(Column(name, TEXT, "As delivered.") for name in DESCRIPTIONS),
    *(Column(name, NUMBER, "As delivered; percents become fractions.") for name in AMOUNTS),
]
_CURRENCIES = [
    Column("currency", TEXT, "The currency of the quoted price. GBX, ZAC and ILA are hundredths."),
    Column("value_currency", TEXT, "The currency that the row's values are converted to."),
    Column("return_currency", TEXT, "The currency of the feed's own return."),
]
_INSTRUMENT = [
    Column(name, NUMBER, "For bonds, options and futures.") for name in INSTRUMENT_AMOUNTS
]
_OVERRIDE = [
    Column("delivered_price", NUMBER, "The custodian's price, if the firm overrode it."),
    Column("override", TEXT, "The reason for the firm's own price."),
]
_DESCRIBED = [
    Column("kind", TEXT, "cash, accrual, share, bond, future, forward or option."),
    Column("coupon", NUMBER, "A bond's interest, in percent a year."),
    Column("maturity", DATE, "The day on which a bond is repaid."),
    Column("frequency", NUMBER, "A bond's coupons a year."),
    Column("day_count", TEXT, "How a bond's interest accrues."),
    Column("classes", TEXT, "The feed's own classifications, as JSON."),
    *_OVERRIDE,
]
_SECURITY = [
    _required("security_id", TEXT, "The strongest identifier, unique within the day."),
    Column("ticker", TEXT, "The benchmark's spelling, where it holds the security."),
    Column("name", TEXT, "The security's name."),
    _required("sector", TEXT, "One sector for portfolio and benchmark."),
]
_WEIGHTS = [
    _required("portfolio_weight", NUMBER, "A fraction; 0 if the portfolio does not hold it."),
    _required("benchmark_weight", NUMBER, "A fraction; 0 if the benchmark does not hold it."),
]


def _delivered(entity: str) -> list[Column]:
    return [
        *_PLACE,
        Column("requested_for", TEXT, f"The {entity} that the file was fetched for."),
        _required("copy", COUNT, "How many earlier rows are the same in every column."),
        Column("as_of", DATE, "The date that the delivery gives."),
        Column(f"{entity}_id", TEXT, f"The {entity}."),
        *_HOLDING,
        *_CURRENCIES,
        *_INSTRUMENT,
        Column("rate", NUMBER, "Turns the delivered amounts into value_currency."),
        Column("value", NUMBER, "Market value with accrued income, in value_currency."),
        Column("feed", TEXT, "The feed that delivered the row."),
        Column("reason", pl.Enum(Reason), "Why the row is not a holding; null if it is one."),
        *_DESCRIBED,
    ]


COLUMNS_OF = {
    Stage.FETCH_POSITIONS: _delivered("portfolio"),
    Stage.FETCH_CONSTITUENTS: _delivered("benchmark"),
    Stage.FETCH_TRANSACTIONS: [
        *_PLACE,
        Column("requested_for", TEXT, "The portfolio that the file was fetched for."),
        Column("as_of", DATE, "The date that the delivery gives."),
        Column("portfolio_id", TEXT, "The portfolio."),
        Column("transaction_id", TEXT, "As delivered."),
        Column("cancels", TEXT, "The id of the transaction that this one reverses."),
        Column("type", TEXT, "The standard transaction type, such as buy, income or deposit."),
        *(Column(name, TEXT, "As delivered.") for name in DESCRIPTIONS),
        Column("quantity", NUMBER, "The units that moved. What the account gets is positive."),
        Column("price", NUMBER, "As delivered."),
        Column("amount", NUMBER, "The cash that moved, after costs, signed in the same way."),
        Column("currency", TEXT, "The currency of the amount and the price."),
        Column("feed", TEXT, "The feed that delivered the row."),
        Column("reason", pl.Enum(Reason), "Why the row does not count; null if it does."),
        Column("custodian_type", TEXT, "The custodian's own word for the type."),
        Column("accrued", NUMBER, "The accrued interest within the amount."),
        Column("settle_date", DATE, "The day on which the cash moves."),
        Column("is_sign_unsure", pl.Boolean(), "True if the cash must show a refund from a fee."),
    ],
    Stage.FILTERED: [
        _AS_OF,
        _PORTFOLIO,
        _BENCHMARK,
        *_HOLDING,
        *_CURRENCIES,
        *_INSTRUMENT,
        Column("variant", TEXT, "Tells apart holdings that share an identifier."),
        *_DESCRIBED,
    ],
    Stage.JOINED: [
        _AS_OF,
        _PORTFOLIO,
        _BENCHMARK,
        *_SECURITY,
        _required("held_by", TEXT, "portfolio, benchmark or both."),
        *_WEIGHTS,
        Column("portfolio_price", NUMBER, "Market value / quantity, else the quoted price."),
        Column("portfolio_return", NUMBER, "The feed's own return, if it has one."),
        *_CURRENCIES,
        Column("portfolio_quantity", NUMBER, "The quantity held."),
        Column("portfolio_quote", NUMBER, "The quoted price."),
        Column("multiplier", NUMBER, "Value = quantity x quoted price x multiplier."),
        Column("price_source", TEXT, "Whether portfolio_price is a `value` or a `quote`."),
        Column("portfolio_accrued", NUMBER, "The accrued income within the holding's value."),
        Column("portfolio_exposure", NUMBER, "A future's notional value."),
        Column("portfolio_unrealised", NUMBER, "A future's own market value."),
        *_OVERRIDE,
    ],
    Stage.ATTRIBUTION_INPUT: [
        _required("from_date", DATE, "The calendar day after the previous close."),
        _required("thru_date", DATE, "The trading day."),
        _PORTFOLIO,
        _BENCHMARK,
        *_SECURITY,
        *_WEIGHTS,
        _required("portfolio_return", NUMBER, "A fraction, for the period."),
        _required("benchmark_return", NUMBER, "A fraction, for the period."),
        _required("return_source", TEXT, "feed, benchmark, price or none."),
        Column("currency", TEXT, "The security's own currency, where a feed gives it."),
        Column("currency_return", NUMBER, "That currency's return in the reporting currency."),
        _required("portfolio_contribution", NUMBER, "The holding's gain / the portfolio's base."),
        _required("trading_contribution", NUMBER, "The part of the contribution due to trading."),
    ],
}
SCHEMAS = {
    stage: pl.Schema({column.name: column.type for column in columns})
    for stage, columns in COLUMNS_OF.items()
}

RECONCILIATION = pl.Schema(
    texts("id", "kind")
    | numbers("rebuilt", "official", "gap_bp")
    | texts("suspect")
    | numbers("month_rebuilt", "month_official", "month_gap_bp")
)
"""Calculated and official returns. A month's figures are given on its last trading day only."""
NET_ASSETS = pl.Schema(
    texts("portfolio_id")
    | numbers("opening_value", "closing_value", "flow", "base", "management_fee")
    | numbers("portfolio_return", "benchmark_return")
    | texts("proof")
)
"""Each portfolio's totals. `flow` is null without a transactions feed."""
LEDGER = pl.Schema(
    texts("portfolio_id", "benchmark_id", "security_id")
    | numbers("opening_quantity", "units", "closing_quantity", "opening_value", "closing_value")
    | numbers("cash", "flow", "gain", "currency_gain", "income", "trading", "costs")
)
"""One row for each account and security. What the last four leave of the gain is due to price."""

MOVEMENTS = pl.Schema(
    texts("portfolio_id", "benchmark_id", "security_id", "type")
    | numbers("units", "cash", "flow")
    | texts("origin", "rule", "feed", "file")
    | {"row": COUNT}
)

_CAUSE = ("stage", "check", "message")
VERDICTS = pl.Schema(texts("portfolio_id", "verdict", "benchmark_id", "currency", "blend", *_CAUSE))


def as_stored(rows: pl.DataFrame, stage: Stage) -> pl.DataFrame:
    """Returns the rows with exactly the stage's columns. A gap in a required one is a bug."""
    rows = conform(rows, SCHEMAS[stage])
    nulls = null_counts(rows)
    for name, kind, _, is_required in COLUMNS_OF[stage]:
        if is_required and (nulls[name] or (kind == NUMBER and not rows[name].is_finite().all())):
            raise ValueError(f"{stage} has rows without {name}")
    return rows


BENCHMARK_RETURN = (pl.col("benchmark_weight") * pl.col("benchmark_return")).sum()


def returns_by_portfolio(rows: pl.DataFrame) -> pl.DataFrame:
    own = pl.col("portfolio_contribution").sum()
    by_portfolio = rows.group_by("portfolio_id")
    return by_portfolio.agg(portfolio_return=own, benchmark_return=BENCHMARK_RETURN)
