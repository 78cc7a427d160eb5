"""Compares two vendors' names for a security, to judge whether they mean the same company."""

import re
import unicodedata

from positions_pipeline.model.spelling import fold

# Vendors shorten names in their own ways, and seldom to fewer letters than these.
_LETTERS_OF_A_NAME, _LETTERS_OF_A_WORD = 6, 4
_FILLERS = {"the", "and", "of", "de", "la"}


def are_alike(one: str | None, other: str | None) -> bool:
    starts = {fold(name or "")[:_LETTERS_OF_A_NAME] for name in (one, other)}
    return len(starts) == 1 and starts != {""}


def are_unrelated(one: str | None, other: str | None) -> bool:
    """True if two company names clearly differ, as "Roche" and "Roper" do. An abbreviation, such as
    "IBM" for "Intl Business Machines", does not count as different.
    """
    ours, theirs = _words(one), _words(other)
    return bool(ours and theirs) and not (_starts_in(ours, theirs) or _starts_in(theirs, ours))


def _words(name: str | None) -> list[str]:
    """Splits a company name into lower-case ASCII words, leaving out fillers such as "the".

    A name in a non-Latin script gives no words, and so is not compared.
    """
    plain = unicodedata.normalize("NFKD", name or "").encode("ascii", "ignore").decode().lower()
    return [word for word in re.findall(r"[a-z0-9]+", plain) if word not in _FILLERS]


def _starts_in(words: list[str], others: list[str]) -> bool:
    """True if the first word of one company name seems to appear in the other name.

    The word's first four letters must begin a word in `others`, or begin the acronym of `others`.
    """
    stem, initials = words[0][:_LETTERS_OF_A_WORD], "".join(word[0] for word in others)
    return any(word.startswith(stem) for word in (*others, initials))
