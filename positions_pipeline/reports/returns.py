"""The returns that a client is sent: gross and net over every period, months, years and risk."""

import datetime as dt
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from positions_pipeline.model.calendar import ONE_DAY, month_end
from positions_pipeline.model.schemas import DATE, NUMBER, TEXT
from positions_pipeline.model.tables import attach, compounded
from positions_pipeline.model.terms import HISTORY, misfit
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.reports.gaps import is_due_to_a_skip
from positions_pipeline.reports.standing import Standing, standings
from positions_pipeline.reports.tables import Table
from positions_pipeline.reports.totals import IS_MEMBER, Totals, totals_in
from positions_pipeline.reports.track_record import (
    FIGURES,
    TIME_WEIGHTED,
    Linked,
    TrackRecord,
    with_gross_and_net,
)
from positions_pipeline.reports.versions import Span

_TRAILING_YEARS = (1, 3, 5, 10)
_NO_HISTORY = pl.DataFrame(None, {"id": TEXT, "as_of": DATE, "return": NUMBER, "gross": NUMBER})


@dataclass(frozen=True)
class Returns:
    template: ClassVar = "returns.html"
    standing: Standing
    """The standing of the daily returns. The months of `[history]` are as the firm gave them."""
    date: dt.date
    record: TrackRecord
    is_from_inception: bool
    """False if earlier returns are left out, because they cannot be linked to these."""
    members: pl.DataFrame
    """For a composite, each member's daily gross return."""

    @cached_property
    def periods(self) -> list[dict[str, Any]]:
        record, date = self.record, self.date
        is_month_end = record.is_close_of(date, month_end(date))
        months_back = {"MTD": 0, "QTD": (date.month - 1) % 3, "YTD": date.month - 1}
        starts = {
            name: (date.replace(month=date.month - back, day=1) - ONE_DAY, back + 1.0)
            for name, back in months_back.items()
        }
        for years in _TRAILING_YEARS:
            month = month_end(date.replace(year=date.year - years, day=1))
            start = month if is_month_end else month.replace(day=min(date.day, month.day))
            starts[f"{years}Y"] = start, 12 * years
        covered = dict.fromkeys(starts, not self.standing.is_clipped)
        covered["ITD"], first = self.is_from_inception, record.inception
        starts["ITD"] = first, record.months_between(first, self.standing.last)
        return [
            {"period": name, "annualised": months > 12}
            | (record.since(start, months) if covered[name] else dict.fromkeys(FIGURES))
            for name, (start, months) in starts.items()
        ]

    @cached_property
    def risk(self) -> dict[str, float | None]:
        return self.record.risk(self.date)

    @cached_property
    def years(self) -> list[dict[str, Any]]:
        """Each calendar year's returns. A composite's has the other figures of its yearly table."""
        return [
            {"year": year.start.year, "whole": year.is_whole, **year.returns}
            | (self._of_the_members(year) if self.standing.members else {})
            for year in self.record.years
        ]

    @property
    def months(self) -> list[dict[str, Any]]:
        return [
            {"month": f"{month.start:%Y-%m}", "whole": month.is_whole, **month.returns}
            for month in self.record.months
        ]

    @cached_property
    def growth(self) -> Sequence[tuple[dt.date, float, float | None]]:
        return self.record.cumulative()

    @property
    def summary(self) -> str:
        start, daily = self.record.inception, self.standing.first
        said = [f"The returns start from the close of {start}."]
        if start + ONE_DAY < daily:
            said.append(f"Those before {daily} are the firm's own monthly history, and unchecked.")
        if not self.is_from_inception:
            said += ["Earlier ones cannot be linked: a day was skipped, or the currency changed."]
        return " ".join([*said, "Periods over a year are annualised."])

    def as_json(self) -> dict[str, Any]:
        return self.standing.as_json() | {
            "date": self.date,
            "inception": self.record.inception if self.is_from_inception else None,
            **{name: getattr(self, name) for name in ("periods", "risk", "years", "months")},
        }

    def as_csv(self) -> list[dict[str, Any]]:
        return [{"portfolio": self.standing.name, "date": self.date, **row} for row in self.periods]

    def tables(self) -> list[Table]:
        periods = [(row["period"], row) for row in self.periods]
        years, months = (
            [(f"{row[key]}{'' if row['whole'] else ' (part)'}", row) for row in rows]
            for key, rows in (("year", self.years), ("month", self.months))
        )
        of_a_year = [key for key in self.years[0] if key not in ("year", "whole")]
        risk = Table("Risk", "Over", list(self.risk), [("36 months", self.risk)], is_printed=True)
        return [
            Table("Returns", "Period", FIGURES, periods, is_printed=True),
            *([] if self.risk["volatility"] is None else [risk]),
            Table("Years", "Year", of_a_year, years, is_printed=bool(self.standing.members)),
            Table("Months", "Month", TIME_WEIGHTED, months),
        ]

    def _of_the_members(self, year: Linked) -> dict[str, float | None]:
        rows = self.members.filter(pl.col("date").is_between(year.start, year.last))
        at_the_end = rows.filter(date=year.last)
        linked = rows.group_by("portfolio_id").agg(compounded(pl.col("gross")), days=pl.len())
        throughout = linked.filter(days=rows["date"].n_unique())
        is_daily = year.opened + ONE_DAY >= self.standing.first
        has_dispersion = year.is_whole and is_daily and len(throughout) > 1
        risk = self.record.risk(year.last) if year.is_whole else {}
        return {
            "accounts": len(at_the_end) or None,
            "assets": float(at_the_end["closing_value"].sum()) or None,
            "dispersion": statistics.pstdev(throughout["gross"]) if has_dispersion else None,
            "deviation": risk.get("volatility"),
            "benchmark_deviation": risk.get("benchmark_volatility"),
        }


