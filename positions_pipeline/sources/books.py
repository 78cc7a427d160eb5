"""Says which portfolio or benchmark each row of a part belongs to."""

from collections import Counter

import numpy as np
import pandas as pd

from positions_pipeline.core.columns import codes_of, map_text, names_of, same_text, text
from positions_pipeline.core.day import Day
from positions_pipeline.core.identifiers import fold
from positions_pipeline.settings import EVERY_OTHER
from positions_pipeline.sources.cells import Cells


def read_books(cells: Cells, given: pd.Categorical | None, day: Day) -> pd.Categorical:
    """A row that names none belongs to the book asked for, or to the only one that there is."""
    feed, length = cells.feed, len(cells.grid)
    books = same_text(None, length) if given is None else _spelled_as_configured(cells, given, day)
    unowned = codes_of(books) < 0
    if owner := cells.part.book or _only_book(cells, day):
        names = names_of(books)
        return text([*names, owner], np.where(unowned, len(names), codes_of(books)))
    if given is not None:
        cells.flag(unowned, feed.book_column, f"names no {feed.book}. Ask for a corrected file.")
    elif length and day.required_books(feed):
        raise cells.refuse(
            f"the column {feed.book_column} is missing. Map it, or put {{{feed.book}}} in `source`."
        )
    return books


def _spelled_as_configured(cells: Cells, given: pd.Categorical, day: Day) -> pd.Categorical:
    named = day.named_books(cells.feed) | set(filter(None, [cells.part.book]))
    spelling = {fold(book).rstrip("."): book for book in sorted(named)}
    books = map_text(given, lambda b: b if b in named else spelling.get(fold(b).rstrip("."), b))
    by_letters = Counter(map(fold, names_of(books)))
    if twins := [b for b in names_of(books) if by_letters[fold(b)] > 1 and b not in named]:
        raise cells.refuse(
            f"{twins[:4]} differ only in case or spacing. Name them under [portfolios]."
        )
    return books


def _only_book(cells: Cells, day: Day) -> str | None:
    books = day.required_books(cells.feed)
    if cells.feed.book == "portfolio":
        books = books | day.skipped_portfolios
    return min(books) if len(books) == 1 and EVERY_OTHER not in books else None
