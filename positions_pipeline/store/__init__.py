"""What lasts: the Parquet store, the deliveries beside it, and the run history."""
