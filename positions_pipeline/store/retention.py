"""Finds what `prune` may remove: old versions, quarantine, and deliveries that nothing rests on."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from positions_pipeline.model.stages import Stage
from positions_pipeline.store.deliveries import DELIVERIES, folder_of
from positions_pipeline.store.parquet import QUARANTINE, VERSIONS, DamagedFileError, ParquetStore


@dataclass(frozen=True)
class Expired:
    folder: str
    size: int


def expired(
    store: ParquetStore, before: dt.datetime, busy_days: Callable[[], Collection[dt.date]]
) -> list[Expired]:
    # In this order, whatever a run writes meanwhile is either unlisted, busy or published.
    folders: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for area in (VERSIONS, QUARANTINE, DELIVERIES):
        for path, info in store.folder.find(area).items():
            if path.count("/") == 4:
                folders[path.rpartition("/")[0]].append(info)
    needed, spared_days = set(), {str(day) for day in busy_days()}
    for path in store.folder.find("published"):
        _, stage, partition, _ = path.split("/")
        day = partition.removeprefix("date=")
        try:
            lineage = store.lineage(Stage(stage), dt.date.fromisoformat(day))
        except DamagedFileError:
            spared_days.add(day)  # what it rests on is unknown, and is needed to rebuild it
            continue
        if lineage:
            needed.add(lineage.folder(VERSIONS))
            for key, digest in lineage.deliveries.items():
                feed, delivered_for = key.split()
                needed.add(folder_of(feed, delivered_for, digest))
    return [
        Expired(folder, sum(info["size"] for info in files))
        for folder, files in sorted(folders.items())
        if folder not in needed
        and folder.split("/")[2].removeprefix("date=") not in spared_days
        and max(map(_written_at, files)) < before
    ]


def _written_at(info: dict[str, Any]) -> dt.datetime:
    """A file whose age the back end does not tell counts as new."""
    moment = info.get("LastModified") or info.get("last_modified") or info.get("mtime")
    if isinstance(moment, float | int):
        return dt.datetime.fromtimestamp(moment, dt.UTC)
    return moment if isinstance(moment, dt.datetime) else dt.datetime.now(dt.UTC)
