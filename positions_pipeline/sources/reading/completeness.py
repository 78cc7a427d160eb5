"""Refuses a file that has fewer records than it says, or was cut off before its end."""

import re
from bisect import bisect_left

import polars as pl

from positions_pipeline.settings.kinds import IDENTIFIERS
from positions_pipeline.sources.formats.file import CUT_OFF
from positions_pipeline.sources.reading import dates
from positions_pipeline.sources.reading.lines import Line, Role
from positions_pipeline.sources.reading.numbers import looks_like_number
from positions_pipeline.sources.reading.report import Report, without_digits
from positions_pipeline.sources.reading.vocabulary import (
    COUNT,
    PAGE_OF,
    PAGE_WORDS,
    REMARK,
    TRAILER_TYPES,
)

_WHOLE_NUMBER = re.compile(r"(?<![\w.,/-])(\d{1,3}(?:[,.']\d{3})+|\d{1,15})(?![\w/-]|[.,:]\d)")
_RECENT_BREAKS = 100
_ADVICE = "rows are missing or doubled. Ask for the file again."
_LONG_SENTENCE_WORDS = 10
_SAMPLE = 200
_MOST_PAGES = 1899  # so that 1/2024 is a month


def is_count(report: Report, line: Line) -> bool:
    if not _whole_numbers(line.text):
        return False
    if line.cells[0] in TRAILER_TYPES and 0 not in report.cells.columns.values():
        types = report.grid.column(0).head(line.index)
        is_last = line.index >= report.last_with_amounts
        return is_last and types.n_unique() == 1 and types[0] != line.cells[0]
    # ROW and TRL are tickers, and "Holdings" may be a name.
    is_unmistakable = len(line.filled) == 2 and re.search("count|trailer|records", line.text, re.I)
    is_holding = line.amounts and not line.is_bare and not is_unmistakable
    return not is_holding and _has_count_label(line.text)


def states_sum(line: Line) -> bool:
    """True if a trailer states a sum too. A whole number may be just a date or a file number."""
    numbers = list(filter(looks_like_number, line.filled))
    has_cents = any(re.search(r"[.,]\d\d\D*$", number) for number in numbers)
    return has_cents or ("market_value" in line.amounts and len(numbers) > 1)


def require_stated_count(report: Report) -> None:
    trailers = [line for line in report.lines if line.states_count or line.role == Role.BROKEN]
    texts = [" ".join(title) for title in report.grid.titles]
    if not report.grid.has_margins:  # in JSON, a title is a path and a value
        texts = [": ".join(title).rpartition(".")[2] for title in report.grid.titles]
    titles = list(filter(_is_title_count, texts))
    if not trailers and not titles:
        return
    records, last = report.record_mask().arg_true(), report.last_record
    for line in report.with_role(Role.BROKEN):
        # Recognise a trailer in any language: a final label followed by the number of records.
        is_trailer = line.index > last and len(line.filled) == 2 and not line.has_code
        if is_trailer and _whole_numbers(line.text) == [len(records)]:
            line.role = Role.COUNT
    if report.with_role(Role.BROKEN):
        return  # a broken row is refused anyway, and makes the true count unknown
    for title in titles:
        _check_title(report, title, len(records))
    breaks = [0, *(line.index for line in report.lines if line.role != Role.RECORD)]
    above = records.search_sorted(pl.Series(breaks)).to_list()
    for line in trailers:
        place = bisect_left(breaks, line.index, 1)
        # It may count the rows since any recent heading or total, or all of them.
        found = {above[place] - n for n in above[max(place - _RECENT_BREAKS, 0) : place]} - {0}
        stated = _whole_numbers(line.text)
        if {*found, len(records)}.isdisjoint(stated) and not report.is_named_in("drop", line):
            is_of_section = line.index < last or len(trailers) > 1
            count = min(found, default=0) if is_of_section else len(records)
            problem = f"it counts {stated[0]:,} records and there are {count:,}: {_ADVICE}"
            owner = report.entity_near(line.index, -1) if is_of_section else None
            report.refuse(line, problem, owner)


def _check_title(report: Report, title: str, count: int) -> None:
    """Extra records are accepted, because a fund's own count often leaves out its cash."""
    # An HTTP reply's count may cover all of its pages, so it is checked during the download.
    is_page = report.feed.is_http and not report.grid.has_margins
    if (stated := _whole_numbers(title)[0]) > count and not is_page:
        problem = f"it says that it has {stated:,} records and there are {count:,}: {_ADVICE}"
        raise report.cells.file.refuse(problem)


def _is_title_count(text: str) -> bool:
    # "Holdings 2024" is a title, and "Holdings: 2024" a count.
    is_year = re.fullmatch(r"\w+ (19|20)\d\d", text.strip())
    is_count = _has_count_label(text) and len(_whole_numbers(text)) == 1
    return is_count and not is_year and not dates.has_date(text)


def _has_count_label(text: str) -> bool:
    if len(text) > 200:
        return False
    label = re.sub(r"\([^\d)]*\)|[\d\W_]", " ", text.replace("#", "no"))
    return bool(COUNT.fullmatch(" ".join(label.split())))