def returns_until(
    pipeline: Pipeline, date: dt.date, only: str | None, as_of: dt.datetime | None = None
) -> tuple[Iterator[Returns], dict[str, str]]:
    """Returns the reports, made one at a time to save memory, and why any other is refused.

    An account that closed before the last month is left out, unless it is the `only` one asked for.
    """
    calendar, settings = pipeline.calendar, pipeline.settings
    if date < settings.start or calendar.last_open(date) > settings.end:
        pipeline.trading_days(date)  # raises, and says which days there are
    totals = totals_in(pipeline, Span(settings.start, date, as_of), only)
    totals, restarted = _after_the_last_break(totals)
    stored = next((s for s in totals.published if HISTORY in s.manifest.side_tables), None)
    history = pipeline.store.read_side(stored.manifest, HISTORY) if stored else _NO_HISTORY
    terms = stored and pipeline.terms.of(stored.manifest, stored.day)
    theirs = history.select("as_of", benchmark_id="id", benchmark="return")
    own = {name: months for (name,), months in history.group_by("id") if name not in restarted}
    found, refusals = standings(totals.without(totals.refusals)), dict(totals.refusals)
    for name in sorted(found.keys() & own):
        if fault := misfit(name, own[name]["as_of"][-1], found[name].first, calendar):
            refusals[name] = fault
    daily = with_gross_and_net(totals.daily).partition_by("id", as_dict=True, include_key=False)
    members = with_gross_and_net(totals.accounts.filter(IS_MEMBER))

    def report(name: str, standing: Standing) -> Returns:
        rows = daily[name,]
        if terms and name in own:
            current, currency = rows["benchmark_id", "currency"].row(0)
            followed = [terms.benchmark_in(month, name, current) for month in own[name]["as_of"]]
            months = own[name].with_columns(benchmark_id=pl.Series(followed, dtype=TEXT))
            # A benchmark's history is in the firm's currency, and no rates go back that far.
            is_usable = settings.firm_currency in (None, currency)
            months = attach(months, theirs.filter(is_usable), ["as_of", "benchmark_id"])
            opened = pl.col("as_of").dt.month_start() - ONE_DAY
            months = months.select("gross", "benchmark", date="as_of", opened=opened, net="return")
            rows = pl.concat([months, rows], how="diagonal")
        # Nobody asks for days before an account's first. A report is clipped only if it ends early.
        standing = replace(standing, is_clipped=standing.last != calendar.last_open(date))
        inside = members.filter(id=name) if standing.members else members.clear()
        return Returns(standing, date, TrackRecord(rows, calendar), name not in restarted, inside)

    month = calendar.last_open(date).replace(day=1)
    wanted = [(n, s) for n, s in found.items() if n not in refusals and (only or s.last >= month)]
    return (report(*each) for each in wanted), refusals


def _after_the_last_break(totals: Totals) -> tuple[Totals, set[str]]:
    """Leaves out each name's days up to its last change of currency, or gap that a skip made.

    No rerun mends those, so they would refuse every later report. Also returns the names so cut.
    """
    currency, accounts = pl.col("currency").forward_fill(), totals.accounts
    changes = totals.daily.filter((currency != currency.shift()).over("id"))
    cuts: dict[str, dt.date] = dict(changes.select("id", pl.col("from_date") - ONE_DAY).rows())
    days = {served.day.date: served for served in totals.days}
    for name, gaps in totals.gaps.items():
        own = accounts.filter(id=name)
        whose = {name, *own["portfolio_id"].unique()}
        skipped = [date for date in gaps if is_due_to_a_skip(days[date], whose)]
        if skipped and len(own) and max(skipped) < own["date"][-1]:
            cuts[name] = max(cuts.get(name, dt.date.min), *skipped)
    if not cuts:
        return totals, set()
    cut = pl.col("id").cast(pl.String).replace_strict(cuts, default=dt.date.min, return_dtype=DATE)
    later = {
        name: {date: why for date, why in gaps.items() if date > cuts.get(name, dt.date.min)}
        for name, gaps in totals.gaps.items()
    }
    left = {name: gaps for name, gaps in later.items() if gaps}
    return replace(totals, accounts=accounts.filter(pl.col("date") > cut), gaps=left), set(cuts)
