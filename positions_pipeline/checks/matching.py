"""Checks that portfolio holdings match their benchmark's members and have a sector."""

import polars as pl

from positions_pipeline.books.kinds import IS_MONEY
from positions_pipeline.checks.candidate import Candidate, Judgement
from positions_pipeline.checks.registry import check
from positions_pipeline.checks.volume import WINDOW
from positions_pipeline.model.findings import Finding, Severity
from positions_pipeline.model.schemas import INDEX_LEVEL, UNCLASSIFIED, WEIGHTS
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.wording import command


@check(Stage.JOINED, rank=1)
def match_rate(
    candidate: Candidate, *, max_fall: float = 0.5, min_points: float = 0.05
) -> Judgement:
    """The share of each portfolio that is in its benchmark has not fallen far below the usual."""
    # Cash is left out, so that an account that sells down is not taken for one that stops matching.
    # A benchmark that is all cash, or only a level, has nothing to match.
    securities = candidate.tables.side_tables["securities"]
    cash = securities.filter(IS_MONEY | (pl.col("sector") == INDEX_LEVEL))["security_id"]
    is_security = ~pl.col("security_id").is_in(cash.implode())
    is_shared = pl.col("held_by") == "both"
    weight, usual = pl.col("portfolio_weight").abs() * is_security, pl.col("usual")
    by_entity = candidate.rows.lazy().group_by(candidate.entity)
    sums = by_entity.agg(
        matched=(weight * is_shared).sum(),
        matches=(is_security & is_shared).sum(),
        whole=weight.sum(),
        benchmark=(pl.col("benchmark_weight") * is_security).sum(),
    ).filter(pl.col("benchmark") > 0, pl.col("whole") > 0)
    history = candidate.history("match_rate").group_by("entity")
    past = history.agg(usual=pl.col("past").head(WINDOW).median())
    rates = sums.collect().join(candidate.with_last(past, before="matches"), "entity", "left")
    # A purchase outside the benchmark lowers the share too, but it loses no match.
    has_lost = (pl.col("matches") <= (1 - max_fall) * pl.col("before")).fill_null(True)
    least = pl.when(has_lost).then(usual - pl.max_horizontal(max_fall * usual, min_points))
    rates = rates.with_columns(rate=pl.col("matched") / pl.col("whole"), floor=least).sort("entity")
    show, findings = ("show", Stage.JOINED, candidate.day, "--unmatched"), []
    for entity, was, rate, floor in rates["entity", "usual", "rate", "floor"].rows():
        if floor is not None and rate < floor:
            said = f"{rate:.1%} of {entity} is in its benchmark; {was:.1%} is usual."
            advice = f"Compare the feeds' identifiers: {command(*show, '--quarantined')}"
            findings.append(Finding(said, entity, value=rate, limits=(floor, None), advice=advice))
        elif rate == 0:
            said = f"Nothing in {entity} matches its benchmark."
            advice = f"Compare the feeds' identifiers: {command(*show)}"
            findings.append(Finding(said, entity, value=0, severity=Severity.WARN, advice=advice))
    lowest = min(rates["rate"], default=1)
    summary = f"At least {lowest:.1%} of each portfolio is in its benchmark."
    summary += "" if len(past) else " No history to compare with yet."
    remember = {"match_rate": rates["entity", "rate"], "matches": rates["entity", "matches"]}
    return Judgement(summary, findings, lowest, remember=remember)


@check(
    Stage.ATTRIBUTION_INPUT,
    severity=Severity.WARN,
    advice="Map `sector`, or list these securities in a [securities] file.",
)
def classified(candidate: Candidate, *, max_weight: float = 0.01) -> Judgement:
    """Almost all the weight of each portfolio and its benchmark has a sector."""
    unclassified, limits = candidate.rows.lazy().filter(sector=UNCLASSIFIED), (None, max_weight)
    sums = unclassified.group_by("portfolio_id").agg(pl.col(WEIGHTS).abs().sum()).collect()
    found = sums.select("portfolio_id", share=pl.max_horizontal(WEIGHTS)).sort("portfolio_id")
    findings = [
        Finding(f"{share:.2%} of {portfolio} has no sector.", portfolio, value=share, limits=limits)
        for portfolio, share in found.filter(pl.col("share") > max_weight).rows()
    ]
    most = max(found["share"], default=0)
    summary = f"At most {most:.2%} of a portfolio or benchmark has no sector."
    return Judgement(summary, findings, most, limits)
