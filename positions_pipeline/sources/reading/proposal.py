"""Proposes a feed's settings for an unfamiliar file, and tests them by reading the file."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.resources import files
from itertools import product
from typing import Any

import polars as pl
from stdnum import cusip, isin
from stdnum.gb import sedol

from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import (
    INSTRUMENT_AMOUNTS,
    NUMBER_COLUMNS,
    Kind,
    TransactionType,
)
from positions_pipeline.sources.formats.detection import read_grid, section_names
from positions_pipeline.sources.formats.grid import Grid, cell_text, quoted
from positions_pipeline.sources.reading import dates, numbers
from positions_pipeline.sources.reading.currencies import code_of, is_only_a_label
from positions_pipeline.sources.reading.headers import Headers, has_holdings
from positions_pipeline.sources.reading.rows import Reading, read_part
from positions_pipeline.sources.reading.sides import side_columns
from positions_pipeline.sources.request import refusal

_WORDS: dict[str, dict[str, list[str]]] = tomllib.loads(
    files(__package__).joinpath("headings.toml").read_text(encoding="utf-8")
)
GAP = "?"
"""The placeholder for a setting that the user must fill in before the feed can be used."""
_DATE_LABEL = re.compile(
    r"(?:\w+ ){0,2}(?:as[ _]?(?:of|at)(?:_?date)?|per|period|stand|datum|date)\b", re.I
)
_NOT_THE_DAY = re.compile("inception|launch|auflage|generated|export|print", re.I)
# Longer text in the portfolio or benchmark column is a legal footer, not an id.
_LONGEST_ENTITY_ID = 40
# A portfolio's or benchmark's weights sum to about 1 as fractions, or about 100 as percents.
_MOST_AS_FRACTIONS = 10


@dataclass
class Proposal:
    feed: Feed
    grid: Grid
    found: dict[str, int]
    """Maps each pipeline column name to its position in the file's header."""
    keys: dict[str, Any] = field(default_factory=dict)
    unread: dict[str, str | list[str]] = field(default_factory=dict)
    """The columns not read from the file: "?" if the user must name the header, [] if ignored."""
    doubts: list[str] = field(default_factory=list)
    reading: Reading | None = None
    """The file as read with the proposed settings, or None if required columns were not found."""

    @property
    def columns(self) -> dict[str, Any]:
        mapped = {ours: " ".join(self.grid.header[n].split()) for ours, n in self.found.items()}
        return mapped | self.unread


def propose(part: Part, feed: Feed) -> Proposal:
    """Proposes the settings for reading this file.

    `feed` holds the settings that the user has already given, such as the encoding.
    """
    keys: dict[str, Any] = {"section": feed.section} if feed.section else {}
    grid = read_grid(part, feed, _Guesser(feed))
    if feed.kind == Kind.TRANSACTIONS and feed.section and not grid.has_margins:
        keys["signed"] = True  # activity statements and Flex files have signed amounts
        grid = read_grid(part, feed.model_copy(update=keys), _Guesser(feed))
    draft = _Draft(feed, grid, _Guesser(feed).match(grid.header), keys)
    if grid.records:
        draft.keys["records"] = grid.records
    draft.settle_identity()
    draft.settle_contents()
    draft.settle_decimal_mark()
    draft.settle_date()
    if has_holdings(feed):
        draft.settle_side()
        draft.settle_return_unit()
    if draft.mark_gaps():
        return draft
    rows = draft.read(part).rows
    if rows.is_empty():
        raise refusal(feed, part.name, "it has a header and no rows. Inspect a file that has some.")
    if len(faults := rows["fault"].drop_nulls()):
        raise DeliveryError(f"{feed.name}: {faults[0]}")
    if has_holdings(feed):
        draft.settle_currency(rows)
        draft.settle_from_rows(rows)
    else:
        draft.settle_types(rows)
    draft.reading = draft.read(part)
    return draft


def propose_each_section(part: Part, feeds: Sequence[Feed]) -> list[Proposal]:
    """Returns a proposal for each section of a broker's statement that suits one of `feeds`.

    A section suits a feed if it has rows and a usual name for that kind of data, such as "Trades".
    """
    names = [feeds[0].section] if feeds[0].section else section_names(part, feeds[0])
    proposals = []
    for feed, name in product(feeds, names):
        (usual,) = _WORDS["sections"]["holdings" if has_holdings(feed) else "transactions"]
        own = feed.model_copy(update={"section": name})
        if re.fullmatch(usual, _plain(name)) and len(read_grid(part, own, _Guesser(own))):
            proposals.append(propose(part, own))
    return proposals


