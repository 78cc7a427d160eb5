"""`python client_returns.py [ACCOUNTS]` times `positions returns --all` on five years of days.

Two trading days are really run. Each earlier day is a copy of one of them in the run history, with
daily totals of its own and no holdings, so the command fails if it reads any.
"""

import datetime as dt
import random
import sys
import tempfile
from pathlib import Path

import polars as pl
from run import measure

from positions_pipeline.config import load_settings
from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import schema

START, CLOSE, LAST = dt.date(2019, 6, 28), dt.date(2024, 6, 27), dt.date(2024, 6, 28)
MOST_SECONDS, MOST_GIB = 30, 2
IN_A_COMPOSITE = 100


def configure(folder, accounts, start):
    composites = [
        f'C{n} = {{ benchmark = "INDEX", portfolios = {accounts[n : n + IN_A_COMPOSITE]} }}'
        for n in range(0, len(accounts), IN_A_COMPOSITE)
    ]
    lines = [
        f'calendar = "XNYS"\nstart = {start}\nend = {LAST}\ncurrency = "USD"',
        *(
            f'{kind} = {{ source = "{kind}-{{date}}.csv" }}'
            for kind in ("positions", "constituents", "transactions", "official")
        ),
        "[portfolios]",
        *(f'{name} = {{ benchmark = "INDEX", fee_bp = 75 }}' for name in accounts),
        "[composites]",
        *composites,
    ]
    (folder / "positions.toml").write_text("\n".join(lines))


def deliver(folder, accounts):
    for day, price in ((CLOSE, 100), (LAST, 101)):
        files = {
            "positions": [
                "portfolio_id,ticker,sector,quantity,market_value",
                *(f"{name},S,Tech,100,{100 * price}" for name in accounts),
            ],
            "constituents": ["ticker,sector,quantity,market_value", f"S,Tech,1,{price}"],
            "transactions": ["portfolio_id,type,amount"],
            "official": ["id,return", *(f"{name},0.01" for name in accounts)],
        }
        for kind, lines in files.items():
            (folder / f"{kind}-{day}.csv").write_text("\n".join(lines) + "\n")


def earlier_totals(net_assets, draw):
    """The day before these totals: returns of about 1%, and a flow in one account of twenty."""
    earned = pl.Series([draw.gauss(0.0003, 0.01) for _ in range(len(net_assets))])
    flow = pl.Series([draw.gauss(0, 50) * (draw.random() < 0.05) for _ in range(len(net_assets))])
    opening = (pl.col("opening_value") - flow) / (1 + earned)
    return net_assets.with_columns(
        closing_value="opening_value",
        opening_value=opening,
        base=opening,
        flow=flow,
        management_fee=0.0,
        portfolio_return=earned,
        benchmark_return=draw.gauss(0.0003, 0.01),
        proof=pl.lit("transactions", pl.Categorical),
    )


def repeat_the_last_day(pipeline):
    store, draw, copies = pipeline.store, random.Random(1), []
    period = pipeline.versions.current_of(Stage.ATTRIBUTION_INPUT, LAST).manifest
    tables = {
        name: store.read_side(period, name)
        for name in ("verdicts", "terms", "net_assets", "reconciliation")
    }
    rows = pipeline.database.rows(
        schema.versions.select().where(schema.versions.c.logical_period == LAST)
    )
    for date in reversed(pipeline.calendar.between(last=CLOSE)):
        tables["net_assets"] = earlier_totals(tables["net_assets"], draw)
        earned = tables["net_assets"].select(
            id="portfolio_id", rebuilt="portfolio_return", official="portfolio_return"
        )
        tables["reconciliation"] = tables["reconciliation"].update(earned, "id")
        for row in rows:
            is_period = Stage(row.task).declared.covers_a_period
            if date == (START if is_period else CLOSE):
                continue
            name = f"{row.version}-{date}"
            changed = {"day": date, "version": name, "inputs": [], "slices": [], "deliveries": []}
            changed |= {"opening": pipeline.calendar.shift(date, -1)} if is_period else {}
            manifest = period.model_validate(row.manifest | changed)
            if row.task == Stage.ATTRIBUTION_INPUT:
                sums = {
                    side: store.write(manifest.folder, side, table, manifest)[0]
                    for side, table in tables.items()
                }
                manifest = manifest.model_copy(update={"side_tables": sums})
            copy = {
                "version": name,
                "logical_period": date,
                "manifest": manifest.model_dump(mode="json"),
                "measures": {},
            }
            copies.append(row._asdict() | copy)
    with pipeline.database.engine.begin() as connection:
        connection.execute(schema.versions.insert(), copies)


def build(folder, count):
    accounts = [f"A{number:04}" for number in range(count)]
    deliver(folder, accounts)
    configure(folder, accounts, CLOSE)
    measure(folder, "positions", "run", CLOSE, "--to", LAST)
    configure(folder, accounts, START)
    with Pipeline(load_settings(folder / "positions.toml")) as pipeline:
        repeat_the_last_day(pipeline)
    # The first command after a change of settings compares every day with them, once.
    # It exits with 1, since the copied days have no file of holdings.
    measure(folder, "positions", "status", START, "--to", LAST, expect=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        build(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1000)
        is_within = True
        for label, output in (("as JSON", ("--format", "json")), ("as pages", ("--out", "pages"))):
            seconds, gib = measure(Path(scratch), "positions", "returns", LAST, "--all", *output)
            print(f"| returns --all, {label} | {seconds:.3g} s | {gib:.2g} GiB |")
            is_within &= seconds < MOST_SECONDS and gib < MOST_GIB
    sys.exit(not is_within)
