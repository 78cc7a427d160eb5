"""Checks that every holding has a return, and that portfolio and benchmark prices agree on it."""

from collections.abc import Iterator

import polars as pl

from positions_pipeline.checks.candidate import Candidate, Verdict
from positions_pipeline.checks.periods import (
    AGREEING_RETURNS,
    ENTITIES,
    is_not_cash,
    labelled,
    second_source_agrees,
)
from positions_pipeline.checks.registry import check
from positions_pipeline.model.findings import Finding, about, stake
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import listed

_NAMES_SHOWN = 5
# An index price that is unchanged while the custodian's price moves this much is stale.
_MOVE_BESIDE_A_STALE_PRICE, _STILL = 0.005, 1e-9
_LIST_PRICES = "List their prices in a [prices] file, or map `return` or `price`."


@check(Stage.ATTRIBUTION_INPUT, rank=6, advice=_LIST_PRICES)
def priced(candidate: Candidate, *, max_weight: float = 0.001) -> Verdict:
    """Almost all the weight of each portfolio and benchmark has a return."""
    ours = candidate.rows.lazy().rename({"portfolio_weight": "weight"})
    findings, most = [], 0.0
    for column, rows in zip(
        ENTITIES.values(), (ours, candidate.tables.workings["members"].lazy()), strict=True
    ):
        unpriced = rows.filter(
            pl.col("return_source") == "none", pl.col("weight") != 0, is_not_cash(candidate)
        ).select(column, "security", pl.col("weight").abs())
        by_entity = (
            labelled(unpriced.collect(), candidate)
            .sort(column, "weight", "security", descending=[False, True, False])
            .group_by(column, maintain_order=True)
            .agg("label", pl.col("security", "security_id").first(), pl.col("weight").sum())
        )
        most = max([most, *by_entity["weight"]])
        for entity, labels, largest, code, share in by_entity.rows():
            if share > max_weight:
                said = f"{share:.2%} of {entity} has no return: {listed(labels, _NAMES_SHOWN)}."
                advice = _renamed(largest, candidate)
                details = {"security": code, "stake_bp": stake(share), "advice": advice}
                findings.append(about(column, entity, said, **details))
    summary = f"At most {most:.2%} of a portfolio or benchmark has no return."
    return Verdict(summary, findings, most, (None, max_weight))


@check(
    Stage.ATTRIBUTION_INPUT,
    rank=5,
    advice="Ask which is right, or list the price in a [prices] file.",
)
def prices_agree(candidate: Candidate, *, max_gap: float = AGREEING_RETURNS) -> Verdict:
    """A security's return is the same in a portfolio's data as in its benchmark's data."""
    own, theirs, gap = pl.col("own_return"), pl.col("benchmark_return"), pl.col("gap")
    is_stale = (theirs.abs() < _STILL) & (gap > _MOVE_BESIDE_A_STALE_PRICE)
    compared = (
        candidate.rows.lazy()
        .filter(pl.col("benchmark_weight") != 0, own.is_not_null(), is_not_cash(candidate))
        .with_columns(gap=(own - theirs).abs())
    )
    widest = compared.select(gap.max()).collect().item() or 0
    compared = compared if widest else compared.clear()
    # A feed may deliver returns for whole sectors, which rightly differ from the index's. So a
    # delivered return is questioned only if at least half of the portfolio's returns agree.
    is_alike = (gap < _MOVE_BESIDE_A_STALE_PRICE).mean().over("portfolio_id") >= 0.5
    is_comparable = (pl.col("return_source") != "feed") | is_alike
    apart = compared.filter(is_comparable, (gap > max_gap) | is_stale).collect()
    if (market := candidate.tables.workings.get("market")) is not None:
        used = apart.with_columns(source=pl.lit("feeds"), move="portfolio_return")
        is_settled = second_source_agrees(used, market.filter(source="file"))
        apart = apart.filter(~(is_settled & (pl.col("portfolio_return") == theirs)))
    findings = list(_in_percent(compared, candidate.tables.workings["members"]))
    apart = apart.filter(~pl.col("portfolio_id").is_in([f.portfolio or "" for f in findings]))
    findings += [
        Finding(
            f"{row['label']} moved {row['own_return']:+.2%} in {row['portfolio_id']} and "
            f"{row['benchmark_return']:+.2%} in {row['benchmark_id']}.",
            row["portfolio_id"],
            security=row["security_id"],
            stake_bp=stake(max(abs(row["portfolio_weight"]), row["benchmark_weight"]), row["gap"]),
        )
        for row in labelled(apart, candidate).to_dicts()
    ]
    return Verdict(f"The widest gap is {widest:.2%}.", findings, widest, (None, max_gap))


def _in_percent(compared: pl.LazyFrame, members: pl.DataFrame) -> Iterator[Finding]:
    """Yields a finding where percentages seem to have been read as fractions.

    The sign is that a portfolio's returns are about 100 times its benchmark's returns for the same
    securities, or the reverse.
    """
    own, theirs = pl.col("own_return"), pl.col("benchmark_return")
    delivering = members.filter(return_source="feed")["benchmark_id"].unique().implode()
    for whose, ratio, is_from_a_feed in (
        ("portfolio", own / theirs, pl.col("return_source") == "feed"),
        ("benchmark", theirs / own, pl.col("benchmark_id").is_in(delivering)),
    ):
        earned = (pl.col(f"{whose}_weight") * (own if whose == "portfolio" else theirs)).abs()
        found = (
            compared.filter(is_from_a_feed, own != 0, theirs != 0)
            .group_by("portfolio_id", "benchmark_id")
            .agg(pl.len(), hundredfold=ratio.is_between(50, 200).mean(), earned=earned.sum())
            .filter(pl.col("hundredfold") > 0.5, (pl.col("len") > 1) | (pl.col("earned") > 0.01))
        )
        for row in found.sort("portfolio_id").collect().to_dicts():
            other = row["benchmark_id" if whose == "portfolio" else "portfolio_id"]
            yield Finding(
                f"{row[f'{whose}_id']}'s returns are about a hundred times those of {other} for "
                "the same securities, so they seem to be in percent.",
                row["portfolio_id"],
                stake_bp=stake(1, row["earned"]),
                advice=f'Set `return_unit = "percent"` for the {whose}\'s feed.',
            )


def _renamed(security: int, candidate: Candidate) -> str | None:
    """Returns advice for a security that has no price because its identifier seems to have changed.
    Returns None for any other security.

    The sign is a new security with the same name or ticker. The advice gives the rows that would
    link the old and new identifiers in the securities file.
    """
    securities, workings = candidate.tables.workings["securities"], candidate.tables.workings
    old = securities.row(security, named=True)
    opened = pl.concat([workings[name]["security"].unique() for name in ENTITIES])
    is_namesake = pl.any_horizontal(
        False, *(pl.col(name) == old[name] for name in ("name", "ticker") if old[name])
    )
    for new in securities.filter(
        is_namesake, ~pl.col("security").is_in(opened.implode())
    ).to_dicts():
        for kind in ("isin", "cusip", "sedol", "ticker"):
            if old[kind] and new[kind] and old[kind] != new[kind] and not old["mapped_id"]:
                return (
                    f"If {old[kind]} has become {new[kind]}, add two rows to a [securities] "
                    f"file with the columns `security_id,{kind}`: `{new[kind]},{old[kind]}` and "
                    f"`{new[kind]},{new[kind]}`. Otherwise list its price in a [prices] file."
                )
    return None
