"""Small files as text, put to the product's pure function for a day, and to its checks."""

import datetime as dt
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from positions_pipeline.books.day import build_day
from positions_pipeline.books.period import Closes
from positions_pipeline.checks.audit import audit
from positions_pipeline.checks.candidate import Candidate, Provenance
from positions_pipeline.config import build_feed
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.day import Day
from positions_pipeline.model.decisions import Decisions
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.schemas import SCHEMAS
from positions_pipeline.model.stages import Stage
from positions_pipeline.model.tables import as_plain, conform
from positions_pipeline.settings import Settings
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.stages.fetching import read_delivery
from positions_pipeline.stages.references import References, parse
from positions_pipeline.store.calendars import load_calendar
from positions_pipeline_tests.support.project import FRI, MON, THU, TUE, WED, lines

REFERENCES = [kind.value for kind in Kind if kind not in ("positions", "constituents")]


def a_day(
    date=MON,
    portfolios=None,
    top=None,
    files=(),
    ours=None,
    theirs=None,
    base="USD",
    fx_keys=None,
    booked_keys=None,
    **both,
):
    """`ours` and `theirs` are the two feeds' keys, `both` is for both, `top` for the top."""
    booked_keys = {"source": "file-{date}", **(booked_keys or {})}
    own = {"fx": {"base": base, **(fx_keys or {})}, "transactions": booked_keys}
    feeds = {
        "positions": both | (ours or {}),
        "constituents": both | (theirs or {}),
        **{kind: own.get(kind) or {} for kind in files},
    }
    settings = Settings(
        file=Path(),
        calendar="XNYS",
        start=MON,
        store="",
        facts="",
        portfolios=portfolios or {"FUND": "INDEX"},
        **{kind: [build_feed(kind, {"source": "file", **keys})] for kind, keys in feeds.items()},
        **top or {},
    )
    return Day(dt.date.fromisoformat(date), load_calendar(settings), Decisions())


def as_part(content):
    return Part("file.csv", content if isinstance(content, bytes) else lines(content).encode())


def plain(rows):
    return as_plain(rows).to_pandas()


def build(day, positions, constituents, opening=None, until=None, earlier=(), **files):
    """Each stage's tables. `opening` has the previous close's, and `earlier` any day's by date."""
    files |= {"positions": positions, "constituents": constituents}
    references = References(day, lambda feed, on: parse([as_part(files[feed.kind])], feed, on))

    def fetch(kind):
        feeds = day.settings.feeds_of(kind)
        return [read_delivery([as_part(files[kind])], feed, day) for feed in feeds]

    def closes_with(today):
        before = opening and opening[Stage.JOINED]
        return Closes(today, before, earlier=lambda stage, date, _: earlier[date].get(stage))

    built = {}
    for stage, built[stage] in build_day(day, fetch, references, closes_with):
        if stage == until:
            break
    return built


def _split(keys):
    files = {kind: keys.pop(kind) for kind in REFERENCES if kind in keys}
    return {kind: text for kind, text in files.items() if text is not None}


def join(positions, constituents, portfolios=None, **keys):
    files = _split(keys)
    day = a_day(portfolios=portfolios, files=files, **keys)
    rows = build(day, positions, constituents, until=Stage.JOINED, **files)[Stage.JOINED].rows
    return plain(conform(rows, SCHEMAS[Stage.JOINED]))


def two_days(before, after, portfolios=None, **keys):
    """Tuesday and its tables, from two closes, each a pair of files."""
    files = _split(keys)
    monday, tuesday = (a_day(date, portfolios, files=files, **keys) for date in (MON, TUE))
    return tuesday, build(tuesday, *after, build(monday, *before, **files), **files)


def period(before, after, portfolios=None, **keys):
    """`attribution_input` from two closes."""
    rows = two_days(before, after, portfolios, **keys)[1][Stage.ATTRIBUTION_INPUT].rows
    return plain(conform(rows, SCHEMAS[Stage.ATTRIBUTION_INPUT])).set_index("security_id")


def audit_of(day, stage, tables, past=(), sample=None):
    results, profile = audit(Candidate(stage, day, tables, None, past, sample))
    return {result.check: result for result in results}, profile


def judged(*closes, portfolios=None, **keys):
    """Consecutive closes from Monday, each a pair of files, through every stage and its checks.

    Gives the last day's `table`, and the text of what was `refused` and of what was `warned` of.
    """
    files, result = _split(keys), SimpleNamespace(table=None, refused="", warned="", returns={})
    opening, past, samples, left_open, earlier = None, defaultdict(list), {}, [], {}
    for date, close in zip((MON, TUE, WED, THU, FRI), closes, strict=False):
        day = a_day(date, portfolios, files=files, **keys)
        today = {
            kind: text.get(date, "") if isinstance(text, dict) else text
            for kind, text in files.items()
        }
        try:
            built = earlier[day.date] = build(day, *close, opening, earlier=earlier, **today)
        except DeliveryError as error:
            result.refused += f"{date}: {error} "
            return result
        of_the_opening, left_open = left_open, []
        for stage, tables in built.items():
            inherited = [*left_open, *of_the_opening] if stage == Stage.ATTRIBUTION_INPUT else []
            candidate = Candidate(stage, day, tables, None, past[stage], samples.get(stage))
            results, profile = audit(replace(candidate, provenance=Provenance(doubts=inherited)))
            past[stage].insert(0, profile)
            samples[stage], left_open = (
                tables.side_tables.get("sample"),
                [*left_open, *profile.doubts],
            )
            for finding in (finding for each in results for finding in each.findings):
                said = f"{date} {finding.check}: {finding.text} {finding.advice} "
                if finding.blocks:
                    result.refused += said
                elif finding.check not in ("classified", "match_rate"):
                    result.warned += said
        if period := built.get(Stage.ATTRIBUTION_INPUT):
            rows = plain(conform(period.rows, SCHEMAS[Stage.ATTRIBUTION_INPUT]))
            result.table, result.side_tables = rows.set_index("security_id"), period.side_tables
            result.total = result.returns[date] = rows.portfolio_contribution.sum()
        opening = built
    return result
