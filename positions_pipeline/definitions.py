"""Dagster's entry point: the definitions for the configuration that POSITIONS_CONFIG names."""

import gc

from positions_pipeline.config import load_settings
from positions_pipeline.defs.project import definitions_for

defs = definitions_for(load_settings())

# The imported libraries live as long as the process, so the garbage collector can pass them over.
gc.freeze()
