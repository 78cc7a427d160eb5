"""Chooses Dagster's home folder: DAGSTER_HOME if set, or else a folder in a local store.

With a remote store, the default folder is beside the configuration file.
"""

import os
import shutil
from pathlib import Path

from positions_pipeline.errors import UsageError
from positions_pipeline.settings import Settings

_PACKAGE = Path(__file__).parent.parent


def dagster_home(settings: Settings) -> Path:
    if named := os.environ.get("DAGSTER_HOME"):
        home = Path(named).expanduser().absolute()
        if not home.is_dir():
            raise UsageError(
                f"DAGSTER_HOME is {named}, which is not a folder. Create it, or unset it."
            )
    elif "://" not in settings.store:
        home = Path(settings.store) / "dagster_home"
    else:
        home = (settings.file.parent if settings.file else Path.cwd()) / "dagster_home"
    # An instance that someone else has set up is left as it is.
    if not (home / "dagster.yaml").exists() and not (named and any(home.iterdir())):
        home.mkdir(parents=True, exist_ok=True)
        # dagster.yaml is inside the package in a wheel, and at the repository's root in a checkout.
        embedded = next(
            f for f in (_PACKAGE / "dagster.yaml", _PACKAGE.parent / "dagster.yaml") if f.exists()
        )
        Path(shutil.copy(embedded, home / f"dagster.yaml.{os.getpid()}")).replace(
            home / "dagster.yaml"
        )
    return home
