"""Finds each row's currency, from codes, names or signs. A code keeps its case: "GBp" is pence."""

import re
import tomllib
from functools import lru_cache
from importlib.resources import files

import polars as pl

from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.sources.formats.grid import quoted
from positions_pipeline.sources.reading.cells import Cells, Columns, distinct, respelled, tidied
from positions_pipeline.sources.reading.vocabulary import CURRENCY_HEADER, NO, YES

_NAMES = tomllib.loads((files(__package__) / "currency_names.toml").read_text(encoding="utf-8"))
_SHARED_SIGNS = {
    "$": "USD AUD CAD HKD NZD SGD TWD MXN BRL CLP COP ARS".split(),  # noqa: SIM905
    "¥": ["JPY", "CNY", "CNH"],
    "kr": ["SEK", "NOK", "DKK", "ISK"],
}
# Two currencies are seldom this close to parity, and rounding seldom moves a price or weight more.
_SAME_CURRENCY_WITHIN = 0.005
_WEIGHT_ROUNDING = 0.00005
# A currency below this weight is a leftover cash balance, whose "price" is often a rate per 100.
_SMALLEST_PRICED_WEIGHT = 0.001


@lru_cache(maxsize=1 << 12)
def code_of(cell: str) -> str | None:
    word = re.sub(r"[.\-]", "", fold(cell))
    named = (code for code, name in _NAMES.items() if re.fullmatch(f"(?:{name})s?", word))
    return next(named, cell if re.fullmatch("[A-Za-z]{3}", cell) else None)


def read_currencies(cells: Cells, typed: Columns, is_record: pl.Series) -> pl.Series | None:
    feed, column = cells.feed, typed.get("currency")
    if "currency" not in feed.declared.columns:
        return None
    preset = feed.preset_columns.get("currency")
    is_preset = preset is not None and (not preset or preset[0] in cells.grid.header)
    if "currency" not in feed.columns and not is_preset:
        column = _unmapped_column(cells, typed, is_record)
    if column is not None:
        column = _as_codes(cells, column, is_record)
    return column if feed.kind == Kind.FX else _with_signs(cells, column, is_record)


def _candidates(cells: Cells, is_record: pl.Series) -> dict[int, pl.Series]:
    """Returns the unmapped columns that look like currency columns, keyed by position."""
    found = {}
    for position, heading in enumerate(cells.grid.header):
        if position not in cells.columns.values() and CURRENCY_HEADER.search(heading):
            column = tidied(cells.grid.column(position))
            values = distinct(column.filter(is_record))
            # A "Ccy Rate" column holds numbers, and a "Currency Hedged" column holds yes and no.
            words = [v for v in values if not re.search(r"\d", v) and fold(v) not in (*YES, *NO)]
            if len(words) > len(values) / 2:
                found[position] = column
    return found


def _unmapped_column(cells: Cells, typed: Columns, is_record: pl.Series) -> pl.Series | None:
    found = _candidates(cells, is_record)
    if cells.feed.values_in != "local":
        found = {n: own for n, own in found.items() if not is_only_a_label(own, typed, is_record)}
    if (named := typed.get("currency")) is not None:
        # A column already matched as `currency` is used, unless it has one code for all rows and
        # another currency column varies.
        found = {n: each for n, each in found.items() if each.filter(is_record).n_unique() > 1}
        is_rivalled = found and len(distinct(named.filter(is_record))) == 1
        found = {cells.columns["currency"]: named, **(found if is_rivalled else {})}
    if not found:
        return None
    (position, column), *others = found.items()
    if not all(other.filter(is_record).equals(column.filter(is_record)) for _, other in others):
        choices = " or ".join(f"`currency = {quoted(cells.grid.header[n])}`" for n in found)
        raise cells.file.refuse(
            f"several columns hold currencies, and they differ. Under [{cells.feed.kind}.columns], "
            f"name the one that the prices are in: {choices}; or `currency = []` for none."
        )
    cells.columns["currency"] = position
    return column


