"""A published day's gaps to the official returns, as they stand with any figures that came late."""

from dataclasses import dataclass
from typing import cast

from positions_pipeline.checks.official import (
    HOLDINGS_ALONE_BP,
    WITH_TRANSACTIONS_BP,
    lacking_a_figure,
    limit_of,
)
from positions_pipeline.checks.registry import checks_on
from positions_pipeline.errors import DamagedFileError
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.board.days import RECONCILES
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings import Settings
from positions_pipeline.store import late_figures
from positions_pipeline.store.versions import Version


@dataclass(frozen=True)
class Gap:
    id: str
    kind: str
    gap_bp: float | None
    is_break: bool
    is_awaited: bool = False


def limits_bp(settings: Settings) -> dict[str, float]:
    """By kind of holder. Empty if there are no official returns."""
    usual = WITH_TRANSACTIONS_BP if settings.transactions else HOLDINGS_ALONE_BP
    return {
        kind: cast(float, check.limits[f"{kind}_bp"] or usual)
        for check in checks_on(Stage.ATTRIBUTION_INPUT, settings)
        if check.name == RECONCILES
        for kind in ("portfolio", "benchmark")
    }


def reconciliation_of(pipeline: Pipeline, version: Version) -> list[Gap]:
    manifest, side_tables = version.manifest, pipeline.store.side_tables(version.manifest)
    checks = [
        each for each in checks_on(manifest.stage, pipeline.settings) if each.name == RECONCILES
    ]
    try:
        table = late_figures.reconciliation(pipeline.store, manifest) if checks else None
        if table is None:
            return []
        limit = limit_of(side_tables, checks[0].limits)
    except (
        DamagedFileError,
        FileNotFoundError,
    ):  # the board is needed most when the store is unwell
        return []
    figures = table.drop_nulls("official").select("id", is_monthly=False)
    lacking = set(lacking_a_figure(table, figures, side_tables).select("id", "kind").rows())
    return [
        Gap(holder, kind, gap, abs(gap or 0) > most, (holder, kind) in lacking)
        for holder, kind, gap, most in table.select("id", "kind", "gap_bp", limit=limit).rows()
    ]
