"""Writes the `arrived` check. It takes a run: Dagster refuses a second runless result for a day."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence

import dagster as dg

from positions_pipeline.defs import runs
from positions_pipeline.defs.events import arrival, evaluations
from positions_pipeline.defs.names import Names
from positions_pipeline.defs.unchecked import unchecked
from positions_pipeline.model.findings import ARRIVED
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.observing import statuses
from positions_pipeline.monitor.states import State, Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings import Settings
from positions_pipeline.store.attempts import record_results
from positions_pipeline.store.database import utc_now

_DAYS_PER_RUN = 100
_GIVEN_UP = -1  # in place of the number of an attempt


class FlagConfig(dg.Config):
    days: list[str]


def flags_to_raise(
    days: Sequence[Status],
    in_flight: Collection[dt.date],
    flagged: Mapping[str, int],
    now: dt.datetime,
) -> tuple[list[str], dict[str, int]]:
    """The days whose flag must change now, and for each flagged day its latest attempt.

    A run resets its checks in the UI, so a day that is still late is flagged again after each run.
    """
    changes: list[str] = []
    standing = {}
    for status in reversed(days):
        key, observed = str(status.date), status.observed
        is_late = observed.unbuilt and observed.day.calendar.is_due(status.date, now)
        wanted = max((row.id for row in observed.attempts.values()), default=0) if is_late else None
        if status.state == State.SKIPPED and not observed.day.expected_stages:
            wanted = _GIVEN_UP
        mark = flagged.get(key)
        if wanted != mark and status.date not in in_flight and len(changes) < _DAYS_PER_RUN:
            mark = wanted
            if is_late or len(observed.versions) < len(Stage):
                changes.append(key)
        if mark is not None:
            standing[key] = mark
    return changes, standing


def flagging_job(settings: Settings, names: Names) -> dg.JobDefinition:
    @dg.op(name=names.of("flag_days"), required_resource_keys={names.of("pipeline")})
    def flag_days(context: dg.OpExecutionContext, config: FlagConfig) -> None:
        pipeline = getattr(context.resources, names.of("pipeline"))
        # Looked up again, since the day may have landed while this run was queued.
        for status in statuses(pipeline, [*map(dt.date.fromisoformat, config.days)], utc_now()):
            _flag(context, pipeline, status, names)

    @dg.job(
        name=names.of("flag_overdue"),
        executor_def=dg.in_process_executor,
        description="Marks overdue days in the `arrived` check.",
        run_tags=runs.own_tags(settings),
    )
    def flag_overdue() -> None:
        flag_days()

    return flag_overdue


def _flag(context: dg.OpExecutionContext, pipeline: Pipeline, status: Status, names: Names) -> None:
    for stage in (stage for stage in Stage if stage not in status.observed.versions):
        is_expected = stage in status.observed.unbuilt
        said = (
            f"Due, and not materialised: the day is {status.state}."
            if is_expected
            else "Not expected."
        )
        result = arrival(stage, f"{said} {status.message or ''}".strip(), passed=not is_expected)
        with pipeline.database.engine.begin() as connection:
            record_results(connection, [result], context.run.run_id, stage, status.date)
        results = [result]
        if not status.observed.day.expected_stages:
            results += unchecked(pipeline, stage, status.date, status.message or "", but=[ARRIVED])
        for evaluation in evaluations(context.instance, names.key(stage), status.date, results):
            context.log_event(evaluation)  # type: ignore[arg-type]  # accepted, though not listed
