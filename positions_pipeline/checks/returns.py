"""Does every holding have a return, and can it be believed?"""

import math
from collections.abc import Iterator
from typing import Any

import polars as pl

from positions_pipeline.checks.candidate import Candidate, Verdict
from positions_pipeline.checks.matching import weight_without
from positions_pipeline.checks.registry import check
from positions_pipeline.model.findings import Finding, Severity, about
from positions_pipeline.model.stages import Stage
from positions_pipeline.transforms.actions import PRICE_SLACK

# No ordinary holder's typical holding moves this much. Returns in percent, read as fractions, do.
_IMPOSSIBLE_TYPICAL_MOVE, _FEWEST_TO_BE_TYPICAL = 0.25, 5
# A price that rises twentyfold, or falls to a hundredth, has changed its unit. It blocks if it
# moves its holder's return by a basis point: a worthless share's price may do anything.
_UNIT_RISE, _UNIT_FALL, _MATERIAL = 20, (0.008, 0.0125), 1e-4


def _holdings(candidate: Candidate) -> dict[str, pl.LazyFrame]:
    """The portfolios' rows and the delivered benchmarks' under the same names, by id column."""
    ours = candidate.rows.lazy().rename(
        {"portfolio_weight": "weight", "portfolio_return": "return"}
    )
    blends = list(candidate.day.settings.blends)
    theirs = (
        candidate.tables.workings["benchmarks"].lazy().filter(~pl.col("benchmark_id").is_in(blends))
    )
    return {"portfolio_id": ours, "benchmark_id": theirs}


@check(
    Stage.ATTRIBUTION_INPUT,
    severity=Severity.WARN,
    advice="These count as 0. List their prices in a [prices] file, or map `return` or `price`.",
)
def priced(candidate: Candidate, *, max_weight: float = 0.001) -> Verdict:
    """Next to no weight lacks a return, in a portfolio or a benchmark."""
    shares = [
        rows.filter(pl.col("return_source") == "none")
        .group_by(column)
        .agg(share=pl.col("weight").abs().sum())
        .collect()
        for column, rows in _holdings(candidate).items()
    ]
    return weight_without("return", shares, max_weight)


@check(
    Stage.ATTRIBUTION_INPUT,
    severity=Severity.WARN,
    advice="List what happened in the corporate-actions file. A `split` of 1 marks a real move.",
)
def plausible_returns(
    candidate: Candidate, *, max_fall: float = 0.3, min_split: float = 0.05
) -> Verdict:
    """No move looks like an unlisted split or a change of unit, and no return is in percent."""
    growth, grown = (pl.col("return") + 1), pl.col("quantity_ratio").log()
    is_large = (growth < 1 - max_fall) | (growth * (1 - max_fall) > 1)
    # The quantity and the price have moved against each other, and left the value about level.
    is_like_a_split = (grown.abs() >= math.log1p(min_split) - 1e-9) & (
        (grown + growth.log()).abs() <= PRICE_SLACK * grown.abs()
    )
    actions = candidate.tables.side_tables["actions"].lazy()
    findings: list[Finding] = []
    for column, rows in _holdings(candidate).items():
        moves = (
            rows.filter(pl.col("return_source") == "price")
            .join(actions, "security_id", "left")
            .with_columns(is_large=is_large, is_like_a_split=is_like_a_split)
            .filter(pl.any_horizontal("is_large", "is_like_a_split", "is_inferred"))
            .sort(column, "security_id")
        )
        findings += filter(None, (_of_move(column, row) for row in moves.collect().to_dicts()))
        findings += _percents_as_fractions(column, rows)
    return Verdict("No unexplained move is that large.", findings, len(findings), (None, 0))


@check(
    Stage.ATTRIBUTION_INPUT,
    severity=Severity.WARN,
    advice="Ask which price is right. `portfolio_prices` says whose is used.",
    applies=lambda settings: settings.needs_opening or settings.prices,
)
def prices_agree(candidate: Candidate, *, max_gap: float = 0.005) -> Verdict:
    """A portfolio's own prices give the same return for a security as its benchmark's do."""
    gap = pl.col("price_gap")
    apart = candidate.rows.filter(gap.abs() > max_gap).sort(
        gap.abs(), "portfolio_id", descending=[True, False]
    )
    findings = [
        Finding(
            f"{_name(row)} moved {row['benchmark_return'] + row['price_gap']:+.2%} in "
            f"{row['portfolio_id']} and {row['benchmark_return']:+.2%} in {row['benchmark_id']}.",
            row["portfolio_id"],
            security=row["security_id"],
            value=abs(row["price_gap"]),
            limits=(None, max_gap),
        )
        for row in apart.to_dicts()
    ]
    widest = candidate.rows.select(gap.abs().max()).item() or 0
    return Verdict(f"The widest gap is {widest:.2%}.", findings, widest, (None, max_gap))


def _of_move(column: str, row: dict[str, Any]) -> Finding | None:
    move, split = row["return"], row["split"]

    def finding(text: str, **details: object) -> Finding:
        said = f"{_name(row)} in {row[column]} {text}"
        return about(column, row[column], said, security=row["security_id"], value=move, **details)

    if split == 1 or row["ends"] or (row["receives"] and not row["is_large"]):
        return None
    if row["is_inferred"]:
        return finding(
            f"is taken to have split {split:g} for 1, from its share count and its price.",
            severity=Severity.WARN,
        )
    if (
        split
        and row["is_large"]
        and move > -1
        and abs(math.log((1 + move) / split)) < abs(math.log(1 + move))
    ):
        return finding(
            f"moved {move:+.1%} after a split of {split:g} that its prices do not show.",
            severity=Severity.BLOCK,
            advice="Check its date and direction in the corporate-actions file.",
        )
    has_changed_unit = 1 + move > _UNIT_RISE or _UNIT_FALL[0] < 1 + move < _UNIT_FALL[1]
    if has_changed_unit and abs(move * row["weight"]) > _MATERIAL:
        return finding(
            f"is priced at {1 + move:.3g} times its last price.",
            severity=Severity.BLOCK,
            advice="Check the price's unit, or list a split in the corporate-actions file.",
        )
    if row["is_like_a_split"]:
        grown = row["quantity_ratio"] - 1
        return finding(
            f"moved {move:+.1%} and its quantity {grown:+.1%}, as an unlisted split would."
        )
    return finding(f"moved {move:+.1%}, as an unlisted split would.")


def _percents_as_fractions(column: str, rows: pl.LazyFrame) -> Iterator[Finding]:
    holders = (
        rows.filter(pl.col("return_source") == "feed")
        .group_by(column)
        .agg(pl.len(), huge=(pl.col("return").abs() > _IMPOSSIBLE_TYPICAL_MOVE).mean())
        .filter(pl.col("len") >= _FEWEST_TO_BE_TYPICAL, pl.col("huge") >= 0.5)
    )
    for holder in holders.collect()[column].sort():
        said = f"Half or more of {holder}'s returns exceed {_IMPOSSIBLE_TYPICAL_MOVE:.0%}."
        advice = 'If they are percents, set `return_unit = "percent"`.'
        yield about(column, holder, said, severity=Severity.BLOCK, advice=advice)


def _name(row: dict[str, Any]) -> str:
    label, ticker = row["security_id"], row["ticker"]
    return f"{ticker} ({label})" if ticker not in (None, label) else str(label)
