"""Persistent storage: the Parquet tables, the raw files from feeds, and the run history."""
