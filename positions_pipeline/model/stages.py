"""The five stages and what each reads. The watchdog needs them too, so Dagster is not involved."""

from enum import StrEnum

from positions_pipeline.settings.kinds import Kind

DAG = "positions_pipeline"


class Stage(StrEnum):
    FETCH_POSITIONS = "fetch_positions"
    FETCH_CONSTITUENTS = "fetch_constituents"
    FILTERED = "filtered"
    JOINED = "joined"
    ATTRIBUTION_INPUT = "attribution_input"


UPSTREAM: dict[Stage, tuple[Stage, ...]] = {
    Stage.FETCH_POSITIONS: (),
    Stage.FETCH_CONSTITUENTS: (),
    Stage.FILTERED: (Stage.FETCH_POSITIONS,),
    Stage.JOINED: (Stage.FILTERED, Stage.FETCH_CONSTITUENTS),
    Stage.ATTRIBUTION_INPUT: (Stage.JOINED,),
}
FETCHES = {Stage.FETCH_POSITIONS: Kind.POSITIONS, Stage.FETCH_CONSTITUENTS: Kind.CONSTITUENTS}
REFERENCES: dict[Stage, tuple[Kind, ...]] = {
    Stage.FETCH_POSITIONS: (Kind.FX,),
    Stage.FETCH_CONSTITUENTS: (Kind.FX,),
    Stage.FILTERED: (),
    Stage.JOINED: (Kind.SECURITIES,),
    Stage.ATTRIBUTION_INPUT: (Kind.CORPORATE_ACTIONS, Kind.FX, Kind.PRICES, Kind.OFFICIAL),
}


def with_downstream(*stages: Stage) -> list[Stage]:
    """These stages and all that are built from them, in running order."""
    reached = set(stages)
    for stage, upstream in UPSTREAM.items():
        if reached & set(upstream):
            reached.add(stage)
    return [stage for stage in Stage if stage in reached]


def kinds_behind(stage: Stage) -> list[Kind]:
    return [kind for fetch, kind in FETCHES.items() if stage in with_downstream(fetch)]


def holder_column(stage: Stage) -> str:
    return "benchmark_id" if stage == Stage.FETCH_CONSTITUENTS else "portfolio_id"
