"""Queues alerts in the run history and sends them from there, so that a failed send is retried."""

import datetime as dt
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from positions_pipeline.background import in_background
from positions_pipeline.monitor.alerts.addresses import Address, addresses, everyone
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


class Alert(NamedTuple):
    route: str
    title: str
    body: str
    incidents: Sequence[Row] = ()
    already_told: Collection[str] = ()
    """The routes that have had this news. Their addresses do not get it again."""
    is_all_clear: bool = False


@dataclass
class Letter:
    """A queued alert, with its addresses and the fingerprints of those that it has reached."""

    row: Row
    addresses: list[Address]
    reached: set[str]
    closes: Sequence[Row]
    """For an all-clear, the earlier alerts that it resolves: their incidents have all cleared."""

    @property
    def unreached(self) -> list[Address]:
        return [each for each in self.addresses if each.fingerprint not in self.reached]

    @property
    def is_unheard(self) -> bool:
        return bool(self.addresses) and self.unreached == self.addresses

    def is_due(self, now: dt.datetime) -> bool:
        late_tries = self.row.tries - _PROMPT_TRIES
        if self.is_unheard or late_tries < 0:
            return True
        return bool(now - self.row.created_at >= dt.timedelta(minutes=2**late_tries))


def enqueue(connection: sa.Connection, settings: Settings, alert: Alert, now: dt.datetime) -> None:
    if not addresses(settings, alert.route):
        return
    row = alerts.insert().values(
        route=alert.route,
        title=redact(alert.title),
        body=redact(alert.body),
        is_all_clear=alert.is_all_clear,
        created_at=now,
        tries=0,
        reached=[a.fingerprint for told in alert.already_told for a in addresses(settings, told)],
    )
    name = f"{_ABOUT}{connection.execute(row.returning(alerts.c.id)).scalar_one()}"
    about = [incident.id for incident in alert.incidents]
    connection.execute(marks.insert().values(name=name, value=about, marked_at=now))


def send_pending(pipeline: Pipeline, now: dt.datetime) -> list[Letter]:
    """Sends each alert to the addresses that it has not reached. Returns the unfinished ones."""
    database, settings = pipeline.database, pipeline.settings
    with database.mutexes.hold("sending"):
        rows = database.rows(alerts.select().where(alerts.c.sent_at.is_(None)).order_by("id"))
        closes = _closed_by(database, [row.id for row in rows if row.is_all_clear])
        queued = [
            Letter(row, addresses(settings, row.route), set(row.reached), closes.get(row.id, ()))
            for row in rows
        ]
        # An alert that is not due for a retry is included if its all-clear has come, which ends it.
        closed = {row.id for own in closes.values() for row in own}
        letters = {x.row.id: x for x in queued if x.is_due(now) or x.row.id in closed}
        unreached = {address for letter in letters.values() for address in letter.unreached}
        for sender in [in_background(partial(_send_all, each, letters)) for each in unreached]:
            sender.result()
        # One failure may be a blip. After two, the alert is forwarded to another route's address.
        stranded = [x for x in letters.values() if x.row.tries and not x.reached and x.unreached]
        if stranded := [letter for letter in stranded if not letter.row.is_all_clear]:
            _forward(stranded, settings)
        for alert_id, letter in letters.items():
            is_worn_out = letter.row.tries >= _MOST_TRIES and not letter.is_unheard
            own = alerts.update().where(alerts.c.id == alert_id).values(tries=letter.row.tries + 1)
            sent_at = None if letter.unreached and not is_worn_out else now
            database.write(own.values(reached=sorted(letter.reached), sent_at=sent_at))
    return [letter for letter in letters.values() if letter.unreached]


def _send_all(address: Address, letters: Mapping[int, Letter]) -> None:
    """Sends the queued alerts to one address, oldest first, and continues if a send fails."""
    started = time.monotonic()
    for letter in letters.values():
        row, limit = letter.row, _RETRIES_SECONDS if letter.row.tries else _ROUND_SECONDS
        if address not in letter.unreached or time.monotonic() - started > limit:
            continue
        keys = map(_key, letter.closes if row.is_all_clear and address.keeps_incidents else [row])
        if all(address.send(row.title, row.body, k, is_all_clear=row.is_all_clear) for k in keys):
            # An alert that came after its all-clear would be a false alarm.
            for alert_id in letters.keys() & {row.id, *(closed.id for closed in letter.closes)}:
                letters[alert_id].reached.add(address.fingerprint)


def _forward(letters: list[Letter], settings: Settings) -> None:
    """Forwards the alerts that have reached nobody to the first other address that works."""
    newest, failing = letters[-1].row, {each for letter in letters for each in letter.addresses}
    routes = ", ".join(sorted({letter.row.route for letter in letters}))
    lines = [f"No address of {routes} takes these. To find out why, run: positions doctor --send"]
    lines += [f"{letter.row.title}\n{letter.row.body}" for letter in reversed(letters)]
    title, started = f"Not delivered: {newest.title}", time.monotonic()
    for address in everyone(settings):
        is_candidate = address not in failing and time.monotonic() - started < _RETRIES_SECONDS
        if is_candidate and address.send(title, "\n".join(lines), _key(newest)):
            for letter in letters:
                letter.reached.add(address.fingerprint)
            return


def _key(alert: Row) -> str:
    """Names an alert at a service. The time tells it from another pipeline's with the same id."""
    return f"{alert.id}-{alert.created_at:%Y%m%dT%H%M%S%f}"


def _closed_by(database: Database, all_clears: Sequence[int]) -> dict[int, Sequence[Row]]:
    """Returns, for each all-clear, the alerts that share an incident with it and have none open."""
    if not all_clears:
        return {}
    noted = database.rows(marks.select().where(marks.c.name.startswith(_ABOUT)))
    about = {int(mark.name.removeprefix(_ABOUT)): set(mark.value) for mark in noted}
    still_open = database.column(sa.select(incidents.c.id).where(incidents.c.cleared_at.is_(None)))
    over = {alert_id: ids for alert_id, ids in about.items() if ids.isdisjoint(still_open)}
    closes = {}
    for all_clear in all_clears:
        shared = [alert_id for alert_id, ids in over.items() if ids & about.get(all_clear, set())]
        query = alerts.select().where(alerts.c.id.in_(shared), ~alerts.c.is_all_clear)
        closes[all_clear] = database.rows(query)
    return closes
