"""Income that is in a holding's value as `accrued`, counted once: when it is earned."""

import polars as pl

# Exchange rates and a day's interest move an accrual a little. A payment takes much of it away.
_LEFT_AFTER_A_PAYMENT = 0.8
# A dividend may be accrued net of tax.
_LEAST_ACCRUED_SHARE = 0.5


def with_accrued_income(rows: pl.DataFrame) -> pl.DataFrame:
    """Corrects `held` and `paid`, which are what one opening unit is worth and was paid.

    - A listed dividend that shows as a rise in the accrual is in the value already.
    - An accrual that falls with nothing listed was paid out in cash.

    `unaccrued` is what a listed payment has beyond the accrual that it should have replaced.
    """
    paid, is_in_price = pl.col("paid"), pl.col("is_by_value") & pl.col("end").is_not_null()
    opening = pl.col("accrued").fill_null(0) / pl.col("quantity")
    closing = pl.col("closing_accrued").fill_null(0)
    # Interest accrues on each unit that is held. A dividend stays owed on the opening shares,
    # whatever is traded afterwards. The reading that leaves less unexplained is taken.
    on_each_unit = closing / pl.col("closing_quantity") * pl.col("shares")
    on_the_opening = closing / pl.col("quantity")
    unexplained = [(reading - opening - paid).abs() for reading in (on_each_unit, on_the_opening)]
    accrued = pl.when(unexplained[1] < unexplained[0]).then(on_the_opening).otherwise(on_each_unit)

    change = pl.when(is_in_price).then(accrued - opening).fill_nan(0).fill_null(0)
    was_paid_out = (opening > 0) & (change < -(1 - _LEFT_AFTER_A_PAYMENT) * opening)
    is_accrued = (paid > 0) & (change >= _LEAST_ACCRUED_SHARE * paid)
    return rows.with_columns(
        held=pl.col("held")
        + pl.when(is_in_price).then(accrued - on_each_unit).fill_nan(0).fill_null(0),
        paid=pl.when(is_accrued)
        .then(0.0)
        .when(was_paid_out & (paid == 0))
        .then(-change)
        .otherwise(paid),
        unaccrued=pl.when(is_in_price, opening > 0, paid > 0, ~is_accrued).then(paid + change),
    )
