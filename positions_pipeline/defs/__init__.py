"""Everything that touches Dagster. Start with `assets`."""
