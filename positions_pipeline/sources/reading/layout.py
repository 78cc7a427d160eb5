"""Classifies each line below the header as a record, note, repeated header, total or count.

The `notes` module classifies each line by its shape and its words, and `totals` then checks the
arithmetic. A line that fits no class is refused.
"""

from positions_pipeline.sources.formats.file import MOST_BLANK_LINES, MOST_ODD_LINES
from positions_pipeline.sources.reading import notes, sections, totals
from positions_pipeline.sources.reading.amounts import NOT_A_NUMBER
from positions_pipeline.sources.reading.cells import Cells, Columns
from positions_pipeline.sources.reading.completeness import require_stated_count, require_whole
from positions_pipeline.sources.reading.lines import Line, Role, Shapes, blank_rows
from positions_pipeline.sources.reading.lots import find_lots
from positions_pipeline.sources.reading.report import Report
from positions_pipeline.sources.reading.sections import Section
from positions_pipeline.sources.reading.vocabulary import MENTIONS_TOTAL


def account_for_lines(
    cells: Cells, texts: Columns, amounts: Columns
) -> tuple[Report, list[Section]]:
    shapes = Shapes(cells, texts, amounts)
    wordy = shapes.without_amounts()
    blank = blank_rows(cells, wordy)
    odd = wordy.scatter(blank, False).arg_true() if cells.grid.has_margins else blank.clear()
    if len(odd) > MOST_ODD_LINES or len(blank) > MOST_BLANK_LINES:
        # A wrong `decimal` makes every amount unreadable, and that is the cause to name.
        for name, parsed in cells.parsed.items():
            if parsed.is_unreadable.sum() > MOST_ODD_LINES:
                raise cells.refuse_cell(parsed.is_unreadable.arg_true()[0], name, NOT_A_NUMBER)
        raise cells.file.too_many_odd_lines()
    indices, lots = {*odd, *cells.grid.ragged}, blank.clear()
    if cells.has_holdings:
        is_lot = find_lots(cells, texts, amounts, shapes.dated())
        indices = {index for index in indices if index in cells.grid.ragged or not is_lot[index]}
        is_suspect = shapes.labelled() | shapes.like_totals() | shapes.last_rows()
        lots, suspects = is_lot.arg_true(), (is_suspect & ~is_lot).arg_true()
        if len(suspects) > MOST_ODD_LINES and cells.grid.has_margins:
            raise cells.file.too_many_odd_lines()
        indices.update(suspects.head(MOST_ODD_LINES))
    elif "type" in texts:
        labels = list(filter(MENTIONS_TOTAL.fullmatch, cells.distinct["type"]))
        is_untyped = texts["type"].is_in(labels).fill_null(True).scatter(blank, False)
        indices.update(is_untyped.arg_true().head(MOST_ODD_LINES))
    lines = shapes.lines(sorted(indices))
    report = Report(cells, texts, amounts, blank, lots, lines, shapes.has_codes)

    notes.give_roles(report)
    found = sections.find(report)
    if cells.has_holdings:
        totals.check(report)
    require_stated_count(report)
    for line in report.with_role(Role.BROKEN):
        _refuse_broken(report, line)
    sections.require_no_repeat(report, found)
    require_whole(report)
    return report, found


def _refuse_broken(report: Report, line: Line) -> None:
    """Refuses the file for a ragged row, or just its account if the row is plainly one record."""
    is_one_row = len(line.cells) < 2 * len(report.grid.header) - 1
    is_inside = line.index < report.last_record
    entity = report.named_entity(line)
    beside = {report.entity_near(line.index, step) for step in (-1, 1)}
    owner = entity if is_one_row and is_inside and entity in beside else None
    report.refuse(line, report.cells.about_ragged(line.index), owner)
