"""Measures how a correction would change a locked day's returns, without publishing anything."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from positions_pipeline.books.day import build_day
from positions_pipeline.errors import PipelineError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import BASIS_POINT
from positions_pipeline.model.schemas import RETURNS, returns_by_portfolio
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables
from positions_pipeline.model.terms import HISTORY, changed_for, terms_in_force
from positions_pipeline.model.wording import listed
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.stages.fetching import Sources, TryAgainError
from positions_pipeline.stages.inputs import Inputs
from positions_pipeline.stages.publishing import Ended
from positions_pipeline.store import schema
from positions_pipeline.store.attempts import Attempt

_SMALLEST_EFFECT_BP, _ACCOUNTS_SHOWN = 0.005, 1000


def with_effect(held: Ended, pipeline: Pipeline, attempt: Attempt) -> Ended:
    """Adds to a held correction's message by how many basis points it would move each return."""
    try:
        effect = " ".join(_effects(pipeline, attempt.day)) or "It would change no return."
    except (PipelineError, TryAgainError) as error:
        effect = f"Its effect cannot be worked out: {error}"
    message, facts = redact(f"{held.message} {effect}"), schema.facts
    pipeline.database.write(facts.update().where(facts.c.id == attempt.id).values(message=message))
    return replace(held, message=message)


def _effects(pipeline: Pipeline, corrected: Day) -> Iterator[str]:
    """Builds the day from its newest stored deliveries, and then the day that its close opens."""
    later = map(corrected.on, pipeline.calendar.between(corrected.date)[1:])
    following = next((day for day in later if day.expected_stages), None)
    before = corrected.opening and pipeline.current(Stage.JOINED, corrected.opening)
    opening = pipeline.store.load(before) if before else None
    for day in filter(None, (corrected, following)):
        published = pipeline.current(Stage.ATTRIBUTION_INPUT, day.date)
        if day is following and not (published and day.opening):
            break
        inputs = Inputs(pipeline, day, Sources(pipeline, day, asked=()))
        closes = partial(inputs.closes, opening=opening)
        built = dict(build_day(day, inputs.fetch, inputs.references, closes))
        if published:
            old, new = pipeline.store.load(published), built[published.stage]
            if moved := _moves(old.rows, new.rows):
                yield f"On {day} it would move {listed(moved, _ACCOUNTS_SHOWN)}."
            if _history(old) != _history(new):
                yield "It would change the months of [history]."
        opening = built[Stage.JOINED]
    if published := pipeline.current(Stage.ATTRIBUTION_INPUT, corrected.date):
        terms = pipeline.terms.of(published, corrected), terms_in_force(corrected)
        if names := changed_for(*terms):
            yield f"It would change the fee or the members in the reports of {listed(names)}."


def _history(tables: Tables) -> set[object]:
    return set(tables.side_tables[HISTORY].rows()) if HISTORY in tables.side_tables else set()


def _moves(old: pl.DataFrame, new: pl.DataFrame) -> list[str]:
    both = returns_by_portfolio(old).join(returns_by_portfolio(new), "portfolio_id")
    own, theirs = ((pl.col(f"{n}_right") - pl.col(n)) / BASIS_POINT for n in RETURNS)
    largest_first = both.sort(-own.abs(), "portfolio_id").select("portfolio_id", own, theirs)
    return [
        f"{name}{whose} by {change:+,.2f} bp"
        for name, *pair in largest_first.rows()
        for whose, change in zip(("", "'s benchmark"), pair, strict=True)
        if abs(change) >= _SMALLEST_EFFECT_BP
    ]
