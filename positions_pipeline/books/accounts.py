"""Opens the ledger for the day's benchmarks, and then for its portfolios.

The benchmarks go first, because a portfolio's own benchmark may price what the portfolio cannot.
No other account's rows are used, so the accounts can be worked a batch at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import polars as pl

from positions_pipeline.books import currencies, positions
from positions_pipeline.books.currencies import currency_move
from positions_pipeline.books.ledger import TOTALS, Ledger, keep_ledger, of_stated_returns
from positions_pipeline.books.listings import SECURITY
from positions_pipeline.books.movements import NO_MOVEMENTS
from positions_pipeline.books.owed import owed_at
from positions_pipeline.books.period import FEES, INFLOW, Period
from positions_pipeline.books.positions import KEY, KEYS, OWED, V0, WHENS
from positions_pipeline.model.schemas import COUNT, NUMBER, TEXT, numbers, texts
from positions_pipeline.model.tables import attach, conform, derive, filled, stack
from positions_pipeline.settings.kinds import BOND_TERMS, IDENTIFIERS, Kind

BENCHMARK_KEY = ["benchmark_id", "account_currency"]
_STAND_INS = texts(*BENCHMARK_KEY) | {"security": SECURITY, "their_is_total": pl.Boolean()}
_STAND_INS |= numbers("their_weight", "their_return", "their_yield")
_STAND_INS |= numbers("their_ratio", "their_price", "their_split")
"""What a portfolio's benchmark says of a security, in the portfolio's currency."""
_BOOKED = KEYS | texts("type", "currency", "feed", "file") | {"row": COUNT}
_BOOKED |= numbers("quantity", "price", "amount", "accrued")
_BOOKED |= dict.fromkeys(("has_identifier", "is_sign_unsure"), pl.Boolean())
# A position has about a hundred columns while it is worked, so a batch takes some 200 MB.
_POSITIONS_IN_A_BATCH = 200_000


def gathered(ledgers: Iterable[Ledger], columns: Mapping[str, pl.DataType]) -> Ledger:
    """Returns the batches as one ledger, and keeps only these columns of their rows."""
    rows, moved, totals = [], [NO_MOVEMENTS], [pl.DataFrame(None, TOTALS)]
    for each in ledgers:
        rows.append(each.rows.select(filled(each.rows, columns)))
        moved.append(each.movements)
        totals.append(each.totals)
    return Ledger(stack(rows, columns), pl.concat(moved), pl.concat(totals))


def accounts_of(kind: Kind, names: Sequence[str], period: Period) -> pl.DataFrame:
    """Returns each portfolio or benchmark with its currency, totals and its feed's traits."""
    day, accounts = period.day, pl.DataFrame({"account": names}, {"account": TEXT})
    is_index, is_closing = kind == Kind.CONSTITUENTS, day.settings.is_closing(kind)
    for when, close in zip(WHENS, period.closes(kind), strict=True):
        accounts = attach(accounts, positions.summary(close, kind, when), ["account"])

    def says_accrued(account: str) -> bool | None:
        said = {feed.accrued_in_value for feed in day.settings.feeds_for(kind, account)}
        return said.pop() if len(said) == 1 else None

    def own(text_of: Callable[[str], str | None]) -> pl.Expr:
        return pl.lit(None, TEXT) if is_index else derive(accounts, text_of, "account")

    return accounts.with_columns(
        benchmark_id=own(day.benchmark_of),
        account_currency=pl.coalesce(own(day.currency_of), "closing_currency", "opening_currency"),
        accrued_in_value=derive(accounts, says_accrued, "account", kind=pl.Boolean()),
        is_index=is_index,
        has_no_close=not is_closing,
        has_values=pl.col("opening_total").is_not_null() & (is_closing and not is_index),
        follows=day.settings.portfolio_prices == "benchmark",
        is_booked=False,
        lacks_income=False,
        their_total=pl.lit(None, NUMBER),
    ).drop("opening_currency", "closing_currency")


