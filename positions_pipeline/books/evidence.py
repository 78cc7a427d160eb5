"""Adds to a ledger's rows what the rules of `witnesses` compare."""

import polars as pl

from positions_pipeline.books import guesses
from positions_pipeline.books.inference import common_growth
from positions_pipeline.books.ledger import Ledger
from positions_pipeline.books.positions import KEY, Q0, Q1, V0, V1
from positions_pipeline.books.transactions import TRADES, TRANSFERS
from positions_pipeline.books.witnesses import HAS_CASH, cash_shows, is_like_a_split
from positions_pipeline.model.tables import attach


def with_evidence(ledger: Ledger, min_split: float) -> pl.DataFrame:
    """Adds the price's own `move`, how far the quantity has `grown`, and who else agrees."""
    totals = ledger.totals.select("account", "unexplained", "turnover")
    rows = attach(attach(ledger.rows, _of_trades(ledger), KEY), totals, ["account"])
    clean = V0 - pl.col("opening_accrued").fill_null(0)
    unpaid = pl.when("is_booked").then("transferred").otherwise("leftover")
    is_own = pl.col("priced_by").is_in(["value", "quote"])
    # A fund that takes in money grows all its holdings, and that is no sign of a missing payment.
    pro_rata = V1.sum().over("account") * (1 - 1 / pl.col("common"))
    arrived = V1 * unpaid / Q1
    is_unpaid = pl.col("is_booked") | pl.col("is_index")
    is_unpaid |= cash_shows(arrived, guesses.PLAINLY * arrived)
    # A holding that grows was bought, unless the cash shows otherwise. Beside other trades the cash
    # may match by chance, and a money fund, whose units are worth 1, grows when money comes in.
    is_alone = ((unpaid != 0).sum().over("account") == 1) & (pl.col("closing_price") != 1)
    is_unbought = (Q0 == 0) | pl.col("is_booked") | (HAS_CASH & is_alone)
    is_newcomer = (unpaid > 0) & (Q1 > 0) & pl.col("is_counted") & is_unpaid & is_unbought
    largest_newcomer = pl.when(is_newcomer).then(arrived).max().over("account")
    own, growth = pl.col("own_return"), pl.col("raw_growth")
    rows = rows.with_columns(
        move=pl.when(Q0.ne_missing(0)).then((own * V0 - pl.col("income")) / clean),
        raw_growth=pl.when(Q0 != 0).then(Q1 / (Q1 - unpaid)).fill_nan(None),
        agrees_with_benchmark=is_own & _agree(1 + own, 1 + pl.col("their_return")),
        agrees_with_file=is_own & _agree(pl.col("price_ratio"), pl.col("filed_ratio")),
    ).with_columns(common=common_growth(growth))
    beyond = pl.col("unexplained") - pro_rata
    rows = rows.with_columns(grown=growth / pl.col("common"), unexplained_beyond=beyond)
    newcomer = pl.when(unpaid <= 0).then(largest_newcomer)
    return rows.with_columns(is_like_a_split=is_like_a_split(min_split), unpaid_newcomer=newcomer)


def _of_trades(ledger: Ledger) -> pl.DataFrame:
    """Returns what each position's booked trades and transfers say of its price."""
    units, cash, dealt = pl.col("units"), pl.col("cash"), pl.col("dealt")
    booked = ledger.movements.filter(units != 0, pl.col("origin") == "booked")
    close, closes = pl.col("closing_price"), pl.col("opening_price", "closing_price")
    for_options = pl.when(kind="option").then(guesses.FAR_FOR_AN_OPTION)
    far = for_options.otherwise(guesses.FAR_FROM_THE_CLOSES)
    is_trade = pl.col("type").is_in(TRADES) & (close > 0) & (pl.col("priced_by") != "sale")
    is_far = (dealt * far < pl.min_horizontal(closes)) | (dealt > far * pl.max_horizontal(closes))
    return (
        booked.join(ledger.rows.select(*KEY, closes, "kind", "priced_by"), KEY)
        .with_columns(dealt=pl.when(is_trade, cash * units < 0).then(-cash / units))
        .with_columns(far=pl.when(is_far).then(units * close + cash))
        .sort(pl.col("far").abs(), "row", descending=True, nulls_last=True)
        .group_by(KEY)
        .agg(
            dealt.first(),
            pl.first("file", "row").name.prefix("dealt_"),
            far_trades=pl.col("far").sum(),
            bought_accrued=(pl.col("accrued").abs() * units.sign()).sum(),
            transferred_for=pl.when(pl.col("type").is_in(TRANSFERS)).then("amount").sum(),
        )
    )


def _agree(own: pl.Expr, other: pl.Expr) -> pl.Expr:
    return own.is_close(other, rel_tol=guesses.AGREEING_RETURNS, abs_tol=1e-4).fill_null(False)
