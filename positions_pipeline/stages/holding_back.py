"""Holds back the portfolios that a fault affects, so that a stage can publish the others."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from positions_pipeline.books.attribution import require_whole_weights
from positions_pipeline.checks.candidate import remembered_as
from positions_pipeline.errors import DamagedFileError, Outcome, WaitingError
from positions_pipeline.model.day import Day
from positions_pipeline.model.findings import Finding, Profile, Withheld
from positions_pipeline.model.schemas import VERDICTS
from positions_pipeline.model.stages import FETCHES, NEVER_QUIET, Stage, entity_column
from positions_pipeline.model.tables import Tables, distinct_values, stack
from positions_pipeline.model.terms import blend_of
from positions_pipeline.model.wording import (
    advice_for,
    code_of_shown,
    grouped,
    listed,
    sentences,
    who_is_withheld,
)
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.redaction import redact
from positions_pipeline.settings.sections import EVERY_OTHER
from positions_pipeline.stages import changes
from positions_pipeline.stages.publishing import Audited
from positions_pipeline.store import earlier_formats


@dataclass(frozen=True)
class HoldingBack:
    pipeline: Pipeline
    stage: Stage
    day: Day
    past: Sequence[Profile]

    def inherited(
        self, tables: Tables, lacking: Mapping[str, Mapping[str, Withheld]]
    ) -> dict[str, Withheld]:
        """Returns the portfolios that an earlier stage held back, or whose benchmark it did.

        `lacking` has those under "portfolio_id" and "benchmark_id". Raises if no one is left.
        """
        if not any(lacking.values()):
            return {}
        withheld, present, day = dict(lacking["portfolio_id"]), self._entities(tables), self.day
        # A failed transactions feed cannot name the portfolios that "*" covers, so name them here.
        if (unnamed := withheld.get(EVERY_OTHER)) and unnamed.stage not in NEVER_QUIET:
            del withheld[EVERY_OTHER]
            for portfolio in present:
                feeds = day.settings.feeds_for(FETCHES[unnamed.stage], portfolio)
                if any(feed.name == unnamed.feed for feed in feeds):
                    withheld.setdefault(portfolio, replace(unnamed, entity=portfolio))
        for benchmark, entry in lacking["benchmark_id"].items():
            for portfolio in day.measured_against([benchmark], present):
                withheld.setdefault(portfolio, replace(entry, entity=portfolio))
        if withheld and present <= withheld.keys():
            waits_for = next((entry.day for entry in withheld.values() if entry.day), day.date)
            causes = " ".join(who_is_withheld(withheld.values())[:3])
            raise WaitingError(f"Every portfolio is held back. {causes}", waits_for)
        return withheld

    def stopped_by(self, finding: Finding, tables: Tables) -> set[str]:
        """Returns the table's accounts that a finding names, or whose benchmark it names."""
        if finding.benchmark and entity_column(self.stage) == "portfolio_id":
            return self.day.measured_against([finding.benchmark], self._entities(tables))
        return {finding.entity} if finding.entity else set()

    def refused(self, findings: Sequence[Finding], tables: Tables) -> dict[str, Withheld] | None:
        """Returns each account that the findings hold back, with its first cause.

        Returns None if a finding names no account or feed, and so blocks the whole table.
        """
        withheld: dict[str, Withheld] = {}
        causes = grouped(findings, lambda f: (f.portfolio, f.benchmark, f.feed, f.check))
        for cause in causes.values():
            first, code = cause[0], code_of_shown(cause)
            if not (first.entity or first.feed):
                return None
            stopped = self.stopped_by(first, tables)
            stopped = stopped if first.entity else self._relying_on(first.feed, tables)
            said = redact(" ".join([sentences(cause), *advice_for(cause)]))
            why = (self.stage, first.check, said, first.feed, first.outcome, bool(code), None, code)
            withheld |= {name: Withheld(name, *why) for name in sorted(stopped - withheld.keys())}
        return withheld

    def without(self, tables: Tables, entities: Collection[str]) -> Tables:
        return self._by_entity(tables, entities, keep=False) if entities else tables

    def only(self, tables: Tables, entities: Collection[str]) -> Tables:
        return self._by_entity(tables, entities, keep=True)

    def go_without(
        self, audited: Audited, withheld: dict[str, Withheld], blocking: Sequence[Finding]
    ) -> None:
        """Records who is held back. In a fetch, one that was published keeps its earlier rows."""
        is_last = self.stage == Stage.ATTRIBUTION_INPUT
        if is_last:
            require_whole_weights(audited.tables.rows)
            verdicts = self._verdicts(audited.tables, withheld)
            audited.tables = audited.tables.with_side_tables(verdicts=verdicts)
        if not withheld:
            return
        # Without its last good measures, an account held back day after day would come to pass.
        measures: dict[str, dict[str, float]] = defaultdict(dict)
        for name, own in audited.profile.measures.items():
            measures[name] = {entity: own[entity] for entity in own if entity not in withheld}
        for name, own in (each for past in reversed(self.past) for each in past.measures.items()):
            # A control total says which day's prices a file repeats, so it belongs to its own day.
            if not name.startswith("not_stale"):
                measures[name] |= {entity: own[entity] for entity in own.keys() & withheld}
        kept = self._keep_earlier_rows(audited, withheld, measures) if self.stage in FETCHES else []
        audited.profile = replace(audited.profile, measures=dict(measures))
        if blocking:
            by_check = list(grouped(blocking, lambda finding: finding.check).values())
            causes = " ".join(map(sentences, by_check))
            lines = [f"{self.stage} {self.day}: published in part. {causes}"]
            lines += [f"The rows published earlier remain for {listed(kept)}."] if kept else []
            lines += [f"  next:    {advice}" for advice in advice_for(by_check[0])]
            audited.message = redact("\n".join(lines))
        elif is_last:
            absent = listed(sorted(withheld))
            audited.message = f"{self.stage} {self.day}: published without {absent}."
        entries = [withheld[entity] for entity in sorted(withheld.keys() - {*kept})]
        outcome = Outcome.PARTIAL if blocking or is_last else Outcome.PUBLISHED
        update = {"withheld": entries, "outcome": outcome}
        audited.manifest = audited.manifest.model_copy(update=update)

    def _keep_earlier_rows(
        self, audited: Audited, entities: Collection[str], measures: dict[str, dict[str, float]]
    ) -> list[str]:
        """A refused resend must not remove published rows. Returns whose rows were copied over."""
        version = self.pipeline.versions.current_of(self.stage, self.day.date)
        if not (version and earlier_formats.can_be_built_on(published := version.manifest)):
            return []
        # Rows that were valued under other settings are no longer right.
        if any(c.outdates for name, c in version.changes.items() if name != changes.DELIVERIES):
            return []
        try:
            earlier = self.only(self.pipeline.store.load(published), entities)
        except DamagedFileError:
            return []
        if not (kept := sorted(self._entities(earlier))):
            return []
        tables, own = audited.tables, audited.manifest.deliveries
        if "sample" in earlier.side_tables:
            samples = [each.side_tables["sample"] for each in (tables, earlier)]
            tables = tables.with_side_tables(sample=pl.concat(samples, how="diagonal_relaxed"))
        rows = stack([tables.rows, earlier.rows], tables.rows.schema)
        audited.tables = replace(tables, rows=rows)
        for name, then in self.pipeline.versions.measures_of(published).items():
            measures[name] |= {entity: then[entity] for entity in then.keys() & kept}
        older = [each for each in published.deliveries if each not in own]
        audited.manifest = audited.manifest.model_copy(update={"deliveries": [*older, *own]})
        return kept

    def _verdicts(self, tables: Tables, withheld: Mapping[str, Withheld]) -> pl.DataFrame:
        """Says whether each portfolio is published, held back or left out, and under what terms."""
        day, rows = self.day, []
        published = ("published", None, None, None)
        said: dict[str, Any] = dict.fromkeys(self._entities(tables), published)
        left_out = tables.side_tables["left_out"].rows()
        said |= {p: ("left out", None, "all_present", why) for p, why in left_out}
        said |= {p: ("withheld", e.stage, e.check, e.message) for p, e in withheld.items()}
        blends = {name: blend_of(day.settings, name) for name in day.settings.blends}
        for portfolio, (verdict, *why) in sorted(said.items()):
            benchmark, currency = day.benchmark_of(portfolio), day.currency_of(portfolio)
            blend = blends.get(benchmark or "")
            rows.append((portfolio, verdict, benchmark, currency, blend, *why))
        return pl.DataFrame(rows, VERDICTS, orient="row")

    def _relying_on(self, name: str | None, tables: Tables) -> set[str]:
        """Returns the accounts that this feed delivered, had to deliver, or alone might have."""
        day, (feed,) = self.day, (each for each in self.day.settings.feeds if each.name == name)
        own = tables.workings.get(feed.name, tables.rows.clear())
        delivered = distinct_values(own.filter(pl.col("reason").is_null())[feed.entity_column])
        key = remembered_as("volume_band", feed)
        last = next((each.measures[key] for each in self.past if each.measures.get(key)), {})
        usual = {*filter(day.benchmark_of, last)} - day.skipped_portfolios
        usual |= day.benchmarks & last.keys()
        possible = (day.optional_entities(feed) | usual) - self._entities(tables)
        relying = {*delivered, *day.required_entities(feed), *possible} - {EVERY_OTHER}
        if self.stage not in NEVER_QUIET:
            return relying | day.optional_entities(feed) | day.required_entities(feed)
        # On a first day under "*", nothing says which accounts the feed would have had.
        return relying or possible

    def _entities(self, tables: Tables) -> set[str]:
        return set(distinct_values(tables.rows[entity_column(self.stage)]))

    def _by_entity(self, tables: Tables, entities: Collection[str], *, keep: bool) -> Tables:
        def chosen(name: str, rows: pl.DataFrame) -> pl.DataFrame:
            columns = {"sample": "entity", "reconciliation": "id"}
            column = columns.get(name, entity_column(self.stage))
            if column not in rows:
                return rows
            # A row with no portfolio or benchmark id is held back with the fault that it caused.
            is_theirs = pl.col(column).is_in(list(entities)).fill_null(name == "rows")
            is_theirs &= pl.col("kind") == "portfolio" if name == "reconciliation" else True
            return rows.filter(is_theirs if keep else ~is_theirs)

        return replace(
            tables,
            rows=chosen("rows", tables.rows),
            side_tables={name: chosen(name, rows) for name, rows in tables.side_tables.items()},
            workings={name: chosen(name, rows) for name, rows in tables.workings.items()},
        )
