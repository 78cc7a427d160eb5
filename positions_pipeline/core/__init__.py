"""Pure functions over tables. Nothing here reads a source, the store or Dagster."""
