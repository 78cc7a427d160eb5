execution:
  celery:
    broker:
      env: POSITIONS_BROKER
    backend:
      env: POSITIONS_BROKER
    config_source:
      # A worker that is killed takes no waiting stage with it.
      worker_prefetch_multiplier: 1
      worker_concurrency: 2
