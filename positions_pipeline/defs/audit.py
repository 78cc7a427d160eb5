"""The gate that each asset's table must pass before the IO manager may publish it.

A separate `@asset_check` runs after the table is stored, when a bad rerun has already replaced a
good day. So the checks are declared on the asset, and evaluated inside it.
"""

import datetime as dt
from collections.abc import Iterator
from functools import partial

import dagster as dg
from pydantic import Field, PrivateAttr

from positions_pipeline.config import built_in_settings, load_settings
from positions_pipeline.defs import metadata, runs
from positions_pipeline.defs.names import Names
from positions_pipeline.errors import Exit, Outcome
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.monitor.states import statuses
from positions_pipeline.monitor.states.steps import next_steps
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages.attempt import Build, attempt
from positions_pipeline.stages.fetching import Asked
from positions_pipeline.stages.publishing import Audited
from positions_pipeline.store.attempts import exit_of

CONFIG_KEY = "configuration"
"""The key, in each asset's metadata, of its configuration file. Empty for the built-in demo."""
Results = Iterator[dg.MaterializeResult[Audited | None] | dg.AssetCheckResult | dg.AssetObservation]


class Audit(dg.ConfigurableResource["Audit"]):
    """Records each attempt at a table, and lets through only what passes its checks.

    One instance serves all the configurations in a code location: each asset names its own.
    """

    stored: bool = Field(default=False, description="Read the stored deliveries; ask no vendor.")
    feeds: list[str] = Field(default=[], description="Ask only these; read the others as stored.")
    _pipelines: dict[str, Pipeline] = PrivateAttr(default_factory=dict)

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        while self._pipelines:
            self._pipelines.popitem()[1].database.close()

    def gate(self, context: dg.AssetExecutionContext, build: Build) -> Results:
        """Builds and checks the partition's table. Yields it without any refused portfolios, or
        raises `Failure` if nothing may be published. On a skipped day, `build` is not called.
        """
        pipeline, stage = self._pipeline(context), Stage(context.asset_key.path[-1])
        if stage == Stage.ATTRIBUTION_INPUT:
            runs.await_earlier_days(context, pipeline.settings)
        day = pipeline.day(dt.date.fromisoformat(context.partition_key))
        run = runs.details_of(context)
        result = attempt(build, pipeline, stage, day, run, self._asked(context))
        if isinstance(result, Audited):
            try:
                yield from _passed(context, pipeline, result)
            finally:
                result.attempt.release()
        elif result.outcome == Outcome.SKIPPED:
            yield from _nothing_to_build(context, pipeline, stage, day, str(result.message))
        else:
            yield from metadata.check_results(_checks(context), result.results, day.date)
            raise failure(pipeline, day, result.message, result.traceback)

    def _pipeline(self, context: dg.AssetExecutionContext) -> Pipeline:
        file = context.assets_def.get_asset_spec().metadata[CONFIG_KEY]
        if file not in self._pipelines:
            if not file:
                context.log.warning("This is demo data. Set POSITIONS_CONFIG to use your feeds.")
            self._pipelines[file] = open_pipeline(file)
            self._pipelines[file].recover()
        return self._pipelines[file]

    def _asked(self, context: dg.AssetExecutionContext) -> Asked:
        if not FETCHES.keys() & runs.stages_in(context):
            return ()  # so a reference file that is gone is read from the store
        # A person re-executes a run to pick up a correction, whichever feeds the run was to ask.
        if context.run.parent_run_id and runs.TRIGGER_TAG in context.run.tags:
            return None
        return self.feeds if self.stored or self.feeds else None


def open_pipeline(file: str) -> Pipeline:
    # Dagster stores and shows what its definitions hold, so they hold a path and not the settings.
    return Pipeline(load_settings(file) if file else built_in_settings())


def failure(pipeline: Pipeline, day: Day, said: str | None = None, trace: str = "") -> dg.Failure:
    """Returns a `Failure` with what is `said`, the day's state, other causes and next steps."""
    (status,) = statuses(pipeline, [day.date], utc_now())
    others = [line for line in status.message.splitlines() if line not in (said or "")]
    first = min([day.date, *(cause.lies_on for cause in status.causes if cause.lies_on)])
    days = f"{first} and then {day}" if first != day.date else day
    state = " ".join([f"{day} is {status.state}.", *others[:1]])
    lines = [said, trace.strip(), state, *others[1:], *map(str, next_steps([status]))]
    lines.append(f'In this UI, once the cause is fixed, launch "Materialize all" for {days}.')
    return dg.Failure("\n".join(filter(None, lines)), allow_retries=False)


def _checks(context: dg.AssetExecutionContext) -> list[str]:
    return sorted(key.name for key in context.selected_asset_check_keys)


def _passed(context: dg.AssetExecutionContext, pipeline: Pipeline, audited: Audited) -> Results:
    day, facts = audited.attempt.day, metadata.facts(audited, pipeline.folder)
    checks = metadata.all_check_results(_checks(context), audited)
    for feed in audited.references_read:
        key = Names(context.asset_key.path[:-1]).reference(feed)
        yield dg.AssetObservation(key, f"Read for {day}.", metadata={"last_read_for": str(day)})
    if audited.is_a_partial_day:
        # The IO manager will publish the good portfolios and then fail the partition. Dagster drops
        # whatever is inside a failed output, so the figures and check results go ahead of it.
        yield from checks
        yield dg.AssetObservation(context.asset_key, partition=str(day), metadata=facts)
        yield dg.MaterializeResult(value=audited)
        return
    if audited.message:
        context.log.warning(audited.message)
    version = dg.DataVersion(audited.manifest.recipe)
    yield dg.MaterializeResult(
        value=audited, metadata=facts, check_results=checks, data_version=version
    )
    if audited.manifest.stage == Stage.ATTRIBUTION_INPUT:
        # If a portfolio's resend was refused, its earlier rows stand and the day is still whole.
        attempts = pipeline.attempts.of_run(context.run.run_id)
        for tried in attempts:
            if exit_of(tried) != Exit.OK:
                raise failure(pipeline, day, tried.message)
        (status,) = statuses(pipeline, [day.date], utc_now())
        if status.is_left_outdated({tried.task for tried in attempts}):
            raise failure(pipeline, day)  # it was built on a table that needs a rerun


def _nothing_to_build(
    context: dg.AssetExecutionContext, pipeline: Pipeline, stage: Stage, day: Day, why: str
) -> Results:
    """Ends a stage of a skipped day, or of the first close, which has no return yet."""
    passed = partial(dg.AssetCheckResult, passed=True, description=f"Nothing to check. {why}")
    checks = [passed(check_name=name) for name in _checks(context)]
    if stage == Stage.ATTRIBUTION_INPUT:
        if day.decisions.skip_of(day.date):
            context.log.info(why)
            yield from checks
            return
        if pipeline.published(Stage.JOINED, day.date).withheld:
            raise failure(pipeline, day)
    facts = {"dagster/row_count": dg.MetadataValue.int(0), "note": dg.MetadataValue.text(why)}
    yield dg.MaterializeResult(value=None, metadata=facts, check_results=checks)
