"""The workers' Celery settings. dagster-celery imports a module of this name if there is one."""

import os

broker_url = result_backend = os.environ["POSITIONS_BROKER"]
worker_concurrency = 2
# A busy worker leaves the next stage in Redis, for one that is free. A prefetch multiplier of 1
# would still reserve a stage for each of its processes.
worker_disable_prefetch = True
