"""Finds what is wrong with the pipeline itself: its daemon, runs, store and calendar."""

import datetime as dt
import statistics
from collections.abc import Iterator

import sqlalchemy as sa

from positions_pipeline.background import within
from positions_pipeline.model.calendar import UPGRADE_COMMAND, Calendar
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import command
from positions_pipeline.monitor.alerts.addresses import Level
from positions_pipeline.monitor.alerts.incidents import Incident
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.store.attempts import SUCCESS
from positions_pipeline.store.folder import Folder
from positions_pipeline.store.schema import facts

HEARTBEAT = "daemon"
# Time enough for an upgrade to be tested and released.
_CALENDAR_NOTICE = dt.timedelta(days=60)
# Suspiciously fast: under a tenth of the usual time, where that is long enough to measure.
_FAST_SHARE, _SHORTEST_USUAL_SECONDS, _RUNS_COMPARED, _FEWEST_RUNS = 0.1, 5, 20, 5
# Always the same key: in a versioned bucket, each deleted key would leave a marker behind.
_PROBE, _PROBE_SECONDS = "probe.txt", 15


def of_infrastructure(pipeline: Pipeline, now: dt.datetime) -> list[Incident]:
    of_runs = [*_hung(pipeline, now), *_too_fast(pipeline), *_gone(pipeline, now)]
    return [*_of_daemon(pipeline, now), *of_runs, *of_calendar(pipeline.calendar, now)]


def store_fault(folder: Folder) -> str | None:
    """Writes a small file to the store and reads it back. Returns what went wrong, if anything."""

    def write_and_read() -> None:
        content = b"The monitors rewrite this file to see that the store works.\n"
        folder.require_known_format()
        folder.write(_PROBE, content)
        if folder.read(_PROBE) != content:
            raise OSError("what was written came back changed")

    try:
        within(_PROBE_SECONDS, write_and_read)
    except Exception as error:  # each fsspec back end has exceptions of its own
        return redact(f"{folder.url} cannot be written to. {type(error).__name__}: {error}")
    return None


def _of_daemon(pipeline: Pipeline, now: dt.datetime) -> Iterator[Incident]:
    monitor, beat = pipeline.settings.monitor, pipeline.database.mark(HEARTBEAT)
    if beat is None:  # no daemon has ever run, as when the pipeline is run from cron
        return
    if now - beat.marked_at > dt.timedelta(minutes=monitor.heartbeat_minutes):
        said = f"Its last heartbeat was at {_in_utc(beat.marked_at)}."
        advice = "Restart it, and see that its sensors are on. On one machine, run: positions ui"
        body = f"{said} No day starts by itself until it is back.\n{advice}"
        yield Incident("daemon", "The Dagster daemon has stopped", body, Level.PAGE)
    limit = dt.timedelta(minutes=monitor.queued_minutes)
    queued = {run: dt.datetime.fromisoformat(since) for run, since in beat.value["queued"].items()}
    if late := [run for run, since in queued.items() if now - since > limit]:
        said = f"{len(late)} have waited since {_in_utc(min(queued.values()))}, such as {late[0]}."
        advice = "To see which runs hold the slots, run: dagster run list"
        body = f"{said} Their days will be late.\n{advice}"
        yield Incident("queue", "Runs are queued too long", body)


def _hung(pipeline: Pipeline, now: dt.datetime) -> Iterator[Incident]:
    limit = dt.timedelta(minutes=pipeline.settings.monitor.hung_minutes)
    running = pipeline.attempts.running()
    hung = {row.run_id: row for row in running if now - row.started_at > limit}
    for row in hung.values():
        said = f"It has been running since {_in_utc(row.started_at)}, in run {row.run_id}."
        advice = f"Stop that run, then run: positions rerun {row.logical_period}"
        body = f"{said} The day is not finished until it ends.\n{advice}"
        title = f"{row.task} {row.logical_period} is hung"
        yield Incident(f"hung:{row.logical_period}", title, body)


def _too_fast(pipeline: Pipeline) -> Iterator[Incident]:
    timings = facts.c["logical_period", "started_at", "ended_at", "attempt_kind", "status"]
    for stage in Stage:
        latest = sa.select(*timings).where(facts.c.task == stage).order_by(facts.c.id.desc())
        rows = pipeline.database.rows(latest.limit(3 * _RUNS_COMPARED))
        # A rerun from the stored delivery is fast for a good reason.
        rows = [r for r in rows if r.status == SUCCESS and r.attempt_kind != "rerun"]
        seconds = [(r.ended_at - r.started_at).total_seconds() for r in rows[: _RUNS_COMPARED + 1]]
        if len(seconds) <= _FEWEST_RUNS:
            continue
        usual, date = statistics.median(seconds[1:]), rows[0].logical_period
        if usual >= _SHORTEST_USUAL_SECONDS and seconds[0] < _FAST_SHARE * usual:
            said = f"It took {seconds[0]:.1f} s, where {usual:.1f} s is usual."
            look = command("show", stage, date)
            body = f"{said} It may have done less than it should.\nRun: {look}"
            yield Incident(f"fast:{stage}", f"{stage} {date} was suspiciously fast", body)


def _gone(pipeline: Pipeline, now: dt.datetime) -> Iterator[Incident]:
    next_year = now.date() + dt.timedelta(days=365)
    for task in set(pipeline.database.column(sa.select(facts.c.task).distinct())) - set(Stage):
        silence = command("suppress", f"gone:{task}", "--until", next_year)
        body = f"Nothing builds or watches it now.\nRun, if that is meant: {silence}"
        yield Incident(f"gone:{task}", f"{task} has history and is no longer defined", body)


def of_calendar(calendar: Calendar, now: dt.datetime) -> Iterator[Incident]:
    name, end, today = calendar.settings.calendar, calendar.known_until, calendar.today(now)
    if calendar.lacks_holidays_of(year := (today + _CALENDAR_NOTICE).year):
        yield Incident(
            "calendar:holidays",
            f"The calendar {name} lacks most holidays of {year}",
            "Each holiday that it lacks will be reported as a missing day. Upgrade the library and "
            f"restart, or list the exchange's holidays under `holidays`.\nRun: {UPGRADE_COMMAND}",
        )
    if end >= calendar.settings.end or end - today > _CALENDAR_NOTICE:
        return
    has_ended = today > end
    yield Incident(
        # Two keys, so that suppressing the advance notice does not suppress the page.
        "calendar:ended" if has_ended else "calendar:ending",
        f"The calendar {name} {'ended' if has_ended else 'ends'} on {end}",
        "The exchange's later holidays are not known, so no later day is run or watched. "
        "Upgrade the library and restart. If it has no later dates, set `calendar` to 24/5 and "
        f"skip the holidays.\nRun: {UPGRADE_COMMAND}",
        Level.PAGE if has_ended else Level.TICKET,
    )
    if has_ended:  # keeps the advance notice open, so that it gets no all-clear
        yield Incident("calendar:ending", "", "", Level.NONE)


def _in_utc(moment: dt.datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
