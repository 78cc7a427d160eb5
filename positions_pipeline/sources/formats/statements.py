"""Reads a broker's statement: a CSV file of several tables. The `section` setting picks one.

- In an activity statement each line starts with its section, then with Header, Data or Total.
- In a Flex file a section runs from BOS to EOS, or each line starts with HEADER or DATA.
- In any other file a section starts with a title of its own, after a blank line.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import groupby, pairwise
from typing import NamedTuple

import polars as pl

from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.sources.formats import delimited
from positions_pipeline.sources.formats.file import CUT_OFF, File
from positions_pipeline.sources.formats.grid import (
    Grid,
    HeaderFinder,
    quoted,
    text_frame,
    without_rows,
)

_HEAD_BYTES = 1 << 14
# Matches the start of an activity statement or a Flex file, after quotes are removed and the
# separator is replaced by a comma.
_TAGGED = re.compile(
    r"\ABOS,[A-Z]{4}\b|^BOF,.*^BOS,|^HEADER,[A-Z]{4},.*^DATA,|^[^,\n]+,Header,.*^[^,\n]+,Data,",
    re.M | re.S,
)
# A statement may list the same holdings or trades at several levels of detail. Only one level is
# read: the first in this list that the statement has.
_LEVELS = ("order", "execution", "trade", "detail", "summary", "lot")
_LEVEL_KEYS = ("DataDiscriminator", "LevelOfDetail", "levelOfDetail")
_OTHER_LEVELS = ("closedlot", "symbolsummary", "assetsummary", "washsale")
_OF_A_CURRENCY_TRADE = {"Symbol", "Quantity", "Currency", "Proceeds"}
_FACTS = ("statement", "accountinformation")

Row = dict[str, str]


@dataclass
class _Section:
    name: str
    title: str = ""
    header: list[str] = field(default_factory=list)
    """The most recent header row. A section may have a new header for each asset class."""
    headings: dict[str, None] = field(default_factory=dict)
    rows: dict[int, Row] = field(default_factory=dict)
    """The data rows, keyed by line number."""
    totals: dict[int, Row] = field(default_factory=dict)
    problems: list[tuple[int, str]] = field(default_factory=list)

    def add(self, kind: str, cells: list[str], number: int) -> None:
        row = {name: cell for name, cell in zip(self.header, cells, strict=False) if name}
        if kind == "header":
            self.header = cells[: max((n + 1 for n, cell in enumerate(cells) if cell), default=0)]
            self.headings |= dict.fromkeys(filter(None, cells))
        elif kind == "total":
            self.totals[number] = row
        elif kind == "data" and (len(cells) < len(self.header) or any(cells[len(self.header) :])):
            self.problems.append((number, f"its cells do not fit its header, or {CUT_OFF}"))
        elif kind == "data":
            self.rows[number] = row


class _Title(NamedTuple):
    text: str
    line: int
    header: tuple[str, ...]


def is_tagged(content: bytes) -> bool:
    return _separator(content) is not None


def _separator(content: bytes) -> str | None:
    head = content[:_HEAD_BYTES].decode(errors="replace").replace('"', "").replace("\r", "\n")
    tag = re.search(r"(?:BOS|HEADER|Header)([,;\t|])", head)
    return tag[1] if tag and _TAGGED.search(head.replace(tag[1], ",")) else None


def section_names(file: File) -> list[str]:
    """Returns the names of the file's tables, or [] if the file is a single table."""
    if is_tagged(file.content):
        return [section.name for section in _tagged_sections(file)]
    titles = _titles(file)
    # Tables with the same header are the parts of one report.
    are_different = 1 < len({title.header for title in titles}) == len(titles)
    return [title.text for title in titles] if are_different else []


