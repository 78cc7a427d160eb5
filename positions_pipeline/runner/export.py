"""The three files that `perfattr` reads. It would take a gap in silence, so that is refused."""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from positions_pipeline.errors import NotPublishedError, UsageError
from positions_pipeline.model.calendar import ONE_DAY
from positions_pipeline.model.stages import Stage
from positions_pipeline.monitor.states import State, statuses
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.store.database import utc_now
from positions_pipeline.store.spreadsheets import write_csv

# perfattr refuses a return of exactly -100%. This is below any figure that it reports.
_TOTAL_LOSS = -1 + 1e-12
_PERIOD = ["from_date", "thru_date"]


def export_periods(pipeline: Pipeline, days: Sequence[dt.date], portfolio: str, out: Path) -> int:
    if not pipeline.settings.portfolios.keys() & {portfolio, EVERY_OTHER}:
        raise UsageError(f"{portfolio!r} is not one of {', '.join(pipeline.settings.portfolios)}.")
    periods = _unbroken_periods(pipeline, days, portfolio)
    rows = pa.concat_tables(periods)
    out.mkdir(parents=True, exist_ok=True)
    tables = {side: _side(rows, side) for side in ("portfolio", "benchmark")}
    tables["mapping"] = rows.select([*_PERIOD, "security_id", "sector"])
    for name, table in tables.items():
        with (out / f"{name}.csv.partial").open("w", encoding="utf-8", newline="") as file:
            write_csv(table, file, header=name != "mapping")
    for name in tables:
        (out / f"{name}.csv.partial").replace(out / f"{name}.csv")
    return len(periods)


def _unbroken_periods(
    pipeline: Pipeline, days: Sequence[dt.date], portfolio: str
) -> list[pa.Table]:
    periods: list[pa.Table] = []
    uncovered: list[dt.date] = []
    for status in statuses(pipeline, days, utc_now()):
        day = status.observed.day
        if not status.state.is_finished:
            raise _gap(portfolio, status.date, f"the day is {status.state}. {status.message or ''}")
        if status.state == State.SKIPPED:
            # Days before the first close have no period to be missing from.
            uncovered += [day.date] if day.opening or not day.settings.needs_opening else []
            continue
        table = pipeline.store.read_arrow(Stage.ATTRIBUTION_INPUT, day.date)[1]
        table = table.filter(pc.equal(table["portfolio_id"], portfolio))
        if not len(table):
            raise _gap(
                portfolio, day.date, f"the published day does not hold it. {status.message or ''}"
            )
        first = table["from_date"][0].as_py()
        if uncovered and first > uncovered[0]:
            break
        if periods and first != periods[-1]["thru_date"][0].as_py() + ONE_DAY:
            raise _gap(
                portfolio,
                day.date,
                f"its period does not follow the one before. Run: positions run {day}",
            )
        periods.append(table)
        uncovered = []
    if uncovered or not periods:
        raise _gap(
            portfolio, (uncovered or days)[0], "the day was skipped, and no period here spans it."
        )
    return periods


def _gap(portfolio: str, day: dt.date, why: str) -> NotPublishedError:
    return NotPublishedError(
        f"{portfolio} has a gap at {day}: {why.strip()}\nNothing was written. Close the gap, or "
        "export the days on each side of it."
    )


def _side(rows: pa.Table, side: str) -> pa.Table:
    held = rows.filter(pc.not_equal(rows[f"{side}_weight"], 0))
    returns = pc.max_element_wise(held[f"{side}_return"], _TOTAL_LOSS)
    columns = [*held.select(_PERIOD).columns, held["security_id"], held[f"{side}_weight"], returns]
    return pa.table(columns, [*_PERIOD, "identifier", "weight", "return"])
