"""Matches a day's securities across all feeds, and gives each security one id and one sector."""

import datetime as dt
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from positions_pipeline.books import identity
from positions_pipeline.books.classifications import first_of, with_classes
from positions_pipeline.books.guesses import UNKNOWN_MOVE
from positions_pipeline.books.identity import Listing
from positions_pipeline.books.kinds import IS_MONEY, of_words
from positions_pipeline.books.listings import SECURITY, as_table, find, listings_of, security_of_row
from positions_pipeline.books.lots import require_own_identifiers, sum_lots
from positions_pipeline.books.weights import (
    CASH,
    HOLDING,
    with_exact_values,
    with_offsets,
    with_prices,
    with_weights,
)
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.findings import Finding, stake
from positions_pipeline.model.schemas import TEXT, UNCLASSIFIED
from positions_pipeline.model.spelling import sector_key, sector_name
from positions_pipeline.model.tables import conform, derive, known_sum
from positions_pipeline.model.wording import grouped
from positions_pipeline.settings.kinds import BOND_TERMS, Kind

# The firm's own file wins over any vendor.
_PRECEDENCE = (Kind.SECURITIES, Kind.CONSTITUENTS, Kind.POSITIONS)
_AS_A_FEED_KNOWS_IT = ("isin", "cusip", "sedol", "ticker", "exchange", "name")


@dataclass(frozen=True)
class Close:
    """A day's holdings and benchmark members. Their `security` is a row number in `securities`."""

    holdings: pl.DataFrame
    members: pl.DataFrame
    securities: pl.DataFrame
    totals: pl.DataFrame
    """Each portfolio's net assets. A holding's value is its weight times this total."""
    doubts: Sequence[Finding] = ()
    """Findings about holdings that may have been matched to the wrong benchmark member."""

    def rows_of(self, kind: Kind) -> pl.DataFrame:
        rows = self.members if kind == Kind.CONSTITUENTS else self.holdings
        return rows.rename({rows.columns[0]: "account"})


def identify_and_weigh(
    holdings: pl.DataFrame, members: pl.DataFrame, reference: pl.DataFrame
) -> Close:
    holdings = holdings.rename({"market_value": "value"})
    holdings = with_offsets(with_exact_values(holdings), "portfolio_id")
    totals = holdings.lazy().group_by("portfolio_id").agg(value=known_sum(pl.col("value")))
    members = with_offsets(with_exact_values(members), "benchmark_id")
    theirs, member_listing = listings_of(members, Kind.CONSTITUENTS)
    ours, holding_listing = listings_of(holdings, Kind.POSITIONS)
    listings = theirs + ours + listings_of(with_classes(reference), Kind.SECURITIES)[0]
    # The securities file overrules a kind, so its own must not keep it from a match.
    loose = [x._replace(kind=None) if x.source == Kind.SECURITIES else x for x in listings]
    held = [group for group in identity.resolve(loose) if group[0] < len(theirs) + len(ours)]
    require_own_identifiers(theirs, [g for g in held if g[0] < len(theirs)], Kind.CONSTITUENTS)

    spellings = _sector_spellings(listings)
    merged = [_classified([listings[n] for n in group], spellings) for group in held]
    groups, securities = in_label_order(held, merged)
    require_agreement(reference, securities)
    members = members.with_columns(
        security_of_row(groups, member_listing),
        sector=derive(members, lambda s: spellings.get(sector_key(s or "")), "sector"),
    )
    filed = {n for n, each in enumerate(listings) if each.source == Kind.SECURITIES and each.sector}
    is_unfiled = pl.Series(map(filed.isdisjoint, groups), dtype=pl.Boolean)
    members = members.with_columns(pl.when(is_unfiled.gather(members["security"])).then("sector"))
    holdings = holdings.with_columns(security_of_row(groups, holding_listing + len(theirs)))
    # The benchmark or an alias may have shown that two of a portfolio's rows are one security.
    if any(sum(len(theirs) <= n < len(theirs) + len(ours) for n in group) > 1 for group in groups):
        holdings = sum_lots(holdings, "portfolio_id")
    members = sum_lots(members, "benchmark_id") if len(members) else members
    holdings, members = _weighed(holdings, "portfolio_id"), _weighed(members, "benchmark_id")
    close = Close(holdings, members, securities, totals.sort("portfolio_id").collect())
    return replace(close, doubts=list(_doubtful_matches(listings, groups, close)))


def in_label_order(
    groups: Sequence[list[int]], securities: Sequence[Listing]
) -> tuple[list[list[int]], pl.DataFrame]:
    """Gives each group's security its published `security_id`, and sorts both by that."""
    kinds = (x.kind or of_words(x.asset_class, x.ticker, x.name, x.security_id) for x in securities)
    securities = [each._replace(kind=kind) for each, kind in zip(securities, kinds, strict=True)]
    labels = identity.labels(securities)
    order = sorted(range(len(labels)), key=labels.__getitem__)
    unsorted = pl.when(IS_MONEY).then(pl.lit(CASH, TEXT)).otherwise(pl.lit(UNCLASSIFIED, TEXT))
    return [groups[n] for n in order], as_table(securities[n] for n in order).with_columns(
        pl.coalesce("sector", unsorted),
        mapped_id="security_id",
        security_id=pl.Series(sorted(labels), dtype=TEXT),
    )