def read(file: File, finder: HeaderFinder) -> Grid:
    feed = file.feed
    file.require_share(len(file.content), "a statement")
    if not is_tagged(file.content):
        return _read_titled(file, finder)
    sections = _tagged_sections(file)
    wanted = fold(feed.section or "")
    section = next((s for s in sections if wanted and wanted in map(fold, (s.name, s.title))), None)
    if section is None:
        return _absent(file, [each.name for each in sections])
    for number, problem in section.problems:
        raise file.refuse(problem, number)
    rows = at_one_level(section.rows)
    if feed.kind == Kind.TRANSACTIONS:
        table = [(n, each) for n, row in rows.items() for each in _transactions(row, section, feed)]
    else:
        table = sorted((rows | _checkable_totals(rows, section.totals)).items())
    header = list(section.headings | {name: None for _, row in table for name in row})
    cells = text_frame([[row.get(name, "") for name in header] for _, row in table], len(header))
    facts = (row for s in sections if fold(s.name) in _FACTS for row in s.rows.values())
    # For a period such as "May 1 - May 9", the last day is the statement's date.
    titles = [[cell.rpartition(" - ")[2] for cell in [*row.values()][2:]] for row in facts]
    numbers = pl.Series([number for number, _ in table], dtype=pl.Int32)
    return Grid(header if table else [], cells, numbers, titles, has_margins=False)


def _absent(file: File, names: list[str]) -> Grid:
    """Refuses a statement that lacks the section. On a day without trades, brokers omit theirs."""
    feed = file.feed
    if feed.section and names and (feed.kind == Kind.TRANSACTIONS or feed.may_be_empty):
        return without_rows([])
    start = f"it has no section {feed.section!r}" if feed.section else "it is a statement"
    advice = f"Set `section` to one of {', '.join(map(quoted, names))}." if names else ""
    raise file.refuse(f"{start}. {advice or 'Take `section` out.'}")


def _tagged_sections(file: File) -> list[_Section]:
    separator = _separator(file.content) or ","
    lines = csv.reader(io.StringIO(file.content.decode(), newline=""), delimiter=separator)
    sections: dict[str, _Section] = {}
    opened: _Section | None = None
    rows_before, is_file_open = 0, False
    try:
        for cells in ([cell.strip() for cell in line] for line in lines if "".join(line).strip()):
            tag, second, third, *_ = *cells, "", ""
            if tag in ("BOF", "EOF") and not opened:
                is_file_open = tag == "BOF"
            elif tag == "BOS" and not opened:
                opened = sections.setdefault(second, _Section(second, third))
                opened.header, rows_before = [], len(opened.rows)
            elif tag == "EOS" and opened and second == opened.name:
                count = len(opened.rows) - rows_before
                if third.isdigit() and int(third) != count:
                    problem = f"it counts {third} records and there are {count}. Ask for it again."
                    opened.problems.append((lines.line_num, problem))
                opened = None
            elif tag in ("HEADER", "DATA"):
                section = sections.setdefault(second, _Section(second))
                section.add(tag.lower(), cells[2:], lines.line_num)
            elif opened:
                opened.add("data" if opened.header else "header", cells, lines.line_num)
            elif second in ("Header", "Data", "Total"):
                # The totals of dividends and fees are marked as data, and cannot be checked.
                kind = "sum" if second == "Data" and third.startswith("Total") else second.lower()
                sections.setdefault(tag, _Section(tag)).add(kind, cells, lines.line_num)
    except csv.Error:
        raise file.oversized_cell(file.content) from None
    if opened or is_file_open:
        raise file.refuse(f"it has no {'EOS' if opened else 'EOF'} line: {CUT_OFF}")
    return list(sections.values())


def at_one_level(rows: dict[int, Row]) -> dict[int, Row]:
    levels = {n: fold("".join(row.get(key, "") for key in _LEVEL_KEYS)) for n, row in rows.items()}
    present = set(levels.values())
    chosen = next((level for level in _LEVELS if level in present), None)
    repeated = {*_LEVELS, *_OTHER_LEVELS} - {chosen}
    return {number: row for number, row in rows.items() if levels[number] not in repeated}


