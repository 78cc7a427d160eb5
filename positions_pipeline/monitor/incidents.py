"""Records problems as incidents, and queues an alert when one opens and when it clears."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import sqlalchemy as sa

from positions_pipeline.monitor import outbox
from positions_pipeline.monitor.addresses import addresses
from positions_pipeline.monitor.problems import ALL_CLEAR, Level, Problem
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.store.database import Row
from positions_pipeline.store.schema import incidents, suppressions

# How long the daemon may work on a day that is late before anyone is told.
_PATIENCE = dt.timedelta(minutes=10)
_SPELLED_OUT, _NAMED = 8, 30
_RECORDED = ("key", "title", "body", "audience", "level")


def suppressed(pipeline: Pipeline, problems: Sequence[Problem], now: dt.datetime) -> dict[str, Row]:
    in_force = pipeline.database.rows(
        suppressions.select().where(suppressions.c.until >= pipeline.calendar.today(now))
    )
    return {f.key: row for f in problems for row in in_force if fnmatchcase(f.key, row.key)}


def raise_incidents(
    pipeline: Pipeline,
    problems: Sequence[Problem],
    now: dt.datetime,
    being_handled: Collection[str] = (),
) -> None:
    """Opens an incident for each new problem, and clears the incidents that are not in `problems`.

    The new alerts are queued as one message per route.
    """
    database, settings = pipeline.database, pipeline.settings
    muted = suppressed(pipeline, problems, now)
    audible = [f for f in problems if f.key not in muted and addresses(settings, f.route)]
    with database.locks.hold("alerts"), database.engine.begin() as connection:
        _open_or_update(connection, problems, now)
        known = _still_open(connection)
        for route, group in _news(audible, known, being_handled, now).items():
            rows = [known[problem.key] for problem in group]
            earlier = set.intersection(*(set(row.told) for row in rows))
            title, body = _digest([(problem.title, problem.body) for problem in group])
            about = [row.id for row in rows]
            outbox.enqueue(
                connection, settings, route, title, body, now, about=about, already_told=earlier
            )
            for row in rows:
                incident = incidents.update().where(incidents.c.id == row.id)
                connection.execute(incident.values(told=[*row.told, route], told_at=now))
        present = {problem.key for problem in problems}
        _clear(connection, pipeline, [row for key, row in known.items() if key not in present], now)


def _still_open(connection: sa.Connection) -> dict[str, Row]:
    rows = connection.execute(incidents.select().where(incidents.c.cleared_at.is_(None)))
    return {row.key: row for row in rows}


def _news(
    problems: Sequence[Problem],
    known: dict[str, Row],
    being_handled: Collection[str],
    now: dt.datetime,
) -> dict[str, list[Problem]]:
    """Returns the problems that still need an alert, by route.

    A day is left out if it only waits for an earlier day that has already been alerted.
    """
    told_at = {key: row.told_at for key, row in known.items() if row.told_at}
    news: dict[str, list[Problem]] = defaultdict(list)
    for problem in problems:
        row = known.get(problem.key)
        if row is None or problem.route in row.told:
            continue
        if problem.behind:
            awaited, fell_due = problem.behind
            if awaited in told_at and told_at[awaited] >= fell_due:
                continue
        is_early = problem.key in being_handled and now - row.opened_at < _PATIENCE
        if problem.is_provisional and (row.told or is_early):
            continue
        news[problem.route].append(problem)
        told_at[problem.key] = now
    return news


def _open_or_update(
    connection: sa.Connection, problems: Sequence[Problem], now: dt.datetime
) -> None:
    known, new = _still_open(connection), {}
    for problem in problems:
        if problem.level == Level.NONE:
            continue
        said = {name: getattr(problem, name) for name in _RECORDED}
        said |= {"title": redact(problem.title), "body": redact(problem.body)}
        if (row := known.get(problem.key)) is None:
            new[problem.key] = {**said, "opened_at": now, "told": []}
        elif problem.is_provisional and row.told:
            continue  # the all-clear must name what people were told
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
        title, body = _digest([(f"Cleared: {row.title}", ALL_CLEAR) for row in rows])
        for number, route in enumerate(routes):
            outbox.enqueue(
                connection,
                pipeline.settings,
                route,
                title,
                body,
                now,
                about=[row.id for row in rows],
                already_told=routes[:number],
                is_all_clear=True,
            )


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
