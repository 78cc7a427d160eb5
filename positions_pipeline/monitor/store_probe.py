"""Tests that the store works, by writing a small file to it and reading the file back."""

from positions_pipeline.background import within
from positions_pipeline.monitor.problems import Level, Problem
from positions_pipeline.redaction import redact
from positions_pipeline.store.folder import Folder

_SECONDS = 15
# Always the same key: in a versioned bucket, each deleted key would leave a marker behind.
_PROBE, _CONTENT = "probe.txt", b"The monitors rewrite this file to see that the store works.\n"


def store_problems(folder: Folder) -> list[Problem]:
    """Returns a problem if the store cannot be written and read, and otherwise an empty list.

    Both the watchdog and the overdue sensor must call this. If only one of them did, the other
    would see no problem and would close the incident.
    """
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
    folder.require_known_format()
    folder.write(_PROBE, _CONTENT)
    if folder.read(_PROBE) != _CONTENT:
        raise OSError("what was written came back changed")
