"""Where a stored table came from. It travels inside the Parquet file, so the two cannot part."""

import datetime as dt

from pydantic import BaseModel, ConfigDict

from positions_pipeline.model.stages import Stage
from positions_pipeline.store.folder import FORMAT_VERSION

LINEAGE_KEY = "positions_pipeline"


class Input(BaseModel):
    model_config = ConfigDict(frozen=True)

    stage: Stage
    day: dt.date
    content_hash: str


class Lineage(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    stage: Stage
    day: dt.date
    version: str
    run_id: str
    content_hash: str
    inputs: list[Input]
    origins: dict[str, str]
    """By "<feed> <day>", the hash of the delivered rows behind this table."""
    deliveries: dict[str, str]
    """By "<feed> <day>", the BLAKE3 hash of the bytes behind it, reference files included."""
    sides: list[str]

    def folder(self, area: str) -> str:
        return f"{area}/{self.stage}/date={self.day}/{self.version}"
