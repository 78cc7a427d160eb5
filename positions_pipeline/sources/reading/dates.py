"""Dates in any spelling that can mean only one day."""

import datetime as dt
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from zoneinfo import ZoneInfo

from dateutil import parser

_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/. 年]+(\d\d?)[-/. 月]+(\d\d?)日?|(\d\d)(\d\d))(?:[T ,].*)?")
_SERIAL = re.compile(r"([2-7]\d{4})(\.\d+(e0)?)?")
_EXCEL_DAY_ZERO = dt.date(1899, 12, 30)
# .NET's JSON: milliseconds since 1970 in UTC, and perhaps the offset of the writer's clock.
_DOT_NET = re.compile(r"\\?/Date\((-?\d{1,13})(?:([+-])(\d\d)(\d\d))?\)\\?/")
_LONGEST_DATE = 80
_IN_UTC = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*) ?(?:Z|UTC|\+00(?::?00)?)")
# Midnight there is late evening in UTC. Further east it falls in other markets' trading hours.
_EUROPEAN_ZONES = ("Europe/Berlin", "Europe/London")


class _Months(parser.parserinfo):
    """English, German, French, Spanish, Italian and Dutch month names."""

    JUMP = [*parser.parserinfo.JUMP, "de"]  # noqa: RUF012
    MONTHS = [  # noqa: RUF012
        tuple(names.split())  # type: ignore[misc]
        for names in (
            "jan january januar jän janv janvier ene enero gen gennaio januari",
            "feb february februar févr février febrero febbraio februari",
            "mar march mär mrz märz mars marzo mrt maart",
            "apr april avr avril abr abril aprile",
            "may mai mayo mag maggio mei",
            "jun june juni juin junio giu giugno",
            "jul july juli juil juillet julio lug luglio",
            "aug august août ago agosto augustus",
            "sep sept september septembre septiembre set settembre",
            "oct october okt oktober octobre octubre ott ottobre",
            "nov november novembre noviembre",
            "dec december dez dezember déc décembre dic diciembre dicembre",
        )
    ]


_PARSER = parser.parser(_Months())


class AmbiguousDateError(ValueError):
    pass


def parse_all(cells: Sequence[str | None], day_first: bool | None) -> list[dt.date | None]:
    """Each cell's date, or None. One cell such as 13/04 settles the order for the others."""
    both = [_readings(cell) if cell else (None, None) for cell in cells]
    if day_first is None:
        proven = {bool(b) for a, b in both if bool(a) != bool(b)}
        doubtful = [cell for cell, (a, b) in zip(cells, both, strict=True) if a and b and a != b]
        if len(proven) > 1 or (doubtful and not proven):
            raise AmbiguousDateError(next(iter(doubtful), None) or next(filter(None, cells)))
        day_first = True in proven
    return [readings[day_first] for readings in both]


def is_date(cell: str) -> bool:
    return len(cell) < _LONGEST_DATE and any(_readings(cell))


def has_date(text: str) -> bool:
    """Whether a line of several words has a date among them."""
    return bool(re.search(r"\d", text)) and _first_date(f"on {text}") is not None


def after_label(titles: Iterable[Sequence[str]], labels: Sequence[str]) -> str | None:
    """The date text that follows one of the labels, in its own cell or the next."""
    for label in labels:
        pattern = re.compile(
            r"\s*".join(map(re.escape, label.split())) + r"[\s:,]*(.*)", re.I | re.S
        )
        for cells in titles:
            found = pattern.search(" ".join(cells))
            if found and (date := _first_date(found[1])):
                return date
    return None


def _first_date(text: str) -> str | None:
    """A time or a weekday may stand before it."""
    words = text.split()[:10]
    spans = sorted(combinations(range(len(words) + 1), 2), key=lambda span: (span[1], -span[0]))
    phrases = (" ".join(words[start:end]).strip(",;()") for start, end in spans)
    # Among other words, five digits are likelier an account number than a spreadsheet's date.
    dates = (
        p for p in phrases if any(_readings(p)) and (len(words) == 1 or not _SERIAL.fullmatch(p))
    )
    return next(dates, None)


@lru_cache(maxsize=1 << 14)
def _readings(cell: str) -> tuple[dt.date | None, dt.date | None]:
    """The date if the month comes first, and if the day does."""
    cell = unicodedata.normalize("NFKC", cell).strip()
    try:
        if found := _IN_UTC.fullmatch(cell):
            date = _day_of(dt.datetime.fromisoformat(found[1]).replace(tzinfo=dt.UTC))
            return date, date
        if found := _YEAR_FIRST.fullmatch(cell):
            date = dt.date(*(int(part) for part in found.groups() if part))
            return date, date
    except (ValueError, OverflowError):
        return None, None
    if found := _DOT_NET.fullmatch(cell):
        offset = dt.timedelta(hours=int(found[3] or 0), minutes=int(found[4] or 0))
        moment = dt.datetime.fromtimestamp(0, dt.UTC) + dt.timedelta(milliseconds=int(found[1]))
        local = moment - offset if found[2] == "-" else moment + offset
        date = local.date() if offset else _day_of(moment)
        return date, date
    if found := _SERIAL.fullmatch(cell):
        date = _EXCEL_DAY_ZERO + dt.timedelta(int(found[1]))
        return date, date
    if found := re.fullmatch(r"(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d)(?:[T ,].*)?", cell):
        a, b, year = map(int, found.groups())
        year += 2000 if year < 100 else 0
        return _date(year, a, b), _date(year, b, a)
    named = _with_month_name(cell)
    return named, named


def _day_of(moment: dt.datetime) -> dt.date:
    """A database hands a date over as its midnight, in UTC. Any other time is of its UTC day."""
    local = (moment.astimezone(ZoneInfo(zone)) for zone in _EUROPEAN_ZONES)
    return next((time for time in local if time.time() == dt.time()), moment).date()


def _date(year: int, month: int, day: int) -> dt.date | None:
    try:
        return dt.date(year, month, day)
    except ValueError:
        return None


def _with_month_name(cell: str) -> dt.date | None:
    if len(cell) > _LONGEST_DATE or not re.search(r"[^\W\d]{3}", cell):
        return None
    # dateutil fills in what is absent; two different defaults show whether it had to.
    defaults = (dt.datetime(2001, 1, 1, tzinfo=dt.UTC), dt.datetime(2002, 3, 2, tzinfo=dt.UTC))
    try:
        dates = {_PARSER.parse(cell.replace(".", " "), d, ignoretz=True).date() for d in defaults}
    except (ValueError, OverflowError):
        return None
    return dates.pop() if len(dates) == 1 else None
