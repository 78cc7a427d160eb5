"""Runs days through the assets' own functions, without the second that Dagster takes for each."""

import datetime as dt
import uuid

from positions_pipeline.defs.assets import ASSETS
from positions_pipeline.defs.instance import Ran
from positions_pipeline.errors import Exit
from positions_pipeline.model.stages import FETCHES, stages_of, upstream_of
from positions_pipeline.monitor.launches import Launch
from positions_pipeline.stages.attempt import attempt
from positions_pipeline.stages.corrections import unless_held
from positions_pipeline.stages.fetching import Options
from positions_pipeline.stages.inputs import published_for
from positions_pipeline.stages.publishing import Audited
from positions_pipeline.store.attempts import Run, Trigger

MAKE_TABLE = {asset.stage: asset.make_table for asset in ASSETS}


def build(pipeline, stage, date, run=None, **options):
    """The stage's audited table, or how its attempt ended."""
    day, run = pipeline.day(date), run or Run(str(uuid.uuid4()), Trigger.MANUAL)
    upstream = {
        each: published_for(pipeline, each, day) for each in upstream_of(stage, pipeline.settings)
    }
    return attempt(MAKE_TABLE[stage], pipeline, day, upstream, run, Options(**options))


def _steps(pipeline, launch, run):
    date, stages, stopped = launch.date, launch.stages, set()
    stored, feeds = launch.feeds is not None or not FETCHES.keys() & set(stages), launch.feeds or ()
    for stage in stages:
        if stopped & set(stage.declared.upstream):
            stopped.add(stage)
            continue
        ended = build(pipeline, stage, date, run, stored=stored, feeds=feeds)
        ended = unless_held(ended, pipeline, MAKE_TABLE) if isinstance(ended, Audited) else ended
        if ended.outcome.exit != Exit.OK:
            yield ended
            stopped |= set() if ended.outcome.has_published else {stage}


def materialize(pipeline, launches, *, as_backfill, said=None):
    ran = Ran(str(uuid.uuid4()))
    for launch in launches:
        run = Run(str(uuid.uuid4()), Trigger.MANUAL)
        if as_backfill:
            run = Run(run.run_id, Trigger.BACKFILL, backfill_id=ran.range_id)
        ran.run_ids.append(run.run_id)
        ([] if said is None else said).extend(_steps(pipeline, launch, run))
    return ran


def run(project, first, last=None, stages=None, stored=False, feeds=()):
    """The messages of what went wrong, joined. A bug raises."""
    said = []
    with project.open() as pipeline:
        ends = (dt.date.fromisoformat(str(day)) for day in (first, last or first))
        stages, asked = stages or stages_of(pipeline.settings), feeds if stored or feeds else None
        launches = [Launch(day, stages, asked) for day in pipeline.trading_days(*ends)]
        materialize(pipeline, launches, as_backfill=len(launches) > 1, said=said)
    assert not any(ended.traceback for ended in said), [ended.traceback for ended in said]
    return "\n".join(ended.message for ended in said)


def in_place_of_dagster(monkeypatch):
    """`positions run` and `positions demo` are otherwise as they were."""
    monkeypatch.setattr("positions_pipeline.defs.instance.materialize", materialize)
