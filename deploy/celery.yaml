execution:
  celery:
    broker:
      env: POSITIONS_BROKER
    backend:
      env: POSITIONS_BROKER
    config_source:
      # A busy worker leaves the next stage in Redis, for one that is free. A prefetch multiplier
      # of 1 would still reserve a stage for each of its processes.
      worker_disable_prefetch: true
      worker_concurrency: 2
