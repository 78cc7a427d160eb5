"""Loads trading days' records in a fixed number of queries, and returns each day's status."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import sqlalchemy as sa
from blake3 import blake3

from positions_pipeline.errors import FailureKind, Outcome, UsageError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Severity
from positions_pipeline.model.stages import Stage, with_upstream
from positions_pipeline.model.wording import command, skip_in_words
from positions_pipeline.monitor.causes import of_held_back
from positions_pipeline.monitor.observed import Caution, Observed, Tried
from positions_pipeline.monitor.states import FIRST_CLOSE, State, Status, status_of
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.stages import changes, fingerprints
from positions_pipeline.store import attempts, schema, versions
from positions_pipeline.store.database import Row
from positions_pipeline.store.manifests import Manifest
from positions_pipeline.store.schema import facts
from positions_pipeline.store.versions import Version

_PARQUET_ENDING = b"PAR1"
# The newest files are read whole. Of older ones, only the size and the last bytes are looked at.
_FILES_READ_WHOLE = 2
_OF_A_CLOSE = with_upstream(Stage.JOINED)


def statuses(
    pipeline: Pipeline, dates: Collection[dt.date], now: dt.datetime, *, verify: bool = False
) -> list[Status]:
    """Returns the status of each of these trading days, oldest first.

    With `verify`, each published `attribution_input` file is checked too, because the run history
    cannot tell that a file has been lost or damaged.
    """
    observed = _observe(pipeline, dates)
    if verify:
        built = [each.day.date for each in observed if Stage.ATTRIBUTION_INPUT in each.versions]
        observed = [
            _verified(pipeline, each, each.day.date in built[-_FILES_READ_WHOLE:])
            for each in observed
        ]
    return [status_of(each, now) for each in observed]


def of_portfolio(pipeline: Pipeline, status: Status, portfolio: str) -> Status:
    """Narrows a trading day's status to one portfolio: its own state, causes and warnings."""
    require_portfolio(pipeline, portfolio)
    day, period = status.observed.day, status.observed.versions.get(Stage.ATTRIBUTION_INPUT)
    status = replace(
        status,
        causes=[
            replace(cause, portfolios=())
            for cause in status.causes
            if portfolio in (cause.portfolios or [portfolio])
        ],
        withheld=[entry for entry in status.withheld if entry.entity == portfolio],
        warnings=warnings_of(pipeline, status, portfolio),
    )
    if not day.benchmark_of(portfolio):
        return Status(status.observed, State.SKIPPED, note="It is not open on this day.")
    if skip := day.decisions.skips(day.date).get(portfolio):
        return Status(status.observed, State.SKIPPED, note=skip_in_words(skip))
    is_built = not status.observed.unbuilt
    is_untouched = is_built and status.observed.is_current_for(portfolio)
    if status.state not in (State.PUBLISHED, State.PARTIAL) and not (
        status.state == State.OUTDATED and is_untouched
    ):
        return status
    if status.withheld:
        causes = of_held_back(status.observed, status.withheld)
        return replace(status, state=State.WITHHELD, note="", causes=causes)
    if not period:
        return Status(status.observed, State.SKIPPED, note=FIRST_CLOSE)
    tables = pipeline.store.side_tables(period.manifest)
    run = command("run", *day.span)
    for _, why in tables["left_out"].filter(portfolio_id=portfolio).rows():
        said = f"{portfolio} is left out: {why}."
        if _has_other_settings_since(status.observed):
            said += f" The settings have changed since the day was fetched. Run: {run}"
            return Status(status.observed, State.MISSING, note=said)
        return Status(status.observed, State.SKIPPED, note=said)
    if tables["verdicts"].filter(portfolio_id=portfolio).is_empty():
        said = f"The published day does not hold {portfolio}. If it should: {run}"
        return Status(status.observed, State.MISSING, note=said)
    if status.state == State.PUBLISHED:
        return status
    return replace(status, state=State.PUBLISHED, causes=(), note="")


def warnings_of(pipeline: Pipeline, status: Status, *portfolios: str) -> list[Caution]:
    """Returns the warnings that concern these portfolios, their benchmarks or the whole day."""
    day = status.observed.day
    benchmarks = {day.benchmark_of(portfolio) or "" for portfolio in portfolios}
    theirs = {None, *benchmarks, *(p for each in benchmarks for p in day.settings.parts_of(each))}
    ids = [each.attempt_id for each in status.warnings if each.attempt_id]
    own: dict[tuple[int | None, str | None], list[str]] = defaultdict(list)
    for row in attempts.standing_findings(pipeline.database, ids) if ids else ():
        if row.portfolio_id in (None, *portfolios) and row.benchmark_id in theirs:
            own[row.attempt_id, row.check_name].append(row.message)
    return [
        replace(each, message=" ".join(own[each.attempt_id, each.check]))
        if each.attempt_id
        else each
        for each in status.warnings
        if own[each.attempt_id, each.check] or not each.attempt_id
    ]


def _has_other_settings_since(observed: Observed) -> bool:
    """True if the settings that select holdings have changed since the day was fetched.

    In that case a portfolio may be missing from the day just because it was added to the
    configuration later.
    """
    fetched_with = observed.versions[Stage.FETCH_POSITIONS].manifest.selection
    return fetched_with not in (None, fingerprints.selection(Stage.FETCH_POSITIONS, observed.day))


def require_portfolio(pipeline: Pipeline, portfolio: str) -> None:
    if not pipeline.settings.portfolios.keys() & {portfolio, EVERY_OTHER}:
        raise UsageError(f"{portfolio!r} is not one of {', '.join(pipeline.settings.portfolios)}.")


