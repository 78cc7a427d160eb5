"""Matches a file's headers to the pipeline's column names."""

import re
from collections.abc import Collection, Sequence

from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import (
    CLASSIFICATION_PREFIX,
    DETAILS,
    IDENTIFIERS,
    INSTRUMENT_AMOUNTS,
    NAMING,
    Kind,
)
from positions_pipeline.sources.formats.file import File
from positions_pipeline.sources.formats.grid import quoted

_HEADERS_SHOWN = 30
_LONGEST_HEADER = 200
# Headers that are recognised without a mapping, in addition to the pipeline's own column names.
_USUAL_HEADERS = {
    Kind.FX: {"as_of": ["date"], "unit": ["units", "nominal", "einheit", "einheiten", "unité"]},
    Kind.PRICES: {"as_of": ["date"]},
    Kind.OFFICIAL: {"as_of": ["date"]},
    Kind.SECURITIES: {
        "from": ["valid from", "effective from", "from date", "start date"],
        "to": ["valid to", "valid until", "effective to", "to date", "end date"],
    },
}


def has_holdings(feed: Feed) -> bool:
    return feed.kind in (Kind.POSITIONS, Kind.CONSTITUENTS)


def are_levels(feed: Feed, columns: Collection[str]) -> bool:
    """True if these columns give a benchmark's own levels or returns, and not its members."""
    of_members = {*IDENTIFIERS, "name", "quantity", "market_value", "weight"}
    has_figure = "level" in columns or "return" in columns
    return feed.kind == Kind.CONSTITUENTS and has_figure and of_members.isdisjoint(columns)


def is_incidental(feed: Feed, column: str) -> bool:
    """A header such as "Exposure" may stand above labels, unless the feed's settings name it."""
    return column in ("unit", *INSTRUMENT_AMOUNTS) and column not in feed.columns


def currency_headers(cells: Sequence[str]) -> dict[int, str]:
    """Returns the header cells that look like currency codes, such as "USD", keyed by position."""
    codes = {n: cell.strip() for n, cell in enumerate(cells)}
    return {n: code.upper() for n, code in codes.items() if re.fullmatch("[A-Z]{3}|[a-z]{3}", code)}


class Headers:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._wanted = {n: self._names(n) for n in feed.declared.columns if n not in DETAILS}
        self._any = {name for names in self._wanted.values() for name in names}

    def match(self, cells: Sequence[str]) -> dict[str, int]:
        """Returns the position of each of our columns in this row, by its first listed header."""
        folded = [fold(cell) if len(cell) < _LONGEST_HEADER else "" for cell in cells]
        found = {} if self._any.isdisjoint(folded) else self._positions(folded)
        if are_levels(self._feed, found):
            found = found if "date" not in folded else {"as_of": folded.index("date"), **found}
        elif self._feed.kind == Kind.CONSTITUENTS:
            found.pop("level", None)  # beside members, "Level" is their fair value level
        is_wide = self._feed.kind == Kind.FX and not found.keys() & {"currency", "rate"}
        if is_wide and (currencies := currency_headers(cells).keys() - {found.get("as_of")}):
            found |= dict.fromkeys(["currency", "rate"], min(currencies))
        return found

    def details(self, cells: Sequence[str]) -> dict[str, int]:
        """Returns the position of each column that only describes a record, such as `maturity`."""
        feed, folded = self._feed, [fold(cell) for cell in cells]
        found: dict[str, int] = {}
        taken = set(self.match(cells).values())
        columns = {name: name for name in DETAILS if name in feed.declared.columns}
        columns |= {CLASSIFICATION_PREFIX + name: name for name in feed.own_classifications}
        for ours, name in columns.items():
            header = next((header for header in self._names(name) if header in folded), None)
            if header is not None:
                is_plain = folded.count(header) == 1 and folded.index(header) not in taken
                found |= {ours: folded.index(header)} if is_plain or feed.relies_on(ours) else {}
        return found

    def require(self, cells: Sequence[str], file: File) -> dict[str, int]:
        found = self.match(cells)
        if problem := self._problem(cells, found | self.details(cells)):
            shown = ", ".join(map(quoted, cells[:_HEADERS_SHOWN]))
            advice = f"Correct [{self._feed.kind}.columns], or ask for the right file."
            raise file.refuse(f"{problem}. The headers found are {shown}. {advice}")
        return found

    def _names(self, ours: str) -> list[str]:
        feed = self._feed
        usual = _USUAL_HEADERS.get(feed.kind, {}).get(ours, [])
        names = feed.columns.get(ours, [*feed.preset_columns.get(ours, []), ours, *usual])
        return [fold(name) for name in names]

    def _positions(self, folded: list[str]) -> dict[str, int]:
        present = {ours: [n for n in names if n in folded] for ours, names in self._wanted.items()}
        found = {ours: folded.index(names[0]) for ours, names in present.items() if names}
        mapped = {found[ours] for ours in self._feed.columns if ours in found}
        for ours in found.keys() - self._feed.columns.keys():
            is_taken = found[ours] in mapped and ours not in (*NAMING, "sector", "asset_class")
            if is_taken or (ours == "currency" and folded.count(folded[found[ours]]) > 1):
                del found[ours]
        return found

    def _problem(self, cells: Sequence[str], found: dict[str, int]) -> str | None:
        feed, folded = self._feed, [fold(cell) for cell in cells]
        if not found:
            names = [repr(names[0]) for names in feed.columns.values() if names]
            return "no row holds the wanted columns" + (f" ({', '.join(names)})" if names else "")
        for ours, names in ({n: [n] for n in feed.own_classifications} | feed.columns).items():
            if names and found.keys().isdisjoint([ours, CLASSIFICATION_PREFIX + ours]):
                return f"the column {ours} ({' or '.join(map(repr, names))}) is missing"
        for key in [*feed.keep, *feed.drop]:
            if (key not in found or key in DETAILS) and folded.count(fold(key)) != 1:
                state = "there twice" if fold(key) in folded else "missing"
                return f"the column {key!r}, which `keep` or `drop` names, is {state}"
        for ours, position in found.items():
            if folded.count(folded[position]) > 1:
                return f"two columns are headed {quoted(cells[position])} ({ours})"
        for choices in self.needs(found):
            if not found.keys() & set(choices):
                return f"the column {' or '.join(choices)} is missing"
        return None

    def needs(self, found: dict[str, int]) -> Sequence[Sequence[str]]:
        """Returns groups of column names. The file must have at least one column of each group."""
        feed = self._feed
        date = [] if feed.is_dated or feed.as_of_label else [("as_of",)]
        values = [] if {"quantity", "price"} <= found.keys() else [("market_value", "weight")]
        actions = ("split", "dividend", "cash", "receives", "ends")
        by_kind: dict[Kind, list[Sequence[str]]] = {
            Kind.TRANSACTIONS: [("type",), ("quantity", "amount")],
            Kind.SECURITIES: [NAMING],
            Kind.CORPORATE_ACTIONS: [NAMING, ("ex_date",), actions],
            Kind.FX: [*date, ("currency",), ("rate",)],
            Kind.OVERRIDES: [NAMING, *date, ("price",), ("reason",)],
            Kind.HISTORY: [("id",), ("as_of",), ("return",)],
            Kind.PRICES: [NAMING, *date, ("price",)],
            Kind.OFFICIAL: [*date, ("return", "level")],
        }
        of_holdings = [("as_of",)] if are_levels(feed, found) else [NAMING, *values]
        return by_kind.get(feed.kind, of_holdings)
