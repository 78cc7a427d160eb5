"""The stages, each declared once. The watchdog needs them too, so Dagster is not involved."""

from dataclasses import dataclass
from enum import StrEnum

from positions_pipeline.settings import Settings
from positions_pipeline.settings.kinds import KINDS, Kind

DAG = "positions_pipeline"


class Stage(StrEnum):
    """In running order."""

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
    """The kind of feed that the stage fetches."""
    references: tuple[Kind, ...] = ()
    """The kinds of reference feed that it reads."""
    covers_a_period: bool = False
    """Whether its rows cover the time since the close before. The first close has no such rows."""
    content: tuple[str, ...] = ()
    """The side tables that count as the stage's content: a change in one makes a new version."""


_STAGES = {
    Stage.FETCH_POSITIONS: Declaration(fetches=Kind.POSITIONS, references=(Kind.FX,)),
    Stage.FETCH_CONSTITUENTS: Declaration(fetches=Kind.CONSTITUENTS, references=(Kind.FX,)),
    Stage.FETCH_TRANSACTIONS: Declaration(fetches=Kind.TRANSACTIONS, covers_a_period=True),
    Stage.FILTERED: Declaration((Stage.FETCH_POSITIONS,)),
    Stage.JOINED: Declaration(
        (Stage.FILTERED, Stage.FETCH_CONSTITUENTS),
        references=(Kind.SECURITIES,),
        content=("securities", "benchmarks", "totals"),
    ),
    Stage.ATTRIBUTION_INPUT: Declaration(
        (Stage.JOINED, Stage.FETCH_TRANSACTIONS),
        references=(Kind.CORPORATE_ACTIONS, Kind.FX, Kind.PRICES, Kind.OFFICIAL),
        covers_a_period=True,
        content=("reconciliation", "net_assets", "composite_benchmarks"),
    ),
}
FETCHES = {stage: declared.fetches for stage, declared in _STAGES.items() if declared.fetches}
SNAPSHOTS = (Stage.FETCH_POSITIONS, Stage.FETCH_CONSTITUENTS)
"""The fetches of what is held at one moment, which looks much the same from day to day."""
NEVER_QUIET = [stage for stage in Stage if stage != Stage.FETCH_TRANSACTIONS]
"""The stages whose row count says something. A day with no transactions is normal."""


def stages_of(settings: Settings) -> list[Stage]:
    """A fetch is part of the pipeline only if a feed of its kind is configured."""
    return [stage for stage in Stage if stage not in FETCHES or settings.feeds_of(FETCHES[stage])]


def upstream_of(stage: Stage, settings: Settings) -> list[Stage]:
    return [each for each in stage.declared.upstream if each in stages_of(settings)]


def with_downstream(*stages: Stage) -> list[Stage]:
    """These stages and all that are built from them, in running order."""
    reached = set(stages)
    for stage in Stage:
        if reached.intersection(stage.declared.upstream):
            reached.add(stage)
    return [stage for stage in Stage if stage in reached]


def with_upstream(stage: Stage) -> list[Stage]:
    """This stage and all that it is built from, in running order."""
    return [each for each in Stage if stage in with_downstream(each)]


def kinds_behind(stage: Stage, settings: Settings) -> list[Kind]:
    fetches = FETCHES.keys() & stages_of(settings)
    return [FETCHES[each] for each in with_upstream(stage) if each in fetches]


def entity_column(stage: Stage) -> str:
    return f"{KINDS[FETCHES[stage]].owner if stage in FETCHES else 'portfolio'}_id"
