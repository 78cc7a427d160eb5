"""Declares the pipeline's stages without importing Dagster, so that the watchdog can use them."""

from dataclasses import dataclass
from enum import StrEnum

from positions_pipeline.settings import Settings
from positions_pipeline.settings.kinds import KINDS, Kind

DAG = "positions_pipeline"
_FOR_REPORTS = ("overrides", "classifications", "history", "late_trades")


class Stage(StrEnum):
    """The stages of the pipeline, in the order in which they run."""

    FETCH_POSITIONS = "fetch_positions"
    FETCH_CONSTITUENTS = "fetch_constituents"
    FETCH_TRANSACTIONS = "fetch_transactions"
    FILTERED = "filtered"
    JOINED = "joined"
    ATTRIBUTION_INPUT = "attribution_input"

    @property
    def declared(self) -> "Declaration":
        return _STAGES[self]


@dataclass(frozen=True)
class Declaration:
    upstream: tuple[Stage, ...] = ()
    fetches: Kind | None = None
    references: tuple[Kind, ...] = ()
    """The kinds of reference data, such as FX rates, that the stage reads."""
    covers_a_period: bool = False
    """True if its rows cover the time since the previous close, so that the first has none."""
    content: tuple[str, ...] = ()
    """The side tables in which a change, like a change in the main table, makes a new version."""


_STAGES = {
    Stage.FETCH_POSITIONS: Declaration((), Kind.POSITIONS, (Kind.FX, Kind.OVERRIDES)),
    Stage.FETCH_CONSTITUENTS: Declaration((), Kind.CONSTITUENTS, (Kind.FX,)),
    Stage.FETCH_TRANSACTIONS: Declaration((), Kind.TRANSACTIONS, covers_a_period=True),
    Stage.FILTERED: Declaration((Stage.FETCH_POSITIONS,)),
    Stage.JOINED: Declaration(
        (Stage.FILTERED, Stage.FETCH_CONSTITUENTS),
        references=(Kind.SECURITIES,),
        content=("securities", "benchmarks", "totals"),
    ),
    Stage.ATTRIBUTION_INPUT: Declaration(
        (Stage.JOINED, Stage.FETCH_TRANSACTIONS),
        references=(Kind.CORPORATE_ACTIONS, Kind.FX, Kind.PRICES, Kind.OFFICIAL, Kind.HISTORY),
        covers_a_period=True,
        content=("reconciliation", "net_assets", "composite_benchmarks", *_FOR_REPORTS),
    ),
}
FETCHES = {stage: declared.fetches for stage, declared in _STAGES.items() if declared.fetches}
FETCH_OF = {kind: stage for stage, kind in FETCHES.items()}
SNAPSHOTS = (Stage.FETCH_POSITIONS, Stage.FETCH_CONSTITUENTS)
"""The stages that fetch holdings at a point in time, which change little from day to day."""
NEVER_QUIET = [stage for stage in Stage if stage != Stage.FETCH_TRANSACTIONS]
"""The stages that should always have rows. A day with no transactions is normal."""


def stages_of(settings: Settings) -> list[Stage]:
    """Returns the stages to run. Transactions are fetched only if they have a feed."""
    return [stage for stage in Stage if stage != Stage.FETCH_TRANSACTIONS or settings.transactions]


def upstream_of(stage: Stage, settings: Settings) -> list[Stage]:
    return [each for each in stage.declared.upstream if each in stages_of(settings)]


def with_downstream(*stages: Stage) -> list[Stage]:
    """Returns these stages and every stage downstream of them, in running order."""
    reached = set(stages)
    for stage in Stage:
        if reached.intersection(stage.declared.upstream):
            reached.add(stage)
    return [stage for stage in Stage if stage in reached]


def with_upstream(stage: Stage) -> list[Stage]:
    """Returns this stage and every stage upstream of it, in running order."""
    return [each for each in Stage if stage in with_downstream(each)]


def kinds_behind(stage: Stage, settings: Settings) -> list[Kind]:
    fetches = FETCHES.keys() & stages_of(settings)
    return [FETCHES[each] for each in with_upstream(stage) if each in fetches]


def entity_column(stage: Stage) -> str:
    return f"{KINDS[FETCHES[stage]].owner if stage in FETCHES else 'portfolio'}_id"
