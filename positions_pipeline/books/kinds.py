"""Decides what kind of security a delivered row is. Nothing later asks again.

The evidence ranks: the securities file's `kind`, which `securities` applies; the asset class; an
ISIN, sector or price that is not cash's; and last the label. How far a row moved is no evidence.
"""

import re

import polars as pl

from positions_pipeline.model import spelling
from positions_pipeline.model.schemas import TEXT
from positions_pipeline.model.tables import derive, filled

IS_CASH, IS_ACCRUAL, IS_BOND, IS_FUTURE, IS_FORWARD = (
    pl.col("kind").eq_missing(kind) for kind in ("cash", "accrual", "bond", "future", "forward")
)
IS_MONEY = IS_CASH | IS_ACCRUAL

# Brokers' and regulators' short codes for an asset class.
_CODES = {"STK": "share", "OPT": "option", "FOP": "option", "DBT": "bond", "BILL": "bond"}
_OWED = re.compile(r"receivable|payable|unsettled|pending|due (to|from)", re.I)
_EARNED = re.compile(r"dividend|interest|income|coupon|\bfees?\b|expense|\btax", re.I)
_ACCRUED = re.compile(r"accru(ed|als?)\b", re.I)
_NAMES_MONEY = re.compile(
    r"cash|currenc|balance|account|konto|compte|dollar|euro?\b|pound|sterling|yen|franc|\b[A-Z]{3}$",
    re.I,
)
_CURRENCY = re.compile(r"[A-Z]{3}|(?i:cash)[\W_]+[A-Z]{3}|[A-Z]{3}[\W_]+(?i:cash)")


def with_kinds(rows: pl.DataFrame) -> pl.DataFrame:
    codes = ("security_id", "isin", "cusip", "sedol")
    labels, by_class = ("ticker", "name", "security_id"), derive(rows, of_class, "asset_class")
    rows = rows.with_columns(by_class=by_class, by_label=derive(rows, _of_label, *labels))
    by_terms = pl.when(pl.col("coupon").is_not_null(), pl.col("maturity").is_not_null())
    evidence = [pl.col("by_class"), by_terms.then(pl.lit("bond", TEXT))]
    if filled(rows, ["exposure"]):
        is_margined = pl.col("market_value").fill_null(0).abs() < pl.col("exposure").abs() / 2
        evidence.append(pl.when(is_margined).then(pl.lit("future", TEXT)))
    if filled(rows, ["by_label"]):
        quantity, value = pl.col("quantity"), pl.col("market_value")
        has_no_units = quantity.abs().is_in([0.0, 1.0]).fill_null(True)
        is_at_par = ((quantity - value).abs() <= 0.5).fill_null(pl.col("price") == 1)
        is_unpriced = has_no_units & (pl.col("price").is_null() | (pl.col("price") == value))
        # A balance in another currency has that currency's rate as its price.
        is_foreign = derive(rows, _is_a_currency, *labels, kind=pl.Boolean())
        is_foreign |= pl.col("currency").is_not_null() & (pl.col("price").fill_null(1) == 1)
        is_described = derive(rows, _describes_a_security, "sector", *codes, kind=pl.Boolean())
        is_balance = is_at_par | (has_no_units & (pl.col("by_label") == "accrual"))
        is_balance |= ~is_described & (is_unpriced | is_foreign | (pl.col("price") == 1))
        evidence.append(pl.when(is_balance).then("by_label"))
    kind = pl.coalesce(*evidence, pl.lit("share", TEXT))
    return rows.with_columns(kind=kind).drop("by_class", "by_label")


def of_class(asset_class: str | None) -> str | None:
    """Returns the kind that an asset class names. A fund's units are shares."""
    instrument = spelling.instrument(asset_class) or _CODES.get((asset_class or "").upper())
    if money := _money(asset_class) or (spelling.is_cash(asset_class) and "cash"):
        return money
    return "share" if instrument == "fund" else instrument


def of_words(asset_class: str | None, *labels: str | None) -> str:
    """Returns the kind of a security that only a transaction or an older store describes."""
    return of_class(asset_class) or _of_label(*labels) or "share"


def _of_label(ticker: str | None, name: str | None, security_id: str | None) -> str | None:
    # A dividend that is owed is often listed under its share's ticker, so the name is read too.
    if owed := _money(name or ticker or security_id):
        return owed
    return "cash" if spelling.is_cash(ticker or name or security_id) else None


def _money(words: str | None) -> str | None:
    """Income and fees that are owed accrue by themselves. Other amounts owed settle in cash."""
    if _ACCRUED.search(words or ""):
        return "accrual"
    if not (words and _OWED.search(words)):
        return None
    return "accrual" if _EARNED.search(words) else "cash"


def _is_a_currency(ticker: str | None, name: str | None, security_id: str | None) -> bool:
    is_named_otherwise = ticker and name and name != ticker and not _NAMES_MONEY.search(name)
    return bool(_CURRENCY.fullmatch(ticker or name or security_id or "")) and not is_named_otherwise


def _describes_a_security(sector: str | None, security_id: str | None, *codes: str | None) -> bool:
    sector = spelling.sector_name(sector)
    is_a_real_sector = sector and not (
        spelling.is_cash(sector) or _money(sector) or re.search("other|currenc", sector, re.I)
    )
    is_an_isin = re.fullmatch(r"[A-Z]{2}\w{9}\d", security_id or "")
    return bool(is_a_real_sector or is_an_isin or any(map(spelling.code, codes)))
