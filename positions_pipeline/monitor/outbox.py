"""Queues alerts in the run history and sends them from there, so that a failed send is retried."""

import datetime as dt
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from positions_pipeline.background import in_background
from positions_pipeline.model.wording import counted
from positions_pipeline.monitor.addresses import (
    addresses,
    configured,
    fingerprint,
    keeps_incidents,
    send,
)
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.store.database import Database, Row
from positions_pipeline.store.schema import alerts, incidents, marks

# The mark "alert:<id>" lists the incidents that an alert or an all-clear is about.
_ABOUT = "alert:"
# How far into a round a retry, or a first try, may start. Retries stop sooner, so that a backlog
# leaves time for new alerts.
_RETRIES_SECONDS, _ROUND_SECONDS = 8, 20
# Once someone has an alert, an address that refuses it is tried less and less often, for a week.
_PROMPT_TRIES, _MOST_TRIES = 3, 17


def enqueue(
    connection: sa.Connection,
    settings: Settings,
    route: str,
    title: str,
    body: str,
    now: dt.datetime,
    *,
    about: Collection[int] = (),
    already_told: Iterable[str] = (),
    is_all_clear: bool = False,
) -> None:
    """Queues an alert for a route's addresses. Does nothing if the route has no address.

    `about` has the ids of the incidents that the alert reports. `already_told` lists routes that
    have had this news, and their addresses do not get the alert again.
    """
    if not addresses(settings, route):
        return
    reached = [fingerprint(url) for told in already_told for url in addresses(settings, told)]
    said = {"title": redact(title), "body": redact(body), "is_all_clear": is_all_clear}
    row = alerts.insert().values(**said, route=route, created_at=now, tries=0, reached=reached)
    alert_id = connection.execute(row.returning(alerts.c.id)).scalar_one()
    if about:
        name = f"{_ABOUT}{alert_id}"
        connection.execute(marks.insert().values(name=name, value=list(about), marked_at=now))


@dataclass
class _Letter:
    """A queued alert, with its addresses and the addresses that it has reached so far."""

    row: Row
    urls: list[str]
    reached: set[str]
    closes: list[Row] = field(default_factory=list)
    """If this is an all-clear, the earlier alerts that it resolves: their incidents have all
    cleared.
    """

    @property
    def unreached(self) -> list[str]:
        return [url for url in self.urls if fingerprint(url) not in self.reached]

    @property
    def has_reached_no_one(self) -> bool:
        return bool(self.urls) and self.unreached == self.urls

    def is_due(self, now: dt.datetime) -> bool:
        late_tries = self.row.tries - _PROMPT_TRIES
        if self.has_reached_no_one or late_tries < 0:
            return True
        return bool(now - self.row.created_at >= dt.timedelta(minutes=2**late_tries))


class Unsent(NamedTuple):
    to_some: int = 0
    """How many alerts have not reached every address of their route."""
    to_all: int = 0
    """How many alerts have reached no address of their route."""

    def __str__(self) -> str:
        return (
            f"{counted(self.to_some, 'alert')} could not be sent to every address, and will be "
            "tried again. To find the address, run: positions doctor --send"
        )


def send_pending(pipeline: Pipeline, now: dt.datetime) -> Unsent:
    """Sends each alert to the addresses that it has not reached yet."""
    database, settings = pipeline.database, pipeline.settings
    with database.locks.hold("sending"):
        rows = database.rows(alerts.select().where(alerts.c.sent_at.is_(None)).order_by("id"))
        letters = {r.id: _Letter(r, addresses(settings, r.route), set(r.reached)) for r in rows}
        _link_all_clears(database, letters)
        # An alert that is not due for a retry is included if its all-clear has come, which ends it.
        closed = {row.id for letter in letters.values() for row in letter.closes}
        letters = {n: letter for n, letter in letters.items() if letter.is_due(now) or n in closed}
        urls = {url for letter in letters.values() for url in letter.unreached}
        for sender in [in_background(partial(_send_all, url, letters)) for url in urls]:
            sender.result()
        # One failure may be a blip. After two, the alert is forwarded to another route's address.
        stranded = [x for x in letters.values() if x.row.tries and not x.reached and x.unreached]
        _forward([letter for letter in stranded if not letter.row.is_all_clear], settings)
        for alert_id, letter in letters.items():
            is_worn_out = letter.row.tries >= _MOST_TRIES and not letter.has_reached_no_one
            progress = {
                "tries": letter.row.tries + 1,
                "reached": sorted(letter.reached),
                "sent_at": None if letter.unreached and not is_worn_out else now,
            }
            database.write(alerts.update().where(alerts.c.id == alert_id).values(progress))
        _forget_closed(database, letters.values())
    failing = [letter for letter in letters.values() if letter.unreached]
    return Unsent(len(failing), sum(letter.has_reached_no_one for letter in failing))


