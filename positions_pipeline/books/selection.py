"""Assigns each delivered row to its account, and says why any row is not one of its holdings."""

from collections import Counter
from collections.abc import Mapping

import polars as pl

from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, about
from positions_pipeline.model.schemas import COUNT, Reason
from positions_pipeline.model.spelling import fold
from positions_pipeline.model.tables import derive, distinct_values, filled
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import AMOUNTS, NAMING, Kind
from positions_pipeline.settings.sections import EVERY_OTHER

REASON = pl.Enum(Reason)
IS_HOLDING = pl.col("reason").is_null()
IS_OF_THE_DAY = IS_HOLDING | (pl.col("reason") > Reason.ANOTHER_DAY.value)
"""True for this day's rows of a configured account, even those that are zero or excluded."""


def with_entities(rows: pl.DataFrame, feed: Feed, day: Day) -> pl.DataFrame:
    """Spells each row's account as configured. Without one, it is the file's or the feed's own."""
    named = day.named_entities(feed)
    as_configured = {_comparable(entity): entity for entity in sorted(named)}
    skipped = day.skipped_portfolios if feed.entity == "portfolio" else set()
    possible = day.entities(feed.kind) | skipped
    if not day.may_lack(feed):
        possible = {each for each in possible if feed in day.settings.feeds_for(feed.kind, each)}
    only = min(possible) if len(possible) == 1 and EVERY_OTHER not in possible else None

    def entity(written: str | None, asked_for: str | None) -> str | None:
        if written is None or (asked_for and _comparable(written) == _comparable(asked_for)):
            return asked_for or only
        return written if written in named else as_configured.get(_comparable(written), written)

    column = feed.entity_column
    rows = rows.with_columns(derive(rows, entity, column, "requested_for").alias(column))
    spellings = Counter(map(fold, delivered := distinct_values(rows[column])))
    if twins := sorted(h for h in delivered if spellings[fold(h)] > 1 and h not in named):
        said = "differ only in case or spacing. Name them under [portfolios]."
        raise DeliveryError(f"{feed.name}: {twins[:4]} {said}")
    if len(rows) and not delivered and day.entities(feed.kind):
        said = f"the column {column} is missing. Map it, or put {{{feed.entity}}} in `source`."
        raise DeliveryError(f"{feed.name}: {rows['file'][0]}: {said}")
    return rows


def with_copy_numbers(rows: pl.DataFrame, feed: Feed) -> pl.DataFrame:
    """Adds `copy`: how many earlier rows equal this one in every column, mapped or not."""
    if rows["fingerprint"].n_unique() == len(rows):
        copy = pl.lit(0, COUNT)
    else:
        copy = pl.int_range(pl.len(), dtype=COUNT).over("fingerprint", feed.entity_column)
    return rows.with_columns(copy=copy).drop("fingerprint")


def with_reasons(rows: pl.DataFrame, feed: Feed, day: Day) -> pl.DataFrame:
    entity = pl.col(feed.entity_column)
    sizes = filled(rows, ("quantity", "market_value", "weight", "exposure", "accrued"))
    amounts = filled(rows, (*AMOUNTS, "exposure", "fault"))
    # A blank row that names a security is a holding with no value, unless the delivered weights
    # can show that nothing is missing.
    may_be_blank = pl.all_horizontal(pl.lit(True), pl.col(filled(rows, NAMING)).is_null())
    may_be_blank |= "weight" in amounts
    # One wrong date throughout is left to `not_stale`, which names it.
    has_several_dates = rows["as_of"].min() != rows["as_of"].max()
    date = pl.col("as_of")
    wanted = pl.when(date.is_in(day.dates_in(feed))).then(date).max().over(entity)
    is_of_another_day = date != wanted.fill_null(day.file_date(feed))
    is_of_another_day &= date.min().over(entity) != date.max().over(entity)
    tests = {
        Reason.ANOTHER_DAY: is_of_another_day if has_several_dates else pl.lit(False),
        Reason.NO_AMOUNTS: pl.all_horizontal(may_be_blank, pl.col(amounts).is_null()),
        Reason.ZERO: pl.any_horizontal(pl.lit(False), pl.col(sizes) == 0)
        & pl.all_horizontal(pl.col("fault").is_null(), (pl.col(sizes) == 0).fill_null(True)),
    }
    return with_first_reason(rows, feed, day, tests)


