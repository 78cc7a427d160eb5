"""Splits a table at each repeated header: a new page, another account, or an appended file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.delivery import refusal
from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.settings.kinds import NAMING
from positions_pipeline.sources.reading import dates
from positions_pipeline.sources.reading.lines import Line, Role
from positions_pipeline.sources.reading.report import Report, without_digits
from positions_pipeline.sources.reading.vocabulary import ASSET_CLASS, ENTITY_TITLE, PAGE_OF

_PAGE = re.compile(r"(?:[^\W\d]{1,8}\.?:? ?|[-–—(\[] ?)?(\d{1,4})(?: ?[-–—)\]页頁]| ?ページ)?")
_ENTITY_CODE = re.compile(r"[A-Z0-9][A-Z0-9._-]+")
_ENDING_LINES = 20
_LONGEST_TITLE_WORDS = 8


@dataclass(frozen=True)
class Section:
    """A part of a table that starts at a header, or at a title naming a portfolio or benchmark."""

    start: int
    titles: list[list[str]]
    header: Line | None = None
    """The repeated header line that starts the section, if there is one."""


def find(report: Report) -> list[Section]:
    """Returns the table's sections, and tells `report` whose they are if their titles say."""
    sections = [Section(0, report.grid.titles)]
    notes: list[Line] = []
    for line in report.lines:
        if notes and (report.record_near(line.index, -1) or 0) > notes[-1].index:
            notes = []
        if line.role == Role.HEADER:
            sections.append(Section(line.index, [note.cells for note in notes], line))
            notes = []
        elif line.role == Role.NOTE:
            notes.append(line)
            if _labelled_entity([line.cells]) and not _precedes_header(report, line):
                sections.append(Section(line.index, [line.cells]))
    feed = report.feed
    if feed.has_entities and feed.entity_column not in report.texts:
        _name_entities(report, sections)
    return sections


def spread(values: pl.Series, sections: Sequence[Section], length: int) -> pl.Series:
    """Expands one value per section into one value per row."""
    starts = pl.Series([section.start for section in sections])
    return values.gather(starts.search_sorted(pl.int_range(length, eager=True), side="right") - 1)


def page_numbers(cells: Sequence[str]) -> list[int]:
    """Returns the possible page numbers in a line, such as 2 for "Page 2", "- 2 -" or "2 of 5"."""
    text = " ".join(cells)
    if ENTITY_TITLE.fullmatch(text):
        return []
    found = [PAGE_OF.search(text), *map(_PAGE.fullmatch, [text, *cells[-1:]])]
    return [int(number[1]) for number in found if number]


def require_no_repeat(report: Report, sections: Sequence[Section]) -> None:
    """A repeated header needs a title or page number before it, and new rows below it."""
    if len(sections) == 1:
        return
    names = [report.texts[name] for name in (*NAMING, "as_of", "ex_date") if name in report.texts]
    names += [] if report.entities is None else [report.entities]
    labels, first_rows = report.feed.as_of_label, set()
    for section, first in zip(sections, _first_records(report, sections), strict=True):
        if section.header and not _is_introduced(report, section):
            raise _appended(report, section.start)
        if first is None:
            continue
        before = report.record_near(first, -1)
        key = (*(name[first] for name in names), dates.after_label(section.titles, labels))
        is_next_lot = (
            before is not None
            and all(name[before] == name[first] for name in names)
            and report.grid.row(before) != report.grid.row(first)
            and any(map(page_numbers, map(_filled, section.titles)))
        )
        if key in first_rows and not is_next_lot:
            raise _appended(report, section.start)
        first_rows.add(key)


def _first_records(report: Report, sections: Sequence[Section]) -> Iterator[int | None]:
    for start, end in pairwise([*(section.start for section in sections), len(report.grid)]):
        first = report.record_near(start - 1, 1)
        yield None if first is None or first >= end else first


def _is_introduced(report: Report, section: Section) -> bool:
    """True if a title, page number or page break explains the section's repeated header."""
    entities = [report.entity_near(section.start, step) for step in (-1, 1)]
    if entities[0] != entities[1] and section.titles:
        return True
    titles = [title for title in map(_filled, section.titles) if title]
    if report.grid.has_page_breaks or any(map(page_numbers, titles)):
        return True
    own = set(map(_text, titles))
    top = {_text(title) for title in report.grid.titles} - {""}
    ending = {n.text for n in report.lines[-_ENDING_LINES:] if n.index > report.last_record}
    new = own - top - ending
    # A new title replaces the first table's title, or a footer recurs with a different number.
    is_numbered = not set(map(without_digits, new)).isdisjoint(map(without_digits, ending))
    return bool(new and (top - own or is_numbered)) or any(map(ASSET_CLASS.fullmatch, new))


