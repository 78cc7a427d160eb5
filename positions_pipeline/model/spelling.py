"""Normalises identifiers, names and other text. `books.identity` matches them to securities."""

import re
import unicodedata
from functools import lru_cache

from stdnum import cusip
from stdnum import isin as stdnum_isin
from stdnum.gb import sedol as gb_sedol

_ABSENT = {"", "-", "--", "---", "–", "—", "n/a", "#n/a", "n.a.", "null", "\\n"}
_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")
# Bloomberg's suffixes, by country. Any other second word, as in "NOVO B", is part of the
# ticker. An exchange's code and its country's composite code name the same listing.
_COUNTRIES = (
    *("US UN UW UQ UR UA UP UF UV", "GR GY GF", "JP JT", "AU AT", "CN CT CV", "CH CG CS C1 C2"),
    *("IN IB IS", "KS KP KQ", "SW SE VX", "SM SQ", "BZ BS", "LN LI"),
    *("AB", "AV", "BB", "CI", "DC", "FH", "FP", "GA", "HB", "HK", "ID", "IJ", "IM", "IT", "MK"),
    *("MM", "NA", "NO", "NZ", "PL", "PM", "PW", "SJ", "SP", "SS", "TB", "TI", "TT", "UH"),
)
_MARKETS = {code: codes[:2] for codes in _COUNTRIES for code in codes.split()}
_CASH = re.compile(r"(\b|_)cash(\b|_)|liquidit|barmittel|^(usd|eur|gbp|chf|jpy)$", re.I)
# The first matching pattern wins, so that "bond fund" is classed as a fund and not as a bond.
_INSTRUMENTS = {
    "fund": r"etfs?|funds?|fonds",
    "option": r"options?|calls?|puts?",
    "future": r"fut(ure)?s?",
    "forward": r"forwards?|fwds?|swaps?|cfds?",
    "bond": r"bonds?|fixed.?income|notes?|bills?|gilts?|treasury|treasuries|debt|anleihen?"
    r"|renten|obligations?",
    "share": r"equity|equities|stocks?|shares?|aktien?",
}
_cached = lru_cache(maxsize=1 << 18)
# Vendors shorten names in their own ways, and seldom to fewer letters than these.
_LETTERS_OF_A_NAME, _LETTERS_OF_A_WORD = 6, 4
_FILLERS = {"the", "and", "of", "de", "la"}


@_cached
def tidy(value: str) -> str | None:
    """Returns the text with single spaces and no control characters, or None for such as "n/a"."""
    value = " ".join(_CONTROL.sub("", unicodedata.normalize("NFC", value)).split())
    return None if value.casefold() in _ABSENT else value


@_cached
def fold(value: str) -> str:
    """Returns a key for comparing text that ignores case, Unicode width, spaces and "_"."""
    return "".join(unicodedata.normalize("NFKC", value).casefold().replace("_", " ").split())


@_cached
def sector_key(value: str) -> str:
    """Returns a key for comparing sector names: "Oil & Gas" and "OIL AND GAS." get the same key."""
    return re.sub(r"\W", "", fold(value).replace("&", "and"))


def is_cash(*descriptions: str | None) -> bool:
    return any(_CASH.search(words) for words in descriptions if words)


@_cached
def instrument(asset_class: str | None) -> str | None:
    """Returns the instrument type that an asset class implies: "Fixed Income" gives "bond"."""
    for name, words in _INSTRUMENTS.items():
        if re.search(rf"\b({words})\b", asset_class or "", re.I):
            return name
    return None


def sector_name(value: str | None) -> str | None:
    return None if not value or fold(value) in ("unassigned", "unclassified", "na") else value


@_cached
def code(value: str | None) -> str | None:
    """Returns a normalised ISIN, CUSIP or SEDOL, or None if the value cannot be one.

    Words, all zeros, all nines and numbers mangled by a spreadsheet (3.78E+07) give None.
    """
    value = fold(value or "").upper().removeprefix("'").removesuffix(".0").replace("-", "")
    if not re.fullmatch(r"[A-Z0-9*@#]+", value) or set(value) == {"9"}:
        return None
    if re.search("[1-9]", value):
        return value
    # The check digit 0 may be a code's only digit, as in the SEDOL BSTJWN0.
    is_valid = any(kind.is_valid(value) for kind in (gb_sedol, cusip, stdnum_isin))
    return value if is_valid and re.fullmatch("...*[A-Z].*0", value) else None


def sedol(value: str | None) -> str | None:
    found = code(value)
    return found.zfill(7) if found else None


@_cached
def cusip_readings(value: str | None) -> tuple[str, ...]:
    """Returns the nine-character CUSIPs that the value may mean, most likely first.

    A shorter value may have lost its leading zeros or its check digit.
    """
    found = code(value)
    if not found or len(found) >= 9:
        return (found,) if found else ()
    padded, stem = found.zfill(9), found.zfill(8)
    completed = stem + cusip.calc_check_digit(stem)
    if not cusip.is_valid(padded):
        return (completed,)
    # Spreadsheets drop zeros only from what looks like a number.
    return (padded, completed) if found.isdigit() or len(found) < 8 else (completed, padded)


def cusip_inside(isin: str | None) -> str | None:
    return isin[2:11] if isin and len(isin) == 12 and isin.startswith(("US", "CA")) else None


@_cached
def ticker_and_market(value: str | None) -> tuple[str | None, str | None]:
    words = unicodedata.normalize("NFKC", value or "").upper().split()
    market = None
    if len(words) > 1 and words[-1] == "EQUITY":
        words.pop()
    if len(words) > 1 and words[-1] in _MARKETS:
        market = _MARKETS[words.pop()]
    return re.sub(r"[./\-]", "", "".join(words)) or None, market


def are_alike(one: str | None, other: str | None) -> bool:
    starts = {fold(name or "")[:_LETTERS_OF_A_NAME] for name in (one, other)}
    return len(starts) == 1 and starts != {""}


def are_unrelated(one: str | None, other: str | None) -> bool:
    """True for "Roche" and "Roper", but not for "IBM" and "Intl Business Machines"."""
    ours, theirs = _words(one), _words(other)
    return bool(ours and theirs) and not (_starts_in(ours, theirs) or _starts_in(theirs, ours))


def _words(name: str | None) -> list[str]:
    """A name in a non-Latin script gives no words, and so is not compared."""
    plain = unicodedata.normalize("NFKD", name or "").encode("ascii", "ignore").decode().lower()
    return [word for word in re.findall(r"[a-z0-9]+", plain) if word not in _FILLERS]


def _starts_in(words: list[str], others: list[str]) -> bool:
    """True if the first word's stem begins one of `others`, or their acronym."""
    stem, initials = words[0][:_LETTERS_OF_A_WORD], "".join(word[0] for word in others)
    return any(word.startswith(stem) for word in (*others, initials))
