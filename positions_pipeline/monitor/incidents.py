"""Turns findings into incidents: each is told once to each route, and once more when it clears."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import sqlalchemy as sa

from positions_pipeline.errors import Exit, FailureKind, Outcome
from positions_pipeline.monitor import outbox
from positions_pipeline.monitor.findings import Audience, Finding, Level
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import attempts
from positions_pipeline.store.database import Row
from positions_pipeline.store.schema import facts, incidents, suppressions

# How long the daemon may work on a day that is late before anyone is told.
_PATIENCE = dt.timedelta(minutes=10)
_SPELLED_OUT = 8
# The daemon pauses between the runs of one backfill, but not for this long.
_BACKFILL_LULL, _ATTEMPTS_SEARCHED = dt.timedelta(minutes=3), 500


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
    database, muted = pipeline.database, suppressed(pipeline, findings, now)
    with database.locks.hold("alerts"), database.engine.begin() as connection:
        still_open = incidents.select().where(incidents.c.cleared_at.is_(None))
        _open_or_update(
            connection, findings, {row.key: row for row in connection.execute(still_open)}, now
        )
        known = {row.key: row for row in connection.execute(still_open)}
        told_at = {key: row.told_at for key, row in known.items() if row.told_at}

        news: dict[str, list[Finding]] = defaultdict(list)
        for finding in findings:
            route, row = f"{finding.audience}/{finding.level}", known.get(finding.key)
            if (
                row is None
                or finding.key in muted
                or not outbox.addresses(pipeline.settings, route)
            ):
                continue
            is_covered = (
                finding.behind
                and finding.behind[0] in told_at
                and told_at[finding.behind[0]] >= finding.behind[1]
            )
            is_early = finding.key in being_handled and now - row.opened_at < _PATIENCE
            if (
                is_covered
                or route in row.told
                or (finding.is_provisional and (row.told or is_early))
            ):
                continue
            news[route].append(finding)
            told_at[finding.key] = now
        for route, group in news.items():
            earlier = set.intersection(*(set(known[finding.key].told) for finding in group))
            outbox.enqueue(
                connection,
                pipeline.settings,
                route,
                *_digest([(f.title, f.body) for f in group]),
                now,
                already_told=earlier,
            )
            for finding in group:
                row = known[finding.key]
                connection.execute(
                    incidents.update()
                    .where(incidents.c.id == row.id)
                    .values(told=[*row.told, route], told_at=now)
                )
        present = {finding.key for finding in findings}
        _clear(connection, pipeline, [row for key, row in known.items() if key not in present], now)


def summarise_backfill(pipeline: Pipeline, backfill_id: str, now: dt.datetime) -> None:
    """One ticket for the whole backfill, however many ask for it."""
    database, key = pipeline.database, f"backfill:{backfill_id}"
    tried = attempts.last_tries(database, facts.c.backfill_id == backfill_id)
    days = sorted({row.logical_period for row in tried})
    bad = {
        r.logical_period: r
        for r in reversed(tried)
        if r.outcome and Outcome(r.outcome).exit != Exit.OK
    }
    if not days:
        return
    title = (
        f"Backfill {days[0]} to {days[-1]}: {len(days) - len(bad)} of {len(days)} days went through"
    )
    lines = [bad[day].message.splitlines()[0] for day in sorted(bad)]
    body = "\n".join(
        [*lines[: 4 * _SPELLED_OUT], f"Run: positions status {days[0]} --to {days[-1]}"]
    )
    is_data = bad and all(row.failure_kind != FailureKind.CODE for row in bad.values())
    audience = Audience.DATA if is_data else Audience.ENGINEERING
    with database.locks.hold("alerts"), database.engine.begin() as connection:
        if connection.scalar(sa.select(incidents.c.id).where(incidents.c.key == key)):
            return
        record = {
            "key": key,
            "title": title,
            "body": body,
            "audience": audience,
            "level": Level.TICKET,
        }
        connection.execute(
            incidents.insert().values(**record, opened_at=now, cleared_at=now, told=[])
        )
        outbox.enqueue(
            connection, pipeline.settings, f"{audience}/{Level.TICKET}", title, body, now
        )


def _open_or_update(
    connection: sa.Connection, findings: Sequence[Finding], known: dict[str, Row], now: dt.datetime
) -> None:
    new = {}
    for finding in findings:
        said = {
            name: getattr(finding, name) for name in ("key", "title", "body", "audience", "level")
        }
        if finding.level == Level.NONE:
            continue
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
        title, body = _digest(
            [(f"Cleared: {row.title}", "This is resolved; there is nothing to do.") for row in rows]
        )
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
        more = f" and {len(rest) - 30} more" if len(rest) > 30 else ""
        paragraphs.append(f"Also: {'; '.join(rest[:30])}{more}. Run: positions watchdog")
    return f"{messages[0][0]}, and {len(messages) - 1} more", "\n\n".join(paragraphs)


def quiet_backfills(pipeline: Pipeline, now: dt.datetime) -> set[str]:
    """Recent backfills that have had no summary, and no attempt for a while."""
    newest = sa.select(sa.func.max(facts.c.id)).scalar_subquery()
    rows = pipeline.database.rows(
        sa.select(facts.c.backfill_id, facts.c.started_at).where(
            facts.c.id > newest - _ATTEMPTS_SEARCHED,
            facts.c.backfill_id.is_not(None),
            ~sa.exists().where(incidents.c.key == "backfill:" + facts.c.backfill_id),
        )
    )
    return {row.backfill_id for row in rows} - {
        row.backfill_id for row in rows if now - row.started_at < _BACKFILL_LULL
    }