def _appended(report: Report, index: int) -> DeliveryError:
    said = "the header is repeated: the file was appended to, or holds a second table."
    place = report.cells.place(index)
    return refusal(report.feed, place, f"{said} Ask for one table.", "no_duplicates")


def _precedes_header(report: Report, line: Line) -> bool:
    following = report.record_near(line.index, 1) or len(report.grid)
    between = (report.by_index.get(index) for index in range(line.index, following))
    return any(other and other.role == Role.HEADER for other in between)


def _name_entities(report: Report, sections: list[Section]) -> None:
    names = [_labelled_entity(section.titles) for section in sections]
    if len(set(filter(None, names))) < 2 and not (any(names[1:]) and not names[0]):
        names = _unlabelled_entities(sections) or names
    expected = [*(report.feed.listed_entities or []), *filter(None, [report.cells.requested_for])]
    current, entities = None, []
    for name in names:
        # "GROWTH (continued)" still means GROWTH.
        if name and not (current and re.fullmatch(rf"{re.escape(current)} ?\(\D*\)", name)):
            words = [fold(word) for word in (name, *name.split())]
            current = next((entity for entity in expected if fold(entity) in words), name)
        entities.append(current)
    firsts = zip(entities, _first_records(report, sections), strict=True)
    filled = [entity for entity, first in firsts if first is not None]
    if None in filled and any(filled):
        start = next(s.start for s, entity in zip(sections, entities, strict=True) if entity)
        problem = "it starts another account's table, and no title names the account above it."
        advice = "Ask for a title on each table, or for an account column."
        raise report.cells.refuse_row(start, f"{problem} {advice}")
    # A lone title may use any name for its account, so it counts only if the feed expects it.
    if len(set(filter(None, entities))) > 1 or set(filled) & set(expected):
        values = pl.Series(entities, dtype=pl.Categorical)
        report.set_title_entities(spread(values, sections, len(report.grid)))


def _labelled_entity(titles: list[list[str]]) -> str | None:
    """Returns the portfolio or benchmark named in a title such as "Account: GROWTH", if any."""
    for title in map(_filled, reversed(titles)):
        text = f"{title[0].rstrip(':')}: {title[1]}" if len(title) > 1 else _text(title)
        for spelling in (*title[:1], text):
            if found := ENTITY_TITLE.fullmatch(spelling):
                return tidy(found[1])
    return None


def _unlabelled_entities(sections: list[Section]) -> list[str | None]:
    """Names each section's account by the title that differs between them, in any language."""
    top, *later = (
        [tuple(title) for title in map(_filled, section.titles) if _may_name_entity(title)]
        for section in sections
    )
    new = [[title for title in block if title not in top] for block in later]
    # A title that appears above several different accounts' tables is the report's own title.
    common = {title for block, own in zip(later, new, strict=True) if own for title in block}
    first = [title for title in top if title not in common][-1:]
    if not first or not any(new):
        return []
    blocks = [own or [t for t in each if t in first] for each, own in zip(later, new, strict=True)]
    names = [block[-1][-1].rpartition(": ")[2] if block else "" for block in [first, *blocks]]
    if any(map(ASSET_CLASS.fullmatch, names)):
        return []
    # "Tili GROWTH" and "Tili VALUE": the same word, then a code.
    words = {name.rpartition(" ")[0] for name in names if name}
    codes = [name.rpartition(" ")[2] for name in names]
    are_codes = len(words) == 1 and all(_ENTITY_CODE.fullmatch(code) for code in codes if code)
    return [tidy(name) for name in (codes if are_codes else names)]


def _may_name_entity(title: list[str]) -> bool:
    text = _text(title)
    is_remark = len(text.split()) > _LONGEST_TITLE_WORDS or text.endswith((".", "。"))
    is_page = any(page < 100 for page in page_numbers(title))
    return bool(re.match(r"\w", text)) and not (is_remark or is_page or dates.has_date(text))


def _filled(cells: list[str]) -> list[str]:
    return [" ".join(cell.split()) for cell in cells if cell.strip()]


def _text(cells: list[str]) -> str:
    return " ".join(_filled(cells))
