"""What a day's checks say when they were not evaluated.

Dagster plans every check for every day of a run. One that gets no result reads "Execution failed",
with no text, even where a good version of the day still stands.
"""

import datetime as dt
from collections.abc import Collection

from positions_pipeline.checks import checks_on
from positions_pipeline.model.findings import ARRIVED, CheckResult, Finding, Severity
from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import attempts, versions


def unchecked(
    pipeline: Pipeline, stage: Stage, date: dt.date, cause: str, but: Collection[str] = ()
) -> list[CheckResult]:
    """A result for each check of a stage that was not built because of `cause`."""
    declared = {check.name: check.severity for check in checks_on(stage, pipeline.settings)}
    declared[ARRIVED] = Severity.BLOCK
    wanted = {name: severity for name, severity in declared.items() if name not in but}
    cause = cause.partition("\n")[0]
    if stage not in pipeline.day(date).expected_stages:
        said = f"Nothing to check. {cause}"
        return [CheckResult(name, severity, "", said) for name, severity in wanted.items()]
    standing = versions.current_of(pipeline.database, stage, date)
    if not standing:
        # Final, so that "Re-execute from asset failure" takes this stage up again.
        finding = Finding(f"Not built, so not checked. {cause}", is_final=True)
        return [CheckResult(name, Severity.WARN, "", "", [finding]) for name in wanted]
    said = f"The earlier version stands, and this is its result. {cause}"
    failed = attempts.failed_checks(pipeline.database, [standing.attempt_id], [date])
    earlier = {row.check_name: [Finding(f"{said} It had found: {row.message}")] for row in failed}
    return [
        CheckResult(name, severity, "", said, earlier.get(name, ()))
        for name, severity in wanted.items()
    ]
