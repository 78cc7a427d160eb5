"""Tells titles, headings, remarks and page numbers from records, by their shape."""

import re

from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.kinds import DATE_COLUMNS, IDENTIFIERS
from positions_pipeline.sources.reading import counts, dates
from positions_pipeline.sources.reading.headers import Headers, has_holdings
from positions_pipeline.sources.reading.lines import Line, Role
from positions_pipeline.sources.reading.numbers import looks_like_number
from positions_pipeline.sources.reading.report import Report, without_digits
from positions_pipeline.sources.reading.sections import page_numbers
from positions_pipeline.sources.reading.vocabulary import ASSET_CLASS, REMARK

_SENTENCE_WORDS = 4
# No record has a sentence in one of these.
_CODE_COLUMNS = (*IDENTIFIERS, *DATE_COLUMNS, "portfolio_id", "benchmark_id", "currency")
# "March 8, 2024" in a remark, which its comma has split into two cells.
_SPLIT_DATE = re.compile(r"\w+ \w+ [^\W\d]{3,}\.? \d\d?,(19|20)\d\d\b")


def give_roles(report: Report) -> None:
    cells = report.cells
    header = _folded(cells.grid.header)
    for line in report.lines:
        if _folded(line.cells) == header:
            line.role = Role.HEADER
    pages = 1 + len(report.with_role(Role.HEADER))
    titles = {without_digits(" ".join(title)) for title in cells.grid.titles} - {""}
    for line in report.with_role(Role.RECORD):
        if counts.is_count(report, line):
            line.role, line.states_count = Role.COUNT, True
        elif (pages > 1 or _is_page_one(report, line)) and _is_top_or_foot_of_page(
            line, pages, titles
        ):
            line.role = Role.NOTE
        elif line.is_ragged:
            line.role = Role.BROKEN if _is_broken_record(report, line) else Role.NOTE
        elif not line.amounts and not _is_record_without_amounts(report, line):
            line.role = Role.NOTE
    _settle_lone_codes(report)
    _require_one_header(report)


def _is_page_one(report: Report, line: Line) -> bool:
    """A lone 1, among values that have cents."""
    values = report.amounts.get("market_value")
    return line.text == "1" and values is not None and bool((values % 1 != 0).any())


def _is_top_or_foot_of_page(line: Line, pages: int, titles: set[str]) -> bool:
    """A title again, or a page's number, in whichever column it stands."""
    if line.amounts and not line.is_bare and len(line.filled) > 1:
        return False
    if line.weighs_all and not line.is_ragged:
        return False
    if without_digits(" ".join(line.cells)) in titles:
        return True
    is_alone = len(line.filled) == 1 or (not line.amounts and not line.has_code)
    return is_alone and any(0 < page <= pages for page in page_numbers(line.filled))


def _is_record_without_amounts(report: Report, line: Line) -> bool:
    if len(line.filled) < 2 or (line.says_total and has_holdings(report.cells.feed)):
        return False
    if _is_remark(line):
        return False
    has_bad_cell = any(report.cells.is_unreadable(name, line.index) for name in report.amounts)
    return has_bad_cell or not has_holdings(report.cells.feed) or _starts_as_record(report, line)


def _is_broken_record(report: Report, line: Line) -> bool:
    """A remark may be split at its commas too, but has no number in a cell of its own."""
    if len(line.filled) < 2:
        return any(map(looks_like_number, line.filled)) and not line.text.startswith("- ")
    if line.filled[0].endswith(":") or _is_title(report, line):
        return line.mentions_total
    if _SPLIT_DATE.search(",".join(line.cells[:2])):
        return False
    if _starts_as_record(report, line):
        return True
    has_size = line.amounts.keys() & {"market_value", "weight"}
    if _is_remark(line) and not has_size:
        return False
    return any(map(looks_like_number, line.filled))


def _starts_as_record(report: Report, line: Line) -> bool:
    if _is_title(report, line):
        return False
    if has_holdings(report.cells.feed) and not line.is_ragged:
        return line.has_code  # a heading may have the date and the holder of the rows around it
    is_dated = any(dates.is_date(line.named.get(name, "")) for name in DATE_COLUMNS)
    return line.has_code or is_dated or report.holder_in(line) is not None


def _is_title(report: Report, line: Line) -> bool:
    """Whether it has the label of a title such as "Account", "123"."""
    return bool(line.filled) and without_digits(line.filled[0]) in report.title_labels


def _is_remark(line: Line) -> bool:
    codes = [line.named[name] for name in _CODE_COLUMNS if name in line.named]
    words = [code for code in codes if not looks_like_number(code)]
    has_sentence = any(len(code.split()) >= _SENTENCE_WORDS or "。" in code for code in words)
    return not line.has_code and (has_sentence or line.filled[0].endswith(":"))


def _settle_lone_codes(report: Report) -> None:
    """A line of only "FUNDS" is a heading in a table with headings, and else a row's remains."""
    notes = report.with_role(Role.NOTE, Role.HEADER)
    lone = {
        line.index: line
        for line in notes
        if len(line.filled) == 1
        and _starts_as_record(report, line)
        and not _is_heading(report, line)
    }
    if any(line.index not in lone and line.index < report.last_with_amounts for line in notes):
        return
    for line in lone.values():
        line.role = Role.BROKEN if line.is_ragged else Role.RECORD


def _is_heading(report: Report, line: Line) -> bool:
    """By its words, or by its place: first, or after a blank or what may be a total."""
    before = report.by_index.get(line.index - 1)
    follows_record = (
        not before.is_bare if before else line.index and report.is_plain[line.index - 1]
    )
    is_heading_place = line.is_ragged or len(line.cells) > 2
    is_worded_so = ASSET_CLASS.fullmatch(line.text) or REMARK.match(line.text) or line.text == "1"
    return bool(is_worded_so or (is_heading_place and not follows_record))


def _require_one_header(report: Report) -> None:
    """Under a header in another order, the cells would be read as the wrong columns."""
    cells, headers = report.cells, Headers(report.cells.feed)
    for line in report.with_role(Role.RECORD, Role.NOTE):
        if not line.amounts and len(line.filled) > 1 and line.index < report.last_with_amounts:
            found = headers.match(line.cells)
            # In a file of rates, the one cell "USD" could head both `currency` and `rate`.
            headed = len(set(found.values()))
            if headed > max(1, len(cells.columns) / 2) and found != cells.columns:
                problem = "another header starts a second table. Ask for one table."
                raise cells.refuse_row(line.index, problem)
            if found == cells.columns:
                line.role = Role.HEADER


def _folded(cells: list[str]) -> str:
    return "\x1f".join(fold(cell.lstrip("\ufeff")) for cell in cells).rstrip("\x1f")
