"""Digests of the settings and files that a version rests on, to tell cheaply when they change."""

import json
from collections.abc import Iterable

from blake3 import blake3

from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import FETCHES, REFERENCES, Stage
from positions_pipeline.settings import Settings
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.sources.transport.fetcher import Fetcher

SETTINGS = "settings"
_DECIDING_KEYS = {
    *("name", "keep", "drop", "portfolios", "benchmarks", "currency", "values_in"),
    *("multipliers", "accrued_in_value", "remainder", "max_remainder"),
}


def selection(stage: Stage, day: Day) -> str:
    """Of all that decides which of a fetch's rows are holdings, and in which currency."""
    settings, kind = day.settings, FETCHES[stage]
    keys = [feed.model_dump(include=_DECIDING_KEYS) for feed in settings.feeds_of(kind)]
    if kind == Kind.CONSTITUENTS:
        return digest(keys, settings.firm_currency, sorted(day.benchmarks | day.coming_benchmarks))
    named = [
        (p, bool(day.benchmark_of(p)), day.currency_of(p)) for p in sorted(settings.portfolios)
    ]
    return digest(keys, named, sorted(day.skipped_portfolios))


def of_settings(settings: Settings) -> str:
    """Of every portfolio's benchmarks, blends and currencies."""
    return digest(
        settings.model_dump_json(include={"portfolios", "blends"}), settings.firm_currency
    )


def blend_of(settings: Settings, benchmark: str | None) -> str | None:
    blend = settings.blends.get(benchmark or "")
    return json.dumps([sorted(blend.weights.items()), blend.rebalance]) if blend else None


def of_files(feeds: Iterable[Feed], day: Day) -> str:
    """A digest of these feeds' keys and, where they have files, those files' sizes and times."""
    stamps = [
        (feed.model_dump_json(exclude={"headers"}), Fetcher(feed, day.on(date)).stamp())
        for feed in feeds
        for date in ((day.last_close, day.date) if feed.is_dated else (day.date,))
    ]
    return digest(stamps)


def of_references(stage: Stage, day: Day) -> dict[str, str]:
    return {kind.value: of_files(day.settings.feeds_of(kind), day) for kind in REFERENCES[stage]}


def digest(*values: object) -> str:
    return blake3(json.dumps(values, default=str).encode()).hexdigest(12)
