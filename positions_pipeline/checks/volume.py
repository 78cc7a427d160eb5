"""Checks that a table is not empty and has about as many rows as usual."""

from collections.abc import Iterator
from itertools import chain

import polars as pl

from positions_pipeline.books.guesses import ORDINARY_MOVE
from positions_pipeline.checks.candidate import Candidate, Judgement, remembered_as
from positions_pipeline.checks.registry import check
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.stages import SNAPSHOTS, Stage, kinds_behind
from positions_pipeline.model.wording import listed

WINDOW, _FEWEST_WEEKDAYS, _DAYS_IN_A_WEEK = 8, 3, 5
# Of the accounts configured only by the wildcard "*", one or a tenth may leave in a day. If more
# leave, the file may be incomplete.
_SHARE_THAT_MAY_LEAVE = 0.1
# An account with this few rows has sold down to cash, and is expected to leave.
ROWS_OF_A_CLOSING_ACCOUNT = 2
# A file that is cut short leaves its largest holding as it was. Selling down makes cash larger.
_GROWTH_OF_THE_LARGEST = 1.1
_MOST = 0.9
# However small an account is, one trade may add a holding, a payable and a currency.
_ROWS_THAT_ONE_EVENT_ADDS = 3
_STAGES, _ROWS, _PAST = (*SNAPSHOTS, Stage.FILTERED), pl.col("rows"), pl.col("past")
_ASK_WHY = "Ask the vendor why the size has changed."


@check(*_STAGES, rank=0, follows_the_rows=True, advice="Ask for the delivery again.")
def not_empty(candidate: Candidate) -> Judgement:
    """There is at least one row."""
    rows, day, feed = len(candidate.rows), candidate.day, candidate.feed
    if rows:
        return Judgement(f"{rows:,} rows.", value=rows, limits=(1, None))
    behind = map(day.settings.feeds_of, kinds_behind(candidate.stage, day.settings))
    for each in [feed] if feed else chain(*behind):
        if each.may_be_empty:
            return Judgement(f"No rows, which `may_be_empty` allows for {each.name}.", value=0)
    accounts = day.required_entities(feed) if feed else day.portfolios
    if not day.portfolios or (feed and feed.listed_entities and not accounts):
        return Judgement("No rows: no portfolio is open on this day.", value=0)
    # An account may be empty on its first and last days. The fetch stage checks that.
    is_explained = day.is_last_of if feed else day.has_transactions
    if candidate.is_of_portfolios and accounts and all(map(is_explained, accounts)):
        return Judgement("No rows: the accounts are empty.", value=0)
    # No portfolio can be measured against an empty benchmark, so that failure cannot be accepted.
    is_final = not candidate.is_of_portfolios
    advice = None if is_final else "Ask for the delivery again, or set `may_be_empty` on the feed."
    finding = Finding("There are no rows.", is_final=is_final, advice=advice)
    return Judgement("", [finding], value=0, limits=(1, None))


