"""Parses columns of formatted numbers, such as "1,234.50", "(12)", "5%" and "€ 1.234,50"."""

import re
from typing import NamedTuple

import polars as pl

_CODES = "USD|EUR|GBP|GBX|CHF|JPY|CAD|AUD|NZD|SEK|NOK|DKK|HKD|SGD|CNY|INR|KRW|BRL|ZAR|MXN|PLN|KR"
_CURRENCY = rf"(?:[A-Z]{{0,3}}[$€£¥₹₩]|{_CODES})"
_ABSENT = rf"(?i)^(?:{_CURRENCY} *)?(?:|\.|-+|–|—|#?n/?a|n\.a\.|null|none|nil|nan|\\N)$"
_FORMATTED = (
    rf"(?i)^(?P<before>[(+\-− ]*(?:{_CURRENCY}[(+\-− ]*)?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,'’ ]*[0-9])?\.?(?:e[+-]?[0-9]+)?)"
    rf"(?P<after>[ )%\-]*(?:{_CURRENCY}[ )]*)?)$"
)
# Scientific notation is written by programs, so it uses a decimal point in every locale.
_SCIENTIFIC = r"^-?[0-9]*\.?[0-9]+[eE][+-]?[0-9]+$"
_TAIL = r"([eE][+-]?[0-9]+)?$"
_WELL_FORMED = {
    ".": r"^([0-9]*|[1-9][0-9]{0,2}([,'’ ][0-9]{3})+|[0-9]{1,2}(,[0-9][0-9])+,[0-9]{3})"
    rf"(\.[0-9]*)?{_TAIL}",
    ",": r"^([0-9]*|[1-9][0-9]{0,2}([.'’ ][0-9]{3})+)(,[0-9]*)?" + _TAIL,
}
_EITHER_WAY = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,eE]*( ?[A-Za-z]{3})?$"
# Patterns that prove which decimal mark a cell uses. For ".", they match, in order: 0.125, 1.5,
# 1234.567, 1,234.567 and 1,234,567.
_PROOF = "|".join(
    [
        r"(^|[^0-9.,])0?{0}[0-9]",
        r"{0}([0-9][0-9]?|[0-9]{{4,}})($|[^0-9.,])",
        r"[0-9]{{4}}{0}[0-9]",
        r"[0-9][{1}'’ ][0-9]{{3}}{0}",
        r"[0-9]{1}[0-9]{{3}}{1}[0-9]",
    ]
)
_PROVES = {".": _PROOF.format(r"\.", ","), ",": _PROOF.format(",", r"\.")}
_PLAIN = {
    ".": r"^-?([0-9]+|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]+)?$",
    ",": r"^-?([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?$",
}
_SAMPLE = 2_000
_SLICE = 250_000


class Parsed(NamedTuple):
    values: pl.Series
    """The parsed numbers, with null for an empty or unreadable cell."""
    is_unreadable: pl.Series
    is_percent: pl.Series
    signs: pl.Series | None = None
    """Each cell's currency sign or code, if any cell has one."""


def is_currency_sign(text: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, text, re.I))


def is_absent(cell: str) -> bool:
    return bool(re.match(_ABSENT, cell))


def looks_like_number(cell: str) -> bool:
    return bool(re.match(_FORMATTED, " ".join(cell.split())))


def readings(cell: str) -> list[float]:
    """Returns the numbers that a cell could mean: "1,234" gives [1234.0, 1.234]."""
    found = re.match(_FORMATTED, " ".join(cell.split()))
    if not found:
        return []
    sign = -1 if re.search(r"[(\-−]", found["before"] + found["after"]) else 1
    if re.match(_SCIENTIFIC, digits := found["digits"]):
        return [sign * float(digits)]
    marks = [mark for mark, pattern in _WELL_FORMED.items() if re.match(pattern, digits)]
    return [sign * float(re.sub(rf"[^0-9{m}eE+-]", "", digits).replace(",", ".")) for m in marks]


def decimal_marks(column: pl.Series) -> list[str]:
    """Returns the decimal marks ("." or ",") that the column clearly uses, most frequent first."""
    if column.dtype != pl.String:
        return []
    has = pl.col("cell").str.contains
    proofs = [(has(proof) & ~has(_SCIENTIFIC)).sum().alias(mark) for mark, proof in _PROVES.items()]
    for cells in (column.head(_SAMPLE), column):
        counts = cells.to_frame("cell").select(proofs).row(0, named=True)
        if any(counts.values()) or len(column) <= _SAMPLE or not _has_marks(column):
            break
    return sorted((mark for mark in counts if counts[mark]), key=lambda mark: -counts[mark])


