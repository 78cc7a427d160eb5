"""Combines the deliveries of all feeds of one kind, such as positions, into a single table."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from positions_pipeline.books import selection, transactions
from positions_pipeline.books.classifications import with_classes
from positions_pipeline.books.currencies import Rates
from positions_pipeline.books.overrides import unapplied, with_overrides
from positions_pipeline.books.period import ReferenceRows
from positions_pipeline.books.samples import price_sample
from positions_pipeline.books.selection import IS_HOLDING
from positions_pipeline.books.valuation import with_values
from positions_pipeline.errors import DeliveryError, Outcome, PipelineError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.schemas import INDEX_LEVEL, SCHEMAS, TEXT
from positions_pipeline.model.stages import FETCHES, Stage
from positions_pipeline.model.tables import Tables, conform, filled, stack
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import NAMING, Kind
from positions_pipeline.settings.sections import EVERY_OTHER

NOT_CONTENT = ("file", "row", "copy", "kind", "custodian_type", "is_sign_unsure")
"""A row's place in its file is not part of its content, nor is what the pipeline makes of it."""
_DIGITS = 10


@dataclass(frozen=True)
class Delivery:
    """One feed's rows as they were read, or the error that kept them from being read."""

    feed: Feed
    rows: pl.DataFrame | PipelineError
    counts: Counter[str] = field(default_factory=Counter)
    """Counts of the files that were read, and of the lines in them that were not data rows."""
    entities: Collection[str | None] = ()
    """The portfolios or benchmarks for which the feed delivered a separate file."""


def as_one_table(deliveries: Sequence[Delivery], day: Day, references: ReferenceRows) -> Tables:
    if not deliveries:  # a firm whose portfolios have no benchmarks has no feed of constituents
        return Tables(pl.DataFrame(None, SCHEMAS[Stage.FETCH_CONSTITUENTS]))
    kind = deliveries[0].feed.kind
    (schema,) = (SCHEMAS[stage] for stage in FETCHES if FETCHES[stage] == kind)
    by_feed, findings, counts = {}, [], Counter[str]()
    rates, applied = references.rates(day.date), set[str]()
    overrides = pl.DataFrame()
    if kind == Kind.POSITIONS:
        overrides = references.dated(Kind.OVERRIDES, day.date, day.date)
    for delivery in deliveries:
        own = delivery.rows
        if isinstance(own, pl.DataFrame):
            is_named = bool(filled(own, [delivery.feed.entity_column]))
            try:
                own, found = _prepared(own, delivery.feed, day, rates)
                own, fitting = with_overrides(own, overrides, rates)
                applied |= fitting
                found += _without_a_file(delivery, day)
                own = conform(own, schema).with_columns(names_its_entity=is_named)
                by_feed[delivery.feed.name] = own
            except DeliveryError as error:
                own = error
        if isinstance(own, PipelineError):
            found = [Finding(str(own), check=own.check, outcome=own.outcome)]
        findings += [replace(finding, feed=delivery.feed.name) for finding in found]
        counts.update(delivery.counts)
    rows = stack(list(by_feed.values()), schema)
    findings += unapplied(overrides, applied)
    findings += selection.misdelivered(rows, kind, day)
    column = deliveries[0].feed.entity_column
    side_tables = {"sample": price_sample(rows, column)} if "market_value" in rows else {}
    return Tables(rows, side_tables, findings, dict(+counts), by_feed)


def fingerprints_by_entity(rows: pl.DataFrame, feed: Feed) -> dict[str, int | None]:
    """Returns a hash of each account's holdings, whatever their order, date and file."""
    held = rows.filter(IS_HOLDING).drop(*NOT_CONTENT, "requested_for", "as_of", strict=False)
    rounded = pl.selectors.float().round_sig_figs(_DIGITS)
    held = held.with_columns(rounded, pl.selectors.categorical().cast(pl.String))
    hashes = held.select(feed.entity_column, hash=held.hash_rows())
    return dict(hashes.group_by(feed.entity_column).sum().rows())


def _prepared(
    rows: pl.DataFrame, feed: Feed, day: Day, rates: Rates
) -> tuple[pl.DataFrame, list[Finding]]:
    rows = selection.with_entities(rows.with_columns(feed=pl.lit(feed.name, TEXT)), feed, day)
    if feed.kind == Kind.TRANSACTIONS:
        return transactions.prepared(rows, feed, day)
    rows = with_classes(_with_levels(rows) if feed.kind == Kind.CONSTITUENTS else rows)
    rows = selection.with_reasons(selection.with_copy_numbers(rows, feed), feed, day)
    rows, findings = with_values(rows, feed, day, rates)
    return rows, [*selection.bad_rows(rows, feed), *findings]


def _with_levels(rows: pl.DataFrame) -> pl.DataFrame:
    """Makes a benchmark of levels or returns alone into one member, whose price is the level."""
    if filled(rows, NAMING) or not filled(rows, ("level", "return")):
        return rows
    twice = pl.struct("benchmark_id", "as_of").is_duplicated()
    said = pl.format("{}, row {}: another row has the same date. Remove one.", "file", "row")
    return rows.with_columns(
        name="benchmark_id",
        sector=pl.lit(INDEX_LEVEL, TEXT),
        price="level",
        weight=1.0,
        fault=pl.coalesce(pl.col("fault").cast(pl.String), pl.when(twice).then(said)),
    )


def _without_a_file(delivery: Delivery, day: Day) -> list[Finding]:
    """Files are counted rather than rows, because an account with no activity has an empty file."""
    feed = delivery.feed
    if feed.kind != Kind.TRANSACTIONS or feed.entity not in feed.placeholders or day.may_lack(feed):
        return []
    late = day.required_entities(feed) - {EVERY_OTHER, *delivery.entities}
    said = "has no file of transactions. Ask for it, even if it has no rows."
    return [
        Finding(f"{feed.name}: {name} {said}", name, outcome=Outcome.MISSING)
        for name in sorted(late if feed.start <= day.date and not day.is_holiday_of(feed) else ())
    ]
