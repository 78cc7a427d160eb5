"""One Dagster step: one stage, for each day of the run. A single day is a range of one."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import dagster as dg

from positions_pipeline.defs import events, runs
from positions_pipeline.defs.io_manager import StoredDays
from positions_pipeline.defs.names import Names
from positions_pipeline.defs.unchecked import unchecked
from positions_pipeline.errors import Exit, Outcome
from positions_pipeline.model.findings import CheckResult
from positions_pipeline.model.stages import FETCHES, UPSTREAM, Stage, with_downstream
from positions_pipeline.model.wording import listed
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages.fetching import Options
from positions_pipeline.stages.outcomes import Audited, Ended
from positions_pipeline.stages.running import Job, build
from positions_pipeline.store import attempts
from positions_pipeline.store.database import Row
from positions_pipeline.store.schema import facts

_CAUSES_SHOWN = 10
_WHAT_TO_LAUNCH = (
    'Once the cause is mended, launch "Materialize all" for {days}, or re-execute all steps. '
    '"From failure" would run this step alone, and the fault is in an earlier one.'
)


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
        """Yields each day that passes its audit. The IO manager publishes it before the next."""
        trouble = self._trouble()
        for date in self._dates:
            if date in trouble and trouble[date].outcome != Outcome.PARTIAL:
                self._report_unbuilt(self._stage, date, trouble[date].message)
                continue
            built = build(self._job, self._stage, self._pipeline.day(date))
            if isinstance(built, Audited):
                yield built
                assert built.ended
                built = built.ended
            self._report(date, built)

    def _report(self, date: dt.date, ended: Ended) -> None:
        context, stage = self._context, self._stage
        self._ended[date] = ended
        if ended.outcome.exit != Exit.OK:
            context.log.error(f"{ended.message}\n{ended.traceback}".strip())
        elif ended.message:
            context.log.info(ended.message)
        if ended.manifest:
            self._log_checks(stage, date, [*ended.results, events.arrival(stage)])
            return
        cause = ended.message or ""
        if ended.outcome == Outcome.SKIPPED and self._pipeline.day(date).expected_stages:
            # The first close has no period. Without this, a backfill from `start` ends as failed.
            context.log_event(events.empty_materialization(context.asset_key, date, cause))
        evaluated = {result.check for result in ended.results}
        others = unchecked(self._pipeline, stage, date, cause, but=evaluated)
        self._log_checks(stage, date, [*ended.results, *others])

    def _report_unbuilt(self, stage: Stage, date: dt.date, cause: str | None) -> None:
        self._log_checks(stage, date, unchecked(self._pipeline, stage, date, cause or ""))

    def _log_checks(self, stage: Stage, date: dt.date, results: Sequence[CheckResult]) -> None:
        context = self._context
        for each in events.evaluations(context.instance, self._names.key(stage), date, results):
            context.log_event(each)

    def _fail_if_due(self) -> None:
        """A bad day does not stop the others. The last stage fails, or one with no day left."""
        inherited = {date: row.message for date, row in self._trouble().items()}
        own = {date: e.message for date, e in self._ended.items() if e.outcome.exit != Exit.OK}
        causes = own | inherited
        goes_on = any(
            e.outcome.has_published or e.outcome.exit == Exit.OK for e in self._ended.values()
        )
        feeds_another = any(self._stage in UPSTREAM[stage] for stage in self._selected)
        if not causes or (goes_on and feeds_another):
            return
        # Dagster will not start the later steps, so their checks are answered here.
        later = [stage for stage in with_downstream(self._stage)[1:] if stage in self._selected]
        for stage, date in product(later if feeds_another else (), causes):
            self._report_unbuilt(stage, date, causes[date])
        said = [str(causes[date]) for date in sorted(causes)[:_CAUSES_SHOWN]]
        if len(self._dates) > 1:
            count = f"{len(causes)} of {len(self._dates)} days"
            said.insert(0, f"{count} were not published in full: {listed(sorted(causes))}")
        if inherited:
            # The UI folds a long message, and whoever re-executes has read the causes already.
            place = 0 if self._context.run.parent_run_id else len(said)
            said.insert(place, _WHAT_TO_LAUNCH.format(days=listed(sorted(causes))))
        raise dg.Failure("\n\n".join(said), allow_retries=False)

    def _trouble(self) -> dict[dt.date, Row]:
        """By day, the attempt at an earlier stage that went worst, if any went wrong."""
        earlier = {stage for stage in Stage if self._stage in with_downstream(stage)[1:]}
        database = self._pipeline.database
        tried = attempts.of_run(database, self._job.run.run_id)
        if self._context.run.parent_run_id:
            # A re-execution that leaves out the stage at fault has mended nothing.
            left_out = facts.c.task.in_(earlier - set(self._selected))
            ended = facts.c.logical_period.in_(self._dates) & facts.c.outcome.is_not(None)
            tried += attempts.last_tries(database, left_out & ended)
        wrong = [row for row in tried if row.task in earlier and attempts.exit_of(row) != Exit.OK]
        wrong.sort(key=lambda row: (row.outcome != Outcome.PARTIAL, -row.id))
        return {row.logical_period: row for row in wrong}
