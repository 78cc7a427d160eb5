"""Picks out a table's unusual lines, such as titles and totals, to be examined one by one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache, reduce
from operator import and_, or_

import polars as pl

from positions_pipeline.model.spelling import is_cash, tidy
from positions_pipeline.settings.kinds import IDENTIFIERS, NAMING, NUMBER_COLUMNS
from positions_pipeline.sources.formats.grid import cell_text
from positions_pipeline.sources.reading.cells import Cells, Columns
from positions_pipeline.sources.reading.numbers import is_absent, looks_like_number
from positions_pipeline.sources.reading.vocabulary import BALANCE, MEMO, MENTIONS_TOTAL, TOTAL

_CODE = re.compile(
    r"(?=.*\w)[A-Z0-9./^*&=_@#'+-]+(?: [A-Z0-9./]+){0,3}"
    r"(?: (?:Equity|Index|Comdty|Curncy|Corp|Govt))?"
    r"|[!-~]*\d[!-~]*"  # one word with a digit in it
    r"|[A-Z]{2}[A-Za-z.]+|[a-z]+[./-][a-z]{1,2}"  # RDSa, brk.b
)
_DATE = re.compile(r"\d\d?([-/.])(\d\d?|[A-Za-z]{3})\1\d\d(\d\d)?|\d{4}([-/])\d\d\4\d\d")
_MOST_THIN_ROWS = 5_000


class Role(Enum):
    RECORD = auto()
    NOTE = auto()
    """A title, a heading, a remark or a page number."""
    HEADER = auto()
    TOTAL = auto()
    COUNT = auto()
    BROKEN = auto()


@dataclass
class Line:
    index: int
    cells: list[str]
    is_ragged: bool
    named: dict[str, str]
    """The line's non-empty cells, keyed by pipeline column name."""
    amounts: dict[str, float]
    has_code: bool
    """True if one of the line's identifier cells looks like an identifier, not like words."""
    gaps: int
    """How many of the table's usual fields (identifier, name, quantity) this line lacks."""
    role: Role = Role.RECORD
    states_count: bool = False

    @cached_property
    def filled(self) -> list[str]:
        numbers = (self.named[name] for name in self.named.keys() & NUMBER_COLUMNS)
        absent = set(filter(is_absent, numbers))  # such as NIL
        return [cell for cell in self.cells if tidy(cell) and cell not in absent]

    @cached_property
    def text(self) -> str:
        return " ".join(" ".join(self.filled).split())

    @cached_property
    def words(self) -> list[str]:
        """The line's text cells, other than its date, portfolio, benchmark and currency."""
        others = [self.named.get(n) for n in ("as_of", "portfolio_id", "benchmark_id", "currency")]
        texts = (cell for cell in self.filled if not looks_like_number(cell))
        return [cell for cell in texts if cell not in others or MENTIONS_TOTAL.fullmatch(cell)]

    @property
    def is_security(self) -> bool:
        """True if the line is named and has a price, or a code and a quantity, so is no total."""
        is_counted = self.has_code and "quantity" in self.amounts and not self.gaps
        return bool(self.named.keys() & NAMING) and ("price" in self.amounts or is_counted)

    @property
    def is_bare(self) -> bool:
        """True if the line may be no holding. A label in capitals can look like an identifier."""
        is_named = bool(self.named.keys() & NAMING)
        has_one_trait = self.has_code or (is_named and "quantity" in self.amounts)
        return self.is_ragged or not is_named or self.gaps > has_one_trait

    @property
    def is_described(self) -> bool:
        """True if the line has a name and a class, sector or exposure, so it is no footnote."""
        details = {self.named.get(name) for name in ("asset_class", "sector", "exposure")}
        names = {self.named.get(name) for name in NAMING}
        return bool(names - {None}) and bool(details - names - {None})

    @property
    def is_lone_name(self) -> bool:
        """True if the line holds a single label, apart from any date, portfolio or benchmark."""
        around = {self.named.get(n) for n in ("as_of", "portfolio_id", "benchmark_id")}
        return bool(self.words) and len(set(self.filled) - around) == 1

    @cached_property
    def is_cash(self) -> bool:
        """True if the line names cash, a receivable or a similar holding with no identifier."""
        return is_cash(*self.words) or any(map(BALANCE.search, self.words))

    @cached_property
    def total_label(self) -> str | None:
        return next(filter(MENTIONS_TOTAL.fullmatch, self.words), None)

    @cached_property
    def says_total(self) -> bool:
        """True if the line is labelled as a total, and is not a security such as "Total SA"."""
        if self.total_label is None or self.is_ragged:
            return self.total_label is not None
        names = [self.named[name] for name in NAMING if self.named.get(name) in self.words]
        is_company = "quantity" in self.amounts and len(names) + ("price" in self.amounts) > 1
        is_label = any(map(TOTAL.fullmatch, names)) or all(map(MENTIONS_TOTAL.fullmatch, names))
        return is_label and not self.has_code and not is_company


