"""Stores the raw files that feeds deliver, so that any day can be rebuilt without its sources."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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
    """One feed's stored deliveries for one day, each in a folder that is named after its hash."""

    def __init__(self, folder: Folder, feed: str, day: dt.date) -> None:
        self._folder, self._feed, self._day = folder, feed, day
        self._root = f"{DELIVERIES}/{feed}/date={day}"

    def keep(self, parts: Sequence[Part], asked_at: dt.datetime) -> str:
        hashes, entries = [_hash(part.content) for part in parts], []
        digest = digest_of_parts(parts, hashes)
        for number, (part, own) in enumerate(zip(parts, hashes, strict=True), 1):
            ending = re.search(r"\.[A-Za-z]{2,7}$", part.name)
            name = f"{number:04}{ending[0].lower() if ending else ''}"
            entries.append(_Entry(name=part.name, book=part.entity, stored_as=name, blake3=own))
            self._folder.write(f"{self._root}/{digest}/{name}", part.content)
        # The list of files is written last, so an interrupted write is never taken for a delivery.
        contents = _Contents(asked_at=asked_at, parts=entries).model_dump_json(indent=1)
        self._folder.write(f"{self._root}/{digest}/manifest.json", contents.encode())
        return digest

    def latest(self) -> str:
        found = self._folder.find(self._root)
        digests = [path.split("/")[-2] for path in found if path.endswith("/manifest.json")]
        if not digests:
            said = f"no delivery is stored for {self._day}. Run: positions rerun {self._day}"
            raise NotDeliveredError(f"{self._feed}: {said}")
        return max(digests, key=lambda digest: self._contents(digest).asked_at)

    def load(self, digest: str) -> list[Part]:
        parts = []
        for entry in self._contents(digest).parts:
            with self._reading(f"{digest}/{entry.stored_as}") as content:
                if _hash(content) != entry.blake3:
                    raise ValueError
            parts.append(Part(entry.name, content, entry.book))
        return parts

    def _contents(self, digest: str) -> _Contents:
        with self._reading(f"{digest}/manifest.json") as content:
            return _Contents.model_validate_json(content)

    @contextmanager
    def _reading(self, name: str) -> Iterator[bytes]:
        try:
            yield self._folder.read(path := f"{self._root}/{name}")
        except (FileNotFoundError, ValueError):
            said = f"is damaged. Fetch it again: positions run {self._day}"
            raise StoreError(f"{self._folder.locate(path)} {said}") from None


def digest_of_parts(parts: Sequence[Part], hashes: Sequence[str] = ()) -> str:
    hashes = hashes or [_hash(part.content) for part in parts]
    return hashes[0] if len(hashes) == 1 else _hash("".join(hashes).encode())


def _hash(content: bytes) -> str:
    # BLAKE3, because SHA-256 takes a tenth of a large day's run time on a CPU without SHA support.
    return blake3(content).hexdigest()
