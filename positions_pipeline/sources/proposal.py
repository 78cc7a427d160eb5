"""Works out a feed block for an unknown file, then proves it by reading the file with it."""

import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import pyarrow as pa
from stdnum import cusip, isin
from stdnum.gb import sedol

from positions_pipeline.core.columns import distinct
from positions_pipeline.core.delivery import Part
from positions_pipeline.core.identifiers import fold
from positions_pipeline.settings import AMOUNTS, Feed
from positions_pipeline.sources import dates, numbers
from positions_pipeline.sources.formats import read_grid
from positions_pipeline.sources.grid import Grid, cell_text
from positions_pipeline.sources.headers import Headers
from positions_pipeline.sources.reading import Reading, read_part
from positions_pipeline.sources.request import refusal

_HEADINGS: dict[str, list[str]] = tomllib.loads(
    files(__package__).joinpath("headings.toml").read_text(encoding="utf-8")
)
_DATE_LABEL = re.compile(
    r"(?:\w+ ){0,2}(?:as[ _]?(?:of|at)(?:_?date)?|per|stand|datum|date)\b", re.I
)
_NOT_THE_DAY = re.compile("inception|launch|auflage|generated|export|print", re.I)
_TOTALS = (("market_value", ",.2f"), ("weight", ".2%"))


@dataclass(frozen=True)
class Proposal:
    keys: dict[str, Any]
    columns: dict[str, str]
    doubts: list[str]
    grid: Grid
    reading: Reading


class _Guesser:
    def __init__(self, feed: Feed) -> None:
        self._told, self._headers = feed.columns.keys(), Headers(feed)

    def match(self, cells: Sequence[str]) -> dict[str, int]:
        whole = [fold(cell[:80]) for cell in cells]
        spellings = [*whole, *(re.sub(r"\(.*\)", "", cell) for cell in whole)]
        plain = [(n % len(cells), re.sub(r"[\W_]", "", cell)) for n, cell in enumerate(spellings)]
        found = {ours: n for ours, n in self._headers.match(cells).items() if ours in self._told}
        for ours, patterns in _HEADINGS.items():
            fitting = (
                n
                for p in patterns
                for n, cell in plain
                if n not in found.values() and re.fullmatch(p, cell)
            )
            if (position := next(fitting, None)) is not None:
                found.setdefault(ours, position)
        return found


def propose(part: Part, feed: Feed) -> Proposal:
    """`feed` holds what the user has said already, such as the encoding."""
    grid = read_grid(part, feed, _Guesser(feed))
    found = _Guesser(feed).match(grid.header)
    keys: dict[str, Any] = {}
    doubts = []
    if not found.keys() & {"market_value", "weight", "price"}:
        headers = ", ".join(map(repr, grid.header[:30]))
        problem = (
            f"no header looks like a value or a weight: {headers}. Name it: --column "
            "market_value=HEADER"
        )
        raise refusal(feed, part.name, problem)
    if grid.records:
        keys["records"] = grid.records
    if (position := found.pop("identifier", None)) is not None:
        found.setdefault(_kind_of_identifier(_values(grid, position)), position)
    if (position := found.pop("book", None)) is not None:
        books = [book for book in _values(grid, position) if len(book) < 40]
        if 1 < len(books) <= len(grid) / 2:
            found[feed.book_column] = position
        elif len(books) == 1:
            doubts.append(
                f"The file calls its {feed.book} {books[0]!r}. If you do too, add "
                f'{feed.book_column} = "{grid.header[position].strip()}": a wrong file is then '
                "refused."
            )

    amounts = [grid.columns[position] for name, position in found.items() if name in AMOUNTS]
    marks = {marks[0] for column in amounts if (marks := numbers.decimal_marks(column))}
    if len(marks) == 1:
        keys["decimal"] = marks.pop()
    elif any(numbers.first_ambiguous(column) is not None for column in amounts):
        keys["decimal"] = "."
        doubts.append("The numbers can be read two ways: check `decimal`.")

    written: list[str | None] = []
    if "as_of" in found:
        written = list(_values(grid, found["as_of"]))
    elif label := _date_label(grid.titles):
        keys["as_of_label"] = label
        written = [dates.after_label(grid.titles, [label])]
    # Settled now even if this file's date is plain, since the same vendor's 03/04 would not be.
    if numeric := [cell for cell in written if cell and re.match(r"\d\d?[-/.]\d\d?[-/.]", cell)]:
        orders = [first for first in (True, False) if all(dates.parse_all(numeric, first))]
        is_continental = keys.get("decimal") == "," or "." in numeric[0]
        keys["day_first"] = orders[0] if len(orders) == 1 else is_continental
        if len(orders) != 1:
            doubts.append(f"{numeric[0]!r} does not show the order: check `day_first`.")

    columns = {ours: " ".join(grid.header[position].split()) for ours, position in found.items()}

    def read() -> Reading:
        mapped = {ours: [header] for ours, header in columns.items()}
        given = {**dict(feed), **keys, "columns": mapped}
        return read_part(part, Feed.model_validate(given), None)

    if "return" in columns:
        if re.search("%|pct|percent", columns["return"], re.I):
            keys["return_unit"] = "percent"
        doubts.append("Check `return_unit`, and `timing` if these are opening weights.")
    rows = read().rows
    if rows.empty:
        raise refusal(
            feed, part.name, "it has a header and no holdings. Inspect a file that has some."
        )
    if unvalued := int((rows["market_value"].isna() & rows["weight"].isna()).sum()):
        doubts.append(f"{unvalued} rows have no value or weight, and would not count as holdings.")
    if unused := [
        h.strip() for n, h in enumerate(grid.header) if n not in found.values() and h.strip()
    ]:
        doubts.append(f"Not used: {' '.join(' | '.join(unused).split())}")
    books_and_days = len(rows[[feed.book_column, "as_of"]].drop_duplicates())
    if rows["weight"].sum() / books_and_days > 10:
        keys["weight_unit"] = "percent"
    return Proposal(keys, columns, doubts, grid, read())


