"""Reads one day's reference feeds: securities, corporate actions, FX, prices, official returns.

The rows that a stage uses are recorded as slices: a kind of feed and a range of dates. A later
change to the rows in a slice makes the day outdated.
"""

import datetime as dt
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import polars as pl
from blake3 import blake3

from positions_pipeline.books import currencies
from positions_pipeline.books.currencies import Rates
from positions_pipeline.books.securities import bearing_on, in_force
from positions_pipeline.errors import DeliveryError, NotDeliveredError, SourceDownError
from positions_pipeline.model.calendar import ONE_DAY, utc_now
from positions_pipeline.model.day import Day
from positions_pipeline.model.delivery import Part, refusal
from positions_pipeline.model.schemas import TEXT
from positions_pipeline.model.spelling import fold
from positions_pipeline.model.tables import derive, filled
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import CLASSIFICATION_PREFIX, KINDS, Kind
from positions_pipeline.sources.reading.rows import read_part
from positions_pipeline.store.manifests import Slice

GetRows = Callable[[Feed, Day], pl.DataFrame]
"""A function that returns a feed's rows for a trading day, or raises `NotDeliveredError`."""
_NO_ROWS = pl.DataFrame(None, {"id": TEXT, "is_monthly": pl.Boolean()})
_A_WEEK, _A_QUARTER = 7 * ONE_DAY, 92 * ONE_DAY


class References:
    def __init__(self, day: Day, get: GetRows) -> None:
        self._day, self._get = day, get
        self._slices: list[Slice] = []
        self._rates: dict[dt.date, Rates] = {}

    def whole_files(self, kind: Kind) -> pl.DataFrame:
        """Returns every row in the day's files of this kind of feed, whatever date the row has."""
        files = [self._rows(feed, self._day.date) for feed in self._day.settings.feeds_of(kind)]
        return _stacked([rows for rows in files if rows is not None])

    def securities(self) -> pl.DataFrame:
        date = self._day.date
        self._slices.append(Slice(kind=Kind.SECURITIES, first=date, last=date))
        return _readable(self._between(Kind.SECURITIES, date, date))

    def dated(self, kind: Kind, first: dt.date, last: dt.date) -> pl.DataFrame:
        self._slices.append(Slice(kind=kind, first=first, last=last))
        return _readable(self._between(kind, first, last))

    def payable(self, first: dt.date, last: dt.date) -> pl.DataFrame:
        """Returns the corporate actions that go ex by `last` and are paid from `first` on."""
        wanted = Slice(kind=Kind.CORPORATE_ACTIONS, first=first, last=last, is_by_pay_date=True)
        self._slices.append(wanted)
        return _readable(self._payable(first, last))

    def rates(self, date: dt.date) -> Rates:
        if date not in self._rates:
            self._rates[date] = Rates(date)
            for feed in self._day.settings.fx:
                read = cache(partial(self._between, Kind.FX, _oldest_rate(date, feed), date))
                self._rates[date] = Rates(date, feed, read, partial(self._may_stand, feed, date))
        return self._rates[date]

    def rates_used(self) -> list[tuple[dt.date, str, dt.date, float]]:
        """Returns the exchange rates used, each as (day valued, currency, rate's date, rate)."""
        return [
            (date, currency, *fixing)
            for date, rates in sorted(self._rates.items())
            for currency, fixing in sorted(rates.used.items())
            if date in (self._day.last_close, self._day.date)
        ]

    def slices(self, side_tables: Mapping[str, pl.DataFrame]) -> list[Slice]:
        """Returns each range of reference rows that was used, with its hash.

        A range of rates starts at the oldest one used, and has only the currencies in use.
        """
        taken = list(self._slices)
        for date, rates in self._rates.items():
            if rates.feed and (needed := sorted({*rates.used, *rates.problems})):
                oldest = _oldest_rate(date, rates.feed)
                first = oldest if rates.problems else min(rates.used.values())[0]
                taken.append(Slice(kind=Kind.FX, first=first, last=date, currencies=needed))
        return [s.model_copy(update={"digest": self.digest(s, side_tables)}) for s in taken]

    def digest(self, wanted: Slice, side_tables: Mapping[str, pl.DataFrame]) -> str:
        """Hashes the reference rows in `wanted`, ignoring their order, file and format."""
        if wanted.is_by_pay_date:
            rows = self._payable(wanted.first, wanted.last)
        else:
            rows = self._between(wanted.kind, wanted.first, wanted.last)
            rows = rows.drop("pay_date", strict=False)
        if len(rows) and wanted.currencies is not None:
            rows = currencies.rows_of(rows, wanted.currencies)
            rows = rows.with_columns(pl.col("unit").replace(1, None))
        if len(rows) and not KINDS[wanted.kind].dated_by:
            rows = bearing_on(rows, side_tables["securities"]).drop("from", "to")
        classes = [name for name in rows.columns if name.startswith(CLASSIFICATION_PREFIX)]
        lines = [
            json.dumps({k: v for k, v in row.items() if v not in (None, "")}, default=str)
            for row in rows.select(filled(rows, [*KINDS[wanted.kind].columns, *classes])).to_dicts()
        ]
        return blake3("\n".join(sorted(lines)).encode()).hexdigest(16)

    def _payable(self, first: dt.date, last: dt.date) -> pl.DataFrame:
        # A source with a file for each day is read far back, so only if its feed maps `pay_date`.
        feeds = self._day.settings.corporate_actions
        daily = [feed.name for feed in feeds if feed.is_dated and "pay_date" in feed.columns]
        kind, since = Kind.CORPORATE_ACTIONS, max(first - _A_QUARTER, self._day.settings.start)
        rows = self._between(kind, since, last) if daily else self.whole_files(kind)
        if rows.is_empty():
            return rows
        is_read = pl.col("feed").is_in([*daily, *(f.name for f in feeds if not f.is_dated)])
        return rows.filter(is_read, pl.col("ex_date") <= last, pl.col("pay_date") >= first)

    def _between(self, kind: Kind, first: dt.date, last: dt.date) -> pl.DataFrame:
        """Returns the rows dated from `first` to `last`, and any whose date cannot be read."""
        if not (column := KINDS[kind].dated_by):
            return in_force(self.whole_files(kind), last)
        date, day, found = pl.col(column), self._day, []
        for feed in day.settings.feeds_of(kind):
            # A source with a file for each day is read newest first, and a date is taken only once.
            days = (each for each in reversed(day.calendar.days) if first <= each <= last)
            taken = set[dt.date]()
            for asked in days if feed.is_dated else [day.date]:
                if (rows := self._rows(feed, asked)) is not None:
                    is_wanted = date.is_between(first, last) & ~date.is_in(list(taken))
                    found.append(rows := rows.filter(is_wanted | date.is_null()))
                    taken |= set(rows[column].drop_nulls())
        return _stacked(found)

    def _rows(self, feed: Feed, date: dt.date) -> pl.DataFrame | None:
        """Returns None for an absent file: official returns come late, and rates may go unused."""
        is_official = feed.kind == Kind.OFFICIAL
        may_lack = is_official or (feed.is_dated and feed.declared.may_be_absent)
        try:
            return self._get(feed, self._day.on(date))
        except NotDeliveredError as error:
            # When a source is down, the rows may well exist, so they cannot be treated as absent.
            is_down = isinstance(error, SourceDownError) and not is_official
            if is_down or (date == self._day.date and not may_lack):
                raise
            return None

    def _may_stand(self, feed: Feed, date: dt.date, fixed_on: dt.date) -> bool:
        """An earlier rate stands if the publisher had a holiday, or has published later ones."""
        if fixed_on >= self._day.on(date).last_open(feed):
            return True
        later = self._between(Kind.FX, date + ONE_DAY, min(date + _A_WEEK, utc_now().date()))
        return bool(filled(later, ["as_of"]))


