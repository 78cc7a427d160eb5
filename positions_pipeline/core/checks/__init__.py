"""Every check. A new one is a function under `@check` in one of these modules."""

from positions_pipeline.core.checks import delivery, period, presence, volume  # noqa: F401
from positions_pipeline.core.checks.audit import audit, checks_on, severity_of, validate_limits

__all__ = ["audit", "checks_on", "severity_of", "validate_limits"]
