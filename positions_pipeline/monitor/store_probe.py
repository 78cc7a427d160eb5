"""Proves that a day could be published now, by writing to the store and reading it back."""

import uuid

from positions_pipeline.background import within
from positions_pipeline.monitor.problems import Level, Problem
from positions_pipeline.redaction import redact
from positions_pipeline.store.folder import Folder

_SECONDS = 15


def store_problems(folder: Folder) -> list[Problem]:
    """Every monitor must report these, or it would clear the incident that another has opened."""
    if not (fault := store_fault(folder)):
        return []
    body = f"{fault}\nNo day can be published.\nRun: positions doctor"
    return [Problem("store", "The store is out of reach", body, Level.PAGE)]


def store_fault(folder: Folder) -> str | None:
    try:
        within(_SECONDS, lambda: _write_and_read(folder))
    except Exception as error:  # each fsspec back end has exceptions of its own
        return redact(f"{folder.url} cannot be written to. {type(error).__name__}: {error}")
    return None


def _write_and_read(folder: Folder) -> None:
    name = f"probe-{uuid.uuid4().hex}"
    folder.require_known_format()
    folder.write(name, name.encode())
    try:
        if folder.read(name) != name.encode():
            raise OSError("what was written came back changed")
    finally:
        folder.remove(name)
