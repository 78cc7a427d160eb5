"""Tests everything that the runs and the alerts depend on, in parallel, and says what to fix."""

import datetime as dt
import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import chain, repeat

import sqlalchemy as sa

from positions_pipeline.background import in_background, within
from positions_pipeline.errors import Exit, NotDeliveredError, PipelineError, SourceDownError
from positions_pipeline.model.calendar import Calendar
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Decisions
from positions_pipeline.monitor.alerts.addresses import Address, Level, addresses, configured
from positions_pipeline.monitor.alerts.infrastructure import of_calendar, store_fault
from positions_pipeline.monitor.alerts.rounds import LAST_ROUND, ping
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.sources.transport.fetcher import Fetcher
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline.store.database import Database
from positions_pipeline.store.folder import Folder

_SECONDS, _CONNECT_SECONDS = 30, 5
# Cron should run the watchdog every few minutes, so a pause this long means that it does not.
_LONGEST_WATCHDOG_PAUSE = dt.timedelta(hours=1)
# Only these are sure to name a host. Other addresses may have a secret token in its place.
_WEBHOOKS = ("json", "xml", "form")


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    health: Health
    message: str
    exit: Exit = Exit.OK


Trial = Callable[[], tuple[Health, str]]


def examine(settings: Settings, now: dt.datetime, *, send: bool) -> Iterator[Diagnosis]:
    """Publishes nothing and stores no delivery. Test messages are sent only with `send`."""
    calendar = load_calendar(settings)
    demo = Health.WARNING, "This is the demo. Set POSITIONS_CONFIG to try your own feeds."
    trials: dict[str, Trial] = {
        "configuration": lambda: demo if settings.is_demo else (Health.OK, str(settings.file)),
        "calendar": partial(_calendar, calendar, now),
        "store": partial(_store, settings),
        "history": partial(within, _SECONDS, partial(_history, settings, now)),
        **{f"source {f.name}": partial(_source, f, calendar, now) for f in settings.feeds},
        "alerts": partial(_routes, settings),
    }
    for route, own in configured(settings).items():
        for n, address in enumerate(own, 1):
            key = f"alerts.{route.replace('/', '.')} {n}"
            trials[key] = partial(_address, address, route, now, send)
    trials["dead-man's switch"] = partial(_switch, settings, send)
    for pending in [in_background(partial(_try, *named)) for named in trials.items()]:
        yield pending.result()


def _calendar(calendar: Calendar, now: dt.datetime) -> tuple[Health, str]:
    for incident in of_calendar(calendar, now):
        health = Health.FAILED if incident.level == Level.PAGE else Health.WARNING
        return health, f"{incident.title}. {incident.body}"
    return Health.OK, f"{calendar.settings.calendar} is known until {calendar.known_until}."


def _store(settings: Settings) -> tuple[Health, str]:
    if fault := store_fault(Folder(settings.store)):
        return Health.FAILED, f"{fault}\nCheck `store`, its credentials, its rights and its space."
    return Health.OK, f"{settings.store} can be written and read."


def _try(subject: str, trial: Trial) -> Diagnosis:
    try:
        health, message = trial()
        code = Exit.FAILED if health == Health.FAILED else Exit.OK
    except PipelineError as error:
        health, message = Health.FAILED, str(error)
        code = Exit.FAILED if isinstance(error, SourceDownError) else error.exit
    except Exception as error:  # one broken part must not hide the state of the others
        health, message, code = Health.FAILED, f"{type(error).__name__}: {error}", Exit.FAILED
    return Diagnosis(subject, health, redact(message), code)


