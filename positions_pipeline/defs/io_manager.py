"""The Parquet IO manager: the only publisher of tables, and their loader for the next asset."""

import datetime as dt

import dagster as dg
import polars as pl
from pydantic import Field, PrivateAttr

from positions_pipeline.defs.audit import failure, open_pipeline
from positions_pipeline.errors import NotPublishedError, Outcome
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.reports.holdings import frame_for_an_asset
from positions_pipeline.stages.corrections import with_effect
from positions_pipeline.stages.inputs import Published
from positions_pipeline.stages.publishing import Audited, publish


class ParquetIOManager(dg.ConfigurableIOManager):
    """Stores each day of each asset as one Parquet file, under `published/`."""

    file: str = Field(description="The configuration file. Empty for the built-in demo.")
    _pipeline: Pipeline = PrivateAttr()

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        self._pipeline = open_pipeline(self.file)

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        self._pipeline.database.close()

    def handle_output(self, context: dg.OutputContext, obj: Audited | None) -> None:
        """Publishes the table. A partial day is published, and its partition still fails."""
        if obj is None:
            return
        ended = publish(self._pipeline, obj)
        obj.tables = Tables(pl.DataFrame())  # Dagster holds on to an output until the run ends
        if ended.outcome == Outcome.BLOCKED:  # by a lock
            ended = with_effect(ended, self._pipeline, obj.attempt)
        if ended.manifest and not obj.is_a_partial_day:
            context.add_output_metadata({"version": ended.manifest.version})
        elif ended.outcome == Outcome.SUPERSEDED and not obj.is_a_partial_day:
            context.log.info(str(ended.message))
        else:
            raise failure(self._pipeline, obj.attempt.day, ended.message, ended.traceback)

    def load_input(self, context: dg.InputContext) -> object:
        """Loads an upstream asset: as `Published` for our assets, as a pandas frame for others."""
        stage = Stage(context.asset_key.path[-1])
        dates = sorted(map(dt.date.fromisoformat, context.asset_partition_keys))
        if context.dagster_type.typing_type is Published:
            return Published(self._pipeline, stage, dates[0])
        try:
            return frame_for_an_asset(self._pipeline, stage, dates)
        except NotPublishedError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
