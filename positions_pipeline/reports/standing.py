"""How far the figures for a range of days can be trusted.

The pages, the workbooks, the terminal and the board's headline all say what `standings` finds.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from positions_pipeline.errors import DamagedFileError
from positions_pipeline.model.calendar import ONE_DAY, utc_now
from positions_pipeline.model.decisions import Decision
from positions_pipeline.model.findings import BASIS_POINT
from positions_pipeline.model.tables import compounded
from positions_pipeline.model.wording import counted, grouped, listed, skip_in_words
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.reports.events import Event, Happened, events_of
from positions_pipeline.reports.totals import IS_MEMBER, Totals, proof_given, totals_from
from positions_pipeline.reports.versions import Span, published_periods

PROOFS = {
    "transactions": "holdings and cash were rolled forward by the transactions",
    "official": "the return agrees with the official one, and there are no transactions",
    "holdings": "the return rests on holdings alone, without the day's trades and fees",
}
"""What each proof of a day's return means, from the strongest to the weakest."""
_NAMED = 5
_REBUILT, _OFFICIAL = pl.col("rebuilt"), pl.col("official")


class Remark(NamedTuple):
    is_well: bool
    word: str
    why: str


@dataclass(frozen=True)
class Standing:
    name: str
    benchmarks: Sequence[str]
    currency: str | None
    first: dt.date
    """The calendar day after the close that the returns start from."""
    last: dt.date
    days: int
    is_clipped: bool
    """True if the returns do not cover exactly the trading days that were asked for."""
    members: Mapping[str, Sequence[tuple[dt.date, dt.date]]]
    """For a composite, the first and last trading day of each spell of each member."""
    whole_months: bool
    proof: Mapping[str, int]
    """The number of days that rest on each proof. A composite's day has its members' weakest."""
    without_transactions: Sequence[str]
    """The accounts whose trades and fees are not known on some day."""
    has_transactions: bool
    compared: int
    """The number of days on which every account was compared with an official return."""
    official: tuple[float, float] | None
    """The report's return and the official one, over the days that were compared."""
    uncompared: str | None
    locked: int
    lock: Decision | None
    events: Sequence[Event]
    as_of: dt.datetime | None
    written_at: dt.datetime
    """The time now. This and `as_of` are in the calendar's zone."""

    def of_kind(self, kind: Happened) -> list[Event]:
        return [event for event in self.events if event.kind == kind]

    @property
    def unreconciled(self) -> str | None:
        """Why the range is not reconciled, or None if it is."""
        breaks = [event.text for event in self.of_kind(Happened.BREAK)]
        more = [f"And {len(breaks) - _NAMED:,} more."] if len(breaks) > _NAMED else []
        return " ".join([*breaks[:_NAMED], *more, self.uncompared or ""]).strip() or None

    @property
    def clipping(self) -> str:
        said = f"For {self.name}, this covers {self.first} to {self.last}, not the range asked for."
        return said if self.is_clipped else ""

    @property
    def membership(self) -> str:
        """For a composite, who was a member when."""
        spells = [spell for own in self.members.values() for spell in own]
        if not spells:
            return ""
        whole = min(spells)[0], self.last
        members = [
            name if list(own) == [whole] else f"{name} ({', '.join(_between(*s) for s in own)})"
            for name, own in self.members.items()
        ]
        when = ", in the months in which it was a member throughout" if self.whole_months else ""
        weighted = f"Each is weighted by its net assets on the day{when}."
        return f"A composite of {', '.join(members)}. {weighted}"

    @property
    def remarks(self) -> list[Remark]:
        said = [self._reconciliation(), self._proof(), self._lock()]
        if self.as_of:
            why = f"These are the figures that were published on {self.as_of:%Y-%m-%d at %H:%M %Z}."
            said.append(Remark(False, "As of an earlier time", why))
        for (kind, text), own in grouped(self.events, lambda each: (each.kind, each.text)).items():
            if kind != Happened.BREAK:
                dates = listed((event.date for event in own), _NAMED)
                said.append(Remark(False, kind.value, f"{dates}: {text}"))
        if not self.of_kind(Happened.ACCEPT):
            said.append(Remark(True, "Nothing accepted", "No failed check was let pass by hand."))
        return said

    def as_json(self) -> dict[str, Any]:
        rebuilt, official = self.official or (None, None)
        figures = {
            "days": self.compared,
            "rebuilt_return": rebuilt,
            "official_return": official,
            "gap_bp": self.official and (self.official[0] - self.official[1]) / BASIS_POINT,
        }
        return {
            "portfolio": self.name,
            "benchmark": ", ".join(self.benchmarks) or None,
            **{key: getattr(self, key) for key in ("currency", "first", "last", "days")},
            "clipped": self.is_clipped,
            "members": self.members,
            "proof": self.proof,
            "reconciled": not self.unreconciled,
            "official": figures if self.compared else None,
            "locked": self.locked == self.days,
            "remarks": [{"word": word, "why": why} for _, word, why in self.remarks],
        }

    def _reconciliation(self) -> Remark:
        said = [self.unreconciled or ""]
        if self.official:
            rebuilt, official = self.official
            gap_bp = abs(rebuilt - official) / BASIS_POINT
            said.append(
                f"Over {self._of(self.compared)}, the official return is {official:+z.2%} and this "
                f"report's is {rebuilt:+z.2%}: {gap_bp:,.1f} bp apart."
            )
        elif self.compared:
            said.append(f"Each member was compared with its own on {self._of(self.compared)}.")
        is_in_part = self.compared and not self.of_kind(Happened.BREAK)
        word = "Partly reconciled" if is_in_part else "Not reconciled"
        is_well = not self.unreconciled
        return Remark(is_well, "Reconciled" if is_well else word, " ".join(said).strip())

    def _proof(self) -> Remark:
        said = [f"On {self._of(days)}, {PROOFS[proof]}." for proof, days in self.proof.items()]
        if self.members and self.has_transactions and self.without_transactions:
            lacking = listed(self.without_transactions)
            others = listed(name for name in self.members if name not in self.without_transactions)
            said = [f"Going by the weakest member: {' '.join(said)}"]
            said += [f"The trades and fees of {others} count."] if others else []
            said.append(f"Those of {lacking} count only on days that have transactions.")
        word = {
            "transactions": "Checked against transactions",
            "official": "Checked against official returns",
            "holdings": "Rests on holdings alone" if len(self.proof) == 1 else "Partly checked",
        }[list(self.proof)[-1]]
        return Remark("holdings" not in self.proof, word, " ".join(said))

    def _lock(self) -> Remark:
        if not (lock := self.lock):
            return Remark(False, "Not locked", "A late correction can still change these figures.")
        is_whole = self.locked == self.days
        on = lock.decided_at.astimezone(self.written_at.tzinfo).date()
        why = f"This covers {self._of(self.locked)}. Locked by {lock.decided_by} on {on}"
        return Remark(is_whole, "Locked" if is_whole else "Partly locked", f"{why}: {lock.reason}")

    def _of(self, some: int) -> str:
        if some < self.days:
            return f"{some:,} of the {self.days:,} trading days"
        return f"all {self.days:,} trading days" if self.days > 1 else "the one trading day"


