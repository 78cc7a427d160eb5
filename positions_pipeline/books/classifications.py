"""Carries each security's groups, such as its country or rating, from the feeds to the reports.

On the way they are one column of JSON, and at the end they are rows of one side table. So a new
classification needs no new column.
"""

import json
from collections.abc import Iterable

import polars as pl

from positions_pipeline.model.schemas import texts
from positions_pipeline.model.tables import derive, filled
from positions_pipeline.settings.kinds import CLASSIFICATION_PREFIX


def with_classes(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `classes`, from the columns that a feed's `classifications` names."""
    columns = filled(rows, [n for n in rows.columns if n.startswith(CLASSIFICATION_PREFIX)])
    names = [column.removeprefix(CLASSIFICATION_PREFIX) for column in columns]

    def packed(*groups: str | None) -> str | None:
        return _packed(dict(zip(names, groups, strict=True)))

    return rows.with_columns(classes=derive(rows, packed, *columns))


def first_of(classes: Iterable[str | None]) -> str | None:
    """Gives a security one group in each classification, from the first source that has one."""
    merged: dict[str, str | None] = {}
    for each in filter(None, classes):
        merged = json.loads(each) | merged
    return _packed(merged)


def as_rows(securities: pl.DataFrame) -> pl.DataFrame:
    described = securities.select("security_id", "asset_class", "classes").rows()
    rows = [
        (security, name, group)
        for security, asset_class, classes in described
        for name, group in {"asset_class": asset_class, **json.loads(classes or "{}")}.items()
        if group
    ]
    return pl.DataFrame(rows, texts("security_id", "classification", "group"), orient="row")


def _packed(groups: dict[str, str | None]) -> str | None:
    known = {name: group for name, group in sorted(groups.items()) if group}
    return json.dumps(known, ensure_ascii=False) if known else None
