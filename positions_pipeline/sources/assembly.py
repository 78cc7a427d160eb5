"""Puts a delivery's files or pages together as one table."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from positions_pipeline.core import universe
from positions_pipeline.core.columns import Codes, rows_of, stack
from positions_pipeline.core.contracts import PLACE, SCHEMAS
from positions_pipeline.core.hashing import row_hashes
from positions_pipeline.core.tables import Tables, conform
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.reading.rows import Reading, read_part


def read_delivery(parts: Sequence[Part], stage: Stage, day: Day) -> Tables:
    feed = day.feed(stage)
    readings = [read_part(part, feed, day) for part in parts or [Part("nothing", b"")]]
    rows = stack([reading.rows for reading in readings])
    rows = conform({**dict(rows.items()), "copy": _copy_numbers(rows, readings)}, SCHEMAS[stage])
    universe.require_values(rows, universe.reasons(rows, day, feed) == universe.Reason.KEPT, feed)
    set_aside: Counter[str] = Counter()
    for reading in readings:
        set_aside.update(reading.set_aside)
    return Tables(rows, notes={"files": len(parts), **set_aside})


def read_reference(parts: Sequence[Part], feed: Feed) -> pd.DataFrame:
    rows = stack([read_part(part, feed, None).rows for part in parts])
    return rows_of(rows, ~universe.excluded(rows, feed))


def _copy_numbers(rows: pd.DataFrame, readings: Sequence[Reading]) -> Codes:
    """For each row, how many earlier ones equal it in every column, unmapped ones too."""
    hashes = row_hashes(rows, rows.columns.drop(list(PLACE)))
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    copy = np.zeros(len(rows), np.int32)
    if not len(repeated):
        return copy
    alike = pd.Series(hashes, copy=False).isin(repeated).to_numpy()
    ends = np.cumsum([len(reading.rows) for reading in readings])
    rest = []
    for reading, own in zip(readings, np.split(alike, ends[:-1]), strict=True):
        cells = [column.filter(own).cast(pa.string()).fill_null("") for column in reading.unmapped]
        nothing = pa.chunked_array([pa.repeat("", int(own.sum()))])
        rest += pc.binary_join_element_wise(nothing, *cells, "\x1f").chunks
    keys = pd.DataFrame(
        {"mapped": hashes[alike], "rest": pa.chunked_array(rest, pa.string()).to_pandas()}
    )
    copy[alike] = keys.groupby(["mapped", "rest"], sort=False).cumcount()
    return copy