class _Guesser:
    def __init__(self, feed: Feed) -> None:
        self._told, self._headers = feed.columns.keys(), Headers(feed)
        every, own = _WORDS["every"], _WORDS["holdings" if has_holdings(feed) else "transactions"]
        self._patterns = {n: [*every.get(n, []), *own.get(n, [])] for n in every | own}

    def match(self, cells: Sequence[str]) -> dict[str, int]:
        found = {ours: n for ours, n in self._headers.match(cells).items() if ours in self._told}
        for ours, patterns in self._patterns.items():
            free = (n for n in _fitting(cells, patterns) if n not in found.values())
            if (position := next(free, None)) is not None:
                found.setdefault(ours, position)
        return found


class _Draft(Proposal):
    def read(self, part: Part) -> Reading:
        columns = {ours: header for ours, header in self.columns.items() if header != GAP}
        return read_part(
            part,
            Feed.model_validate({**dict(self.feed), **self.keys, "types": {}, "columns": columns}),
        )

    def mark_gaps(self) -> bool:
        """Marks each required column that was not found with "?". Returns True if there are any."""
        needs = Headers(self.feed).needs(self.found)
        gaps = ["name" if "name" in c else c[0] for c in needs if self.found.keys().isdisjoint(c)]
        for name in gaps:
            self.unread[name] = GAP
            self.doubts.append(f"No header looks like {name}. Name it: --column {name}=HEADER")
        return bool(gaps)

    def settle_identity(self) -> None:
        feed, grid = self.feed, self.grid
        position = self.found.pop("identifier", None)
        # Beside a ticker, a broker's "Code" marks a trade as opening or closing.
        is_spare = (
            position is not None
            and _plain(grid.header[position]) == "code"
            and "ticker" in self.found
        )
        if position is not None and not is_spare:
            self.found.setdefault(_kind_of_identifier(_values(grid, position)), position)
        if self.found.pop("entity", None) is None or feed.entity_column in self.found:
            return
        names = {
            n: [name for name in _values(grid, n) if len(name) < _LONGEST_ENTITY_ID]
            for n in _fitting(grid.header, _WORDS["every"]["entity"])
        }
        (position, entities), *others = names.items()
        if any(len(other) != len(entities) for _, other in others):
            choices = " or ".join(f"{quoted(grid.header[n])} ({len(names[n])})" for n in names)
            self.unread[feed.entity_column] = GAP
            self.doubts.append(f"Which column is the {feed.entity}: {choices}?")
        elif 1 < len(entities) <= len(grid) / (2 if has_holdings(feed) else 1):
            self.found[feed.entity_column] = position
        elif len(entities) == 1:
            mapping = f'{feed.entity_column} = "{grid.header[position].strip()}"'
            self.doubts.append(
                f"The file calls its {feed.entity} {entities[0]!r}. "
                f"If you do too, add {mapping}: a wrong file is then refused."
            )

    def settle_side(self) -> None:
        sides = side_columns(self.grid, set(self.found.values()))
        if sides and "long_short" not in self.found:
            self.found["long_short"] = sides[0]
            self.doubts.append("Check that `long_short` is the side of the position.")

    def settle_contents(self) -> None:
        """Discards a guessed column if its values do not fit, such as words under "Exposure".

        Also asks the user to check any `exposure` or `accrued` column that remains.
        """
        guessed = self.found.keys() - self.feed.columns.keys()
        for name in guessed & {"currency", "weight", "return", *INSTRUMENT_AMOUNTS}:
            values = [value for value in _values(self.grid, self.found[name]) if tidy(value)]
            values = [value for value in values if value != self.grid.header[self.found[name]]]
            if name == "currency":
                fits = sum(bool(code_of(value)) for value in values) > len(values) / 2
            elif name in INSTRUMENT_AMOUNTS:
                fits = bool(values) and all(map(_is_amount, values))
            else:
                fits = any(re.search("[1-9]", value) for value in values)
            if not fits:
                del self.found[name]
        if "exposure" in self.found:
            self.doubts.append("Check that `exposure` is a future's notional value.")
        if "accrued" in self.found:
            self.doubts.append("If the values include `accrued`, set `accrued_in_value = true`.")

    def settle_decimal_mark(self) -> None:
        amounts = [self.grid.column(n) for name, n in self.found.items() if name in NUMBER_COLUMNS]
        proven = {marks[0] for column in amounts if (marks := numbers.decimal_marks(column))}
        if len(proven) == 1:
            self.keys["decimal"] = proven.pop()
        elif any(numbers.first_ambiguous(column) is not None for column in amounts):
            self.keys["decimal"] = "."
            self.doubts.append("The numbers can be read two ways: check `decimal`.")

    def settle_date(self) -> None:
        written: list[str | None] = []
        if "as_of" in self.found:
            written = [v for v in _values(self.grid, self.found["as_of"]) if dates.is_date(v)]
        elif label := _date_label(self.grid.titles):
            self.keys["as_of_label"] = label
            written = [dates.after_label(self.grid.titles, [label])]
        # Set `day_first` even if this date is unambiguous, since the vendor's 03/04 would not be.
        numeric = [cell for cell in written if cell and re.match(r"\d\d?[-/.]\d\d?[-/.]", cell)]
        if not numeric:
            return
        orders = [first for first in (True, False) if all(dates.parse_all(numeric, first))]
        is_continental = self.keys.get("decimal") == "," or "." in numeric[0]
        self.keys["day_first"] = orders[0] if len(orders) == 1 else is_continental
        if len(orders) != 1:
            self.doubts.append(f"{numeric[0]!r} does not show the order: check `day_first`.")

    def settle_return_unit(self) -> None:
        if header := self.columns.get("return"):
            if re.search("%|pct|percent", header, re.I):
                self.keys["return_unit"] = "percent"
            self.doubts.append("Check `return_unit`, and `timing` if these are opening weights.")

    def settle_currency(self, rows: pl.DataFrame) -> None:
        """Ignores the guessed currency column if the prices are not in that currency.

        Some vendors list each security's own currency, but give its price in the fund's currency.
        """
        if "currency" not in self.found:
            return
        typed = {column.name: column for column in rows if column.count()}
        is_guess = (
            "currency" not in self.feed.columns and fold(self.columns["currency"]) != "currency"
        )
        if is_guess and is_only_a_label(rows["currency"], typed, ~rows["excluded"]):
            del self.found["currency"]
            self.unread["currency"] = []
        else:
            self.doubts.append("Check that `currency` is that of `price`, and see `values_in`.")

    def settle_types(self, rows: pl.DataFrame) -> None:
        words = rows["type"].unique(maintain_order=True).to_list()
        types = {word: _type_of(word) for word in words}
        if theirs := {word: ours for word, ours in types.items() if word != ours}:
            self.keys["types"] = theirs
            self.doubts.append(f"Check `types`. Each is one of {', '.join(TransactionType)}.")
        kind = pl.col("type").cast(pl.String).replace(types)
        pays, sells = kind.is_in(["buy", "fee", "withdrawal"]), kind == "sell"
        outflows = pl.concat([rows.filter(pays)["amount"], rows.filter(sells)["quantity"]])
        if (outflows < 0).sum() > (outflows > 0).sum():
            self.keys["signed"] = True
        self.doubts.append("Check `signed`, and that `amount` is the cash that moved after costs.")

    def settle_from_rows(self, rows: pl.DataFrame) -> None:
        if unvalued := int((rows["market_value"].is_null() & rows["weight"].is_null()).sum()):
            said = f"{unvalued} rows have no value or weight. If they are no holdings, `drop` them."
            self.doubts.append(said)
        entities_and_days = rows.n_unique([self.feed.entity_column, "as_of"])
        if float(rows["weight"].sum()) / entities_and_days > _MOST_AS_FRACTIONS:
            self.keys["weight_unit"] = "percent"


