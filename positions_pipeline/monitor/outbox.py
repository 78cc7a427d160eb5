"""Alerts are written to the history first and sent from there, so one that fails is not lost."""

import datetime as dt
import hashlib
from collections.abc import Iterable

import sqlalchemy as sa

from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.store.schema import alerts


def addresses(settings: Settings, route: str) -> list[str]:
    """The Apprise URLs of "<audience>/<level>". One that has none borrows the nearest that has."""
    audience, level = route.split("/")
    levels = {"page": ["page", "ticket"], "ticket": ["ticket"]}.get(level, [])
    teams = (getattr(settings.alerts, audience), settings.alerts.engineering)
    return next((urls for name in levels for team in teams if (urls := getattr(team, name))), [])


def enqueue(
    connection: sa.Connection,
    settings: Settings,
    route: str,
    title: str,
    body: str,
    now: dt.datetime,
    *,
    already_told: Iterable[str] = (),
    is_all_clear: bool = False,
) -> None:
    """An address that an `already_told` route shares is not told twice."""
    if addresses(settings, route):
        reached = [_mark(url) for told in already_told for url in addresses(settings, told)]
        said = {"title": redact(title), "body": redact(body), "is_all_clear": is_all_clear}
        connection.execute(
            alerts.insert().values(**said, route=route, created_at=now, tries=0, reached=reached)
        )


def send_pending(pipeline: Pipeline, now: dt.datetime) -> int:
    """Try each alert that has not reached all its addresses, and count those that still fail."""
    database, unsent = pipeline.database, 0
    with database.locks.hold("sending"):
        down: set[str] = set()
        for alert in database.rows(
            alerts.select().where(alerts.c.sent_at.is_(None)).order_by(alerts.c.id)
        ):
            reached, urls = list(alert.reached), addresses(pipeline.settings, alert.route)
            for url in urls:
                if _mark(url) in reached or url in down:
                    continue
                if send(url, alert.title, alert.body, is_all_clear=alert.is_all_clear):
                    reached.append(_mark(url))
                else:
                    down.add(url)  # which also keeps an all-clear from overtaking its alert
            is_sent = all(_mark(url) in reached for url in urls)
            unsent += not is_sent
            progress = {
                "tries": alert.tries + 1,
                "reached": reached,
                "sent_at": now if is_sent else None,
            }
            database.write(alerts.update().where(alerts.c.id == alert.id).values(progress))
    return unsent


def send(url: str, title: str, body: str, *, is_all_clear: bool = False) -> bool:
    import apprise

    kind = apprise.NotifyType.SUCCESS if is_all_clear else apprise.NotifyType.FAILURE
    # Declared as plain text, so that Apprise escapes it for a service that takes markup.
    return bool(apprise.Apprise(url).notify(body, title, kind, apprise.NotifyFormat.TEXT))


def _mark(url: str) -> str:
    """Stands for an address in the history, since the address itself is a secret."""
    return hashlib.sha256(url.encode()).hexdigest()[:12]
