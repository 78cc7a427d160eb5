"""Stores the raw files that feeds deliver, so that any day can be rebuilt without its sources."""

import datetime as dt
import re
from collections.abc import Sequence

from blake3 import blake3
from pydantic import BaseModel

from positions_pipeline.errors import NotDeliveredError, StoreError
from positions_pipeline.model.delivery import Part
from positions_pipeline.store.folder import Folder
from positions_pipeline.store.manifests import DELIVERIES


class _Entry(BaseModel):
    name: str
    book: str | None
    """The portfolio or benchmark that the file was fetched for. `book` is the stored key's name."""
    stored_as: str
    blake3: str


class _Contents(BaseModel):
    asked_at: dt.datetime
    parts: list[_Entry]


class Deliveries:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def keep(self, feed: str, day: dt.date, parts: Sequence[Part], asked_at: dt.datetime) -> str:
        """Stores a delivery's files in a folder named after their hash, and returns the hash.

        The list of files is written last, so an interrupted write is never taken for a delivery.
        """
        entries = [
            _Entry(
                name=part.name,
                book=part.entity,
                stored_as=f"{number:04}{_extension(part.name)}",
                blake3=_hash(part.content),
            )
            for number, part in enumerate(parts, 1)
        ]
        digest = _of_hashes([entry.blake3 for entry in entries])
        manifest = _Contents(asked_at=asked_at, parts=entries).model_dump_json(indent=1).encode()
        contents = {e.stored_as: part.content for e, part in zip(entries, parts, strict=True)}
        for name, content in {**contents, "manifest.json": manifest}.items():
            self._folder.write(f"{_folder_of(feed, day, digest)}/{name}", content)
        return digest

    def latest(self, feed: str, day: dt.date) -> str:
        found = self._folder.find(f"{DELIVERIES}/{feed}/date={day}")
        digests = [path.split("/")[-2] for path in found if path.endswith("/manifest.json")]
        if not digests:
            raise NotDeliveredError(
                f"{feed}: no delivery is stored for {day}. Run: positions rerun {day}"
            )
        return max(digests, key=lambda digest: self._contents(feed, day, digest).asked_at)

    def load(self, feed: str, day: dt.date, digest: str) -> list[Part]:
        parts = []
        for entry in self._contents(feed, day, digest).parts:
            path = f"{_folder_of(feed, day, digest)}/{entry.stored_as}"
            content = self._folder.read(path) if self._folder.size(path) is not None else None
            if content is None or _hash(content) != entry.blake3:
                raise self._damaged(path, day)
            parts.append(Part(entry.name, content, entry.book))
        return parts

    def _contents(self, feed: str, day: dt.date, digest: str) -> _Contents:
        path = f"{_folder_of(feed, day, digest)}/manifest.json"
        try:
            return _Contents.model_validate_json(self._folder.read(path))
        except (FileNotFoundError, ValueError):
            raise self._damaged(path, day) from None

    def _damaged(self, path: str, day: dt.date) -> StoreError:
        return StoreError(
            f"{self._folder.locate(path)} is damaged. Fetch it again: positions run {day}"
        )


def digest_of(parts: Sequence[Part]) -> str:
    return _of_hashes([_hash(part.content) for part in parts])


def _of_hashes(hashes: Sequence[str]) -> str:
    return hashes[0] if len(hashes) == 1 else _hash("".join(hashes).encode())


def _folder_of(feed: str, day: dt.date | str, digest: str) -> str:
    return f"{DELIVERIES}/{feed}/date={day}/{digest}"


def _hash(content: bytes) -> str:
    # BLAKE3, because SHA-256 takes a tenth of a large day's run time on a CPU without SHA support.
    return blake3(content).hexdigest()


def _extension(name: str) -> str:
    found = re.search(r"\.[A-Za-z]{2,7}$", name)
    return found[0].lower() if found else ""
