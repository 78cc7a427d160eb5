"""The five datasets, what each reads, and how much it matters when one is late.

They are declared here, away from Dagster, so that the watchdog can read them while it is down.
"""

from dataclasses import dataclass
from enum import IntEnum, StrEnum

DAG = "positions_pipeline"


class Stage(StrEnum):
    FETCH_POSITIONS = "fetch_positions"
    FETCH_CONSTITUENTS = "fetch_constituents"
    FILTERED = "filtered"
    JOINED = "joined"
    ATTRIBUTION_INPUT = "attribution_input"


class Tier(IntEnum):
    TOP = 1  # someone outside waits for it, so its deadline is worth a page
    INTERMEDIATE = 2


@dataclass(frozen=True)
class Dataset:
    tier: Tier
    upstream: tuple[Stage, ...] = ()
    feed: str | None = None
    reference: str | None = None
    """The optional file that it also reads."""


DATASETS = {
    Stage.FETCH_POSITIONS: Dataset(Tier.INTERMEDIATE, feed="positions"),
    Stage.FETCH_CONSTITUENTS: Dataset(Tier.INTERMEDIATE, feed="constituents"),
    Stage.FILTERED: Dataset(Tier.INTERMEDIATE, (Stage.FETCH_POSITIONS,)),
    Stage.JOINED: Dataset(
        Tier.INTERMEDIATE, (Stage.FILTERED, Stage.FETCH_CONSTITUENTS), reference="securities"
    ),
    Stage.ATTRIBUTION_INPUT: Dataset(Tier.TOP, (Stage.JOINED,), reference="corporate_actions"),
}
FETCHES = tuple(stage for stage, dataset in DATASETS.items() if dataset.feed)


def with_downstream(*stages: Stage) -> list[Stage]:
    """These stages and all that are built from them, in running order."""
    reached = set(stages)
    for stage, dataset in DATASETS.items():
        if reached & set(dataset.upstream):
            reached.add(stage)
    return [stage for stage in Stage if stage in reached]


def feeds_of(stage: Stage) -> list[str]:
    return [str(DATASETS[fetch].feed) for fetch in FETCHES if stage in with_downstream(fetch)]
