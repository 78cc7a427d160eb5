"""Turns a function that makes a table into an asset that is checked before it is published.

A standalone Dagster check runs after the table is stored, when a bad rerun has already replaced a
good day. So the checks are declared on the asset, and evaluated inside the asset.
"""

import datetime as dt
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dagster as dg

from positions_pipeline.defs import metadata, runs
from positions_pipeline.defs.io_manager import StoredDays
from positions_pipeline.defs.names import Names
from positions_pipeline.errors import Exit, Outcome
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage, upstream_of, with_upstream
from positions_pipeline.monitor.next_steps import next_steps
from positions_pipeline.monitor.observing import statuses
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings import Settings
from positions_pipeline.stages.attempt import MakeTable, attempt
from positions_pipeline.stages.corrections import unless_held
from positions_pipeline.stages.publishing import Audited, publish
from positions_pipeline.store import attempts
from positions_pipeline.store.database import utc_now

_DECLARED: dict[Stage, MakeTable] = {}


@dataclass(frozen=True)
class AuditedAsset:
    """A function that makes a stage's table, ready to be turned into a Dagster asset.

    The asset's key, partitions and checks depend on the configuration, so `define` creates the
    asset later, once the settings are known.
    """

    make_table: MakeTable
    partition_mappings: Mapping[str, dg.PartitionMapping]

    @property
    def stage(self) -> Stage:
        return Stage(self.make_table.__name__)

    def define(
        self, settings: Settings, days: dg.PartitionsDefinition[str], names: Names
    ) -> dg.AssetsDefinition:
        stage, declared = self.stage, self.stage.declared
        # Feeds of opening weights cover a period in one day's files, and need no previous close.
        mappings = self.partition_mappings if settings.needs_opening else {}

        @dg.asset(
            key=names.key(stage),
            description=inspect.getdoc(self.make_table),
            group_name=names.group,
            kinds={"parquet"},
            metadata={"dagster/column_schema": metadata.table_schema(stage)},
            ins={
                each.value: dg.AssetIn(
                    names.key(each), partition_mapping=mappings.get(each), dagster_type=StoredDays
                )
                for each in upstream_of(stage, settings)
            },
            deps=[
                names.reference(feed)
                for kind in declared.references
                for feed in settings.feeds_of(kind)
            ],
            partitions_def=days,
            check_specs=metadata.check_specs(stage, settings, days, names),
            output_required=False,
            pool=names.pool(declared.fetches) if declared.fetches else None,
            io_manager_key=names.of("store"),
            required_resource_keys={names.of("pipeline"), names.of("options")},
        )
        def asset(context: dg.AssetExecutionContext, **upstream: StoredDays) -> Iterator[Any]:
            pipeline: Pipeline = getattr(context.resources, names.of("pipeline"))
            if pipeline.settings.is_demo:
                context.log.warning(
                    "This is demo data. Set POSITIONS_CONFIG to use your own feeds."
                )
            day = pipeline.day(dt.date.fromisoformat(context.partition_key))
            yield from self._materialize(context, pipeline, day, upstream, names)
            if runs.is_last_step(context, stage, names):
                _require_finished(context, pipeline, stage, day)

        return asset

    def _materialize(
        self,
        context: dg.AssetExecutionContext,
        pipeline: Pipeline,
        day: Day,
        upstream: Mapping[str, StoredDays],
        names: Names,
    ) -> Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]:
        is_final = self.stage == Stage.ATTRIBUTION_INPUT
        inputs = {Stage(name): days.versions for name, days in upstream.items()}
        run, options = runs.describe_run(context), runs.options_of(context, names)
        result = attempt(self.make_table, pipeline, day, inputs, run, options)

        if isinstance(result, Audited) and day.is_locked:
            # A locked day's tables are never replaced. This only finds out whether the new table
            # differs from the published table.
            result = unless_held(result, pipeline, _DECLARED)
            if result.manifest:
                why = "The day is locked, and its table is the same."
                facts: dict[str, Any] = {
                    "dagster/row_count": result.manifest.row_count,
                    "note": why,
                }
                yield dg.MaterializeResult(
                    value=None,
                    metadata=facts,
                    check_results=metadata.nothing_to_check(context, why),
                )
                return
        # An earlier stage succeeds without its held-back portfolios, so that the other portfolios
        # reach the last stage.
        if isinstance(result, Audited) and not (is_final and result.manifest.withheld):
            if result.message:
                context.log.warning(result.message)
            try:
                yield metadata.materialization(context, result)
            finally:
                result.attempt.release()
            return
        if isinstance(result, Audited):
            # A partial day publishes its good portfolios, and is still a failed partition.
            result = replace(publish(pipeline, result), results=metadata.with_withheld(result))
        if result.outcome == Outcome.SKIPPED:
            yield from self._nothing_to_build(context, pipeline, day, str(result.message))
            return
        yield from metadata.check_results(context, result.results, day.date)
        said = f"{result.message}\n{result.traceback}".strip()
        raise dg.Failure(_with_state(said, pipeline, day), allow_retries=False)

    def _nothing_to_build(
        self, context: dg.AssetExecutionContext, pipeline: Pipeline, day: Day, why: str
    ) -> Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]:
        """Tells Dagster that a stage has nothing to build.

        This happens on a skipped day, and on the pipeline's first day, which has no return yet. On
        a skipped day, the stages before `attribution_input` are materialised with no rows. Without
        that, a Dagster backfill would not go on to the next trading day.
        """
        context.log.info(why)
        passed = metadata.nothing_to_check(context, why)
        if self.stage == Stage.ATTRIBUTION_INPUT:
            if day.decisions.skip_of(day.date):
                yield from passed
                return
            if pipeline.published(Stage.JOINED, day.date).withheld:
                raise dg.Failure(_with_state("", pipeline, day), allow_retries=False)
        facts: dict[str, Any] = {"dagster/row_count": 0, "note": why}
        yield dg.MaterializeResult(value=None, metadata=facts, check_results=passed)


