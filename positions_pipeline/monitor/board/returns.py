"""The gaps between a published day's returns and the official ones, for the board's plots."""

from dataclasses import dataclass
from typing import cast

from positions_pipeline.checks.official import HOLDINGS_ALONE_BP, WITH_TRANSACTIONS_BP, limit_of
from positions_pipeline.checks.registry import checks_on
from positions_pipeline.errors import DamagedFileError
from positions_pipeline.model.findings import RECONCILES
from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings import Settings
from positions_pipeline.store import late_figures
from positions_pipeline.store.versions import Version


@dataclass(frozen=True)
class Gap:
    id: str
    kind: str
    gap_bp: float
    is_break: bool


def limits_bp(settings: Settings) -> dict[str, float]:
    """Returns the allowed gap to the official return, in basis points, for portfolios and
    benchmarks.

    The keys are "portfolio" and "benchmark". Empty if no official returns are configured.
    """
    usual = WITH_TRANSACTIONS_BP if settings.transactions else HOLDINGS_ALONE_BP
    return {
        kind: cast(float, check.limits[f"{kind}_bp"] or usual)
        for check in checks_on(Stage.ATTRIBUTION_INPUT, settings)
        if check.name == RECONCILES
        for kind in ("portfolio", "benchmark")
    }


def gaps_of(pipeline: Pipeline, version: Version) -> list[Gap]:
    """Returns the gaps between a published day's computed returns and its official returns.

    Official returns that arrived after the day was published are included.
    """
    manifest = version.manifest
    (check,) = [c for c in checks_on(manifest.stage, pipeline.settings) if c.name == RECONCILES]
    try:
        if (table := late_figures.reconciliation(pipeline.store, manifest)) is None:
            return []
        limit = limit_of(pipeline.store.side_tables(manifest), check.limits)
    except (DamagedFileError, FileNotFoundError):
        return []  # the board is needed most when the store is damaged
    rows = table.drop_nulls("gap_bp").select("id", "kind", "gap_bp", limit=limit).rows()
    return [Gap(name, kind, gap, abs(gap) > most) for name, kind, gap, most in rows]