def _history(settings: Settings, now: dt.datetime) -> tuple[Health, str]:
    try:
        with closing(Database(settings.facts)) as database, database.mutexes.hold("doctor"):
            database.set_mark("doctor", {}, now)
            last_round = database.mark(LAST_ROUND)
    except (sa.exc.SQLAlchemyError, OSError) as error:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        return Health.FAILED, f"{cause}\nCheck `facts`, its credential, and that it is running."
    said = f"{settings.facts} can be written and read."
    if last_round and now - last_round.marked_at < _LONGEST_WATCHDOG_PAUSE:
        return Health.OK, said
    since = f"since {last_round.marked_at:%Y-%m-%d %H:%M} UTC" if last_round else "yet"
    return Health.WARNING, f"{said}\nNo watchdog has run {since}. Add to cron: positions watchdog"


def _source(feed: Feed, calendar: Calendar, now: dt.datetime) -> tuple[Health, str]:
    """Tests a feed by fetching its files for the latest trading day that should have run."""
    dates = calendar.runnable(now) or calendar.between()[:1]
    if not dates:
        return Health.FAILED, "There is no trading day to ask for. Check `start` and `end`."
    day = Day(dates[-1], calendar, Decisions())
    # The runs' rate limiter needs the run history, which may be broken.
    pauses = chain([0], repeat(60 / (feed.requests_per_minute or math.inf)))
    fetcher = Fetcher(feed, day, lambda: time.sleep(next(pauses)))
    try:
        parts = within(feed.timeout_seconds + _SECONDS, fetcher.fetch)
    except TimeoutError as error:
        return Health.FAILED, f"{feed.source}: {error}. Check `source`, and that it is running."
    except NotDeliveredError as error:
        if isinstance(error, SourceDownError):
            return Health.FAILED, f"{error}\nCheck `source`, and that it is running."
        if feed.kind == Kind.OFFICIAL and not feed.require:
            return Health.WARNING, f"{error}\nUntil it comes, {day} is not reconciled."
        if calendar.is_due(day.date, now):
            raise
        return Health.WARNING, f"{error}\n{day} is not due until {calendar.due_in_words(day.date)}."
    size = sum(len(part.content) for part in parts)
    return Health.OK, f"{day}: {size:,} bytes, from {parts[0].name if parts else feed.source}"


def _routes(settings: Settings) -> tuple[Health, str]:
    if unheard := [route for route in configured(settings) if not addresses(settings, route)]:
        keys = sorted({f"`{route.partition('/')[2]}`" for route in unheard})
        advice = f"Set {' and '.join(keys)} under [alerts.engineering]."
        return Health.WARNING, f"Nobody is told of {', '.join(unheard)}. {advice}"
    return Health.OK, "Every page and ticket has an address."


def _address(address: Address, route: str, now: dt.datetime, send: bool) -> tuple[Health, str]:
    scheme = f"{address.url.partition('://')[0]}://"
    if scheme.lower().startswith(_WEBHOOKS):
        service = address.service()
        host, port = service.host.strip("[]"), service.port or (443 if service.secure else 80)
        try:
            within(_CONNECT_SECONDS, lambda: socket.create_connection((host, port)).close())
        except OSError as error:
            return Health.FAILED, f"{host}:{port} cannot be reached ({error}). Check the address."
    if not send:
        return Health.OK, f"{scheme} is well formed. To try it, run: positions doctor --send"
    title, key = "A test of the positions pipeline's alerts", f"test-{now:%Y%m%dT%H%M%S%f}"
    body = f"This address gets the alerts for {route}. There is nothing to do."
    if not address.send(title, body, key):
        return Health.FAILED, f"{scheme} did not take the test message. Check its keys and path."
    if address.keeps_incidents and not address.send(title, body, key, is_all_clear=True):
        return Health.FAILED, f"{scheme} took the test message but not its all-clear. Close it."
    return Health.OK, f"{scheme} took the test message."


def _switch(settings: Settings, send: bool) -> tuple[Health, str]:
    if not (url := settings.monitor.ping_url):
        return Health.WARNING, "Nobody would learn of this machine's death. Set `monitor.ping_url`."
    if not send:
        return Health.OK, "It is set. To call it, run: positions doctor --send"
    fault = ping(url)
    return (Health.FAILED, fault) if fault else (Health.OK, "It answered.")
