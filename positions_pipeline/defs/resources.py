"""What a run is given: the opened pipeline, and the options of this run."""

from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from positions_pipeline.defs.io_manager import parquet_io_manager
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings import Settings


class Options(dg.ConfigurableResource):  # type: ignore[type-arg]
    stored: bool = Field(
        default=False, description="Read the stored deliveries, and leave the vendors alone."
    )


def build_resources(settings: Settings) -> dict[str, object]:
    # The settings are closed over and not run config, which Dagster stores and shows, secrets too.
    @dg.resource(description="The calendar, the Parquet store and the run history.")
    def pipeline() -> Iterator[Pipeline]:
        with Pipeline(settings) as opened:
            yield opened

    return {"pipeline": pipeline, "store": parquet_io_manager, "options": Options()}
