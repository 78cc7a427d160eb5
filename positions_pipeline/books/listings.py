"""Turns rows into listings (distinct descriptions of a security), and back into securities."""

from collections.abc import Iterable, Sequence

import polars as pl

from positions_pipeline.books.identity import SAME_FEED_PRICE_RATIO, Listing, resolve
from positions_pipeline.books.kinds import IS_MONEY
from positions_pipeline.model import spelling
from positions_pipeline.model.schemas import DATE, NUMBER, TEXT, texts
from positions_pipeline.model.tables import conform, filled, look_up
from positions_pipeline.settings.kinds import DESCRIPTIONS, IDENTIFIERS, NAMING

SECURITY = pl.UInt32()
_TICKER, _ID = pl.col("ticker").cast(pl.String), pl.col("security_id").cast(pl.String)
LABEL = pl.when(_TICKER != _ID).then(pl.format("{} ({})", _TICKER, _ID)).otherwise(_ID)
_DESCRIBING = texts(*DESCRIPTIONS, "currency", "value_currency", "variant", "kind", "classes")
_DESCRIBING |= {"coupon": NUMBER, "maturity": DATE, "frequency": NUMBER, "day_count": TEXT}
_SCHEMA = _DESCRIBING | {"unit_value": NUMBER, "quote": NUMBER}
# A value may be rounded to a whole number, which limits the precision of value / quantity.
_ROUNDING = 0.5


def listings_of(rows: pl.DataFrame, source: str) -> tuple[list[Listing], pl.Series]:
    """Returns the distinct listings in `rows`, in a fixed order, and the index of each row's."""
    if rows.is_empty():
        return [], pl.Series(dtype=SECURITY)
    if not filled(rows, DESCRIPTIONS):
        rows = rows.with_columns(name=pl.lit(f"Unidentified in {source}", TEXT))
    keys = filled(rows, _DESCRIBING)
    prices = {"unit_value": _unit_value(rows).max(), "quote": _column(rows, "price").max()}
    # Prices are needed only to confirm a match by ticker, so not if every row has a `security_id`.
    is_settled = "security_id" in keys and not rows["security_id"].has_nulls()
    distinct = rows.lazy().group_by(keys).agg(**{} if is_settled else prices).collect().sort(keys)
    numbers = pl.Series("listing", range(len(distinct)), SECURITY)
    of_row = look_up(rows, distinct.select(keys), numbers)
    described = conform(distinct, _SCHEMA).to_dicts() or [{}]
    return [_tidied(Listing(**row, source=source)) for row in described], of_row


def security_of_row(groups: Sequence[Sequence[int]], listing_of_row: pl.Series) -> pl.Series:
    """Numbers each row's security by the group that holds its listing. Null if none does."""
    numbers = {listing: number for number, group in enumerate(groups) for listing in group}
    by_listing = [numbers.get(listing) for listing in range(int(listing_of_row.max() or 0) + 1)]  # type: ignore[arg-type]
    return pl.Series("security", by_listing, SECURITY).gather(listing_of_row)


def as_table(securities: Iterable[Listing]) -> pl.DataFrame:
    rows = [[getattr(security, name) for name in _SCHEMA] for security in securities]
    return pl.DataFrame(rows, _SCHEMA, orient="row").with_row_index("security")


def from_table(securities: pl.DataFrame, source: str) -> list[Listing]:
    """Reads a stored `securities` table. Its `mapped_id` is the id that a feed delivered."""
    described = conform(securities.with_columns(security_id="mapped_id"), _SCHEMA)
    return [_tidied(Listing(**row, source=source)) for row in described.to_dicts()]


def find(listings: list[Listing], securities: pl.DataFrame) -> list[int | None]:
    """Looks up each described security in `securities`. Returns its integer id there, or None."""
    held = [own._replace(source=str(n)) for n, own in enumerate(from_table(securities, ""))]
    numbers = securities["security"].to_list()
    found = {
        member - len(held): numbers[group[0]]
        for group in resolve(held + listings)
        for member in group
        if group[0] < len(held) <= member
    }
    return [found.get(number) for number in range(len(listings))]


def labelled(rows: pl.DataFrame, securities: pl.DataFrame) -> pl.DataFrame:
    """Adds each row's `security_id`, and a `label` for messages, in the form "ticker (id)"."""
    return rows.with_columns(securities.select("security_id", label=LABEL)[rows["security"]])


