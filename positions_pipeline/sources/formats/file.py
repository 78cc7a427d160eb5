"""A delivered file, and the limits past which it would take too long or exhaust the memory."""

import csv
from dataclasses import dataclass, field

from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.delivery import refusal
from positions_pipeline.settings.feeds import Feed

MIB = 1 << 20
# Lines that are not plain records are examined one by one, at about 10,000 a second.
MOST_ODD_LINES = 100_000
MOST_BLANK_LINES = 2_000_000
MOST_COLUMNS = 2_000
MOST_DEPTH, LONGEST_KEY = 50, 500
DAMAGED = "It is damaged or cut off; ask for it again."
CUT_OFF = "the file is cut off. Ask for it again."
OPEN_QUOTE = "a quote is never closed: the file is cut off or broken. Ask for it again."
# All formats but CSV and Parquet are read cell by cell, at a few megabytes a second.
_SHARE = 64


@dataclass(frozen=True)
class File:
    name: str
    content: bytes = field(repr=False)
    feed: Feed

    @property
    def share(self) -> int:
        """The most bytes that the file may have in a format that is slow to read."""
        return self.feed.max_unpacked_bytes // _SHARE

    def text(self) -> str:
        encoding = self.feed.encoding
        try:
            return self.content.decode(encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            advice = 'Set `encoding` (--encoding), such as "cp1252" or "utf-16".'
            raise self.refuse(f"it is not {encoding} ({error}). {advice}") from None

    def refuse(self, problem: str, row: int | None = None) -> DeliveryError:
        return refusal(self.feed, f"{self.name}, row {row}" if row else self.name, problem)

    def require_columns(self, count: int) -> None:
        if count > MOST_COLUMNS:
            problem = f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}. Ask for fewer."
            raise self.refuse(problem)

    def require_share(self, size: int, kind: str) -> None:
        if size > self.share:
            raise self.past_its_share(kind, _SHARE, "Ask for plain CSV or Parquet, or")

    def past_its_share(self, kind: str, share: int, advice: str) -> DeliveryError:
        limit = f"`max_unpacked_bytes` = {self.feed.max_unpacked_bytes:,}"
        said = f"this is past {limit}, of which {kind} may take 1/{share}."
        return self.refuse(f"{said} {advice} raise that under [{self.feed.kind}].")

    def out_of_memory(self) -> DeliveryError:
        advice = "Ask for smaller files, or allow more memory (see `ulimit -v`)."
        return self.refuse(f"it is too large for the memory that this process may use. {advice}")

    def too_deep(self) -> DeliveryError:
        return self.refuse(f"it is nested more than {MOST_DEPTH} deep. Ask for a flatter file.")

    def too_many_odd_lines(self) -> DeliveryError:
        return self.refuse(
            f"more than {MOST_ODD_LINES:,} lines are notes, totals or broken rows, or more than "
            f"{MOST_BLANK_LINES:,} are blank. Ask for a plain table."
        )

    def oversized_cell(self, lines: bytes, row: int | None = None) -> DeliveryError:
        """Explains a `csv.Error` in `lines`: one line is too long, or a quote has joined many."""
        is_long = max(map(len, lines.splitlines())) > (limit := csv.field_size_limit())
        too_long = f"a cell is longer than {limit >> 10} KiB. Ask for a shorter one."
        return self.refuse(too_long if is_long else OPEN_QUOTE, row)
