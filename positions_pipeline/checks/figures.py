"""The checks that weigh the ledger's doubts, and question the returns that a feed states.

`books.doubts` raises the ledger's doubts under these checks' names, and with their limits.
"""

from collections.abc import Iterator

import polars as pl

from positions_pipeline.books import guesses
from positions_pipeline.books.guesses import IMPOSSIBLE_TYPICAL_MOVE
from positions_pipeline.books.positions import KEY
from positions_pipeline.books.witnesses import is_leap
from positions_pipeline.checks.candidate import Candidate, Judgement
from positions_pipeline.checks.registry import check
from positions_pipeline.model.findings import Finding, about, stake
from positions_pipeline.model.stages import Stage

_RETURN, _WEIGHT = pl.col("return"), pl.col("weight")
_IS_STATED = pl.col("return_source") == "feed"
_ENTRIES = {"portfolio_id": "entries", "benchmark_id": "benchmark_entries"}
_FEWEST_TO_BE_TYPICAL = 5
_IF_UNPRICED = "List their prices in a [prices] file, or map `return` or `price`."
_IF_PERCENTS = 'If they are percents, set `return_unit = "percent"`'


@check(Stage.ATTRIBUTION_INPUT, rank=4)
def plausible_returns(
    candidate: Candidate,
    *,
    max_fall: float = guesses.MAX_FALL,
    min_split: float = guesses.MIN_SPLIT,
) -> Judgement:
    """Each value agrees with its price, each holding with the cash, and each gain with the base."""
    return Judgement("No figure is in doubt.", [*_impossible_returns(candidate, max_fall)])


@check(Stage.ATTRIBUTION_INPUT, rank=5)
def prices_agree(candidate: Candidate, *, max_gap: float = guesses.AGREEING_RETURNS) -> Judgement:
    """Any two prices or returns for one security agree, whichever files they come from."""
    findings = [*_unlike_the_benchmarks(candidate, max_gap)]
    return Judgement("No two prices for one security are far apart.", findings)


@check(Stage.ATTRIBUTION_INPUT, rank=6, advice=_IF_UNPRICED)
def priced(candidate: Candidate, *, max_weight: float = guesses.MAX_UNPRICED_WEIGHT) -> Judgement:
    """Almost all the weight of each portfolio and benchmark has a return."""
    most = 0.0
    for name in _ENTRIES.values():
        unpriced = candidate.tables.workings[name].lazy().filter(return_source="none")
        shares = unpriced.group_by("account").agg(_WEIGHT.abs().sum()).collect()
        most = max([most, *shares["weight"]])
    summary = f"At most {most:.2%} of a portfolio or benchmark has no return."
    return Judgement(summary, value=most, limits=(None, max_weight))


def _impossible_returns(candidate: Candidate, max_fall: float) -> Iterator[Finding]:
    """Yields a doubt for a return that leaps, and for an account whose typical return is huge."""
    is_huge, leaps = _RETURN.abs() > IMPOSSIBLE_TYPICAL_MOVE, is_leap(_RETURN, max_fall)
    is_typical = (pl.len() >= _FEWEST_TO_BE_TYPICAL) & (is_huge.mean() >= 0.5)
    for column, name in _ENTRIES.items():
        rows = candidate.tables.workings[name].lazy().filter(_IS_STATED)
        if (huge := rows.filter(is_huge | leaps).collect()).is_empty():
            continue
        for row in candidate.labelled(huge.filter(leaps)).sort(KEY).to_dicts():
            said = "{label} in {account} has a return of {return:+.1%} in its feed.".format(**row)
            details = {"security": row["security_id"], "advice": "Ask for a corrected return."}
            at_stake = stake(row["weight"], row["return"])
            yield about(column, row["account"], said, stake_bp=at_stake, **details)
        sums = rows.group_by("account").agg((_RETURN * _WEIGHT).abs().sum(), is_typical=is_typical)
        for account, part, _ in sums.filter("is_typical").sort("account").collect().rows():
            said = f"Half or more of {account}'s returns exceed {IMPOSSIBLE_TYPICAL_MOVE:.0%}."
            yield about(column, account, said, stake_bp=stake(1, part), advice=f"{_IF_PERCENTS}.")


def _unlike_the_benchmarks(candidate: Candidate, max_gap: float) -> Iterator[Finding]:
    """Yields a doubt where a portfolio's feed and its benchmark differ on a return."""
    own, theirs = pl.col("portfolio_return"), pl.col("benchmark_return")
    gap, weights = (own - theirs).abs(), pl.col("portfolio_weight", "benchmark_weight").abs()
    compared = candidate.rows.lazy().filter(_IS_STATED, pl.col("benchmark_weight") != 0)
    if compared.filter(gap > guesses.VALUE_AND_PRICE).head(1).collect().is_empty():
        return
    ratio = pl.when(own != 0, theirs != 0).then(pl.max_horizontal(own / theirs, theirs / own))
    rows = compared.with_columns(
        at_stake=pl.max_horizontal(weights) * gap,
        is_in_percent=(ratio.is_between(50, 200).mean() > 0.5).over("portfolio_id"),
        # A feed may give returns for whole sectors, which rightly differ from the index's.
        is_alike=((gap < guesses.VALUE_AND_PRICE).mean() >= 0.5).over("portfolio_id"),
    ).collect()
    by_portfolio = rows.filter("is_in_percent").group_by("portfolio_id", "benchmark_id")
    in_percent = by_portfolio.agg(pl.sum("at_stake"), ours=own.abs().sum() > theirs.abs().sum())
    for portfolio, benchmark, part, is_ours in in_percent.sort("portfolio_id").rows():
        larger, smaller = (portfolio, benchmark) if is_ours else (benchmark, portfolio)
        said = f"are about a hundred times those of {smaller} for the same securities."
        advice, at_stake = f"{_IF_PERCENTS} for the feed of {larger}.", stake(part, 1)
        yield Finding(f"{larger}'s returns {said}", portfolio, stake_bp=at_stake, advice=advice)
    for row in candidate.labelled(rows.filter("is_alike", gap > max_gap)).to_dicts():
        yield Finding(
            f"{row['label']} in {row['portfolio_id']} moved {row['portfolio_return']:+.2%}, and "
            f"{row['benchmark_return']:+.2%} in {row['benchmark_id']}.",
            row["portfolio_id"],
            security=row["security_id"],
            stake_bp=stake(row["at_stake"], 1),
            advice="Ask which is right.",
        )
