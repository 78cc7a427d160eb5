"""Records incidents, and queues an alert when one opens and an all-clear when it ends.

A backfill is one incident, with one summary in place of an alert for each of its days.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import sqlalchemy as sa

from positions_pipeline.errors import Exit, FailureKind
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.wording import grouped
from positions_pipeline.monitor.alerts.addresses import ALL_CLEAR, Audience, Level, addresses
from positions_pipeline.monitor.alerts.outbox import Alert, enqueue
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.store.attempts import exit_of
from positions_pipeline.store.database import Row
from positions_pipeline.store.schema import facts, incidents, suppressions

_SPELLED_OUT, _NAMED = 8, 30
IS_OPEN = incidents.c.cleared_at.is_(None)
_BAD_DAYS_LISTED = 32
# The daemon pauses between the runs of one backfill, but not for this long.
_LULL, _ATTEMPTS_SEARCHED = dt.timedelta(minutes=3), 500


@dataclass(frozen=True)
class Incident:
    """Something to tell a team about, and how urgently."""

    key: str
    title: str
    body: str
    level: Level = Level.TICKET
    audience: Audience = Audience.ENGINEERING
    is_provisional: bool = False
    """True if a day is late for no known reason, so the daemon may be about to run it."""
    behind: tuple[str, dt.datetime] | None = None
    """If a day only waits for an earlier day: that day's key, and this day's due time."""

    @property
    def route(self) -> str:
        return f"{self.audience}/{self.level}"


def suppressed(pipeline: Pipeline, found: Sequence[Incident], now: dt.datetime) -> dict[str, Row]:
    is_in_force = suppressions.c.until >= pipeline.calendar.today(now)
    in_force = pipeline.database.rows(suppressions.select().where(is_in_force))
    return {each.key: row for each in found for row in in_force if fnmatchcase(each.key, row.key)}


def record(
    pipeline: Pipeline, found: Sequence[Incident], now: dt.datetime, patience: dt.timedelta
) -> None:
    """Opens the new incidents, clears those not in `found`, and queues one message for each route.

    Nobody is told of a provisional incident until it has been open for as long as `patience`.
    """
    database, settings = pipeline.database, pipeline.settings
    muted = suppressed(pipeline, found, now)
    audible = [each for each in found if each.key not in muted and addresses(settings, each.route)]
    with database.mutexes.hold("alerts"), database.engine.begin() as connection:
        _open_or_update(connection, found, now)
        known = _still_open(connection)
        for route, group in _news(audible, known, now, patience).items():
            rows = [known[each.key] for each in group]
            title, body = _digest([(each.title, each.body) for each in group])
            told = set.intersection(*(set(row.told) for row in rows))
            enqueue(connection, settings, Alert(route, title, body, rows, told), now)
            for row in rows:
                incident = incidents.update().where(incidents.c.id == row.id)
                connection.execute(incident.values(told=[*row.told, route], told_at=now))

        gone = [known[key] for key in sorted(known.keys() - {each.key for each in found})]
        for routes, rows in grouped(gone, lambda row: tuple(row.told)).items():
            over = incidents.update().where(incidents.c.id.in_([row.id for row in rows]))
            connection.execute(over.values(cleared_at=now))
            title, body = _digest([(f"Cleared: {row.title}", ALL_CLEAR) for row in rows])
            for number, route in enumerate(routes):
                all_clear = Alert(route, title, body, rows, routes[:number], is_all_clear=True)
                enqueue(connection, settings, all_clear, now)


def _still_open(connection: sa.Connection) -> dict[str, Row]:
    return {row.key: row for row in connection.execute(incidents.select().where(IS_OPEN))}


def _open_or_update(connection: sa.Connection, found: Sequence[Incident], now: dt.datetime) -> None:
    known, new = _still_open(connection), {}
    for each in (each for each in found if each.level != Level.NONE):
        said = {"key": each.key, "audience": each.audience, "level": each.level}
        said |= {"title": redact(each.title), "body": redact(each.body)}
        if (row := known.get(each.key)) is None:
            new[each.key] = {**said, "opened_at": now, "told": []}
        elif each.is_provisional and row.told:
            continue  # the all-clear must name what people were told
        elif any(getattr(row, name) != value for name, value in said.items()):
            connection.execute(incidents.update().where(incidents.c.id == row.id).values(said))
    if new:
        connection.execute(incidents.insert(), list(new.values()))


def _news(
    found: Sequence[Incident], known: Mapping[str, Row], now: dt.datetime, patience: dt.timedelta
) -> dict[str, list[Incident]]:
    """Returns the incidents that still need an alert, by route.

    A day is left out if it only waits for an earlier day that was alerted after this one fell due.
    """
    told_at = {key: row.told_at for key, row in known.items() if row.told_at}
    news: dict[str, list[Incident]] = defaultdict(list)
    for each in found:
        row = known.get(each.key)
        if row is None or each.route in row.told:
            continue
        if each.behind and each.behind[0] in told_at and told_at[each.behind[0]] >= each.behind[1]:
            continue
        if each.is_provisional and (row.told or (patience and now - row.opened_at < patience)):
            continue
        news[each.route].append(each)
        told_at[each.key] = now
    return news


def _digest(messages: list[tuple[str, str]]) -> tuple[str, str]:
    if len(messages) == 1:
        return messages[0]
    # The list comes first, since a service that takes little text gets only the beginning.
    titles = [title for title, _ in messages]
    earlier = f", and {len(titles) - _NAMED} more" if len(titles) > _NAMED else ""
    paragraphs = [f"{'; '.join(titles[-_NAMED:])}{earlier}."]
    paragraphs += [f"{title}\n{body}" for title, body in messages[-_SPELLED_OUT:]]
    if len(messages) > _SPELLED_OUT:
        paragraphs.append("For the others, run: positions watchdog")
    return f"{messages[0][0]}, and {len(messages) - 1} more", "\n\n".join(paragraphs)


def summarise_backfill(pipeline: Pipeline, backfill_id: str, now: dt.datetime) -> None:
    """Queues one alert that summarises a backfill. Later calls for the same backfill do nothing."""
    database, key = pipeline.database, f"backfill:{backfill_id}"
    tried = pipeline.attempts.last_tries(facts.c.backfill_id == backfill_id)
    if not tried:
        return
    days = {row.logical_period for row in tried}
    stopped = [row for row in tried if row.outcome and exit_of(row) != Exit.OK]
    bad = {row.logical_period: row for row in reversed(stopped)}
    first, last, good = min(days), max(days), len(days) - len(bad)
    title = f"Backfill {first} to {last}: {good} of {len(days)} days went through"
    lines = [bad[day].message.splitlines()[0] for day in sorted(bad)[:_BAD_DAYS_LISTED]]
    body = "\n".join([*lines, f"Run: positions status {first} --to {last}"])
    is_data = bad and all(row.failure_kind != FailureKind.CODE for row in bad.values())
    audience, level = Audience.DATA if is_data else Audience.ENGINEERING, Level.TICKET
    record = incidents.insert().values(key=key, title=title, body=body, audience=audience)
    with database.mutexes.hold("alerts"), database.engine.begin() as connection:
        if connection.scalar(sa.select(incidents.c.id).where(incidents.c.key == key)):
            return
        connection.execute(record.values(level=level, opened_at=now, cleared_at=now, told=[]))
        enqueue(connection, pipeline.settings, Alert(f"{audience}/{level}", title, body), now)


def quiet_backfills(pipeline: Pipeline) -> set[str]:
    """Returns the ids of recent backfills that have gone idle and have no summary alert yet."""
    now, newest = utc_now(), sa.select(sa.func.max(facts.c.id)).scalar_subquery()
    is_summed_up = sa.exists().where(incidents.c.key == "backfill:" + facts.c.backfill_id)
    is_recent = (facts.c.id > newest - _ATTEMPTS_SEARCHED) & facts.c.backfill_id.is_not(None)
    rows = pipeline.attempts.of(facts, is_recent, ~is_summed_up)
    busy = {row.backfill_id for row in rows if not row.outcome or now - row.started_at < _LULL}
    return {row.backfill_id for row in rows} - busy
