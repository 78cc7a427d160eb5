"""Runs days into a real store without Dagster, for tests that need many days."""

import datetime as dt
import uuid

from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.stages.fetching import Options
from positions_pipeline.stages.outcomes import Audited
from positions_pipeline.stages.publishing import publish
from positions_pipeline.stages.running import Job, build
from positions_pipeline.store.attempts import Run, Trigger


def build_days(pipeline, *days):
    """Each day goes as far as its first stage that publishes nothing."""

    def load(stage, date):
        return pipeline.store.load(pipeline.published(stage, date))

    def has_published(stage, day):
        built = build(job, stage, day)
        ended = publish(pipeline, built) if isinstance(built, Audited) else built
        return ended.outcome.has_published

    job = Job(pipeline, Run(str(uuid.uuid4()), Trigger.MANUAL), Options(), load, lambda said: None)
    for date in days:
        day = pipeline.day(dt.date.fromisoformat(str(date)))
        fetched = [has_published(stage, day) for stage in FETCHES]
        if all(fetched):
            all(has_published(stage, day) for stage in Stage if stage not in FETCHES)
