"""Says which portfolio or benchmark each row of a part belongs to."""

from collections import Counter

import numpy as np
import pandas as pd

from positions_pipeline.core.columns import codes_of, map_text, names_of, same_text, text
from positions_pipeline.model.day import Day
from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.sources.reading.cells import Cells


def read_holders(cells: Cells, given: pd.Categorical | None, day: Day) -> pd.Categorical:
    """A row that names none belongs to the holder asked for, or to the only one that there is."""
    feed, length = cells.feed, len(cells.grid)
    holders = (
        same_text(None, length) if given is None else _spelled_as_configured(cells, given, day)
    )
    unowned = codes_of(holders) < 0
    if owner := cells.part.holder or _only_holder(cells, day):
        names = names_of(holders)
        return text([*names, owner], np.where(unowned, len(names), codes_of(holders)))
    if given is not None:
        cells.flag(
            unowned, feed.holder_column, f"names no {feed.holder}. Ask for a corrected file."
        )
    elif length and day.required_holders(feed):
        raise cells.refuse(
            f"the column {feed.holder_column} is missing. Map it, or put {{{feed.holder}}} in `source`."
        )
    return holders


def _spelled_as_configured(cells: Cells, given: pd.Categorical, day: Day) -> pd.Categorical:
    named = day.named_holders(cells.feed) | set(filter(None, [cells.part.holder]))
    spelling = {fold(holder).rstrip("."): holder for holder in sorted(named)}
    holders = map_text(given, lambda b: b if b in named else spelling.get(fold(b).rstrip("."), b))
    by_letters = Counter(map(fold, names_of(holders)))
    if twins := [b for b in names_of(holders) if by_letters[fold(b)] > 1 and b not in named]:
        raise cells.refuse(
            f"{twins[:4]} differ only in case or spacing. Name them under [portfolios]."
        )
    return holders


def _only_holder(cells: Cells, day: Day) -> str | None:
    holders = day.required_holders(cells.feed)
    if cells.feed.holder == "portfolio":
        holders = holders | day.skipped_portfolios
    return min(holders) if len(holders) == 1 and EVERY_OTHER not in holders else None
