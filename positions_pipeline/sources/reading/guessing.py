"""Guesses what headers and transaction types mean, for `positions inspect`. A run never guesses."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from importlib.resources import files
from itertools import product

from stdnum import cusip, isin
from stdnum.gb import sedol

from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import DETAILS, INSTRUMENT_AMOUNTS
from positions_pipeline.sources.reading import details, numbers
from positions_pipeline.sources.reading.currencies import code_of
from positions_pipeline.sources.reading.headers import Headers, has_holdings

WORDS = tomllib.loads((files(__package__) / "headings.toml").read_text(encoding="utf-8"))
GAP = "?"
"""The placeholder for a setting that the user must fill in before the feed can be used."""


class Guesser:
    def __init__(self, feed: Feed) -> None:
        self._told, self._headers = feed.columns | feed.preset_columns, Headers(feed)
        self.group = "holdings" if has_holdings(feed) else str(feed.kind)
        every, own = WORDS["every"], WORDS[self.group]
        known = (*feed.declared.columns, "identifier", *(["entity"] if feed.has_entities else []))
        self.patterns = {n: every.get(n, []) + own.get(n, []) for n in every | own if n in known}

    def match(
        self, cells: Sequence[str], suits: Callable[[str, int], bool] = lambda ours, position: True
    ) -> dict[str, int]:
        told = self._headers.match(cells) | self._headers.details(cells)
        found = {ours: position for ours, position in told.items() if ours in self._told}
        for ours, patterns in self.patterns.items():
            for n in fitting(cells, patterns):
                if ours not in found and n not in found.values() and suits(ours, n):
                    found[ours] = n
        return found


@lru_cache(maxsize=1 << 12)
def plain(header: str) -> str:
    return re.sub(r"[\W_]", "", fold(header[:80]).replace("%", "percent"))


def fitting(cells: Sequence[str], patterns: Sequence[str]) -> Iterator[int]:
    """Yields the positions of the header cells that match the patterns, best match first."""
    spellings = [*cells, *(re.sub(r"\([^%]*\)", "", cell[:80]) for cell in cells)]
    for pattern, (n, spelling) in product(patterns, enumerate(map(plain, spellings))):
        if re.fullmatch(pattern, spelling):
            yield n % len(cells)


def could_be(ours: str, values: list[str]) -> bool:
    """False if a column's values belie its header, as words under "Exposure" do."""
    if ours == "currency":
        return _are_mostly(code_of, values)
    if ours in INSTRUMENT_AMOUNTS:
        return bool(values) and all(numbers.looks_like_number(v) and "%" not in v for v in values)
    if ours in DETAILS:
        return all(details.is_readable(ours, value) for value in values)
    return ours not in ("weight", "return") or any(re.search("[1-9]", value) for value in values)


def kind_of_identifier(header: str, values: list[str]) -> str:
    tests: dict[str, Callable[[str], object]] = {
        "isin": isin.is_valid,
        "sedol": sedol.is_valid,
        "cusip": lambda v: cusip.is_valid(v.zfill(9)) or re.fullmatch(r"\w\d\d\w{3}\d\d", v),
    }
    if re.search("symbol|ticker", plain(header)):
        are_codes = (k for k, test in tests.items() if all(len(v) > 6 and test(v) for v in values))
        return next(are_codes, "ticker")
    return next((kind for kind, test in tests.items() if _are_mostly(test, values)), "security_id")


def are_types(values: list[str]) -> bool:
    return _are_mostly(lambda value: type_of(value) != GAP, values)


def type_of(text: str) -> str:
    fits = (ours for ours, (words,) in WORDS["types"].items() if re.search(words, plain(text)))
    return next(fits, GAP)


def proposed_types(rows: Iterable[Sequence[str]]) -> dict[str, str]:
    """Returns the feed's `types`. Each row is a type's text, then what describes its security."""
    types = {key: type_of(key) for key in (_key_of_type(*row) for row in rows)}
    stems = {key[:-1]: ours for key, ours in types.items() if key.endswith("*")}

    def is_covered(key: str) -> bool:
        return any(stems.get(key[:end]) == types[key] for end in range(len(key.rstrip("*"))))

    return {key: ours for key, ours in types.items() if key != ours and not is_covered(key)}


def _key_of_type(text: str, *descriptions: str) -> str:
    """Returns a pattern such as "YOU BOUGHT*" for a text that goes on to name its security."""
    starts = [re.escape(" ".join(each.split()[:2])) + r"\b" for each in descriptions if tidy(each)]
    stem = re.split(" (?:" + "|".join([r"[($\d]", *starts]) + ")", text)[0]
    return f"{stem}*" if stem != text and (type_of(stem) != GAP or type_of(text) == GAP) else text


def _are_mostly(test: Callable[[str], object], values: list[str]) -> bool:
    return sum(bool(test(value)) for value in values) > len(values) / 2
