"""Faults that belong to no one day: in the daemon, its queue, a run's pace, or the definitions."""

import datetime as dt
import statistics
from collections.abc import Iterator

import sqlalchemy as sa

from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.problems import Level, Problem
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import attempts
from positions_pipeline.store.schema import facts

HEARTBEAT = "daemon"
# Suspiciously fast: under a tenth of the usual time, where that is long enough to measure.
_FAST_SHARE, _SHORTEST_USUAL_SECONDS, _RUNS_COMPARED, _FEWEST_RUNS = 0.1, 5, 20, 5


def problems(pipeline: Pipeline, now: dt.datetime) -> list[Problem]:
    return [
        *_of_daemon(pipeline, now),
        *_hung(pipeline, now),
        *_too_fast(pipeline),
        *_gone(pipeline),
    ]


def _of_daemon(pipeline: Pipeline, now: dt.datetime) -> Iterator[Problem]:
    """A pipeline that is run from cron has never had a heartbeat, and is not asked for one."""
    monitor, beat = pipeline.settings.monitor, pipeline.database.mark(HEARTBEAT)
    if beat is None:
        return
    if now - beat.marked_at > dt.timedelta(minutes=monitor.heartbeat_minutes):
        yield Problem(
            "daemon",
            "The Dagster daemon has stopped",
            f"Its last heartbeat was at {_in_utc(beat.marked_at)}. "
            "No day starts by itself until it is back.\n"
            "Run: dagster-daemon run, or positions ui; and see that the sensors are on.",
            Level.PAGE,
        )
    limit = dt.timedelta(minutes=monitor.queued_minutes)
    queued = {run: dt.datetime.fromisoformat(since) for run, since in beat.value["queued"].items()}
    if late := [run for run, since in queued.items() if now - since > limit]:
        yield Problem(
            "queue",
            "Runs are queued too long",
            f"{len(late)} have waited since {_in_utc(min(queued.values()))}, such as {late[0]}. "
            "Their days will be late.\n"
            "Run: dagster run list, and see what holds the slots.",
            Level.TICKET,
        )


def _hung(pipeline: Pipeline, now: dt.datetime) -> Iterator[Problem]:
    limit = dt.timedelta(minutes=pipeline.settings.monitor.hung_minutes)
    running = attempts.running(pipeline.database)
    hung = {row.run_id: row for row in running if now - row.started_at > limit}
    for row in hung.values():
        yield Problem(
            f"hung:{row.logical_period}",
            f"{row.task} {row.logical_period} is hung",
            f"It has been running since {_in_utc(row.started_at)}, in run {row.run_id}. "
            "The day is not finished until it ends.\n"
            f"Run: positions run {row.logical_period}, after stopping that run.",
            Level.TICKET,
        )


def _too_fast(pipeline: Pipeline) -> Iterator[Problem]:
    timings = facts.c["logical_period", "started_at", "ended_at", "attempt_kind", "status"]
    for stage in Stage:
        latest = sa.select(*timings).where(facts.c.task == stage).order_by(facts.c.id.desc())
        rows = pipeline.database.rows(latest.limit(3 * _RUNS_COMPARED))
        # A rerun from the stored delivery is fast for a good reason.
        rows = [r for r in rows if r.status == attempts.SUCCESS and r.attempt_kind != "rerun"]
        seconds = [(r.ended_at - r.started_at).total_seconds() for r in rows[: _RUNS_COMPARED + 1]]
        if len(seconds) <= _FEWEST_RUNS:
            continue
        usual, date = statistics.median(seconds[1:]), rows[0].logical_period
        if usual >= _SHORTEST_USUAL_SECONDS and seconds[0] < _FAST_SHARE * usual:
            yield Problem(
                f"fast:{stage}",
                f"{stage} {date} was suspiciously fast",
                f"It took {seconds[0]:.1f} s, where {usual:.1f} s is usual. "
                "It may have done less than it should.\n"
                f"Run: positions show {stage} {date}",
                Level.TICKET,
            )


def _gone(pipeline: Pipeline) -> Iterator[Problem]:
    for task in set(pipeline.database.column(sa.select(facts.c.task).distinct())) - set(Stage):
        yield Problem(
            f"gone:{task}",
            f"{task} has history and is no longer defined",
            "Nothing builds or watches it now.\n"
            f'Run, if that is meant: positions suppress gone:{task} --reason "..." --until DATE',
            Level.TICKET,
        )


def _in_utc(moment: dt.datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
