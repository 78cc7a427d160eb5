"""The `executor` setting, as one of Dagster's own."""

import os

import dagster as dg

from positions_pipeline.errors import UsageError
from positions_pipeline.settings import Settings

BROKER_VARIABLE = "POSITIONS_BROKER"


def executor_for(settings: Settings) -> dg.ExecutorDefinition:
    if settings.executor != "celery":
        return (
            dg.in_process_executor
            if settings.executor == "in_process"
            else dg.multiprocess_executor
        )
    try:
        from dagster_celery import celery_executor
    except ImportError:
        raise UsageError('executor = "celery" needs the extra: pip install ".[celery]"') from None
    if not os.environ.get(BROKER_VARIABLE):
        raise UsageError(f'executor = "celery" needs a Redis URL in {BROKER_VARIABLE}')
    # Given by name, so that its password is not stored with each run.
    broker = {"env": BROKER_VARIABLE}
    executor: dg.ExecutorDefinition = celery_executor.configured(
        {"broker": broker, "backend": broker}
    )
    return executor
