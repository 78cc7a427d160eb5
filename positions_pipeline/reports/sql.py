"""Runs a user's SQL on the published tables and the run history, in a sandboxed DuckDB."""

import datetime as dt
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.fs
import sqlalchemy as sa

from positions_pipeline.errors import NotPublishedError, UsageError
from positions_pipeline.model.schemas import (
    DATE,
    LEDGER,
    MOVEMENTS,
    RECONCILIATION,
    RETURNS,
    SCHEMAS,
    VERDICTS,
    numbers,
    texts,
)
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import as_plain
from positions_pipeline.model.wording import grouped
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.reports import returns
from positions_pipeline.reports.totals import IS_MEMBER, totals_from
from positions_pipeline.reports.track_record import FIGURES
from positions_pipeline.reports.versions import published_periods, read_version
from positions_pipeline.store import late_figures, schema
from positions_pipeline.store.manifests import QUARANTINE, VERSIONS, Manifest
from positions_pipeline.store.parquet import plain_schema

_ARROW_TYPES: dict[type, Any] = {schema.Moment: pa.timestamp("us"), sa.Date: pa.date32()}
_ARROW_TYPES |= {sa.Boolean: pa.bool_(), sa.Double: pa.float64()}
_ARROW_TYPES |= {sa.Integer: pa.int64(), sa.BigInteger: pa.int64()}
_PERIOD = Stage.ATTRIBUTION_INPUT
# Fills in the columns that an older file lacks, as `earlier_formats` does for other readers.
_WITH_CONTRIBUTIONS = """* replace (
    coalesce(portfolio_contribution, portfolio_weight * portfolio_return) as portfolio_contribution,
    coalesce(trading_contribution, 0) as trading_contribution
)"""
_WITH_PRICE_GAIN = "*, gain - currency_gain - income - trading - costs as price_gain"


