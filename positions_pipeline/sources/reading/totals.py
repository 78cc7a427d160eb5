"""Finds the lines that add other rows up.

A line that equals the sum of a run of holdings beside it is a total, unless that may be chance.
It is not chance if the line has a total's label, or if two of these three hold: it lacks what
holdings have, it adds several rows, and its figure has many digits. `claims` judges the rest.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from positions_pipeline.model.spelling import fold
from positions_pipeline.sources.reading.lines import Line, Role
from positions_pipeline.sources.reading.numbers import readings
from positions_pipeline.sources.reading.report import Report
from positions_pipeline.sources.reading.sums import SUMMED, Run, Sums, Walk

_MANY_DIGITS = 5
# Without a label, a line must be this close to the sum, however coarse the rounding.
_UNLABELLED_ERROR = 0.002
# Each round can uncover more: the totals that it finds leave the sums, and lend their labels.
_MOST_ROUNDS = 3


class Figure(NamedTuple):
    column: str
    amount: float

    @property
    def has_many_digits(self) -> bool:
        """Equal weights such as 1/7 have many digits, and add up to each other all the same."""
        digits = re.sub(r"\D", "", f"{self.amount:.11e}".partition("e")[0]).rstrip("0")
        return len(digits) >= _MANY_DIGITS and self.column == "market_value"


@dataclass
class Totals:
    report: Report
    sums: Sums
    figures: dict[int, list[Figure]]
    """By index, what each line would state if it were a total."""
    proven: dict[int, Run] = field(default_factory=dict)
    """By index, each total that adds up, with its rows."""
    covered: set[int] = field(default_factory=set)
    """The lines that a proven total counts among its holdings."""
    _labels: set[str] = field(default_factory=set)
    _label_ends: set[tuple[int, str]] = field(default_factory=set)
    _earlier: dict[Figure, int] = field(default_factory=dict)
    _are_weights_whole: bool = False

    def prove(self) -> None:
        for _ in range(_MOST_ROUNDS):
            known = len(self.proven)
            for step in (1, -1):
                if not self.figures.keys() <= self.proven.keys() | self.covered:
                    self._walk(step)
                    self._find_covered()
            if len(self.proven) == known:
                break

    def has_same_label(self, line: Line) -> bool:
        """Whether a proven total has this very label."""
        return line.is_bare and fold(" ".join(line.words)) in self._labels

    def has_label(self, line: Line) -> bool:
        """A word for "total", or the first or last word of a proven total in another language."""
        is_alike = (
            line.is_bare and not line.is_cash and not self._label_ends.isdisjoint(_ends(line))
        )
        return line.mentions_total or is_alike or self.has_same_label(line)

    def is_part_of_whole(self, line: Line) -> bool:
        """Whether the weights need this line to come to 100%."""
        return self._are_weights_whole and bool(line.amounts.get("weight")) and not line.is_ragged

    def _walk(self, step: int) -> None:
        """Prove the totals that stand below (1) or above (-1) their rows."""
        walk = Walk(self.sums, step)
        self._are_weights_whole = "weight" in self.sums.columns and self.sums.adds_up(
            self.sums.whole, "weight", 1
        )
        for line in self.report.lines[::step]:
            walk.move_to(line)
            is_open = line.index not in self.proven and (step > 0 or line.index not in self.covered)
            for figure in self.figures.get(line.index, []) if is_open else []:
                runs = self._runs(walk, line, figure)
                if run := next(
                    (r for r in runs if self._is_no_chance(line, figure, r, step)), None
                ):
                    self._accept(line, figure, run)
                    break
            if line.role == Role.RECORD:
                walk.hold(line)
            if line.role != Role.RECORD or line.gaps or self.report.is_beside_gap(line.index, step):
                walk.allow_start()

    def _runs(self, walk: Walk, line: Line, figure: Figure) -> Iterator[Run]:
        yield from walk.runs_adding_to(*figure)
        if not (line.gaps or line.mentions_total) or walk.step < 0:
            return
        # A summary may stand far from its rows: it names their holder, or repeats their total.
        for cell in line.filled:
            if (run := walk.of_holder(cell)) and self.sums.adds_up(run, *figure):
                yield run
        if self._earlier.get(figure, line.index) < line.index and figure.has_many_digits:
            yield self.proven[self._earlier[figure]]._replace(start=line.index)

    def _is_no_chance(self, line: Line, figure: Figure, run: Run, step: int) -> bool:
        if line.role == Role.TOTAL or (self.has_label(line) and (line.gaps or run.rows > 1)):
            return True
        if self.is_part_of_whole(line):
            return False
        quantity = None if line.is_ragged else line.amounts.get("quantity")
        if quantity is not None and not self.sums.adds_up(run, "quantity", quantity):
            return False
        error = min(abs(total - figure.amount) for total in self.sums.of(run, figure.column))
        if not line.weighs_all and error >= _UNLABELLED_ERROR * abs(figure.amount):
            return False
        is_bare = line.is_bare and not line.is_cash and (run.rows > 1 or self._is_barer(line, step))
        # Two equal lots and a third of twice the size are common enough.
        adds_several = run.rows > (2 if line.has_code and not line.gaps else 1)
        has_many_digits = figure.has_many_digits or line.weighs_all
        return is_bare + adds_several + has_many_digits + line.has_total_word >= 2

    def _is_barer(self, line: Line, step: int) -> bool:
        """Whether the line lacks more than the one row that it equals."""
        index = self.report.record_near(line.index, -step)
        other = None if index is None else self.report.by_index.get(index)
        return other is None or other.gaps < line.gaps

    def _accept(self, line: Line, figure: Figure, run: Run) -> None:
        line.role, self.proven[line.index] = Role.TOTAL, run
        self._earlier.setdefault(figure, line.index)
        self.report.has_totals_above |= run.start > line.index
        # The label of a total above its rows is a heading, such as "Energy".
        if run.start < line.index and not line.mentions_total:
            self._labels.add(fold(" ".join(line.words)))
            self._label_ends |= _ends(line)

    def _find_covered(self) -> None:
        changes: dict[int, int] = defaultdict(int)
        for index, run in self.proven.items():
            if run.start != index:
                changes[min(index, run.start) + 1] += 1
                changes[max(index, run.start)] -= 1
        places = sorted({*changes, *self.figures})
        depths = accumulate(changes[place] for place in places)
        self.covered = {place for place, depth in zip(places, depths, strict=True) if depth}


def find(report: Report) -> Totals | None:
    """Give each total its role. None if no line could be one."""
    for line in report.with_role(Role.RECORD, Role.NOTE, Role.BROKEN):
        if line.says_total or (line.role == Role.BROKEN and line.mentions_total):
            line.role = Role.TOTAL
    for line in report.with_role(Role.COUNT):
        # A trailer may give a sum too. Its whole numbers may be a date or a file's number.
        has_cents = any(readings(cell) and re.search(r"[.,]\d\d\D*$", cell) for cell in line.filled)
        has_value = (
            "market_value" in line.amounts and sum(map(bool, map(readings, line.filled))) > 1
        )
        if has_cents or has_value:
            line.role = Role.TOTAL
    summed = [name for name in SUMMED if name in report.amounts]
    figures = {line.index: found for line in report.lines if (found := _figures(line, summed))}
    if not figures:
        return None
    totals = Totals(report, Sums(report), figures)
    totals.prove()
    return totals


def _figures(line: Line, summed: list[str]) -> list[Figure]:
    is_loose = line.role == Role.TOTAL or (line.role == Role.BROKEN and not line.has_code)
    if is_loose and (line.is_ragged or line.states_count):
        # Its cells are out of place, so any of its numbers may be the total.
        numbers = [n / 100 if "%" in cell else n for cell in line.filled for n in readings(cell)]
        sizes = [name for name in summed if name != "quantity"] or summed
        return [Figure(name, n) for name in sizes for n in sorted(numbers, key=abs)[::-1]]
    is_security = "price" in line.amounts or (
        line.has_code and "quantity" in line.amounts and not line.gaps
    )
    if line.role == Role.TOTAL or (
        line.role == Role.RECORD and (line.mentions_total or not is_security)
    ):
        found = [Figure(name, line.amounts[name]) for name in summed if name in line.amounts]
        return (
            []
            if "price" in line.amounts and found[:1] and found[0].column == "quantity"
            else found[:1]
        )
    return []


def _ends(line: Line) -> set[tuple[int, str]]:
    words = " ".join(line.words).casefold().split()
    return {(end, words[end]) for end in (0, -1) if words}
