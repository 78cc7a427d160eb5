"""Records in the run history every version of each stage's table, and which one is current."""

import datetime as dt
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from positions_pipeline.model.calendar import utc_now
from positions_pipeline.model.findings import Profile
from positions_pipeline.model.stages import Stage
from positions_pipeline.store.attempts import ended
from positions_pipeline.store.database import Database
from positions_pipeline.store.manifests import STAMP, Input, Manifest
from positions_pipeline.store.schema import version_inputs, versions

# The checks that compare a day with earlier days need 8 recent days and 8 days of the same weekday.
# 80 trading days include both, even with holidays.
_LOOK_BACK, _OF_EACH_KIND = 80, 10
_DAY, _TASK = versions.c.logical_period, versions.c.task
IS_CURRENT = versions.c.is_current == sa.true()
Key = tuple[dt.date, Stage]
Where = sa.ColumnElement[bool]


@dataclass(frozen=True)
class Change:
    """The result of comparing a published version with the latest settings or files."""

    message: str | None = None
    outdates: bool = False
    check: str | None = None
    portfolios: Sequence[str] | None = None
    """The portfolios whose numbers the change affects. None if it may affect any portfolio."""
    baseline: Mapping[str, str] | None = None
    """If the manifest records no settings, the settings when the version was first compared."""
    digest: str | None = None
    """Identifies the new settings or rows, so that a dismissal covers them and no later ones."""


@dataclass(frozen=True)
class Version:
    manifest: Manifest
    attempt_id: int
    published_at: dt.datetime | None
    is_current: bool = True
    withdrawn_at: dt.datetime | None = None
    stamp: str | None = None
    """The digest of the settings and files that the version was last compared with."""
    changes: Mapping[str, Change] = field(default_factory=dict)
    """What had changed by then, under "settings", "deliveries" or a kind of reference feed."""


_CHANGES = TypeAdapter(dict[str, Change])


