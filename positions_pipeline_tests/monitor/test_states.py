"""The table of cases for the one function that says what state a day is in."""

import datetime as dt
from dataclasses import replace
from types import SimpleNamespace

import pytest

from positions_pipeline.model.decisions import Decision, Decisions, Ruling
from positions_pipeline.model.findings import Withheld
from positions_pipeline.monitor.states.observed import Observed
from positions_pipeline.monitor.states.status import status_of
from positions_pipeline.store.manifests import Input, Manifest
from positions_pipeline.store.versions import Change, Version
from positions_pipeline_tests.support.books import a_day
from positions_pipeline_tests.support.project import FIVE, MON, WED

pytestmark = pytest.mark.slow

POSITIONS, CONSTITUENTS, FILTERED, JOINED, PERIOD = FIVE
DAY = a_day(WED)
EARLY, LATE = (dt.datetime(2024, 3, 7, hour, tzinfo=dt.UTC) for hour in (12, 13))
TUESDAY = dt.date(2024, 3, 5)
ALL, CLOSE = FIVE, FIVE[:4]
WITHHELD = [Withheld("P", POSITIONS, "volume_band", "Half a file.")]


def attempt(stage, outcome):
    """A row of `pipeline_run_facts`."""
    unsaid = dict.fromkeys(("message", "failed_check", "waits_for"))
    return SimpleNamespace(id=7, task=stage, outcome=outcome, started_at=EARLY, **unsaid)


def refused(portfolio):
    """A row of `findings` that stopped that attempt."""
    names = {"portfolio_id": portfolio, "benchmark_id": None, "feed": "positions"}
    return {7: [SimpleNamespace(**names, check_name="volume_band", key="k", message="Half.")]}


def observe(built=(), tried=None, changed=(), skips=(), changes=(), withheld=(), day=DAY, **more):
    """Each stage in `built` was made from content "a". What has `changed` is "b" now."""
    versions = {}
    for stage in built:
        inputs = [(day.date, upstream) for upstream in stage.declared.upstream if upstream in FIVE]
        inputs += [(TUESDAY, JOINED)] * (stage == PERIOD)
        manifest = Manifest(
            stage=stage,
            day=day.date,
            **dict.fromkeys(("version", "build", "run_id"), "v"),
            inputs=[Input(stage=s, day=date, content_hash="a") for date, s in inputs],
            opening=TUESDAY if stage == PERIOD else None,
            withheld=withheld,
        )
        versions[stage] = Version(
            manifest, 1, EARLY, changes=dict(changes) if stage == PERIOD else {}
        )
    hashes = {(day.date, stage): "a" for stage in built} | dict.fromkeys(changed, "b")
    attempts = {stage: attempt(stage, outcome) for stage, outcome in (tried or {}).items()}
    decisions = Decisions(
        Decision(Ruling.SKIP, date, "why", "who", EARLY, whose) for date, whose in skips
    )
    return Observed(replace(day, decisions=decisions), versions, attempts, hashes, **more)


RESTATED = [(TUESDAY, JOINED)]
SPLIT_LISTED = {"corporate_actions": Change("Listed.", outdates=True)}
FIGURE_CAME = {"official": Change(check="reconciles")}
CASES = {
    "nothing has run": (observe(), "overdue", POSITIONS),
    "some stages have run": (observe(CLOSE), "overdue", PERIOD),
    "a stage is under way": (observe(tried={POSITIONS: None}), "running", POSITIONS),
    "no file": (observe(tried={POSITIONS: "missing"}), "missing", POSITIONS),
    "a refused file": (observe(tried={POSITIONS: "blocked"}), "blocked", POSITIONS),
    "a killed run": (observe(tried={JOINED: "interrupted"}), "failed", JOINED),
    "our fault and a vendor's": (
        observe(tried={POSITIONS: "missing", CONSTITUENTS: "failed"}),
        "failed",
        CONSTITUENTS,
    ),
    "no opening": (observe(CLOSE, {PERIOD: "waiting"}), "waiting", PERIOD),
    "all built": (observe(ALL), "published", None),
    "a rerun is under way": (observe(ALL, {POSITIONS: None}), "published", None),
    "a rerun was refused": (observe(ALL, {POSITIONS: "blocked"}), "published", POSITIONS),
    "a rerun was refused for one account": (
        observe(ALL, {POSITIONS: "partial"}, blocking=refused("Q")),
        "published",
        POSITIONS,
    ),
    "an account is withheld": (observe(ALL, withheld=WITHHELD), "partial", POSITIONS),
    "the first close": (observe(CLOSE, day=a_day(MON)), "skipped", None),
    "the first close lacks an account": (
        observe(CLOSE, withheld=WITHHELD, day=a_day(MON)),
        "partial",
        POSITIONS,
    ),
    "skipped": (observe(tried={POSITIONS: "blocked"}, skips=[(DAY.date, None)]), "skipped", None),
    "the opening was restated": (observe(ALL, changed=RESTATED), "outdated", PERIOD),
    "its own fetch was restated": (
        observe(ALL, changed=[(DAY.date, POSITIONS)]),
        "outdated",
        FILTERED,
    ),
    "restated, and being rebuilt": (observe(ALL, {PERIOD: None}, RESTATED), "running", PERIOD),
    **{
        f"restated, and the rerun is {outcome}": (
            observe(ALL, {POSITIONS: outcome}, RESTATED),
            "outdated",
            POSITIONS,
        )
        for outcome in ("missing", "blocked", "failed")
    },
    "restated and partial": (observe(ALL, changed=RESTATED, withheld=WITHHELD), "outdated", PERIOD),
    "a split was listed": (observe(ALL, changes=SPLIT_LISTED), "outdated", PERIOD),
    "a figure came that agrees": (observe(ALL, changes=FIGURE_CAME), "published", None),
    "its opening was skipped": (observe(ALL, skips=[(TUESDAY, None)]), "outdated", PERIOD),
    "an account was skipped": (observe(ALL, skips=[(DAY.date, "P")]), "outdated", POSITIONS),
    "its period was withdrawn": (observe(CLOSE, was_withdrawn=True), "outdated", PERIOD),
    "its file is lost": (observe(ALL, lost_file="data.parquet"), "failed", PERIOD),
}


@pytest.mark.parametrize("case", CASES)
def test_the_state_of_a_day(case):
    observed, state, stage = CASES[case]
    status = status_of(observed, LATE)
    assert (status.state, status.stage) == (state, stage)
    # The clock matters to a day on which nothing has gone wrong, and to no other.
    assert status_of(observed, EARLY).state == ("pending" if state == "overdue" else state)
