"""Runs a firm's own checks, in SQL or Python. Each row that one returns becomes a finding."""

import pkgutil
import re
import sys
from typing import Any

import polars as pl

from positions_pipeline.checks.candidate import Candidate, Judgement
from positions_pipeline.errors import PipelineError
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.schemas import SCHEMAS
from positions_pipeline.model.stages import with_upstream
from positions_pipeline.model.tables import as_plain, conform
from positions_pipeline.settings import Settings
from positions_pipeline.settings.sections import CheckSettings

_CELLS_SHOWN = 4


def evaluate_own(name: str, keys: CheckSettings, candidate: Candidate) -> Judgement:
    table = conform(candidate.tables.rows, SCHEMAS[candidate.stage])
    try:
        if keys.sql:
            found = _query(keys.sql, table, candidate)
        else:
            found = _call(str(keys.function), table, candidate.day.settings)
    except Exception as error:  # it is the firm's code, so it may raise anything
        said = f"The check {name} could not run, so nothing is published. {type(error).__name__}"
        raise PipelineError(f"{said}: {error}\nFix [checks.{name}].") from error
    return Judgement("Nothing was found.", [*map(_finding, found)], len(found), (None, 0))


def _query(sql: str, table: pl.DataFrame, candidate: Candidate) -> list[dict[str, Any]]:
    import duckdb

    named = set(re.findall(r"\w+", sql.lower()))
    earlier = {*with_upstream(candidate.stage)[:-1]} & {*candidate.day.expected_stages}
    tables = {stage: candidate.provenance.rows_of(stage) for stage in earlier if stage in named}
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        for stage, rows in (tables | {candidate.stage: table}).items():
            connection.register(stage, as_plain(rows.with_columns(date=candidate.day.date)))
        connection.execute("set enable_external_access = false")
        result = connection.sql(sql)
        return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]


def _call(function: str, table: pl.DataFrame, settings: Settings) -> list[dict[str, Any]]:
    import pandas as pd

    if settings.file and str(settings.file.parent) not in sys.path:
        sys.path.append(str(settings.file.parent))
    found = pkgutil.resolve_name(function)(as_plain(table).to_pandas())
    if isinstance(found, pd.DataFrame):
        found = found.astype(object).where(found.notna(), None).to_dict("records")
    if isinstance(found, list):
        return [row if isinstance(row, dict) else {"message": row} for row in found]
    raise TypeError(f"{function} gave a {type(found).__name__}, not a DataFrame or a list")


def _finding(row: dict[str, Any]) -> Finding:
    row = {name: str(value) for name, value in row.items() if value is not None}
    portfolio = row.get("portfolio_id")
    benchmark = None if portfolio else row.get("benchmark_id")
    security = row.get("ticker") or row.get("security_id") or row.get("name")
    cells = ", ".join(f"{name} is {value}" for name, value in list(row.items())[:_CELLS_SHOWN])
    subject = " in ".join(filter(None, (security, portfolio or benchmark)))
    what = row.get("message") or ("it is among the check's rows." if security else f"{cells}.")
    return Finding(f"{subject}: {what}" if subject else what, portfolio, benchmark, security)
