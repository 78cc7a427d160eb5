"""Names the code location on the runs that the `positions` command starts.

The UI answers Re-execute with HTTP 500 for a run that has none, and Dagster's public ways of
starting a run record none. The internal names that it takes are used here and nowhere else.
"""

from functools import partial

import dagster as dg
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteJobOrigin,
    RemoteRepositoryOrigin,
)

# As `positions ui` and both workspace.yaml files name it.
_LOCATION = RegisteredCodeLocationOrigin("positions_pipeline.definitions")


def record_origin(instance: dg.DagsterInstance, job: str) -> None:
    """Applies to every run that is then created through this `instance` object."""
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(_LOCATION, "__repository__"), job)
    create = partial(instance.create_run_for_job, remote_job_origin=origin)
    instance.create_run_for_job = create  # type: ignore[method-assign]
