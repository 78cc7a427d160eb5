"""The five comparisons that question a ledger's figures, as tests with an amount at stake.

A file often says a thing twice: as a value and as a price, or as a holding and as cash. Where the
two disagree, the stake is the change in gain under the other reading. A witness may also clear.
"""

from dataclasses import dataclass
from functools import cache

import polars as pl

from positions_pipeline.books import guesses
from positions_pipeline.books.inference import nearest_split, undoes_the_move
from positions_pipeline.books.kinds import IS_BOND, IS_CASH, IS_FORWARD, IS_FUTURE, IS_MONEY
from positions_pipeline.books.positions import FX, Q0, Q1, V0, V1

_GAIN, _TOTAL, _MOVE = pl.col("gain"), pl.col("own_return"), pl.col("move")
_RATIO, _GROWN = pl.col("price_ratio"), pl.col("grown")
_IS_BOOKED, _IS_INDEX = pl.col("is_booked"), pl.col("is_index")
_IS_OWN = pl.col("priced_by").is_in(["value", "quote"]) & ~IS_MONEY
_IS_USED = (pl.col("return_source") == "price") & ~IS_MONEY
_IS_MARKED_REAL = pl.col("split").eq_missing(1) | pl.col("closing_override").is_not_null()

_IS_UNCONFIRMED = _IS_USED & ~_IS_MARKED_REAL & ~pl.col("is_confirmed")
HAS_CASH = ~_IS_INDEX & (IS_CASH & (V1 != 0)).any().over("account")
_PAID = pl.col("received") + pl.col("charged")
FOR_MESSAGES = {
    "paid": _PAID,
    "growth_factor": 1 + _MOVE,
    "price_move": _RATIO - 1,
    "quote_move": pl.col("quote_ratio") - 1,
    "filed_move": pl.col("filed_ratio") - 1,
}
"""The figures that a rule's text may give, besides the columns of its row."""

LIST_IT = "List what happened in the corporate-actions file. A `split` of 1 marks a real move."
CHECK_THE_PRICE = (
    "Ask for a corrected price, or set one under [overrides]. A `split` of 1 in the "
    "corporate-actions file marks a real move."
)


@dataclass(frozen=True)
class Rule:
    test: pl.Expr
    at_stake: pl.Expr
    text: str
    """What is said of the security, with the row's columns in braces."""
    advice: str


def cash_shows(amount: pl.Expr, within: pl.Expr) -> pl.Expr:
    """True if the flow that an account's holdings imply is `amount`, give or take `within`."""
    flows = pl.col("unexplained", "unexplained_beyond")
    return pl.any_horizontal((flows - amount).abs() <= within.abs())


