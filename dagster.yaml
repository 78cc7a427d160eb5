# The embedded instance: SQLite, one machine. deploy/dagster.yaml is the PostgreSQL one.
telemetry:
  enabled: false

# Stages write to the event log only, and capturing their stdout costs two processes a run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

concurrency:
  runs:
    max_concurrent_runs: 4
    tag_concurrency_limits:
      # Days that the sensor catches up run in order: each is judged against the one before.
      - key: positions/trigger
        value: sensor
        limit: 1
      # So do the days of a backfill.
      - key: dagster/backfill
        value:
          applyLimitPerUniqueValue: true
        limit: 1

run_monitoring:
  enabled: true
  start_timeout_seconds: 600

retention:
  sensor:
    purge_after_days:
      skipped: 7
