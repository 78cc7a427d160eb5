"""One Dagster step: one stage, for each day of the run. A single day is a range of one."""

import datetime as dt
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from positions_pipeline.defs import events, runs
from positions_pipeline.defs.io_manager import StoredDays
from positions_pipeline.defs.names import Names
from positions_pipeline.errors import Exit, Outcome
from positions_pipeline.model.stages import FETCHES, UPSTREAM, Stage, with_downstream
from positions_pipeline.model.wording import listed
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages.fetching import Options
from positions_pipeline.stages.outcomes import Audited, Ended
from positions_pipeline.stages.running import Job, build
from positions_pipeline.store import attempts

_CAUSES_SHOWN = 10


class Step:
    def __init__(
        self,
        context: dg.AssetExecutionContext,
        names: Names,
        stage: Stage,
        upstream: Mapping[str, StoredDays],
    ) -> None:
        self._context, self._names, self._stage = context, names, stage
        self._pipeline: Pipeline = getattr(context.resources, names.of("pipeline"))
        self._dates = sorted(map(dt.date.fromisoformat, context.partition_keys))
        self._selected = runs.stages_in(context, names)
        options = getattr(context.resources, names.of("options"))
        self._job = Job(
            self._pipeline,
            runs.describe_run(context, len(self._dates)),
            Options(options.stored, options.feeds, fetches=bool(FETCHES.keys() & self._selected)),
            lambda stage, date: upstream[stage].load(date),
            context.log.info,
        )
        self._ended: dict[dt.date, Ended] = {}

    def run(self) -> Iterator[Any]:
        runs.claim(self._context, self._names, self._pipeline.settings)
        self._pipeline.reconcile()
        if self._pipeline.settings.is_demo:
            self._context.log.warning(
                "This is demo data. Set POSITIONS_CONFIG to use your own feeds."
            )
        yield events.output_of_days(self._build_each_day())
        self._fail_if_due()
        # The results went out day by day, and Dagster still wants an output for each check.
        for spec in self._context.assets_def.check_specs:
            yield dg.Output(None, spec.get_python_identifier())

    def _build_each_day(self) -> Iterator[Audited]:
        """Yields each day that passes its audit. The IO manager publishes it before the next is built."""
        stopped = {date for date, row in self._trouble().items() if row.outcome != Outcome.PARTIAL}
        for date in self._dates:
            if date in stopped:
                continue
            built = build(self._job, self._stage, self._pipeline.day(date))
            if isinstance(built, Audited):
                yield built
                assert built.ended
                built = built.ended
            self._report(date, built)

    def _report(self, date: dt.date, ended: Ended) -> None:
        context = self._context
        self._ended[date] = ended
        if ended.outcome.exit != Exit.OK:
            context.log.error(f"{ended.message}\n{ended.traceback}".strip())
        elif ended.message:
            context.log.info(ended.message)
        arrived = [events.arrival(self._stage)] if ended.manifest else []
        for evaluation in events.evaluations(
            context.instance, context.asset_key, date, [*ended.results, *arrived]
        ):
            context.log_event(evaluation)

    def _fail_if_due(self) -> None:
        """A bad day does not stop the others. The run fails at its last stage, or when no day is left."""
        causes = {date: row.message for date, row in self._trouble().items()}
        for date, ended in self._ended.items():
            if ended.outcome.exit != Exit.OK:
                causes.setdefault(date, ended.message)
        goes_on = any(
            e.outcome.has_published or e.outcome.exit == Exit.OK for e in self._ended.values()
        )
        feeds_another = any(self._stage in UPSTREAM[stage] for stage in self._selected)
        if not causes or (goes_on and feeds_another):
            return
        said = [str(causes[date]) for date in sorted(causes)[:_CAUSES_SHOWN]]
        if len(self._dates) > 1:
            said.insert(
                0,
                f"{len(causes)} of {len(self._dates)} days were not published in full: {listed(sorted(causes))}",
            )
        raise dg.Failure("\n\n".join(said), allow_retries=False)

    def _trouble(self) -> dict[dt.date, Any]:
        """By day, this run's attempt at an earlier stage that went worst, if any went wrong."""
        earlier = [
            stage
            for stage in Stage
            if stage != self._stage and self._stage in with_downstream(stage)
        ]
        tried = attempts.of_run(self._pipeline.database, self._job.run.run_id)
        wrong = [row for row in tried if row.task in earlier and attempts.exit_of(row) != Exit.OK]
        wrong.sort(key=lambda row: (row.outcome != Outcome.PARTIAL, -row.id))
        return {row.logical_period: row for row in wrong}
