"""The five steps, and how any of them is run for a day: record, compute, audit, publish."""