def parse(parts: Sequence[Part], feed: Feed, day: Day) -> pl.DataFrame:
    zone = day.calendar.of(feed).zone
    rows = pl.concat(read_part(part, feed, zone).rows for part in parts or [Part("nothing", b"")])
    rows = rows.filter(~pl.col("excluded")).drop("excluded", "fingerprint", "requested_for")
    rows = rows.with_columns(feed=pl.lit(feed.name, TEXT))
    if "as_of" in rows and feed.is_dated:
        rows = rows.with_columns(pl.col("as_of").fill_null(day.date))
    return _with_ids(rows, feed, day) if "id" in rows else rows


def _oldest_rate(date: dt.date, feed: Feed) -> dt.date:
    """A week more than `max_age_days` is read, to check a rate against the one before it."""
    return date - feed.max_age_days * ONE_DAY - _A_WEEK


def _stacked(tables: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(tables, how="diagonal") if tables else _NO_ROWS


def _readable(rows: pl.DataFrame) -> pl.DataFrame:
    if filled(rows, ["fault"]):
        feed, fault = rows.drop_nulls("fault").select("feed", "fault").row(0)
        raise DeliveryError(f"{feed}: {fault}")
    return rows


def _with_ids(rows: pl.DataFrame, feed: Feed, day: Day) -> pl.DataFrame:
    settings = day.settings
    named = {fold(n): n for n in (*settings.portfolios, *settings.benchmarks, *settings.blends)}
    only = next(iter(settings.portfolios)) if len(settings.portfolios) == 1 else None

    def whose(written: str | None) -> str | None:
        return named.get(fold(written), written) if written else feed.id or only

    is_monthly = feed.frequency == "monthly"
    rows = rows.with_columns(id=derive(rows, whose, "id"), is_monthly=is_monthly)
    if len(unowned := rows.filter(pl.col("id").is_null() | (pl.col("id") == "*"))):
        file, row = unowned.select("file", "row").row(0)
        said = "it does not say whose figure this is. Map `id`, or set the key `id`."
        raise refusal(feed, f"{file}, row {row}", said)
    return rows