def first_ambiguous(column: pl.Series) -> int | None:
    """Returns the index of the first ambiguous cell, like "1.234" (1234 or 1.234), if any."""
    if column.dtype != pl.String or not _has_marks(column):
        return None
    found = column.str.contains(_EITHER_WAY).arg_true()
    return found[0] if len(found) else None


def parse(column: pl.Series, decimal: str) -> Parsed:
    values = _plain_values(column, decimal)
    is_unreadable, is_percent = (pl.repeat(False, len(column), eager=True) for _ in range(2))
    if values.null_count() == column.null_count():
        return Parsed(values, is_unreadable, is_percent)
    # Only the cells that are neither plain numbers nor empty need the slower parser.
    is_filled = column != "" if column.dtype == pl.String else column.is_not_null()
    rest = (values.is_null() & is_filled).arg_true()
    if rest.is_empty():
        return Parsed(values, is_unreadable, is_percent)
    slices = column.gather(rest).cast(pl.String).to_frame("cell").iter_slices(_SLICE)
    formatted = pl.concat([_formatted_values(cells.lazy(), decimal).collect() for cells in slices])
    signs = None
    if formatted["sign"].count():
        places = pl.repeat(None, len(column), dtype=pl.UInt32, eager=True)
        signs = formatted["sign"].gather(places.scatter(rest, pl.int_range(len(rest), eager=True)))
    return Parsed(
        values.clone().scatter(rest, formatted["value"]),
        is_unreadable.scatter(rest, formatted["is_unreadable"]),
        is_percent.scatter(rest, formatted["is_percent"]),
        signs,
    )


def _plain_values(column: pl.Series, decimal: str) -> pl.Series:
    """Parses the cells that hold plain numbers, such as "-1,234.5". Other cells become null."""
    values = column
    if column.dtype == pl.String:
        grouping = "," if decimal == "." else "."
        if decimal == "," or column.head(_SAMPLE).str.contains(grouping, literal=True).any():
            cell, is_plain = pl.first(), pl.first().str.contains(_PLAIN[decimal])
            digits = cell.str.replace_all(grouping, "", literal=True).str.replace(",", ".")
            values = column.to_frame().select(pl.when(is_plain).then(digits)).to_series()
        values = values.cast(pl.Float64, strict=False)
    is_finite = values.is_finite()
    return values if is_finite.all() else values.set(~is_finite.fill_null(True), None)


def _formatted_values(cells: pl.LazyFrame, decimal: str) -> pl.LazyFrame:
    cell, pieces, value = pl.col("cell"), pl.col("pieces").struct, pl.col("value")
    before, digits, after = (pieces.field(name) for name in ("before", "digits", "after"))
    is_scientific = digits.str.contains(_SCIENTIFIC)
    minuses = (before + after).str.count_matches(r"[(\-−]")
    is_readable = (is_scientific | digits.str.contains(_WELL_FORMED[decimal])) & (minuses < 2)
    is_readable &= before.str.contains("(", literal=True) == after.str.contains(")", literal=True)
    ungrouped = digits.str.replace_all(r"[,'’ ]" if decimal == "." else r"[.'’ ]", "")
    plain = pl.when(is_scientific).then(digits).otherwise(ungrouped.str.replace(",", "."))
    sign, size = (before + after).str.strip_chars("()+-− %"), plain.cast(pl.Float64, strict=False)
    signed = pl.when(is_readable).then(pl.when(minuses > 0).then(-size).otherwise(size))
    cells = cells.with_columns(cell.str.normalize("NFKC").str.strip_chars(' \t\r\n"\x00'))
    cells = cells.with_columns(pieces=cell.str.extract_groups(_FORMATTED))
    cells = cells.with_columns(value=signed)
    return cells.with_columns(pl.when(value.is_finite()).then(value)).select(
        value,
        is_unreadable=value.is_null() & ~cell.str.contains(_ABSENT).fill_null(True),
        is_percent=after.str.contains("%", literal=True).fill_null(False),
        sign=pl.when(value != 0, sign != "").then(sign).cast(pl.Categorical),
    )


def split_ratio(cell: str) -> float | None:
    """Returns the number of new shares per old share, from text like "2:1", "3/2" or "1-for-10"."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?::|/|-?for-?) *(\d+(?:\.\d+)?)", cell.strip(), re.I)
    return float(found[1]) / float(found[2]) if found and float(found[2]) else None


def _has_marks(column: pl.Series) -> bool:
    return bool(column.str.contains("[.,]").any())