class Query:
    """Files are opened lazily, so a query with `where date = ...` opens only that day's file."""

    def __init__(self, pipeline: Pipeline, as_of: dt.datetime | None) -> None:
        self._pipeline, self._folder, self._as_of = pipeline, pipeline.folder, as_of
        self._connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._opened: dict[str, Manifest] = {}
        self.remarks: list[str] = []

    def run(self, query: str) -> pa.Table:
        tables: dict[str, Callable[[], Any]] = {
            **{stage: partial(self._asset, stage) for stage in Stage},
            _PERIOD: lambda: self._asset(_PERIOD).project(_WITH_CONTRIBUTIONS),
            "portfolio_returns": self._portfolio_returns,
            "returns": self._returns,
            "reconciliation": self._reconciliation,
            "verdicts": partial(self._side_tables, VERDICTS, "verdicts"),
            "ledger": lambda: self._of_all_accounts(LEDGER, "ledger").project(_WITH_PRICE_GAIN),
            "movements": partial(self._of_all_accounts, MOVEMENTS, "movements"),
            **{name: partial(self._history, each) for name, each in schema.metadata.tables.items()},
        }
        named = set(re.findall(r"\w+", query.lower()))
        for name, table in tables.items():
            if named & {name, "show", "information_schema"}:
                self._connection.register(name, table())
        try:
            self._connection.execute("set TimeZone = 'UTC'; set enable_external_access = false")
            return pa.table(self._connection.sql(query))
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            for manifest in (each for path, each in self._opened.items() if path in str(error)):
                read_version(self._pipeline, manifest)  # says why the file cannot be read
            raise UsageError(f"{error}\nThe tables are {', '.join(tables)}.") from None

    def _manifests(self, stage: Stage) -> dict[dt.date, Manifest]:
        found = self._pipeline.versions.as_of(stage, self._as_of)
        return {day: version.manifest for day, version in found.items()}

    def _asset(self, stage: Stage) -> Any:
        paths, store = {}, self._pipeline.store
        for day, manifest in self._required(stage).items():
            # After a restore the store may be newer than the run history, so the file is asked.
            earlier = self._as_of and (store.locate(manifest) or manifest.archived)
            paths[day] = earlier or self._folder.published(stage, day)
            self._opened[paths[day]] = manifest
        return self._files(paths, SCHEMAS[stage])

    def _required(self, stage: Stage) -> dict[dt.date, Manifest]:
        if not (manifests := self._manifests(stage)) and self._as_of:
            raise NotPublishedError(f"No {stage} had been published by {self._as_of.isoformat()}.")
        return manifests

    def _side_tables(self, columns: pl.Schema, name: str) -> Any:
        found = (each for each in self._manifests(_PERIOD).values() if name in each.side_tables)
        return self._files({each.day: f"{each.folder}/{name}.parquet" for each in found}, columns)

    def _of_all_accounts(self, columns: pl.Schema, name: str) -> Any:
        benchmarks = self._side_tables(columns, f"benchmark_{name}")
        return self._side_tables(columns, name).union(benchmarks)

    def _reconciliation(self) -> Any:
        """A refused account has the figures of its quarantined table, except in an as-of query."""
        manifests, refused = self._manifests(_PERIOD), {}
        files = grouped(self._folder.find(f"{VERSIONS}/{_PERIOD}"), lambda path: path.split("/")[2])
        found = {
            d: late_figures.path_of(m, files.get(f"date={d}", ()), self._as_of)
            for d, m in manifests.items()
        }
        published = self._files({day: path for day, path in found.items() if path}, RECONCILIATION)
        for path in () if self._as_of else sorted(self._folder.find(f"{QUARANTINE}/{_PERIOD}")):
            if own := re.search(r"/date=([\d-]+)/([^/]+)/reconciliation\.parquet$", path):
                day = dt.date.fromisoformat(own[1])
                if day not in manifests or manifests[day].build == own[2]:
                    refused[day] = path
        unpublished = self._files(refused, RECONCILIATION).join(published, "date, id, kind", "anti")
        return published.union(unpublished)

    def _portfolio_returns(self) -> pa.Table:
        days = published_periods(self._pipeline, self._as_of, self._required(_PERIOD))
        rows = totals_from(self._pipeline, days, self._as_of).accounts.filter(~IS_MEMBER)
        columns = ("date", "portfolio_id", "opening_value", "closing_value", "flow", *RETURNS)
        return as_plain(rows.select(*columns, "proof").sort("date", "portfolio_id"))

    def _returns(self) -> pa.Table:
        """The table of `positions returns --all`, for the latest published day."""
        rows = []
        if latest := max(self._required(_PERIOD), default=None):
            reports, refusals = returns.returns_until(self._pipeline, latest, None, self._as_of)
            rows = [r | {"portfolio_id": r["portfolio"]} for each in reports for r in each.as_csv()]
            self.remarks += [f"Not in `returns`: {refusal}" for refusal in refusals.values()]
        columns = {"date": DATE} | texts("portfolio_id", "period") | numbers(*FIGURES)
        return as_plain(pl.DataFrame(rows, columns))

    def _files(self, paths: Mapping[dt.date, str], columns: pl.Schema) -> Any:
        import pyarrow.dataset as ds  # it loads pandas, which most commands can do without

        folder, days = self._folder, sorted(paths)
        filesystem = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(folder.files))
        files = ds.FileSystemDataset.from_paths(
            [f"{folder.root}/{paths[day]}" for day in days],
            schema=plain_schema(columns).append(pa.field("date", pa.date32())),
            format=ds.ParquetFileFormat(page_checksum_verification=True),
            filesystem=pyarrow.fs.LocalFileSystem() if folder.is_local else filesystem,
            partitions=[ds.field("date") == day for day in days],
        )
        return self._connection.from_arrow(files)

    def _history(self, table: sa.Table) -> pa.Table:
        rows, columns = self._pipeline.database.rows(table.select()), {}
        for number, column in enumerate(table.c):
            is_json, kind = isinstance(column.type, sa.JSON), _ARROW_TYPES.get(type(column.type))
            values = [json.dumps(row[number]) if is_json else row[number] for row in rows]
            columns[column.name] = pa.array(values, kind or pa.string())
        return pa.table(columns)
