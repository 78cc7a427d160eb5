"""The steps of `joined`: one identity and one sector for both sides, weights, and the join."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from positions_pipeline.core import identity
from positions_pipeline.core.columns import (
    Codes,
    Groups,
    codes_of,
    frame,
    map_text,
    pick,
    rows_of,
    same_date,
    text,
    where_text,
)
from positions_pipeline.core.contracts import SCHEMAS, UNCLASSIFIED
from positions_pipeline.core.identity import Listing
from positions_pipeline.core.lots import combine
from positions_pipeline.core.pairing import outer_join, shared_columns
from positions_pipeline.core.securities import describe, listings_of, prices, security_numbers
from positions_pipeline.core.tables import conform
from positions_pipeline.core.universe import sizes
from positions_pipeline.model import spelling as identifiers
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings.feeds import DESCRIPTIONS, Feed

_SECTOR_PRECEDENCE = ("constituents", "securities", "positions")


@dataclass(frozen=True)
class Sides:
    """Both sides of one day, each row pointing by its `security` number into `securities`."""

    holdings: pd.DataFrame
    members: pd.DataFrame
    securities: list[Listing]


def identify_and_weigh(
    positions: pd.DataFrame, constituents: pd.DataFrame, reference: pd.DataFrame | None, day: Day
) -> Sides:
    theirs, member_listing = listings_of(constituents, "constituents")
    ours, holding_listing = listings_of(positions, "positions")
    described = [] if reference is None else listings_of(reference, "securities")[0]
    listings = theirs + ours + described
    held = [group for group in identity.resolve(listings) if group[0] < len(theirs) + len(ours)]
    number = security_numbers(held, len(listings))

    spelling = _sector_spellings(listings)
    members = _weigh(constituents, day.settings.constituents, number[member_listing])
    holdings = _weigh(positions, day.settings.positions, number[len(theirs) :][holding_listing])
    securities = [_classify([listings[index] for index in group], spelling) for group in held]
    return Sides(
        _with_cash_at_par(holdings, securities),
        members.assign(
            sector=map_text(members["sector"], lambda s: spelling.get(identifiers.sector_key(s)))
        ),
        securities,
    )


def join_sides(sides: Sides, day: Day) -> pd.DataFrame:
    pairs = outer_join(sides.holdings, sides.members, day)
    side = (pairs.holding >= 0).view(np.int8) + 2 * (pairs.member >= 0).view(np.int8) - 1
    columns = {
        **shared_columns(pairs, sides.holdings, sides.members, sides.securities, day),
        "as_of": same_date(day.date, len(side)),
        "held_by": text(["portfolio", "benchmark", "both"], side),
        "portfolio_price": pick(sides.holdings["price"], pairs.holding),
        "portfolio_return": pick(sides.holdings["return"], pairs.holding),
    }
    return conform(columns, SCHEMAS[Stage.JOINED])


def unmatched(joined: pd.DataFrame) -> pd.DataFrame:
    keys = joined.drop(columns=["as_of", "portfolio_price", "portfolio_return"])
    return rows_of(keys, where_text(joined["held_by"], lambda side: side != "both"))


def kept_for_attribution(sides: Sides) -> dict[str, pd.DataFrame]:
    """Each security's identifiers and each benchmark's prices, stored once, not per portfolio."""
    labels = identity.labels(sides.securities)
    described = describe(sides.securities, DESCRIPTIONS)
    securities = {
        **described,
        "security_id": text(labels),
        "mapped_id": described["security_id"],
        "unit_value": np.array([security.unit_value for security in sides.securities], float),
        "quote": np.array([security.quote for security in sides.securities], float),
    }
    ids = text(labels, sides.members["security"].to_numpy())
    benchmarks = sides.members.drop(columns="security").assign(security_id=ids)
    return {"securities": frame(securities), "benchmarks": benchmarks}


def _weigh(rows: pd.DataFrame, feed: Feed, security: Codes) -> pd.DataFrame:
    # Combined again: the other side or an alias may show that two rows are one security.
    side = combine(rows, feed, security)
    holders = codes_of(side[feed.holder_column])
    size, groups = sizes(side, holders), Groups.by(holders)
    weight = size / groups.sum(size)[groups.of_row]
    return side.assign(weight=weight, price=prices(side)).drop(columns="market_value")


def _with_cash_at_par(holdings: pd.DataFrame, securities: list[Listing]) -> pd.DataFrame:
    """Cash is often one unit worth the whole balance. A deposit must not look like a return."""
    cash = np.array(
        [
            identifiers.is_cash(s.asset_class, s.sector, None if s.ticker else s.name)
            for s in securities
        ],
        bool,
    )
    if not cash.any():
        return holdings
    is_balance = cash[holdings["security"].to_numpy()] & (holdings["quantity"].abs() == 1)
    return holdings.assign(price=holdings["price"].mask(is_balance, 1.0))


def _sector_spellings(listings: list[Listing]) -> dict[str, str]:
    """One spelling for each sector: the benchmark's, and of several the commonest."""
    uses = Counter((x.source, x.sector) for x in listings if x.sector)
    best_last = sorted(uses, key=lambda use: (-_SECTOR_PRECEDENCE.index(use[0]), uses[use]))
    return {identifiers.sector_key(sector): sector for _, sector in best_last}


def _classify(listings: list[Listing], spelling: dict[str, str]) -> Listing:
    ranked = sorted(listings, key=lambda listing: _SECTOR_PRECEDENCE.index(listing.source))
    sector = next((listing.sector for listing in ranked if listing.sector), "")
    return identity.merge(listings)._replace(
        sector=spelling.get(identifiers.sector_key(sector), UNCLASSIFIED)
    )
