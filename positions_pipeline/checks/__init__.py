"""Every check: a table and its history in, findings out. A new one is a function under `@check`."""

from positions_pipeline.checks import (  # noqa: F401 (importing a module declares its checks)
    delivery,
    matching,
    moves,
    official,
    presence,
    returns,
    roll_forward,
    transactions,
    volume,
    weights,
)
from positions_pipeline.checks.registry import CHECKS, checks_on, validate

__all__ = ["CHECKS", "checks_on", "validate"]