def _values(grid: Grid, position: int) -> list[str]:
    column: pa.ChunkedArray = grid.columns[position]
    return [text for value in distinct(column)[0] if (text := cell_text(value).strip())]


def _kind_of_identifier(values: list[str]) -> str:
    tests = {
        "isin": isin.is_valid,
        "sedol": sedol.is_valid,
        "cusip": lambda v: cusip.is_valid(v.zfill(9)) or bool(re.fullmatch(r"\w\d\d\w{3}\d\d", v)),
    }
    fitting = (kind for kind, test in tests.items() if sum(map(test, values)) > len(values) / 2)
    return next(fitting, "security_id")


def _date_label(titles: list[list[str]]) -> str | None:
    for cells in titles:
        line = " ".join(cells)
        for found in () if _NOT_THE_DAY.search(line) else _DATE_LABEL.finditer(line):
            if dates.after_label([cells], [found[0]]):
                return found[0]
    return None


def as_toml(proposal: Proposal, feed: Feed, keys: dict[str, str]) -> str:
    """What was found, as comments, above a block that can be pasted."""
    rows = proposal.reading.rows
    shown = rows[[name for name in proposal.columns if name in rows]].head(5)
    aside = [f"{n} {kind.replace('_', ' ')}" for kind, n in proposal.reading.set_aside.items() if n]
    notes = [
        "header: " + " | ".join(" ".join(cell.split()) for cell in proposal.grid.header),
        f"{len(rows)} rows" + (f", besides {', '.join(aside)}" if aside else ""),
        *(
            f"{name} comes to {rows[name].sum():{style}}"
            for name, style in _TOTALS
            if rows[name].notna().any()
        ),
        *(f"dated {date:%Y-%m-%d}" for date in rows["as_of"].dropna().unique()[:3]),
        "",
        *shown.to_string(index=False, na_rep="", float_format="{:.15g}".format).splitlines(),
        "",
        *proposal.doubts,
        "In `source`, write {date:%Y%m%d} or the like where the name holds the date.",
    ]
    lines = [*(f"# {note}".rstrip() for note in notes), "", f"[{feed.name}]"]
    lines += _assignments(keys | proposal.keys)
    return "\n".join([*lines, "", f"[{feed.name}.columns]", *_assignments(proposal.columns)])


def _assignments(keys: dict[str, Any]) -> list[str]:
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
