"""The wrapper that all five assets share: one Dagster step, for one day or for a range."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from positions_pipeline.defs import events
from positions_pipeline.defs.io_manager import ParquetIOManager, StoredDays
from positions_pipeline.defs.runs import describe_run
from positions_pipeline.errors import Exit
from positions_pipeline.model.stages import DATASETS, FETCHES, Stage, with_downstream
from positions_pipeline.monitor import outbox
from positions_pipeline.monitor.backfills import summarise_backfill
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.runner.building import Audited, Compute, Stopped, build
from positions_pipeline.runner.inputs import Inputs
from positions_pipeline.runner.publishing import PublishingError
from positions_pipeline.store import attempts
from positions_pipeline.store.database import utc_now


class Step:
    def __init__(
        self,
        context: dg.AssetExecutionContext,
        stage: Stage,
        compute: Compute,
        upstream: Mapping[str, StoredDays],
    ) -> None:
        self._context, self._stage = context, stage
        self._compute, self._upstream = compute, upstream
        self._pipeline: Pipeline = context.resources.pipeline
        self._io: ParquetIOManager = context.resources.store
        self._dates = [dt.date.fromisoformat(key) for key in context.partition_keys]
        self._run = describe_run(context, len(self._dates))
        selection = context.run.asset_selection
        self._selected = [s for s in Stage if not selection or dg.AssetKey(s.value) in selection]

    def run(self) -> Iterator[Any]:
        self._pipeline.reconcile()
        if self._pipeline.settings.is_demo:
            self._context.log.warning(
                "This is demo data. Set POSITIONS_CONFIG to use your own feeds."
            )
        yield from self._one_day() if self._context.has_partition_key else self._range()
        # The results went out day by day, and Dagster still wants an output for each check.
        for spec in self._context.assets_def.check_specs:
            yield dg.Output(None, spec.get_python_identifier())

    def _one_day(self) -> Iterator[Any]:
        built = self._build(self._dates[0])
        if isinstance(built, Audited):
            # The IO manager publishes the value.
            yield dg.MaterializeResult(
                value=built, data_version=dg.DataVersion(built.lineage.content_hash)
            )
        yield from self._evaluations(self._dates[0], built)
        if isinstance(built, Stopped) and built.outcome.exit != Exit.OK:
            raise events.failure(built)

    def _range(self) -> Iterator[Any]:
        """A bad day is recorded and passed over. The run's last step then fails on its behalf."""
        for date in sorted(set(self._dates) - self._unfinished(DATASETS[self._stage].upstream)):
            built = self._build(date)
            if isinstance(built, Audited):
                try:
                    shown = self._io.publish(built, self._context.log)
                    yield events.materialization(built.lineage, shown)
                except PublishingError as error:
                    built = error.stopped
            if isinstance(built, Stopped) and built.outcome.exit != Exit.OK:
                self._context.log.error(f"{built.message}\n{built.traceback}".strip())
            yield from self._evaluations(date, built)

        # The daemon splits a backfill of its own into several runs, and the sensor sums those up.
        if self._stage == self._selected[-1] and self._run.backfill_id == self._run.run_id:
            summarise_backfill(self._pipeline, self._run.run_id, utc_now())
            outbox.send_pending(self._pipeline, utc_now())
        feeds_another = any(self._stage in DATASETS[stage].upstream for stage in self._selected)
        if not feeds_another and (bad := self._unfinished([self._stage])):
            listed = ", ".join(map(str, sorted(bad)[:20]))
            said = f"{len(bad)} of {len(self._dates)} days were not published: {listed}"
            raise dg.Failure(said, allow_retries=False)
        yield events.end_of_range()

    def _evaluations(
        self, date: dt.date, built: Audited | Stopped
    ) -> Iterator[dg.AssetCheckEvaluation]:
        arrived = [events.arrival(self._stage)] if isinstance(built, Audited) else []
        return events.evaluations(
            self._context.instance, self._stage, date, [*built.results, *arrived]
        )

    def _unfinished(self, stages: Sequence[Stage]) -> set[dt.date]:
        """The days on which this run stopped at one of these stages, or before it."""
        leading_there = [s for s in Stage if set(with_downstream(s)) & set(stages)]
        return {
            row.logical_period
            for row in attempts.of_run(self._pipeline.database, self._run.run_id)
            if row.task in leading_there and attempts.exit_of(row) != Exit.OK
        }

    def _build(self, date: dt.date) -> Audited | Stopped:
        day, stored = self._pipeline.day(date), self._context.resources.options.stored
        inputs = Inputs(
            self._pipeline,
            self._stage,
            day,
            {name: days.load for name, days in self._upstream.items()},
            stored=stored,
            offline=stored or not set(FETCHES) & set(self._selected),
            log=self._context.log.info,
        )
        built = build(self._pipeline, self._stage, day, self._compute, inputs, self._run)
        if isinstance(built, Stopped) and built.outcome.exit == Exit.OK:
            self._context.log.info(built.message)
        return built
