"""Stores reconciliations against official returns that arrived after their day was published.

Each file's name holds the time it was written, so `--as-of` can find the one known at a given time.
"""

import datetime as dt
import re
from collections.abc import Iterable

import polars as pl

from positions_pipeline.model.day import Day
from positions_pipeline.model.schemas import RECONCILIATION
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import conform
from positions_pipeline.store import versions
from positions_pipeline.store.database import Database, utc_now
from positions_pipeline.store.manifests import Manifest
from positions_pipeline.store.parquet import ParquetStore

_NAME, _TIME = "late_reconciliation", "%Y%m%dT%H%M%S%f"


def keep(store: ParquetStore, manifest: Manifest, table: pl.DataFrame) -> None:
    store.write(_folder(manifest), f"{_NAME}-{utc_now():{_TIME}}", table, manifest)


def path_of(manifest: Manifest, files: Iterable[str], as_of: dt.datetime | None) -> str | None:
    """Returns the path of the version's newest reconciliation table at `as_of` (default: now).

    `files` lists the stored files of all the day's versions. Returns None if there is no such
    table.
    """
    # A file with no time in its name counts as the oldest, and is ignored when `as_of` is given.
    late = re.compile(
        rf"({re.escape(_folder(manifest))}|{re.escape(manifest.folder)})/{_NAME}-?(\w*)\.parquet"
    )
    made_at = {path: found[2] for path in files if (found := late.fullmatch(path))}
    if as_of:
        latest = f"{as_of.astimezone(dt.UTC):{_TIME}}"
        made_at = {path: time for path, time in made_at.items() if "" < time <= latest}
    own = (
        f"{manifest.folder}/reconciliation.parquet"
        if "reconciliation" in manifest.side_tables
        else None
    )
    return max(made_at, key=made_at.__getitem__, default=own)


def reconciliation(
    store: ParquetStore, manifest: Manifest, as_of: dt.datetime | None = None
) -> pl.DataFrame | None:
    files = store.folder.find(manifest.folder.rpartition("/")[0])
    path = path_of(manifest, files, as_of)
    return conform(store.read_file(path, manifest.day), RECONCILIATION) if path else None


def of_the_month(store: ParquetStore, database: Database, day: Day) -> list[pl.DataFrame] | None:
    """Returns the reconciliation tables of the earlier trading days in this day's month.

    Returns None if any of those days lacks one.
    """
    dates = [earlier.date for earlier in day.earlier_in_the_month]
    current = versions.current(database, dates)
    periods = [current.get((date, Stage.ATTRIBUTION_INPUT)) for date in dates]
    tables = [reconciliation(store, period.manifest) for period in periods if period]
    found = [table for table in tables if table is not None]
    return found if len(found) == len(dates) else None


def _folder(manifest: Manifest) -> str:
    """Returns the folder that holds this version's late reconciliation tables.

    The folder stays the same when a rerun produces the same rows.
    """
    return manifest.archived.rpartition("/")[0]
