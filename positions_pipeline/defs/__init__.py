"""All the code that uses Dagster. Start reading at `assets.py`."""

import warnings

import dagster as dg

# pyproject.toml bounds Dagster's version, so users need not act on beta and preview warnings.
for _notice in (dg.BetaWarning, dg.PreviewWarning):
    warnings.filterwarnings("ignore", category=_notice, module="dagster|positions_pipeline")
