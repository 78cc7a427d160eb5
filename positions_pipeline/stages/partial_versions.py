"""Makes a version that goes without some holders, or keeps their last good rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from positions_pipeline.errors import DamagedFileError, Outcome, WaitingError
from positions_pipeline.model import wording
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, Withheld
from positions_pipeline.model.stages import (
    FETCHES,
    Stage,
    holder_column,
)
from positions_pipeline.model.tables import Tables
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.stages import withholding
from positions_pipeline.stages.inputs import Inputs
from positions_pipeline.stages.outcomes import Audited
from positions_pipeline.store import versions
from positions_pipeline.store.manifests import Manifest


def withheld_upstream(
    stage: Stage, day: Day, tables: Tables, inputs: Inputs
) -> dict[str, Withheld]:
    """The portfolios that the inputs lack, and those whose benchmark they lack."""
    withheld = dict(inputs.withheld)
    for benchmark, entry in inputs.withheld_benchmarks.items():
        for portfolio in withholding.measured_against(
            benchmark, tables.rows["portfolio_id"].unique().to_list(), day
        ):
            withheld.setdefault(portfolio, replace(entry, holder=portfolio))
    holders = set(tables.rows["portfolio_id"].unique()) if withheld else set()
    if withheld and holders <= withheld.keys():
        waits_for = next((entry.day for entry in withheld.values() if entry.day), day.date)
        causes = " ".join(wording.who_is_withheld(list(withheld.values()))[:3])
        raise WaitingError(f"Every portfolio is withheld. {causes}", waits_for)
    return withheld


def go_without(
    pipeline: Pipeline, audited: Audited, withheld: dict[str, Withheld], blocking: Sequence[Finding]
) -> dict[str, Withheld]:
    """Makes `audited` a partial version, and returns who is withheld from it.

    A holder that was published keeps its last good rows. In a fetch those are inputs like any
    other, so it is not withheld at all. In a period they are no longer what the inputs give.
    """
    stage, day, manifest = audited.attempt.stage, audited.day, audited.manifest
    version = versions.current_of(pipeline.database, stage, day.date)
    kept: list[str] = []
    earlier_measures, deliveries = {}, manifest.deliveries
    if version and _can_lend_rows(version.manifest, manifest):
        with suppress(DamagedFileError):
            published = pipeline.store.load(version.manifest).tables
            kept = sorted(withheld.keys() & set(published.rows[holder_column(stage)].unique()))
    if version and kept:
        audited.tables = withholding.with_last_good_rows(audited.tables, published, stage, kept)
        earlier_measures = versions.measures_of(pipeline.database, [version.manifest.version])[
            version.manifest.version
        ]
        older = [
            each
            for each in pipeline.store.deliveries_behind(version.manifest)
            if each not in deliveries
        ]
        deliveries = [*older, *deliveries]
    audited.profile = withholding.profile_without(audited.profile, withheld, earlier_measures, kept)
    if stage in FETCHES:
        withheld = {holder: entry for holder, entry in withheld.items() if holder not in kept}
    if blocking:
        audited.message = redact(wording.withholding(stage, day.date, blocking, kept))
    elif stage == Stage.ATTRIBUTION_INPUT:
        audited.message = f"{stage} {day}: published without {wording.listed(sorted(withheld))}."
    is_partial = blocking or stage == Stage.ATTRIBUTION_INPUT
    audited.manifest = manifest.model_copy(
        update={
            "withheld": [withheld[holder] for holder in sorted(withheld)],
            "deliveries": deliveries,
            "outcome": Outcome.PARTIAL if is_partial else Outcome.PUBLISHED,
        }
    )
    return withheld


def _can_lend_rows(published: Manifest, new: Manifest) -> bool:
    if new.stage in FETCHES:
        return published.format_version == new.format_version
    return new.stage == Stage.ATTRIBUTION_INPUT and published.opening == new.opening
