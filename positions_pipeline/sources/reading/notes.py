"""Distinguishes records from titles, headings, remarks, page numbers and labelled totals."""

import re

from positions_pipeline.model.spelling import fold, is_cash
from positions_pipeline.settings.kinds import (
    DATE_COLUMNS,
    IDENTIFIERS,
    NAMING,
    Kind,
    TransactionType,
)
from positions_pipeline.sources.reading import dates
from positions_pipeline.sources.reading.completeness import is_count, states_sum
from positions_pipeline.sources.reading.headers import Headers
from positions_pipeline.sources.reading.lines import Line, Role
from positions_pipeline.sources.reading.numbers import looks_like_number
from positions_pipeline.sources.reading.report import Report, without_digits
from positions_pipeline.sources.reading.sections import page_numbers
from positions_pipeline.sources.reading.sums import SUMMED
from positions_pipeline.sources.reading.vocabulary import (
    ASSET_CLASS,
    BALANCE,
    ENTITY_TITLE,
    MEMO,
    MENTIONS_TOTAL,
    REMARK,
)

# No record has this many words in a column of codes.
_SENTENCE_WORDS = 4
_LONGEST_NAME = 200
_CODE_COLUMNS = (*IDENTIFIERS, *DATE_COLUMNS, "portfolio_id", "benchmark_id", "currency", "type")
# Matches a sentence but not a security's name. A name has few lower-case words, and ends in a full
# stop only after an abbreviation such as "Inc".
_SENTENCE = re.compile(r".+ .+ [^\W\dA-Z]{4,}[.!]$|(?>.*? [^\W\dA-Z]{2,}\b){4}|(\S+\s+){14}", re.S)
# "March 8, 2024" in a remark, which its comma has split into two cells.
_SPLIT_DATE = re.compile(r"\w+ \w+ [^\W\d]{3,}\.? \d\d?,(19|20)\d\d\b")


def give_roles(report: Report) -> None:
    grid = report.grid
    if grid.has_margins:
        _find_headers(report)
    pages = 1 + len(report.with_role(Role.HEADER))
    titles = {without_digits(" ".join(title)) for title in grid.titles} - {""}
    for line in report.with_role(Role.RECORD):
        if grid.has_margins and is_count(report, line):
            line.states_count = True
            line.role = Role.TOTAL if states_sum(line) else Role.COUNT
        elif pages > 1 and _is_top_or_foot_of_page(line, pages, titles):
            line.role = Role.NOTE
        elif _is_labelled_total(report, line):
            line.role = Role.TOTAL
        elif report.cells.has_holdings and _is_memo(line):
            line.role = Role.NOTE
        elif line.is_ragged:
            line.role = Role.BROKEN if _is_broken_record(report, line) else Role.NOTE
        elif not line.amounts and grid.has_margins and not _may_be_record(report, line):
            line.role = Role.NOTE
    if report.cells.has_holdings and grid.has_margins:
        _find_headings(report)


def _find_headers(report: Report) -> None:
    """Marks a repeated header. Refuses a different one, whose rows would be misread."""
    cells, headers = report.cells, Headers(report.feed)
    for line in report.lines:
        if not line.amounts and len(line.filled) >= min(2, len(cells.columns)):
            found = headers.match([cell.lstrip("\ufeff") for cell in line.cells])
            # In a file of rates, the one cell "USD" could head both `currency` and `rate`.
            is_header = len(set(found.values())) > max(1, len(cells.columns) / 2)
            if found == cells.columns:
                line.role = Role.HEADER
            elif is_header and line.index < report.last_with_amounts:
                said = "another header starts a second table. Set `section`, or ask for one table."
                raise cells.refuse_row(line.index, said)


def _is_top_or_foot_of_page(line: Line, pages: int, titles: set[str]) -> bool:
    """True if the line is a repeated title or a page number, in any column."""
    if line.amounts and not line.is_bare and len(line.filled) > 1:
        return False
    if without_digits(" ".join(line.cells)) in titles:
        return True
    is_alone = len(line.filled) == 1 or (not line.amounts and not line.has_code)
    return is_alone and any(0 < page <= pages for page in page_numbers(line.filled))


def _is_labelled_total(report: Report, line: Line) -> bool:
    feed = report.feed
    if feed.kind == Kind.TRANSACTIONS:
        # A row that has a type is a transaction, whatever its description says.
        kind = line.named.get("type")
        is_untyped = kind is None or (kind == line.total_label and kind not in feed.types)
        return line.total_label is not None and is_untyped
    has_figure = bool(line.amounts) or line.is_ragged or line.gaps > 0
    is_total = report.cells.has_holdings and line.says_total and has_figure
    return is_total and not (report.is_named_in("keep", line) or _is_a_balance(report, line))