def unsettled_days(pipeline: Pipeline, now: dt.datetime) -> list[dt.date]:
    """Returns every monitored trading day that may need attention, however old."""
    database, calendar = pipeline.database, pipeline.calendar
    changes.sweep(pipeline)
    days = set(calendar.between(pipeline.settings.monitor.watch_from, calendar.today(now)))
    doubtful = days - versions.published_days(database, Stage.ATTRIBUTION_INPUT)
    for date in days & versions.days_in_doubt(database):
        doubtful |= {date, calendar.shift(date, 1)}
    later = facts.alias()
    is_fixed = sa.exists().where(
        later.c.logical_period == facts.c.logical_period,
        later.c.task == facts.c.task,
        later.c.id > facts.c.id,
        later.c.status == attempts.SUCCESS,
    )
    not_well = facts.c.status.in_([attempts.FAILED, attempts.RUNNING]) | (
        facts.c.outcome == Outcome.PARTIAL
    )
    doubtful.update(database.column(sa.select(facts.c.logical_period).where(not_well, ~is_fixed)))
    for decided in days.intersection(pipeline.decisions().days):
        doubtful |= {decided, calendar.shift(decided, 1)}
    return sorted(doubtful & days)


def days_with_other_files(pipeline: Pipeline) -> set[dt.date]:
    """Returns the published days whose file is gone from the store or has changed size."""
    stage, columns = Stage.ATTRIBUTION_INPUT, schema.versions.c
    present = pipeline.folder.find(f"published/{stage}")
    recorded = sa.select(columns.logical_period, columns.byte_count).where(
        versions.IS_CURRENT, columns.task == stage
    )
    return {
        day
        for day, size in pipeline.database.rows(recorded)
        if present.get(pipeline.folder.published(stage, day), {}).get("size") != size
    }


def _observe(pipeline: Pipeline, dates: Collection[dt.date]) -> list[Observed]:
    database, decisions = pipeline.database, pipeline.decisions()
    days = [Day(date, pipeline.calendar, decisions) for date in sorted(dates)]
    # Attempts first: a publish between the two queries then shows as running, not as absent.
    latest = attempts.latest_attempts(database, dates)
    # A day is outdated if its previous close is, so load that close even if it was not asked for.
    openings = {day.opening for day in days if day.opening} - {*dates}
    found = changes.compared(
        pipeline,
        (
            version
            for (date, stage), version in versions.current(database, {*dates, *openings}).items()
            if date not in openings or stage in _OF_A_CLOSE
        ),
    )
    current = {(version.manifest.day, version.manifest.stage): version for version in found}
    rested_on = {source.day for version in found for source in version.manifest.inputs}
    hashes = versions.current_hashes(database, {*dates, *rested_on, *openings})
    withdrawn = versions.withdrawn_days(database)
    warnings: dict[dt.date, list[Caution]] = defaultdict(list)
    accepted: dict[dt.date, list[str]] = defaultdict(list)
    for row in attempts.unclean_checks(database, {version.attempt_id for version in found}, dates):
        if row.accepted:
            accepted[row.logical_period].append(row.check_name)
        elif row.severity == Severity.WARN:
            warnings[row.logical_period].append(
                Caution(Stage(row.task), row.check_name, row.message, row.next_step, row.attempt_id)
            )
    blocking: dict[int, list[Row]] = defaultdict(list)
    stopped = [row.id for row in latest.values() if row.outcome != Outcome.PUBLISHED]
    for row in attempts.standing_findings(database, stopped) if stopped else ():
        if row.severity == Severity.BLOCK:
            blocking[row.attempt_id].append(row)

    def built(date: dt.date, stages: Iterable[Stage]) -> dict[Stage, Version]:
        return {stage: current[date, stage] for stage in stages if (date, stage) in current}

    return [
        Observed(
            day,
            built(day.date, Stage),
            {
                stage: _tried(latest[day.date, stage], blocking)
                for stage in Stage
                if (day.date, stage) in latest
            },
            hashes,
            warnings[day.date],
            accepted[day.date],
            day.date in withdrawn,
            opening=Observed(day.on(day.opening), built(day.opening, _OF_A_CLOSE), hashes=hashes)
            if day.opening
            else None,
        )
        for day in days
    ]


def _tried(row: Row, blocking: Mapping[int, Sequence[Row]]) -> Tried:
    return Tried(
        Stage(row.task),
        row.outcome and Outcome(row.outcome),
        row.message,
        row.failed_check,
        row.failure_kind and FailureKind(row.failure_kind),
        row.waits_for,
        row.id,
        row.started_at,
        row.trigger,
        row.source_stamp,
        blocking.get(row.id, ()),
    )


def _verified(pipeline: Pipeline, observed: Observed, read_whole: bool) -> Observed:
    stage, date = Stage.ATTRIBUTION_INPUT, observed.day.date
    version, path = observed.versions.get(stage), pipeline.folder.published(stage, date)
    if not version or _is_intact(pipeline, path, version.manifest, read_whole):
        return observed
    # Another run may have replaced the file since the run history was read.
    now = versions.current_of(pipeline.database, stage, date)
    if (
        not now
        or now.manifest.version != version.manifest.version
        or pipeline.unrecorded(stage, date)
    ):
        return observed
    return replace(observed, lost_file=pipeline.folder.locate(path))


def _is_intact(pipeline: Pipeline, path: str, manifest: Manifest, read_whole: bool) -> bool:
    folder = pipeline.folder
    if folder.size(path) != manifest.size:
        return False
    if read_whole and manifest.checksum:
        return blake3(folder.read(path)).hexdigest() == manifest.checksum
    return folder.ending(path, len(_PARQUET_ENDING)) == _PARQUET_ENDING
