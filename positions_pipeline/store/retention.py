"""Finds what `prune` may remove: old versions, quarantined tables and unused deliveries."""

import datetime as dt
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from positions_pipeline.model.stages import Stage
from positions_pipeline.store import attempts, versions
from positions_pipeline.store.database import Database
from positions_pipeline.store.manifests import DELIVERIES, QUARANTINE, VERSIONS
from positions_pipeline.store.parquet import ParquetStore


@dataclass(frozen=True)
class Expired:
    folder: str
    size: int


def expired(
    store: ParquetStore,
    database: Database,
    before: dt.datetime,
    *,
    keep_reported: bool,
    locked_through: dt.date,
) -> list[Expired]:
    """Returns the store's folders that were last written before `before` and are no longer needed.

    With `keep_reported`, every `attribution_input` that was ever published is kept. Everything for
    a locked day is kept, including corrections that were refused because of the lock.
    """
    # List the files first, then running attempts, then versions. In this order, anything that a
    # concurrent run writes is either not listed, on a running day, or published, and so is kept.
    folders: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for area in (VERSIONS, QUARANTINE, DELIVERIES):
        for path, info in store.folder.find(area).items():
            if path.count("/") == 4:
                folders[path.rpartition("/")[0]].append(info)
    spared_days = {str(row.logical_period) for row in attempts.running(database)}
    kept = versions.select(database, versions.IS_CURRENT)
    if keep_reported:
        kept += versions.ever_published(database, Stage.ATTRIBUTION_INPUT)
    needed = set()
    for manifest in (version.manifest for version in kept):
        needed |= {manifest.folder, manifest.archived.rpartition("/")[0]}
        needed |= {delivery.folder for delivery in store.deliveries_behind(manifest)}
    return [
        Expired(folder, sum(info["size"] for info in files))
        for folder, files in sorted(folders.items())
        if folder not in needed
        and folder.split("/")[2].removeprefix("date=") not in spared_days
        and folder.split("/")[2] > f"date={locked_through}"
        and max(map(_written_at, files)) < before
    ]


def _written_at(info: dict[str, Any]) -> dt.datetime:
    """Returns a file's modification time, or the current time if the file system gives none."""
    moment = info.get("LastModified") or info.get("last_modified") or info.get("mtime")
    if isinstance(moment, float | int):
        return dt.datetime.fromtimestamp(moment, dt.UTC)
    return moment if isinstance(moment, dt.datetime) else dt.datetime.now(dt.UTC)
