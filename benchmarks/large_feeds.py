"""`python large_feeds.py FOLDER LOTS KIND` writes a large day's feeds and their configuration.

KIND is "plain", "global" (currencies, actions and official returns) or "custodians" (four files,
with a broken cell in one account of every hundred). "fixed" is that with the cells put right.
"""

import datetime as dt
import sys
from pathlib import Path

import numpy as np
import polars as pl

DAY, DAY_BEFORE = dt.date(2024, 6, 28), dt.date(2024, 6, 27)
SECURITIES, MEMBERS, LOTS_PER_ACCOUNT, ACTIONS, CUSTODIANS = 550, 500, 1000, 5000, 4
RATES = {"USD": 1.0, "EUR": 0.9, "GBP": 0.8, "JPY": 150.0}

folder, count, kind = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
random = np.random.default_rng(1)
securities = pl.DataFrame(
    {
        "security_id": [f"SEC{number:05}" for number in range(SECURITIES)],
        "price": random.lognormal(4, 1, SECURITIES).round(2),
        "return": random.normal(0, 0.01, SECURITIES).round(6),
        "currency": random.choice(list(RATES), SECURITIES),
    }
)
account = pl.col("lot_number") // LOTS_PER_ACCOUNT
lots = (
    securities[random.integers(0, SECURITIES, count)]
    .with_row_index("lot_number")
    .with_columns(quantity=random.integers(1, 900, count))
    .select(
        pl.lit(DAY).alias("as_of"),
        pl.format("ACC{}", account.cast(pl.String).str.zfill(5)).alias("portfolio_id"),
        *("lot_number", "security_id", "quantity"),
        (pl.col("quantity") * pl.col("price")).round(2).alias("market_value"),
        *("return", "currency"),
    )
)
members = securities.head(MEMBERS).select(
    "security_id", "return", "currency", sector=pl.lit("Any"), weight=1 / MEMBERS
)
top = f'calendar = "XNYS"\nstart = {DAY}\nend = {DAY}\n'
sections = '[portfolios]\n"*" = "INDEX"\n[constituents]\nsource = "members.csv"\ntiming = "open"\n'

if kind == "global":
    top += 'currency = "USD"\n'
    sections += '[fx]\nsource = "fx.csv"\nbase = "USD"\n[official]\nsource = "official.csv"\n'
    sections += '[corporate_actions]\nsource = "actions.csv"\n'
    rates = [(day, *rate) for day in (DAY_BEFORE, DAY) for rate in RATES.items()]
    pl.DataFrame(rates, ["as_of", "currency", "rate"], orient="row").write_csv(folder / "fx.csv")
    paying = [f"SEC{number:05}" for number in range(ACTIONS)]
    actions = pl.DataFrame({"security_id": paying, "ex_date": DAY, "dividend": 0.01})
    actions.write_csv(folder / "actions.csv")
    value = pl.col("market_value") / pl.col("currency").replace_strict(RATES)
    official = ((value * pl.col("return")).sum() / value.sum()).alias("return")
    lots.group_by("as_of", id="portfolio_id").agg(official).write_csv(folder / "official.csv")
else:
    lots, members = lots.drop("currency"), members.drop("currency")

if kind == "custodians":
    is_broken = pl.col("lot_number") % (100 * LOTS_PER_ACCOUNT) == 500
    cell = pl.when(is_broken).then(pl.lit("#VALUE!")).otherwise("market_value")
    lots = lots.with_columns(market_value=cell)
if kind in ("custodians", "fixed"):
    top += 'on_bad_portfolio = "withhold"\n'
    for number in range(CUSTODIANS):
        lots.filter(account % CUSTODIANS == number).write_csv(folder / f"lots-{number}.csv")
        sections += f'[[positions]]\nname = "custodian{number}"\nsource = "lots-{number}.csv"\n'
        sections += 'timing = "open"\n'
else:
    lots.write_csv(folder / "lots.csv")
    sections += '[positions]\nsource = "lots.csv"\ntiming = "open"\nvalues_in = "local"\n'
members.write_csv(folder / "members.csv")
(folder / "positions.toml").write_text(top + sections)
