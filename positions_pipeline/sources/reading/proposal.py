"""Works out a feed block for an unknown file, then proves it by reading the file with it."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import polars as pl
from stdnum import cusip, isin
from stdnum.gb import sedol

from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import AMOUNTS, INSTRUMENT_AMOUNTS
from positions_pipeline.sources.formats.detection import read_grid
from positions_pipeline.sources.formats.grid import Grid, cell_text, quoted
from positions_pipeline.sources.reading import dates, numbers
from positions_pipeline.sources.reading.headers import Headers
from positions_pipeline.sources.reading.rows import Reading, read_part
from positions_pipeline.sources.reading.sides import side_columns
from positions_pipeline.sources.request import refusal

_HEADINGS: dict[str, list[str]] = tomllib.loads(
    files(__package__).joinpath("headings.toml").read_text(encoding="utf-8")
)
_DATE_LABEL = re.compile(
    r"(?:\w+ ){0,2}(?:as[ _]?(?:of|at)(?:_?date)?|per|stand|datum|date)\b", re.I
)
_NOT_THE_DAY = re.compile("inception|launch|auflage|generated|export|print", re.I)
# Anything longer in that column is a legal footer.
_LONGEST_BOOK_ID = 40
# A holder's weights come to about 1 or about 100.
_MOST_AS_FRACTIONS = 10
# Between currencies, values that differ by less than this for a unit of weight are in one of them.
_MOST_SPREAD = 1.1


@dataclass(frozen=True)
class Proposal:
    keys: dict[str, Any]
    columns: dict[str, str]
    doubts: list[str]
    grid: Grid
    reading: Reading


class _Guesser:
    def __init__(self, feed: Feed) -> None:
        self._told, self._headers = feed.columns.keys(), Headers(feed)

    def match(self, cells: Sequence[str]) -> dict[str, int]:
        whole = [fold(cell[:80]) for cell in cells]
        spellings = [*whole, *(re.sub(r"\(.*\)", "", cell) for cell in whole)]
        plain = [(n % len(cells), re.sub(r"[\W_]", "", cell)) for n, cell in enumerate(spellings)]
        found = {ours: n for ours, n in self._headers.match(cells).items() if ours in self._told}
        for ours, patterns in _HEADINGS.items():
            fitting = (
                n
                for p in patterns
                for n, cell in plain
                if n not in found.values() and re.fullmatch(p, cell)
            )
            if (position := next(fitting, None)) is not None:
                found.setdefault(ours, position)
        return found


def propose(part: Part, feed: Feed) -> Proposal:
    """`feed` holds what the user has said already, such as the encoding."""
    grid = read_grid(part, feed, _Guesser(feed))
    draft = _Draft(feed, grid, _Guesser(feed).match(grid.header))
    if not draft.found.keys() & {"market_value", "weight", "price"}:
        headers = ", ".join(map(quoted, grid.header[:30]))
        problem = f"no header looks like a value or a weight: {headers}."
        raise refusal(feed, part.name, f"{problem} Name it: --column market_value=HEADER")
    if grid.records:
        draft.keys["records"] = grid.records
    draft.settle_identity()
    draft.settle_side()
    draft.settle_instrument_columns()
    draft.settle_decimal_mark()
    draft.settle_date()
    draft.settle_return_unit()
    rows = draft.read(part).rows
    if rows.is_empty():
        problem = "it has a header and no holdings. Inspect a file that has some."
        raise refusal(feed, part.name, problem)
    if len(faults := rows["fault"].drop_nulls()):
        raise DeliveryError(f"{feed.name}: {faults[0]}")
    draft.settle_currency(rows)
    draft.settle_from_rows(rows)
    return Proposal(draft.keys, draft.columns, draft.doubts, grid, draft.read(part))


@dataclass
class _Draft:
    feed: Feed
    grid: Grid
    found: dict[str, int]
    keys: dict[str, Any] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

    @property
    def columns(self) -> dict[str, str]:
        return {ours: " ".join(self.grid.header[n].split()) for ours, n in self.found.items()}

    def read(self, part: Part) -> Reading:
        mapped = {ours: [header] for ours, header in self.columns.items()}
        given = {**dict(self.feed), **self.keys, "columns": mapped}
        return read_part(part, Feed.model_validate(given))

    def settle_identity(self) -> None:
        feed, grid = self.feed, self.grid
        if (position := self.found.pop("identifier", None)) is not None:
            self.found.setdefault(_kind_of_identifier(_values(grid, position)), position)
        if (position := self.found.pop("holder", None)) is None:
            return
        holders = [holder for holder in _values(grid, position) if len(holder) < _LONGEST_BOOK_ID]
        if 1 < len(holders) <= len(grid) / 2:
            self.found[feed.holder_column] = position
        elif len(holders) == 1:
            mapping = f'{feed.holder_column} = "{grid.header[position].strip()}"'
            self.doubts.append(
                f"The file calls its {feed.holder} {holders[0]!r}. "
                f"If you do too, add {mapping}: a wrong file is then refused."
            )

    def settle_side(self) -> None:
        sides = side_columns(self.grid, set(self.found.values()))
        if sides and "long_short" not in self.found:
            self.found["long_short"] = sides[0]
            self.doubts.append("Check that `long_short` is the side of the position.")

    def settle_instrument_columns(self) -> None:
        """Headers such as "Exposure" are also used for words, so the cells must fit as well."""
        for name in (
            self.found.keys() & {"currency", *INSTRUMENT_AMOUNTS} - self.feed.columns.keys()
        ):
            values = [value for value in _values(self.grid, self.found[name]) if tidy(value)]
            values = [value for value in values if value != self.grid.header[self.found[name]]]
            fits = _is_currency if name == "currency" else _is_amount
            if not values or not all(map(fits, values)):
                del self.found[name]
        if "exposure" in self.found:
            self.doubts.append("Check that `exposure` is a future's notional value.")
        if "accrued" in self.found:
            self.doubts.append("If the values include `accrued`, set `accrued_in_value = true`.")

    def settle_decimal_mark(self) -> None:
        amounts = [self.grid.column(n) for name, n in self.found.items() if name in AMOUNTS]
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
        # Settled now even if this date is plain, since the same vendor's 03/04 would not be.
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
        """Some vendors name each security's currency, and give its price in the fund's."""
        if "currency" not in self.found:
            return
        quantity, price, value, weight = map(
            pl.col, ("quantity", "price", "market_value", "weight")
        )
        ratios = {"price": value / (quantity * price), "weight": value / weight}
        typical = (
            rows.filter(weight > 0)
            .group_by("currency")
            .agg(**{n: r.median() for n, r in ratios.items()})
        )
        typical = typical.drop_nulls()
        spreads = typical.select(pl.col(*ratios).max() / pl.col(*ratios).min()).row(0)
        is_all_one = len(typical) > 1 and all(0 < s < _MOST_SPREAD for s in spreads)
        if (
            is_all_one
            and "currency" not in self.feed.columns
            and self.columns["currency"].casefold() != "currency"
        ):
            del self.found["currency"]
        else:
            self.doubts.append("Check that `currency` is that of `price`, and see `values_in`.")

    def settle_from_rows(self, rows: pl.DataFrame) -> None:
        if unvalued := int((rows["market_value"].is_null() & rows["weight"].is_null()).sum()):
            said = f"{unvalued} rows have no value or weight, and would not count as holdings."
            self.doubts.append(said)
        others = [cell for n, cell in enumerate(self.grid.header) if n not in self.found.values()]
        if unused := [" ".join(cell.split()) for cell in others if cell.strip()]:
            self.doubts.append(f"Not used: {' | '.join(unused)}")
        holders_and_days = rows.n_unique([self.feed.holder_column, "as_of"])
        if float(rows["weight"].sum()) / holders_and_days > _MOST_AS_FRACTIONS:
            self.keys["weight_unit"] = "percent"


def _values(grid: Grid, position: int) -> list[str]:
    distinct = grid.column(position).unique(maintain_order=True)
    return [text for value in distinct if (text := cell_text(value).strip())]


def _is_currency(value: str) -> bool:
    return len(value) == 3 and value.isalpha()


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