def with_variants(rows: pl.DataFrame, entity_column: str) -> pl.DataFrame:
    """Adds `variant`, which parts one identifier's lots that differ in class, currency or price."""
    names = filled(rows, NAMING)
    if not names:
        return rows
    identifier = pl.coalesce(names).alias("identifier")
    price = pl.coalesce(_unit_value(rows), _column(rows, "price"))
    kinds = filled(rows, ("asset_class", "currency"))
    has_several = pl.col(kinds).list.drop_nulls().list.len() > 1
    is_mixed = pl.any_horizontal(_are_apart(pl.col("highest"), pl.col("lowest")), has_several)
    lots = rows.lazy().group_by(identifier, *filled(rows, ["value_currency"]))
    spreads = lots.agg(pl.col(kinds).unique(), highest=price.max(), lowest=price.min())
    doubtful = spreads.filter(is_mixed).collect()["identifier"]
    if doubtful.is_empty():
        return rows
    rows = rows.with_row_index("position")
    suspects = rows.filter(identifier.is_in(doubtful.implode())).with_columns(identifier)
    variants = _variants(suspects, entity_column)
    return rows.join(variants, "position", "left", maintain_order="left").drop("position")


def _variants(rows: pl.DataFrame, entity_column: str) -> pl.DataFrame:
    is_balance = IS_MONEY & _column(rows, "quantity").abs().eq_missing(1)
    from_value = pl.when(~is_balance).then(_unit_value(rows))
    doubt = pl.when(from_value.is_not_null()).then(_ROUNDING / _column(rows, "quantity").abs())
    strong = [pl.col(name).is_not_null() for name in filled(rows, IDENTIFIERS[:-1])]
    is_ticker_alone = ~pl.any_horizontal(False, *strong) & _column(rows, "ticker").is_not_null()
    traits = ("feed", "value_currency", "asset_class", "currency", "name")
    rows = rows.select(
        pl.col("position", "identifier"),
        entity=entity_column,
        # Two companies may share a ticker, so prices under a ticker are compared across the whole
        # feed. Prices under a stronger identifier may differ between portfolios for innocent
        # reasons, so they are compared only within each portfolio or benchmark.
        scope=pl.when(~is_ticker_alone).then(entity_column),
        price=pl.coalesce(from_value, _column(rows, "price")),
        doubt=doubt.fill_null(0),
        **{name: _column(rows, name).cast(pl.String) for name in traits},
    ).sort("price", nulls_last=True)

    priced_alike = ("identifier", "scope", "value_currency")
    price, slack = pl.col("price"), pl.col("doubt")
    step = _are_apart(price - slack, (price + slack).shift())
    rows = rows.with_columns(band=step.fill_null(False).cum_sum().over(priced_alike))

    def where_several(name: str, *group: str) -> pl.Expr:
        return pl.when(pl.col(name).drop_nulls().n_unique().over(group) > 1).then(name)

    kinds = (where_several(n, "identifier", "entity", "feed") for n in ("asset_class", "currency"))
    band = where_several("band", *priced_alike) + 1
    variant = pl.concat_str(*kinds, band, separator=" ", ignore_nulls=True)
    return rows.select("position", variant=variant.replace("", None).cast(TEXT))


def _are_apart(higher: pl.Expr, lower: pl.Expr) -> pl.Expr:
    return higher - lower > (SAME_FEED_PRICE_RATIO - 1) * lower.abs()


def _unit_value(rows: pl.DataFrame) -> pl.Expr:
    """A future's value is its profit so far, which differs by lot, so its exposure is used."""
    worth = pl.coalesce(*filled(rows, ["exposure"]), _column(rows, "value"))
    quantity = _column(rows, "quantity")
    return pl.when(quantity != 0, worth != 0).then(worth / quantity)


def _column(rows: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name) if name in rows else pl.lit(None, NUMBER)


def _tidied(listing: Listing) -> Listing:
    listing = listing._replace(sector=spelling.sector_name(listing.sector))
    codes = (listing.isin, listing.cusip, listing.sedol)
    if listing.security_id or listing.ticker or listing.name or any(map(spelling.code, codes)):
        return listing
    # A listing with no identifier is named after its source, so that it never matches another's.
    return listing._replace(name=next(filter(None, codes), f"Unidentified in {listing.source}"))
