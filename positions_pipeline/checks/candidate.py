"""The input of a check (`Candidate`) and its output (`Judgement`)."""

import datetime as dt
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from positions_pipeline.books.kinds import IS_MONEY
from positions_pipeline.books.listings import labelled
from positions_pipeline.books.selection import IS_HOLDING, IS_OF_THE_DAY
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Decision
from positions_pipeline.model.findings import Finding, Limits, Profile, about
from positions_pipeline.model.schemas import DATE, NUMBER, SCHEMAS, TEXT
from positions_pipeline.model.stages import Stage, entity_column
from positions_pipeline.model.tables import Tables
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.sections import EVERY_OTHER

_HISTORY = {"day": DATE, "entity": TEXT, "past": NUMBER}


def remembered_as(measure: str, feed: Feed | None) -> str:
    """The key under which later days find a measure, such as "volume_band:custodian_a"."""
    return f"{measure}:{feed.name}" if feed and feed.name != feed.kind else measure


@dataclass(frozen=True)
class Provenance:
    """What the checks need to know about the inputs that a table was built from."""

    restarts: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each check, the accounts whose findings were accepted in the input tables."""
    deliveries: Mapping[str, str] = field(default_factory=dict)
    doubts: Sequence[Finding] = ()
    rows_of: Callable[[Stage], pl.DataFrame] = lambda stage: pl.DataFrame(None, SCHEMAS[stage])
    """Reads the day's table of an earlier stage, for a firm's own check."""


@dataclass(frozen=True)
class Candidate:
    """A stage's output before it is published. `feed` narrows a fetch to one feed's rows."""

    stage: Stage
    day: Day
    tables: Tables
    feed: Feed | None = None
    past: Sequence[Profile] = ()
    """The measurements, such as row counts, of earlier days that passed, newest first."""
    previous_sample: pl.DataFrame | None = None
    """For a fetch stage, the sample of prices from the most recent earlier day that passed."""
    excused: Collection[str] = ()
    """The accounts that are already held back, so their absence is not reported again."""
    ordinary: Collection[str] = ()
    """If the day is being fetched again, the accounts that were published at a normal size."""
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def rows(self) -> pl.DataFrame:
        return self.tables.workings[self.feed.name] if self.feed else self.tables.rows

    @property
    def entity(self) -> pl.Expr:
        return pl.col(entity_column(self.stage)).alias("entity")

    @property
    def is_of_portfolios(self) -> bool:
        return entity_column(self.stage) == "portfolio_id"

    def is_left_to_transactions(self, entity: str) -> bool:
        """True if `rolls_forward` will judge this account's size, so its history need not.

        A resend of a very different size is still refused, before it replaces a normal version.
        """
        has_transactions = self.is_of_portfolios and self.day.has_transactions(entity)
        return has_transactions and entity not in self.ordinary

    def finding(self, entity: str | None, text: str, **details: Any) -> Finding:
        return about(entity_column(self.stage), entity, text, **details)

    def accept_of(self, finding: Finding) -> Decision | None:
        """Returns the accept that covers this finding, or the very files that it is about."""
        for accept in self.day.decisions.accepts(self.day.date, finding.check or ""):
            files = accept.deliveries.items()
            is_same_bytes = bool(files) and files <= self.provenance.deliveries.items()
            is_theirs = accept.portfolio_id in (None, finding.entity)
            if finding.key in accept.covers or (is_same_bytes and is_theirs):
                return accept
        return None

    @cached_property
    def totals(self) -> pl.DataFrame:
        """Each account's number of `rows` and of holdings (`held`), and a feed's amounts."""
        by_entity = self.rows.lazy().group_by(self.entity)
        if not self.feed:
            return by_entity.agg(rows=pl.len(), held=pl.len()).sort("entity").collect()
        size = pl.when(IS_HOLDING).then(pl.coalesce("value", "weight"))
        totals = by_entity.agg(
            rows=IS_OF_THE_DAY.sum(),
            held=IS_HOLDING.sum(),
            net=size.sum(),
            gross=size.abs().sum(),
            largest=size.max(),
            money=size.filter(IS_MONEY).sum(),
            has_values=pl.col("value").count() > 0,
        )
        return totals.drop_nulls("entity").sort("entity").collect()

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The feed's sampled prices, with the last good day's in columns that end in `_before`."""
        assert self.feed
        today = self.tables.side_tables["sample"].filter(feed=self.feed.name)
        before = today.clear() if self.previous_sample is None else self.previous_sample
        before = before.filter(feed=self.feed.name).with_columns(was_there=True)
        return today.join(before, ["entity", "security"], "left", suffix="_before")

    def labelled(self, rows: pl.DataFrame) -> pl.DataFrame:
        return labelled(rows, self.tables.workings["securities"])

    def history(self, measure: str) -> pl.DataFrame:
        """Returns a measure's `past` values, newest first, back to an account's last accept."""
        name, restarted = remembered_as(measure, self.feed), set[str]()
        days, entities, values = list[dt.date](), list[str](), list[float]()
        for profile in self.past:
            kept = {h: v for h, v in profile.measures.get(name, {}).items() if h not in restarted}
            days += [profile.day] * len(kept)
            entities += kept.keys()
            values += kept.values()
            restarted.update(profile.restarts.get(name, ()))
            if EVERY_OTHER in restarted:
                break
        return pl.DataFrame([days, entities, values], _HISTORY, orient="col")

    def with_last(self, rows: pl.DataFrame, **measures: str) -> pl.DataFrame:
        """Adds a column for each of `measures`, with each account's latest earlier value."""
        for name, measure in measures.items():
            last = self.history(measure).group_by("entity").agg(pl.first("past").alias(name))
            rows = rows.join(last, "entity", "left", maintain_order="left")
        return rows


@dataclass(frozen=True)
class Judgement:
    """What a check returns. It passes if there are no `findings`, and `summary` is then shown."""

    summary: str
    findings: Sequence[Finding] = ()
    value: Any = None
    limits: Limits = (None, None)
    remember: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """The measures to store for later days, each as a table of accounts and their values."""
    explained: Sequence[Finding] = ()
    """Findings that do not fail the check, as the account's value or transactions explain them."""
    proves: Collection[tuple[str | None, str | None]] = ()
    """Whose return agrees with the official one, as (portfolio, None) or (None, benchmark)."""