class Versions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def select(self, *where: Where, limit: int | None = None) -> list[Version]:
        """Returns the versions that match `where`, newest day first, then newest version first."""
        own = versions.c["attempt_id", "published_at", "is_current", "withdrawn_at", "swept_with"]
        query = sa.select(versions.c.manifest, versions.c.changes, *own).where(*where).limit(limit)
        rows = self._database.rows(query.order_by(_DAY.desc(), versions.c.published_at.desc()))
        found = []
        for manifest, changes, *rest in rows:
            version = Version(Manifest.model_validate(manifest), *rest)
            found.append(replace(version, changes=_CHANGES.validate_python(changes or {})))
        return found

    def current(self, days: Collection[dt.date]) -> dict[Key, Version]:
        found = self.select(IS_CURRENT, _of_days(days))
        return {(version.manifest.day, version.manifest.stage): version for version in found}

    def current_of(self, stage: Stage, day: dt.date) -> Version | None:
        return next(iter(self.select(IS_CURRENT, _TASK == stage, _DAY == day)), None)

    def newest(self, stage: Stage) -> list[Version]:
        """Returns the stage's version for its latest published day, if it has one."""
        return self.select(IS_CURRENT, _TASK == stage, limit=1)

    def current_hashes(self, days: Collection[dt.date]) -> dict[Key, str]:
        query = sa.select(_DAY, _TASK, versions.c.content_hash).where(IS_CURRENT, _of_days(days))
        return {(day, Stage(task)): digest for day, task, digest in self._database.rows(query)}

    def ever_published(self, stage: Stage, days: Collection[dt.date] | None) -> list[Version]:
        of_days = sa.true() if days is None else _DAY.in_(days)
        return self.select(_TASK == stage, versions.c.published_at.is_not(None), of_days)

    def as_of(
        self, stage: Stage, moment: dt.datetime | None, days: Collection[dt.date] | None = None
    ) -> dict[dt.date, Version]:
        """Maps each day to the stage's version that was published at `moment`, or else is now."""
        of_days = sa.true() if days is None else _DAY.in_(days)
        if moment is None:  # not this machine's time, which may be behind the publisher's
            return {v.manifest.day: v for v in self.select(_TASK == stage, IS_CURRENT, of_days)}
        found = self.select(_TASK == stage, versions.c.published_at <= moment, of_days)
        newest = {version.manifest.day: version for version in reversed(found)}
        return {d: v for d, v in newest.items() if not v.withdrawn_at or v.withdrawn_at > moment}

    def overlapping(self, manifest: Manifest) -> list[Version]:
        """Returns other days' versions whose periods overlap this one's, as after a skip is undone.

        Withdrawn versions are included, because a crash may have left their files in place.
        """
        if not manifest.opening:
            return []
        own = (_TASK == manifest.stage) & (IS_CURRENT | versions.c.withdrawn_at.is_not(None))
        day = manifest.day
        (later,) = self._database.column(sa.select(sa.func.min(_DAY)).where(own, _DAY > day))
        near = self.select(own, _DAY > manifest.opening, _DAY <= (later or day), _DAY != day)
        return [each for each in near if (each.manifest.opening or day) < day]

    def days(self, *where: Where) -> set[dt.date]:
        return set(self._database.column(sa.select(_DAY).where(*where)))

    def published_days(self, stage: Stage) -> set[dt.date]:
        return self.days(IS_CURRENT, _TASK == stage)

    def days_in_doubt(self) -> set[dt.date]:
        """Returns the published days that are outdated or partial, without reading any manifest."""
        inputs = version_inputs.c
        changed = sa.select(inputs.logical_period).where(inputs.has_changed == sa.true())
        flagged = self.days(versions.c.needs_attention == sa.true(), IS_CURRENT)
        return flagged.union(self._database.column(changed))

    def changed_inputs(self, manifest: Manifest) -> list[Input]:
        hashes = self.current_hashes({source.day for source in manifest.inputs})
        return [source for source in manifest.inputs if source.differs_from(hashes)]

    def stamped_otherwise(self, beginning: str, limit: int) -> list[Version]:
        """Returns the newest current versions whose stamp does not have this beginning."""
        stamp = versions.c.swept_with
        # A range, unlike LIKE, uses the index. A stamp is in hexadecimal, so "z" sorts after it.
        differs = sa.or_(stamp.is_(None), stamp < beginning, stamp > f"{beginning}z")
        return self.select(IS_CURRENT, _TASK.in_(list(Stage)), differs, limit=limit)

    def profiles(self, stage: Stage, before: dt.date) -> list[Profile]:
        """Returns the stage's statistics of recent published days, newest first.

        `measures` are loaded only where the checks use them: the latest days, and the same weekday.
        """
        query = sa.select(versions.c.version, _DAY, versions.c.restarts).order_by(_DAY.desc())
        is_earlier = IS_CURRENT & (_TASK == stage) & (_DAY < before)
        recent = self._database.rows(query.where(is_earlier).limit(_LOOK_BACK))
        alike = [row for row in recent if row.logical_period.weekday() == before.weekday()]
        names = {row.version for row in [*recent[:_OF_EACH_KIND], *alike[:_OF_EACH_KIND]]}
        measured = sa.select(*versions.c["version", "measures"]).where(
            versions.c.version.in_(names)
        )
        used = {row.version: row.measures for row in self._database.rows(measured)}
        return [Profile(day, used.get(name, {}), restarts) for name, day, restarts in recent]

    def measures_of(self, manifest: Manifest) -> dict[str, dict[str, float]]:
        query = sa.select(versions.c.measures).where(versions.c.version == manifest.version)
        return dict(self._database.column(query)[0])

    def announce(self, manifest: Manifest, attempt_id: int, profile: Profile) -> None:
        """Records a new version, which is not yet marked as published."""
        own = manifest.model_dump(include={"version", "content_hash", "row_count"})
        own |= {"task": manifest.stage, "logical_period": manifest.day, "byte_count": manifest.size}
        row = versions.insert().values(own | _of_build(manifest, attempt_id, profile))
        self._database.write(row.values(is_current=False))

    def make_current(
        self, manifest: Manifest, attempt_id: int, confirming: Profile | None = None
    ) -> None:
        """Marks a version as the current one and ends its attempt, in one transaction.

        The caller must hold the publishing mutex. Pass `confirming` when a rerun reproduced the
        current version, which then only gets the new manifest and statistics.
        """
        stage, day, inputs = manifest.stage, manifest.day, version_inputs.c
        if confirming:
            marks = [_update(manifest).values(_of_build(manifest, attempt_id, confirming))]
        else:
            replaced = versions.update().where(IS_CURRENT, _TASK == stage, _DAY == day)
            published = _update(manifest).values(is_current=True, published_at=utc_now())
            marks = [replaced.values(is_current=False), published]
        changed = self.changed_inputs(manifest)
        rows = [(stage, day, s.stage, s.day, s.content_hash, s in changed) for s in manifest.inputs]
        uses_it = (inputs.input_task == stage) & (inputs.input_period == day)
        users = version_inputs.update().where(uses_it)
        written = {"rows_written": manifest.row_count, "partitions_written": 1, "watermark_to": day}
        self._database.write(
            *marks,
            version_inputs.delete().where(inputs.task == stage, inputs.logical_period == day),
            users.values(has_changed=inputs.input_hash != manifest.content_hash),
            *([version_inputs.insert().values(rows)] if rows else []),
            ended(attempt_id, manifest.outcome, **written),
        )

    def withdraw(self, manifest: Manifest) -> None:
        current = _update(manifest).where(IS_CURRENT)
        self._database.write(current.values(is_current=False, withdrawn_at=utc_now()))

    def amend(self, manifest: Manifest) -> None:
        """Replaces a version's manifest, and has the version compared again."""
        stored = manifest.model_dump(mode="json")
        self._database.write(_update(manifest).values(manifest=stored, changes={}, swept_with=None))

    def note(self, compared: Iterable[Version]) -> None:
        """Records each version's changes and stamp, unless a rerun has replaced its manifest."""
        statements = []
        for each in compared:
            is_outdated = any(change.outdates for change in each.changes.values())
            own = _update(each.manifest).where(versions.c.attempt_id == each.attempt_id)
            own = own.values(needs_attention=is_outdated or bool(each.manifest.withheld))
            changes = {aspect: vars(change) for aspect, change in each.changes.items()}
            statements.append(own.values(changes=changes, swept_with=each.stamp))
        self._database.remember(*statements)


def _update(manifest: Manifest) -> sa.Update:
    return versions.update().where(versions.c.version == manifest.version)


def _of_days(days: Collection[dt.date]) -> Where:
    # Naming the stages lets the database use its index.
    return _TASK.in_(list(Stage)) & _DAY.in_(days)


def _of_build(manifest: Manifest, attempt_id: int, profile: Profile) -> dict[str, Any]:
    return {
        "manifest": manifest.model_dump(mode="json"),
        "attempt_id": attempt_id,
        "run_id": manifest.run_id,
        "restarts": profile.restarts,
        "measures": profile.measures,
        "changes": {},
        "needs_attention": bool(manifest.withheld),
        "swept_with": manifest.compared_with.get(STAMP),
    }
