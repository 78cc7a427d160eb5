"""Runs days on the real store and history, without Dagster's cost, for tests that run many."""

import datetime as dt
import uuid
from contextlib import nullcontext
from types import SimpleNamespace

from positions_pipeline.errors import Exit
from positions_pipeline.model.stages import FETCHES, UPSTREAM, Stage
from positions_pipeline.stages.fetching import Options
from positions_pipeline.stages.outcomes import Audited
from positions_pipeline.stages.publishing import publish
from positions_pipeline.stages.running import Job, build
from positions_pipeline.store.attempts import Run, Trigger
from positions_pipeline.store.schema import facts


def job_for(pipeline, trigger=Trigger.MANUAL, **options):
    def load(stage, date):
        return pipeline.store.load(pipeline.published(stage, date))

    return Job(pipeline, Run(str(uuid.uuid4()), trigger), Options(**options), load, lambda _: None)


def run(project, first, last=None, stages=tuple(Stage), **options):
    """The messages of what went wrong, joined. A bug raises."""
    said = []
    with project.open() as pipeline:
        days = pipeline.trading_days(
            *(dt.date.fromisoformat(str(d)) for d in (first, last or first))
        )
        job = job_for(pipeline, Trigger.BACKFILL if last else Trigger.MANUAL, **options)
        for date in days:
            stopped = set()
            for stage in stages:
                if stopped & set(UPSTREAM[stage]):
                    stopped.add(stage)
                    continue
                ended = build(job, stage, pipeline.day(date))
                ended = publish(pipeline, ended) if isinstance(ended, Audited) else ended
                assert not ended.traceback, ended.traceback
                if ended.outcome.exit != Exit.OK:
                    said.append(ended.message)
                    stopped |= set() if ended.outcome.has_published else {stage}
    return "\n".join(said)


def in_place_of_dagster(monkeypatch):
    """`positions run` and `positions demo` then call `run`, and are otherwise as they were."""

    def materialize(pipeline, days, stages, *, stored=False, feeds=(), **_):
        opened = SimpleNamespace(open=lambda: nullcontext(pipeline))
        last, fetches = days[-1] if days[1:] else None, bool(FETCHES.keys() & set(stages))
        run(opened, days[0], last, stages, stored=stored, feeds=feeds, fetches=fetches)
        return pipeline.database.rows(facts.select().order_by(facts.c.id))[-1].run_id, []

    monkeypatch.setattr("positions_pipeline.defs.instance.materialize", materialize)
