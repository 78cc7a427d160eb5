"""Cumulative sums of a table's holdings, so that checking any total takes one subtraction."""

from functools import cached_property
from operator import add, sub
from typing import NamedTuple

import polars as pl

from positions_pipeline.sources.reading.lines import Line
from positions_pipeline.sources.reading.report import Report
from positions_pipeline.sources.reading.sides import net_of_shorts

# The columns that a total line may sum, the most informative first. Each has the coarsest rounding
# that is accepted: whole units, or whole percents.
SUMMED = {"market_value": 1.0, "weight": 0.01, "quantity": 1.0}
# However coarse the rounding, a total that is further off than this is wrong.
_MOST_RELATIVE_ERROR = 0.015
_SAMPLE = 500


class Run(NamedTuple):
    """The row count and column sums of the holdings between two lines of a table."""

    start: int
    end: int
    rows: int
    sums: tuple[float, ...]
    sure_sums: tuple[float, ...]
    """The sums without the doubtful lines, which may turn out not to be holdings."""

    def plus(self, other: "Run") -> "Run":
        sums, sure = map(add, self.sums, other.sums), map(add, self.sure_sums, other.sure_sums)
        return Run(self.start, self.end, self.rows + other.rows, tuple(sums), tuple(sure))

    def minus(self, other: "Run") -> "Run":
        sums, sure = map(sub, self.sums, other.sums), map(sub, self.sure_sums, other.sure_sums)
        return Run(other.end, self.end, self.rows - other.rows, tuple(sums), tuple(sure))


class Sums:
    """Ordinary rows are summed up front. `hold` adds an unusual line that proves a holding."""

    def __init__(self, report: Report) -> None:
        self._report, self._ways = report, _ways_to_add(report)
        self.columns = [column for column, _ in self._ways]
        zeros = (0.0,) * len(self.columns)
        self.nothing = self._held = Run(-1, -1, 0, zeros, zeros)
        self._held_by_entity: dict[str | None, Run] = {}
        places, plain = [*report.by_index, len(report.grid) - 1], report.is_plain
        counts = plain.cum_sum().gather(places)
        running = [(v.fill_null(0) * plain).cum_sum().gather(places) for _, v in self._ways]
        self._plain = {
            index: Run(-1, index, count, tuple(sums), tuple(sums))
            for index, count, *sums in zip(places, counts, *running, strict=True)
        }
        self._all_plain = self._plain[places[-1]]._replace(end=len(plain))
        own = zip(*(values.gather(places).fill_null(0) for _, values in self._ways), strict=True)
        self._own = dict(zip(places, own, strict=True))

    def hold(self, line: Line, is_doubtful: bool) -> None:
        own = self._own[line.index]
        run = Run(-1, -1, 1, own, self.nothing.sums if is_doubtful else own)
        entity = self._report.entity_at(line.index)
        self._held = self._held.plus(run)
        self._held_by_entity[entity] = run.plus(self._held_by_entity.get(entity, self.nothing))

    def above(self, line: Line) -> Run:
        return self._plain[line.index].plus(self._held)

    @property
    def whole(self) -> Run:
        return self._all_plain.plus(self._held)

    def of_entity(self, entity: str) -> Run:
        plain = self._plain_by_entity.get(entity, self.nothing)
        return plain.plus(self._held_by_entity.get(entity, self.nothing))

    def of(self, run: Run, column: str) -> list[float]:
        """Returns the plain sum of `column` in `run`, then its sums in the other ways."""
        return [total for name, total in zip(self.columns, run.sums, strict=True) if name == column]

    def adds_up(self, run: Run, column: str, stated: float) -> bool:
        tolerance = self.tolerance(column, stated, run.rows)
        return any(abs(total - stated) <= tolerance for total in self.of(run, column))

    def has_whole_weights(self) -> bool:
        """True if the weights sum to 100% when every possible holding is included."""
        weights = self._report.amounts["weight"].filter(self._report.record_mask())
        return abs(float(weights.sum()) - 1) <= self.tolerance("weight", 1, len(weights))

    def tolerance(self, column: str, stated: float, rows: int) -> float:
        """Each row, and the total itself, may be off by half of its last decimal place."""
        own = min(_last_place(stated), 1e-4 if column == "weight" else 1)
        rounding = (rows * self._last_places[column] + own) / 2
        # A total near zero, of longs and shorts, is still allowed a few cents.
        widest = max(_MOST_RELATIVE_ERROR * abs(stated), SUMMED[column] / 20)
        float_error = 1e-10 * abs(stated) + 1e-13 * abs(self.of(self._all_plain, column)[0])
        return min(rounding, widest) + float_error

    @cached_property
    def _plain_by_entity(self) -> dict[str, Run]:
        if self._report.entities is None:
            return {}
        table = pl.DataFrame({str(n): values for n, (_, values) in enumerate(self._ways)})
        rows = table.with_columns(entity=self._report.entities).filter(self._report.is_plain)
        found = rows.group_by("entity").agg(pl.len(), pl.all().sum()).rows()
        return {entity: Run(-1, -1, count, (*sums,), (*sums,)) for entity, count, *sums in found}

    @cached_property
    def _last_places(self) -> dict[str, float]:
        """The precision of each summed column, such as 0.01 for values written in cents."""
        is_record, found = self._report.record_mask().head(_SAMPLE), {}
        for column in set(self.columns):
            values = self._report.amounts[column].head(_SAMPLE).filter(is_record).drop_nulls()
            found[column] = min([SUMMED[column], *map(_last_place, values)])
        return found


def _ways_to_add(report: Report) -> list[tuple[str, pl.Series]]:
    """A total may be a plain sum, be net of the rows marked short, or include accrued income."""
    ways = [(name, report.amounts[name]) for name in SUMMED if name in report.amounts]
    if "long_short" in report.texts:
        ways += net_of_shorts(dict(ways), report.texts["long_short"]).items()
    if "market_value" in report.amounts and "accrued" in report.cells.parsed:
        accrued = report.cells.parsed["accrued"].values.fill_null(0)
        ways.append(("market_value", report.amounts["market_value"] + accrued))
    return ways


def _last_place(value: float) -> float:
    """The place of the last digit, such as 0.01 for 12.34. Past the twelfth, digits are noise."""
    digits, _, exponent = f"{value:.11e}".partition("e")
    return 10.0 ** (int(exponent) - len(digits.partition(".")[2].rstrip("0"))) if value else 1
