"""Stores the firm's terms with each day, and the returns of earlier months with the first day."""

import polars as pl

from positions_pipeline.books.period import ReferenceRows
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.day import Day
from positions_pipeline.model.schemas import DATE, NUMBER, TEXT, texts
from positions_pipeline.model.tables import Tables, conform
from positions_pipeline.model.terms import HISTORY, TERMS, misfit, terms_in_force
from positions_pipeline.model.wording import place_of
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.settings.sections import EVERY_OTHER

_HISTORY = {"id": TEXT, "as_of": DATE, "return": NUMBER, "gross": NUMBER}
# A month may be dated on its last trading day, which a weekend and holidays can bring forward.
_DAYS_BEFORE_MONTH_END = 6
# Hardly any account moves by 20% in most months, and nearly every account moves by 0.2%.
_USUAL_MOVE_IN_PERCENT = 0.2


def with_terms(tables: Tables, references: ReferenceRows, day: Day) -> Tables:
    terms = terms_in_force(day)
    side_tables = {TERMS: pl.DataFrame(terms.rows(), texts("id", "term", "value"), orient="row")}
    if terms.holds_history:
        delivered = references.dated(Kind.HISTORY, day.date.min, day.date.max)
        history = conform(delivered, {**_HISTORY, "feed": TEXT, "file": TEXT, "row": pl.Int64()})
        history = _by_month(history, day)
        with_returns = set(tables.side_tables["net_assets"]["portfolio_id"])
        _require_known(history, with_returns | {*tables.side_tables["left_out"][:, 0]}, day)
        with_returns |= {n for n, c in terms.composites.items() if with_returns & {*c.members}}
        ends = history.filter(pl.col("id").is_in(with_returns)).group_by("id").last().sort("id")
        for name, last in ends.select("id", "as_of").rows():
            if fault := misfit(name, last, day.from_date, day.calendar):
                raise DeliveryError(fault)
        side_tables[HISTORY] = history.select(list(_HISTORY))
    return tables.with_side_tables(**side_tables)


def _by_month(history: pl.DataFrame, day: Day) -> pl.DataFrame:
    """Returns the rows in order, dated on each month's last day. Raises on the first fault."""
    as_of, net, gross = pl.col("as_of"), pl.col("return"), pl.col("gross")
    month = as_of.dt.month_end()
    before = month.shift().over("id")
    stated = [feed.name for feed in day.settings.history if "return_unit" in feed.model_fields_set]
    usual_move = pl.max_horizontal(net.abs(), gross.abs()).median().over("id")
    is_early = (month - as_of).dt.total_days() > _DAYS_BEFORE_MONTH_END
    last_month = as_of.dt.offset_by("-1mo").dt.month_end()
    faults = {
        "lacks a date or a return. Fill it in.": as_of.is_null() | net.is_null(),
        "is not dated at a month's end. Give whole months.": is_early,
        "has an overlap: {as_of:%Y-%m} is given twice. Remove one.": month == before,
        "has a gap before {as_of:%Y-%m}. Add the missing months.": last_month > before,
        'seems to be in percent. Set `return_unit` to "percent", or to "fraction" if it is not.': (
            (usual_move > _USUAL_MOVE_IN_PERCENT) & ~pl.col("feed").is_in(stated)
        ),
        'loses everything or more. If it is in percent, set `return_unit = "percent"`.': (
            pl.min_horizontal(net, gross) <= -1
        ),
    }
    history = history.sort("id", "as_of", "row")
    for said, is_faulty in faults.items():
        for row in history.filter(is_faulty).head(1).to_dicts():
            raise DeliveryError(f"{place_of(row)}: {row['id']} {said.format(**row)}")
    return history.with_columns(as_of=month)


def _require_known(history: pl.DataFrame, delivered: set[str], day: Day) -> None:
    settings = day.settings
    known = {*settings.portfolios, *settings.composites, *settings.benchmarks, *settings.blends}
    for row in history.group_by("id").last().sort("id").to_dicts():
        # Under "*", an account that the pipeline takes on later has not been delivered yet.
        comes_later = EVERY_OTHER in known and row["as_of"] >= day.date
        if not (row["id"] in known or row["id"] in delivered or comes_later):
            said = "fits no portfolio, composite or benchmark. Correct the id, or drop it."
            raise DeliveryError(f"{place_of(row)}: {row['id']} {said}")
