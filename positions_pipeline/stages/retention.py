"""Finds what `prune` may remove: old versions, quarantined tables and unused deliveries."""

import datetime as dt
from collections import defaultdict
from typing import Any

from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store.manifests import DELIVERIES, QUARANTINE, VERSIONS
from positions_pipeline.store.versions import IS_CURRENT


def expired(pipeline: Pipeline, before: dt.datetime, *, keep_reported: bool) -> dict[str, int]:
    """Returns the size of each folder that was last written before `before` and is not needed.

    With `keep_reported`, every `attribution_input` that was ever published is kept. Everything for
    a locked day is kept, including corrections that were refused because of the lock.
    """
    # List the files first, then running attempts, then versions. In this order, anything that a
    # concurrent run writes is either not listed, on a running day, or published, and so is kept.
    folders: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for area in (VERSIONS, QUARANTINE, DELIVERIES):
        for path, info in pipeline.folder.find(area).items():
            if path.count("/") == 4:
                folders[path.rpartition("/")[0]].append(info)
    running = {f"date={row.logical_period}" for row in pipeline.attempts.running()}
    locked = f"date={pipeline.decisions().locked_through}"
    kept = pipeline.versions.select(IS_CURRENT)
    if keep_reported:
        kept += pipeline.versions.ever_published(Stage.ATTRIBUTION_INPUT, None)
    needed = set()
    for manifest in (version.manifest for version in kept):
        needed |= {manifest.folder, manifest.archived.rpartition("/")[0]}
        needed |= {delivery.folder for delivery in pipeline.store.deliveries_behind(manifest)}
    return {
        folder: sum(info["size"] for info in files)
        for folder, files in sorted(folders.items())
        if folder not in needed and max(map(_written_at, files)) < before
        if (day := folder.split("/")[2]) > locked and day not in running
    }


def _written_at(info: dict[str, Any]) -> dt.datetime:
    """Returns a file's modification time, or the current time if the file system gives none."""
    moment = info.get("LastModified") or info.get("last_modified") or info.get("mtime")
    if isinstance(moment, float | int):
        return dt.datetime.fromtimestamp(moment, dt.UTC)
    return moment if isinstance(moment, dt.datetime) else utc_now()
