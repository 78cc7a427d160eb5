"""Sets each portfolio beside its benchmark, security by security."""

import polars as pl

from positions_pipeline.transforms.lots import in_order


def pair(holdings: pl.DataFrame, members: pl.DataFrame, portfolios: pl.DataFrame) -> pl.DataFrame:
    """One row per portfolio and security that it or its benchmark holds.

    `portfolios` has one row for each, with the columns that pick its rows out of `members`.
    This is a full join. It is made of two small ones, so that no table of every portfolio's
    every benchmark member has to be built and searched.
    """
    keys = [name for name in portfolios.columns if name in members.columns]
    held = holdings.group_by("portfolio_id").agg(held="security")
    indexed = members.group_by(keys).agg("security")
    not_held = (
        portfolios.join(held, "portfolio_id")
        .join(indexed, keys, nulls_equal=True)
        .select("portfolio_id", pl.col("security").list.set_difference("held"))
        .explode("security")
        .drop_nulls()
    )
    rows = in_order(pl.concat([holdings, not_held], how="diagonal"), "portfolio_id")
    return (
        rows.lazy()
        .join(portfolios.lazy(), "portfolio_id", "left", maintain_order="left")
        .join(members.lazy(), [*keys, "security"], "left", nulls_equal=True, maintain_order="left")
        .collect()
    )


def described(rows: pl.DataFrame, securities: pl.DataFrame) -> pl.DataFrame:
    """Adds each security's label, ticker and name, and its sector if the benchmark gives none."""
    of_row = securities.select("security_id", "ticker", "name", "sector")[rows["security"]]
    return rows.with_columns(
        *of_row.drop("sector").get_columns(),
        sector=pl.coalesce("sector", of_row["sector"]),
        portfolio_weight=pl.col("portfolio_weight").fill_null(0),
        benchmark_weight=pl.col("benchmark_weight").fill_null(0),
    )
