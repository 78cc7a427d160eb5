"""A table while its lines are being accounted for: the roles so far, and whose rows are whose."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import Literal

import polars as pl

from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.redaction import redact
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.sources.reading.cells import Cells
from positions_pipeline.sources.reading.lines import NAMING, Line, Role


@dataclass
class Report:
    cells: Cells
    texts: Mapping[str, pl.Series]
    amounts: Mapping[str, pl.Series]
    blank: pl.Series
    """The indices of the blank rows."""
    lines: list[Line]
    """In order, the lines that are looked at one by one. Every other row is a record or blank."""
    has_codes: bool
    """Whether the holdings usually have an identifier."""
    title_entities: pl.Series | None = None
    """Each row's entity, where titles name them."""
    entity_faults: dict[str, str] = field(default_factory=dict)
    _skips: dict[tuple[int, int], int] = field(default_factory=dict)
    """Spares `record_near` a second walk over the same gap. No line turns back into a record."""

    def with_role(self, *roles: Role) -> list[Line]:
        return [line for line in self.lines if line.role in roles]

    @cached_property
    def by_index(self) -> dict[int, Line]:
        return {line.index: line for line in self.lines}

    @cached_property
    def is_plain(self) -> pl.Series:
        """The rows that are neither blank nor among `lines`."""
        everything = pl.repeat(True, len(self.cells.grid), eager=True)
        return everything.scatter(self.blank, False).scatter(list(self.by_index), False)

    def record_mask(self) -> pl.Series:
        records = [line.index for line in self.with_role(Role.RECORD)]
        return self.is_plain.clone().scatter(records, True)

    def record_near(self, index: int, step: int) -> int | None:
        """The nearest record before (-1) or after (1) this row."""
        passed, other = [], index + step
        while self._is_gap(other) and 0 <= other < len(self.cells.grid):
            passed.append((other, step))
            other = self._skips.get((other, step), other + step)
        self._skips.update(dict.fromkeys(passed, other))
        return other if 0 <= other < len(self.cells.grid) else None

    def is_beside_gap(self, index: int, step: int) -> bool:
        """Whether the row before (-1) or after (1) this one is anything but a record."""
        return self.record_near(index, step) != index + step

    @property
    def last_record(self) -> int:
        found = self.record_near(len(self.cells.grid), -1)
        return -1 if found is None else found

    @cached_property
    def last_with_amounts(self) -> int:
        if not self.amounts:
            return len(self.cells.grid)
        indices = reduce(or_, (column.is_not_null() for column in self.amounts.values())).arg_true()
        return indices[-1] if len(indices) else -1

    @property
    def entities(self) -> pl.Series | None:
        return self.texts.get(self.cells.feed.entity_column, self.title_entities)

    @cached_property
    def known_entities(self) -> set[str]:
        """Those with a row that is a holding beyond doubt."""
        if self.entities is None:
            return set()
        sure = [line.index for line in self.lines if line.amounts and not line.gaps]
        sure = [n for n in sure if not (self.by_index[n].is_ragged or self.by_index[n].says_total)]
        return set(self.entities.filter(self.is_plain.clone().scatter(sure, True)).unique()) - {
            None
        }

    def set_title_entities(self, entities: pl.Series) -> None:
        self.title_entities = entities
        vars(self).pop("known_entities", None)

    def entity_in(self, line: Line) -> str | None:
        """The entity that the line's own cell names."""
        written = tidy(line.named.get(self.cells.feed.entity_column, ""))
        return written if written and written in self.known_entities else None

    def title_entity(self, index: int) -> str | None:
        return None if self.title_entities is None else self.title_entities[index]

    def entity_near(self, index: int, step: int) -> str | None:
        record = self.record_near(index, step)
        return None if self.entities is None or record is None else self.entities[record]

    def entities_with_bad_cells(self, column: str) -> set[str | None]:
        is_bad = self.cells.parsed[column].is_unreadable & self.record_mask()
        indices = [*is_bad.arg_true(), *(line.index for line in self.with_role(Role.BROKEN))]
        return {None if self.entities is None else self.entities[index] for index in indices}

    def is_named_in(self, key: Literal["keep", "drop"], line: Line) -> bool:
        """Whether the user has settled the line. `keep` does so only by its name or identifier."""
        for column, values in getattr(self.cells.feed, key).items():
            position = self.cells.position(column)
            cell = line.cells[position] if position < len(line.cells) else ""
            is_label = key == "drop" or cell in map(line.named.get, NAMING) or EVERY_OTHER in values
            if cell and is_label and fold(cell) in map(fold, values):
                return True
        return False

    def rule(self, key: Literal["keep", "drop"], line: Line) -> str:
        """The setting that would keep or drop the line, ready to be pasted."""
        label, header = (
            (line.total_label or next(iter(line.words), line.filled[0])),
            self.cells.grid.header,
        )
        position = min(line.cells.index(label), len(header) - 1)
        ours = [name for name, n in self.cells.columns.items() if n == position]
        column = ours[0] if ours else json.dumps(header[position].strip(), ensure_ascii=False)
        values = [redact(label), EVERY_OTHER] if key == "keep" else [redact(label)]
        return f"{key} = {{ {column} = {json.dumps(values, ensure_ascii=False)} }}"

    def refuse(self, line: Line, problem: str, entity: str | None) -> None:
        """Hold the fault against one entity of several. If there is none such, raise it."""
        if entity not in self.known_entities or len(self.known_entities) < 2 or entity is None:
            raise self.cells.refuse_row(line.index, problem)
        self.entity_faults.setdefault(entity, f"{self.cells.place(line.index)}: {problem}")

    @cached_property
    def title_labels(self) -> set[str]:
        """The labels of the titles that are a label and a value, such as "Account", "123"."""
        titles = [[cell for cell in title if cell.strip()] for title in self.cells.grid.titles]
        return {without_digits(title[0]) for title in titles if len(title) > 1} - {""}

    def _is_gap(self, index: int) -> bool:
        line = self.by_index.get(index)
        return line.role != Role.RECORD if line else index in self._blank_set

    @cached_property
    def _blank_set(self) -> set[int]:
        return set(self.blank)


def without_digits(text: str) -> str:
    """What a line has in common with its like on other pages."""
    return "".join(character for character in fold(text) if not character.isdigit())