@check(*_STAGES, Stage.JOINED, rank=4, follows_the_rows=True, advice=_ASK_WHY)
def volume_band(
    candidate: Candidate,
    *,
    deviations: float = 6,
    share: float = 0.05,
    rows: float = 8,
    small_share: float = 0.3,
    level_value: float = 0.05,
) -> Judgement:
    """The row count is usual for that weekday, for each portfolio or benchmark and in total."""
    middle = pl.col("past").median()
    spread = deviations * (pl.col("past") - middle).abs().median()
    if_small = pl.min_horizontal(rows, small_share * middle)
    ordinary_change = pl.max_horizontal(share * middle, if_small, min(rows, 1))
    slack = pl.max_horizontal(spread, ordinary_change)
    # However much an account has varied, half the fewest rows that it has had is too few.
    floor = pl.min_horizontal(pl.col("past").min() / 2, middle - ordinary_change).clip(0)
    rise = slack.clip(min(rows, _ROWS_THAT_ONE_EVENT_ADDS))
    band = {"low": (middle - slack).clip(floor).ceil(), "high": (middle + rise).floor()}

    counts = candidate.totals.filter(pl.col("rows") > 0)
    remember = {"volume_band": counts.select("entity", "rows")}
    if candidate.stage == Stage.FETCH_POSITIONS:
        remember["largest"] = counts.select("entity", "largest")
    counts = counts.filter(~pl.col("entity").is_in(list(candidate.excused)))
    total = int(counts["rows"].sum())
    today = pl.concat([counts, _missed(candidate)], how="diagonal").with_columns(_ROWS.fill_null(0))
    past = _comparable_days(candidate).join(today, "entity", "semi")
    if counts.is_empty() or past.is_empty():
        return Judgement("No history to compare with yet.", value=total, remember=remember)

    bands = today.join(past.group_by("entity").agg(pl.col("is_weekday").first(), **band), "entity")
    outside = bands.filter(_ROWS > 0, ~_ROWS.is_between("low", "high")).sort("entity")
    outside = outside.join(_on_trend(outside, candidate, ordinary_change), "entity", "anti")
    findings, explained = list[Finding](), list[Finding]()
    for row in _with_explanations(outside, candidate, level_value).to_dicts():
        days = f"{candidate.day.date:%A}s" if row["is_weekday"] else "recent days"
        entity, count, low, high = row["entity"], row["rows"], row["low"], row["high"]
        said = f"{entity} has {count:,} rows; {days} have {low:,.0f} to {high:,.0f}."
        finding = candidate.finding(entity, said, value=count, limits=(low, high))
        is_explained = row["is_explained"] or candidate.is_left_to_transactions(entity)
        (explained if is_explained else findings).append(finding)

    def total_band(compared: pl.DataFrame) -> tuple[float, float]:
        """Each account in `compared` adds its usual range, and every other its rows today."""
        usual = past.join(compared, "entity", "semi").with_columns(usual=middle.over("entity"))
        base = usual.unique("entity")["usual"].sum()
        totals = usual.group_by("day").agg(past=base + (pl.col("past") - pl.col("usual")).sum())
        low, high = totals.select(**band).row(0) if len(totals) else (0, 0)
        return low + total - compared["rows"].sum(), high + total - compared["rows"].sum()

    limits = total_band(bands)
    low, high = total_band(bands.join(outside, "entity", "anti")) if len(outside) else limits
    # With every account there and within its own band, the total has nothing to add.
    if len(today) > len(counts) and not low <= total <= high:
        said = f"{total:,} rows in all; the band is {low:,.0f} to {high:,.0f}."
        findings.append(Finding(said, value=total, limits=(low, high)))
    findings += _cut_short(candidate)
    summary = f"{total:,} rows in all; the band is {limits[0]:,.0f} to {limits[1]:,.0f}."
    if not limits[0] <= total <= limits[1]:
        summary += " That passes, as each one is within its own band or is changing gradually."
    return Judgement(summary, findings, total, limits, remember, explained)


def departed(candidate: Candidate) -> dict[str, float]:
    """Returns the last row count of each account under "*" that this delivery no longer has."""
    if candidate.stage != Stage.FETCH_POSITIONS or not (candidate.past and candidate.feed):
        return {}
    day, feed = candidate.day, candidate.feed
    before = candidate.past[0].measures.get(remembered_as("volume_band", feed), {})
    gone = before.keys() - set(candidate.totals.filter(_ROWS > 0)["entity"])
    gone -= day.named_entities(feed) | day.skipped_portfolios
    return {account: before[account] for account in sorted(gone) if day.benchmark_of(account)}


def at_level_prices(candidate: Candidate) -> pl.DataFrame:
    """Returns the accounts whose old holdings kept their prices, so any growth is a cash flow."""
    sample, is_level = candidate.sample, pl.col("price") / pl.col("price_before") - 1
    is_level = is_level.abs() < ORDINARY_MOVE
    kept = pl.col("value").filter(is_level).sum()
    level = sample.group_by("entity").agg(level=is_level.sum(), kept=kept)
    before = sample.clear() if candidate.previous_sample is None else candidate.previous_sample
    held = before.filter(feed=candidate.feed and candidate.feed.name).group_by("entity").len()
    return level.join(held, "entity").filter(pl.col("level") >= _MOST * pl.col("len"))