@cache
def value_and_price(has_rates: bool) -> list[Rule]:
    """A value is quantity x price, so the two move together, but for an accrual or a rate."""
    per_quote, shown = pl.col("value_per_quote"), pl.col("value_per_quote_move")
    is_foreign = pl.col("whole_currency").ne_missing(pl.col("account_currency"))
    by_currency = pl.when(shown.count() > 2).then(shown.median()).otherwise(1.0)
    # With no rates, only the other holdings in its currency can show how that currency moved.
    converted = _RATIO / shown * by_currency.over("account", "currency")
    quoted = pl.when(is_foreign & (not has_rates)).then(converted).otherwise("quote_ratio")
    power_of_ten = 10 ** per_quote.log10().round()
    is_unconverted = IS_BOND | per_quote.is_close(power_of_ten, rel_tol=guesses.VALUE_AND_PRICE)
    tight = pl.when(~is_foreign, is_unconverted).then(guesses.VALUE_AND_PRICE)
    # A quote may be rounded to a cent, and a value to a whole unit.
    rounding = 0.01 / pl.min_horizontal("opening_quote", "closing_quote").abs()
    rounding += 1 / pl.min_horizontal(V0.abs(), V1.abs())
    slack = tight.otherwise(guesses.AGREEING_RETURNS) + rounding
    theirs = 1 + pl.col("their_return")
    is_apart = pl.all_horizontal(
        _IS_USED,
        pl.col("priced_by") == "value",
        quoted != 0,
        *((growth / quoted - 1).abs() > slack for growth in (_RATIO, 1 + _TOTAL)),
        ((1 + _TOTAL - theirs).abs() < (quoted - theirs).abs()).ne_missing(True),
    )
    has_leapt = (pl.col("growth") / FX - 1).abs() > guesses.AGREEING_RETURNS
    corrected = "Ask for a corrected file: the value, the quantity or the price is wrong."
    return [
        Rule(
            pl.col("currency").cast(pl.String).str.head(2)
            != pl.col("closing_currency").cast(pl.String).str.head(2),
            _GAIN,
            "was in {currency} and is now in {closing_currency}.",
            "Ask which currency is right.",
        ),
        Rule(
            is_apart,
            V0 * pl.col("shares") * (_RATIO - quoted),
            "moved {price_move:+.1%} by its value and quantity, and {quote_move:+.1%} by its "
            "price.",
            f"{corrected} If it paid a coupon or paid down, list that in the corporate-actions "
            "file.",
        ),
        Rule(
            IS_CASH & has_leapt,
            _GAIN,
            "is cash, and its value for each unit moved {price_move:+.1%}.",
            corrected,
        ),
        Rule(
            _IS_USED & (pl.col("interest_in_doubt") != 0),
            pl.col("interest_in_doubt"),
            "is a bond whose value may or may not include its accrued interest.",
            "Set `accrued_in_value` for its feed.",
        ),
        Rule(
            (pl.col("bought_accrued") != 0)
            & pl.all_horizontal(pl.col("opening_accrued", "closing_accrued").is_null())
            & (pl.col("trading") / pl.col("bought_accrued") < -0.5),
            pl.col("bought_accrued"),
            "was traded with accrued interest, and its value has none.",
            "Map `accrued`, or `coupon` and `maturity` with `accrued_in_value = false`.",
        ),
    ]


@cache
def is_like_a_split(min_split: float) -> pl.Expr:
    """True where new units undo a price move, and neither an action nor the cash accounts for them.

    In a feed of weights and prices, this is a price that leaps while its weight does not.
    """
    is_counted, size = pl.col("is_counted"), _GROWN.log().abs()
    # A split leaves out less than one share, and rounded weights are less exact than a count.
    fraction = pl.max_horizontal(guesses.EXACT_RATIO, 0.9 / Q1.abs()).clip(None, 0.02)
    slack = pl.when(is_counted).then(fraction).otherwise(4 * guesses.EXACT_RATIO)
    is_exact = pl.any_horizontal(
        (grown / nearest_split(grown) - 1).abs() < slack for grown in (_GROWN, pl.col("raw_growth"))
    )
    # An index that is reset to fixed weights undoes most of its members' moves.
    undone = pl.when(_MOVE.abs() > guesses.VALUE_AND_PRICE).then(undoes_the_move(_GROWN))
    is_reset = ((undone.sum() > 1) & (undone.mean() > 0.5)).over("account")
    is_usual = pl.any_horizontal(
        is_exact & (is_counted | ~is_reset),
        ~is_counted & ~is_reset,
        size >= pl.lit(guesses.LARGE_SPLIT).log(),
        (_IS_INDEX | ~is_counted) & (_RATIO.log().abs() >= guesses.ORDINARY_MOVE),
    )
    bought = V1 * (1 - 1 / _GROWN)
    margin, has_cash = guesses.PLAINLY * bought, is_counted & ~_IS_INDEX & ~_IS_BOOKED
    is_sizeable = size >= pl.lit(1 + min_split).log() - 1e-9
    return pl.all_horizontal(
        _IS_USED,
        pl.col("split", "receives", "inferred_split").is_null(),
        undoes_the_move(_GROWN),
        pl.when(has_cash, cash_shows(bought, margin))
        .then(is_sizeable | is_exact)
        .otherwise(is_sizeable & is_usual & ~(has_cash & cash_shows(pl.lit(0), margin))),
    ).fill_null(False)


