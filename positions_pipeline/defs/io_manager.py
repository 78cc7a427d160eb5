"""The Parquet IO manager: publishes audited tables, and loads them for the next asset."""

import datetime as dt
from dataclasses import dataclass
from logging import Logger
from typing import Any

import dagster as dg
import pandas as pd
import pyarrow as pa

from positions_pipeline.core.contracts import SCHEMAS
from positions_pipeline.core.tables import Tables
from positions_pipeline.defs.events import failure
from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.runner.building import Audited
from positions_pipeline.runner.publishing import PublishingError, publish
from positions_pipeline.store.parquet import Stored

_PREVIEW_ROWS = 5
# A range hands on about a year of ordinary days; beyond this, tables are read back.
_ROWS_HELD = 500_000


@dg.usable_as_dagster_type
@dataclass(frozen=True)
class StoredDays:
    """An upstream asset, loaded a day at a time so that a long range fits in memory."""

    manager: "ParquetIOManager"
    stage: Stage

    def load(self, day: dt.date) -> Stored:
        return self.manager.load(self.stage, day)


class ParquetIOManager(dg.IOManager):
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._handed_on: dict[tuple[Stage, dt.date], Stored] = {}

    def handle_output(self, context: dg.OutputContext, obj: Audited) -> None:
        try:
            context.add_output_metadata(self.publish(obj, context.log))
        except PublishingError as error:
            raise failure(error.stopped) from None

    def load_input(self, context: dg.InputContext) -> StoredDays | pd.DataFrame:
        """Our own assets ask for `StoredDays`. Any other gets its partitions as one DataFrame."""
        stage = Stage(context.asset_key.path[-1])
        if context.dagster_type.typing_type is StoredDays:
            return StoredDays(self, stage)
        days = map(dt.date.fromisoformat, context.asset_partition_keys)
        return pa.concat_tables(
            self._pipeline.store.read_arrow(stage, day)[1] for day in days
        ).to_pandas()

    def publish(self, audited: Audited, log: Logger) -> dict[str, Any]:
        """Publish one day, and return what the UI shows of it."""
        lineage, (tables, encoding) = audited.lineage, audited.hand_over()
        folder = self._pipeline.folder
        path = dg.MetadataValue.path(folder.locate(folder.published(lineage.stage, lineage.day)))
        if not publish(self._pipeline, audited, len(tables.rows), encoding):
            return {
                "path": path,
                "superseded": "A newer run published first, and its table stands.",
            }
        log.info(f"{lineage.stage} {lineage.day}: {len(tables.rows)} rows")
        held = [s for (stage, _), s in self._handed_on.items() if stage == lineage.stage]
        if (
            lineage.stage != Stage.ATTRIBUTION_INPUT
            and sum(len(s.tables.rows) for s in held) < _ROWS_HELD
        ):
            self._handed_on[lineage.stage, lineage.day] = Stored(lineage, tables.for_next_stage())
        return {"path": path, "version": lineage.version, **_describe(lineage.stage, tables)}

    def load(self, stage: Stage, day: dt.date) -> Stored:
        """What this run has just published, unless another has replaced it; else the file."""
        store = self._pipeline.store
        stored = self._handed_on.get((stage, day))
        # `joined` is wanted again as the next day's opening; all that is older is done with.
        keep_from = self._pipeline.calendar.shift(day, -1 if stage == Stage.JOINED else 1)
        self._handed_on = {
            k: v for k, v in self._handed_on.items() if k[0] != stage or k[1] >= keep_from
        }
        if stored and store.lineage(stage, day) == stored.lineage:
            return stored
        return store.read(stage, day)


@dg.io_manager(required_resource_keys={"pipeline"})
def parquet_io_manager(context: dg.InitResourceContext) -> ParquetIOManager:
    return ParquetIOManager(context.resources.pipeline)


def table_schema(schema: pa.Schema) -> dg.TableSchema:
    return dg.TableSchema(
        [
            dg.TableColumn(
                f.name,
                str(f.type),
                f.metadata[b"description"].decode(),
                dg.TableColumnConstraints(nullable=f.nullable),
            )
            for f in schema
        ]
    )


def _describe(stage: Stage, tables: Tables) -> dict[str, Any]:
    columns = {name: column.values[:_PREVIEW_ROWS] for name, column in tables.rows.items()}
    cells = {name: [_shown(value) for value in values] for name, values in columns.items()}
    # A table of records, not Markdown, so that a feed's text stays text.
    records = [
        dg.TableRecord(dict(zip(cells, row, strict=True)))
        for row in zip(*cells.values(), strict=True)
    ]
    plain = dg.TableSchema([dg.TableColumn(f.name, str(f.type)) for f in SCHEMAS[stage]])
    return {
        "dagster/row_count": len(tables.rows),
        "dagster/column_schema": plain,
        "preview": dg.MetadataValue.table(records, plain),
        **{
            f"{name}_rows": len(rows)
            for name, rows in tables.sides.items()
            if name in ("rejected", "unmatched", "left_out")
        },
        **tables.notes,
    }


def _shown(value: Any) -> str | None:
    if pd.isna(value):
        return None
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix("T00:00:00")
