"""The five assets as Parquet files, with their side tables, earlier versions and quarantine.

A version's files are written first, under a name of their own. One atomic replace then publishes
the table, whose lineage names that version: a reader who follows it cannot get a mixture.
"""

import datetime as dt
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from positions_pipeline.core.tables import Tables, from_arrow
from positions_pipeline.errors import NotPublishedError, StoreError
from positions_pipeline.model.stages import Stage
from positions_pipeline.store.encoding import Encoding
from positions_pipeline.store.folder import Folder, require_known_format
from positions_pipeline.store.lineage import LINEAGE_KEY, Lineage

VERSIONS, QUARANTINE = "versions", "quarantine"


class DamagedFileError(StoreError):
    pass


@dataclass(frozen=True)
class Stored:
    lineage: Lineage
    tables: Tables


class ParquetStore:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def lineage(self, stage: Stage, day: dt.date) -> Lineage | None:
        path = self.folder.published(stage, day)
        try:
            with self._naming_damage(path, day):
                return self._lineage_in(self.folder.peek(path, pq.read_metadata), path)
        except FileNotFoundError:
            return None

    def intact_lineage(self, stage: Stage, day: dt.date) -> Lineage | None:
        """For a publisher, to whom a damaged file is as good as none."""
        try:
            return self.lineage(stage, day)
        except DamagedFileError:
            return None

    def read(self, stage: Stage, day: dt.date) -> Stored:
        lineage, table = self.read_arrow(stage, day, keep_encoded=True)
        return Stored(lineage, Tables(from_arrow(table), _Sides(self, lineage)))

    def read_arrow(
        self, stage: Stage, day: dt.date, *, keep_encoded: bool = False
    ) -> tuple[Lineage, pa.Table]:
        try:
            return self._read(self.folder.published(stage, day), day, keep_encoded)
        except FileNotFoundError:
            raise NotPublishedError(
                f"{stage} is not published for {day}. Run: positions run {day}"
            ) from None

    def read_side(
        self, lineage: Lineage, name: str, *, area: str = VERSIONS, keep_encoded: bool = False
    ) -> pa.Table:
        path = f"{lineage.folder(area)}/{name}.parquet"
        try:
            return self._read(path, lineage.day, keep_encoded)[1]
        except FileNotFoundError:
            raise self._damaged(path, lineage.day, "it is gone") from None

    def read_quarantined(self, stage: Stage, day: dt.date) -> tuple[Lineage, pa.Table]:
        """The candidate that was refused last."""
        paths = [
            p
            for p in self.folder.find(f"{QUARANTINE}/{stage}/date={day}")
            if p.endswith("/data.parquet")
        ]
        if not paths:
            raise NotPublishedError(
                f"{stage} has nothing in quarantine for {day}. A delivery that could not be read "
                f"is kept as it came, under {self.folder.locate('deliveries')}."
            )
        return self._read(max(paths), day, False)

    def quarantine(self, encoding: Encoding, lineage: Lineage) -> None:
        self._write_all(lineage.folder(QUARANTINE), encoding.finish(lineage, "data"))

    def prepare(self, encoding: Encoding, lineage: Lineage) -> int:
        """Write a version without publishing it, and return its table's size in bytes."""
        files = encoding.finish(lineage, "candidate")
        self._write_all(lineage.folder(VERSIONS), files)
        return len(files["candidate"])

    def publish(self, lineage: Lineage, replacing: Lineage | None) -> None:
        published = self.folder.published(lineage.stage, lineage.day)
        if replacing:
            self.folder.copy(published, f"{replacing.folder(VERSIONS)}/data.parquet")
        self.folder.replace(f"{lineage.folder(VERSIONS)}/candidate.parquet", published)

    def discard(self, lineage: Lineage) -> None:
        self.folder.remove(lineage.folder(VERSIONS))

    def _write_all(self, folder: str, files: Mapping[str, pa.Buffer]) -> None:
        for name, content in files.items():
            self.folder.write(f"{folder}/{name}.parquet", memoryview(content))

    def _read(self, path: str, day: dt.date, keep_encoded: bool) -> tuple[Lineage, pa.Table]:
        # Read in one piece, so that a publish in the middle cannot tear it.
        content = pa.BufferReader(self.folder.read(path))
        with self._naming_damage(path, day):
            metadata = pq.read_metadata(content)
            lineage = self._lineage_in(metadata, path)
            texts = [f.name for f in metadata.schema.to_arrow_schema() if f.type == pa.string()]
            encoded = texts if keep_encoded else None
            return lineage, pq.ParquetFile(
                content, read_dictionary=encoded, page_checksum_verification=True
            ).read()

    def _lineage_in(self, metadata: pq.FileMetaData, path: str) -> Lineage:
        written = json.loads((metadata.metadata or {})[LINEAGE_KEY.encode()])
        require_known_format(written["format_version"], self.folder.locate(path))
        return Lineage.model_validate(written)

    @contextmanager
    def _naming_damage(self, path: str, day: dt.date) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            # Arrow reports bad bytes as a bare OSError; the system's own errors carry a number.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            raise self._damaged(path, day, str(error).strip().splitlines()[0]) from None

    def _damaged(self, path: str, day: dt.date, how: str) -> DamagedFileError:
        return DamagedFileError(
            f"{self.folder.locate(path)} is damaged ({how}). "
            f"Rebuild it from the stored delivery: positions run {day} --stored"
        )


class _Sides(Mapping[str, pd.DataFrame]):
    """A published version's side tables, each read when first asked for."""

    def __init__(self, store: ParquetStore, lineage: Lineage) -> None:
        self._store, self._lineage = store, lineage
        self._read: dict[str, pd.DataFrame] = {}

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._lineage.sides:
            raise KeyError(name)
        if name not in self._read:
            self._read[name] = from_arrow(
                self._store.read_side(self._lineage, name, keep_encoded=True)
            )
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lineage.sides)

    def __len__(self) -> int:
        return len(self._lineage.sides)
