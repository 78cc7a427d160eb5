"""The Parquet IO manager: publishes audited tables, and loads them for the next asset."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass

import dagster as dg
import polars as pl

from positions_pipeline.defs.events import materialization
from positions_pipeline.model.schemas import SCHEMAS
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables, as_plain
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages.outcomes import Audited
from positions_pipeline.stages.publishing import publish
from positions_pipeline.store.parquet import Stored


@dg.usable_as_dagster_type
@dataclass(frozen=True)
class StoredDays:
    """An upstream asset, loaded a day at a time so that a long range fits in memory."""

    pipeline: Pipeline
    stage: Stage

    def load(self, day: dt.date) -> Stored:
        return self.pipeline.store.load(self.pipeline.published(self.stage, day))


class ParquetIOManager(dg.ConfigurableIOManager):
    """Stores each day of each asset as one Parquet file, under `published/`."""

    pipeline: dg.ResourceDependency[Pipeline]

    def handle_output(self, context: dg.OutputContext, obj: Iterable[Audited]) -> None:
        """A day is judged against the one before, so it is built only once that is published."""
        for audited in obj:
            audited.ended = ended = publish(self.pipeline, audited)
            if ended.manifest:
                context.log.info(
                    f"{ended.manifest.stage} {audited.day}: {ended.manifest.row_count} rows"
                )
                context.log_event(
                    materialization(
                        context.asset_key, audited, ended.manifest, self.pipeline.folder
                    )
                )
            audited.tables = Tables(pl.DataFrame())  # so that the next day has the memory

    def load_input(self, context: dg.InputContext) -> object:
        """Our own assets ask for `StoredDays`. Any other gets its partitions as a pandas frame."""
        days = StoredDays(self.pipeline, Stage(context.asset_key.path[-1]))
        if context.dagster_type.typing_type is StoredDays:
            return days
        dates = map(dt.date.fromisoformat, context.asset_partition_keys)
        # The first close, and a day that was given up, have no rows and never will.
        expected = [date for date in dates if days.stage in self.pipeline.day(date).expected_stages]
        tables = [days.load(date).tables.rows for date in expected]
        return as_plain(pl.concat([pl.DataFrame(None, SCHEMAS[days.stage]), *tables])).to_pandas()
