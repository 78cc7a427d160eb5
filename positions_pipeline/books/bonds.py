"""Works out a bond's interest from its coupon and maturity, where no file gives its accrual.

A value that includes accrued interest falls when a coupon is paid, and the coupon is then income. A
clean value gets the accrued interest added at both closes.
"""

import datetime as dt
import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from positions_pipeline.books.kinds import IS_BOND
from positions_pipeline.books.positions import FX, Q0, WHENS
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.schemas import NUMBER, numbers
from positions_pipeline.model.tables import attach
from positions_pipeline.settings.kinds import BOND_TERMS

_PER_FACE = numbers("opening_interest", "closing_interest", "coupons")
_USUAL_FREQUENCY, _USUAL_DAY_COUNT = 2, "30/360"
# Accrued interest is never this much of a bond's value, so a wider gap is a pool's factor.
_MOST_ACCRUED = 0.1


def with_interest(rows: pl.DataFrame, opened: dt.date, date: dt.date) -> pl.DataFrame:
    """Adds `coupon_paid` and `redeemed_at` for each unit, and accrues interest on clean values.

    `interest_in_doubt` is what a bond earned, if nothing says which sort of value it has.
    """
    has_no_accrual = pl.all_horizontal(pl.col("opening_accrued", "closing_accrued").is_null())
    terms = rows.filter(IS_BOND, pl.col("maturity") > opened).select(BOND_TERMS).unique()
    if terms.is_empty():
        unknown = ("coupon_paid", "redeemed_at", "interest_in_doubt")
        return rows.with_columns(pl.lit(None, NUMBER).alias(name) for name in unknown)
    interest = pl.DataFrame(list(_interest(terms, opened, date)), _PER_FACE, orient="row")
    rows = attach(rows, terms.hstack(interest), list(BOND_TERMS))
    faces = {f"{when}_face": _face_of_a_unit(when) for when in WHENS}
    rows = rows.with_columns(pl.when(IS_BOND, has_no_accrual).then(pl.col(*_PER_FACE)), **faces)
    rows = rows.with_columns(
        closing_face=pl.coalesce("closing_face", pl.col("opening_face") * FX),
        is_dirty=pl.coalesce("accrued_in_value", *map(_is_dirty_by_its_price, WHENS)),
    )
    is_dirty, face, coupons = pl.col("is_dirty"), pl.col("closing_face"), pl.col("coupons")
    for when in WHENS:
        accrued = pl.col(f"{when}_quantity") * pl.col(f"{when}_face") * pl.col(f"{when}_interest")
        accrued = pl.when(~is_dirty).then(accrued)
        value = pl.col(f"{when}_value") + accrued.fill_null(0)
        rows = rows.with_columns(value, pl.coalesce(f"{when}_accrued", accrued))
    earned = pl.col("closing_interest") - pl.col("opening_interest") + coupons
    # With transactions, the coupon is booked whichever sort of value it is.
    at_stake = pl.max_horizontal(earned, pl.when(~pl.col("is_booked")).then(coupons))
    matures = pl.col("maturity").is_between(opened, date, "right")
    return rows.with_columns(
        coupon_paid=pl.when(is_dirty.is_not_null(), coupons > 0).then(coupons * face),
        redeemed_at=pl.when(IS_BOND, matures).then(face),
        interest_in_doubt=pl.when(is_dirty.is_null()).then(at_stake * face * Q0),
    )


def _face_of_a_unit(when: str) -> pl.Expr:
    """A unit is 1, 100 or 1,000 of face in the bond's currency, times any pool's factor."""
    quantity = pl.col(f"{when}_quantity")
    unit = pl.when(f"{when}_is_counted", quantity != 0).then(pl.col(f"{when}_value") / quantity)
    quote, rate = pl.col(f"{when}_quote"), pl.col(f"{when}_rate")
    by_its_price = pl.when(quote > 0).then(unit / quote * 100)
    whole = rate * 10 ** (pl.coalesce(by_its_price, unit) / rate).log10().round().clip(0)
    is_whole = by_its_price.is_close(whole, rel_tol=_MOST_ACCRUED).fill_null(whole.is_finite())
    return pl.when(unit > 0).then(pl.coalesce(pl.when(is_whole).then(whole), by_its_price, unit))


def _is_dirty_by_its_price(when: str) -> pl.Expr:
    face, clean = pl.col(f"{when}_face"), pl.col(f"{when}_quote") / 100
    over = pl.col(f"{when}_value") / pl.col(f"{when}_quantity") / face - clean
    interest = pl.col(f"{when}_interest")
    # In another currency, the custodian's own rate can hide the interest.
    is_own = pl.col("whole_currency").eq_missing(pl.col("account_currency"))
    return pl.when(over.is_finite(), interest > 0, is_own).then(over > interest / 2)


def _interest(terms: pl.DataFrame, opened: dt.date, date: dt.date) -> Iterator[list[float]]:
    """Yields the interest accrued at each close, and the coupons paid, on a face of 1."""
    import QuantLib as ql  # It takes a while to load, and most firms never need it.

    def day(own: dt.date) -> Any:
        return ql.Date(own.day, own.month, min(own.year, ql.Date.maxDate().year() - 1))

    for coupon, maturity, frequency, day_count in terms.rows():
        schedule = ql.MakeSchedule(
            day(opened) - ql.Period(2, ql.Years),
            day(maturity),
            ql.Period(int(frequency or _USUAL_FREQUENCY)),
            calendar=ql.NullCalendar(),
            endOfMonth=ql.Date.isEndOfMonth(day(maturity)),
            backwards=True,
        )
        counter = _day_counter(ql, day_count or _USUAL_DAY_COUNT)
        leg = ql.FixedRateLeg(schedule, counter, [1.0], [(coupon or 0) / 100], ql.Unadjusted)
        accrued = [ql.CashFlows.accruedAmount(leg, False, day(each)) for each in (opened, date)]
        paid = sum(flow.amount() for flow in leg if day(opened) < flow.date() <= day(date))
        yield [*accrued, paid]


def _day_counter(ql: Any, written: str) -> Any:
    counters = {
        "30u?360(us|usa|bondbasis|isda)?": ql.Thirty360(ql.Thirty360.USA),
        "30e360(isda|icma|isma)?|30360(e|icma|isma)": ql.Thirty360(ql.Thirty360.European),
        "aa(icma|isma|bond)?": ql.ActualActual(ql.ActualActual.ISMA),
        "aaisda": ql.ActualActual(ql.ActualActual.ISDA),
        "a360": ql.Actual360(),
        "a365(f|fixed)?": ql.Actual365Fixed(),
    }
    word = re.sub(r"act(ual)?", "a", re.sub(r"[\W_]", "", written.lower()))
    for spellings, counter in counters.items():
        if re.fullmatch(spellings, word):
            return counter
    raise DeliveryError(
        f"The day count {written!r} is not known. Write 30/360, 30E/360, ACT/ACT, ACT/360 or "
        "ACT/365, or set `columns.day_count = []` for its feed."
    )
