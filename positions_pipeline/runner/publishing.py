"""Publishes an audited table, unless a better one got there first."""

from contextlib import suppress

from positions_pipeline.errors import Outcome
from positions_pipeline.model.decisions import Ruling
from positions_pipeline.model.stages import DATASETS, Stage
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.runner.building import Audited, Stopped, explain
from positions_pipeline.store import schema, versions
from positions_pipeline.store.encoding import Encoding
from positions_pipeline.store.lineage import Lineage


class PublishingError(Exception):
    def __init__(self, stopped: Stopped) -> None:
        super().__init__(stopped.message)
        self.stopped = stopped


def publish(pipeline: Pipeline, audited: Audited, rows: int, encoding: Encoding) -> bool:
    """Whether this table is now the published one. Either way the attempt has ended."""
    attempt, lineage = audited.attempt, audited.lineage
    try:
        _announce(pipeline, audited, rows, pipeline.store.prepare(encoding, lineage))
        with pipeline.publishing():
            incumbent = pipeline.store.intact_lineage(lineage.stage, lineage.day)
            if incumbent is None or _rank(pipeline, lineage) > _rank(pipeline, incumbent):
                _take_up_again(pipeline, audited)
                pipeline.store.publish(lineage, incumbent)
                version = versions.find(pipeline.database, lineage.version)
                assert version
                versions.make_current(pipeline.database, lineage, version)
                return True
        pipeline.store.discard(lineage)
        attempt.end(Outcome.SUPERSEDED, f"The newer run {incumbent.run_id} published first.")
        return False
    except Exception as error:
        stopped = explain(attempt, error)
        # If the store or the history has gone, the row stays open and `reconcile` closes it.
        with suppress(Exception):
            pipeline.settle(
                attempt.id, lineage.stage, lineage.day, stopped.outcome, stopped.message
            )
        raise PublishingError(stopped) from None
    finally:
        attempt.release()


def _announce(pipeline: Pipeline, audited: Audited, rows: int, size: int) -> None:
    """Before the replace, so that a crash after it leaves enough to finish recording."""
    attempt, lineage, day = audited.attempt, audited.lineage, audited.day
    is_period = lineage.stage == Stage.ATTRIBUTION_INPUT
    left_out = [
        r.message
        for r in audited.results
        if is_period and r.check_name == "all_present" and not r.passed
    ]
    version = {
        "version": lineage.version,
        "attempt_id": attempt.id,
        "run_id": lineage.run_id,
        "task": lineage.stage,
        "logical_period": lineage.day,
        "is_current": False,
        "content_hash": lineage.content_hash,
        "row_count": rows,
        "byte_count": size,
        "delivery": lineage.deliveries.get(f"{DATASETS[lineage.stage].feed} {day}"),
        "opening": day.opening if is_period else None,
        "notice": next(iter(left_out), None),
        "skipped_portfolios": sorted(day.skipped_portfolios),
        "restarts": audited.profile.restarts,
        "measures": audited.profile.measures,
    }
    with pipeline.database.engine.begin() as connection:
        connection.execute(schema.versions.insert(), version)
        connection.execute(
            schema.facts.update().where(schema.facts.c.id == attempt.id), attempt.details
        )
        attempt.record(connection, audited.results)


def _rank(pipeline: Pipeline, lineage: Lineage) -> tuple[bool, int]:
    """A table made from the current inputs beats one that is not; then the later attempt wins."""
    version = versions.find(pipeline.database, lineage.version)
    return versions.has_current_inputs(
        pipeline.database, lineage
    ), version.attempt_id if version else 0


def _take_up_again(pipeline: Pipeline, audited: Audited) -> None:
    """A skip ends once the day can open a period, or two periods would cover it."""
    day = audited.day
    if audited.lineage.stage in (Stage.JOINED, Stage.ATTRIBUTION_INPUT) and day.decisions.given_up(
        day.date
    ):
        pipeline.decide(Ruling.RESUME, day.date, "The day was delivered and run after all.")
