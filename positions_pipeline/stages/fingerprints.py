"""Hashes of the settings and files that a table is built from, to detect changes cheaply."""

import datetime as dt
import json
from collections.abc import Iterable

from blake3 import blake3

from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings import Settings
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.sources.transport.fetcher import Fetcher

SETTINGS, DELIVERIES, LAYOUT = "settings", "deliveries", "layout"
_SELECTING_KEYS = {
    *("name", "keep", "drop", "portfolios", "benchmarks", "currency", "values_in"),
    *("multipliers", "accrued_in_value", "remainder", "max_remainder"),
}
# A change in one of these settings means that the days built before the change are wrong.
_VALUING_KEYS = (
    *("values_in", "accrued_in_value", "remainder", "lag", "timing"),
    *("cash_classes", "accrual_classes"),
)
# A change in one of these settings may be meant only for new files, so the stored files are read
# again to see whether their rows would differ.
_LAYOUT_KEYS = {
    *("columns", "preset_columns", "keep", "drop", "weight_unit", "return_unit", "encoding"),
    *("decimal", "day_first", "sheet", "section", "records", "currency", "multipliers"),
    *("types", "signed"),
}


def selection(stage: Stage, day: Day) -> str | None:
    """A hash of the settings that decide which delivered rows are holdings, and their currency."""
    settings, kind = day.settings, stage.declared.fetches
    if kind is None:
        return None
    keys = [feed.model_dump(include=_SELECTING_KEYS) for feed in settings.feeds_of(kind)]
    if kind == Kind.CONSTITUENTS:
        return digest(keys, settings.firm_currency, sorted(day.benchmarks | day.coming_benchmarks))
    named = [
        (p, bool(day.benchmark_of(p)), day.currency_of(p)) for p in sorted(settings.portfolios)
    ]
    return digest(keys, named, sorted(day.skipped_portfolios))


def keys_of(stage: Stage, settings: Settings, *, uses_rates: bool = True) -> dict[str, str]:
    """Returns each setting that affects this stage's numbers, as JSON, by name (e.g. `fx.base`)."""
    values: dict[str, object] = {}
    for feed in settings.feeds_of(stage.declared.fetches) if stage.declared.fetches else ():
        values |= {f"{feed.name}.{key}": getattr(feed, key) for key in _VALUING_KEYS}
        values[f"{feed.name}.{LAYOUT}"] = digest(feed.model_dump(include=_LAYOUT_KEYS))
    for feed in settings.fx if uses_rates else ():
        values |= {"fx.base": feed.base, "fx.inverse": feed.inverse}
    if stage == Stage.ATTRIBUTION_INPUT:
        values["portfolio_prices"] = settings.portfolio_prices
        values |= {"flows_at": settings.flows_at} if settings.transactions else {}
    return {key: json.dumps(value) for key, value in values.items()}


def of_settings(settings: Settings) -> str:
    """A hash of all the settings that affect any published number."""
    mandates = settings.model_dump_json(include={"portfolios", "blends"})
    return digest(mandates, settings.firm_currency, [keys_of(stage, settings) for stage in Stage])


def blend_of(settings: Settings, benchmark: str | None) -> str | None:
    blend = settings.blends.get(benchmark or "")
    return json.dumps([sorted(blend.weights.items()), blend.rebalance]) if blend else None


def of_files(feeds: Iterable[Feed], day: Day) -> str:
    """A hash of these feeds' settings, and of the sizes and modification times of their files."""
    stamps = [
        (feed.model_dump_json(exclude={"headers"}), Fetcher(feed, day.on(date)).stamp())
        for feed in feeds
        for date in _days_read(feed, day)
    ]
    return digest(stamps)


def of_references(stage: Stage, day: Day) -> dict[str, str]:
    kinds = stage.declared.references
    return {kind.value: of_files(day.settings.feeds_of(kind), day) for kind in kinds}


def digest(*values: object) -> str:
    return blake3(json.dumps(values, default=str).encode()).hexdigest(12)


def _days_read(feed: Feed, day: Day) -> list[dt.date]:
    """Returns the dates for which this reference feed's files can affect the trading day `day`.

    For exchange rates, the next trading day is one of those dates. Once the next day's rates have
    arrived, the pipeline stops waiting for any rate missing for `day` and uses an older rate.
    """
    if not feed.is_dated:
        return [day.date]
    later = [day.calendar.shift(day.date, 1)] if feed.kind == Kind.FX else []
    return [day.last_close, day.date, *later]