def _on_trend(outside: pl.DataFrame, candidate: Candidate, ordinary: pl.Expr) -> pl.DataFrame:
    """Returns the portfolios or benchmarks that are growing or shrinking gradually.

    `outside` holds those whose row count is outside the usual range. One counts as gradual if
    today's change is small, and the past week moved in the same direction.
    """
    if outside.is_empty():
        return outside
    history = candidate.history("volume_band").group_by("entity")
    trend = _PAST.first() - _PAST.head(_DAYS_IN_A_WEEK + 1).last()
    last_week = history.agg(_PAST.first(), trend=trend)
    is_small_step = (pl.col("rows") - pl.col("past")).abs() <= ordinary.over("entity")
    has_left_that_way = pl.col("trend") * (pl.col("rows") - pl.col("low")) > 0
    return outside.join(last_week, "entity").filter(is_small_step, has_left_that_way)


def _cut_short(candidate: Candidate) -> Iterator[Finding]:
    """A file that is cut at a line break lacks accounts, and its last has lost rows and value."""
    gone = [name for name, rows in departed(candidate).items() if rows > ROWS_OF_A_CLOSING_ACCOUNT]
    if not gone or candidate.rows.is_empty():
        return
    last = candidate.totals.filter(entity=candidate.rows["portfolio_id"][-1])
    last = candidate.with_last(last, rows_before="volume_band", net_before="weights_sum")
    lost, value_lost = 1 - _ROWS / pl.col("rows_before"), 1 - pl.col("net") / pl.col("net_before")
    # An account that has sold those holdings has the cash instead.
    shrunk = last.filter(lost > 0, (value_lost > lost / 4).fill_null(True))
    for entity, rows, before in shrunk["entity", "rows", "rows_before"].rows():
        said = f"The file seems cut short: it ends in {entity}, which has {rows:,} of its "
        said += f"{before:,.0f} rows, and it lacks {listed(gone)}."
        yield Finding(said, value=rows, advice="Ask for the whole file.")


def _missed(candidate: Candidate) -> pl.DataFrame:
    """Returns the accounts that have gone, if they are so many that the file may be incomplete."""
    gone, here = departed(candidate), candidate.totals["rows"]
    if float(here.median() or 0) > 2 * ROWS_OF_A_CLOSING_ACCOUNT:  # type: ignore[arg-type]
        gone = {account: rows for account, rows in gone.items() if rows > ROWS_OF_A_CLOSING_ACCOUNT}
    are_many = len(gone) > max(1, _SHARE_THAT_MAY_LEAVE * (len(here) + len(gone)))
    return pl.DataFrame({"entity": list(gone) if are_many else []}, {"entity": pl.Categorical()})


def _comparable_days(candidate: Candidate) -> pl.DataFrame:
    """Returns each account's recent row counts: on today's weekday, once there are enough."""
    is_weekday = pl.col("day").dt.weekday() == candidate.day.date.isoweekday()
    has_enough = is_weekday.sum().over("entity") >= _FEWEST_WEEKDAYS
    past = candidate.history("volume_band").with_columns(is_weekday=has_enough)
    return past.filter(is_weekday | ~pl.col("is_weekday")).group_by("entity").head(WINDOW)


def _with_explanations(outside: pl.DataFrame, candidate: Candidate, level: float) -> pl.DataFrame:
    """Adds `is_explained`, which is True if an account's unusual row count has a normal cause.

    Investing its cash and selling down to cash leave the total value about the same. Investing a
    subscription leaves the prices of the old holdings level.
    """
    if candidate.stage != Stage.FETCH_POSITIONS or outside.is_empty():
        return outside.with_columns(is_explained=False)
    is_level = pl.col("has_values") & ((pl.col("net") / pl.col("net_before") - 1).abs() <= level)
    has_more = pl.col("rows") > pl.col("high")
    has_sold = pl.col("largest") > _GROWTH_OF_THE_LARGEST * pl.col("largest_before")
    # New money goes to cash and to what is held too. Another account's rows in the file would not.
    is_funded = (pl.col("kept") + pl.col("money")) / pl.col("net_before") > 1 + level
    rows = candidate.with_last(outside, net_before="weights_sum", largest_before="largest")
    rows = rows.join(at_level_prices(candidate), "entity", "left", maintain_order="left")
    is_explained = (is_level & (has_more | has_sold)) | (has_more & is_funded)
    return rows.with_columns(is_explained=is_explained)