def _doubtful_matches(
    listings: Sequence[Listing], groups: Sequence[list[int]], close: Close
) -> Iterator[Finding]:
    """If two companies share a ticker, a holding that matches by it would get the wrong return."""
    apart: dict[int, float] = {}
    for security, group in enumerate(groups):
        by_source = grouped((listings[n] for n in group), lambda listing: listing.source)
        if (ours := by_source.get(Kind.POSITIONS)) and (theirs := by_source.get(Kind.CONSTITUENTS)):
            ratio = identity.doubtful_price_ratio(identity.merge(ours), identity.merge(theirs))
            apart |= {security: ratio} if ratio else {}
    held = close.holdings.filter(pl.col("security").is_in(list(apart)))
    for portfolio, security, weight in held.select("portfolio_id", "security", "weight").rows():
        yield Finding(
            f"{close.securities['ticker'][security]} in {portfolio} is matched to the benchmark by "
            f"its ticker alone, and its two prices are {apart[security] - 1:.0%} apart.",
            portfolio,
            security=close.securities["security_id"][security],
            check="match_rate",
            stake_bp=stake(weight, UNKNOWN_MOVE),
            advice="Ask which price is right. If they are two securities, map an ISIN, `name` or "
            "`exchange` in both feeds.",
        )


def _weighed(rows: pl.DataFrame, entity_column: str) -> pl.DataFrame:
    schema = {entity_column: TEXT, "security": SECURITY, "sector": TEXT, **HOLDING}
    if rows.is_empty():
        return pl.DataFrame(None, schema)
    return conform(with_prices(with_weights(rows, entity_column)), schema)


def _sector_spellings(listings: list[Listing]) -> dict[str, str]:
    """Chooses one spelling for each sector, from the first source, and then the commonest."""
    uses = Counter((listing.source, listing.sector) for listing in listings if listing.sector)
    best_last = sorted(uses, key=lambda use: (-_PRECEDENCE.index(use[0]), uses[use]))
    return {sector_key(sector): sector for _, sector in best_last}


def _classified(listings: list[Listing], spellings: dict[str, str]) -> Listing:
    ranked = sorted(listings, key=lambda listing: _PRECEDENCE.index(listing.source))
    sector = next((listing.sector for listing in ranked if listing.sector), "")
    spelled, classes = spellings.get(sector_key(sector)), first_of(x.classes for x in ranked)
    merged = identity.merge(listings)._replace(sector=spelled, classes=classes)
    filed = ranked[0] if ranked[0].source == Kind.SECURITIES else Listing()
    own = {name: getattr(filed, name) for name in ("kind", *BOND_TERMS)}
    return merged._replace(**{name: value for name, value in own.items() if value is not None})


def in_force(rows: pl.DataFrame, date: dt.date) -> pl.DataFrame:
    if rows.is_empty():
        return rows
    return rows.filter(pl.col("from").fill_null(date) <= date, pl.col("to").fill_null(date) >= date)


def bearing_on(rows: pl.DataFrame, securities: pl.DataFrame) -> pl.DataFrame:
    """Returns the rows that describe one of `securities`, with its row number as `security`."""
    listings, listing_of_row = listings_of(rows, Kind.SECURITIES)
    numbered = securities.drop("security", strict=False).with_row_index("security")
    found = pl.Series("security", find(listings, numbered), SECURITY)
    return rows.with_columns(found.gather(listing_of_row)).drop_nulls("security")


def require_agreement(rows: pl.DataFrame, securities: pl.DataFrame) -> None:
    """Raises DeliveryError if the securities file gives one security two sectors or two ids."""
    if rows.is_empty():
        return
    sector = derive(rows, lambda name: sector_key(sector_name(name) or "") or None, "sector")
    described = rows.with_columns(sector=sector)
    by_security = bearing_on(described, securities).drop_nulls("sector")
    # Rows with two ids match no security, so they are looked for without their ids.
    ids = pl.col("security_id").drop_nulls().n_unique().over(_AS_A_FEED_KNOWS_IT)
    twins = described.filter(ids > 1, pl.any_horizontal(pl.col(_AS_A_FEED_KNOWS_IT).is_not_null()))
    for what, clashing in (
        ("sectors", by_security.filter(pl.col("sector").n_unique().over("security") > 1)),
        ("ids", bearing_on(twins.drop("security_id"), securities)),
    ):
        for first in clashing.head(1).to_dicts():
            numbers = clashing.filter(security=first["security"])["row"].to_list()
            raise DeliveryError(
                f"{first['feed']}: {first['file']}, rows {numbers} give "
                f"{securities['security_id'][first['security']]} two {what} on one day. Correct "
                "one, or say with `from` and `to` when each holds."
            )
