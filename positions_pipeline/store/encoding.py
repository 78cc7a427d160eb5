"""Turns a stage's tables into Parquet, in memory and on other threads, while they are audited."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from positions_pipeline.core.contracts import SCHEMAS
from positions_pipeline.core.tables import Tables, to_arrow
from positions_pipeline.model.stages import Stage
from positions_pipeline.store.lineage import LINEAGE_KEY, Lineage

# Statistics let a reader skip row groups. They are slow, so only these columns have them.
_FILTERED_ON = ("portfolio_id", "as_of", "thru_date")


class Encoding:
    """Starts at once. The lineage goes in each file's footer, so it is not needed until the end."""

    def __init__(self, stage: Stage, tables: Tables) -> None:
        pool = ThreadPoolExecutor(2)
        self._rows = pool.submit(_OpenFile, tables.rows, SCHEMAS[stage])
        self._sides = {name: pool.submit(_OpenFile, rows) for name, rows in tables.sides.items()}
        pool.shutdown(wait=False)

    def finish(self, lineage: Lineage, name: str) -> dict[str, pa.Buffer]:
        """The files' contents: the stage's own table under `name`, and each side table."""
        files = {**self._sides, name: self._rows}
        return {name: file.result().close(lineage) for name, file in files.items()}


class _OpenFile:
    def __init__(self, rows: pd.DataFrame, schema: pa.Schema | None = None) -> None:
        table, self._content = to_arrow(rows, schema), pa.BufferOutputStream()
        repeating = [
            column.name
            for column in table.schema
            if pa.types.is_dictionary(column.type) or pa.types.is_date(column.type)
        ]
        self._writer = pq.ParquetWriter(
            self._content,
            table.schema,
            store_schema=False,  # so that every reader gets plain strings, not categories
            use_dictionary=repeating,
            write_statistics=[name for name in repeating if name in _FILTERED_ON],
            write_page_checksum=True,
        )
        self._writer.write_table(table)

    def close(self, lineage: Lineage) -> pa.Buffer:
        self._writer.add_key_value_metadata({LINEAGE_KEY: lineage.model_dump_json()})
        self._writer.close()
        return self._content.getvalue()
