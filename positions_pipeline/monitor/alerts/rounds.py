"""One round of looking for trouble and sending alerts.

The overdue sensor makes one inside Dagster. The watchdog does so outside, for when Dagster is down.
"""

import datetime as dt
from collections.abc import Collection
from dataclasses import dataclass

from positions_pipeline.background import within
from positions_pipeline.config import alerts_alone, load_settings
from positions_pipeline.errors import UsageError
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.wording import counted
from positions_pipeline.monitor.alerts.addresses import Level
from positions_pipeline.monitor.alerts.incidents import (
    Incident,
    quiet_backfills,
    record,
    summarise_backfill,
    suppressed,
)
from positions_pipeline.monitor.alerts.infrastructure import of_infrastructure, store_fault
from positions_pipeline.monitor.alerts.outages import page, paging_on_failure
from positions_pipeline.monitor.alerts.outbox import send_pending
from positions_pipeline.monitor.alerts.survey import LOST, survey
from positions_pipeline.monitor.expected import refresh_expected_runs
from positions_pipeline.monitor.states import Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline.store.database import Row

# How long the daemon may work on a day that is late before its sensor tells anyone.
_PATIENCE = dt.timedelta(minutes=10)
LAST_ROUND = "watchdog"
# A round that hangs, on a dead mount or a lock, pages before cron starts the next.
_ROUND_SECONDS = 240
_PING_SECONDS = 10


@dataclass(frozen=True)
class Round:
    days: list[Status]
    incidents: list[Incident]
    suppressed: dict[str, Row]
    faults: list[str]
    """Messages about the round's own failures, such as an alert that could not be sent."""
    is_unheard: bool
    """True if an alert has reached no address of its route."""


def make_round(
    pipeline: Pipeline, now: dt.datetime, *, by_sensor: bool, backfills: Collection[object] = ()
) -> Round:
    """`backfills` are those that Dagster is still running, which get no summary yet."""
    found = []
    if fault := store_fault(pipeline.folder):
        body = f"{fault}\nNo day can be published.\nRun: positions doctor"
        found.append(Incident("store", "The store is out of reach", body, Level.PAGE))
    else:
        pipeline.recover()
    refresh_expected_runs(pipeline, now)
    of_days, days = survey(pipeline, now, every_file=not by_sensor)
    found += [*of_days, *of_infrastructure(pipeline, now)]
    record(pipeline, found, now, _PATIENCE if by_sensor else dt.timedelta())
    for backfill in quiet_backfills(pipeline).difference(backfills):
        summarise_backfill(pipeline, backfill, now)
    unsent = send_pending(pipeline, now)
    said = f"{counted(len(unsent), 'alert')} could not be sent to every address, and will be "
    said += "tried again. To find the address, run: positions doctor --send"
    found = [each for each in found if each.level != Level.NONE]
    muted, is_unheard = suppressed(pipeline, found, now), any(x.is_unheard for x in unsent)
    return Round(days, found, muted, [said] if unsent else [], is_unheard)


def settings_to_watch() -> Settings:
    """Loads the configuration. If it is broken, engineering is paged before the error is raised."""
    try:
        settings = load_settings()
        load_calendar(settings)
    except UsageError as error:
        said = f"The watchdog watches nothing until this is fixed. {redact(str(error))}"
        page(alerts_alone(), "watchdog", "The configuration cannot be loaded", said)
        raise
    return settings


def patrol(settings: Settings, now: dt.datetime, ping_url: str | None = None) -> Round:
    """Makes a round, and then calls the dead-man's switch if the data is safe and alerts work."""
    with paging_on_failure(settings, "watchdog"):
        found = within(_ROUND_SECONDS, lambda: _round(settings, now))
    if url := ping_url or settings.monitor.ping_url:
        objections = {
            "only the demo is watched": settings.is_demo,
            "it is the one way left to reach a person": found.is_unheard,
            "a published file is lost": any(each.key.startswith(LOST) for each in found.incidents),
        }
        reason = next((why for why, holds in objections.items() if holds), None)
        fault = f"The dead-man's switch was not called, since {reason}." if reason else ping(url)
        found.faults.extend([fault] if fault else [])
    return found


def _round(settings: Settings, now: dt.datetime) -> Round:
    with Pipeline(settings) as pipeline:
        # A history that can be read and not written would otherwise pass on a quiet day.
        with pipeline.database.mutexes.hold(LAST_ROUND):
            pipeline.database.set_mark(LAST_ROUND, {}, utc_now())
        now = now if now.tzinfo else now.replace(tzinfo=pipeline.calendar.zone)
        return make_round(pipeline, now, by_sensor=False)


def ping(url: str) -> str | None:
    """Pings the dead-man's switch. Returns an error message if that fails, and otherwise None."""
    import requests

    try:
        within(_PING_SECONDS, lambda: requests.get(url, timeout=_PING_SECONDS).raise_for_status())
    except (requests.RequestException, TimeoutError) as error:
        cause = type(error).__name__
        return f"The dead-man's switch could not be pinged ({cause}). Check `monitor.ping_url`."
    return None
