"""Dagster's entry point: the definitions for the configuration that POSITIONS_CONFIG names."""

from positions_pipeline.config import load_settings
from positions_pipeline.defs.project import build_definitions

defs = build_definitions(load_settings())
