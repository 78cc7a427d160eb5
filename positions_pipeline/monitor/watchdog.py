"""One round of the watchdog, which runs outside Dagster and so can alert when Dagster is down."""

import datetime as dt
from dataclasses import dataclass, replace

from positions_pipeline.background import within
from positions_pipeline.config import alerts_alone, load_settings
from positions_pipeline.errors import Exit, UsageError
from positions_pipeline.monitor import outbox
from positions_pipeline.monitor.backfills import quiet_backfills, summarise_backfill
from positions_pipeline.monitor.expected import refresh_expected_runs
from positions_pipeline.monitor.incidents import raise_incidents, suppressed
from positions_pipeline.monitor.outages import OutageError, page, paging_on_failure
from positions_pipeline.monitor.problems import Level, Problem
from positions_pipeline.monitor.store_probe import store_problems
from positions_pipeline.monitor.survey import LOST, survey
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.store import attempts
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline.store.database import Row, utc_now

LAST_ROUND = "watchdog"
# A round that hangs, on a dead mount or a lock, pages before cron starts the next.
_ROUND_SECONDS = 240
_PING_SECONDS = 10


@dataclass(frozen=True)
class Patrol:
    problems: list[Problem]
    suppressed: dict[str, Row]
    faults: list[str]
    """Messages about the watchdog's own failures, such as an alert that could not be sent."""
    is_blind: bool = False
    is_unheard: bool = False
    """True if an alert has reached no address of its route."""

    @property
    def exit(self) -> Exit:
        if self.is_blind:
            return Exit.FAILED
        if any(problem.key not in self.suppressed for problem in self.problems):
            return Exit.UNFINISHED
        return Exit.FAILED if self.faults else Exit.OK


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


def patrol(settings: Settings, now: dt.datetime, ping_url: str | None = None) -> Patrol:
    try:
        with paging_on_failure(settings, "watchdog"):
            found = within(_ROUND_SECONDS, lambda: _look_and_alert(settings, now))
    except OutageError as error:
        return Patrol([], {}, [str(error)], is_blind=True)
    if not (url := ping_url or settings.monitor.ping_url):
        return found
    if reason := _reason_not_to_ping(settings, found):
        fault: str | None = f"The dead-man's switch was not called, since {reason}."
    else:
        fault = ping(url)
    return replace(found, faults=[*found.faults, fault]) if fault else found


def _look_and_alert(settings: Settings, now: dt.datetime) -> Patrol:
    with Pipeline(settings) as pipeline:
        now = now if now.tzinfo else now.replace(tzinfo=pipeline.calendar.zone)
        # A history that can be read and not written would otherwise pass on a quiet day.
        with pipeline.database.locks.hold(LAST_ROUND):
            pipeline.database.set_mark(LAST_ROUND, {}, utc_now())
        if not (problems := store_problems(pipeline.folder)):
            pipeline.reconcile()
        refresh_expected_runs(pipeline, now)
        problems += survey(pipeline, now)[0]
        raise_incidents(pipeline, problems, now)
        under_way = {row.backfill_id for row in attempts.running(pipeline.database)}
        for backfill in quiet_backfills(pipeline, utc_now()) - under_way:
            summarise_backfill(pipeline, backfill, now)
        unsent = outbox.send_pending(pipeline, now)
        problems = [problem for problem in problems if problem.level != Level.NONE]
        faults = [str(unsent)] if unsent.to_some else []
        return Patrol(
            problems, suppressed(pipeline, problems, now), faults, is_unheard=unsent.to_all > 0
        )


def _reason_not_to_ping(settings: Settings, found: Patrol) -> str | None:
    """Returns the reason not to ping the dead-man's switch, or None if it should be pinged.

    The switch is an outside service that raises an alarm when the pings stop. A ping therefore
    means that the data is safe and that the alerts work.
    """
    if settings.is_demo:
        return "only the demo is watched"
    if found.is_unheard:
        return "it is the one way left to reach a person"
    if any(problem.key.startswith(LOST) for problem in found.problems):
        return "a published file is lost"
    return None


def ping(url: str) -> str | None:
    """Pings the dead-man's switch. Returns an error message if that fails, and otherwise None."""
    import requests

    try:
        within(_PING_SECONDS, lambda: requests.get(url, timeout=_PING_SECONDS).raise_for_status())
    except (requests.RequestException, TimeoutError) as error:
        cause = type(error).__name__
        return f"The dead-man's switch could not be pinged ({cause}). Check `monitor.ping_url`."
    return None