def _is_a_balance(report: Report, line: Line) -> bool:
    """True for a line of cash such as "Total receivables" that has no such lines above to sum."""
    feed, asset_class = report.feed, fold(line.named.get("asset_class", ""))
    is_of_cash = asset_class in map(fold, ["cash", *feed.cash_classes, *feed.accrual_classes])
    if not (is_of_cash and line.amounts and BALANCE.search(line.total_label or "")):
        return False
    above = report.record_near(line.index, -1)
    cells = [] if above is None else report.grid.row(above)
    names = [cell for cell in cells if fold(cell) != asset_class]
    is_alike = any(map(BALANCE.search, names)) or (names != cells and not is_cash(*names))
    may_sum_it = is_alike and not any(map(MENTIONS_TOTAL.fullmatch, names))
    return not (may_sum_it and any(line.amounts.get(name) for name in SUMMED))


def _may_be_record(report: Report, line: Line) -> bool:
    """True if a line without amounts may be a record whose amounts are missing."""
    if _is_remark(line) or _is_title(report, line):
        return False
    if not report.cells.has_holdings:
        kind = line.named.get("type", "")
        return len(line.filled) > 1 or kind in (*report.feed.types, *TransactionType)
    has_bad_cell = any(report.cells.parsed[n].is_unreadable[line.index] for n in report.amounts)
    return (has_bad_cell and len(line.filled) > 1) or not line.named.keys().isdisjoint(NAMING)


def _is_broken_record(report: Report, line: Line) -> bool:
    """A remark may be split at its commas too, but it seldom has a number in a cell of its own."""
    if _is_title(report, line) or _SPLIT_DATE.search(",".join(line.cells[:2])):
        return False
    is_dated = any(dates.is_date(line.named.get(name, "")) for name in DATE_COLUMNS)
    starts_as_record = line.has_code or is_dated or report.entity_in(line) is not None
    if len(line.filled) < 2:
        is_number = looks_like_number(line.text) and not line.text.startswith("- ")
        is_heading = report.is_beside_gap(line.index, -1) or ASSET_CLASS.fullmatch(line.text)
        return is_number or (starts_as_record and not (is_heading or _is_remark(line)))
    has_size = line.amounts.keys() & {"market_value", "weight", "amount"}
    has_number = any(map(looks_like_number, line.filled))
    return starts_as_record or (has_number and (bool(has_size) or not _is_remark(line)))


def _is_title(report: Report, line: Line) -> bool:
    """True if the line is a title made of a label and a value, such as "Account", "123"."""
    label = line.filled[0] if line.filled else ":"
    is_account = not line.has_code and ENTITY_TITLE.fullmatch(line.text)
    return label.endswith(":") or without_digits(label) in report.title_labels or bool(is_account)


def _is_remark(line: Line) -> bool:
    codes = [line.named[name] for name in _CODE_COLUMNS if name in line.named]
    words = [code for code in codes if not looks_like_number(code)]
    has_sentence = any(len(code.split()) >= _SENTENCE_WORDS for code in words)
    remarks = (REMARK.match(cell) or _SENTENCE.match(cell[:_LONGEST_NAME]) for cell in line.words)
    is_lone_remark = line.is_lone_name and any(remarks)
    return is_lone_remark or (not line.has_code and (has_sentence or "。" in line.text))


def _is_memo(line: Line) -> bool:
    return not line.has_code and any(map(MEMO.fullmatch, line.words))


def _find_headings(report: Report) -> None:
    """A lone name is a holding with no amounts, unless its place shows a heading or a footer."""
    has_totals, has_headings = bool(report.with_role(Role.TOTAL)), False
    lone_names = sum(not n.amounts and n.is_lone_name for n in report.with_role(Role.RECORD))
    for line in report.with_role(Role.RECORD):
        is_set_apart = _is_set_apart(report, line)
        is_below = line.index > report.last_with_amounts
        if is_below and is_set_apart and report.has_codes and not line.has_code:
            line.role = Role.NOTE
        if line.amounts or line.role == Role.NOTE or not line.is_lone_name:
            continue
        is_group = bool(ASSET_CLASS.fullmatch(line.words[0]))
        is_no_security = is_group or (report.has_codes and not line.has_code)
        # A total would reveal a missing amount, and a word in a column of codes is no security.
        is_stray = is_no_security and not line.is_cash and (has_totals or "name" not in line.named)
        if is_below:
            is_note = is_set_apart or is_stray
        elif is_set_apart:
            # A single heading must name an asset class, or be outside the name column.
            is_heading = is_no_security and (lone_names > 1 or is_group or "name" not in line.named)
            is_heading &= has_headings or not _is_cash_row(report, line)
            is_note = has_totals or is_heading
        else:
            is_note = is_stray or (is_no_security and has_headings)
        if is_note:
            line.role, has_headings = Role.NOTE, True


def _is_set_apart(report: Report, line: Line) -> bool:
    """True if the row above this line is not a record, or may turn out to be a total."""
    above = report.by_index.get(line.index - 1)
    if above and above.amounts and above.gaps and not (above.has_code or above.is_cash):
        return True
    return report.is_beside_gap(line.index, -1)


def _is_cash_row(report: Report, line: Line) -> bool:
    """A lone "Cash" is a holding and no heading, if the next record is not cash."""
    below = report.record_near(line.index, 1)
    return line.is_cash and below is not None and not is_cash(*report.grid.row(below))
