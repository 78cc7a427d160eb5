"""The steps of `attribution_input`: opening weights, and each side's return for the period."""

import datetime as dt
from dataclasses import dataclass

import numpy as np
import pandas as pd

from positions_pipeline.core import identity
from positions_pipeline.core.columns import (
    ABSENT,
    Codes,
    Numbers,
    codes_of,
    frame,
    map_text,
    matching_rows,
    names_of,
    pick,
    rows_of,
    same_date,
    text,
    totals,
    values_of,
    where_text,
)
from positions_pipeline.core.contracts import SCHEMAS, UNCLASSIFIED
from positions_pipeline.core.corporate_actions import Actions, actions_in_period, infer_splits
from positions_pipeline.core.identity import Listing
from positions_pipeline.core.pairing import outer_join, shared_columns
from positions_pipeline.core.securities import security_numbers
from positions_pipeline.core.tables import Tables, conform
from positions_pipeline.model import spelling
from positions_pipeline.model.calendar import ONE_DAY
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings.feeds import DESCRIPTIONS
from positions_pipeline.settings.section import EVERY_OTHER

_SOURCES = ("feed", "benchmark", "price", "none")
_FEED, _BENCHMARK, _PRICE, _NONE = np.arange(4, dtype=np.int8)
_WEIGHT_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Period:
    """Each side's opening rows, with what the day's own file says of them."""

    from_date: dt.date
    holdings: pd.DataFrame
    members: pd.DataFrame
    securities: list[Listing]
    left_out: pd.DataFrame


def link_days(today: Tables, opening: Tables | None, day: Day) -> Period:
    days = [today] if opening is None else [today, opening]
    per_day = [_listings(tables, str(number)) for number, tables in enumerate(days)]
    listings = [listing for own in per_day for listing in own]
    linked = identity.resolve(listings, one_per_source=True)
    numbers = np.split(security_numbers(linked, len(listings)), [len(per_day[0])])
    holdings = [_holdings(tables, numbers[n]) for n, tables in enumerate(days)]
    members = [_numbered(t.sides["benchmarks"], t, numbers[n]) for n, t in enumerate(days)]

    closing = [
        feed.timing == "close" for feed in (day.settings.positions, day.settings.constituents)
    ]
    held = _open(holdings[0], holdings[-1] if closing[0] else None, "portfolio_id")
    index = _open(members[0], members[-1] if closing[1] else None, "benchmark_id")
    left_out = _left_out(holdings[0], held, members[0], index, day)
    securities = [identity.merge([listings[i] for i in group]) for group in linked]
    return Period(
        (day.opening or day.previous) + ONE_DAY,
        rows_of(held, ~where_text(held["portfolio_id"], left_out.__contains__)),
        index,
        [s if s.sector else s._replace(sector=UNCLASSIFIED) for s in securities],
        frame({"portfolio_id": text(list(left_out)), "reason": text(list(left_out.values()))}),
    )


def find_actions(period: Period, listed: pd.DataFrame | None, day: Day) -> Actions:
    members = period.members
    ratios = [(members[f"closing_{n}"] / members[n]).to_numpy() for n in ("quantity", "price")]
    inferred = np.full(len(period.securities), np.nan)
    splits = infer_splits(codes_of(members["benchmark_id"]), *ratios)
    np.fmax.at(inferred, members["security"].to_numpy(), splits)
    return actions_in_period(period.securities, inferred, listed, (period.from_date, day.date))


def attribute(period: Period, actions: Actions, day: Day) -> Tables:
    holdings = rows_of(period.holdings, period.holdings["weight"].to_numpy() != 0)
    members = rows_of(period.members, period.members["weight"].to_numpy() != 0)
    pairs = outer_join(holdings, members, day)

    index_return, index_source = _own_returns(members, actions)
    own_return, own_source = _own_returns(holdings, actions)
    # A name that has left the index has no close there, but a portfolio may still price it.
    if (unclosed := np.isnan(index_return) & (members["price"].to_numpy() > 0)).any():
        observed = np.full(len(period.securities), np.nan)
        np.fmax.at(
            observed,
            holdings["security"].to_numpy(),
            np.where(own_source == _PRICE, own_return, np.nan),
        )
        index_return[unclosed] = observed[members["security"].to_numpy()[unclosed]]
        index_source[unclosed & ~np.isnan(index_return)] = _PRICE
    benchmark_return, returns = pick(index_return, pairs.member), pick(own_return, pairs.holding)
    source = pick(own_source, pairs.holding, _NONE)
    follows_benchmark = (source != _FEED) & ~np.isnan(benchmark_return)
    source[follows_benchmark] = _BENCHMARK
    returns = np.where(follows_benchmark, benchmark_return, returns)
    benchmark_return = np.where(pairs.member == ABSENT, returns, benchmark_return)

    columns = {
        **shared_columns(pairs, holdings, members, period.securities, day),
        "from_date": same_date(period.from_date, len(source)),
        "thru_date": same_date(day.date, len(source)),
        "portfolio_return": np.where(np.isnan(returns), 0, returns),
        "benchmark_return": np.where(np.isnan(benchmark_return), 0, benchmark_return),
        "return_source": text(_SOURCES, source),
    }
    rows = conform(columns, SCHEMAS[Stage.ATTRIBUTION_INPUT])
    _require_whole_holders(rows)
    labels = identity.labels(period.securities)
    benchmarks = {
        "benchmark_id": members["benchmark_id"].values,
        "security_id": text(labels, members["security"].to_numpy()),
        "weight": members["weight"].values,
        "return": index_return,
        "return_source": text(_SOURCES, index_source),
    }
    adjusted = np.flatnonzero(actions.settled | (actions.dividend != 0))
    applied = {
        "security_id": text(labels, adjusted),
        "split": np.where(actions.settled, actions.split, np.nan)[adjusted],
        "dividend": actions.dividend[adjusted],
    }
    sides = {"benchmark_returns": frame(benchmarks), "actions": frame(applied)}
    return Tables(rows, {**sides, "left_out": period.left_out})