@cache
def holdings_and_cash(min_split: float) -> list[Rule]:
    """A holding changes by a trade, which the cash shows, or an action, which the price shows."""
    is_unbooked, listed = _IS_USED & ~_IS_BOOKED, pl.col("listed_income")
    for_bonds = pl.when(IS_BOND, shares=1).then(guesses.LARGEST_COUPON)
    effect = 1 + _TOTAL - _RATIO
    is_visible = effect.abs() > for_bonds.otherwise(guesses.VISIBLE_ACTION)
    is_wider = (1 + _TOTAL).log().abs() > _RATIO.log().abs()
    is_split_done = pl.col("counted_ratio").is_close(pl.col("split"), rel_tol=0.01)
    is_split_done &= _TOTAL.abs() < guesses.ORDINARY_MOVE
    is_listed = pl.col("file").is_not_null() & is_unbooked & ~_IS_MARKED_REAL
    proceeds, coupon = Q0 * pl.col("payout"), Q0 * pl.col("coupon_paid")
    dividend, unaccrued = listed / V0, listed + pl.col("accrual_earned")
    is_unshown = (dividend > guesses.DAILY_INCOME) & (_MOVE > -dividend / 2)
    pays_a_coupon = is_listed & IS_BOND & (pl.col("opening_accrued") != 0) & (listed != 0)
    is_unsettled = pl.any_horizontal(
        (each.abs() > guesses.VISIBLE_ACTION * V0.abs()) & cash_shows(-each, guesses.PLAINLY * each)
        for each in (proceeds, _GAIN)
    )
    unnamed_income = pl.when(IS_CASH).then("received").sum().over("account")
    is_unpaid = (pl.col("received") == 0) & (unnamed_income < guesses.LEFT_AFTER_TAX * coupon)
    is_payout = cash_shows(-_GAIN, guesses.EXACTLY * _GAIN)
    is_payout &= _TOTAL.abs() > guesses.VISIBLE_PAYMENT
    # Beside other trades the cash may match by chance. A quantity of 1 is often no count at all.
    is_alone = (pl.col("leftover") == 0).all().over("account") | ((Q0 == 1) & (Q1 == 1))
    return [
        Rule(
            is_unbooked & pl.col("repeated_at").is_not_null(),
            pl.max_horizontal(listed.abs(), proceeds.abs(), (V0 * (pl.col("shares") - 1)).abs()),
            "has one event listed twice, at {repeated_at}.",
            "Remove the repeat. If these are two payments, list one row with their sum, or put one "
            "of them under `cash`.",
        ),
        Rule(
            is_listed & pl.col("was_listed_before") & is_unshown,
            listed,
            "is listed as paying the dividend that it paid at the previous close, and its price "
            "does not show it.",
            "Check the dividend's date in the corporate-actions file.",
        ),
        Rule(
            is_listed & is_visible & is_wider & is_split_done.ne_missing(True),
            V0 * effect,
            "moved {price_move:+.1%}, and returns {own_return:+.1%} with the action in {file}, "
            "row {row}, which its prices do not show.",
            "Check the action's date, its direction and its unit: an amount is per unit of "
            "quantity, in the unit of the price unless the file has a `currency` column.",
        ),
        Rule(
            pays_a_coupon & (unaccrued.abs() > guesses.VALUE_AND_PRICE * V0.abs()),
            unaccrued,
            "is listed as paying a coupon, and its accrued income does not show it.",
            "Check the payment's date and amount in the corporate-actions file.",
        ),
        Rule(
            _IS_BOOKED & (coupon != 0) & is_unpaid & (Q1 != 0) & pl.col("closing_owed").is_null(),
            coupon,
            "has a coupon due, and no income is booked on it.",
            "If the custodian books it later, list it in the corporate-actions file as a "
            "`dividend` with its `pay_date`.",
        ),
        Rule(
            is_listed & HAS_CASH & (pl.col("shares") == 0) & is_unsettled,
            pl.max_horizontal(proceeds.abs(), _GAIN.abs()),
            "ends by the action in {file}, row {row}, and the cash does not show those proceeds.",
            "Check the action's terms. An amount is per unit of quantity.",
        ),
        Rule(
            pl.col("is_like_a_split") & ~(pl.col("is_confirmed") & pl.col("is_unsplit_elsewhere")),
            V0 * _MOVE,
            "moved {move:+.1%} while its value stayed about level, as an unlisted split would.",
            LIST_IT,
        ),
        Rule(
            _IS_USED
            & ~_IS_MARKED_REAL
            & pl.col("receives").is_null()
            & (_GAIN / pl.col("unpaid_newcomer") + 1).abs().le(guesses.UNDOES_WITHIN)
            & (-_MOVE >= pl.when(_IS_INDEX).then(guesses.ORDINARY_MOVE).otherwise(min_split)),
            _GAIN,
            "moved {move:+.1%}, and new units that nothing paid for have that value, as after "
            "an unlisted spin-off.",
            LIST_IT,
        ),
        Rule(
            _IS_UNCONFIRMED & ~_IS_BOOKED & HAS_CASH & is_alone & ~IS_FUTURE & is_payout,
            _GAIN,
            "moved {own_return:+.1%}, and the cash moved back by just that amount.",
            "If it paid out, list that in the corporate-actions file. If it is a balance, name "
            "its asset class in `cash_classes`, or give it a `kind` in a [securities] file.",
        ),
    ]