def is_only_a_label(column: pl.Series, typed: Columns, is_record: pl.Series) -> bool:
    """Some vendors list each security's own currency, but give its price and value in the fund's.

    The sign is that the unconverted values agree with the weights and with quantity times price.
    """
    if not {"market_value", "weight"} <= typed.keys():
        return False
    value, weight = pl.col("market_value"), pl.col("weight")
    owners = [name for name in ("portfolio_id", "benchmark_id", "as_of") if name in typed]
    is_priced = {"quantity", "price"} <= typed.keys()
    share = value * (weight.abs().sum() / value.abs().sum()).over(owners or pl.lit(0))
    allowed = _SAME_CURRENCY_WITHIN * weight.abs() + _WEIGHT_ROUNDING
    quoted_value = pl.col("quantity") * pl.col("price") if is_priced else value
    by_currency = (
        pl.LazyFrame({**typed, "currency": column})
        .filter(is_record, value != 0, weight.is_not_null(), pl.col("currency").is_not_null())
        .with_columns(fits=(share - weight).abs() <= allowed, rate=value / quoted_value)
        .group_by("currency")
        .agg(pl.col("fits").mean(), (pl.col("rate") - 1).abs().median(), weight.abs().sum())
        .collect()
    )
    is_slight = weight < _SMALLEST_PRICED_WEIGHT * weight.sum()
    has_same_prices = pl.col("rate").fill_null(0) < _SAME_CURRENCY_WITHIN
    is_one = (pl.col("fits") > 0.5) & (has_same_prices | is_slight)
    return len(by_currency) > 1 and bool(by_currency.select(is_one.all()).item())


def _as_codes(cells: Cells, column: pl.Series, is_record: pl.Series) -> pl.Series | None:
    feed = cells.feed
    values = distinct(column if is_record.all() else column.filter(is_record))
    codes = [code_of(value) for value in values]
    unknown = [value for value, code in zip(values, codes, strict=True) if not code]
    if unknown and feed.kind != Kind.FX:
        is_said = "currency" in feed.columns or feed.values_in == "local"
        has_codes = any(value == code for value, code in zip(values, codes, strict=True))
        # Nothing needs converting if all rows have the same word, or if the values are already in
        # the base currency.
        if not has_codes and (feed.values_in == "base" or (len(values) == 1 and not is_said)):
            return None
        advice = 'Ask for ISO codes, or set `values_in = "base"` if the values are converted.'
        problem = f"is not a currency code. {'Ask for a corrected file.' if has_codes else advice}"
        cells.flag(column.is_in(unknown), "currency", problem)
    return respelled(column, values, [c or v for c, v in zip(codes, values, strict=True)])


def _with_signs(cells: Cells, column: pl.Series | None, is_record: pl.Series) -> pl.Series | None:
    """Checks the currencies against the amounts' signs, such as "€", or derives them from those."""
    feed = cells.feed
    for name in ("price", "market_value", "amount"):
        signs = cells.parsed[name].signs if name in cells.parsed else None
        if signs is None or (name == "price" and feed.columns.get("currency") == []):
            continue
        written = distinct(signs.filter(is_record))
        codes = {sign: code_of(sign) or _as_feeds_own(sign, feed.currency) for sign in written}
        is_mixed = len({code or sign for sign, code in codes.items()}) > 1
        has_unsigned = (signs.is_null() & (cells.parsed[name].values != 0) & is_record).any()
        # Accountants put a dollar sign on only a few rows, but it applies to every row.
        is_dollars = written == ["$"] and (not feed.currency or bool(codes["$"]))
        is_of_all = not is_mixed and (is_dollars or not has_unsigned)
        if is_mixed and name == "market_value" and feed.values_in == "base":
            problem = 'differs in its currency sign, so `values_in` is not "base". Correct that.'
            cells.flag(signs != written[0], name, problem)
        elif column is not None and not is_of_all:
            for sign in written:
                fitting = [codes[sign] or "", *_SHARED_SIGNS.get(sign.lower(), [])]
                others = [c for c in distinct(column) if c.upper() not in map(str.upper, fitting)]
                problem = "has the sign of another currency than its row. Ask for a corrected file."
                cells.flag((signs == sign) & column.is_in(others), name, problem)
        elif column is None and not is_of_all and not all(codes.values()):
            problem = "has a sign that several currencies share, and other rows have another or "
            problem += "none. Ask for a column of currency codes."
            cells.flag(signs.is_in([sign for sign in written if not codes[sign]]), name, problem)
        elif column is None and written and all(codes.values()) and not is_dollars:
            column = respelled(signs, written, list(codes.values()))
    return column


def _as_feeds_own(sign: str, currency: str | None) -> str | None:
    return currency if currency in _SHARED_SIGNS.get(sign.lower(), []) else None
