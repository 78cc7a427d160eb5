"""A published day's gaps to the official returns, as they stand with any figures that came late."""

from dataclasses import dataclass
from typing import cast

from positions_pipeline.checks.official import awaited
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
    return {
        kind: cast(float, check.limits[f"{kind}_bp"])
        for check in checks_on(Stage.ATTRIBUTION_INPUT, settings)
        if check.name == RECONCILES
        for kind in ("portfolio", "benchmark")
    }


def reconciliation_of(pipeline: Pipeline, version: Version) -> list[Gap]:
    manifest, limits = version.manifest, limits_bp(pipeline.settings)
    try:
        table = late_figures.reconciliation(pipeline.store, manifest) if limits else None
    except (
        DamagedFileError,
        FileNotFoundError,
    ):  # the board is needed most when the store is unwell
        return []
    if table is None:
        return []
    lacking = set(awaited(table, set(table.drop_nulls("official")["id"])))
    return [
        Gap(holder, kind, gap, abs(gap or 0) > limits[kind], (holder, kind) in lacking)
        for holder, kind, gap in table.select("id", "kind", "gap_bp").rows()
    ]
