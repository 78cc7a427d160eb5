"""Turns daily holdings and benchmark files into checked input for performance attribution.

The names exported here and `definitions.defs` are the whole public Python API: see docs/library.md.
The functions delay their imports so that the `positions` command starts quickly.
"""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from positions_pipeline.errors import NotPublishedError, PipelineError

if TYPE_CHECKING:
    import dagster as dg
    import pandas as pd

    from positions_pipeline.defs.component import PositionsPipeline

__all__ = ["NotPublishedError", "PipelineError", "PositionsPipeline", "build_definitions", "read"]


def __getattr__(name: str) -> object:
    if name != "PositionsPipeline":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from positions_pipeline.defs.component import PositionsPipeline

    return PositionsPipeline


def __dir__() -> list[str]:
    return __all__  # `dg` finds components by listing a module


def build_definitions(
    config: str | Path, key_prefix: str | Sequence[str] | None = None
) -> "dg.Definitions":
    """Returns the definitions for the file `config`, to be merged into any code location."""
    from positions_pipeline.defs.project import embedded_definitions

    return embedded_definitions(config, key_prefix)


def read(
    asset: str,
    first: dt.date | str,
    last: dt.date | str,
    portfolio: str | None = None,
    as_of: dt.datetime | str | None = None,
    *,
    config: str | Path | None = None,
) -> "pd.DataFrame":
    """Returns an asset's published rows for the trading days from `first` to `last`.

    Raises `NotPublishedError` if the range has a gap. `config` defaults to the file that
    POSITIONS_CONFIG names.
    """
    from positions_pipeline.config import load_settings
    from positions_pipeline.pipeline import Pipeline
    from positions_pipeline.reports.holdings import read_frame
    from positions_pipeline.reports.versions import Span

    start, end = (dt.date.fromisoformat(str(day)[:10]) for day in (first, last))
    with Pipeline(load_settings(config)) as pipeline:
        return read_frame(pipeline, asset, Span(start, end, pipeline.moment(as_of)), portfolio)
