"""Stores each stage's table as Parquet, with its side tables, earlier versions and quarantine.

The run history says which manifest is current. The manifest names the files and their checksums, so
a reader gets one whole version or an error, even while another run publishes.
"""

import base64
import datetime as dt
import io
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import polars as pl
import pyarrow as pa
from blake3 import blake3

from positions_pipeline.errors import DamagedFileError, NotPublishedError
from positions_pipeline.model.schemas import SCHEMAS, TEXT
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import Tables, conform, filled
from positions_pipeline.store import earlier_formats
from positions_pipeline.store.folder import Folder, require_known_format
from positions_pipeline.store.manifests import QUARANTINE, Delivered, Lineage, Manifest

LINEAGE_KEY = "positions_pipeline"
_PLAIN_TYPES: dict[object, Any] = {pl.Date: pa.date32(), pl.Boolean: pa.bool_()}
_PLAIN_TYPES |= {pl.Float64: pa.float64(), pl.Int32: pa.int32()}
# An all-null text column is written twice as fast as an Enum with no categories.
_NO_TEXT = pl.lit(None, pl.Enum([]))


class SideTables(Mapping[str, pl.DataFrame]):
    """A version's side tables, each read when it is first asked for."""

    def __init__(self, store: "ParquetStore", manifest: Manifest) -> None:
        self._names = [*manifest.side_tables, *earlier_formats.lacking_side_tables(manifest)]
        self._read = cache(partial(store.read_side, manifest))

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._names:
            raise KeyError(name)
        return self._read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class ParquetStore:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def side_tables(self, manifest: Manifest) -> Mapping[str, pl.DataFrame]:
        return SideTables(self, manifest)

    def load(self, manifest: Manifest) -> Tables:
        return Tables(self.read(manifest), self.side_tables(manifest))

    def read(self, manifest: Manifest) -> pl.DataFrame:
        """Reads a version's table, whether published or archived, in the current format."""
        published = self.folder.published(manifest.stage, manifest.day)
        schema = SCHEMAS[manifest.stage]
        for path in (published, manifest.archived):
            with suppress(FileNotFoundError):
                content = self.folder.read(path)
                if not _is_version(content, manifest):
                    continue
                if manifest.checksum:
                    rows = conform(_decoded(content, manifest.empty_columns), schema)
                else:
                    rows = conform(self._unproven(content, path, manifest.day), schema)
                return conform(earlier_formats.upgraded_rows(rows, manifest, self), schema)
        raise self._damaged(published, manifest.day, "it is gone, or is not what was written")

    def read_side(self, manifest: Manifest, name: str) -> pl.DataFrame:
        if name in earlier_formats.lacking_side_tables(manifest):
            return earlier_formats.derived_side_table(name, manifest, self)
        path, checksum = f"{manifest.folder}/{name}.parquet", manifest.side_tables.get(name)
        try:
            content = self.folder.read(path)
        except FileNotFoundError:
            raise self._damaged(path, manifest.day, "it is gone") from None
        if checksum and blake3(content).hexdigest() != checksum:
            raise self._damaged(path, manifest.day, "it is not what was written")
        rows = _decoded(content) if checksum else self._unproven(content, path, manifest.day)
        return earlier_formats.upgraded_side_table(name, rows)

    def read_file(self, path: str, day: dt.date) -> pl.DataFrame:
        return self._unproven(self.folder.read(path), path, day)

    def quarantined(self, stage: Stage, day: dt.date) -> dict[str, str]:
        """Returns the paths of the last refused table, as "data", and of its side tables."""
        found = self.folder.find(f"{QUARANTINE}/{stage}/date={day}")
        last = max((path for path in found if path.endswith("/data.parquet")), default=None)
        if last is None:
            raise NotPublishedError(
                f"{stage} has nothing in quarantine for {day}. A delivery that could not be read "
                f"is kept as it came, under {self.folder.locate('deliveries')}."
            )
        own = (path for path in found if path.startswith(last.removesuffix("data.parquet")))
        return {path.rpartition("/")[2].removesuffix(".parquet"): path for path in own}

    def lineage(self, path: str) -> Lineage | None:
        """Returns the version details embedded in a Parquet file, or None if missing or damaged."""
        import pyarrow.parquet as pq

        with suppress(FileNotFoundError, DamagedFileError), self._naming_damage(path, dt.date.min):
            metadata = self.folder.peek(path, pq.read_metadata).metadata or {}
            written = json.loads(metadata[LINEAGE_KEY.encode()])
            require_known_format(written["format_version"], self.folder.locate(path))
            return Lineage.model_validate(written)
        return None

    def is_in_place(self, manifest: Manifest) -> bool:
        lineage = self.lineage(self.folder.published(manifest.stage, manifest.day))
        return bool(lineage and lineage.version == manifest.version)

    def locate(self, manifest: Manifest) -> str | None:
        """The path of the version's table, or None if it has been pruned or lost."""
        if self.folder.size(manifest.archived) is not None:
            return manifest.archived
        published = self.folder.published(manifest.stage, manifest.day)
        return published if self.is_in_place(manifest) else None

    def first_manifest(self, manifest: Manifest) -> Manifest:
        """Returns the manifest with which this version was first published, if it is still kept."""
        first = manifest.model_copy(update={"build": manifest.version})
        with suppress(FileNotFoundError):
            return Manifest.model_validate_json(self.folder.read(f"{first.folder}/manifest.json"))
        return manifest

    def deliveries_behind(self, manifest: Manifest) -> list[Delivered]:
        # In format 1, the full list is in the Parquet file's metadata and not in the manifest.
        path = not manifest.compared_with and self.locate(manifest)
        if not (path and (lineage := self.lineage(path))):
            return manifest.deliveries
        names = ((*key.split(), digest) for key, digest in lineage.deliveries.items())
        return [Delivered(feed=feed, day=day, digest=digest) for feed, day, digest in names]

    def write(
        self, folder: str, name: str, rows: pl.DataFrame, manifest: Manifest
    ) -> tuple[str, int]:
        """Writes the rows to `<folder>/<name>.parquet`. Returns the file's checksum and size."""
        # Declaring the categories as text gives every reader plain strings, at no cost to us.
        declared = base64.b64encode(plain_schema(rows.schema).serialize()).decode()
        present, file = filled(rows), io.BytesIO()
        empty = [name for name, kind in rows.schema.items() if kind == TEXT and name not in present]
        metadata = {"ARROW:schema": declared, LINEAGE_KEY: manifest.lineage.model_dump_json()}
        rows.with_columns(**dict.fromkeys(empty, _NO_TEXT)).write_parquet(
            file, compression="snappy", statistics=False, row_group_size=500_000, metadata=metadata
        )
        self.folder.write(f"{folder}/{name}.parquet", content := file.getbuffer())
        return blake3(content).hexdigest(), len(content)

    def quarantine(self, tables: Tables, manifest: Manifest) -> None:
        folder = f"{QUARANTINE}/{manifest.stage}/date={manifest.day}/{manifest.build}"
        refused = conform(tables.rows, SCHEMAS[manifest.stage])
        for name, rows in {**tables.side_tables, "data": refused}.items():
            self.write(folder, name, rows, manifest)

    def publish(self, manifest: Manifest, replacing: Manifest | None) -> None:
        """Archives the version being replaced, then atomically puts the new file in its place."""
        if replacing:
            self.archive(replacing)
        published = self.folder.published(manifest.stage, manifest.day)
        self.folder.replace(f"{manifest.folder}/candidate.parquet", published)

    def archive(self, manifest: Manifest) -> None:
        if (path := self.locate(manifest)) and path != manifest.archived:
            self.folder.copy(path, manifest.archived)

    def _unproven(self, content: bytes, path: str, day: dt.date) -> pl.DataFrame:
        """Decodes a file whose checksum is not known. Format 1 has a checksum on each page."""
        import pyarrow.parquet as pq

        with self._naming_damage(path, day):
            table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
            return pl.DataFrame(table).cast({pl.String: TEXT})

    @contextmanager
    def _naming_damage(self, path: str, day: dt.date) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            # Arrow reports bad bytes as a bare OSError. The system's own errors carry a number.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            raise self._damaged(path, day, str(error).strip().splitlines()[0]) from None

    def _damaged(self, path: str, day: dt.date, how: str) -> DamagedFileError:
        advice = f"Rebuild it from the stored delivery: positions run {day} --stored"
        return DamagedFileError(f"{self.folder.locate(path)} is damaged ({how}). {advice}")


def plain_schema(schema: pl.Schema) -> pa.Schema:
    kinds = {name: _PLAIN_TYPES.get(kind.base_type(), pa.string()) for name, kind in schema.items()}
    return pa.schema(kinds)


def _decoded(content: bytes, leaving_out: Collection[str] = ()) -> pl.DataFrame:
    return pl.scan_parquet(content).drop(leaving_out).cast({pl.String: TEXT}).collect()


def _is_version(content: bytes, manifest: Manifest) -> bool:
    if manifest.checksum:
        return blake3(content).hexdigest() == manifest.checksum
    return len(content) == manifest.size and f'"version":"{manifest.version}"'.encode() in content
