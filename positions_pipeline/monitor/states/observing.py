"""Loads trading days' records in a fixed number of queries, and gives each day's status."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import sqlalchemy as sa
from blake3 import blake3

from positions_pipeline.errors import Outcome, UsageError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Severity
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import command, grouped, skip_in_words
from positions_pipeline.monitor.states.observed import Cause, Observed
from positions_pipeline.monitor.states.refusals import of_held_back
from positions_pipeline.monitor.states.status import FIRST_CLOSE, State, Status, status_of
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.sections import EVERY_OTHER
from positions_pipeline.stages import changes
from positions_pipeline.stages.changes import selection
from positions_pipeline.store import schema
from positions_pipeline.store.attempts import FAILED, RUNNING, SUCCESS
from positions_pipeline.store.schema import facts

_PARQUET_ENDING = b"PAR1"
# The newest files are read whole. Of older ones, only the size and the last bytes are looked at.
_FILES_READ_WHOLE = 2
Value = TypeVar("Value")


def statuses(
    pipeline: Pipeline, dates: Collection[dt.date], now: dt.datetime, *, verify: bool = False
) -> list[Status]:
    """Returns the status of each of these trading days, oldest first.

    With `verify`, each published `attribution_input` file is checked too, because the run history
    cannot tell that a file has been lost or damaged.
    """
    days = _observe(pipeline, dates)
    built = [n for n, each in enumerate(days) if Stage.ATTRIBUTION_INPUT in each.versions]
    for number in built if verify else ():
        lost_file = _lost_file(pipeline, days[number], number in built[-_FILES_READ_WHOLE:])
        days[number] = replace(days[number], lost_file=lost_file)
    return [status_of(each, now) for each in days]


def unsettled_days(pipeline: Pipeline, now: dt.datetime) -> list[dt.date]:
    """Returns every monitored trading day that may need attention, however old."""
    database, calendar = pipeline.database, pipeline.calendar
    changes.sweep(pipeline)
    days = set(calendar.between(pipeline.settings.monitor.watch_from, calendar.today(now)))
    doubtful = days - pipeline.versions.published_days(Stage.ATTRIBUTION_INPUT)
    for date in days & {*pipeline.versions.days_in_doubt(), *pipeline.decisions().days}:
        doubtful |= {date, calendar.shift(date, 1)}
    later = facts.alias()
    same = (later.c.logical_period == facts.c.logical_period) & (later.c.task == facts.c.task)
    is_fixed = sa.exists().where(same, later.c.id > facts.c.id, later.c.status == SUCCESS)
    not_well = facts.c.status.in_([FAILED, RUNNING]) | (facts.c.outcome == Outcome.PARTIAL)
    doubtful.update(database.column(sa.select(facts.c.logical_period).where(not_well, ~is_fixed)))
    return sorted(doubtful & days)


def _observe(pipeline: Pipeline, dates: Collection[dt.date]) -> list[Observed]:
    attempts, versions, decisions = pipeline.attempts, pipeline.versions, pipeline.decisions()
    days = [Day(date, pipeline.calendar, decisions) for date in sorted(dates)]
    # Attempts first: a publish between the two queries then shows as running, not as absent.
    latest = attempts.latest(dates)
    current = versions.current(dates)

    def behind(day: Day) -> list[dt.date]:
        period = current.get((day.date, Stage.ATTRIBUTION_INPUT))
        read = {source.day for source in period.manifest.inputs} if period else set()
        return sorted(filter(None, {day.opening, *read} - {day.date}), reverse=True)

    # A day is outdated if a day that it rests on is, so load those even if they were not asked for.
    others = {date for day in days for date in behind(day)} - {*dates}
    current |= versions.current(others)
    last = Stage.ATTRIBUTION_INPUT  # which no other day is built on
    used = [v for (date, stage), v in current.items() if date not in others or stage != last]
    current |= {(v.manifest.day, v.manifest.stage): v for v in changes.compared(pipeline, used)}
    rested_on = {source.day for version in used for source in version.manifest.inputs}
    hashes = versions.current_hashes({*dates, *rested_on, *others})
    withdrawn = versions.days(schema.versions.c.withdrawn_at.is_not(None))
    results, served = schema.check_results.c, {version.attempt_id for version in used}
    is_unclean = results.logical_period.in_(dates) & (~results.passed | results.accepted)
    unclean = attempts.of(schema.check_results, is_unclean)
    checks = grouped((r for r in unclean if r.attempt_id in served), lambda r: r.logical_period)
    stopped = [row.id for row in latest.values() if row.outcome != Outcome.PUBLISHED]
    standing = (r for r in attempts.standing_findings(stopped) if r.severity == Severity.BLOCK)
    blocking = grouped(standing, lambda row: row.attempt_id)
    read = grouped(attempts.latest_feed_results(dates).values(), lambda row: row.logical_period)

    @cache
    def close(date: dt.date) -> Observed:
        day = Day(date, pipeline.calendar, decisions)
        return Observed(day, _by_stage(current, date), hashes=hashes)

    return [
        replace(
            close(day.date),
            attempts=_by_stage(latest, day.date),
            blocking=blocking,
            checks=checks.get(day.date, ()),
            last_read={row.feed: row.delivery for row in read.get(day.date, ())},
            was_withdrawn=day.date in withdrawn,
            earlier={date: close(date) for date in behind(day)},
        )
        for day in days
    ]


def _by_stage(found: Mapping[tuple[dt.date, Any], Value], date: dt.date) -> dict[Stage, Value]:
    return {stage: found[date, stage] for stage in Stage if (date, stage) in found}


def _lost_file(pipeline: Pipeline, observed: Observed, read_whole: bool) -> str | None:
    """Returns where the day's published file should be, if it is gone or damaged."""
    stage, date, folder = Stage.ATTRIBUTION_INPUT, observed.day.date, pipeline.folder
    manifest, path = observed.versions[stage].manifest, folder.published(stage, date)
    if folder.size(path) == manifest.size and (
        blake3(folder.read(path)).hexdigest() == manifest.checksum
        if read_whole and manifest.checksum
        else folder.ending(path, len(_PARQUET_ENDING)) == _PARQUET_ENDING
    ):
        return None
    # Another run may have replaced the file since the run history was read.
    is_replaced = not (now := pipeline.current(stage, date)) or now.version != manifest.version
    return None if is_replaced or pipeline.unrecorded(stage, date) else folder.locate(path)


