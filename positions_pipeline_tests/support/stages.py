"""The five stages' own functions over text, without Dagster or a store, for tests by the dozen."""

import datetime as dt
from pathlib import Path

from positions_pipeline.config import build_feed
from positions_pipeline.core.tables import to_arrow
from positions_pipeline.defs.assets import BOUNDARIES
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Decisions
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings import Settings
from positions_pipeline.sources.assembly import read_delivery, read_reference
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline_tests.support.project import MON, TUE, lines


def a_day(date=MON, portfolios=None, **feed):
    feeds = {
        name: build_feed(name, {"source": "file", **feed}) for name in ("positions", "constituents")
    }
    settings = Settings(
        file=Path(),
        calendar="XNYS",
        start=MON,
        store="",
        facts="",
        portfolios=portfolios or {"FUND": "INDEX"},
        **feeds,
    )
    return Day(dt.date.fromisoformat(date), load_calendar(settings), Decisions())


def as_part(content):
    return Part("file.csv", content if isinstance(content, bytes) else lines(content).encode())


def plain(rows):
    table = to_arrow(rows).to_pandas()
    return table.astype(dict.fromkeys(table.select_dtypes("category"), object))


def read(content, **feed):
    """The delivered rows, without the columns that are absent or only say where a row stood."""
    rows = plain(read_delivery([as_part(content)], Stage.FETCH_POSITIONS, a_day(**feed)).rows)
    return rows.drop(columns=["file", "row", "copy", "portfolio_id"]).dropna(axis=1, how="all")


class _Inputs:
    def __init__(self, day, files, opening):
        self.day, self.files, self.built, self._opening = day, files, {}, opening

    def delivery(self):
        return read_delivery(
            [as_part(self.files[self.day.feed(self.stage).name])], self.stage, self.day
        )

    def published(self, stage):
        return self.built[stage]

    def opening(self, stage):
        return self._opening and self._opening[stage]

    def reference(self):
        name = "securities" if self.stage == Stage.JOINED else "corporate_actions"
        text = self.files.get(name)
        return (
            None
            if text is None
            else read_reference([as_part(text)], build_feed(name, {"source": "file"}))
        )


def build(day, positions, constituents, opening=None, **references):
    inputs = _Inputs(
        day, {"positions": positions, "constituents": constituents, **references}, opening
    )
    for boundary in BOUNDARIES[: 5 if opening or not day.settings.needs_opening else 4]:
        inputs.stage = boundary.stage
        inputs.built[boundary.stage] = boundary.compute(day, inputs)
    return inputs.built


def join(positions, constituents, portfolios=None, **references):
    return plain(
        build(a_day(portfolios=portfolios), positions, constituents, **references)[
            Stage.JOINED
        ].rows
    )


def period(before, after, portfolios=None, **references):
    """`attribution_input` from two closes, each a pair of files."""
    opening = build(a_day(MON, portfolios), *before, **references)
    built = build(a_day(TUE, portfolios), *after, opening, **references)
    return plain(built[Stage.ATTRIBUTION_INPUT].rows).set_index("security_id")
