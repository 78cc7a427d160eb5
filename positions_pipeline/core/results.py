"""What an audit leaves behind: each check's result, and what later days are compared with."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

ARRIVED = "arrived"
IF_REAL = "If it is real:"
"""In a next step, this leads to the command that accepts the result."""


class Severity(StrEnum):
    BLOCK = "block"
    WARN = "warn"


@dataclass(frozen=True)
class CheckResult:
    check_name: str
    passed: bool
    severity: Severity
    message: str
    feed: str
    measured: float | None = None
    lower_limit: float | None = None
    upper_limit: float | None = None
    accepted: bool = False
    next_step: str = ""

    def __post_init__(self) -> None:
        # Checks measure with numpy, whose scalars neither Dagster nor a database driver takes.
        for name in ("measured", "lower_limit", "upper_limit"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, float(value))

    @property
    def blocks(self) -> bool:
        return not self.passed and self.severity == Severity.BLOCK


@dataclass(frozen=True)
class Profile:
    """One accepted day of one stage, as the checks remember it."""

    day: dt.date
    measures: Mapping[str, Mapping[str, float]]
    """By check, then by holder."""
    restarts: Mapping[str, list[str]]
    """By check, the holders whose history begins anew on this day; "*" is all of them."""
