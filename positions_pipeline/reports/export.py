"""Exports the portfolio, benchmark and sector-mapping CSV files for the `perfattr` library."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from positions_pipeline.books import identity
from positions_pipeline.books.identity import Listing
from positions_pipeline.books.listings import from_table
from positions_pipeline.errors import NotPublishedError, UsageError
from positions_pipeline.local_files import replacing
from positions_pipeline.model.schemas import BENCHMARK_RETURN
from positions_pipeline.model.tables import as_plain
from positions_pipeline.model.wording import command
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.reports.files import write_csv
from positions_pipeline.reports.holdings import holdings_by_day
from positions_pipeline.reports.totals import Totals
from positions_pipeline.reports.versions import Served
from positions_pipeline.store import late_figures

# perfattr refuses a return of exactly -100%. The offset is too small to show in its reports.
_TOTAL_LOSS = -1 + 1e-12
_PERIOD = ["from_date", "thru_date"]
RESIDUAL = "Residual"


def export_periods(totals: Totals, portfolio: str, out: Path, *, residual: bool = False) -> None:
    days = list(holdings_by_day(totals))
    rows = pl.concat(_under_one_identifier(totals.pipeline, days))
    tables = {name: _weights_and_returns(rows, name) for name in ("portfolio", "benchmark")}
    for name in tables:
        _require_possible_returns(rows, name, portfolio)
    if not (residual or (totals.accounts["proof"] == "transactions").any()):
        tables = {name: table.drop("contribution") for name, table in tables.items()}
    tables["mapping"] = rows.select(*_PERIOD, "security_id", "sector")
    if residual:  # a line with a contribution and no weight
        lines = pl.concat(_residuals(totals, *each, portfolio) for each in days)
        lines = lines.with_columns(identifier=pl.lit(RESIDUAL), weight=0.0)
        added = {name: lines.filter(whose=name).drop("whose") for name in tables}
        names = {"security_id": "identifier", "sector": "identifier"}
        added["mapping"] = added["portfolio"].select(*_PERIOD, **names)
        for name, table in tables.items():
            both = pl.concat([table, added[name]], how="diagonal")
            tables[name] = both.sort("thru_date", maintain_order=True)
    with ExitStack() as all_or_none:
        for name, table in tables.items():
            path = all_or_none.enter_context(replacing(out / f"{name}.csv"))
            with path.open("w", encoding="utf-8", newline="") as file:
                write_csv(as_plain(table), file, header=name != "mapping")


def _under_one_identifier(
    pipeline: Pipeline, days: Sequence[tuple[Served, pl.DataFrame]]
) -> list[pl.DataFrame]:
    """Puts each security under its latest id, which changes if a feed starts to give its ISIN."""
    known, labels, relabelled = list[Listing](), list[str](), []
    for served, rows in reversed(days):
        table = pipeline.store.read_side(served.manifest, "securities")
        found = dict(zip(table["security_id"], from_table(table, "period"), strict=True))
        own = {n: found.get(n, Listing(n, source="period")) for n in rows["security_id"]}
        names, renamed = list(own), {}
        for group in identity.resolve([*known, *own.values()], one_per_source=True):
            if len(group) == 2:
                older = names[group[1] - len(known)]
                renamed[older] = labels[group[0]]
                known[group[0]] = identity.merge([known[group[0]], own[older]])
        taken = set(labels)
        for name in names:
            if name not in renamed:
                # Another security may have come to have this label since.
                renamed[name] = f"{name} (to {served.day})" if name in taken else name
                known.append(own[name]._replace(source="later"))
                labels.append(renamed[name])
        text = rows.cast({"security_id": pl.String, "sector": pl.String})
        relabelled.append(text.with_columns(pl.col("security_id").replace(renamed)))
    return relabelled[::-1]


def _weights_and_returns(rows: pl.DataFrame, whose: str) -> pl.DataFrame:
    own_return = pl.col(f"{whose}_return").clip(_TOTAL_LOSS).alias("return")
    weight = pl.col(f"{whose}_weight")
    contribution = pl.col("portfolio_contribution") if whose == "portfolio" else weight * own_return
    return rows.filter((weight != 0) | (contribution != 0)).select(
        *_PERIOD,
        pl.col("security_id").alias("identifier"),
        weight.alias("weight"),
        # A security not held at the previous close has a contribution but no return.
        pl.when(weight != 0).then(own_return).alias("return"),
        contribution.alias("contribution"),
    )


def _require_possible_returns(rows: pl.DataFrame, whose: str, portfolio: str) -> None:
    """`perfattr` takes no return of -100% or less, as of a sector whose longs and shorts cancel."""
    weight = pl.col(f"{whose}_weight")
    for row in rows.filter(weight != 0, pl.col(f"{whose}_return") < -1).head(1).to_dicts():
        raise NotPublishedError(
            f"{portfolio} on {row['thru_date']}: {row['security_id']} returned "
            f"{row[f'{whose}_return']:.0%}, and perfattr takes no return below -100%. Nothing was "
            "written. Take the rows with `positions sql`."
        )
    earned = (weight * pl.col(f"{whose}_return").clip(_TOTAL_LOSS)).sum()
    sectors = rows.group_by("thru_date", "sector").agg(net=weight.sum(), earned=earned)
    impossible = sectors.filter(pl.col("net") != 0, pl.col("earned") / pl.col("net") <= -1)
    for day, sector, net, contribution in impossible.sort("thru_date", "sector").rows():
        raise NotPublishedError(
            f"{portfolio} on {day}: the longs and shorts in its {whose}'s {sector} net to "
            f"{net:.2%}, so that sector's return is {contribution / net:.0%}, and perfattr takes "
            "none of -100% or less. Nothing was written. Give the shorts a sector of their own in "
            "the feed or a [securities] file, or take the rows with `positions sql`."
        )


def _residuals(totals: Totals, served: Served, rows: pl.DataFrame, portfolio: str) -> pl.DataFrame:
    """Returns the day's official return less the calculated one, for portfolio and benchmark."""
    table = late_figures.reconciliation(totals.pipeline.store, served.manifest, totals.span.as_of)
    if table is None and not totals.pipeline.settings.official:
        raise UsageError("--residual needs official returns: add them under [official].")
    known = [] if table is None else table.drop_nulls("official").to_dicts()
    figures = {(row["kind"], row["id"]): row for row in known}
    if not (own := figures.get(("portfolio", portfolio))):
        raise NotPublishedError(
            f"{portfolio} has no official return for {served.day}, so it has no residual. "
            f"Nothing was written. See: {command('status', served.day)}"
        )
    left = {"portfolio": own["official"] - own["rebuilt"]}
    if theirs := figures.get(("benchmark", rows["benchmark_id"][0])):
        # The benchmark's official return may be in another currency, so its gap is used as a ratio.
        growth = 1 + rows.select(BENCHMARK_RETURN).item()
        left["benchmark"] = growth * ((1 + theirs["official"]) / (1 + theirs["rebuilt"]) - 1)
    lines = pl.DataFrame({"whose": list(left), "contribution": list(left.values())})
    return rows.select(_PERIOD).head(1).join(lines, how="cross")