class Shapes:
    """Works out which fields a table's rows usually have, and finds the rows that differ."""

    def __init__(self, cells: Cells, texts: Columns, amounts: Columns) -> None:
        self._cells, self._texts, self._amounts = cells, texts, amounts
        self._labels = {n: _labels(n, cells.distinct[n]) for n in NAMING if n in texts}
        self._has_amount = self._any([column.is_not_null() for column in amounts.values()])
        self._has_code = self._any([self._holds_code(n) for n in IDENTIFIERS if n in texts])
        traits, columns = {"code": self._has_code}, {**texts, **amounts}
        traits |= {n: columns[n].is_not_null() for n in ("name", "quantity") if n in columns}
        # A tenth is enough: in a short report, totals and subtotals can outnumber the holdings.
        least = self._has_amount.sum() / 10
        self._usual = {name: has for name, has in traits.items() if has.sum() >= max(least, 1)}
        self.has_codes = "code" in self._usual

    def without_amounts(self) -> pl.Series:
        """If the table has no amounts, these are rows with no code, and repeated headers."""
        return ~self._has_amount if self._amounts else ~self._has_code | self._repeats_header()

    def labelled(self) -> pl.Series:
        """Returns a mask of the rows with no identifier and a label like "Total" or "Net gain"."""
        found = [self._is_named(name, _is_total_or_memo) for name in self._labels]
        return self._any(found) & ~self._has_code

    def dated(self) -> pl.Series:
        """Returns a mask of the rows with an amount and, like a tax lot, a date for a name."""
        is_dated = {name: self._is_named(name, _is_date) for name in self._labels}
        is_otherwise_named = [self._texts[n].is_not_null() & ~is_dated[n] for n in self._labels]
        return self._any([*is_dated.values()]) & ~self._any(is_otherwise_named) & self._has_amount

    def like_totals(self) -> pl.Series:
        """Returns a mask of possible totals: rows with an amount that lack a usual field."""
        is_named = self._any([self._texts[name].is_not_null() for name in self._labels])
        is_thin = ~reduce(and_, self._usual.values(), self._has_code)
        if "price" in self._amounts:
            is_thin &= self._amounts["price"].is_null() | (~self._has_code & self.has_codes)
        if is_thin.sum() > _MOST_THIN_ROWS:
            # This many rows cannot all be totals. Suspect only the rows that have no identifier,
            # quantity, price, asset class, sector or word for cash.
            details = [self._texts[n] for n in ("asset_class", "sector") if n in self._texts]
            details += [self._amounts[n] for n in ("quantity", "price") if n in self._amounts]
            is_thin &= ~reduce(and_, self._usual.values(), is_named) & ~self._has_code
            is_thin &= ~self._any([column.is_not_null() for column in details])
            is_thin &= ~self._any([self._is_named(name, is_cash) for name in self._labels])
        return (is_thin | ~is_named) & self._has_amount

    def last_rows(self) -> pl.Series:
        """The rows that end a run of amounts. A total does, even if it looks like a holding."""
        return self._has_amount & ~self._has_amount.shift(-1, fill_value=False)

    def lines(self, indices: list[int]) -> list[Line]:
        grid, columns = self._cells.grid, self._cells.columns
        traits = [self._has_code, *self._usual.values()]
        beside = [*self._amounts.values(), *traits]
        table = grid.cells.hstack([column.alias(f"_{n}") for n, column in enumerate(beside)])
        width, lines = grid.cells.width, []
        for index, row in zip(indices, table[indices].iter_rows(), strict=True):
            cells = [c.strip() for c in grid.ragged.get(index) or map(cell_text, row[:width])]
            named = {name: cells[n] for name, n in columns.items() if n < len(cells)}
            named = {name: cell for name, cell in named.items() if tidy(cell)}
            figures = zip(self._amounts, row[width:], strict=False)
            amounts = {name: amount for name, amount in figures if amount is not None}
            has_code, *has_usual = row[-len(traits) :]
            gaps = has_usual.count(False)
            lines.append(Line(index, cells, index in grid.ragged, named, amounts, has_code, gaps))
        return lines

    def _holds_code(self, name: str) -> pl.Series:
        column, labels = self._texts[name], self._labels[name]
        return ~column.is_in(labels).fill_null(True) if labels else column.is_not_null()

    def _is_named(self, name: str, fits: Callable[[str], bool]) -> pl.Series:
        labels = list(filter(fits, self._labels[name]))
        return self._texts[name].is_in(labels).fill_null(False) if labels else self._any([])

    def _repeats_header(self) -> pl.Series:
        header, columns = self._cells.grid.header, self._cells.columns
        same = [self._texts[name].eq_missing(tidy(header[columns[name]])) for name in self._labels]
        return self._any(same)

    def _any(self, masks: list[pl.Series]) -> pl.Series:
        return reduce(or_, masks) if masks else pl.repeat(False, len(self._cells.grid), eager=True)


def blank_rows(cells: Cells, among: pl.Series) -> pl.Series:
    """Returns the indices of the blank rows, looking only at the rows marked in `among`."""
    grid, indices = cells.grid, among.arg_true()
    if indices.is_empty():
        return indices
    is_blank = pl.all().cast(pl.String).str.strip_chars(" \t\xa0\x1a").fill_null("") == ""
    blank = indices.filter(grid.cells[indices].select(pl.all_horizontal(is_blank)).to_series())
    return blank.filter(~blank.is_in(list(grid.ragged))) if grid.ragged else blank


def _labels(name: str, values: list[str]) -> list[str]:
    """Returns the values of a name or identifier column that are words rather than identifiers."""
    if name == "name":
        return values
    words = [value for value in values if not _is_code(value)]
    single = {word for word in words if " " not in word and not _is_total_or_memo(word)}
    # If most of them are single words, that is how this file writes its identifiers.
    return list(set(words) - single) if len(single) > max(2, len(values) * 2 / 3) else words


def _is_date(value: str) -> bool:
    return bool(_DATE.fullmatch(value))


# A backfill meets the same names in every file.
@lru_cache(maxsize=1 << 16)
def _is_total_or_memo(value: str) -> bool:
    return bool(MENTIONS_TOTAL.fullmatch(value) or MEMO.fullmatch(value))


@lru_cache(maxsize=1 << 16)
def _is_code(value: str) -> bool:
    """Short words for "total", such as SUM and SOMA, count as identifiers: they are tickers too."""
    is_label = len(value) > 4 and _is_total_or_memo(value)
    return bool(_CODE.fullmatch(value)) and not (_is_date(value) or is_label)
