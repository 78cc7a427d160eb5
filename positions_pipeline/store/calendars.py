"""Loads an exchange's trading days, and caches them on disk because they are slow to compute."""

import datetime as dt
from functools import cache, partial
from zoneinfo import ZoneInfo

from positions_pipeline.errors import UsageError
from positions_pipeline.local_files import remembered
from positions_pipeline.model.calendar import UPGRADE_COMMAND, Calendar, utc_now
from positions_pipeline.settings import Settings


def load_calendar(settings: Settings) -> Calendar:
    this_year = utc_now().year
    last_year = max(min(settings.end.year, this_year), settings.start.year) + 2
    years = settings.start.year - 1, last_year
    followed = {feed.calendar for feed in settings.feeds if feed.calendar}
    markets = {name: Calendar(settings, *_load(name, *years)) for name in followed}
    days, zone, known_until = _load(settings.calendar, *years)
    days = sorted({*days, *settings.extra_days} - {*settings.holidays})
    calendar = Calendar(settings, days, zone, known_until, markets)
    calendar.require_known(settings.start)
    return calendar


@cache
def _load(name: str, first_year: int, last_year: int) -> tuple[list[dt.date], ZoneInfo, dt.date]:
    question = name, first_year, last_year
    days, zone, end = remembered("exchange_calendars", question, partial(_compute, *question))
    return [dt.date.fromordinal(day) for day in days], ZoneInfo(zone), dt.date.fromordinal(end)


def _compute(name: str, first_year: int, last_year: int) -> tuple[list[int], str, int]:
    import exchange_calendars
    import pandas as pd

    if name not in exchange_calendars.get_calendar_names():
        said = f"calendar: {name!r} is not known to exchange_calendars; try XNYS, XLON or 24/5"
        raise UsageError(said)
    first, last = pd.Timestamp(first_year, 1, 1), pd.Timestamp(last_year, 12, 31)
    try:
        calendar = exchange_calendars.get_calendar(name, first, last)
    except ValueError:  # some exchanges' holidays are known for certain years only
        known = exchange_calendars.get_calendar(name)
        first, last = max(first, known.bound_min() or first), min(last, known.bound_max() or last)
        if first >= last:
            said = f"calendar: {name} does not cover `start`. Check it, or run: {UPGRADE_COMMAND}"
            raise UsageError(said) from None
        calendar = exchange_calendars.get_calendar(name, first, last)
    return [day.toordinal() for day in calendar.sessions], str(calendar.tz), last.toordinal()