@cache
def prices_alone(max_fall: float) -> list[Rule]:
    """A price that no second source confirms, and that no market would give."""
    is_open, is_option = _IS_UNCONFIRMED & ~IS_FORWARD, pl.col("kind").eq_missing("option")
    has_expired = _IS_BOOKED & is_option & (Q1 == 0)
    fall = pl.when(is_option).then(max(max_fall, guesses.MAX_FALL_OF_AN_OPTION)).otherwise(max_fall)
    is_written_off = ((pl.col("shares") == 0) | has_expired) & (_MOVE < 0)
    # A future's price can fall below nothing, but a wrong sign only mirrors it.
    is_negative = IS_FUTURE & (_MOVE < -1) & ((_MOVE + 2).abs() > guesses.ORDINARY_MOVE)
    return [
        Rule(
            is_open & (V1 == 0) & (Q1 != 0) & (pl.col("closing_price") == 0),
            pl.max_horizontal(_GAIN.abs(), pl.col("transferred_for").abs()),
            "is priced at 0.",
            CHECK_THE_PRICE,
        ),
        Rule(
            is_open & ~IS_FUTURE & (V0 == 0) & (Q0 != 0),
            _GAIN,
            "was priced at 0 at the opening, and is not at the close.",
            CHECK_THE_PRICE,
        ),
        Rule(
            is_open & is_leap(_MOVE, fall) & is_leap(_TOTAL, fall) & ~is_written_off & ~is_negative,
            V0 * _TOTAL,
            "moved {move:+.1%}, to {growth_factor:.3g} times its last price.",
            CHECK_THE_PRICE,
        ),
    ]


def is_leap(move: pl.Expr, max_fall: float | pl.Expr) -> pl.Expr:
    return (1 + move < 1 - max_fall) | ((1 + move) * (1 - max_fall) > 1)


@cache
def gain_and_base() -> list[Rule]:
    """Income, costs and trading are small beside the base, unless a flow or the base is wrong."""
    paid, base, trading = _PAID.abs(), pl.col("base"), pl.col("trading")
    in_all = trading.sum().over("account")
    is_large = in_all.abs() > guesses.LARGE_GAIN * base
    is_large |= pl.col("turnover") > guesses.LARGE_TURNOVER * base
    return [
        Rule(
            _IS_BOOKED
            & (paid > guesses.LARGE_PAYMENT * base)
            & (paid > guesses.LARGE_YIELD * V0.abs()),
            paid,
            "has income or costs of {paid:,.2f}, against a base of {base:,.2f}.",
            "If it is a deposit or a withdrawal, correct its type. If the account has been "
            "emptied, give the account its last day under [portfolios].",
        ),
        Rule(
            _IS_BOOKED & is_large & (trading != 0),
            trading,
            "gained {trading:,.2f} by trading that dwarfs the base of {base:,.2f}.",
            "Check the trades' amounts. If money came and went within the day, see `flows_at`.",
        ),
    ]


