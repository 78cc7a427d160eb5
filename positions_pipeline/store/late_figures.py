"""Stores reconciliations against official returns that arrived after their day was published.

Each file's name holds the time it was written, so `--as-of` can find the one known at a given time.
"""

import datetime as dt
import re
from collections.abc import Iterable

import polars as pl

from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.day import Day
from positions_pipeline.model.schemas import RECONCILIATION
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import conform
from positions_pipeline.store.manifests import Manifest
from positions_pipeline.store.parquet import ParquetStore
from positions_pipeline.store.versions import Versions

_NAME, _TIME = "late_reconciliation", "%Y%m%dT%H%M%S%f"


def keep(store: ParquetStore, manifest: Manifest, table: pl.DataFrame) -> None:
    # The version's folder, unlike the build's, stays the same when a rerun gives the same rows.
    folder = manifest.archived.rpartition("/")[0]
    store.write(folder, f"{_NAME}-{utc_now():{_TIME}}", table, manifest)


def path_of(manifest: Manifest, files: Iterable[str], as_of: dt.datetime | None) -> str | None:
    """Picks the version's newest reconciliation at `as_of` from the `files` of the day, if any."""
    late = re.compile(rf".*/({manifest.version}|{manifest.build})/{_NAME}-?(\w*)\.parquet")
    made_at = {path: found[2] for path in files if (found := late.fullmatch(path))}
    if as_of:  # a file with no time in its name is the oldest, and cannot be placed
        latest = f"{as_of.astimezone(dt.UTC):{_TIME}}"
        made_at = {path: time for path, time in made_at.items() if "" < time <= latest}
    if not made_at and "reconciliation" in manifest.side_tables:
        return f"{manifest.folder}/reconciliation.parquet"
    return max(made_at, key=made_at.__getitem__, default=None)


def reconciliation(
    store: ParquetStore, manifest: Manifest, as_of: dt.datetime | None = None
) -> pl.DataFrame | None:
    path = path_of(manifest, store.folder.find(manifest.folder.rpartition("/")[0]), as_of)
    return conform(store.read_file(path, manifest.day), RECONCILIATION) if path else None


def of_the_month(store: ParquetStore, versions: Versions, day: Day) -> list[pl.DataFrame] | None:
    """Returns the reconciliation of each earlier day of the month, or None if any lacks one."""
    dates = [earlier.date for earlier in day.earlier_in_the_month]
    current = versions.current(dates)
    periods = [current.get((date, Stage.ATTRIBUTION_INPUT)) for date in dates]
    tables = [reconciliation(store, period.manifest) for period in periods if period]
    found = [table for table in tables if table is not None]
    return found if len(found) == len(dates) else None
