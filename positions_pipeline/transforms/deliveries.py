"""Puts the deliveries of one kind of feed together as the table of its fetch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from positions_pipeline.errors import DeliveryError, PipelineError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.schemas import SCHEMAS, TEXT
from positions_pipeline.model.stages import FETCHES
from positions_pipeline.model.tables import Tables, conform, stack
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.transforms import selection
from positions_pipeline.transforms.currencies import Rates
from positions_pipeline.transforms.samples import price_sample
from positions_pipeline.transforms.valuation import with_values


@dataclass(frozen=True)
class Delivery:
    """One feed's rows as they were read, or the error that kept them from being read."""

    feed: Feed
    rows: pl.DataFrame | PipelineError
    counts: Counter[str] = field(default_factory=Counter)
    """Of its files, and of the lines in them that are not records."""


def as_one_table(deliveries: Sequence[Delivery], kind: Kind, day: Day, rates: Rates) -> Tables:
    (schema,) = (SCHEMAS[stage] for stage in FETCHES if FETCHES[stage] == kind)
    by_feed, findings, counts = {}, [], Counter[str]()
    for delivery in deliveries:
        own = delivery.rows
        if isinstance(own, pl.DataFrame):
            try:
                own, found = _prepared(own, delivery.feed, day, rates)
                by_feed[delivery.feed.name] = conform(own, schema)
            except DeliveryError as error:
                own = error
        if isinstance(own, PipelineError):
            found = [Finding(str(own), check=own.check, outcome=own.outcome)]
        findings += [replace(finding, feed=delivery.feed.name) for finding in found]
        counts.update(delivery.counts)
    rows = stack(list(by_feed.values()), schema)
    findings += selection.misdelivered(rows, kind, day)
    sample = price_sample(rows, deliveries[0].feed.holder_column)
    return Tables(rows, {"sample": sample}, findings, dict(counts), by_feed)


def _prepared(
    rows: pl.DataFrame, feed: Feed, day: Day, rates: Rates
) -> tuple[pl.DataFrame, list[Finding]]:
    rows = selection.with_holders(rows.with_columns(feed=pl.lit(feed.name, TEXT)), feed, day)
    rows = selection.with_reasons(selection.with_copy_numbers(rows, feed), feed, day)
    rows, findings = with_values(rows, feed, day, rates)
    return rows, [*selection.bad_rows(rows, feed), *findings]
