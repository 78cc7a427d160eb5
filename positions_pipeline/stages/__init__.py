"""How any stage is taken through one day: record, read, audit, publish. Start with `attempt`."""
