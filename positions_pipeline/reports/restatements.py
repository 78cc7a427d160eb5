"""Compares published versions of the attribution input, and explains why they differ."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile

import polars as pl

from positions_pipeline.model.findings import BASIS_POINT
from positions_pipeline.model.schemas import numbers
from positions_pipeline.model.tables import compounded, is_equal
from positions_pipeline.model.terms import changed_for
from positions_pipeline.model.wording import listed
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.reports.totals import IS_MEMBER, Totals, totals_from
from positions_pipeline.reports.versions import Served, read_version
from positions_pipeline.stages.changes import SETTINGS
from positions_pipeline.store.manifests import Manifest

_KEYS = ["portfolio_id", "security_id"]
_COMPARED = ["portfolio_weight", "portfolio_return", "benchmark_weight", "benchmark_return"]
_COMPARED += ["portfolio_contribution", "trading_contribution"]
_COMPARED += ["from_date", "benchmark_id", "sector"]
_FIGURES = {"portfolio_return": "return", "benchmark_return": "benchmark_total"}


def changed_on_a_day(
    pipeline: Pipeline, before: Served, after: Served
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the changed rows, and the returns of those changed, with `old_` and `new_` values."""
    old, new = (read_version(pipeline, s.manifest)[[*_KEYS, *_COMPARED]] for s in (before, after))
    # Hash each portfolio's rows, so that unchanged portfolios can be left out of the costly join.
    hashed = (rows.select("portfolio_id", hash=rows.hash_rows()) for rows in (old, new))
    hashes = [rows.group_by("portfolio_id").sum() for rows in hashed]
    unchanged = hashes[0].join(hashes[1], ["portfolio_id", "hash"])
    old, new = (rows.join(unchanged, "portfolio_id", "anti") for rows in (old, new))
    rows = _side_by_side(old, new, _KEYS).filter(~_are_same({n: old[n].dtype for n in _COMPARED}))

    returns = _side_by_side(
        _as_built(pipeline, before), _as_built(pipeline, after), ["portfolio_id"]
    )
    has_new_rows = pl.col("portfolio_id").is_in(rows["portfolio_id"].implode())
    names = [*_FIGURES.values(), "official"]
    returns = returns.filter(has_new_rows | ~_are_same(numbers(*names)))
    return rows, returns.with_columns(map(_change_bp, names))


def changed_in_a_range(
    pipeline: Pipeline, before: Sequence[Served], after: Sequence[Served]
) -> pl.DataFrame:
    """Returns the range's return, before and after, of each portfolio and composite that changed.

    `before` has earlier versions of some days. Of one day's, the first that holds a name counts.
    """
    now, keys, names = totals_from(pipeline, after), ["portfolio_id", "date"], [*_FIGURES.values()]
    new = _daily(now).drop("day")
    earlier = _daily(totals_from(pipeline, before)).sort("day").unique(keys, keep="first")
    linked = (
        _side_by_side(new.update(earlier.drop("day"), keys), new, keys)
        .group_by("portfolio_id")
        .agg(compounded(pl.exclude("date")), days_changed=(~_are_same(numbers(*names))).sum())
        .filter(pl.col("days_changed") > 0)
    )
    is_composite = pl.col("portfolio_id").is_in(now.accounts.filter(IS_MEMBER)["id"].implode())
    changed = linked.with_columns(*map(_change_bp, names), is_composite=is_composite)
    return changed.sort("portfolio_id")


def reasons(pipeline: Pipeline, before: Manifest, after: Manifest) -> str:
    """Says why `after` replaced `before`: the firm's overrides and terms, then the inputs."""
    store, day = pipeline.store, pipeline.day(after.day)
    if not (store.locate(before) and store.locate(after)):
        return "; ".join(_causes(pipeline, before, after)) or "the rest has been pruned"
    tables = (store.side_tables(each).get("overrides") for each in (before, after))
    columns = ["security_id", "price", "reason"]
    old, new = (set() if rows is None else set(rows[columns].rows()) for rows in tables)
    said = "the price of {} is overridden with {:g}: {}"
    found = [said.format(*row) for row in sorted(new - old, key=str)]
    lifted = {row[0] for row in old} - {row[0] for row in new}
    found += [f"the price of {security} is no longer overridden" for security in sorted(lifted)]
    if names := changed_for(pipeline.terms.of(before, day), pipeline.terms.of(after, day)):
        found.append(f"the members, benchmark, fee or history of {listed(names)} changed")
    found += _causes(pipeline, before, after)
    return "; ".join(found) or "a setting changed, such as a feed's keys or `portfolio_prices`"


