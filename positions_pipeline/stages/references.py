"""Reads the reference files: securities, corporate actions, rates, prices, official returns."""

import datetime as dt
import json
from collections.abc import Callable, Sequence

import polars as pl
from blake3 import blake3

from positions_pipeline.errors import DeliveryError, NotDeliveredError
from positions_pipeline.model.calendar import ONE_DAY
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.schemas import TEXT
from positions_pipeline.model.spelling import fold
from positions_pipeline.model.tables import derive, filled
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import KINDS, Kind
from positions_pipeline.sources.reading.rows import read_part
from positions_pipeline.store.manifests import Slice

GetRows = Callable[[Feed, Day], pl.DataFrame]
"""A feed's rows as its source gives them for a day. It may raise `NotDeliveredError`."""
_NO_ROWS = pl.DataFrame(None, {"id": TEXT})


def parse(parts: Sequence[Part], feed: Feed, day: Day) -> pl.DataFrame:
    rows = pl.concat(read_part(part, feed).rows for part in parts)
    rows = rows.filter(~pl.col("excluded")).drop("excluded", "fingerprint", "requested_for")
    rows = rows.with_columns(feed=pl.lit(feed.name, TEXT))
    if "as_of" in rows and feed.is_dated:
        rows = rows.with_columns(pl.col("as_of").fill_null(day.date))
    return _with_ids(rows, feed, day) if feed.kind == Kind.OFFICIAL else rows


def whole_files(kind: Kind, day: Day, get: GetRows) -> pl.DataFrame:
    """All the rows of the day's files of this kind, whatever their dates."""
    files = [_rows_if_any(feed, day, get, is_required=True) for feed in day.settings.feeds_of(kind)]
    found = [rows for rows in files if rows is not None]
    return pl.concat(found) if found else _NO_ROWS


def between(kind: Kind, first: dt.date, last: dt.date, day: Day, get: GetRows) -> pl.DataFrame:
    """The rows that are dated in this span, and those whose date cannot be read."""
    date = pl.col("ex_date" if kind == Kind.CORPORATE_ACTIONS else "as_of")
    found = []
    for feed in day.settings.feeds_of(kind):
        # A source with a file for each day is read newest first, and a date is taken only once.
        days = (
            [d for d in day.calendar.days if first <= d <= last][::-1]
            if feed.is_dated
            else [day.date]
        )
        taken: set[dt.date] = set()
        for asked in days:
            rows = _rows_if_any(feed, day.on(asked), get, is_required=asked == day.date)
            if rows is not None:
                rows = rows.filter(
                    (date.is_between(first, last) & ~date.is_in(list(taken))) | date.is_null()
                )
                taken |= set(rows.select(date.unique()).drop_nulls().to_series())
                found.append(rows)
    return pl.concat(found) if found else _NO_ROWS


def rates_from(date: dt.date, feed: Feed) -> dt.date:
    """Far enough back for the oldest rate that may stand, and for the one before it."""
    return date - (feed.max_age_days + 7) * ONE_DAY


def require_readable(rows: pl.DataFrame) -> pl.DataFrame:
    if filled(rows, ["fault"]):
        feed, fault = rows.drop_nulls("fault").select("feed", "fault").row(0)
        raise DeliveryError(f"{feed}: {fault}")
    return rows


def digest_of(rows: pl.DataFrame, wanted: Slice) -> str:
    """Depends on the slice's values alone: not on their order, their file or their spelling."""
    if len(rows) and wanted.currencies is not None:
        rows = rows.filter(
            pl.col("currency").cast(pl.String).str.to_uppercase().is_in(wanted.currencies)
        )
    lines = [
        json.dumps(
            {name: value for name, value in row.items() if value not in (None, "")}, default=str
        )
        for row in rows.select(filled(rows, KINDS[wanted.kind].columns)).to_dicts()
    ]
    return blake3("\n".join(sorted(lines)).encode()).hexdigest(16)


def _rows_if_any(feed: Feed, day: Day, get: GetRows, *, is_required: bool) -> pl.DataFrame | None:
    """An official figure may come late, and a day's rates or prices may not be needed."""
    may_lack = feed.kind == Kind.OFFICIAL or (feed.is_dated and feed.kind in (Kind.FX, Kind.PRICES))
    try:
        return get(feed, day)
    except NotDeliveredError as error:
        # A source that is down says nothing of whether the rows exist.
        is_down = type(error) is not NotDeliveredError
        if (is_required and not may_lack) or (is_down and feed.kind != Kind.OFFICIAL):
            raise
        return None


def _with_ids(rows: pl.DataFrame, feed: Feed, day: Day) -> pl.DataFrame:
    settings = day.settings
    named = {
        fold(name): name for name in (*settings.portfolios, *settings.benchmarks, *settings.blends)
    }
    only = next(iter(settings.portfolios)) if len(settings.portfolios) == 1 else None

    def whose(written: str | None) -> str | None:
        return named.get(fold(written), written) if written else feed.id or only

    rows = rows.with_columns(id=derive(rows, whose, "id", kind=TEXT))
    if len(unowned := rows.filter(pl.col("id").is_null() | (pl.col("id") == "*"))):
        file, row = unowned.select("file", "row").row(0)
        raise DeliveryError(
            f"{feed.name}: {file}, row {row}: it does not say whose figure this is. Map `id`, or "
            "set the key `id`."
        )
    return rows