def audited_asset(
    partition_mappings: Mapping[str, dg.PartitionMapping] | None = None,
) -> Callable[[MakeTable], AuditedAsset]:
    def declare(make_table: MakeTable) -> AuditedAsset:
        _DECLARED[Stage(make_table.__name__)] = make_table
        return AuditedAsset(make_table, partition_mappings or {})

    return declare


def _require_finished(
    context: dg.AssetExecutionContext, pipeline: Pipeline, stage: Stage, day: Day
) -> None:
    """Fails the run if this stage or an upstream stage was refused, even for one portfolio.

    A re-execution also fails if the trading day is still not finished.
    """
    for tried in attempts.of_run(pipeline.database, context.run.run_id):
        if tried.task in with_upstream(stage) and attempts.exit_of(tried) != Exit.OK:
            raise dg.Failure(_with_state(tried.message, pipeline, day), allow_retries=False)
    if context.run.parent_run_id:
        (status,) = statuses(pipeline, [day.date], utc_now())
        if not status.state.is_finished:
            raise dg.Failure(_with_state("", pipeline, day), allow_retries=False)


def _with_state(said: str, pipeline: Pipeline, day: Day) -> str:
    """Returns the failure message `said`, followed by the trading day's state, any other causes and
    the next steps.
    """
    (status,) = statuses(pipeline, [day.date], utc_now())
    others = [line for line in status.message.splitlines() if line not in said]
    first = min([day.date, *(cause.lies_on for cause in status.causes if cause.lies_on)])
    days = f"{first} and then {day}" if first != day.date else day
    lines = [
        said,
        " ".join([f"{day} is {status.state}.", *others[:1]]),
        *others[1:],
        *map(str, next_steps([status])),
        f'In this UI, once the cause is fixed, launch "Materialize all" for {days}.',
    ]
    return "\n".join(filter(None, lines))
