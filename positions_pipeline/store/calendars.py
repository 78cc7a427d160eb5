"""An exchange's trading days, cached on disk: they take longer to compute than `status` to run."""

import datetime as dt
import hashlib
import json
import uuid
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from zoneinfo import ZoneInfo

from platformdirs import user_cache_path

from positions_pipeline.errors import UsageError
from positions_pipeline.model.calendar import Calendar
from positions_pipeline.settings import Settings


def load_calendar(settings: Settings) -> Calendar:
    this_year = dt.datetime.now(dt.UTC).year
    last_year = max(min(settings.end.year, this_year), settings.start.year) + 2
    zone, days = _trading_days(settings.calendar, settings.start.year - 1, last_year)
    return Calendar(settings, days, ZoneInfo(zone))


@cache
def _trading_days(name: str, first_year: int, last_year: int) -> tuple[str, list[dt.date]]:
    # An upgrade of the library rewrites its files, and so makes a new key.
    library = find_spec("exchange_calendars")
    installed = Path(str(library and library.origin)).stat().st_mtime_ns
    key = hashlib.sha256(repr((name, first_year, last_year, installed)).encode()).hexdigest()[:24]
    file = user_cache_path("positions_pipeline") / f"calendar-{key}.json"
    try:
        zone, ordinals = json.loads(file.read_bytes())
    except (OSError, ValueError):
        zone, ordinals = _compute(name, first_year, last_year)
        with suppress(OSError):  # a read-only home costs time and nothing else
            file.parent.mkdir(parents=True, exist_ok=True)
            partial = file.with_suffix(f".{uuid.uuid4().hex}")
            partial.write_text(json.dumps([zone, ordinals]))
            partial.replace(file)
    return zone, [dt.date.fromordinal(ordinal) for ordinal in ordinals]


def _compute(name: str, first_year: int, last_year: int) -> tuple[str, list[int]]:
    import exchange_calendars
    import pandas as pd

    if name not in exchange_calendars.get_calendar_names():
        raise UsageError(
            f"calendar: {name!r} is not known to exchange_calendars; try XNYS, XLON or 24/5"
        )
    first, last = pd.Timestamp(first_year, 1, 1), pd.Timestamp(last_year, 12, 31)
    try:
        calendar = exchange_calendars.get_calendar(name, first, last)
    except ValueError:  # some exchanges' holidays are known for certain years only
        known = exchange_calendars.get_calendar(name)
        first, last = max(first, known.bound_min() or first), min(last, known.bound_max() or last)
        calendar = exchange_calendars.get_calendar(name, first, last)
    return str(calendar.tz), [day.toordinal() for day in calendar.sessions]
