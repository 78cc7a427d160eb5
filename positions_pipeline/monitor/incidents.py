"""Turns findings into incidents: each is told once to each route, and once more when it clears."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import sqlalchemy as sa

from positions_pipeline.monitor import outbox
from positions_pipeline.monitor.findings import Finding, Level
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store.database import Row
from positions_pipeline.store.schema import incidents, suppressions

# How long the daemon may work on a day that is late before anyone is told.
_PATIENCE = dt.timedelta(minutes=10)
_SPELLED_OUT, _NAMED = 8, 30
_RECORDED = ("key", "title", "body", "audience", "level")
_ALL_CLEAR = "This is resolved; there is nothing to do."


def suppressed(pipeline: Pipeline, findings: Sequence[Finding], now: dt.datetime) -> dict[str, Row]:
    in_force = pipeline.database.rows(
        suppressions.select().where(suppressions.c.until >= pipeline.calendar.today(now))
    )
    return {f.key: row for f in findings for row in in_force if fnmatchcase(f.key, row.key)}


def raise_incidents(
    pipeline: Pipeline,
    findings: Sequence[Finding],
    now: dt.datetime,
    being_handled: Collection[str] = (),
) -> None:
    """Every monitor calls this with all that it sees. What is found together is one message."""
    database, settings = pipeline.database, pipeline.settings
    muted = suppressed(pipeline, findings, now)
    audible = [f for f in findings if f.key not in muted and outbox.addresses(settings, f.route)]
    with database.locks.hold("alerts"), database.engine.begin() as connection:
        _open_or_update(connection, findings, now)
        known = _still_open(connection)
        for route, group in _news(audible, known, being_handled, now).items():
            rows = [known[finding.key] for finding in group]
            earlier = set.intersection(*(set(row.told) for row in rows))
            title, body = _digest([(finding.title, finding.body) for finding in group])
            outbox.enqueue(connection, settings, route, title, body, now, already_told=earlier)
            for row in rows:
                incident = incidents.update().where(incidents.c.id == row.id)
                connection.execute(incident.values(told=[*row.told, route], told_at=now))
        present = {finding.key for finding in findings}
        _clear(connection, pipeline, [row for key, row in known.items() if key not in present], now)


def _still_open(connection: sa.Connection) -> dict[str, Row]:
    rows = connection.execute(incidents.select().where(incidents.c.cleared_at.is_(None)))
    return {row.key: row for row in rows}


def _news(
    findings: Sequence[Finding],
    known: dict[str, Row],
    being_handled: Collection[str],
    now: dt.datetime,
) -> dict[str, list[Finding]]:
    """By route, what its people have not been told, of itself or through the day before it."""
    told_at = {key: row.told_at for key, row in known.items() if row.told_at}
    news: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        row = known.get(finding.key)
        if row is None or finding.route in row.told:
            continue
        if finding.behind:
            holder, fell_due = finding.behind
            if holder in told_at and told_at[holder] >= fell_due:
                continue
        is_early = finding.key in being_handled and now - row.opened_at < _PATIENCE
        if finding.is_provisional and (row.told or is_early):
            continue
        news[finding.route].append(finding)
        told_at[finding.key] = now
    return news


def _open_or_update(
    connection: sa.Connection, findings: Sequence[Finding], now: dt.datetime
) -> None:
    known, new = _still_open(connection), {}
    for finding in findings:
        if finding.level == Level.NONE:
            continue
        said = {name: getattr(finding, name) for name in _RECORDED}
        if (row := known.get(finding.key)) is None:
            new[finding.key] = {**said, "opened_at": now, "told": []}
        elif any(getattr(row, name) != value for name, value in said.items()):
            connection.execute(incidents.update().where(incidents.c.id == row.id).values(said))
    if new:
        connection.execute(incidents.insert(), list(new.values()))


def _clear(
    connection: sa.Connection, pipeline: Pipeline, over: list[Row], now: dt.datetime
) -> None:
    if not over:
        return
    connection.execute(
        incidents.update()
        .where(incidents.c.id.in_([row.id for row in over]))
        .values(cleared_at=now)
    )
    by_routes: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in over:
        by_routes[tuple(row.told)].append(row)
    for routes, rows in by_routes.items():
        title, body = _digest([(f"Cleared: {row.title}", _ALL_CLEAR) for row in rows])
        for number, route in enumerate(routes):
            outbox.enqueue(
                connection,
                pipeline.settings,
                route,
                title,
                body,
                now,
                already_told=routes[:number],
                is_all_clear=True,
            )


def _digest(messages: list[tuple[str, str]]) -> tuple[str, str]:
    if len(messages) == 1:
        return messages[0]
    paragraphs = [f"{title}\n{body}" for title, body in messages[-_SPELLED_OUT:]]
    if rest := [title for title, _ in messages[:-_SPELLED_OUT]]:
        more = f" and {len(rest) - _NAMED} more" if len(rest) > _NAMED else ""
        paragraphs.append(f"Also: {'; '.join(rest[:_NAMED])}{more}. Run: positions watchdog")
    return f"{messages[0][0]}, and {len(messages) - 1} more", "\n\n".join(paragraphs)
