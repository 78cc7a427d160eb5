"""The published rows of a run of days. A gap would go unnoticed downstream, so it is refused."""

import datetime as dt
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from positions_pipeline.errors import DamagedFileError, NotPublishedError, UsageError
from positions_pipeline.model.calendar import ONE_DAY
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Decisions
from positions_pipeline.model.schemas import SCHEMAS
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import as_plain
from positions_pipeline.model.wording import command, listed
from positions_pipeline.monitor.observing import (
    require_portfolio,
    statuses,
    unsettled_days,
    warnings_of,
)
from positions_pipeline.monitor.states import Caution, State, Status
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages.changes import days_with_other_deliveries
from positions_pipeline.store import versions
from positions_pipeline.store.database import utc_now
from positions_pipeline.store.manifests import Manifest

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Served:
    manifest: Manifest
    rows: pl.DataFrame
    warnings: Sequence[Caution]


def read_frame(
    pipeline: Pipeline,
    asset: str,
    first: dt.date | str,
    last: dt.date | str,
    portfolio: str | None,
    as_of: dt.datetime | str | None,
) -> "pd.DataFrame":
    if asset not in list(Stage):
        raise UsageError(f"{asset!r} is not one of {', '.join(Stage)}.")
    pipeline.folder.require_known_format()
    pipeline.reconcile()
    days = pipeline.trading_days(*(dt.date.fromisoformat(str(day)[:10]) for day in (first, last)))
    served = serve(pipeline, Stage(asset), days, portfolio, pipeline.moment(as_of))
    rows = pl.concat(each.rows.with_columns(date=each.manifest.day) for each in served)
    return as_plain(rows).to_pandas()


def frame_for_an_asset(pipeline: Pipeline, stage: Stage, days: Sequence[dt.date]) -> "pd.DataFrame":
    """As `read`, but the stages after this one may still be running, and a skipped day is empty."""
    tables = [pl.DataFrame(None, SCHEMAS[stage])]
    for status in statuses(pipeline, days, utc_now()):
        observed = status.observed
        if stage in observed.day.expected_stages:
            if stage not in observed.versions or not observed.is_current_for(None, stage):
                raise _gap(stage, status.date, f"the day is {status.state}. {status.message or ''}")
            tables.append(_rows(pipeline, observed.versions[stage].manifest, None))
    return as_plain(pl.concat(tables)).to_pandas()


def days_in_doubt(pipeline: Pipeline, days: Collection[dt.date] | None) -> list[Status]:
    """Those of these days, or of all, whose stored rows are outdated or lack a portfolio."""
    now = utc_now()
    if days is None:
        published = versions.published_days(pipeline.database, Stage.FETCH_POSITIONS)
        days = {*unsettled_days(pipeline, now), *days_with_other_deliveries(pipeline, published)}
    found = statuses(pipeline, set(pipeline.calendar.between()).intersection(days), now)
    return [status for status in found if status.observed.stale or status.withheld]


def serve(
    pipeline: Pipeline,
    stage: Stage,
    days: Sequence[dt.date],
    portfolio: str | None,
    as_of: dt.datetime | None,
) -> list[Served]:
    """Each day that has rows. A day that was given up is no gap if a period here spans it."""
    if portfolio:
        require_portfolio(pipeline, portfolio)
        if stage == Stage.FETCH_CONSTITUENTS:
            raise UsageError(f"{stage} has no portfolios.")
    whose, is_period = portfolio or stage, stage == Stage.ATTRIBUTION_INPUT
    served: list[Served] = []
    uncovered: list[dt.date] = []
    found = (
        _as_reported(pipeline, stage, days, as_of)
        if as_of
        else _as_they_are(pipeline, stage, days, portfolio)
    )
    for day, manifest, warnings in found:
        if manifest is None:
            # Days before the first close have no period to be missing from.
            uncovered += [day.date] if day.has_period and is_period else []
            continue
        rows = _rows(pipeline, manifest, portfolio)
        if is_period and len(rows):
            first = rows["from_date"][0]
            if uncovered and first > uncovered[0]:
                break
            if served and first != served[-1].manifest.day + ONE_DAY:
                raise _gap(
                    whose,
                    day.date,
                    f"its period does not follow the one before. Run: {command('run', day)}",
                )
        served.append(Served(manifest, rows, warnings))
        uncovered = []
    if uncovered or not served:
        raise _gap(
            whose, (uncovered or days)[0], "the day was skipped, and no period here spans it."
        )
    return served


def read_version(pipeline: Pipeline, manifest: Manifest) -> pl.DataFrame:
    """Any version's table, or a message that it has been pruned."""
    try:
        return pipeline.store.read(manifest)
    except DamagedFileError:
        current = versions.current_of(pipeline.database, manifest.stage, manifest.day)
        if pipeline.store.locate(manifest) or (
            current and current.manifest.version == manifest.version
        ):
            raise
        raise pipeline.store.pruned(manifest) from None


def _rows(pipeline: Pipeline, manifest: Manifest, portfolio: str | None) -> pl.DataFrame:
    withheld = [entry for entry in manifest.withheld if portfolio in (None, entry.holder)]
    if withheld:
        names = listed(entry.holder for entry in withheld)
        raise _gap(
            portfolio or manifest.stage, manifest.day, f"{names} is withheld. {withheld[0].message}"
        )
    rows = read_version(pipeline, manifest)
    if portfolio and (rows := rows.filter(portfolio_id=portfolio)).is_empty():
        raise _gap(
            portfolio, manifest.day, f"the published day does not hold it. {manifest.notice or ''}"
        )
    return rows


_Found = Iterator[tuple[Day, Manifest | None, Sequence[Caution]]]


def _as_they_are(
    pipeline: Pipeline, stage: Stage, days: Sequence[dt.date], portfolio: str | None
) -> _Found:
    for status in statuses(pipeline, days, utc_now()):
        observed, state = status.observed, status.state
        # What has changed for one portfolio does not hold up the others.
        is_untouched = (
            state == State.OUTDATED and not observed.unbuilt and observed.is_current_for(portfolio)
        )
        if not (state.is_finished or state == State.PARTIAL or is_untouched):
            raise _gap(
                portfolio or stage, status.date, f"the day is {state}. {status.message or ''}"
            )
        is_expected = stage in observed.day.expected_stages and stage in observed.versions
        warnings = warnings_of(pipeline, status, portfolio) if portfolio else status.warnings
        yield observed.day, observed.versions[stage].manifest if is_expected else None, warnings


def _as_reported(
    pipeline: Pipeline, stage: Stage, days: Sequence[dt.date], moment: dt.datetime
) -> _Found:
    found = versions.as_of(pipeline.database, stage, moment, days)
    decisions = pipeline.decisions()
    then = Decisions(
        each for date in decisions.days for each in decisions.on(date) if each.decided_at <= moment
    )
    periods = [(each.manifest.opening, date) for date, each in found.items()]
    for day in (Day(date, pipeline.calendar, then) for date in days):
        # A skip that has been undone since still shows in the period that spanned it.
        is_spanned = any(opening and opening < day.date < close for opening, close in periods)
        is_expected = stage in day.expected_stages and not is_spanned
        if is_expected and day.date not in found:
            raise NotPublishedError(
                f"{stage} {day} had not been published by {moment.isoformat()}."
            )
        yield day, found[day.date].manifest if is_expected else None, ()


def _gap(whose: str, day: dt.date, why: str) -> NotPublishedError:
    return NotPublishedError(
        f"{whose} has a gap at {day}: {why.strip()}\n"
        "Close the gap, or take the days on each side of it."
    )
