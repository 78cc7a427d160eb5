"""Joins each portfolio's holdings to its benchmark's members, and reads a `Close` back."""

from collections.abc import Iterator

import polars as pl

from positions_pipeline.books.blends import as_shares
from positions_pipeline.books.listings import SECURITY
from positions_pipeline.books.lots import place_in_order
from positions_pipeline.books.securities import Close
from positions_pipeline.books.weights import HOLDING
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.schemas import NUMBER, TEXT, WEIGHTS, texts
from positions_pipeline.model.tables import Tables, conform, distinct_values, filled

_FIGURES = ("weight", "price", "return", "quantity", "quote", "accrued", "exposure", "unrealised")
_AS_JOINED = {name: f"portfolio_{name}" for name in _FIGURES}
_NAMES = ("portfolio_id", "benchmark_id", "security_id", "ticker", "name", "sector")


def join_benchmarks(close: Close, day: Day) -> Tables:
    portfolios, held = benchmarks_of(close.holdings, day), close.holdings
    members = close.members.select("benchmark_id", "security", "sector", "weight")
    members = pl.concat([members, *_blends(close, day)]).rename({"weight": "benchmark_weight"})
    held = held.select("portfolio_id", "security", "weight", *_details(held))
    held_by = (
        pl.when(pl.col("portfolio_weight").is_null())
        .then(pl.lit("benchmark", TEXT))
        .when(pl.col("benchmark_weight").is_null())
        .then(pl.lit("portfolio", TEXT))
        .otherwise(pl.lit("both", TEXT))
    )
    paired = pair(held.rename(_AS_JOINED, strict=False), members, portfolios, close.securities)
    rows = paired.with_columns(pl.col(WEIGHTS).fill_null(0), held_by=held_by).collect()
    labels = close.securities["security_id"].gather(close.members["security"])
    side_tables = {
        "unmatched": rows.select(*_NAMES, "held_by", *WEIGHTS).filter(pl.col("held_by") != "both"),
        "securities": close.securities.drop("security"),
        "totals": close.totals,
        # Stored once, and not for each portfolio.
        "benchmarks": close.members.with_columns(labels).drop("security"),
    }
    return Tables(rows.with_columns(as_of=day.date), side_tables)


def as_close(joined: Tables) -> Close:
    securities = joined.side_tables["securities"].with_row_index("security")
    labels = pl.Enum(securities["security_id"].cast(pl.String))
    number = pl.col("security_id").cast(labels).to_physical().cast(SECURITY)
    rows = joined.rows.rename({theirs: ours for ours, theirs in _AS_JOINED.items()})
    held = rows.lazy().filter(pl.col("held_by") != "benchmark")
    holdings = held.select("portfolio_id", "weight", *_details(rows), security=number).collect()
    members = joined.side_tables["benchmarks"].with_columns(security=number)
    return Close(
        conform(holdings, {"portfolio_id": TEXT, "security": SECURITY, **HOLDING}),
        conform(members, {"benchmark_id": TEXT, "security": SECURITY, "sector": TEXT, **HOLDING}),
        securities,
        joined.side_tables["totals"],
    )


def benchmarks_of(holdings: pl.DataFrame, day: Day) -> pl.DataFrame:
    rows = [(name, day.benchmark_of(name)) for name in distinct_values(holdings["portfolio_id"])]
    return pl.DataFrame(rows, texts("portfolio_id", "benchmark_id"), orient="row")


def without_benchmark(close: Close, day: Day) -> Iterator[Finding]:
    """With several feeds, a missing benchmark shows only once their deliveries are combined."""
    if all(feed.may_be_empty for feed in day.settings.constituents):
        return
    delivered = set(close.members["benchmark_id"].unique())
    for benchmark in benchmarks_of(close.holdings, day)["benchmark_id"].unique().drop_nulls():
        for part in (each for each in day.settings.parts_of(benchmark) if each not in delivered):
            said = f"{part} has no members: no feed delivered it. Ask for it."
            yield Finding(said, benchmark=part, check="all_present")


def _details(holdings: pl.DataFrame) -> list[str]:
    return filled(holdings, list(HOLDING)[1:])


def _blends(close: Close, day: Day) -> list[pl.DataFrame]:
    """Returns each blend's members at target weights. They drift only in `attribution_input`."""
    return [
        close.members.join(as_shares(blend.weights), "benchmark_id")
        .group_by("security")
        .agg(pl.col("sector").max(), weight=(pl.col("weight") * pl.col("share")).sum())
        .select(pl.lit(name, TEXT).alias("benchmark_id"), "security", "sector", "weight")
        .cast({"weight": NUMBER})
        for name, blend in day.settings.blends.items()
    ]


def pair(
    held: pl.DataFrame, members: pl.DataFrame, portfolios: pl.DataFrame, securities: pl.DataFrame
) -> pl.LazyFrame:
    """Returns a row for each portfolio and each security that it or its benchmark holds, in order.

    `portfolios` has the columns that select each one's benchmark in `members`. This is a full join,
    done in steps so as not to search and sort every benchmark's members for every portfolio.
    """
    keys = [name for name in portfolios.columns if name in members.columns]
    place = place_in_order(portfolios, "portfolio_id")
    held = held.lazy().with_columns(place=place).collect()
    held = held if held["place"].is_sorted() else held.sort("place")
    not_held = (
        portfolios.lazy()
        .join(held.lazy().group_by("portfolio_id").agg(held="security"), "portfolio_id")
        .join(members.lazy().group_by(keys).agg("security"), keys, nulls_equal=True)
        .select("portfolio_id", pl.col("security").list.set_difference("held"))
        .explode("security")
        .drop_nulls()
        .with_columns(place=place)
        .sort("place")
        .match_to_schema(held.schema, missing_columns="insert")
    )

    def described(name: str) -> pl.Expr:
        return pl.lit(securities[name]).gather(pl.col("security"))

    return (
        held.lazy()
        .merge_sorted(not_held, "place")
        .drop("place")
        .join(portfolios.lazy(), "portfolio_id", "left", maintain_order="left")
        .join(members.lazy(), [*keys, "security"], "left", nulls_equal=True, maintain_order="left")
        .with_columns(map(described, ("security_id", "ticker", "name")))
        .with_columns(pl.coalesce("sector", described("sector")))
    )
