"""The outer join of each portfolio with its benchmark, on integer keys."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from positions_pipeline.core.columns import (
    ABSENT,
    Codes,
    Groups,
    codes_of,
    map_text,
    names_of,
    pick,
    text,
)
from positions_pipeline.core.identity import Listing, labels
from positions_pipeline.core.securities import describe
from positions_pipeline.model.day import Day


@dataclass(frozen=True)
class Pairs:
    """One entry per portfolio and security on either side, with each side's row or ABSENT."""

    portfolio: pd.Categorical
    security: Codes
    holding: Codes
    member: Codes


def outer_join(holdings: pd.DataFrame, members: pd.DataFrame, day: Day) -> Pairs:
    """Both sides are unique by holder and security number, so no row can multiply."""
    portfolios = holdings["portfolio_id"]
    present = np.flatnonzero(np.bincount(codes_of(portfolios)))
    benchmarks = {name: code for code, name in enumerate(names_of(members["benchmark_id"]))}
    wanted = [benchmarks.get(day.benchmark_of(name) or "", ABSENT) for name in names_of(portfolios)]
    benchmark = np.array(wanted, np.int64)[present]

    by_benchmark = np.argsort(codes_of(members["benchmark_id"]), kind="stable").astype(np.int32)
    sizes = np.bincount(codes_of(members["benchmark_id"]), minlength=len(benchmarks))
    count, start = pick(sizes, benchmark, 0), pick(np.cumsum(sizes) - sizes, benchmark, 0)
    offset = np.repeat(start - (np.cumsum(count) - count), count)
    member_rows = by_benchmark[offset + np.arange(len(offset))]

    portfolio = np.concatenate([codes_of(portfolios), np.repeat(present.astype(np.int32), count)])
    security = np.concatenate([holdings["security"], members["security"].to_numpy()[member_rows]])
    groups = Groups.by(portfolio, security)
    holding, member = np.full((2, groups.count), ABSENT, np.int32)
    holding[groups.of_row[: len(holdings)]] = np.arange(len(holdings), dtype=np.int32)
    member[groups.of_row[len(holdings) :]] = member_rows
    sample = groups.sample()
    return Pairs(text(names_of(portfolios), portfolio[sample]), security[sample], holding, member)


def shared_columns(
    pairs: Pairs, holdings: pd.DataFrame, members: pd.DataFrame, securities: list[Listing], day: Day
) -> dict[str, object]:
    """The keys, descriptions and weights that `joined` and `attribution_input` both have."""
    own_sectors = names_of(members["sector"])
    in_benchmark = pick(codes_of(members["sector"]).astype(np.int32), pairs.member, ABSENT)
    sector = np.where(in_benchmark >= 0, in_benchmark, len(own_sectors) + pairs.security)
    return {
        "portfolio_id": pairs.portfolio,
        "benchmark_id": map_text(pairs.portfolio, day.benchmark_of),
        "security_id": text(labels(securities), pairs.security),
        **describe(securities, ("ticker", "name"), pairs.security),
        "sector": text([*own_sectors, *(security.sector for security in securities)], sector),
        "portfolio_weight": pick(holdings["weight"], pairs.holding, 0),
        "benchmark_weight": pick(members["weight"], pairs.member, 0),
    }
