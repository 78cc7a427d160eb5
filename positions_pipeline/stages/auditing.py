"""Gives the checks a step's tables and the history that they are compared with."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import polars as pl

from positions_pipeline.checks.audit import Provenance, audit
from positions_pipeline.checks.candidate import Candidate
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import CheckResult, Finding, Profile
from positions_pipeline.model.schemas import TEXT
from positions_pipeline.model.stages import (
    FETCHES,
    Stage,
    holder_column,
    with_downstream,
)
from positions_pipeline.model.tables import Tables
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.stages import withholding
from positions_pipeline.stages.inputs import Inputs
from positions_pipeline.store import versions
from positions_pipeline.transforms.samples import price_sample


def run_checks(
    pipeline: Pipeline,
    stage: Stage,
    day: Day,
    tables: Tables,
    inputs: Inputs,
    past: Sequence[Profile],
    excused: Collection[str],
) -> tuple[list[CheckResult], Profile]:
    sample, upstream = _previous_sample(pipeline, stage, past), _upstream(pipeline, stage, day)
    candidate = Candidate(stage, day, tables, None, past, sample, excused, upstream)
    return audit(candidate, _provenance(stage, day, inputs))


def owners_of(faults: Sequence[Finding], stage: Stage, day: Day, tables: Tables) -> set[str]:
    """The holders that these faults stop. A check need not find fault with them again."""
    owners = {fault.holder for fault in faults if fault.holder}
    benchmarks = {fault.benchmark for fault in faults if fault.benchmark}
    for benchmark in benchmarks if stage not in FETCHES else ():
        portfolios = tables.rows["portfolio_id"].unique().to_list()
        owners |= withholding.measured_against(benchmark, portfolios, day)
    return owners


def _provenance(stage: Stage, day: Day, inputs: Inputs) -> Provenance:
    restarts: dict[str, set[str]] = {}
    for manifest in inputs.manifests:
        for name, holders in manifest.restarts.items():
            if manifest.stage == Stage.FETCH_CONSTITUENTS:
                # A benchmark's size shows in the rows of each portfolio measured against it.
                using = (withholding.measured_against(b, day.portfolios, day) for b in holders)
                holders = [EVERY_OTHER] if EVERY_OTHER in holders else list(set().union(*using))
            restarts.setdefault(name.partition(":")[0], set()).update(holders)
    return Provenance(
        restarts, {f"{each.feed} {each.day}": each.digest for each in inputs.delivered}
    )


def _previous_sample(
    pipeline: Pipeline, stage: Stage, past: Sequence[Profile]
) -> pl.DataFrame | None:
    version = (
        stage in FETCHES and past and versions.current_of(pipeline.database, stage, past[0].day)
    )
    if not version:
        return None
    if "sample" in version.manifest.side_tables:
        return pipeline.store.read_side(version.manifest, "sample")
    # Format 1 had one feed of each kind, and kept its sample in another form.
    rows = pipeline.store.read(version.manifest).with_columns(
        feed=pl.lit(FETCHES[stage].value, TEXT)
    )
    return price_sample(rows, holder_column(stage))


def _upstream(
    pipeline: Pipeline, stage: Stage, day: Day
) -> dict[Stage, Callable[[], pl.DataFrame]]:
    def rows(earlier: Stage) -> pl.DataFrame:
        return pipeline.store.read(pipeline.published(earlier, day.date))

    return {
        each: partial(rows, each)
        for each in Stage
        if each != stage and stage in with_downstream(each)
    }