def standings(totals: Totals) -> dict[str, Standing]:
    """Returns the standing of each portfolio and composite that has a return in `totals`."""
    if totals.accounts.is_empty():
        return {}
    calendar, span = totals.pipeline.calendar, totals.span
    decisions, events = totals.days[0].day.decisions, events_of(totals)
    accounts = _with_comparisons(totals.accounts)
    members, proofs = _spells(accounts), _proofs(accounts, totals)
    official = _linked_with_official(accounts, totals)
    skips = {date: skip for date in decisions.days if (skip := decisions.skip_of(date))}
    portfolio, date = pl.col("portfolio_id"), pl.col("date")
    is_booked, is_uncompared = pl.col("proof") == "transactions", ~pl.col("is_compared")
    has_benchmark = pl.col("benchmark_return").is_not_null()
    rows = accounts.group_by("id").agg(
        benchmarks=pl.col("benchmark_id").filter(has_benchmark).unique(maintain_order=True),
        currency=pl.col("currency").drop_nulls().last(),
        first=pl.col("from_date").min(),
        last=date.max(),
        days=date.n_unique(),
        locked=date.filter(date <= decisions.locked_through).n_unique(),
        whole_months=pl.col("whole_months").any(),
        has_transactions=is_booked.any(),
        without_transactions=portfolio.filter(~is_booked).unique().sort(),
        uncompared=portfolio.filter(is_uncompared).unique(),
        days_uncompared=date.filter(is_uncompared).n_unique(),
        has_part_months=(is_uncompared & pl.col("is_part_month")).any(),
    )
    found = {}
    for row in rows.sort("id").to_dicts():
        name, first, last = row.pop("id"), row["first"], row["last"]
        who, lacking = row.pop("uncompared"), row.pop("days_uncompared")
        whom, days = listed(sorted(who), _NAMED), counted(lacking, "trading day")
        uncompared = f"No official return was compared for {whom} on {days}."
        if row.pop("has_part_months"):
            uncompared += " If its figures are monthly, they need a whole month."
        skipped = [
            Event(day, Happened.SKIP, f"The next return spans it. {skip_in_words(skip)}")
            for day, skip in sorted(skips.items())
            if first <= day <= last
        ]
        asked = [calendar.last_open(day) for day in (span.first - ONE_DAY, span.last)]
        found[name] = Standing(
            name=name,
            **row,
            is_clipped=asked != [calendar.last_open(first - ONE_DAY), last],
            members=members.get(name, {}),
            proof=proofs[name],
            compared=row["days"] - lacking,
            official=official.get(name),
            uncompared=uncompared if lacking else None,
            lock=decisions.lock_of(min(last, decisions.locked_through)) if row["locked"] else None,
            events=[*skipped, *events.get(name, ())],
            as_of=span.as_of and span.as_of.astimezone(calendar.zone),
            written_at=utc_now().astimezone(calendar.zone),
        )
    return found