def _send_all(url: str, letters: dict[int, _Letter]) -> None:
    """Sends the queued alerts to one address, oldest first, and continues if a send fails."""
    started, address = time.monotonic(), fingerprint(url)
    for letter in letters.values():
        limit = _RETRIES_SECONDS if letter.row.tries else _ROUND_SECONDS
        if (
            url in letter.unreached
            and time.monotonic() - started < limit
            and _send_one(url, letter)
        ):
            letter.reached.add(address)
            # An alert that came after its all-clear would be a false alarm.
            for closed in letter.closes:
                if closed.id in letters:
                    letters[closed.id].reached.add(address)


def _send_one(url: str, letter: _Letter) -> bool:
    row = letter.row
    keys = [_key(row)]
    if row.is_all_clear and keeps_incidents(url):
        keys = [_key(closed) for closed in letter.closes]
    return all(send(url, row.title, row.body, key, is_all_clear=row.is_all_clear) for key in keys)


def _forward(letters: list[_Letter], settings: Settings) -> None:
    """Forwards the alerts that have reached nobody to the first other address that works."""
    if not letters:
        return
    newest, failing = letters[-1].row, {url for letter in letters for url in letter.urls}
    routes = ", ".join(sorted({letter.row.route for letter in letters}))
    body = "\n".join(
        [
            f"No address of {routes} takes these. To find out why, run: positions doctor --send",
            *(f"{letter.row.title}\n{letter.row.body}" for letter in reversed(letters)),
        ]
    )
    started = time.monotonic()
    for url in dict.fromkeys(url for urls in configured(settings).values() for url in urls):
        is_candidate = url not in failing and time.monotonic() - started < _RETRIES_SECONDS
        if is_candidate and send(url, f"Not delivered: {newest.title}", body, _key(newest)):
            for letter in letters:
                letter.reached.add(fingerprint(url))
            return


def _key(alert: Row) -> str:
    """Returns the key that identifies an alert at a service such as PagerDuty.

    The key includes the time as well as the alert's id, because another pipeline that uses the same
    service may have an alert with the same id.
    """
    return f"{alert.id}-{alert.created_at:%Y%m%dT%H%M%S%f}"


def _link_all_clears(database: Database, letters: dict[int, _Letter]) -> None:
    all_clears = [letter for letter in letters.values() if letter.row.is_all_clear]
    if not all_clears:
        return
    about = {
        int(mark.name.removeprefix(_ABOUT)): set(mark.value)
        for mark in database.rows(marks.select().where(marks.c.name.startswith(_ABOUT)))
    }
    still_open = database.column(sa.select(incidents.c.id).where(incidents.c.cleared_at.is_(None)))
    over = [alert_id for alert_id, ids in about.items() if ids.isdisjoint(still_open)]
    closed = database.rows(alerts.select().where(alerts.c.id.in_(over), ~alerts.c.is_all_clear))
    for letter in all_clears:
        cleared = about.get(letter.row.id, set())
        letter.closes = [alert for alert in closed if about[alert.id] & cleared]


def _forget_closed(database: Database, letters: Collection[_Letter]) -> None:
    """Deletes the record of which incidents an alert reported, once the messages that resolve those
    incidents have been delivered.
    """
    all_clears = [letter for letter in letters if letter.row.is_all_clear]
    done = {row.id for x in all_clears if not x.unreached for row in (x.row, *x.closes)}
    done -= {row.id for x in all_clears if x.unreached for row in x.closes}
    if done:
        database.write(marks.delete().where(marks.c.name.in_([f"{_ABOUT}{n}" for n in done])))