def with_first_reason(
    rows: pl.DataFrame, feed: Feed, day: Day, tests: Mapping[Reason, pl.Expr]
) -> pl.DataFrame:
    """Adds `reason`: why a row is rejected, by the tests of any feed or by these `tests`."""
    entity, delivered = pl.col(feed.entity_column), distinct_values(rows[feed.entity_column])
    if feed.entity == "portfolio":
        unknown = [portfolio for portfolio in delivered if not day.benchmark_of(portfolio)]
        skipped = sorted(day.skipped_portfolios)
    else:
        unknown, skipped = sorted(set(delivered) - day.benchmarks - day.coming_benchmarks), []
    tests = {
        Reason.WRONG_FILE: pl.col("requested_for") != entity,
        Reason.NOT_CONFIGURED: entity.is_in(unknown),
        Reason.SKIPPED: entity.is_in(skipped),
        Reason.EXCLUDED: pl.col("excluded"),
        **tests,
    }
    reasons = (pl.when(tests[r]).then(pl.lit(r.value, REASON)) for r in Reason if r in tests)
    return rows.with_columns(reason=pl.coalesce(reasons))


def bad_rows(rows: pl.DataFrame, feed: Feed) -> list[Finding]:
    """Finds each account's first unreadable row. A bad cell in a rejected row does no harm."""
    column = feed.entity_column
    is_bad = IS_HOLDING & (pl.col("fault").is_not_null() | pl.col(column).is_null())
    bad = rows.lazy().filter(is_bad).unique(column, keep="first", maintain_order=True)
    unowned = f"names no {feed.entity}. Ask for a corrected file."
    return [
        about(column, entity, f"{feed.name}: {fault or f'{file}, row {row}: it {unowned}'}")
        for entity, file, row, fault in bad.select(column, "file", "row", "fault").collect().rows()
    ]


def misdelivered(rows: pl.DataFrame, kind: Kind, day: Day) -> list[Finding]:
    """Finds each account that came from the wrong feed, or in parts that cannot be added up."""
    feeds = day.settings.feeds_of(kind)
    if len(feeds) == 1 and feeds[0].listed_entities is None:
        return []
    column, key = feeds[0].entity_column, f"{feeds[0].entity}s"
    is_the_firms = pl.col("feed").is_in([feed.name for feed in feeds if day.may_lack(feed)])
    held = rows.lazy().filter(IS_HOLDING, ~is_the_firms).drop_nulls(column).group_by(column)
    lacks_a_value = pl.col("value").is_null().any() if "value" in rows else pl.lit(False)
    by_entity = held.agg(pl.col("feed").unique(), lacks_a_value).collect()
    findings = []
    for entity, delivering, unvalued in by_entity.sort(column).rows():
        allowed = {feed.name for feed in day.settings.feeds_for(kind, entity)}
        may_be_split = bool(day.settings.feeds_listing(kind, entity))
        said = f"{entity} is delivered by {' and '.join(sorted(delivering))}"
        if not allowed.issuperset(delivering) or (len(delivering) > 1 and not may_be_split):
            expected = " and ".join(sorted(allowed)) if may_be_split else "no one feed"
            said += (
                f", and expected from {expected}. If each has a part of it, list it under `{key}` "
                "for each; else `drop` it from one."
            )
            findings.append(about(column, entity, said, check="no_duplicates"))
        elif len(delivering) > 1 and unvalued:
            said += ", and weights alone cannot be added up. Map `market_value` in each."
            findings.append(about(column, entity, said))
    return findings


def split_off_rejected(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the holdings, without empty columns and their places, and the rejected rows."""
    if rows.is_empty():
        return rows, rows
    useful = [name for name in filled(rows) if name not in ("file", "row", "copy", "as_of")]
    return rows.lazy().filter(IS_HOLDING).select(useful).collect(), rows.filter(~IS_HOLDING)


def dropped_weight(held: pl.DataFrame, rejected: pl.DataFrame) -> dict[str, float]:
    """Returns the delivered weight and value that `keep` and `drop` excluded, and what is left."""
    dropped = rejected.filter(reason=Reason.EXCLUDED.value)
    notes: dict[str, float] = {}
    for name in filled(held, ("weight", "market_value")) if len(dropped) else ():
        after, lost = float(held[name].sum()), float(dropped[name].sum())
        notes |= {f"{name}_before": after + lost, f"{name}_dropped": lost, f"{name}_after": after}
    return notes


def _comparable(entity: str) -> str:
    return fold(entity).rstrip(".")
