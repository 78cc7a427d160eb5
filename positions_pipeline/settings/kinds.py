"""The kinds of feed. Each is declared here once: its columns, its keys and whose rows it has."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Kind(StrEnum):
    """What a feed delivers. The value is its table's name in the configuration."""

    POSITIONS = "positions"
    CONSTITUENTS = "constituents"
    TRANSACTIONS = "transactions"
    SECURITIES = "securities"
    CORPORATE_ACTIONS = "corporate_actions"
    FX = "fx"
    PRICES = "prices"
    OFFICIAL = "official"


class TransactionType(StrEnum):
    BUY = "buy"
    SELL = "sell"
    INCOME = "income"
    TAX = "tax"
    FEE = "fee"
    DEPOSIT = "deposit"
    WITHDRAWAL = "withdrawal"
    TRANSFER_IN = "transfer_in"
    TRANSFER_OUT = "transfer_out"
    EXCHANGE = "exchange"
    CORPORATE_ACTION = "corporate_action"


IDENTIFIERS = ("security_id", "isin", "cusip", "sedol", "ticker")
DESCRIPTIONS = (*IDENTIFIERS, "exchange", "name", "sector", "asset_class")
AMOUNTS = ("quantity", "price", "market_value", "weight", "return")
INSTRUMENT_AMOUNTS = ("multiplier", "accrued", "exposure")
ACTION_AMOUNTS = ("split", "dividend", "cash", "ratio")
NUMBER_COLUMNS = (*AMOUNTS, *INSTRUMENT_AMOUNTS, *ACTION_AMOUNTS, "amount", "rate", "unit", "level")
DATE_COLUMNS = ("as_of", "ex_date", "from", "to")

_HOLDING = (*DESCRIPTIONS, *AMOUNTS, "currency", *INSTRUMENT_AMOUNTS, "long_short")
_TRANSACTION = ("transaction_id", "cancels", "type", "quantity", "price", "amount", "currency")
_VALUATION_KEYS = ("values_in", "multipliers", "accrued_in_value", "remainder", "max_remainder")


@dataclass(frozen=True)
class Declaration:
    columns: tuple[str, ...]
    keys: tuple[str, ...] = ()
    """The keys that this kind of feed has, beyond those of every feed."""
    owner: Literal["portfolio", "benchmark"] | None = None
    """Whose rows it delivers. None for a reference feed."""
    dated_by: str | None = "as_of"
    """The column that says which day a row is for. None if a row holds over a span of days."""
    may_be_absent: bool = False
    """Whether a day can go on without the day's own file."""
    stands_over_a_holiday: bool = False
    """Whether its last file is read again on a holiday. Otherwise a holiday has no rows."""


KINDS = {
    Kind.POSITIONS: Declaration(
        ("as_of", "portfolio_id", *_HOLDING),
        (*_VALUATION_KEYS, "portfolios", "cash_classes", "accrual_classes"),
        owner="portfolio",
        stands_over_a_holiday=True,
    ),
    Kind.CONSTITUENTS: Declaration(
        ("as_of", "benchmark_id", *_HOLDING),
        (*_VALUATION_KEYS, "benchmarks"),
        owner="benchmark",
        stands_over_a_holiday=True,
    ),
    Kind.TRANSACTIONS: Declaration(
        ("as_of", "portfolio_id", *DESCRIPTIONS, *_TRANSACTION),
        ("portfolios", "types", "signed", "start"),
        owner="portfolio",
    ),
    Kind.SECURITIES: Declaration(
        (*DESCRIPTIONS, "from", "to"), dated_by=None, stands_over_a_holiday=True
    ),
    Kind.CORPORATE_ACTIONS: Declaration(
        ("ex_date", *DESCRIPTIONS, *ACTION_AMOUNTS, "receives", "ends", "currency"),
        dated_by="ex_date",
    ),
    Kind.FX: Declaration(
        ("as_of", "currency", "rate", "unit"),
        ("base", "inverse", "max_age_days"),
        may_be_absent=True,
    ),
    Kind.PRICES: Declaration(("as_of", *DESCRIPTIONS, "price", "currency"), may_be_absent=True),
    Kind.OFFICIAL: Declaration(
        ("as_of", "id", "return", "level"), ("id", "frequency", "require"), may_be_absent=True
    ),
}
