"""Decides whether a line with an amount is a total or a holding, and checks each total.

A line's amount is compared with the sum of the rows above it, back to a heading, another total or
the top of the table.

- A line that is labelled as a total must equal that sum, its account's sum or the table's sum.
- A line with no identifier that equals that sum is a total too.
- Any other unidentified line is refused, unless something shows that it is a holding.
"""

from collections.abc import Iterable
from itertools import chain

from positions_pipeline.model.spelling import is_cash
from positions_pipeline.sources.formats.grid import quoted
from positions_pipeline.sources.reading.lines import Line, Role
from positions_pipeline.sources.reading.numbers import readings
from positions_pipeline.sources.reading.report import Report
from positions_pipeline.sources.reading.sums import SUMMED, Run, Sums
from positions_pipeline.sources.reading.vocabulary import TOTAL

# A total may span up to this many headings and subtotals. A total that spans more must cover a
# whole account or the whole table.
_MOST_SECTIONS = 100

Figure = tuple[str, float]
"""A column's name, and the total that a line states for that column."""


def check(report: Report) -> None:
    figures = {line.index: found for line in report.lines if (found := _figures(report, line))}
    if figures:
        _Totals(report, figures).check()


def _figures(report: Report, line: Line) -> list[Figure]:
    summed = [name for name in SUMMED if name in report.amounts]
    is_loose = line.is_ragged or line.states_count
    if is_loose and (line.role == Role.TOTAL or (line.role == Role.BROKEN and not line.has_code)):
        # Its cells are out of place, so any of its numbers may be the total.
        numbers = [n / 100 if "%" in cell else n for cell in line.filled for n in readings(cell)]
        sizes = [name for name in summed if name != "quantity"] or summed
        return [(name, n) for name in sizes for n in sorted(numbers, key=abs, reverse=True)]
    if line.role == Role.TOTAL or (line.role == Role.RECORD and not line.is_security):
        return [(name, line.amounts[name]) for name in summed if name in line.amounts][:1]
    return []