def require_portfolio(pipeline: Pipeline, portfolio: str) -> None:
    if not pipeline.settings.portfolios.keys() & {portfolio, EVERY_OTHER}:
        raise UsageError(f"{portfolio!r} is not one of {', '.join(pipeline.settings.portfolios)}.")


def of_portfolio(pipeline: Pipeline, status: Status, portfolio: str) -> Status:
    """Returns one portfolio's own state, causes and warnings on a trading day."""
    require_portfolio(pipeline, portfolio)
    observed, day = status.observed, status.observed.day
    if not day.benchmark_of(portfolio):
        return Status(observed, State.SKIPPED, note="It is not open on this day.")
    if skip := day.decisions.skips(day.date).get(portfolio):
        return Status(observed, State.SKIPPED, note=skip_in_words(skip))
    status = replace(
        status,
        causes=[replace(each, portfolios=()) for each in status.causes if each.concerns(portfolio)],
        withheld=[entry for entry in status.withheld if entry.entity == portfolio],
        warnings=warnings_of(pipeline, status, portfolio),
    )
    if status.state == State.OUTDATED and not observed.unbuilt:
        if own := [each for each in observed.stale if each.concerns(portfolio)]:
            return status if status.fault else replace(status, causes=own[:1])
    elif status.state not in (State.PUBLISHED, State.PARTIAL):
        return status
    if status.withheld:
        causes = of_held_back(observed, status.withheld)
        return replace(status, state=State.WITHHELD, note="", causes=causes)
    if not (period := observed.versions.get(Stage.ATTRIBUTION_INPUT)):
        return Status(observed, State.SKIPPED, note=FIRST_CLOSE)
    tables, run = pipeline.store.side_tables(period.manifest), command("run", *day.span)
    for _, why in tables["left_out"].filter(portfolio_id=portfolio).rows():
        said = f"{portfolio} is left out: {why}."
        # It may be missing only because it was added to the configuration after the fetch.
        fetched_with = observed.versions[Stage.FETCH_POSITIONS].manifest.selection
        if fetched_with in (None, selection(Stage.FETCH_POSITIONS, day)):
            return Status(observed, State.SKIPPED, note=said)
        said += f" The settings have changed since the day was fetched. Run: {run}"
        return Status(observed, State.MISSING, note=said)
    if tables["verdicts"].filter(portfolio_id=portfolio).is_empty():
        said = f"The published day does not hold {portfolio}. If it should: {run}"
        return Status(observed, State.MISSING, note=said)
    is_whole = status.state == State.PUBLISHED
    return status if is_whole else replace(status, state=State.PUBLISHED, causes=(), note="")


def warnings_of(pipeline: Pipeline, status: Status, *portfolios: str) -> list[Cause]:
    """Returns the warnings that concern these portfolios, their benchmarks or the whole day."""
    day = status.observed.day
    benchmarks = {day.benchmark_of(portfolio) or "" for portfolio in portfolios}
    theirs = {None, *benchmarks, *(p for each in benchmarks for p in day.settings.parts_of(each))}
    ids = [each.attempt_id for each in status.warnings if each.attempt_id]
    own: dict[tuple[int | None, str | None], list[str]] = defaultdict(list)
    for row in pipeline.attempts.standing_findings(ids):
        if row.portfolio_id in (None, *portfolios) and row.benchmark_id in theirs:
            own[row.attempt_id, row.check_name].append(row.message)
    return [
        replace(each, message=" ".join(own[each.attempt_id, each.check]) or each.message)
        for each in status.warnings
        if own[each.attempt_id, each.check] or not each.attempt_id
    ]
