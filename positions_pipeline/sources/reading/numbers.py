"""Numbers as people write them, a whole column at a time."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from positions_pipeline.core.columns import Mask, Numbers

_CODES = "USD|EUR|GBP|GBX|CHF|JPY|CAD|AUD|NZD|SEK|NOK|DKK|HKD|SGD|CNY|INR|KRW|BRL|ZAR|MXN|PLN|KR"
_CURRENCY = rf"(?:[A-Z]{{0,3}}[$€£¥₹₩]|{_CODES})"
_ABSENT = rf"(?i)^(?:{_CURRENCY} *)?(?:|-+|–|—|#?n/?a|n\.a\.|null|none|nan|\\N)$"
_DRESSED = (
    rf"(?i)^(?P<before>[(+\-− ]*(?:{_CURRENCY}[(+\-− ]*)?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?\.?(?:e[+-]?\d+)?)"
    rf"(?P<after>[ )%\-]*(?:{_CURRENCY}[ )]*)?)$"
)
# Whatever the locale, this is a program's way to write a number.
_SCIENTIFIC = r"^\d*\.?\d+[eE][+-]?\d+$"
_WELL_FORMED = {
    ".": r"^(\d*|[1-9]\d{0,2}([,'’ ]\d{3})+|\d{1,2}(,\d\d)+,\d{3})(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^(\d*|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d*)?([eE][+-]?\d+)?$",
}
_EITHER_WAY = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,eE]*( ?[A-Za-z]{3})?$"
# For the point, in turn: 0.125, 1.5, 1234.567, 1,234.567 and 1,234,567.
_PROOF = "|".join(
    [
        r"(^|[^\d.,])0?{0}\d",
        r"{0}(\d\d?|\d{{4,}})($|[^\d.,])",
        r"\d{{4}}{0}\d",
        r"\d[{1}'’ ]\d{{3}}{0}",
        r"\d{1}\d{{3}}{1}\d",
    ]
)
_PROVES = {".": _PROOF.format(r"\.", ","), ",": _PROOF.format(",", r"\.")}
_SAMPLE = 2_000


@dataclass(frozen=True)
class Parsed:
    values: Numbers
    unreadable: Mask
    has_percent_sign: Mask


def looks_like_number(cell: str) -> bool:
    return bool(re.match(_DRESSED, " ".join(cell.split())))


def decimal_marks(column: pa.ChunkedArray) -> list[str]:
    """The decimal marks that the column's own cells prove, the commoner first."""
    if column.type != pa.string():
        return []
    for cells in (column[:_SAMPLE], column):
        cells = pc.filter(cells, pc.invert(_matches(cells, _SCIENTIFIC.replace("^", "^-?"))))
        counts = {
            mark: pc.sum(_matches(cells, proof)).as_py() or 0 for mark, proof in _PROVES.items()
        }
        if any(counts.values()) or len(column) <= _SAMPLE or not _has_marks(column):
            break
    return sorted((mark for mark in counts if counts[mark]), key=lambda mark: -counts[mark])


def first_ambiguous(column: pa.ChunkedArray) -> int | None:
    """The first cell that, like 1.234, is another number under the other decimal mark."""
    if column.type != pa.string() or not _has_marks(column):
        return None
    index: int = pc.index(_matches(column, _EITHER_WAY), True).as_py()
    return index if index >= 0 else None


def parse(column: pa.ChunkedArray, decimal: str) -> Parsed:
    """Absent cells become NaN; so do unreadable ones, which are marked."""
    nowhere = np.zeros(len(column), bool)
    if column.type != pa.string() or decimal == ".":
        try:
            values = column.cast(pa.float64()).to_numpy()
            return Parsed(values, np.isinf(values), nowhere)
        except pa.ArrowInvalid:
            pass  # not all plain, so on to the long way
    cells = pc.utf8_trim(pc.utf8_normalize(column, "NFKC"), ' \t\r\n"\x00')
    pieces = pc.extract_regex(cells, _DRESSED)
    before, digits, after = (pc.struct_field(pieces, n).fill_null("x") for n in range(3))
    scientific = _matches(digits, _SCIENTIFIC)
    opened, closed = pc.match_substring(before, "("), pc.match_substring(after, ")")
    readable = pc.and_(
        pc.or_(scientific, _matches(digits, _WELL_FORMED[decimal])), pc.equal(opened, closed)
    )
    signs = pc.count_substring_regex(pc.binary_join_element_wise(before, after, ""), r"[(\-−]")
    readable = pc.and_(readable, pc.less(signs, 2))

    plain = pc.replace_substring_regex(digits, r"[,'’ ]" if decimal == "." else r"[.'’ ]", "")
    plain = pc.if_else(scientific, digits, pc.replace_substring(plain, ",", "."))
    values = pc.if_else(readable, plain, None).cast(pa.float64()).to_numpy()
    values = np.where(signs.to_numpy() > 0, -values, values)
    unreadable = ~np.isfinite(values) & ~_matches(cells, _ABSENT).to_numpy()
    return Parsed(values, unreadable, pc.match_substring(after, "%").to_numpy())


def split_ratio(cell: str) -> float | None:
    """New shares for each old one, from "2:1", "3/2" or "1-for-10"."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?::|/|-?for-?) *(\d+(?:\.\d+)?)", cell.strip(), re.I)
    return float(found[1]) / float(found[2]) if found and float(found[2]) else None


def _matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, pattern)


def _has_marks(column: pa.ChunkedArray) -> bool:
    """Looks at the bytes, which is far quicker than asking each cell."""
    data = (chunk.buffers()[2] for chunk in column.chunks)
    return any(b"." in (raw := buffer.to_pybytes()) or b"," in raw for buffer in data if buffer)