def ledgers_of(
    kind: Kind, accounts: pl.DataFrame, theirs: pl.DataFrame, period: Period
) -> Iterator[Ledger]:
    """Yields the accounts' ledgers. `theirs` has what the portfolios' benchmarks say."""
    opening, closing = (close.rows_of(kind) for close in period.closes(kind))
    is_closing, rates = period.day.settings.is_closing(kind), period.rates
    if not is_closing:
        lacking = opening.lazy().filter(pl.col("return").is_null()).select("account").collect()
        stated = accounts.join(lacking, "account", "anti", maintain_order="left")
        yield of_stated_returns(positions.valued(opening, stated, "opening", rates[0]), rates)
        accounts = accounts.join(stated, "account", "anti", maintain_order="left")
        closing = closing.clear()
    batches = pl.col("opening_rows").fill_null(0).cum_sum() // _POSITIONS_IN_A_BATCH
    stand_ins, filed = conform(theirs, _STAND_INS), _filed_prices(period)
    for _, batch in accounts.group_by(batches, maintain_order=True) if len(accounts) else ():
        closes = [
            positions.valued(opening, batch, "opening", rates[0]),
            positions.valued(closing, batch, "closing", rates[1]),
        ]
        rows, booked = _positions(batch, closes, period)
        returns = closes[is_closing].select(*KEY, "return_currency", stated_return="return")
        rows = attach(attach(rows, returns, KEY), stand_ins, [*BENCHMARK_KEY, "security"])
        yield keep_ledger(attach(rows, filed, ["security"]), booked, period)


def in_currencies(
    members: pl.DataFrame, accounts: pl.DataFrame, wanted: pl.DataFrame, period: Period
) -> pl.DataFrame:
    """Returns the members of each `wanted` benchmark, with their returns in the wanted currency."""
    rows = members.join(accounts.select("account", own_currency="account_currency"), "account")
    rows = rows.join(wanted, left_on="account", right_on="benchmark_id")
    move = currency_move(rows, "own_currency", period.rates)
    own, is_held = pl.when(pl.col("return_source") != "none").then("return"), pl.col("weight") != 0
    has_no_currency = pl.col("currency").is_null()
    return rows.select(
        pl.col("account_currency", "security", "weight", "return_source", "currency"),
        benchmark_id="account",
        currency_return=pl.when(has_no_currency).then(0.0).otherwise(pl.col("fx") * move - 1),
        their_return=pl.when(move == 1).then(own).otherwise((1 + own) * move - 1),
        their_yield=pl.when(is_held).then(pl.col("income") / V0),
        their_ratio=pl.col("price_ratio") * move,
        their_price=pl.col("closing_price") * period.rates[1].of(rows, "own_currency"),
        their_split="inferred_split",
        their_is_total=pl.col("return_source") == "feed",
    )


def _positions(
    accounts: pl.DataFrame, closes: Sequence[pl.DataFrame], period: Period
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the accounts' positions, with a row for all that moved, and their transactions."""
    booked, owed = pl.DataFrame(None, _BOOKED), [pl.DataFrame(None, OWED)] * 2
    if len(with_transactions := accounts.filter("is_booked")) and period.opening:
        has_identifier = pl.any_horizontal(pl.col(IDENTIFIERS).is_not_null())
        booked = period.mentions["transactions"].rename({"portfolio_id": "account"})
        booked = booked.join(with_transactions, "account", "semi", maintain_order="left")
        booked = conform(booked.with_columns(has_identifier=has_identifier), _BOOKED)
        at_each_close = zip(closes, period.rates, strict=True)
        owed = [owed_at(held, rates, with_transactions, period) for held, rates in at_each_close]
    lines = pl.Series("security", [period.lines[FEES], period.lines[INFLOW]], SECURITY)
    received = period.actions.events.drop_nulls("received").select("security", "received")
    others = [
        booked.select(KEY),
        accounts.select("account").join(lines.to_frame(), how="cross"),
        closes[0].select(KEY).join(received, "security").select("account", security="received"),
    ]
    rows = positions.side_by_side(closes, owed, pl.concat(others))
    rows = rows.with_columns(period.securities.select("kind", *BOND_TERMS)[rows["security"]])
    traits = accounts.drop("opening_total", "closing_total", "opening_rows", "closing_rows")
    return attach(rows, traits, ["account"]), booked


def _filed_prices(period: Period) -> pl.DataFrame:
    """Returns each security's price in the `[prices]` file, at both closes."""
    prices = period.mentions["prices"].filter(pl.col("price") >= 0)
    prices = prices.with_columns(currency=derive(prices, currencies.code, "currency"))
    before, today = (prices.filter(as_of=each.date) for each in period.rates)
    before = before.select("security", filed_before="price", filed_before_in="currency")
    today = today.select("security", filed="price", filed_in="currency")
    before, today = (rows.unique("security", keep="first") for rows in (before, today))
    return attach(today, before, ["security"])
