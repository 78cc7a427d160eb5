"""Splits and dividends within a period: listed in a file, or read off the benchmark."""

import datetime as dt
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from positions_pipeline.core import identity
from positions_pipeline.core.columns import Codes, Mask, Numbers, rows_of
from positions_pipeline.core.identity import Listing
from positions_pipeline.core.securities import listings_of
from positions_pipeline.errors import DeliveryError

_FORWARD = np.array([5 / 4, 4 / 3, 3 / 2, 5 / 3, 5 / 2, 7 / 2, *range(2, 201)])
_SPLITS = np.log(np.concatenate([_FORWARD, 1 / _FORWARD]))
# As shares of the split's own size, in logarithms. For 2:1, the share count may be 4% off and
# the price may have moved 23% besides; for 5:4, 1.3% and 7%.
_QUANTITY_SLACK, _PRICE_SLACK = 0.06, 1 / 3
# A name that moved less than this has not split, so its share count shows the fund's own flows.
_ORDINARY_MOVE = 0.15


@dataclass(frozen=True)
class Actions:
    """By security number: new shares for each opening share, and the cash that it was paid."""

    split: Numbers
    dividend: Numbers
    settled: Mask
    """Whether a split, even one of 1, was listed or inferred."""

    def total_return(self, security: Codes, opening: Numbers, closing: Numbers) -> Numbers:
        priced = (opening > 0) & (closing >= 0)
        value = closing * self.split[security] + self.dividend[security]
        growth: Numbers = np.divide(value, opening, np.full(len(value), np.nan), where=priced)
        return growth - 1


def infer_splits(benchmark: Codes, quantity_ratio: Numbers, price_ratio: Numbers) -> Numbers:
    """For each benchmark row, its split or NaN: quantity x k, against the median, and price / k."""
    with np.errstate(divide="ignore", invalid="ignore"):
        grown, moved = np.log(quantity_ratio), np.log(price_ratio)
    calm = np.isfinite(grown) & (np.abs(moved) < _ORDINARY_MOVE)
    splits = np.full(len(grown), np.nan)
    suspects = np.flatnonzero(np.isfinite(grown) & np.isfinite(moved) & ~calm)
    if not len(suspects):
        return splits
    flows = pd.Series(grown[calm]).groupby(benchmark[calm]).median()
    factor = grown[suspects] - flows.reindex(benchmark[suspects], fill_value=0).to_numpy()
    nearest = _SPLITS[np.abs(factor[:, None] - _SPLITS).argmin(axis=1)]
    fits = np.abs(factor - nearest) <= _QUANTITY_SLACK * np.abs(nearest)
    fits &= np.abs(moved[suspects] + nearest) <= _PRICE_SLACK * np.abs(nearest)
    splits[suspects[fits]] = np.exp(nearest[fits]).round(12)
    return splits


def actions_in_period(
    securities: list[Listing],
    inferred: Numbers,
    listed: pd.DataFrame | None,
    period: tuple[dt.date, dt.date],
) -> Actions:
    """What the file lists wins over what was `inferred` (by security number, NaN for none)."""
    split, dividend = inferred.copy(), np.zeros(len(securities))
    if listed is not None:
        dates = listed["ex_date"].to_numpy()
        within = (dates >= np.datetime64(period[0])) & (dates <= np.datetime64(period[1]))
        for security, events in _by_security(securities, rows_of(listed, within)).items():
            shares = events["split"].fillna(1).groupby(events["ex_date"]).prod().cumprod()
            if events["split"].notna().any():
                split[security] = shares.iloc[-1]
            elif not math.isnan(split[security]):
                shares *= split[security]
            dividend[security] = (events["dividend"] * events["ex_date"].map(shares)).sum()
    return Actions(np.nan_to_num(split, nan=1), dividend, ~np.isnan(split))


def _by_security(securities: list[Listing], events: pd.DataFrame) -> dict[int, pd.DataFrame]:
    if events.empty:
        return {}
    listings, listing_of_row = listings_of(events, "corporate_actions")
    held = [security._replace(source=str(n)) for n, security in enumerate(securities)]
    found = {}
    for group in identity.resolve(held + listings):
        rows = np.isin(listing_of_row + len(held), group) if group[-1] >= len(held) else None
        if rows is None or group[0] >= len(held):
            continue
        own = found[group[0]] = rows_of(events, rows)
        splits = own.dropna(subset="split").duplicated("ex_date")
        if splits.any() or own.duplicated(["ex_date", "split", "dividend"]).any():
            raise DeliveryError(
                f"corporate_actions: {own['file'].iloc[0]}, rows {own['row'].tolist()} list one "
                "event twice. Remove the repeat."
            )
    return found
