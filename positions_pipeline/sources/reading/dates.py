"""Parses dates in many formats, and never guesses whether the day or the month comes first."""

import datetime as dt
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from dateutil import parser

from positions_pipeline.sources.formats.grid import EXCEL_DAY_ZERO

_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/. 年]+(\d\d?)[-/. 月]+(\d\d?)日?|(\d\d)(\d\d))(?:[T ,].*)?")
# 2958465 is 31 December 9999, which stands for "no end".
_SERIAL = re.compile(r"([2-7]\d{4}|2958465)(\.\d+(e0)?)?")
# .NET's JSON: milliseconds since 1970 in UTC, and perhaps the offset of the writer's clock.
_DOT_NET = re.compile(r"\\?/Date\((-?\d{1,13})(?:([+-][01]\d)([0-5]\d))?\)\\?/")
_LONGEST_DATE = 80
# Hours east of UTC. Names that several zones share, such as CST and IST, are left out.
_ZONE_NAMES = {"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2}
_ZONE_NAMES |= {"EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "JST": 9, "HKT": 8, "SGT": 8}
_TIME_AND_ZONE = (
    r"(?:T|[ ,;]+)(?P<time>\d\d?:\d\d(?::\d\d)?|\d{6})(?:[.,]\d+)?(?P<half> ?[AP]M)? ?"
    rf"(?=[A-Z+-])(?P<name>{'|'.join(_ZONE_NAMES)})?(?:(?P<hours>[+-]\d\d?):?(?P<minutes>\d\d)?)?"
    r"(?<=[A-Z\d])(?<![AP]M)"
)
_TIME_STAMP = re.compile(rf"(?P<date>.+?){_TIME_AND_ZONE}(?:\[.*\])?")


class Clock(NamedTuple):
    """The settings needed to convert a timestamp or a spreadsheet's serial number to a date."""

    zone: dt.tzinfo = dt.UTC
    day_zero: dt.date = EXCEL_DAY_ZERO


_USUAL_CLOCK = Clock()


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


def parse_all(
    cells: Sequence[str | None], day_first: bool | None, clock: Clock = _USUAL_CLOCK
) -> list[dt.date | None]:
    """Returns each cell's date, or None. Without `day_first`, a cell like 13/04/24 must decide."""
    both = [_readings(cell, clock) if cell else (None, None) for cell in cells]
    if day_first is None:
        proven = {bool(b) for a, b in both if bool(a) != bool(b)}
        doubtful = [cell for cell, (a, b) in zip(cells, both, strict=True) if a and b and a != b]
        if len(proven) > 1 or (doubtful and not proven):
            raise AmbiguousDateError(next(iter(doubtful), None) or next(filter(None, cells)))
        day_first = True in proven
    return [readings[day_first] for readings in both]


def is_date(cell: str) -> bool:
    return any(_readings(cell))


def has_date(text: str) -> bool:
    """True if a date appears within the first few words of the text."""
    return bool(re.search(r"\d", text)) and _first_date(f"on {text}") is not None


def after_label(titles: Iterable[Sequence[str]], labels: Sequence[str]) -> str | None:
    """Returns the text of the date that follows a label, such as "As of", in a title line."""
    for label in labels:
        pattern = r"\s*".join(map(re.escape, label.split())) + r"[\s:,]*(.*)"
        for cells in titles:
            found = re.search(pattern, " ".join(cells), re.I | re.S)
            if found and (date := _first_date(found[1])):
                return date
    return None


def _first_date(text: str) -> str | None:
    """Returns the first date in the text's first ten words, with any time and zone after it."""
    words = text.split()[:10]
    spans = sorted(combinations(range(len(words) + 1), 2), key=lambda span: (span[1], -span[0]))
    phrases = (" ".join(words[start:end]).strip(",;()") for start, end in spans)
    # Among other words, five digits are likelier an account number than a spreadsheet's date.
    dates = (p for p in phrases if is_date(p) and (len(words) == 1 or not _SERIAL.fullmatch(p)))
    if (date := next(dates, None)) is None:
        return None
    time = re.match(rf"{_TIME_AND_ZONE}(?!\w)", " ".join(words).partition(date)[2])
    return date + time[0] if time else date


@lru_cache(maxsize=1 << 14)
def _readings(cell: str, clock: Clock = _USUAL_CLOCK) -> tuple[dt.date | None, dt.date | None]:
    """Returns the cell's date read month first, and read day first. Each is None if invalid."""
    cell = unicodedata.normalize("NFKC", cell).strip()
    if len(cell) > _LONGEST_DATE:
        return None, None
    if found := _TIME_STAMP.fullmatch(cell):
        one, other = (day and _stamped(day, found, clock) for day in _readings(found["date"]))
        return one, other
    if found := _YEAR_FIRST.fullmatch(cell):
        date = _date(*(int(part) for part in found.groups() if part))
    elif found := _DOT_NET.fullmatch(cell):
        moment = dt.datetime.fromtimestamp(0, dt.UTC) + dt.timedelta(milliseconds=int(found[1]))
        date = _day_of(moment.astimezone(_offset(found[2], found[3])), clock.zone)
    elif found := _SERIAL.fullmatch(cell):
        days = min(int(found[1]), (dt.date.max - clock.day_zero).days)
        date = clock.day_zero + dt.timedelta(days)
    elif found := re.fullmatch(r"(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d)(?:[T ,].*)?", cell):
        a, b, year = map(int, found.groups())
        year += 2000 if year < 100 else 0
        return _date(year, a, b), _date(year, b, a)
    else:
        date = _with_month_name(cell)
    return date, date


def _stamped(day: dt.date, stamp: re.Match[str], clock: Clock) -> dt.date | None:
    try:
        written = re.sub(r"^(\d\d)(\d\d)", r"\1:\2:", stamp["time"]) + (stamp["half"] or "")
        zone = _offset(stamp["hours"] or str(_ZONE_NAMES[stamp["name"]]), stamp["minutes"])
        return _day_of(dt.datetime.combine(day, parser.parse(written).time(), zone), clock.zone)
    except OverflowError:  # 31 December 9999 cannot be moved to a later zone
        return day
    except (ValueError, KeyError):
        return None


def _offset(hours: str | None, minutes: str | None) -> dt.timezone:
    size = dt.timedelta(hours=abs(int(hours or 0)), minutes=int(minutes or 0))
    return dt.timezone(-size if hours and hours.startswith("-") else size)


def _day_of(moment: dt.datetime, zone: dt.tzinfo) -> dt.date:
    """A timestamp at midnight keeps its own date, because programs write plain dates that way."""
    return (moment if moment.time() == dt.time() else moment.astimezone(zone)).date()


def _date(year: int, month: int, day: int) -> dt.date | None:
    try:
        return dt.date(year, month, day)
    except ValueError:
        return None


def _with_month_name(cell: str) -> dt.date | None:
    if not re.search(r"[^\W\d]{3}", cell):
        return None
    # dateutil fills in what is absent; two different defaults show whether it had to.
    defaults = (dt.datetime(2001, 1, 1, tzinfo=dt.UTC), dt.datetime(2002, 3, 2, tzinfo=dt.UTC))
    try:
        dates = {_PARSER.parse(cell.replace(".", " "), d, ignoretz=True).date() for d in defaults}
    except (ValueError, OverflowError):
        return None
    return dates.pop() if len(dates) == 1 else None