def why_not_reconciled(pipeline: Pipeline, days: Sequence[dt.date]) -> str | None:
    """Says why not everything published on these days is reconciled. Returns None if it is."""
    if not (served := published_periods(pipeline, None, days)):
        return None
    try:
        totals = replace(totals_from(pipeline, served), span=Span(min(days), max(days)))
        found = standings(totals).values()
    except (DamagedFileError, FileNotFoundError):
        return "A damaged file keeps the official returns from being compared."
    reasons = {each.name: each.unreconciled for each in found if each.unreconciled}
    first, *others = reasons or [""]
    more = f" Also not reconciled: {listed(others, _NAMED)}." if others else ""
    return f"{reasons[first]}{more}" if reasons else None


def _with_comparisons(accounts: pl.DataFrame) -> pl.DataFrame:
    """Marks each account-day that was compared with an official return, by day or by month.

    A month's figure counts only if it was compared with exactly the days that are reported here.
    """
    month = "id", "portfolio_id", pl.col("date").dt.truncate("1mo")
    compared_with = pl.col("month_rebuilt").filter(pl.col("month_official").is_not_null()).last()
    is_same_month = (compounded(_REBUILT) - compared_with).abs() < 1e-12
    by_month = (is_same_month & _OFFICIAL.is_null().all()).over(month).fill_null(False)
    is_awaited = pl.col("month_rebuilt").is_not_null() & pl.col("month_official").is_null()
    # The day was built with official returns, yet none is daily and no month's is awaited.
    is_part_month = _REBUILT.is_not_null() & (_OFFICIAL.is_null() & ~is_awaited).all().over(month)
    return accounts.select(
        *("id", "portfolio_id", "day", "date", "from_date", "benchmark_id", "benchmark_return"),
        *("currency", "proof", "whole_months", "month_rebuilt", "month_official"),
        by_month=by_month,
        is_compared=by_month | _OFFICIAL.is_not_null(),
        is_part_month=is_part_month,
    )


def _linked_with_official(accounts: pl.DataFrame, totals: Totals) -> dict[str, tuple[float, float]]:
    """Links each name's returns, and its official ones, over the days that were compared.

    A composite whose members have only monthly figures has no official return of its own.
    """
    monthly = accounts.filter("by_month")
    months = monthly.select("id", rebuilt="month_rebuilt", official="month_official")
    compared = pl.concat([totals.daily["id", "rebuilt", "official"], months]).drop_nulls()
    compared = compared.join(monthly.filter(IS_MEMBER), "id", "anti")
    linked = compared.group_by("id").agg(compounded(pl.col("rebuilt", "official")))
    return {name: (rebuilt, official) for name, rebuilt, official in linked.rows()}


def _proofs(accounts: pl.DataFrame, totals: Totals) -> dict[str, dict[str, int]]:
    broken = totals.breaks.filter(kind="portfolio", is_month=True).lazy()
    broken = broken.select("day", "gap_bp", portfolio_id="id")
    month = "id", "portfolio_id", pl.col("date").dt.truncate("1mo")
    agrees = pl.col("by_month") & pl.col("gap_bp").is_null().all().over(month)
    rows = accounts.lazy().join(broken, ["day", "portfolio_id"], "left")
    proof = proof_given(agrees).cast(pl.Enum(list(PROOFS)))
    weakest = rows.select("id", "day", proof=proof).group_by("id", "day").max()
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for name, kind, days in weakest.group_by("id", "proof").len().sort("proof").collect().rows():
        found[name][kind] = days
    return found


def _spells(accounts: pl.DataFrame) -> dict[str, dict[str, list[tuple[dt.date, dt.date]]]]:
    """Returns each composite's members, with each unbroken run of days on which they counted."""
    date, member = pl.col("date"), ("id", "portfolio_id")
    is_new = (pl.col("from_date") - date.shift()).dt.total_days().ne_missing(1)
    rows = accounts.filter(IS_MEMBER).with_columns(spell=is_new.cum_sum().over(member))
    spells = rows.group_by(*member, "spell").agg(first=date.min(), last=date.max())
    found: dict[str, dict[str, list[tuple[dt.date, dt.date]]]] = defaultdict(dict)
    for name, portfolio, _, first, last in spells.sort(*member, "spell").rows():
        found[name].setdefault(portfolio, []).append((first, last))
    return found


def _between(first: dt.date, last: dt.date) -> str:
    return f"on {first}" if first == last else f"{first} to {last}"