class _Totals:
    def __init__(self, report: Report, figures: dict[int, list[Figure]]) -> None:
        self._report, self._figures, self._sums = report, figures, Sums(report)
        # The unidentified lines since the last total. They are holdings if the next one has them.
        self._bare: list[Line] = []
        # What the refused accounts' rows lack. The grand total will be off by as much.
        self._shortfall = 0.0
        self._are_weights_whole = "weight" in report.amounts and self._sums.has_whole_weights()

    def check(self) -> None:
        sums, starts, unmatched = self._sums, [self._sums.nothing], []
        uncounted: list[Line] = []
        for line in self._report.lines:
            here = sums.above(line)
            runs = (here.minus(start) for start in [*starts[:-_MOST_SECTIONS:-1], starts[0]])
            has_figure = line.index in self._figures
            if has_figure and line.role != Role.TOTAL:
                self._settle_unlabelled(line, runs, here.minus(starts[-1]))
            elif has_figure and not self._matching(line, runs):
                sections = (here.minus(start) for start in reversed(starts))
                unmatched.append((line, next((run for run in sections if run.rows), here)))
            if line.role == Role.RECORD:
                sums.hold(line, is_doubtful=self._bare[-1:] == [line])
            else:
                starts.append(here)
            if line.role == Role.TOTAL and has_figure:
                uncounted += self._bare
                self._bare = []
        for line, section in unmatched:
            # A summary may appear above its rows, or far below them.
            accounts = map(sums.of_entity, filter(None, [self._owner(line), *line.filled]))
            if not self._matching(line, (r for r in chain([sums.whole], accounts) if r.rows)):
                self._refuse_total(line, section)
        for line in [*uncounted, *self._bare]:
            self._flag(line, "has no identifier, and is no sum of the rows above it")
        self._flag_below_the_end()

    def _flag_below_the_end(self) -> None:
        """Flags a line other than cash after the grand total, unless more holdings follow it."""
        report = self._report
        totals = [line for line in report.with_role(Role.TOTAL) if line.index in self._figures]
        if not totals or not TOTAL.fullmatch(totals[-1].total_label or ""):
            return
        end = totals[-1].index
        below = [line for line in report.with_role(Role.RECORD) if line.index > end]
        has_more = report.is_plain.slice(end).any() or any(line.has_code for line in below)
        if has_more or report.record_near(end, -1) is None:
            return
        for line in below:
            if line.words and not (is_cash(*line.words) or report.is_named_in("keep", line)):
                self._flag(line, "is below the total of the rows")

    def _matching(self, line: Line, runs: Iterable[Run]) -> Run | None:
        """Returns the first run that adds up to the line. A total proves the lines it needs."""
        for run in runs:
            for figure in self._figures[line.index]:
                if self._sums.adds_up(run._replace(sums=run.sure_sums), *figure):
                    return run
                if self._sums.adds_up(run, *figure):
                    if line.role == Role.TOTAL:
                        self._bare = [b for b in self._bare if not run.start < b.index < run.end]
                    return run
        return None

    def _settle_unlabelled(self, line: Line, runs: Iterable[Run], section: Run) -> None:
        report, (column, stated) = self._report, self._figures[line.index][0]
        is_weighed = self._are_weights_whole and line.amounts.get("weight") and not line.is_ragged
        if is_weighed or report.is_named_in("keep", line):
            return
        quantity = None if line.is_ragged else line.amounts.get("quantity")
        has_cents = column == "market_value" and bool(stated % 1)
        runs = (each for each in runs if self._is_no_coincidence(line, each, has_cents))
        if quantity is not None:
            runs = (each for each in runs if self._sums.adds_up(each, "quantity", quantity))
        run = self._matching(line, runs)
        is_whole = run and column == "weight" and self._sums.adds_up(run, column, 1)
        if run and (line.is_bare or is_whole or (line.gaps and not line.has_code)):
            line.role = Role.TOTAL
        elif run and quantity is None:
            is_last = run.rows > 2 and report.is_beside_gap(line.index, 1)
            if line.gaps or has_cents or (is_last and column != "weight"):
                self._flag(line, "is the sum of the rows above it, like a subtotal")
        elif report.grid.has_margins and not line.is_ragged:
            # JSON, Parquet and SQL have no stray lines, and a broken row is refused as such.
            is_stray = line.is_bare or self._outweighs(line, section, has_cents)
            if is_stray and stated and not (line.is_cash or line.is_described):
                self._bare.append(line)

    def _outweighs(self, line: Line, section: Run, has_cents: bool) -> bool:
        """A last line with no code, larger than the rows above, may total rows that were lost."""
        below = self._report.by_index.get(line.index + 1)
        is_last = self._report.is_beside_gap(line.index, 1) or (below and not below.has_code)
        summed = line.amounts.keys() & SUMMED
        is_large = all(abs(line.amounts[n]) > abs(self._sums.of(section, n)[0]) for n in summed)
        has_section = section.start >= 0 or section.rows > (0 if has_cents else 1)
        return bool(line.gaps and not line.has_code and is_last and is_large and has_section)

    def _is_no_coincidence(self, line: Line, run: Run, has_cents: bool) -> bool:
        """A holding may equal a sum by chance: cash of 100 may follow holdings of 60 and 40."""
        above = self._report.by_index.get(line.index - 1)
        is_alike = above and above.role == Role.RECORD and above.gaps >= line.gaps
        if above and is_alike and (run.rows == 1 or above.words == line.words):
            return False
        if line.is_cash:
            return run.rows > 1 and has_cents
        is_whole_section = line.gaps > 0 and (has_cents or run.start >= 0)
        return run.rows > 1 or (run.rows == 1 and is_whole_section)

    def _flag(self, line: Line, problem: str) -> None:
        report = self._report
        problem = (
            f"{quoted(line.text)} {problem}. If it is a total, check that no rows are missing."
        )
        if line.words:
            drop, keep = report.rule("drop", line), report.rule("keep", line)
            problem += f" If it is no holding, set `{drop}`; and if it is one, `{keep}`."
        report.cells.flag_row(line.index, problem)

    def _refuse_total(self, line: Line, section: Run) -> None:
        """Refuses the account or the file, unless `drop` or another fault explains the total."""
        report, sums, entity = self._report, self._sums, self._owner(line)
        column, stated = self._figures[line.index][0]
        everything, found = sums.of(sums.whole, column)[0], sums.of(section, column)[0]
        whole = everything + self._shortfall
        may_be_of_all = line.index > report.last_record and not report.entity_in(line)
        if not section.rows or (may_be_of_all and abs(stated - whole) < abs(stated - found)):
            entity, found = None, everything
        is_explained = abs(stated - whole) <= sums.tolerance(column, stated, sums.whole.rows)
        is_count = line.is_ragged and stated in (section.rows, sums.whole.rows)
        is_refused = entity in report.entity_faults
        if is_explained or is_count or is_refused or report.is_named_in("drop", line):
            return
        self._shortfall += stated - found
        is_bad = report.cells.parsed[column].is_unreadable & report.record_mask()
        broken = (each.index for each in report.with_role(Role.BROKEN))
        spoiled = set(map(report.entity_at, [*is_bad.arg_true(), *broken]))
        if spoiled and (entity is None or not spoiled.isdisjoint([entity, None])):
            return  # one of its rows is refused already, and has no amount to add
        style = ".2%" if column == "weight" else ",.2f"
        problem = (
            f"the total line says {stated:{style}} and the rows come to {found:{style}}: rows are "
            "missing or doubled. Ask for the file again. If it totals something else, set "
            f"`{report.rule('drop', line)}`."
        )
        if line.total_label and not TOTAL.fullmatch(line.total_label):
            problem += f" If it is a holding, set `{report.rule('keep', line)}`."
        report.refuse(line, problem, entity)

    def _owner(self, line: Line) -> str | None:
        return self._report.named_entity(line) or self._report.entity_near(line.index, -1)
