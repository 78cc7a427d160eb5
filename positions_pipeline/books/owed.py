"""Finds what an account owes or is owed at a close, where its custodian's holdings leave that out.

Trades that have not settled, and dividends that have not been paid, become positions. They are
worked out afresh from the earlier days' tables, so a rerun gives the same rows.
"""

import datetime as dt

import polars as pl

from positions_pipeline.books import actions
from positions_pipeline.books.currencies import Rates, whole_of
from positions_pipeline.books.earlier import awaiting, booked_since, days_back
from positions_pipeline.books.guesses import LEFT_AFTER_TAX
from positions_pipeline.books.listings import SECURITY
from positions_pipeline.books.period import Closes, Period, ReferenceRows, unsettled_line
from positions_pipeline.books.positions import KEY, OWED
from positions_pipeline.books.transactions import INCOME, TRANSFERS
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.schemas import DATE, numbers, texts
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import conform, derive, stack
from positions_pipeline.model.wording import place_of
from positions_pipeline.settings.kinds import DESCRIPTIONS, IDENTIFIERS

LONGEST_SETTLEMENT = dt.timedelta(days=45)
PAID_EARLY, PAID_LATE = dt.timedelta(days=7), dt.timedelta(days=10)
"""A custodian may book a dividend this long before or after its pay date."""
# A correction to one of the last days may add a trade that is still open.
_USUAL_SETTLEMENT_DAYS = 2
_DIVIDEND = texts("portfolio_id", *DESCRIPTIONS, "currency") | numbers("amount")
_DIVIDEND |= {"ex_date": DATE, "pay_date": DATE}
_EARLIEST_PAYMENT = pl.max_horizontal("ex_date", pl.col("pay_date") - PAID_EARLY)


def open_items(
    today: pl.DataFrame, closes: Closes, references: ReferenceRows, day: Day
) -> tuple[dict[str, pl.DataFrame], list[Finding]]:
    """Returns what may be owed at either close, and the income that may have paid the dividends."""
    today = today.drop("is_late").with_columns(booked_on=day.date)
    trades, findings = _unsettled(today, closes, day)
    dividends, unknown = _dividends(closes, references, day)
    payments, is_income = today.clear(), pl.col("type") == INCOME
    if first := dividends.select(_EARLIEST_PAYMENT.min()).item():
        earlier, lacking = booked_since(first, closes, day, is_income, first)
        payments = pl.concat([earlier, today.filter(is_income)])
        unknown += awaiting(dividends, lacking, "which dividends are paid") if lacking else []
    return {"unsettled": trades, "dividends": dividends, "payments": payments}, findings + unknown


def owed_at(held: pl.DataFrame, rates: Rates, whose: pl.DataFrame, period: Period) -> pl.DataFrame:
    """Returns the receivables and payables on the date of `rates`, in each account's currency."""
    date, trades = rates.date, period.mentions["unsettled"]
    if trades.is_empty() and period.mentions["dividends"].is_empty():
        return pl.DataFrame(None, OWED)
    trades = trades.filter(pl.col("booked_on") <= date, pl.col("settle_date") > date)
    line = derive(trades, lambda own: period.lines[unsettled_line(own)], "currency", kind=SECURITY)
    amount = pl.coalesce("amount", -pl.col("quantity") * pl.col("price"))

    def converted(items: pl.DataFrame) -> pl.DataFrame:
        items = items.rename({"portfolio_id": "account"})
        items = items.join(whose.select("account", "account_currency"), "account")
        owed = pl.col("amount") * rates.of(items, "currency")
        return items.with_columns(owed=owed, currency=whole_of(items))

    dividends = _unaccrued(converted(_unpaid(date, period)), held, period)
    trades = converted(trades.with_columns(amount, security=line))
    return stack([trades, dividends.with_columns(owed_income="owed")], OWED)


