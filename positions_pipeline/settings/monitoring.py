"""Where alerts go, and how closely the pipeline is watched. docs/alerts.md explains the keys."""

import datetime as dt

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from positions_pipeline.settings.section import Section, Texts


class Channels(Section):
    page: Texts = Field(default=[], repr=False)
    ticket: Texts = Field(default=[], repr=False)


class Alerts(Section):
    engineering: Channels = Channels()
    data: Channels = Channels()


class Monitor(Section):
    tick_seconds: PositiveInt = 30
    watch_from: dt.date = dt.date.min
    catch_up_days: NonNegativeInt = 30
    correction_days: NonNegativeInt = 10
    max_launches: PositiveInt = 24
    heartbeat_minutes: PositiveFloat = 10
    queued_minutes: PositiveFloat = 30
    hung_minutes: PositiveFloat = 60
    ping_url: str | None = Field(default=None, repr=False)
