"""One day's Brinson-Fachler attribution effects, scaled for linking by Carino's method.

Interaction is included in selection. Each day's effects are multiplied by that day's Carino factor
and summed. Divided by the factor for the whole range, they add up exactly to the range's active
return. Contributions are linked in the same way, against a return of 0.
"""

from collections.abc import Sequence

import polars as pl

from positions_pipeline.books.period import FEES, UNEXPLAINED
from positions_pipeline.model.schemas import WEIGHTS

_OURS, _THEIRS = pl.col("portfolio_weight"), pl.col("benchmark_weight")
_OUR_RETURN, _THEIR_RETURN = pl.col("portfolio_return"), pl.col("benchmark_return")
_CONTRIBUTION = pl.col("portfolio_contribution")
_IS_HELD = (_OURS != 0) | (_THEIRS != 0)
_COUNTS = _IS_HELD | (_CONTRIBUTION != 0)


def carino(ours: pl.Expr, theirs: pl.Expr) -> pl.Expr:
    active = ours - theirs
    factor = (active / (1 + theirs)).log1p() / active
    return pl.when(active == 0).then(1 / (1 + ours)).otherwise(factor)


def other(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the parts of each portfolio's return that weight x return does not explain."""
    trading = pl.col("trading_contribution")
    line = pl.when(_OURS == 0).then("security_id")
    is_fees, is_unexplained = line.eq_missing(FEES), line.eq_missing(UNEXPLAINED)
    rest = _CONTRIBUTION - _OURS * _OUR_RETURN - trading
    return rows.group_by("portfolio_id").agg(
        trading=trading.sum(),
        fees=rest.filter(is_fees).sum(),
        unexplained_cash=rest.filter(is_unexplained).sum(),
        # A return counts income on its ex-date, but a contribution counts it when it is booked. A
        # return may also use the index's price where a contribution uses the custodian's.
        income_and_price_differences=rest.filter(~is_fees & ~is_unexplained).sum(),
    )


def by_group(
    rows: pl.DataFrame, factors: pl.DataFrame, levels: Sequence[str], *, split_currency: bool
) -> list[pl.DataFrame]:
    """Returns a table of groups for each of the columns `levels`, each within the one before.

    The effects of the groups within a group add up to that group's selection.
    """
    fx = 1 + pl.col("currency_return").fill_null(0)
    ours, theirs = ((1 + r) / fx - 1 if split_currency else r for r in (_OUR_RETURN, _THEIR_RETURN))
    counted = rows.lazy().filter(_COUNTS)
    above = counted.group_by("portfolio_id").agg(
        above=(_THEIRS * theirs).sum(), from_currency=(_THEIRS * (_THEIR_RETURN - theirs)).sum()
    )
    active, we_earned = _OURS - _THEIRS, pl.col("we_earned")

    def at(reference: str) -> pl.Expr:
        # If the benchmark holds nothing in a group, the group's whole effect is allocation.
        return pl.coalesce(active * pl.col(reference), we_earned)

    tables = []
    for depth in range(1, len(levels) + 1):
        keys = ["portfolio_id", *levels[:depth]]
        groups = counted.group_by(keys).agg(
            pl.col(*WEIGHTS, "portfolio_contribution").sum(),
            is_held=_IS_HELD.any(),
            we_earned=(_OURS * ours).sum(),
            they_earned=(_THEIRS * theirs).sum(),
            currency=(_OURS * (_OUR_RETURN - ours) - _THEIRS * (_THEIR_RETURN - theirs)).sum(),
            reference=_average(theirs, _THEIRS),
            our_return=_average(_OUR_RETURN, _OURS),
            their_return=_average(_THEIR_RETURN, _THEIRS),
        )
        groups, factor = groups.join(above, keys[:-1]), pl.col("factor")
        effects = groups.join(factors.lazy(), "portfolio_id").select(
            *keys,
            *WEIGHTS,
            pl.col("is_held").cast(pl.Float64),
            allocation=(at("reference") - at("above")) * factor,
            selection=(we_earned - pl.col("they_earned") - at("reference")) * factor,
            currency=(pl.col("currency") - active * pl.col("from_currency")) * factor,
            contribution=_CONTRIBUTION * pl.col("own_factor"),
            portfolio_return=pl.col("our_return").log1p(),
            benchmark_return=pl.col("their_return").log1p(),
        )
        tables.append(effects)
        above = groups.select(*keys, "from_currency", above="reference")
    return pl.collect_all(tables)


def by_holding(rows: pl.DataFrame, factors: pl.DataFrame) -> pl.DataFrame:
    """Returns each security's part of its portfolio's return, and of the active return."""
    effect = _OURS * _OUR_RETURN - _THEIRS * _THEIR_RETURN - (_OURS - _THEIRS) * pl.col("theirs")
    counted = rows.filter(_COUNTS).join(factors, "portfolio_id")
    return counted.select(
        *("portfolio_id", "security_id", "ticker", "name", "sector", _OURS, _THEIRS),
        is_held=_IS_HELD.cast(pl.Float64),
        effect=effect * pl.col("factor"),
        contribution=_CONTRIBUTION * pl.col("own_factor"),
        portfolio_return=pl.when(_IS_HELD).then(_OUR_RETURN.log1p()),
    )


def _average(returns: pl.Expr, weights: pl.Expr) -> pl.Expr:
    """The return of a group's securities, or null if it holds none.

    Shorts weigh by their size. By net weight, longs and shorts that nearly cancel would give a
    return of thousands of percent, and an allocation and a selection that cancel in turn.
    """
    size = weights.abs()
    return pl.when(size.sum() > 0).then((size * returns).sum() / size.sum())
