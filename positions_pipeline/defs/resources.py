"""The Dagster resources that each run gets: the opened pipeline, and the run's options."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from pydantic import Field

from positions_pipeline.config import built_in_settings, load_settings
from positions_pipeline.pipeline import Pipeline


class PipelineResource(dg.ConfigurableResource[Pipeline]):
    """Gives a run access to the trading calendar, the Parquet store and the run history."""

    # Dagster stores and shows a resource's fields, so this holds a path, not the settings.
    file: str = Field(description="The configuration file. Empty for the built-in demo.")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Pipeline]:
        with Pipeline(load_settings(self.file) if self.file else built_in_settings()) as pipeline:
            pipeline.reconcile()
            yield pipeline


class RunOptions(dg.ConfigurableResource["RunOptions"]):
    """Chooses which feeds a run fetches, and which it reads from stored deliveries."""

    stored: bool = Field(
        default=False, description="Read the stored deliveries, and ask no vendor."
    )
    feeds: list[str] = Field(
        default=[], description="Ask only these feeds, and take the others from the store."
    )
