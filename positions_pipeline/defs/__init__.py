"""Everything that touches Dagster. Start with `assets`."""

import warnings

import dagster as dg

# pyproject.toml bounds Dagster's version, so users have nothing to do about these.
for _notice in (dg.BetaWarning, dg.PreviewWarning):
    warnings.filterwarnings("ignore", category=_notice, module="dagster|positions_pipeline")