def _values(grid: Grid, position: int) -> list[str]:
    distinct = grid.column(position).unique(maintain_order=True)
    return [text for value in distinct if (text := cell_text(value).strip())]


@lru_cache(maxsize=1 << 12)
def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", fold(header[:80]).replace("%", "percent"))


def _fitting(cells: Sequence[str], patterns: Sequence[str]) -> Iterator[int]:
    """Yields the positions of the header cells that match the patterns, best match first."""
    spellings = [*cells, *(re.sub(r"\([^%]*\)", "", cell[:80]) for cell in cells)]
    for pattern, (n, spelling) in product(patterns, enumerate(map(_plain, spellings))):
        if re.fullmatch(pattern, spelling):
            yield n % len(cells)


def _type_of(word: str) -> str:
    fitting = (ours for ours, (words,) in _WORDS["types"].items() if re.search(words, _plain(word)))
    return next(fitting, GAP)


def _is_amount(value: str) -> bool:
    return numbers.looks_like_number(value) and "%" not in value


def _kind_of_identifier(values: list[str]) -> str:
    tests = {
        "isin": isin.is_valid,
        "sedol": sedol.is_valid,
        "cusip": lambda v: cusip.is_valid(v.zfill(9)) or bool(re.fullmatch(r"\w\d\d\w{3}\d\d", v)),
    }
    fitting = (kind for kind, test in tests.items() if sum(map(test, values)) > len(values) / 2)
    return next(fitting, "security_id")


def _date_label(titles: list[list[str]]) -> str | None:
    for cells in titles:
        line = " ".join(cells)
        for found in () if _NOT_THE_DAY.search(line) else _DATE_LABEL.finditer(line):
            if dates.after_label([cells], [found[0]]):
                return found[0]
    return None