@cache
def two_prices(max_gap: float) -> list[Rule]:
    """Two sources of one security's price or return agree, with or without the day's income."""
    stated, theirs, price = pl.col("stated_return"), pl.col("their_return"), pl.col("closing_price")
    income = pl.col("income") / V0
    without_income = _TOTAL - income - theirs + pl.col("their_yield").fill_null(0)
    gap = pl.min_horizontal((_TOTAL - theirs).abs(), without_income.abs())
    from_the_file = (_RATIO - pl.col("filed_ratio")).abs() * pl.col("shares")
    # A feed's own return is right across a split, which its prices are not.
    readings = [_TOTAL, (1 + _TOTAL) * pl.col("raw_growth") - 1, theirs]
    is_contradicted = pl.min_horizontal((stated - each).abs() for each in readings) > max_gap
    their_price, dealt = pl.col("their_price"), pl.col("dealt")
    off = (price / their_price - 1).abs()
    is_nearer_theirs = (dealt - their_price).abs() < (dealt - price).abs()
    ask = "Ask which is right. To use a price of your own, set it under [overrides]."
    is_own = _IS_OWN & (pl.col("return_source") != "feed")
    in_the_benchmark = pl.col("their_weight") * pl.col("base")

    def is_theirs(own: str, tolerance: float) -> pl.Expr:
        return pl.col(own).is_close(their_price, rel_tol=tolerance)

    lags = is_theirs("opening_price", 1e-6) & ~is_theirs("closing_price", guesses.VALUE_AND_PRICE)
    is_unconverted = is_theirs("closing_quote", 1e-3) & ~is_theirs("closing_price", 1e-3)

    return [
        Rule(
            _IS_OWN & (pl.col("return_source") == "feed") & is_contradicted & _TOTAL.is_not_null(),
            V0 * (stated - _TOTAL),
            "has a return of {stated_return:+.2%} in its feed, and {own_return:+.2%} by its "
            "prices.",
            "If that column is not the day's return, set `columns.return = []`. If it is in "
            'percent, set `return_unit = "percent"`.',
        ),
        Rule(
            is_own & (from_the_file > max_gap),
            V0 * from_the_file,
            "moved {price_move:+.2%}, and {filed_move:+.2%} in the [prices] file.",
            ask,
        ),
        Rule(
            is_own & (gap > max_gap) & from_the_file.is_null(),
            pl.max_horizontal(V0.abs(), in_the_benchmark) * gap,
            "moved {own_return:+.2%}, and {their_return:+.2%} in {benchmark_id}.",
            ask,
        ),
        Rule(
            is_own & (pl.col("their_ratio") != 1) & (gap > guesses.VALUE_AND_PRICE) & lags,
            in_the_benchmark * gap,
            "closes in {benchmark_id} at the portfolio's price of the day before.",
            "Ask for the benchmark's file of this day, and check `lag`.",
        ),
        Rule(
            is_own & (pl.col("fx") != 1) & is_unconverted,
            in_the_benchmark * (pl.col("fx") - 1),
            "is priced in {currency}, and so is its row in {benchmark_id}, which names no "
            "currency.",
            "Map `currency` for the benchmark's feed, or set its `currency`.",
        ),
        Rule(
            _IS_OWN & (Q0 == 0) & (off > max_gap) & is_nearer_theirs,
            Q1 * (price - their_price),
            "closed at {closing_price:,.6g} for each unit, and at {their_price:,.6g} in "
            "{benchmark_id}.",
            ask,
        ),
        Rule(
            (pl.col("far_trades") != 0) & (off <= max_gap).ne_missing(True) & ~_IS_MARKED_REAL,
            pl.col("far_trades"),
            "closed at {closing_price:,.6g} for each unit, and was traded at {dealt:,.6g} in "
            "{dealt_file}, row {dealt_row}.",
            "Ask whether the closing value or the trade is wrong.",
        ),
        Rule(
            (pl.col("priced_by") == "transfer") & (_MOVE.abs() > max_gap),
            V0 * _MOVE,
            "left in kind at {move:+.1%} from its last price, which may be what it once cost.",
            "List its closing price in a [prices] file.",
        ),
    ]
