"""Refuses the lines that are labelled or placed like totals, and that no rows add up to."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from positions_pipeline.sources.reading.lines import Line, Role
from positions_pipeline.sources.reading.report import Report
from positions_pipeline.sources.reading.sums import Run, Walk
from positions_pipeline.sources.reading.totals import Figure, Totals

# A last line that is at least this share of the rows above it may be their total.
_TOTAL_SIZED = 0.8
_IF_A_HOLDING = "If it is a holding, it needs an identifier and a quantity."


class _Above(NamedTuple):
    """The holdings above a line that it could be the total of."""

    section: Run
    holder: Run
    everything: Run

    @property
    def nearest(self) -> Run:
        return next((run for run in self if run.rows), self.everything)


def check(totals: Totals) -> None:
    _Claims(totals.report, totals).check()


@dataclass
class _Claims:
    report: Report
    totals: Totals
    shortfall: float = 0
    """What the refused holders' rows lack, which a total of all holders lacks too."""

    def check(self) -> None:
        report, totals = self.report, self.totals
        walk = Walk(totals.sums, 1)
        section_start = holder_start = walk.start
        holder, is_past_the_end = None, False
        for line in report.lines:
            walk.move_to(line)
            if line.index in totals.figures and (owner := self._owner(line)) != holder:
                holder, holder_start = owner, section_start
            if line.index in totals.figures and line.index not in totals.proven:
                above = _Above(*map(walk.since, (section_start, holder_start, walk.start)))
                if self._is_claim(line, above):
                    line.role = Role.TOTAL
                    self._refuse(line, above, holder)
                elif line.role == Role.RECORD:
                    self._flag_if_unclear(line, above.section, is_past_the_end)
            if line.role == Role.RECORD:
                walk.hold(line)
            elif line.role == Role.TOTAL:
                section_start = walk.here
                is_past_the_end |= self._totals_everything(line, walk.here)

    def _is_claim(self, line: Line, above: _Above) -> bool:
        totals = self.totals
        if line.role != Role.RECORD:
            return line.role == Role.TOTAL
        if totals.has_same_label(line):
            return True
        is_labelled = totals.has_label(line)
        # In place of a section's only row, that section's total makes the totals below it add up.
        stands_alone = self.report.record_near(line.index, -1) != line.index - 1
        if line.index in totals.covered and not (is_labelled and stands_alone):
            return False
        if is_labelled and stands_alone and line.is_bare and "price" not in line.amounts:
            return True
        if line.is_bare and "quantity" not in line.amounts:
            heads_rows = self._has_totals_in_headings and not self.report.is_beside_gap(
                line.index, 1
            )
            if is_labelled or (heads_rows and not line.is_cash):
                return True
        is_suspect = is_labelled or (line.is_bare and not line.is_cash)
        return is_suspect and self._is_last(line) and self._is_sized_like_total(line, above)

    def _is_sized_like_total(self, line: Line, above: _Above) -> bool:
        sums, (figure, *_), run = self.totals.sums, self.totals.figures[line.index], above.nearest
        if not run.rows:
            return False
        if line.weighs_all or (not line.words and line.gaps > 1 and "quantity" not in line.amounts):
            return True
        weight = line.amounts.get("weight")
        if weight is not None and any(sums.adds_up(r, "weight", 1 - weight) for r in above):
            return False
        quantity = None if line.mentions_total else line.amounts.get("quantity")
        if quantity is not None and abs(quantity) < _TOTAL_SIZED * abs(sums.of(run, "quantity")[0]):
            return False
        if run.rows == 1 and line.words and not figure.has_many_digits:
            return False
        least = _TOTAL_SIZED if run.rows > 1 else 1
        return abs(figure.amount) > least * abs(sums.of(run, figure.column)[0])

    def _refuse(self, line: Line, above: _Above, holder: str | None) -> None:
        """Refuse the holder whose total it is, or else the file."""
        report, sums = self.report, self.totals.sums
        column, stated = self.totals.figures[line.index][0]
        everything = sums.of(above.everything if above.everything.rows else sums.whole, column)[0]
        found = sums.of(above.nearest, column)[0]
        whole = everything + self.shortfall
        may_be_of_all = line.index > report.last_record and not report.holder_in(line)
        if not above.nearest.rows or (may_be_of_all and abs(stated - whole) < abs(stated - found)):
            holder, found = None, everything
        is_explained = abs(stated - whole) <= sums.tolerance(column, stated, above.everything.rows)
        is_count = line.is_ragged and any(stated == run.rows for run in above)
        if is_explained or is_count or holder in report.holder_faults or report.is_dropped(line):
            return
        self.shortfall += stated - found
        spoiled = self._spoiled[column]
        if spoiled and (holder is None or not spoiled.isdisjoint([holder, None])):
            return  # one of its rows is refused already, and has no amount to add
        style = ".2%" if column == "weight" else ",.2f"
        problem = (
            f"says {stated:{style}} and the rows come to {found:{style}}: rows are missing or "
            "doubled. Ask for the file again."
        )
        if line.mentions_total or line.states_count:
            problem = f"the total line {problem} If it totals something else, name it in `drop`."
        else:
            problem = f"it looks like a total line, but {problem} {_IF_A_HOLDING}"
        report.refuse(line, problem, holder)

    def _flag_if_unclear(self, line: Line, section: Run, is_past_the_end: bool) -> None:
        """A line that may as well be a holding as not is left to the user."""
        figure: Figure = self.totals.figures[line.index][0]
        if line.is_cash or line.index in self.totals.covered or not figure.amount:
            return
        if self.totals.is_part_of_whole(line):
            return
        if line.gaps:
            is_in_doubt = section.rows > 1 and "quantity" not in line.amounts
        else:
            is_named_only = not line.has_code and line.amounts.keys() == {"market_value"}
            is_in_doubt = section.rows > 2 and is_named_only and self._is_last(line)
        advice = f"Exclude it with `drop`. {_IF_A_HOLDING}"
        if is_in_doubt and self.totals.sums.adds_up(section, *figure):
            problem = f"is the sum of the rows above it, like a subtotal. {advice}"
            self.report.cells.flag_row(line.index, figure.column, problem)
        elif is_past_the_end and line.is_bare:
            problem = f"stands below the total of all the rows. {advice}"
            self.report.cells.flag_row(line.index, figure.column, problem)

    def _totals_everything(self, line: Line, here: Run) -> bool:
        run = self.totals.proven.get(line.index)
        is_of_a_part = line.mentions_total and not line.says_total
        has_no_rows_below = line.index > self._last_security
        return run is not None and run.rows == here.rows and has_no_rows_below and not is_of_a_part

    def _is_last(self, line: Line) -> bool:
        """Whether nothing follows it at once but a gap, or a line that may be a wider total."""
        following = self.report.by_index.get(line.index + 1)
        if following and following.role == Role.RECORD:
            return following.mentions_total or (following.is_bare and not following.is_cash)
        return self.report.is_beside_gap(line.index, 1)

    def _owner(self, line: Line) -> str | None:
        report = self.report
        named = report.holder_in(line) or report.title_holder(line.index)
        return named or report.holder_near(line.index, -1)

    @cached_property
    def _has_totals_in_headings(self) -> bool:
        """Whether this report writes a section's total in its heading."""
        lines, proven = self.report.by_index, self.totals.proven
        return any(run.start > n and not lines[n].mentions_total for n, run in proven.items())

    @cached_property
    def _last_security(self) -> int:
        coded = [line.index for line in self.report.with_role(Role.RECORD) if not line.is_bare]
        return max([-1, *coded, *self.report.is_plain.arg_true().tail(1)])

    @cached_property
    def _spoiled(self) -> dict[str, set[str | None]]:
        """By column, the holders of the rows whose amount cannot be read."""
        report, found = self.report, defaultdict[str, set[str | None]](set)
        broken = [line.index for line in report.with_role(Role.BROKEN)]
        for column in report.amounts:
            is_bad = report.cells.parsed[column].is_unreadable & report.record_mask()
            if indices := [*is_bad.arg_true(), *broken]:
                found[column] = {None} if report.holders is None else set(report.holders[indices])
        return found
