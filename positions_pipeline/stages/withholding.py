"""Lets a stage go on without the portfolios that a fault belongs to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import polars as pl

from positions_pipeline.model import wording
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, Profile, Withheld
from positions_pipeline.model.schemas import VERDICTS
from positions_pipeline.model.stages import FETCHES, Stage, holder_column
from positions_pipeline.model.tables import Tables, distinct_values, stack
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.stages.terms import blend_of


def whom_to_withhold(
    findings: Sequence[Finding], stage: Stage, day: Day, tables: Tables, past: Sequence[Profile]
) -> dict[str, Withheld] | None:
    """Each holder that these findings stop, with its first cause. None if some belong to no one."""
    holders = set(distinct_values(tables.rows[holder_column(stage)]))
    feeds = {feed.name: feed for feed in day.settings.feeds}
    withheld: dict[str, Withheld] = {}
    for finding in findings:
        if finding.portfolio or (finding.benchmark and stage == Stage.FETCH_CONSTITUENTS):
            owners = {str(finding.holder)}
        elif finding.benchmark:
            owners = measured_against(finding.benchmark, holders, day)
        elif finding.feed and stage in FETCHES:
            owners = _relying_on(feeds[finding.feed], day, tables, holders, past)
        else:
            return None
        cause = redact(wording.cause(finding))
        for holder in sorted(owners - withheld.keys()):
            withheld[holder] = Withheld(
                holder,
                stage,
                finding.check,
                cause,
                finding.feed,
                finding.outcome,
                not finding.is_final,
            )
    return withheld


def measured_against(benchmark: str, portfolios: Collection[str], day: Day) -> set[str]:
    """Those that have this benchmark, alone or in a blend."""
    own = {portfolio: day.benchmark_of(portfolio) or "" for portfolio in portfolios}
    return {p for p, name in own.items() if benchmark in (name, *day.settings.parts_of(name))}


def without(tables: Tables, stage: Stage, holders: Collection[str]) -> Tables:
    return _by_holder(tables, stage, holders, keep=False)


def only(tables: Tables, stage: Stage, holders: Collection[str]) -> Tables:
    return _by_holder(tables, stage, holders, keep=True)


def with_last_good_rows(
    tables: Tables, published: Tables, stage: Stage, holders: Collection[str]
) -> Tables:
    """Adds these holders' rows from the published version, in the table and beside it."""
    earlier = only(published, stage, holders)
    rows = stack([tables.rows, earlier.rows], tables.rows.schema)
    if stage not in FETCHES:
        rows = rows.sort("portfolio_id", maintain_order=True)
    side_tables = dict(tables.side_tables)
    for name in {"sample", "reconciliation"} & side_tables.keys() & earlier.side_tables.keys():
        side_tables[name] = pl.concat([side_tables[name], earlier.side_tables[name]])
    return replace(tables, rows=rows, side_tables=side_tables)


def profile_without(
    profile: Profile,
    holders: Collection[str],
    earlier: Mapping[str, Mapping[str, float]],
    kept: Collection[str],
) -> Profile:
    """Refused rows are no part of the history. For those `kept`, the earlier measures stay."""
    measures = {
        name: {h: v for h, v in profile.measures.get(name, {}).items() if h not in holders}
        | {h: v for h, v in earlier.get(name, {}).items() if h in kept}
        for name in {*profile.measures, *earlier}
    }
    return replace(profile, measures=measures)


def verdicts(tables: Tables, withheld: Mapping[str, Withheld], day: Day) -> pl.DataFrame:
    """What became of each portfolio, and the benchmark and currency that it was built with."""
    said: dict[str, tuple[str, str | None, str | None, str | None]] = dict.fromkeys(
        distinct_values(tables.rows["portfolio_id"]), ("published", None, None, None)
    )
    for portfolio, why in tables.side_tables["left_out"].rows():
        said[portfolio] = ("left out", None, "all_present", why)
    said |= {
        p: ("withheld", entry.stage, entry.check, entry.message) for p, entry in withheld.items()
    }
    blends = {name: blend_of(day.settings, name) for name in day.settings.blends}
    rows = [
        (
            p,
            verdict,
            benchmark := day.benchmark_of(p),
            day.currency_of(p),
            blends.get(benchmark or ""),
            *why,
        )
        for p, (verdict, *why) in sorted(said.items())
    ]
    return pl.DataFrame(rows, VERDICTS, orient="row")


def _relying_on(
    feed: Feed, day: Day, tables: Tables, present: set[str], past: Sequence[Profile]
) -> set[str]:
    """Those that the feed delivered or owes, and any that it might have and no other feed has."""
    own = tables.workings.get(feed.name)
    delivered = (
        set()
        if own is None
        else set(distinct_values(own.filter(pl.col("reason").is_null())[feed.holder_column]))
    )
    name = "volume_band" if feed.name == feed.kind else f"volume_band:{feed.name}"
    usual = next((set(p.measures[name]) for p in past if p.measures.get(name)), set())
    usual = {
        h
        for h in usual
        if h in day.benchmarks or (day.benchmark_of(h) and h not in day.skipped_portfolios)
    }
    possible = (day.optional_holders(feed) | usual) - present
    relying = (delivered | day.required_holders(feed) | possible) - {EVERY_OTHER}
    # On a first day under "*", nothing says which accounts the feed would have had.
    return relying or possible


def _by_holder(tables: Tables, stage: Stage, holders: Collection[str], *, keep: bool) -> Tables:
    def chosen(name: str, rows: pl.DataFrame) -> pl.DataFrame:
        is_theirs = _is_of(name, rows, stage, holders)
        return rows if is_theirs is None else rows.filter(is_theirs if keep else ~is_theirs)

    side_tables = {name: chosen(name, rows) for name, rows in tables.side_tables.items()}
    return replace(tables, rows=chosen("rows", tables.rows), side_tables=side_tables, workings={})


def _is_of(name: str, rows: pl.DataFrame, stage: Stage, holders: Collection[str]) -> pl.Expr | None:
    """Which rows are these holders'. None for a table that is not by holder."""
    if name == "reconciliation":
        return pl.col("id").is_in(list(holders)) & (pl.col("kind") == "portfolio")
    column = "holder" if name == "sample" else holder_column(stage)
    # A row that names no holder goes with the fault that it caused.
    return pl.col(column).is_in(list(holders)).fill_null(name == "rows") if column in rows else None
