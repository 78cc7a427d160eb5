"""Turns a day's books into the side tables that are stored with `attribution_input`."""

import polars as pl

from positions_pipeline.books.inference import AT_THE_CLOSE
from positions_pipeline.books.ledger import Ledger
from positions_pipeline.books.listings import labelled
from positions_pipeline.books.period import Period
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import BASIS_POINT
from positions_pipeline.model.schemas import LEDGER, MOVEMENTS, NET_ASSETS
from positions_pipeline.model.tables import attach, conform
from positions_pipeline.settings.sections import CASH_BP

_APPLIED = ("split", "dividend", "cash", "receives", "ratio", "ends")


def net_assets(books: Ledger, portfolios: pl.DataFrame, day: Day) -> pl.DataFrame:
    """Returns each portfolio's totals, its returns, and the `proof` that they rest on."""
    is_booked, account = pl.col("is_booked"), pl.col("account")
    returns = books.rows.lazy().group_by(account).agg(portfolio_return=pl.sum("contribution"))
    limit = day.settings.limit("rolls_forward", "cash_bp", CASH_BP) * BASIS_POINT
    is_broken = account.is_in(books.movements.filter(rule=AT_THE_CLOSE)["account"].implode())
    is_broken |= pl.col("unexplained").abs() > limit * pl.col("base")
    if_proved = pl.when(is_booked, ~is_broken).then(pl.lit("transactions"))
    # A feed of weights alone has no values, though the ledger treats its weights as such.
    has_values = is_booked | pl.col("has_values")
    rows = attach(portfolios.join(returns.collect(), "account"), books.totals, ["account"])
    rows = rows.with_columns(
        pl.when(has_values).then(pl.col("opening_value", "base")).otherwise("opening_total"),
        pl.when(has_values).then("closing_value"),
        pl.when(is_booked).then("flow"),
        pl.col("management_fee").fill_null(0),
        portfolio_id=account,
        benchmark_return="their_total",
        proof=if_proved.otherwise(pl.lit("holdings")),
    )
    return conform(rows, NET_ASSETS).sort("portfolio_id")


def ledger_and_movements(
    books: Ledger, column: str, prefix: str, period: Period
) -> dict[str, pl.DataFrame]:
    def stored(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
        ids = period.securities["security_id"].gather(rows["security"])
        return conform(rows.with_columns(ids).rename({"account": column}), schema)

    ledger, movements = stored(books.rows, LEDGER), stored(books.movements, MOVEMENTS)
    return {f"{prefix}ledger": ledger, f"{prefix}movements": movements}


def actions(benchmarks: Ledger, period: Period) -> pl.DataFrame:
    """Returns the actions that were listed, and the splits that were taken from a benchmark."""
    listed = period.actions.summary.select("security", *_APPLIED, is_inferred=False)
    inferred = benchmarks.rows.select("security", split="inferred_split", is_inferred=True)
    applied = pl.concat([listed, inferred.drop_nulls().unique()], how="diagonal")
    applied = labelled(applied, period.securities).select("security_id", *_APPLIED, "is_inferred")
    return applied.sort("security_id", "split")


def corrections(period: Period, portfolios: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Returns the firm's `overrides` at today's close, and the `late_trades` booked today."""
    overridden = period.today.holdings.lazy().drop_nulls("override").collect()
    late = period.mentions["transactions"].filter("is_late")
    tables = {
        "overrides": labelled(overridden, period.securities).select(
            "portfolio_id", "security_id", "delivered_price", price="quote", reason="override"
        ),
        "late_trades": labelled(late, period.securities).select(
            "portfolio_id", "type", "security_id", "amount", trade_date="as_of"
        ),
    }
    is_published = pl.col("portfolio_id").is_in(portfolios["account"].implode())
    return {name: rows.filter(is_published).sort(rows.columns) for name, rows in tables.items()}
