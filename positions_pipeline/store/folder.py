"""File operations on the store's root folder, local or remote, including atomic writes."""

import datetime as dt
import errno
import io
import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar

from fsspec.core import url_to_fs

from positions_pipeline.errors import StoreError
from positions_pipeline.local_files import replacing

FORMAT_VERSION = 4
_S3 = {
    # botocore's defaults wait for minutes on a server that has gone.
    "config_kwargs": {"connect_timeout": 10, "read_timeout": 60, "retries": {"max_attempts": 2}},
    # If it were read in parallel pieces, a large file could mix two versions.
    "max_concurrency": 1,
}

Seen = TypeVar("Seen")


class Folder:
    """The store's root. Paths in it are built only from the pipeline's own names and dates."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.is_local = "://" not in url
        options = _S3 if url.startswith("s3://") else {}
        try:
            # Directory listings are not cached, because another machine may write to the store.
            self.files, self.root = url_to_fs(url, use_listings_cache=False, **options)
        except (ImportError, ValueError) as error:
            raise StoreError(f"The store {url} cannot be opened: {error}") from None

    def locate(self, path: str) -> str:
        return f"{self.url}/{path}"

    def published(self, stage: str, day: dt.date) -> str:
        return f"published/{stage}/date={day}/data.parquet"

    def require_known_format(self) -> None:
        if self._format is not None:
            require_known_format(self._format, f"The store {self.url}")

    def read(self, path: str) -> bytes:
        return bytes(self.files.cat_file(self._full(path)))

    def peek(self, path: str, look: Callable[[IO[bytes]], Seen]) -> Seen:
        """Returns `look(file)`, downloading only what it reads, unless the file changes."""
        try:
            with self.files.open(self._full(path), "rb", cache_type="none") as file:
                return look(file)
        except OSError as error:
            if error.errno != errno.EBUSY:  # how s3fs says that the object has changed
                raise
        return look(io.BytesIO(self.read(path)))

    def size(self, path: str) -> int | None:
        try:
            return int(self.files.size(self._full(path)))
        except FileNotFoundError:
            return None

    def find(self, path: str) -> dict[str, dict[str, Any]]:
        """Maps the path of every file below `path` to its details, such as size and times."""
        found = self.files.find(self._full(path), detail=True)
        return {name.removeprefix(f"{self.root}/"): info for name, info in found.items()}

    def write(self, path: str, content: bytes | memoryview) -> None:
        """Writes a file atomically: it appears whole or not at all."""
        if self._format != FORMAT_VERSION:
            self.require_known_format()
            self._write("format.json", b'{"format": %d}\n' % FORMAT_VERSION)
            self._format = FORMAT_VERSION
        self._write(path, content)

    def copy(self, source: str, target: str) -> None:
        """Copies a file atomically: the copy appears whole or not at all."""
        if self.is_local:
            self._write(target, self.read(source))
        else:
            self.files.cp_file(self._full(source), self._full(target))

    def ending(self, path: str, length: int) -> bytes:
        return bytes(self.files.cat_file(self._full(path), start=-length))

    def replace(self, source: str, target: str) -> None:
        """Moves `source` over `target` atomically, so that no reader sees a partial file."""
        if not self.is_local:
            self.files.cp_file(self._full(source), self._full(target))
            self.files.rm_file(self._full(source))
            return
        destination = Path(self._full(target))
        destination.parent.mkdir(parents=True, exist_ok=True)
        Path(self._full(source)).replace(destination)
        if os.name == "posix":
            folder = os.open(destination.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def remove(self, path: str) -> None:
        if self.files.exists(self._full(path)):
            self.files.rm(self._full(path), recursive=True)

    @cached_property
    def _format(self) -> int | None:
        try:
            return int(json.loads(self.read("format.json"))["format"])
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise StoreError(f"{self.locate('format.json')} is damaged. Restore it.") from None

    def _write(self, path: str, content: bytes | memoryview) -> None:
        if not self.is_local:
            self.files.pipe_file(self._full(path), bytes(content))
            return
        with replacing(Path(self._full(path))) as partial, partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def _full(self, path: str) -> str:
        return f"{self.root}/{path}"


def require_known_format(found: int, what: str) -> None:
    if found > FORMAT_VERSION:
        said = f"{what} has format {found}, from a newer release; this one reads up to"
        raise StoreError(f"{said} {FORMAT_VERSION}. Upgrade positions_pipeline.")