def _causes(pipeline: Pipeline, before: Manifest, after: Manifest) -> list[str]:
    # Use the version's first manifest: a later rerun with the same rows did not cause the version.
    first_of = pipeline.store.first_manifest
    after = first_of(after)
    newly, released = _withheld(after) - _withheld(before), _withheld(before) - _withheld(after)
    found = _changed_inputs(pipeline, before, after)
    if released:  # they are compared with the last version that had their rows
        history = (v.manifest for v in pipeline.versions.ever_published(before.stage, [before.day]))
        earlier = dropwhile(lambda each: each.version != before.version, history)
        builds = (manifest for each in earlier for manifest in (each, first_of(each)))
        if whole := next((each for each in builds if not released & _withheld(each)), None):
            found += _changed_inputs(pipeline, whole, after)
    then, now = before.opening, after.opening
    others = {
        f"the period opens on {now}, not {then}": then != now,
        "a portfolio was skipped, or resumed": before.skipped_portfolios
        != after.skipped_portfolios,
        f"now withheld: {listed(sorted(newly))}": newly,
        f"no longer withheld: {listed(sorted(released))}": released,
    }
    return [*dict.fromkeys(found), *(cause for cause, holds in others.items() if holds)]


def _withheld(manifest: Manifest) -> set[str]:
    return {entry.entity for entry in manifest.withheld}


def _changed_inputs(pipeline: Pipeline, before: Manifest, after: Manifest) -> list[str]:
    old, new = (pipeline.store.deliveries_behind(manifest) for manifest in (before, after))
    # Deliveries are compared by hash, so that renaming a feed does not count as a new delivery.
    seen = {(each.day, each.digest) for each in old}
    anew = [each for each in new if (each.day, each.digest) not in seen]
    sliced = {feed.name for each in after.slices for feed in pipeline.settings.feeds_of(each.kind)}
    found = [f"{e.feed} was delivered anew for {e.day}" for e in anew if e.feed not in sliced]
    if any(each.digest is None for each in before.slices):
        return found + [f"{each.feed} changed" for each in anew if each.feed in sliced]
    # If the set of currencies differs, the holdings changed and not the FX file, so it is no cause.
    comparable = [None, *(each.currencies for each in before.slices)]
    used = {(each.kind, each.is_by_pay_date, each.digest) for each in before.slices}
    changed = (s for s in after.slices if (s.kind, s.is_by_pay_date, s.digest) not in used)
    found += [f"the rows of [{s.kind}] changed" for s in changed if s.currencies in comparable]
    differ = before.compared_with.get(SETTINGS) != after.compared_with.get(SETTINGS)
    if differ and (then := before.settings):
        keys = [f"`{k}`" for k, now in (after.settings or {}).items() if then.get(k, now) != now]
        # Each format digests the settings in its own way.
        if keys or before.compared_with.keys() == after.compared_with.keys():
            found.append(f"{listed(keys) or 'a setting'} changed")
    return found


def _as_built(pipeline: Pipeline, served: Served) -> pl.DataFrame:
    """The version's returns, without any official figure that came after it."""
    built_at = served.version.published_at if served.version else None
    return _daily(totals_from(pipeline, [served], built_at), "official").drop("date", "day")


def _daily(totals: Totals, *others: str) -> pl.DataFrame:
    names = {"id": "portfolio_id", **_FIGURES}
    return totals.daily.select("id", "date", "day", *_FIGURES, *others).rename(names)


def _side_by_side(old: pl.DataFrame, new: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    names = [name for name in old.columns if name not in keys]
    old = old.rename({name: f"old_{name}" for name in names})
    new = new.rename({name: f"new_{name}" for name in names})
    paired = [f"{age}_{name}" for name in names for age in ("old", "new")]
    return old.join(new, keys, "full", coalesce=True).select(*keys, *paired).sort(keys)


def _are_same(kinds: Mapping[str, pl.DataType]) -> pl.Expr:
    tests = (is_equal(pl.col(f"old_{n}"), pl.col(f"new_{n}"), kind) for n, kind in kinds.items())
    return pl.all_horizontal(tests)


def _change_bp(name: str) -> pl.Expr:
    change = pl.col(f"new_{name}") - pl.col(f"old_{name}")
    return (change / BASIS_POINT).alias(f"{name}_change_bp")
