"""A feed's transport alone, without the cost of a run."""

import datetime as dt

from positions_pipeline.config import load_settings
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Decisions
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline_tests.support.project import MON


def fetcher(project, day=MON, **keys):
    settings = load_settings(project.configure(positions=keys).file)
    date = dt.date.fromisoformat(day)
    return Fetcher(settings.positions[0], Day(date, load_calendar(settings), Decisions()))


def fetched(project, **keys):
    return [part.content for part in fetcher(project, **keys).fetch()]