def _whole_numbers(text: str) -> list[int]:
    numbers = [re.sub(r"\D", "", number) for number in _WHOLE_NUMBER.findall(text)]
    return [int(n) for n in numbers if not (len(n) == 8 and n[:2] in ("19", "20"))]


def require_whole(report: Report) -> None:
    grid = report.grid
    if not grid.has_margins or not len(grid):
        return
    if grid.ends_in_mid_line:
        _require_whole_line(report, len(grid) - 1)
    _require_every_page(report)
    _require_last_total(report)


def _require_whole_line(report: Report, index: int) -> None:
    """Many whole files lack a final line break, so the last row must look cut off too."""
    cells, line = report.cells, report.by_index.get(index)
    if index == report.last_record:
        is_report = bool(report.with_role(Role.TOTAL, Role.HEADER, Role.NOTE))
        # What is left of a total line looks like a small holding that has no identifier.
        is_remnant = line and (not line.amounts or (_lacks_code(report, line) and not line.is_cash))
        if is_report or (is_remnant and cells.has_holdings) or _has_lost_digits(report):
            raise cells.refuse_row(index, f"it stops in the middle of a row: {CUT_OFF}")
    elif line and line.role == Role.NOTE and line.is_ragged and _may_start_a_row(report, line):
        raise cells.refuse_row(index, cells.about_ragged(index))


def _lacks_code(report: Report, line: Line) -> bool:
    has_code_column = not report.cells.columns.keys().isdisjoint(IDENTIFIERS)
    return line.is_bare or (has_code_column and not (line.has_code or "quantity" in line.amounts))


def _may_start_a_row(report: Report, line: Line) -> bool:
    """A footer and a cut-off name may both be several words, but only a footer has a full stop."""
    words = line.text.split()
    is_sentence = len(words) >= _LONG_SENTENCE_WORDS or re.search(r" .*\.$|。$", line.text)
    starts_with_code = any(n == 0 and c != "name" for c, n in report.cells.columns.items())
    is_no_code = starts_with_code and len(line.cells[0].split()) > 2
    is_remark = is_sentence or is_no_code or REMARK.match(line.text) or PAGE_OF.search(line.text)
    return report.last_record == line.index - 1 and not is_remark


def _has_lost_digits(report: Report) -> bool:
    """True if a file's last cell has fewer decimal places than its column otherwise always has."""
    cells = report.cells
    column = cells.grid.cells.to_series(-1).tail(_SAMPLE)
    is_amount = cells.grid.cells.width - 1 in (cells.columns[name] for name in report.amounts)
    if not is_amount or column.dtype != pl.String:
        return False
    *others, last = (re.sub(r"^.*[.,](\d+)\D*$|^.*$", r"\1", cell or "") for cell in column)
    places = {len(decimals) for decimals in others}
    # Three digits after a mark may be thousands. Only a trailing 0 in some cell proves that the
    # column has a fixed number of decimals.
    is_fixed = len(places) == 1 and places != {3} and any(d.endswith("0") for d in others)
    return is_fixed and len(others) > 2 and len(last) < max(places)


def _require_every_page(report: Report) -> None:
    texts = [" ".join(title) for title in report.grid.titles]
    texts += [line.text for line in report.with_role(Role.NOTE)]
    numbered: dict[tuple[str, int], set[int]] = {}
    for text in texts:
        found = PAGE_OF.search(text) if len(text.split()) <= _LONG_SENTENCE_WORDS else None
        if found and int(found[1]) <= int(found[2]) <= _MOST_PAGES:
            word = without_digits("".join(text[: found.start()].split()[-1:]))
            numbered.setdefault((word, int(found[2])), set()).add(int(found[1]))
    headers = 1 + len(report.with_role(Role.HEADER))
    for (word, pages), seen in numbered.items():
        # "3/8" may be a date or a fraction, unless it follows a word like "Page" or is in a series.
        is_of_pages = len(seen) > 1 or (1 in seen and headers > 1) or word in PAGE_WORDS
        # If only the breaks are numbered, the first or the last page has no number.
        if is_of_pages and len(seen) < pages - (headers >= pages):
            problem = f"it has {len(seen)} of its {pages} pages. Ask for the whole report."
            raise report.cells.file.refuse(problem)


def _require_last_total(report: Report) -> None:
    """If the earlier sections end with a total and the last does not, the file was cut off."""
    totals, last = report.with_role(Role.TOTAL), report.last_record
    if not totals or totals[-1].index > last or report.record_near(totals[-1].index, -1) is None:
        return
    first = report.record_near(totals[-1].index, 1) or 0
    headings = report.with_role(Role.NOTE, Role.HEADER)
    is_headed = any(totals[-1].index < line.index < first for line in headings)
    ending = report.by_index.get(last)
    if is_headed and not (ending and (ending.gaps or ending.is_cash)):
        problem = f"the sections above end in a total and this one does not: {CUT_OFF}"
        raise report.cells.refuse_row(last, problem)
