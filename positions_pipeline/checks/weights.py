"""Checks that a delivery's weights, values and quantities agree, and that no total has leapt."""

from collections.abc import Iterator

import polars as pl

from positions_pipeline.books.guesses import UNKNOWN_MOVE
from positions_pipeline.books.kinds import IS_FORWARD, IS_FUTURE, IS_MONEY
from positions_pipeline.books.selection import IS_HOLDING, IS_OF_THE_DAY
from positions_pipeline.checks.candidate import Candidate, Judgement
from positions_pipeline.checks.registry import check
from positions_pipeline.checks.volume import ROWS_OF_A_CLOSING_ACCOUNT, at_level_prices
from positions_pipeline.model.findings import Finding, stake
from positions_pipeline.model.stages import SNAPSHOTS
from positions_pipeline.model.tables import filled

# If net value is less than this fraction of gross value, the weights are mostly rounding error.
_SMALLEST_NET = 1e-3
# A delivered weight is rounded, and may be struck at other prices than the value beside it.
_WEIGHT_ROUNDING, _WEIGHT_DRIFT = 0.002, 0.1
_NET, _WEIGHT = pl.col("net"), pl.col("weight")
_IF_APART = (
    "If the values are in several currencies, map `currency` and check the rates under [fx]. "
    "Otherwise ask for a corrected file."
)


@check(*SNAPSHOTS, rank=5, advice="Check `weight_unit` and `decimal`, or ask for the whole file.")
def weights_sum(
    candidate: Candidate, *, tolerance: float = 0.015, max_jump: float = 3
) -> Judgement:
    """The weights, as delivered, add up to 100%, and the total value has not changed abruptly."""
    assert candidate.feed
    may_lack = candidate.feed.max_remainder if candidate.feed.remainder else 0
    limits = (1 - max(tolerance, may_lack), 1 + tolerance)
    held = candidate.totals.filter(pl.col("held") > 0)
    values, findings, explained = held.filter("has_values", _NET > 0), [], list[Finding]()
    for entity, net in held.filter(_NET <= _SMALLEST_NET * pl.col("gross"))["entity", "net"].rows():
        said = f"{entity} nets to {net:,.2f}, so it has no weights."
        findings.append(candidate.finding(entity, said, value=net, is_final=True))
    for entity, net, times in _leaps(candidate, values, max_jump)["entity", "net", "jump"].rows():
        said = f"{entity}'s total value, {net:,.0f}, is {times:.3g} times the last one."
        leap = candidate.finding(entity, said, value=times, limits=(1 / max(max_jump, 1), max_jump))
        (explained if candidate.is_left_to_transactions(entity) else findings).append(leap)
    findings += _contradictory_signs(candidate)
    remember = {"weights_sum": values.select("entity", "net")}
    if not filled(candidate.rows, ["weight"]):
        summary = "No weights are delivered, and no total value has leapt."
        return Judgement(summary, findings, remember=remember, explained=explained)

    sums, off = _weight_sums(candidate), []
    low, high = limits[0] - 1e-12, limits[1] + 1e-12
    # A file may list both totals and their parts, so it is enough if the kept rows sum to 100%.
    is_off = ~pl.col("delivered").is_between(low, high) & ~pl.col("kept").is_between(low, high)
    wanted = f"{limits[0]:.1%} to {limits[1]:.1%}" if may_lack else f"100% ± {tolerance:.1%}"
    for entity, total in sums.filter(is_off)["entity", "delivered"].rows():
        said = f"{entity}'s weights come to {total:,.2%}, not {wanted}."
        off.append(candidate.finding(entity, said, value=total, limits=limits))
    for entity, apart in sums.filter(pl.col("apart") > 0)["entity", "apart"].rows():
        said = f"{entity}'s market values are {apart:.1%} from its delivered weights."
        at_stake = stake(apart, UNKNOWN_MOVE)
        findings.append(candidate.finding(entity, said, stake_bp=at_stake, advice=_IF_APART))
    furthest = max(sums["delivered"], key=lambda total: abs(total - 1), default=1)
    summary = f"Delivered weights come to {furthest:.2%}."
    return Judgement(summary, off + findings, furthest, limits, remember, explained)


def _weight_sums(candidate: Candidate) -> pl.DataFrame:
    """Returns each account's weights as `delivered`, as `kept`, and how far `apart` from values."""
    # A future's weight may be that of its exposure, and not of its value.
    is_compared = IS_HOLDING & pl.col("exposure").is_null()
    weight, value = _WEIGHT.filter(is_compared), pl.col("value").filter(is_compared)
    gap = (value / value.sum() - weight / weight.sum()).abs()
    is_apart = gap > _WEIGHT_ROUNDING + _WEIGHT_DRIFT * (weight / weight.sum()).abs()
    apart = pl.when(is_apart.any()).then(gap.sum() / 2).fill_nan(None)
    rows = candidate.rows.lazy().filter(IS_OF_THE_DAY).drop_nulls("weight")
    kept = _WEIGHT.filter(IS_HOLDING).sum()
    sums = rows.group_by(candidate.entity).agg(delivered=_WEIGHT.sum(), kept=kept, apart=apart)
    return sums.sort("entity").collect()


def _leaps(candidate: Candidate, values: pl.DataFrame, max_jump: float) -> pl.DataFrame:
    jump = _NET / pl.col("before")
    values = candidate.with_last(values, before="weights_sum").with_columns(jump=jump)
    if (leapt := values.filter((jump > max_jump) | (jump * max_jump < 1))).is_empty():
        return leapt
    # Money came or went if the account holds only cash, or if its unit prices are level.
    rows = candidate.rows.filter(IS_HOLDING).group_by(candidate.entity)
    in_cash = rows.agg(is_cash=IS_MONEY.all() & (pl.len() <= ROWS_OF_A_CLOSING_ACCOUNT))
    is_emptied = pl.col("is_cash") & (pl.col("rows_before") <= ROWS_OF_A_CLOSING_ACCOUNT)
    leapt = candidate.with_last(leapt.join(in_cash, "entity"), rows_before="volume_band")
    leapt = leapt.filter(is_emptied.ne_missing(True))
    return leapt.join(at_level_prices(candidate), "entity", "anti").sort("entity")


def _contradictory_signs(candidate: Candidate) -> Iterator[Finding]:
    """Cash, forwards and futures are exempt: a long forward, say, may have a negative value."""
    is_contrary = (pl.col("quantity") * pl.col("market_value") < 0) & pl.col("exposure").is_null()
    is_exempt = IS_MONEY | IS_FORWARD | IS_FUTURE
    rows = candidate.rows.lazy().filter(IS_HOLDING, is_contrary, ~is_exempt)
    label = pl.coalesce("ticker", "name", "security_id", "isin", "cusip", "sedol")
    found = rows.select(candidate.entity, "row", "quantity", "market_value", "value", label=label)
    totals = candidate.totals["entity", "net"]
    contrary = found.collect().join(totals, "entity", maintain_order="left")
    for entity, row, quantity, delivered, value, name, net in contrary.rows():
        yield candidate.finding(
            entity,
            f"{name} in {entity}, row {row}, has a quantity of {quantity:,g} and a value of "
            f"{delivered:,.2f}: their signs differ.",
            security=name,
            # If the sign is wrong, correcting it changes the holding's weight by twice its size.
            stake_bp=stake(2 * value / (net or value), UNKNOWN_MOVE),
            advice="If shorts are given as positive values, map `long_short`. Otherwise ask for a "
            "corrected file.",
        )
