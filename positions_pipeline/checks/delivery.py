"""Refuses a stale or doubled delivery at its fetch, before it can replace a published table."""

import polars as pl

from positions_pipeline.books.selection import IS_HOLDING, IS_OF_THE_DAY
from positions_pipeline.checks.candidate import Candidate, Judgement
from positions_pipeline.checks.registry import check
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.schemas import Reason
from positions_pipeline.model.stages import SNAPSHOTS, Stage
from positions_pipeline.settings.feeds import Feed

# A price derived from a value rounded to cents varies this much when only the quantity changes.
_SAME_PRICE = 1e-6
# A deposit or a floating-rate note may stand at par for ever.
_PAR = 100
# Fewer repeated rows than this can be round lots, unless they are the whole portfolio.
_FEWEST_REPEATS = 5


@check(*SNAPSHOTS, rank=1, advice="Ask for the day's own file, and check `source` and `lag`.")
def not_stale(
    candidate: Candidate, *, max_unchanged: float = 0.98, min_securities: float = 5
) -> Judgement:
    """The delivery is dated for this day, and its prices are not an earlier day's."""
    is_unchanged = pl.all_horizontal(
        pl.col(name).is_close(f"{name}_before", rel_tol=_SAME_PRICE).fill_null(False)
        | (pl.col(name).is_null() & pl.col(f"{name}_before").is_null())
        for name in ("price", "return")
    )
    # A control total: two days' sums of all prices agree this closely only if the prices do.
    # The squares keep one price's rise from hiding another's fall.
    figure = pl.col("price").fill_null(0).abs().log1p() + pl.col("return").fill_null(0)
    sample = candidate.sample.join(candidate.totals.filter(pl.col("rows") > 0), "entity", "semi")
    by_entity = sample.filter(pl.col("price").ne_missing(_PAR)).group_by("entity")
    share, control = is_unchanged.filter("was_there").mean(), (figure + figure**2).sum()
    judged = by_entity.agg(pl.len(), compared=pl.sum("was_there"), unchanged=share, control=control)
    judged = judged.filter(pl.col("len") >= min_securities).sort("entity")
    compared = judged.filter(pl.col("compared") >= min_securities)
    earlier = judged.join(candidate.history("not_stale"), "entity")
    same = earlier.filter(pl.col("control").is_close("past", rel_tol=1e-13))
    repeats = {entity: (day, 1.0) for entity, day in same["entity", "day"].sort("day").rows()}
    unchanged = compared.filter(pl.col("unchanged") > max_unchanged)["entity", "unchanged"]
    repeats |= {entity: (candidate.past[0].day, part) for entity, part in unchanged.rows()}

    assert candidate.feed
    limits, findings = (None, max_unchanged), _wrong_dates(candidate, candidate.feed)
    for entity, (day, part) in sorted(repeats.items()):
        # Prices may stand while the market is closed. Returns that repeat would count twice.
        has_returns = candidate.sample.filter(entity=entity)["return"].abs().sum()
        if has_returns or day < candidate.day.last_open(candidate.feed):
            said = f"{entity} repeats {part:.0%} of the prices of {day} under a new date."
            findings.append(candidate.finding(entity, said, value=part, limits=limits))
    remember = {"not_stale": judged.select("entity", "control")}
    if compared.is_empty():
        summary = "No other date, and no earlier prices to compare with."
        return Judgement(summary, findings, remember=remember)
    most = compared.select(pl.max("unchanged")).item()
    summary = f"No other date; at most {most:.0%} of a portfolio's or benchmark's prices repeat."
    return Judgement(summary, findings, most, limits, remember)


@check(*SNAPSHOTS, rank=3, advice="Ask for a delivery that holds each row once.")
def no_duplicates(candidate: Candidate, *, max_share: float = 0.25) -> Judgement:
    """The delivery has no duplicated rows. Only a portfolio may have some identical tax lots."""
    share, repeated, copy = pl.col("share"), pl.col("repeated"), pl.col("copy")
    is_doubled = (share == 1) & (repeated > 1)
    is_doubled |= (share > max_share) & (repeated >= _FEWEST_REPEATS)
    if candidate.stage == Stage.FETCH_CONSTITUENTS:
        max_share, is_doubled = 0, repeated > 0
    limits, findings = (None, max_share), []
    if not candidate.rows["copy"].max():
        return Judgement("No row is repeated exactly.", value=0, limits=limits)
    by_entity = candidate.rows.lazy().filter(IS_HOLDING).group_by(candidate.entity)
    counts = by_entity.agg(different=(copy == 0).sum(), repeated=(copy == 1).sum()).collect()
    counts = counts.with_columns(share=repeated / pl.col("different")).sort("entity")
    for entity, different, again, part in counts.filter(is_doubled).rows():
        said = f"{entity} repeats {again:,} of its {different:,} different rows."
        findings.append(candidate.finding(entity, said, value=part, limits=limits))
    summary = f"{counts['repeated'].sum():,} rows are repeated exactly."
    return Judgement(summary, findings, counts["share"].max(), limits)


def _wrong_dates(candidate: Candidate, feed: Feed) -> list[Finding]:
    expected, dates = candidate.day.dates_in(feed), candidate.rows["as_of"]
    if {dates.min(), dates.max()} <= {*expected, None}:
        return []
    wrong = (
        candidate.rows.lazy()
        .filter(IS_OF_THE_DAY | (pl.col("reason") == Reason.ANOTHER_DAY.value))
        .group_by(candidate.entity)
        .agg(newest=pl.col("as_of").max(), has_the_day=pl.col("as_of").is_in(expected).any())
        .filter(~pl.col("has_the_day"), pl.col("newest").is_not_null())
        .sort("entity")
    )
    return [
        candidate.finding(entity, f"{entity} is dated {date}, not {expected[-1]}.")
        for entity, date, _ in wrong.collect().rows()
    ]
