"""Which delivered rows are holdings of the day, and why each of the others is not."""

from enum import IntEnum
from functools import reduce

import numpy as np
import pandas as pd

from positions_pipeline.core.columns import (
    ABSENT,
    Codes,
    Groups,
    Mask,
    Numbers,
    codes_of,
    is_constant,
    names_of,
    pick,
    rows_of,
    text,
    where_text,
)
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.day import Day
from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.feeds import AMOUNTS, Feed


class Reason(IntEnum):
    """Why a row is dropped. Where several apply, the last one here is given."""

    KEPT = 0
    ZERO_HOLDING = 1
    NO_AMOUNTS = 2
    EXCLUDED_BY_KEEP_OR_DROP = 3
    ANOTHER_DAY = 4
    SKIPPED_PORTFOLIO = 5
    NOT_CONFIGURED = 6
    IN_THE_WRONG_FILE = 7


def reasons(rows: pd.DataFrame, day: Day, feed: Feed) -> Codes:
    holders = rows[feed.holder_column]
    held = [rows[name].to_numpy() for name in ("quantity", "market_value", "weight")]
    skipped = day.skipped_portfolios if feed.holder == "portfolio" else set()
    tests = {
        Reason.ZERO_HOLDING: _is_zero(held),
        Reason.NO_AMOUNTS: reduce(
            np.logical_and, (np.isnan(rows[name].values) for name in AMOUNTS)
        ),
        Reason.EXCLUDED_BY_KEEP_OR_DROP: excluded(rows, feed),
        Reason.ANOTHER_DAY: _of_another_day(rows, day, feed),
        Reason.SKIPPED_PORTFOLIO: where_text(holders, skipped.__contains__),
        Reason.NOT_CONFIGURED: ~_is_configured(holders, day, feed),
        Reason.IN_THE_WRONG_FILE: _in_the_wrong_file(holders, rows["requested_for"]),
    }
    found = np.zeros(len(rows), np.int8)
    for reason, applies in tests.items():
        found[applies] = reason
    return found


def excluded(rows: pd.DataFrame, feed: Feed) -> Mask:
    dropped = np.zeros(len(rows), bool)
    for name, values in feed.keep.items():
        dropped |= ~_is_among(rows[name], values)
    for name, values in feed.drop.items():
        dropped |= _is_among(rows[name], values)
    return dropped


def select_holdings(rows: pd.DataFrame, day: Day, feed: Feed) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The day's holdings, and every other row with its reason."""
    why = reasons(rows, day, feed)
    kept = why == Reason.KEPT
    require_values(rows, kept, feed)
    wording = [reason.name.lower().replace("_", " ") for reason in Reason]
    rejected = rows_of(rows, ~kept).assign(reason=text(wording, why[~kept]))
    return rows_of(rows.drop(columns=["file", "row", "copy", "as_of"]), kept), rejected


def sizes(rows: pd.DataFrame, holders: Codes) -> Numbers:
    """What weights are made from: market value in a holder that has it, else delivered weight."""
    values: Numbers = rows["market_value"].to_numpy()
    absent = np.isnan(values)
    if not absent.any():
        return values
    groups = Groups.by(holders)
    has_values = (groups.sum(~absent) > 0)[groups.of_row]
    return np.where(has_values, values, rows["weight"].to_numpy())


def require_values(rows: pd.DataFrame, kept: Mask, feed: Feed) -> None:
    unvalued = kept & np.isnan(sizes(rows, codes_of(rows[feed.holder_column])))
    if unvalued.any():
        row = rows.iloc[int(unvalued.argmax())]
        by_weight = rows["market_value"].isna().all() and rows["weight"].notna().any()
        column = "weight" if by_weight else "market_value"
        raise DeliveryError(
            f"{feed.name}: {row['file']}, row {row['row']}, column {column}: a holding has no "
            f"value ({int(unvalued.sum())} in all). Ask for a corrected file, or exclude such "
            f"rows with `drop` under [{feed.name}]."
        )


def dropped_weight(held: pd.DataFrame, rejected: pd.DataFrame) -> dict[str, float]:
    """What `keep` and `drop` took out, in the delivery's own amounts."""
    dropped = rows_of(rejected, where_text(rejected["reason"], lambda why: "keep" in why))
    notes: dict[str, float] = {}
    for name in ("weight", "market_value"):
        if len(dropped) and held[name].notna().any():
            after, lost = float(held[name].sum()), float(dropped[name].sum())
            notes |= {
                f"{name}_before": after + lost,
                f"{name}_dropped": lost,
                f"{name}_after": after,
            }
    return notes


def _is_zero(amounts: list[Numbers]) -> Mask:
    """Some amount is 0, and every other is 0 or absent."""
    zero: Mask = reduce(np.logical_or, (amount == 0 for amount in amounts))
    rows = np.flatnonzero(zero)
    zero[rows] = ~np.any([np.abs(amount[rows]) > 0 for amount in amounts], axis=0)
    return zero


def _in_the_wrong_file(holders: pd.Series, requested: pd.Series) -> Mask:
    if not names_of(requested):
        return np.zeros(len(holders), bool)
    code_of = {name: code for code, name in enumerate(names_of(holders))}
    wanted = [code_of.get(name, len(code_of)) for name in names_of(requested)]
    asked = codes_of(requested)
    differs: Mask = (pick(wanted, asked, ABSENT) != codes_of(holders)) & (asked != ABSENT)
    return differs


def _is_among(column: pd.Series, values: list[str]) -> Mask:
    wanted = {fold(value) for value in values}
    blank_too = bool(wanted & {"", "-"})
    return where_text(column, lambda v: fold(v) in wanted) | (blank_too & (codes_of(column) < 0))


def _is_configured(holders: pd.Series, day: Day, feed: Feed) -> Mask:
    if feed.holder == "portfolio":
        return where_text(holders, lambda holder: day.benchmark_of(holder) is not None)
    return where_text(
        holders, (day.required_holders(feed) | day.optional_holders(feed)).__contains__
    )


def _of_another_day(rows: pd.DataFrame, day: Day, feed: Feed) -> Mask:
    """In a holder with several dates, the rows not of this day. One wrong date is `not_stale`'s."""
    dates = rows["as_of"].to_numpy()
    if is_constant(dates):
        return np.zeros(len(dates), bool)
    other: Mask = (dates != np.datetime64(day.file_date(feed), "s")) & ~np.isnat(dates)
    if not other.any():
        return other
    holders = Groups.by(codes_of(rows[feed.holder_column]))
    seconds = np.where(np.isnat(dates), np.nan, dates.astype(np.int64))
    has_several = holders.max(seconds) > -holders.max(-seconds)
    return other & has_several[holders.of_row]
