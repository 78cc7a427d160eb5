"""Takes one stage through one day: record, read, compute, audit, publish. No Dagster here."""
