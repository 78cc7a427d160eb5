"""Daily holdings and benchmark files in, audited attribution input out.

These names and `definitions.defs` are the whole public Python surface: see
docs/library.md. They import what they need when called, so that the `positions` command is quick.
"""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from positions_pipeline.errors import NotPublishedError, PipelineError

if TYPE_CHECKING:
    import dagster as dg
    import pandas as pd

__all__ = ["NotPublishedError", "PipelineError", "build_definitions", "read"]


def build_definitions(
    config: str | Path, key_prefix: str | Sequence[str] | None = None
) -> "dg.Definitions":
    """The pipeline in the file `config`, as definitions that merge into any code location."""
    from positions_pipeline.config import load_settings
    from positions_pipeline.defs.names import Names
    from positions_pipeline.defs.project import definitions_for

    prefix = [key_prefix] if isinstance(key_prefix, str) else list(key_prefix or ())
    return definitions_for(load_settings(config), Names(prefix, is_library=True))


def read(
    asset: str,
    first: dt.date | str,
    last: dt.date | str,
    portfolio: str | None = None,
    as_of: dt.datetime | str | None = None,
    *,
    config: str | Path | None = None,
) -> "pd.DataFrame":
    """An asset's published rows for these days. It raises `NotPublishedError` on any gap.

    `config` defaults to the file that POSITIONS_CONFIG names.
    """
    from positions_pipeline.config import load_settings
    from positions_pipeline.pipeline import Pipeline
    from positions_pipeline.serving.reading import read_frame

    with Pipeline(load_settings(config)) as pipeline:
        return read_frame(pipeline, asset, first, last, portfolio, as_of)
