"""The names of one configuration's assets, jobs, sensors and resources in Dagster."""

from collections.abc import Sequence
from dataclasses import dataclass

import dagster as dg

from positions_pipeline.model.stages import Stage
from positions_pipeline.settings.feeds import Feed

AUDIT_KEY = "positions_audit"
"""The one resource that takes no prefix: the assets' signatures name it."""


@dataclass(frozen=True)
class Names:
    key_prefix: Sequence[str] = ()
    is_library: bool = False
    """True inside another Dagster project, where every job, sensor and resource gets a prefix."""

    def of(self, name: str) -> str:
        stem = "_".join(self.key_prefix) or "positions_pipeline"
        return f"{stem}_{name}" if self.is_library else name

    def key(self, stage: Stage) -> dg.AssetKey:
        return dg.AssetKey([*self.key_prefix, stage.value])

    def reference(self, feed: Feed) -> dg.AssetKey:
        return dg.AssetKey([*self.key_prefix, "reference", feed.name])

    @property
    def group(self) -> str:
        return "_".join([*self.key_prefix, "positions"])

    def pool(self, kind: str) -> str:
        return "_".join([*self.key_prefix, kind, "source"])

    @property
    def job(self) -> str:
        return self.of("positions")

    def run_config(self, feeds: Sequence[str] | None) -> dict[str, object]:
        """Returns the config of a run that fetches only `feeds`, or all of them if that is None."""
        options = {"stored": feeds is not None, "feeds": list(feeds or ())}
        return {"resources": {AUDIT_KEY: {"config": options}}}
