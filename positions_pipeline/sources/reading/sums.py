"""Running sums of a table's holdings, for finding the rows that a line adds up."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from functools import cached_property
from operator import add, sub
from typing import NamedTuple

import polars as pl

from positions_pipeline.sources.reading.lines import Line, Role
from positions_pipeline.sources.reading.report import Report
from positions_pipeline.sources.reading.sides import is_short

# The columns that a total adds, the most telling first, each with the coarsest rounding that is
# believed: whole units, and whole percents.
SUMMED = {"market_value": 1.0, "weight": 0.01, "quantity": 1.0}
# However coarse the rounding, a total that is further off than this is wrong.
_MOST_RELATIVE_ERROR = 0.015
_SAMPLE = 500
_NEAREST_STARTS = 4


class Run(NamedTuple):
    """Some holdings, by their count and sums."""

    start: int
    """The index of the line at which they start."""
    rows: int
    sums: tuple[float, ...]

    def plus(self, other: "Run") -> "Run":
        return Run(self.start, self.rows + other.rows, tuple(map(add, self.sums, other.sums)))

    def minus(self, other: "Run") -> "Run":
        return Run(other.start, self.rows - other.rows, tuple(map(sub, self.sums, other.sums)))


class Sums:
    """The sums of the plain rows up to each of the report's lines, in every way of adding them."""

    def __init__(self, report: Report) -> None:
        self.report, self._ways = report, _ways_to_add(report)
        self.columns = [column for column, _ in self._ways]
        places, plain = [*report.by_index, len(report.cells.grid) - 1], report.is_plain
        counts = plain.cum_sum().gather(places)
        running = [(v.fill_null(0) * plain).cum_sum().gather(places) for _, v in self._ways]
        own = [values.gather(places).fill_null(0) for _, values in self._ways]
        self.above = {
            index: Run(index, count, tuple(sums))
            for index, count, *sums in zip(places, counts, *running, strict=True)
        }
        self.own = {n: Run(n, 1, tuple(sums)) for n, *sums in zip(places, *own, strict=True)}
        self.plain = self.above[places[-1]]

    @property
    def whole(self) -> Run:
        """All the holdings."""
        run = self.plain
        for line in self.report.with_role(Role.RECORD):
            run = run.plus(self.own[line.index])
        return run

    def of(self, run: Run, column: str) -> list[float]:
        """The run's sums of one column, as written first."""
        return [total for name, total in zip(self.columns, run.sums, strict=True) if name == column]

    def adds_up(self, run: Run, column: str, stated: float) -> bool:
        tolerance = self.tolerance(column, stated, run.rows)
        return any(abs(total - stated) <= tolerance for total in self.of(run, column))

    def tolerance(self, column: str, stated: float, rows: int) -> float:
        """How far rounding can take a total from its rows: half the last place of each."""
        own = min(_last_place(stated), 1e-4 if column == "weight" else 1)
        rounding = (rows * self._last_places[column] + own) / 2
        # A total near zero, of longs and shorts, is still allowed a few cents.
        widest = max(_MOST_RELATIVE_ERROR * abs(stated), SUMMED[column] / 20)
        float_error = 1e-10 * abs(stated) + 1e-13 * abs(self.of(self.plain, column)[0])
        return min(rounding, widest) + float_error

    @cached_property
    def by_holder(self) -> dict[str, Run]:
        """The plain rows of each holder, wherever they stand."""
        if self.report.holders is None:
            return {}
        table = pl.DataFrame({str(n): values for n, (_, values) in enumerate(self._ways)})
        rows = table.with_columns(holder=self.report.holders).filter(self.report.is_plain)
        found = rows.group_by("holder").agg(pl.len(), pl.all().sum()).rows()
        return {holder: Run(0, count, tuple(sums)) for holder, count, *sums in found}

    @cached_property
    def _last_places(self) -> dict[str, float]:
        """The last decimal place that each column's holdings are written to."""
        is_record, found = self.report.record_mask().head(_SAMPLE), {}
        for column in set(self.columns):
            values = self.report.amounts[column].head(_SAMPLE).filter(is_record).drop_nulls()
            found[column] = min([SUMMED[column], *map(_last_place, values)])
        return found


class Walk:
    """Goes through the lines, down (1) or up (-1), and keeps the places where a run may start."""

    def __init__(self, sums: Sums, step: int) -> None:
        self.step, self._sums = step, sums
        first = -1 if step > 0 else sums.plain.start + 1
        self.start = self.here = self._held = Run(first, 0, (0.0,) * len(sums.columns))
        self._held_by_holder: dict[str, Run] = {}
        # For each way of adding, the starts in the order of their running sums.
        self._starts: list[list[tuple[float, Run]]] = [[(0.0, self.start)] for _ in sums.columns]
        self._rows_at_last_start = 0

    def move_to(self, line: Line) -> None:
        passed = self._sums.above[line.index]
        self.here = (passed if self.step > 0 else self._sums.plain.minus(passed)).plus(self._held)

    def hold(self, line: Line) -> None:
        """Count the line as a holding."""
        own, report = self._sums.own[line.index], self._sums.report
        self._held, self.here = self._held.plus(own), self.here.plus(own)
        if holder := report.holder_in(line) or report.title_holder(line.index):
            self._held_by_holder[holder] = own.plus(self._held_by_holder.get(holder, self.start))

    def allow_start(self) -> None:
        if self.here.rows != self._rows_at_last_start:
            self._rows_at_last_start = self.here.rows
            for starts, total in zip(self._starts, self.here.sums, strict=True):
                insort(starts, (total, self.here))

    def since(self, start: Run) -> Run:
        return self.here.minus(start)

    def of_holder(self, holder: str) -> Run | None:
        if holder not in self._sums.report.known_holders:
            return None
        plain = self._sums.by_holder.get(holder, self.start)
        run = plain.plus(self._held_by_holder.get(holder, self.start))
        return run._replace(start=self.here.start)

    def runs_adding_to(self, column: str, stated: float) -> Iterator[Run]:
        """The runs of holdings that end here and come to `stated`. An empty run comes to 0."""
        for name, starts, total in zip(
            self._sums.columns, self._starts, self.here.sums, strict=True
        ):
            if name == column:
                middle = bisect_left(starts, (total - stated,))
                widest = self._sums.tolerance(column, stated, self.here.rows)
                near = starts[max(middle - _NEAREST_STARTS, 0) : middle + _NEAREST_STARTS]
                runs = (
                    self.since(start) for at, start in near if abs(total - at - stated) <= widest
                )
                yield from (run for run in runs if self._sums.adds_up(run, column, stated))


def _ways_to_add(report: Report) -> list[tuple[str, pl.Series]]:
    """A total may be net of the rows marked short, and a value's may include accrued income."""
    ways = [(name, report.amounts[name]) for name in SUMMED if name in report.amounts]
    if "long_short" in report.texts:
        short = is_short(report.texts["long_short"])
        ways += [(name, (-values.abs()).zip_with(short, values)) for name, values in ways]
    if "market_value" in report.amounts and "accrued" in report.cells.parsed:
        accrued = report.cells.parsed["accrued"].values.fill_null(0)
        ways.append(("market_value", report.amounts["market_value"] + accrued))
    return ways


def _last_place(value: float) -> float:
    """0.01 for 12.34. Digits past the twelfth are a float's noise."""
    digits, _, exponent = f"{value:.11e}".partition("e")
    return 10.0 ** (int(exponent) - len(digits.partition(".")[2].rstrip("0"))) if value else 1
