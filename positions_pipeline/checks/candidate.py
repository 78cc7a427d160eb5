"""What a check is given, and what it gives back."""

import datetime as dt
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, Limits, Profile, about
from positions_pipeline.model.schemas import DATE, NUMBER, TEXT
from positions_pipeline.model.stages import Stage, entity_column
from positions_pipeline.model.tables import Tables
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.transforms.selection import IS_HOLDING, IS_OF_THE_DAY

_HISTORY = {"day": DATE, "entity": TEXT, "past": NUMBER}


@dataclass(frozen=True)
class Candidate:
    """A stage's output before it is published. For a fetch, it is one feed's part of that."""

    stage: Stage
    day: Day
    tables: Tables
    feed: Feed | None = None
    past: Sequence[Profile] = ()
    """Accepted days before this one, newest first."""
    previous_sample: pl.DataFrame | None = None
    """For a fetch, the price sample of the newest of those days."""
    excused: Collection[str] = ()
    """Entities that are withheld already, so that their absence needs no second finding."""
    upstream: Mapping[Stage, Callable[[], pl.DataFrame]] = field(default_factory=dict)
    """The day's earlier stages, for a firm's own checks to look at."""
    ordinary: Collection[str] = ()
    """The accounts that this day's published fetch has, and found of an ordinary size."""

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
        """Whether `rolls_forward` will judge a change in this account's size better than history.

        A resend that differs so much from the published file is refused before it replaces it.
        """
        has_transactions = self.is_of_portfolios and self.day.has_transactions(entity)
        return has_transactions and entity not in self.ordinary

    def finding(self, entity: str | None, text: str, **details: Any) -> Finding:
        return about(entity_column(self.stage), entity, text, **details)

    @cached_property
    def totals(self) -> pl.DataFrame:
        """Each entity's `rows` for the day and how many are `held`. A fetch adds their sizes."""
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
            has_values=pl.col("value").count() > 0,
        )
        return totals.drop_nulls("entity").sort("entity").collect()

    @cached_property
    def sample(self) -> pl.DataFrame:
        """This feed's sampled prices, beside the last accepted day's where it has them too."""
        assert self.feed
        today = self.tables.side_tables["sample"].filter(feed=self.feed.name)
        before = today.clear() if self.previous_sample is None else self.previous_sample
        before = before.filter(feed=self.feed.name).with_columns(was_there=True)
        return today.join(before, ["entity", "security"], "left", suffix="_before")

    def remembered_as(self, measure: str) -> str:
        """Each of several feeds has a history of its own."""
        is_named = self.feed and self.feed.name != self.feed.kind
        return f"{measure}:{self.feed.name}" if self.feed and is_named else measure

    def history(self, measure: str) -> pl.DataFrame:
        """Each `entity`'s `past` values by `day`, newest first, since its history restarted."""
        name, restarted = self.remembered_as(measure), set[str]()
        days: list[dt.date] = []
        entities: list[str] = []
        values: list[float] = []
        for profile in self.past:
            kept = {h: v for h, v in profile.measures.get(name, {}).items() if h not in restarted}
            days += [profile.day] * len(kept)
            entities += kept.keys()
            values += kept.values()
            restarted.update(profile.restarts.get(name, ()))
            if EVERY_OTHER in restarted:
                break
        return pl.DataFrame([days, entities, values], _HISTORY, orient="col")

    def last(self, measure: str, name: str) -> pl.DataFrame:
        """Each entity's newest remembered value, in a column of this name."""
        return self.history(measure).group_by("entity").agg(pl.col("past").first().alias(name))


@dataclass(frozen=True)
class Verdict:
    """A check passes when it has no findings. `summary` is what it says then."""

    summary: str
    findings: Sequence[Finding] = ()
    value: Any = None
    limits: Limits = (None, None)
    remember: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """By measure, each entity and its value, for later days' `history`."""
    explained: Sequence[Finding] = ()
    """What would be findings, had the data itself not shown that all is well."""
    proves: Collection[tuple[str | None, str | None]] = ()
    """The portfolios and benchmarks whose return is proved, which settles their doubts."""