def _listings(joined: Tables, source: str) -> list[Listing]:
    table = joined.sides["securities"]
    table = table.assign(sector=map_text(table["sector"], spelling.sector_name))
    described = [values_of(table[name]) for name in ("mapped_id", *DESCRIPTIONS[1:])]
    prices = [table[name].tolist() for name in ("unit_value", "quote")]
    return [Listing._make((*row, source)) for row in zip(*described, *prices, strict=True)]


def _numbered(rows: pd.DataFrame, joined: Tables, numbers: Codes) -> pd.DataFrame:
    number_of = dict(
        zip(values_of(joined.sides["securities"]["security_id"]), numbers, strict=True)
    )
    lookup = np.array([number_of[name] for name in names_of(rows["security_id"])], np.int32)
    return rows.assign(security=lookup[codes_of(rows["security_id"])])


def _holdings(joined: Tables, numbers: Codes) -> pd.DataFrame:
    amounts = {f"portfolio_{name}": name for name in ("weight", "price", "return")}
    rows = joined.rows[["portfolio_id", "security_id", *amounts]].rename(columns=amounts)
    held = where_text(joined.rows["held_by"], lambda side: side != "benchmark")
    return _numbered(rows_of(rows, held), joined, numbers)


def _open(today: pd.DataFrame, opening: pd.DataFrame | None, holder: str) -> pd.DataFrame:
    """A side's opening rows, with today's return and sector and today's closing amounts."""
    closes = [name for name in ("price", "quantity") if name in today]
    if opening is None:
        unknown = np.broadcast_to(np.nan, len(today))
        return frame(dict(today.items()) | {f"closing_{name}": unknown for name in closes})
    code_today = {name: code for code, name in enumerate(names_of(today[holder]))}
    recoded = np.array(
        [code_today.get(name, ABSENT) for name in names_of(opening[holder])], np.int32
    )
    match = matching_rows(
        len(opening),
        np.concatenate([recoded[codes_of(opening[holder])], codes_of(today[holder])]),
        np.concatenate([opening["security"], today["security"]]),
    )
    columns = {f"closing_{name}": pick(today[name], match) for name in closes}
    columns["return"] = pick(today["return"], match)
    if "sector" in today:
        new, old = names_of(today["sector"]), names_of(opening["sector"])
        sector = pick(codes_of(today["sector"]).astype(np.int64), match, ABSENT)
        before = codes_of(opening["sector"]).astype(np.int64)
        sector = np.where((sector < 0) & (before >= 0), before + len(new), sector)
        columns["sector"] = text(new + old, sector)
    return frame(dict(opening.items()) | columns)


def _left_out(
    today: pd.DataFrame, held: pd.DataFrame, members: pd.DataFrame, index: pd.DataFrame, day: Day
) -> dict[str, str]:
    """The portfolios that have no whole period, and why."""
    closed, opened = (set(totals(rows["portfolio_id"]).index) for rows in (today, held))
    whole = set(totals(members["benchmark_id"]).index) & set(totals(index["benchmark_id"]).index)
    reasons = {
        p: "its benchmark has no opening or close"
        for p in closed
        if day.benchmark_of(p) not in whole
    }
    if day.opening not in (None, day.previous):
        one_day = _with_own_returns(held, "portfolio_id", day.settings.positions.timing)
        one_day_index = _with_own_returns(index, "benchmark_id", day.settings.constituents.timing)
        one_day |= {p for p in closed if day.benchmark_of(p) in one_day_index}
        reasons |= dict.fromkeys(one_day, "a feed's own returns cannot span a skipped day")
    reasons |= dict.fromkeys(closed - opened, "it has no opening")
    wanted = (opened | day.required_holders(day.settings.positions)) - {EVERY_OTHER}
    reasons |= dict.fromkeys(wanted - closed, "it has no holdings on this day")
    reasons |= dict.fromkeys(day.skipped_portfolios, "it was skipped")
    return dict(sorted(reasons.items()))


def _with_own_returns(side: pd.DataFrame, holder: str, timing: str) -> set[str]:
    counts = totals(side[holder], side["return"].notna().to_numpy() | (timing == "open"))
    return set(counts.index[counts > 0])


def _own_returns(side: pd.DataFrame, actions: Actions) -> tuple[Numbers, Codes]:
    """The feed's own return, else the price ratio, else NaN; and which of these it is."""
    returns = side["return"].to_numpy(copy=True)
    source = np.full(len(side), _FEED)
    rest = np.flatnonzero(np.isnan(returns))
    columns = (side[name].to_numpy()[rest] for name in ("security", "price", "closing_price"))
    returns[rest] = actions.total_return(*columns)
    source[rest] = np.where(np.isnan(returns[rest]), _NONE, _PRICE)
    return returns, source


def _require_whole_holders(rows: pd.DataFrame) -> None:
    """The contract's last guard. The checks upstream make a breach a bug, not bad data."""
    for side in ("portfolio_weight", "benchmark_weight"):
        sums = totals(rows["portfolio_id"], rows[side].to_numpy())
        if not (np.abs(sums.to_numpy() - 1) <= _WEIGHT_TOLERANCE).all():
            raise ArithmeticError(f"{side} sums to between {sums.min()} and {sums.max()}")
