"""Declares each kind of feed, such as positions or FX rates, with its columns and settings."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Kind(StrEnum):
    """What a feed delivers. Each value is the name of a table in the configuration file."""

    POSITIONS = "positions"
    CONSTITUENTS = "constituents"
    TRANSACTIONS = "transactions"
    SECURITIES = "securities"
    CORPORATE_ACTIONS = "corporate_actions"
    FX = "fx"
    PRICES = "prices"
    OFFICIAL = "official"
    OVERRIDES = "overrides"
    HISTORY = "history"


class TransactionType(StrEnum):
    BUY = "buy"
    SELL = "sell"
    INCOME = "income"
    TAX = "tax"
    FEE = "fee"
    MANAGEMENT_FEE = "management_fee"
    DEPOSIT = "deposit"
    WITHDRAWAL = "withdrawal"
    TRANSFER_IN = "transfer_in"
    TRANSFER_OUT = "transfer_out"
    EXCHANGE = "exchange"
    CORPORATE_ACTION = "corporate_action"


IDENTIFIERS = ("security_id", "isin", "cusip", "sedol", "ticker")
NAMING = (*IDENTIFIERS, "name")
DESCRIPTIONS = (*IDENTIFIERS, "exchange", "name", "sector", "asset_class")
AMOUNTS = ("quantity", "price", "market_value", "weight", "return")
INSTRUMENT_AMOUNTS = ("multiplier", "accrued", "exposure")
ACTION_AMOUNTS = ("split", "dividend", "cash", "ratio")
BOND_TERMS = ("coupon", "maturity", "frequency", "day_count")
DETAILS = (*BOND_TERMS, "kind", "settle_date", "pay_date", "debit_credit")
"""The columns that only describe a record, and may be blank."""
SECURITY_KINDS = ("cash", "accrual", "share", "bond", "future", "forward", "option")
CLASSIFICATION_PREFIX = "class:"
_FIGURES = ("coupon", "frequency", "amount", "rate", "unit", "level", "gross")
NUMBER_COLUMNS = (*AMOUNTS, *INSTRUMENT_AMOUNTS, *ACTION_AMOUNTS, *_FIGURES)
DATE_COLUMNS = ("as_of", "ex_date", "from", "to", "settle_date", "pay_date", "maturity")

_HOLDING = (*DESCRIPTIONS, *AMOUNTS, "currency", *INSTRUMENT_AMOUNTS, *BOND_TERMS, "long_short")
_BOOKING = ("transaction_id", "cancels", "type", "quantity", "price", "amount", "currency")
_SETTLEMENT = ("accrued", "settle_date", "debit_credit")
_VALUATION_KEYS = ("values_in", "multipliers", "accrued_in_value", "remainder", "max_remainder")
_CASH_KEYS = ("cash_classes", "accrual_classes", "cash_basis")


@dataclass(frozen=True)
class Declaration:
    columns: tuple[str, ...]
    keys: tuple[str, ...] = ()
    """The configuration keys that this kind of feed accepts, besides those common to all feeds."""
    owner: Literal["portfolio", "benchmark"] | None = None
    """Whether the feed's rows belong to portfolios or to benchmarks. None for reference data."""
    dated_by: str | None = "as_of"
    """The column that gives each row's date. None if a row applies to a range of dates."""
    may_be_absent: bool = False
    """True if a trading day can be built even when this feed has no file for that day."""
    stands_over_a_holiday: bool = False
    """True if the feed's last file is reused on its market's holiday. If False, it has no rows."""


KINDS = {
    Kind.POSITIONS: Declaration(
        ("as_of", "portfolio_id", *_HOLDING),
        (*_VALUATION_KEYS, *_CASH_KEYS, "portfolios", "classifications"),
        owner="portfolio",
        stands_over_a_holiday=True,
    ),
    Kind.CONSTITUENTS: Declaration(
        ("as_of", "benchmark_id", *_HOLDING, "level"),
        (*_VALUATION_KEYS, "benchmarks", "classifications"),
        owner="benchmark",
        stands_over_a_holiday=True,
    ),
    Kind.TRANSACTIONS: Declaration(
        ("as_of", "portfolio_id", *DESCRIPTIONS, *_BOOKING, *_SETTLEMENT),
        ("portfolios", "types", "signed", "start"),
        owner="portfolio",
    ),
    Kind.SECURITIES: Declaration(
        (*DESCRIPTIONS, "kind", *BOND_TERMS, "from", "to"),
        ("classifications",),
        dated_by=None,
        stands_over_a_holiday=True,
    ),
    Kind.CORPORATE_ACTIONS: Declaration(
        ("ex_date", "pay_date", *DESCRIPTIONS, *ACTION_AMOUNTS, "receives", "ends", "currency"),
        dated_by="ex_date",
    ),
    Kind.FX: Declaration(
        ("as_of", "currency", "rate", "unit"),
        ("base", "inverse", "max_age_days"),
        may_be_absent=True,
    ),
    Kind.PRICES: Declaration(("as_of", *DESCRIPTIONS, "price", "currency"), may_be_absent=True),
    Kind.OVERRIDES: Declaration(
        ("as_of", "portfolio_id", *DESCRIPTIONS, "price", "reason"), may_be_absent=True
    ),
    Kind.HISTORY: Declaration(("as_of", "id", "return", "gross")),
    Kind.OFFICIAL: Declaration(
        ("as_of", "id", "return", "level"), ("id", "frequency", "require"), may_be_absent=True
    ),
}
