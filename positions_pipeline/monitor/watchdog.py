"""One round of the watchdog. It shares no process with Dagster, so it outlives it."""

import datetime as dt
from dataclasses import dataclass

import sqlalchemy as sa

from positions_pipeline.errors import Exit
from positions_pipeline.monitor import outbox
from positions_pipeline.monitor.expected import refresh_expected_runs
from positions_pipeline.monitor.incidents import raise_incidents, suppressed
from positions_pipeline.monitor.problems import Audience, Level, Problem, route_to
from positions_pipeline.monitor.survey import survey
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.store.database import Row


@dataclass(frozen=True)
class Patrol:
    problems: list[Problem]
    suppressed: dict[str, Row]
    faults: list[str]
    """What kept the watchdog from doing its own job."""
    is_blind: bool = False

    @property
    def exit(self) -> Exit:
        if self.is_blind:
            return Exit.FAILED
        if any(problem.key not in self.suppressed for problem in self.problems):
            return Exit.UNFINISHED
        return Exit.FAILED if self.faults else Exit.OK


def patrol(settings: Settings, now: dt.datetime, ping_url: str | None = None) -> Patrol:
    try:
        with Pipeline(settings) as pipeline:
            now = now if now.tzinfo else now.replace(tzinfo=pipeline.calendar.zone)
            store_faults = _reconcile(pipeline)
            refresh_expected_runs(pipeline, now)
            problems = [*store_faults, *survey(pipeline, now)[0]]
            raise_incidents(pipeline, problems, now)
            unsent = outbox.send_pending(pipeline, now)
            problems = [problem for problem in problems if problem.level != Level.NONE]
            muted = suppressed(pipeline, problems, now)
    except sa.exc.DBAPIError as error:
        # With no history there is no outbox, and no memory of having said this before.
        cause = redact(str(error.orig).strip())
        said = f"The watchdog cannot read the history, so it sees nothing: {cause}"
        for url in outbox.addresses(settings, route_to(Audience.ENGINEERING, Level.PAGE)):
            outbox.send(url, "The run history is out of reach", f"{said}\nRun: positions status")
        return Patrol([], {}, [said], is_blind=True)
    if unsent:
        # No ping either: the dead-man's switch is the one way left to reach a person.
        fault = f"{unsent} alerts could not be sent. They are kept, and tried again."
        return Patrol(problems, muted, [fault])
    return Patrol(problems, muted, _ping(ping_url or settings.monitor.ping_url))


def _reconcile(pipeline: Pipeline) -> list[Problem]:
    try:
        pipeline.folder.require_known_format()
        pipeline.reconcile()
    except sa.exc.DBAPIError:
        raise
    except Exception as error:  # each fsspec back end has exceptions of its own
        cause = redact(f"{type(error).__name__}: {error}")
        said = f"{cause}\nNo day can be published.\nRun: positions status"
        return [Problem("store", "The store is out of reach", said, Level.PAGE)]
    return []


def _ping(url: str | None) -> list[str]:
    if not url:
        return []
    import requests

    try:
        requests.get(url, timeout=10).raise_for_status()
    except requests.RequestException as error:
        return [f"The dead-man's switch could not be pinged ({type(error).__name__})."]
    return []