def _unsettled(today: pl.DataFrame, closes: Closes, day: Day) -> tuple[pl.DataFrame, list[Finding]]:
    if all(feed.cash_basis == "traded" for feed in day.settings.positions):
        return today.clear(), []
    is_open = (pl.col("settle_date") > day.last_close) & ~pl.col("type").is_in(TRANSFERS)
    recent = [each.date for each in days_back(day)][:_USUAL_SETTLEMENT_DAYS] or [day.date]
    earlier, lacking = booked_since(day.date - LONGEST_SETTLEMENT, closes, day, is_open, recent[-1])

    def is_settled(account: str) -> bool:
        return day.has_transactions(account) and day.settings.has_settled_cash(account)

    trades = pl.concat([earlier, today.filter(is_open)])
    trades = trades.filter(derive(trades, is_settled, "portfolio_id", kind=pl.Boolean()))
    accounts = closes.today.side_tables["totals"]
    accounts = accounts.filter(derive(accounts, is_settled, "portfolio_id", kind=pl.Boolean()))
    findings = awaiting(accounts, lacking, "which trades have not settled") if lacking else []
    most = LONGEST_SETTLEMENT.days
    is_too_late = pl.col("settle_date") > pl.col("booked_on") + LONGEST_SETTLEMENT
    advice = "Ask for it as a payable or receivable in the holdings, with no `settle_date`."
    for row in trades.filter(is_too_late, booked_on=day.date).to_dicts():
        said = f"{place_of(row)}: it settles on {row['settle_date']}, and the limit is {most} days."
        findings.append(Finding(f"{said} {advice}", row["portfolio_id"]))
    return trades, findings


def _dividends(
    closes: Closes, references: ReferenceRows, day: Day
) -> tuple[pl.DataFrame, list[Finding]]:
    """Returns what each account with transactions is due from the dividends that may be unpaid."""
    listed = references.payable(day.last_close - PAID_LATE, day.date)
    found, findings = [pl.DataFrame(None, _DIVIDEND)], []
    for ex in [day, *days_back(day)] if len(listed) else ():
        if ex.date < listed["ex_date"].min():  # type: ignore[operator]
            break
        own = listed.filter(pl.col("ex_date").is_between(ex.from_date, ex.date))
        if own.is_empty():
            continue
        close = closes.opening if ex is day else closes.earlier(Stage.JOINED, ex.last_close, True)
        if close is None:
            accounts = closes.today.side_tables["totals"]
            findings += awaiting(accounts, day.on(ex.last_close), "which dividends are due")
            continue
        securities = close.side_tables["securities"].with_row_index("security")
        events = actions.with_repeats(actions.events_of(own, securities))
        events = events.filter(pl.col("repeated_at").is_null(), pl.col("dividend") != 0)
        terms = pl.col("security", "ex_date", "pay_date", "dividend", "split")
        events = events.select(terms, paid_in="currency")
        held = close.rows.select("portfolio_id", "security_id", "currency", "portfolio_quantity")
        held = events.join(securities.drop("currency"), "security").join(held, "security_id")
        held = held.filter(derive(held, ex.has_transactions, "portfolio_id", kind=pl.Boolean()))
        due = held.with_columns(
            security_id="mapped_id",
            amount=pl.col("portfolio_quantity") * pl.col("split").fill_null(1) * pl.col("dividend"),
            currency=pl.coalesce("paid_in", "currency"),
        )
        found.append(conform(due.filter(pl.col("amount") != 0), _DIVIDEND))
    return pl.concat(found), findings


def _unpaid(date: dt.date, period: Period) -> pl.DataFrame:
    """Returns the dividends that are due at a close, and have not been booked."""
    due = period.mentions["dividends"].with_row_index()
    due = due.filter(pl.col("ex_date") <= date, pl.col("pay_date") + PAID_LATE >= date)
    payments = period.mentions["payments"].rename({"amount": "paid"})
    is_in_time = pl.col("booked_on").is_between(_EARLIEST_PAYMENT, date)
    named = due.join(payments, ["portfolio_id", "security"]).filter(is_in_time)
    names_nothing = pl.all_horizontal(pl.col(IDENTIFIERS).is_null())
    unnamed = due.join(payments.filter(names_nothing), "portfolio_id").filter(
        pl.col("booked_on").is_between(pl.col("pay_date"), date),
        pl.col("paid") / pl.col("amount") >= LEFT_AFTER_TAX,
    )
    return due.join(named, "index", "anti").join(unnamed, "index", "anti")


def _unaccrued(due: pl.DataFrame, holdings: pl.DataFrame, period: Period) -> pl.DataFrame:
    """Drops the dividends that the holdings accrue, with the share or in a line of their own."""
    if due.is_empty():
        return due
    accruals = period.securities.filter(kind="accrual")["security"].implode()
    lines = holdings.filter(pl.col("security").is_in(accruals), pl.col("value") > 0)
    is_enough = pl.col("value") >= LEFT_AFTER_TAX * pl.sum("owed").over("account")
    in_lines = due.join(lines.group_by("account").agg(pl.sum("value")), "account").filter(is_enough)
    with_the_share = holdings.lazy().filter(pl.col("accrued") != 0).select(KEY).collect()
    return due.join(in_lines, "account", "anti").join(with_the_share, KEY, "anti")
