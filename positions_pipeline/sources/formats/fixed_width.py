"""Reads text whose columns stand at the places that the feed's `widths` gives."""

import re
from itertools import pairwise

from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.kinds import NUMBER_COLUMNS
from positions_pipeline.sources.formats.file import CUT_OFF, MOST_ODD_LINES, File
from positions_pipeline.sources.formats.grid import (
    HEADER_SEARCH_ROWS,
    Grid,
    HeaderFinder,
    numbered,
    text_frame,
)
from positions_pipeline.sources.reading.dates import has_date
from positions_pipeline.sources.reading.numbers import is_absent, looks_like_number

_PHRASE = re.compile(r"\S+(?: \S+)*")
_RULE = re.compile(r"[-=_ \x1a]*")
_TWO_OF_A_NUMBER = re.compile(r"[-+(\d.,')]{2}")
_LOST_AMOUNT = re.compile(r"(?i)#.*|err(or)?|n/?a|null|nan")
# A first or last line such as H20240308 or TRL000120.
_ENVELOPE = re.compile(r"(?:H|HDR|HEADER|T|TRLR?|TRAILER|Z|EOF)(\d+)")


def read(file: File, finder: HeaderFinder) -> Grid:
    header, lines = list(file.feed.widths), _lines(file)
    file.require_share(len(file.content) + 4 * len(lines) * len(header), "fixed-width text")
    amounts = [header[n] for name, n in finder.match(header).items() if name in NUMBER_COLUMNS]
    columns = _Columns(file, amounts)
    top = next((n for n, line in enumerate(lines) if columns.may_be_record(line)), len(lines))
    own_header = next(filter(None, reversed(lines[:top])), None)
    rows, ragged, records = [], {}, {}
    for index, line in enumerate(lines[top:]):
        row = header if line == own_header else columns.cells(line)
        if columns.has_amount(line):
            records[top + index + 1] = line
        elif amounts and line != own_header and not columns.fit(line):
            trailer = _ENVELOPE.fullmatch(line)
            count = trailer and ["TRAILER", trailer[1].lstrip("0") or "0"]
            ragged[index] = count or _PHRASE.findall(line)
            row = [*ragged[index], *[""] * len(header)][: len(header)]
        rows.append(row)
    if len(ragged) > MOST_ODD_LINES:
        raise file.too_many_odd_lines()
    columns.require_whole_numbers(records)
    cells, titles = text_frame(rows, len(header)), [*map(_PHRASE.findall, lines[:top])]
    row_numbers, has_pages = numbered(top + 1, len(rows)), b"\f" in file.content
    return Grid(header, cells, row_numbers, titles, ragged, has_page_breaks=has_pages)


class _Columns:
    def __init__(self, file: File, amounts: list[str]) -> None:
        self._file, widths = file, file.feed.widths
        self._spans = {name: slice(first - 1, last) for name, (first, last) in widths.items()}
        self._width = max(span.stop for span in self._spans.values())
        self._amounts = [self._spans[name] for name in amounts]

    def cells(self, line: str) -> list[str]:
        return [line[span].strip() for span in self._spans.values()]

    def fit(self, line: str) -> bool:
        """True if no word of the line is split between columns, or left outside them."""
        return " ".join(self.cells(line)).split() == line.split() and not _ENVELOPE.fullmatch(line)

    def has_amount(self, line: str) -> bool:
        is_envelope = _ENVELOPE.fullmatch(line) and len(line) != self._width
        return not is_envelope and any(looks_like_number(line[span]) for span in self._amounts)

    def may_be_record(self, line: str) -> bool:
        """False for a title, or for the header, whose words over the amounts are no numbers."""
        if not self._amounts:
            return bool(line) and fold("".join(self.cells(line))) != fold("".join(self._spans))
        cells = [line[span].strip() for span in self._amounts]
        if all(is_absent(cell) or looks_like_number(cell) for cell in cells):
            return self.has_amount(line) or (self.fit(line) and line.isupper())
        is_spoiled = any(re.search(r"\d", cell) or _LOST_AMOUNT.fullmatch(cell) for cell in cells)
        return is_spoiled and (self.fit(line) or not has_date(line))

    def require_whole_numbers(self, records: dict[int, str]) -> None:
        """Refuses a line that is shifted or cut short, so that a number would lose digits."""
        covered = {place for span in self._spans.values() for place in range(span.start, span.stop)}
        for span in self._amounts:
            edges = [(span.start - 1, span.start), (span.stop, span.stop)]
            for outside, edge in ((n, edge) for n, edge in edges if edge and n not in covered):
                for row, line in records.items():
                    if _TWO_OF_A_NUMBER.fullmatch(line[edge - 1 : edge + 1]):
                        said = f"a number goes on at character {outside + 1}, outside its column."
                        advice = "Correct `widths`, or name there the column next to it."
                        raise self._file.refuse(f"{said} {advice}", row)
            # The last place may be kept for a sign. Numbers on the left end anywhere in the column.
            short = [row for row, line in records.items() if span.start < len(line) < span.stop - 1]
            is_on_the_right = any(line[span].startswith((" ", "0")) for line in records.values())
            if len(short) == 1 < len(records) and is_on_the_right:
                raise self._file.refuse(f"it stops in the middle of a row: {CUT_OFF}", short[0])


def proposed_widths(file: File, finder: HeaderFinder) -> dict[str, list[int]]:
    """Returns the columns of a table that is aligned by spaces under a header, or else {}."""
    lines = _lines(file)[:HEADER_SEARCH_ROWS]
    header = max(lines, key=lambda line: len(finder.match(line.split())))
    rows = [row for row in lines[lines.index(header) + 1 :] if re.search(r"\S  .*\d", row)]
    if not rows or "  " not in header.strip() or re.search("[,;|\t]", header):
        return {}
    used = {n for row in rows for found in _PHRASE.finditer(row) for n in range(*found.span())}
    starts = [0]
    for left, right in pairwise(re.finditer(r"\S+", header)):
        free = [place for place in range(left.end(), right.start()) if place not in used]
        has_values = used.intersection(range(starts[-1], left.end())) and max(used) >= right.start()
        if free and (has_values or right.start() > left.end() + 1):
            # A column that is aligned on the right grows to the left, so it takes the room between.
            is_on_the_left = right.start() - 1 in free and rows[0][right.start() :][:1].strip()
            starts.append(right.start() if is_on_the_left else free[0] + 1)
    spans = pairwise([*starts, max(map(len, [header, *rows]))])
    return {header[start:end].strip(): [start + 1, end] for start, end in spans}


def _lines(file: File) -> list[str]:
    lines = re.split(r"\r\n?|\n", file.text().replace("\f", "").rstrip("\r\n"))
    return ["" if _RULE.fullmatch(line) else line.rstrip() for line in lines]
