"""Picks out the few lines that are not plainly records, so that each can be looked at in turn."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache, reduce
from operator import and_, or_

import polars as pl

from positions_pipeline.model.spelling import is_cash, tidy
from positions_pipeline.settings.kinds import IDENTIFIERS
from positions_pipeline.sources.formats.grid import cell_text
from positions_pipeline.sources.reading.cells import Cells
from positions_pipeline.sources.reading.numbers import looks_like_number
from positions_pipeline.sources.reading.vocabulary import MENTIONS_TOTAL, TOTAL

NAMING = (*IDENTIFIERS, "name")
# Capitals, digits and punctuation; or a Bloomberg ticker; or one word with a digit in it.
_CODE = re.compile(r"(?=.*\w)[A-Z0-9./^*&=_@#'+-]+(?: [A-Z0-9./]+){0,3}(?: Equity)?|[!-~]*\d[!-~]*")
_SHORT_TABLE = 5_000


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
    """The filled cells, by our column."""
    amounts: dict[str, float]
    has_code: bool
    """Whether an identifier column holds what looks like an identifier."""
    gaps: int
    """How many of a code, a name and a quantity it lacks, where most rows have them."""
    role: Role = Role.RECORD
    states_count: bool = False

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if tidy(cell)]

    @cached_property
    def text(self) -> str:
        return " ".join(" ".join(self.filled).split())

    @cached_property
    def words(self) -> list[str]:
        """The cells that say what the line is: not its numbers, date, holder or currency."""
        others = [self.named.get(n) for n in ("as_of", "portfolio_id", "benchmark_id", "currency")]
        return [
            cell
            for cell in self.filled
            if not looks_like_number(cell)
            and (cell not in others or MENTIONS_TOTAL.fullmatch(cell))
        ]

    @property
    def is_bare(self) -> bool:
        """Whether it lacks what holdings have. A label in capitals can pass for a code."""
        return self.is_ragged or self.gaps > self.has_code

    @property
    def weighs_all(self) -> bool:
        return abs(self.amounts.get("weight", 0) - 1) < 1e-3

    @cached_property
    def is_cash(self) -> bool:
        return is_cash(*self.words)

    @cached_property
    def mentions_total(self) -> bool:
        """Whether it has a word for "total", and names nothing else."""
        names = [self.named[name] for name in NAMING if name in self.named]
        others = [name for name in names if name in self.words and not self.is_ragged]
        if self.has_code and not self.is_ragged:
            return False
        return self.has_total_word and (
            all(map(MENTIONS_TOTAL.fullmatch, others)) or any(map(TOTAL.fullmatch, names))
        )

    @property
    def has_total_word(self) -> bool:
        return any(map(MENTIONS_TOTAL.fullmatch, self.words))

    @cached_property
    def says_total(self) -> bool:
        is_described = "price" in self.amounts or len(self.named.keys() & NAMING) > 1
        is_company = "quantity" in self.amounts and is_described and not self.is_ragged
        return self.mentions_total and any(map(TOTAL.fullmatch, self.words)) and not is_company


class Shapes:
    """What most rows of one table look like, and which rows differ."""

    def __init__(
        self, cells: Cells, texts: Mapping[str, pl.Series], amounts: Mapping[str, pl.Series]
    ) -> None:
        self._cells, self._texts, self._amounts = cells, texts, amounts
        self._labels = {
            name: _labels(name, cells.distinct[name]) for name in NAMING if name in texts
        }
        self._has_amount = self._any([column.is_not_null() for column in amounts.values()])
        self._has_code = self._any([self._holds_code(n) for n in IDENTIFIERS if n in texts])
        traits = {"code": self._has_code} | {
            name: columns[name].is_not_null()
            for name, columns in (("name", texts), ("quantity", amounts))
            if name in columns
        }
        # A tenth is enough: in a short report, totals and subtotals can outnumber the holdings.
        least = self._has_amount.sum() / 10
        self._usual = {name: has for name, has in traits.items() if has.sum() >= max(least, 1)}

    def without_amounts(self) -> pl.Series:
        """In a table that has no amounts, the rows without an identifier take their place."""
        return ~self._has_amount if self._amounts else ~self._has_code | self._repeats_header()

    def like_totals(self) -> pl.Series:
        """The rows with an amount that lack something which holdings have, or mention a total."""
        # Without codes, a total can have all that a holding has, so a short table is read whole.
        is_all_alike = "code" not in self._usual and len(self._has_amount) <= _SHORT_TABLE
        is_thin = (
            self._has_amount
            if is_all_alike
            else ~reduce(and_, self._usual.values(), self._has_amount)
        )
        if "price" in self._amounts:
            is_thin &= self._amounts["price"].is_null()
        for name, labels in self._labels.items():
            if mentions := [label for label in labels if _mentions_total(label)]:
                is_thin |= self._texts[name].is_in(mentions).fill_null(False) & ~self._has_code
        return is_thin & self._has_amount

    def lines(self, indices: list[int]) -> list[Line]:
        grid, columns = self._cells.grid, self._cells.columns
        traits = [self._has_code, *self._usual.values()]
        beside = [*self._amounts.values(), *traits]
        table = grid.cells.hstack([column.alias(f"_{n}") for n, column in enumerate(beside)])
        width, lines = grid.cells.width, []
        for index, row in zip(indices, table[indices].iter_rows(), strict=True):
            cells = [c.strip() for c in grid.ragged.get(index) or map(cell_text, row[:width])]
            named = {name: cells[n] for name, n in columns.items() if n < len(cells)}
            amounts = zip(self._amounts, row[width:], strict=False)
            has_code, *has_usual = row[-len(traits) :]
            lines.append(
                Line(
                    index,
                    cells,
                    is_ragged=index in grid.ragged,
                    named={name: cell for name, cell in named.items() if tidy(cell)},
                    amounts={name: amount for name, amount in amounts if amount is not None},
                    has_code=has_code,
                    gaps=has_usual.count(False),
                )
            )
        return lines

    def _holds_code(self, name: str) -> pl.Series:
        column, labels = self._texts[name], self._labels[name]
        return ~column.is_in(labels).fill_null(True) if labels else column.is_not_null()

    def _repeats_header(self) -> pl.Series:
        header, columns = self._cells.grid.header, self._cells.columns
        same = [self._texts[name].eq_missing(tidy(header[columns[name]])) for name in self._labels]
        return self._any(same)

    def _any(self, masks: list[pl.Series]) -> pl.Series:
        return reduce(or_, masks) if masks else pl.repeat(False, len(self._cells.grid), eager=True)


def blank_rows(cells: Cells, among: pl.Series) -> pl.Series:
    """The indices of the rows, of those marked, that hold nothing."""
    grid, indices = cells.grid, among.arg_true()
    if indices.is_empty():
        return indices
    is_blank = pl.all().cast(pl.String).str.strip_chars(" \t\xa0\x1a").fill_null("") == ""
    blank = indices.filter(grid.cells[indices].select(pl.all_horizontal(is_blank)).to_series())
    return blank.filter(~blank.is_in(list(grid.ragged))) if grid.ragged else blank


def _labels(name: str, values: list[str]) -> list[str]:
    """The values of a naming column that are words, and not identifiers."""
    if name == "name":
        return values
    words = [value for value in values if not _is_code(value)]
    single = {word for word in words if " " not in word and not _mentions_total(word)}
    # If most of them are single words, that is how this file writes its identifiers.
    return list(set(words) - single) if len(single) > max(2, len(values) * 2 / 3) else words


# A backfill meets the same names in every file.
@lru_cache(maxsize=1 << 16)
def _mentions_total(value: str) -> bool:
    return bool(MENTIONS_TOTAL.fullmatch(value))


@lru_cache(maxsize=1 << 16)
def _is_code(value: str) -> bool:
    """SUM and SOMA are words for a total, and tickers too."""
    return bool(_CODE.fullmatch(value)) and (len(value) <= 4 or not _mentions_total(value))