def _checkable_totals(rows: dict[int, Row], totals: dict[int, Row]) -> dict[int, Row]:
    """Returns the totals of rows in one currency. Any other is converted, and no plain sum."""
    checkable = {}
    for is_total, run in groupby(sorted(rows | totals), key=totals.__contains__):
        numbers = list(run)
        if is_total:
            checkable[numbers[0]] = totals[numbers[0]]
        elif len({rows[number].get("Currency") for number in numbers}) > 1:
            break
    return checkable


def _transactions(row: Row, section: _Section, feed: Feed) -> Iterator[Row]:
    """Derives the `Type` and net `Amount` that an activity statement's row lacks."""
    if not feed.signed or "Header" not in section.headings or "Type" in section.headings:
        yield row
    elif section.name != "Trades":
        security = re.match(r"(\S[^(]*?) ?\([A-Z]{2}\w{10}\)", row.get("Description", ""))
        yield {"Symbol": security[1] if security else ""} | row | {"Type": section.name}
    elif row.get("Asset Category") == "Forex" and row.keys() >= _OF_A_CURRENCY_TRADE:
        # For EUR.USD, the quantity is in euros, the proceeds in dollars, and the fee in the
        # account's base currency.
        legs = [("exchange", row["Symbol"][:3], row["Quantity"])]
        legs += [("exchange", row["Currency"], row["Proceeds"])]
        legs += [("fee", name[-3:], row[name]) for name in row if name.startswith("Comm in ")]
        row = row | dict.fromkeys(("Symbol", "Quantity", "T. Price", "Asset Category"), "")
        for kind, currency, amount in legs:
            yield row | {"Type": kind, "Currency": currency, "Amount": amount}
    else:
        kind = "sell" if row.get("Quantity", "").startswith("-") else "buy"
        # A future has a notional value instead of proceeds, so only its costs move cash.
        has_cash = row.keys() & {"Proceeds", "Notional Value"}
        yield ({"Amount": _after_costs(row)} if has_cash else {}) | row | {"Type": kind}


def _after_costs(row: Row) -> str:
    """A trade's proceeds net of commission. A cell that is no number stays, to be refused later."""
    cells = [row.get(name) or "0" for name in ("Proceeds", "Comm/Fee")]
    if not all(re.fullmatch(r"-?(\d+|\d{1,3}(,\d{3})+)(\.\d+)?", cell) for cell in cells):
        return " + ".join(cells)
    return f"{sum(Decimal(cell.replace(',', '')) for cell in cells):f}e0"


def _titles(file: File) -> list[_Title]:
    """Returns the titles of the file's tables: single cells between a blank line and a header."""
    written = (line.decode().strip() for line in file.content.splitlines())
    lines = [[cell for cell in re.split(r'\s*[,;\t|"]\s*', line) if cell] for line in written]
    filled = [index for index, cells in enumerate(lines) if cells]
    return [
        _Title(lines[index][0], index, tuple(lines[below]))
        for index, below in pairwise(filled)
        if len(lines[index]) == 1 < len(lines[below])
        and not (index and lines[index - 1])
        and not any(re.fullmatch(r"[-+($€£\d.,%) ]+", cell) for cell in lines[below])
    ]


def _read_titled(file: File, finder: HeaderFinder) -> Grid:
    feed = file.feed
    titles, lines = _titles(file), file.content.splitlines(keepends=True)
    starts = [title.line for title in titles if fold(title.text) == fold(feed.section or "")]
    if not starts:
        return _absent(file, [title.text for title in titles])
    if len(starts) > 1:
        raise file.refuse(f"it has the section {feed.section!r} twice. Ask for one.")
    end = next((title.line for title in titles if title.line > starts[0]), len(lines))
    grid = delimited.read(replace(file, content=b"".join(lines[starts[0] : end])), finder)
    top = [[line.decode().strip()] for line in lines[: titles[0].line]]
    return replace(grid, row_numbers=grid.row_numbers + starts[0], titles=[*top, *grid.titles])
