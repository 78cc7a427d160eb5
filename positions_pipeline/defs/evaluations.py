"""Check results and failures, in Dagster's terms."""

from typing import Any

import dagster as dg

from positions_pipeline.core.datasets import Stage, feeds_of
from positions_pipeline.core.results import ARRIVED, CheckResult, Severity
from positions_pipeline.runner.building import Stopped

_SEVERITIES = {
    Severity.BLOCK: dg.AssetCheckSeverity.ERROR,
    Severity.WARN: dg.AssetCheckSeverity.WARN,
}


def arrival(stage: Stage, message: str = "Materialised.", *, passed: bool = True) -> CheckResult:
    return CheckResult(ARRIVED, passed, Severity.BLOCK, message, " and ".join(feeds_of(stage)))


def as_check_result(result: CheckResult) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(**fields_of(result))


def fields_of(result: CheckResult) -> dict[str, Any]:
    shown = ("measured", "lower_limit", "upper_limit", "feed", "next_step")
    return {
        "check_name": result.check_name,
        "passed": result.passed,
        "severity": _SEVERITIES[result.severity],
        "description": result.message,
        "metadata": {
            name: value for name in shown if (value := getattr(result, name)) not in (None, "")
        },
    }


def failure(stopped: Stopped) -> dg.Failure:
    metadata: dict[str, Any] = {"outcome": stopped.outcome.value}
    if stopped.traceback:
        metadata["traceback"] = dg.MetadataValue.text(stopped.traceback)
    return dg.Failure(stopped.message, metadata, allow_retries=False)
