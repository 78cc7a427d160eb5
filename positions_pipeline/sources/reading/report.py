"""The working state while a table's lines are given their roles, and each row its account."""

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import Literal

import polars as pl

from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.redaction import redact
from positions_pipeline.settings.kinds import NAMING
from positions_pipeline.settings.sections import EVERY_OTHER
from positions_pipeline.sources.reading.cells import Cells, Columns
from positions_pipeline.sources.reading.lines import Line, Role


@dataclass
class Report:
    cells: Cells
    texts: Columns
    amounts: Columns
    blank: pl.Series
    lots: pl.Series
    """The indices of the tax lots, which are passed over like those of the `blank` rows."""
    lines: list[Line]
    """The unusual lines, to be examined one by one. Every other row is a record or blank."""
    has_codes: bool
    """True if identifiers are usual in this table: at least a tenth of the holdings have one."""
    title_entities: pl.Series | None = None
    """Each row's portfolio or benchmark, if the file names them in titles rather than a column."""
    entity_faults: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.grid, self.feed = self.cells.grid, self.cells.feed
        self.by_index = {line.index: line for line in self.lines}
        self._passed_over = {*self.blank.to_list(), *self.lots.to_list()}
        self.is_plain = pl.repeat(True, len(self.grid), eager=True)
        """A mask of the ordinary records: rows that are not blank, nor picked out as unusual."""
        for others in (self.blank, self.lots, list(self.by_index)):
            self.is_plain.scatter(others, False)
        # `record_near` jumps over these rows. A line that is no record never becomes one again.
        self._skips: dict[tuple[int, int], int] = {}

    def with_role(self, *roles: Role) -> list[Line]:
        return [line for line in self.lines if line.role in roles]

    def record_mask(self) -> pl.Series:
        return self.is_plain.clone().scatter([n.index for n in self.with_role(Role.RECORD)], True)

    def set_aside(self) -> Counter[str]:
        """Counts the lines that are not records, by what they are."""
        titles, last = len(self.grid.titles) if self.grid.has_margins else 0, self.last_record
        found = Counter(blank_rows=len(self.blank), footer_rows=0, total_rows=0, title_rows=titles)
        found.update({"lot_rows": len(self.lots)} if len(self.lots) else {})
        names = {Role.HEADER: "header_rows", Role.TOTAL: "total_rows", Role.BROKEN: "broken_rows"}
        for line in self.with_role(*names, Role.NOTE, Role.COUNT):
            found[names.get(line.role, "footer_rows" if line.index > last else "title_rows")] += 1
        return found

    def record_near(self, index: int, step: int) -> int | None:
        """Returns the index of the nearest record above (`step` -1) or below (1) this row."""
        passed, other = [], index + step
        while self._is_gap(other) and 0 <= other < len(self.grid):
            passed.append((other, step))
            other = self._skips.get((other, step), other + step)
        self._skips.update(dict.fromkeys(passed, other))
        return other if 0 <= other < len(self.grid) else None

    def is_beside_gap(self, index: int, step: int) -> bool:
        """True if the row above (`step` -1) or below (1) is no record, or is not there."""
        return self.record_near(index, step) != index + step

    @property
    def last_record(self) -> int:
        found = self.record_near(len(self.grid), -1)
        return -1 if found is None else found

    @cached_property
    def last_with_amounts(self) -> int:
        if not self.amounts:
            return len(self.grid)
        indices = reduce(or_, (column.is_not_null() for column in self.amounts.values())).arg_true()
        return indices[-1] if len(indices) else -1

    @property
    def entities(self) -> pl.Series | None:
        return self.texts.get(self.feed.entity_column, self.title_entities)

    @cached_property
    def known_entities(self) -> set[str]:
        """The portfolios or benchmarks that have at least one row that is certainly a holding."""
        full = (line for line in self.lines if line.amounts and not line.gaps)
        sure = [line.index for line in full if not (line.is_ragged or line.says_total)]
        is_sure, entities = self.is_plain.clone().scatter(sure, True), self.entities
        return set() if entities is None else set(entities.filter(is_sure).drop_nulls().unique())

    def set_title_entities(self, entities: pl.Series) -> None:
        self.title_entities = entities
        vars(self).pop("known_entities", None)

    def entity_in(self, line: Line) -> str | None:
        """Returns the portfolio or benchmark in the line's own id column, if it is a known one."""
        written = tidy(line.named.get(self.feed.entity_column, ""))
        return written if written and written in self.known_entities else None

    def named_entity(self, line: Line) -> str | None:
        by_title = None if self.title_entities is None else self.title_entities[line.index]
        return self.entity_in(line) or by_title

    def entity_at(self, index: int | None) -> str | None:
        return None if self.entities is None or index is None else self.entities[index]

    def entity_near(self, index: int, step: int) -> str | None:
        return self.entity_at(self.record_near(index, step))

    def is_named_in(self, key: Literal["keep", "drop"], line: Line) -> bool:
        """True if that setting matches the line. Without "*", `keep` must match what names it."""
        for column, values in getattr(self.feed, key).items():
            position = self.cells.position(column)
            cell = line.cells[position] if position < len(line.cells) else ""
            is_label = key == "drop" or cell in map(line.named.get, NAMING) or EVERY_OTHER in values
            if cell and is_label and fold(cell) in map(fold, values):
                return True
        return False

    def rule(self, key: Literal["keep", "drop"], line: Line) -> str:
        """Returns the TOML setting that would keep or drop this line, for the user to paste."""
        label, header = line.total_label or next(iter(line.words), line.filled[0]), self.grid.header
        position = min(line.cells.index(label), len(header) - 1)
        ours = [name for name, n in self.cells.columns.items() if n == position]
        column = ours[0] if ours else json.dumps(header[position].strip(), ensure_ascii=False)
        values = [redact(label), EVERY_OTHER] if key == "keep" else [redact(label)]
        return f"{key} = {{ {column} = {json.dumps(values, ensure_ascii=False)} }}"

    def refuse(self, line: Line, problem: str, entity: str | None) -> None:
        """Refuses one account, or the whole file if the account is unknown or the only one."""
        if entity not in self.known_entities or len(self.known_entities) < 2 or entity is None:
            raise self.cells.refuse_row(line.index, problem)
        self.entity_faults.setdefault(entity, f"{self.cells.place(line.index)}: {problem}")

    @cached_property
    def title_labels(self) -> set[str]:
        """The labels of the title lines that have a label and a value, as in "Account", "123"."""
        titles = [[cell for cell in title if cell.strip()] for title in self.grid.titles]
        return {without_digits(title[0]) for title in titles if len(title) > 1} - {""}

    def _is_gap(self, index: int) -> bool:
        line = self.by_index.get(index)
        return line.role != Role.RECORD if line else index in self._passed_over


def without_digits(text: str) -> str:
    """Returns the text normalised and without digits, so that "Page 1" equals "Page 2"."""
    return "".join(character for character in fold(text) if not character.isdigit())
