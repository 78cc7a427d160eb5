"""A pipeline in a temporary folder, driven as a user would drive it."""

import copy
import datetime as dt
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dagster as dg
import pandas as pd
from click.testing import CliRunner

from positions_pipeline.cli import main
from positions_pipeline.config import load_settings
from positions_pipeline.defs.instance import materialize
from positions_pipeline.errors import Exit
from positions_pipeline.model.stages import Stage, stages_of
from positions_pipeline.monitor.planning.planner import Launch
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.stages import publishing
from positions_pipeline.store import attempts

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
TOOLS = Path(sys.executable).parent
MON, TUE, WED, THU, FRI = (f"2024-03-0{day}" for day in range(4, 9))
FIVE = [stage for stage in Stage if stage != Stage.FETCH_TRANSACTIONS]
INDEX = "ticker,sector,quantity,market_value / A,Tech,1,100 / B,Energy,1,100"


def lines(text):
    """ " / " separates lines, so that a small file fits on one."""
    return text.replace(" / ", "\n") + "\n" if text else ""


def book(names=20, day=0, first=0, scale=1):
    """A file of ordinary size, whose prices move from day to day."""
    rows = [f"S{n},Tech,10,{scale * (1000 + 10 * n + day)}" for n in range(first, first + names)]
    return " / ".join(["ticker,sector,quantity,market_value", *rows])


def to_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {to_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_toml, value)) + "]"
    return str(value) if isinstance(value, dt.date) else json.dumps(value, ensure_ascii=False)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"gave up waiting for line {condition.__code__.co_firstlineno}"
        )
        time.sleep(0.25)
    return result


class Project:
    def __init__(self, folder, **keys):
        self.folder, self.file = folder, folder / "positions.toml"
        self.store, self._is_unpriced = folder / "store", False
        self.keys = {
            "calendar": "XNYS",
            "start": MON,
            "end": FRI,
            "portfolios": {"FUND": "INDEX"},
            "positions": {"source": "positions-{date}.csv"},
            "constituents": {"source": "constituents-{date}.csv"},
        }
        self.configure(**keys)

    def configure(self, timing=None, **keys):
        for key, value in keys.items():
            is_feed = key in ("positions", "constituents") and isinstance(value, dict)
            self.keys[key] = {**self.keys[key], **value} if is_feed else value
        for kind in ("positions", "constituents") if timing else ():
            feeds = self.keys[kind]
            for feed in feeds if isinstance(feeds, list) else [feeds]:
                feed["timing"] = timing
        self._is_unpriced |= timing == "open"
        written = dict(self.keys)
        if self._is_unpriced:  # a `book` has no returns, which as an opening feed is a doubt
            written["checks"] = {"priced": {"max_weight": 9}, **written.get("checks", {})}
        self.file.write_text("".join(f"{k} = {to_toml(v)}\n" for k, v in written.items()), "utf-8")
        return self

    def copy_of(self, other):
        """Takes over another project's files and store, which is quicker than running its days."""
        shutil.copytree(other.folder, self.folder, dirs_exist_ok=True)
        self.keys, self._is_unpriced = copy.deepcopy(other.keys), other._is_unpriced
        return self

    def write(self, name, text):
        (self.folder / name).write_text(lines(text), "utf-8")

    def deliver(self, day, positions=None, constituents=None):
        for feed, text in (("positions", positions), ("constituents", constituents)):
            if text is not None:
                self.write(f"{feed}-{day}.csv", text)

    def deliver_books(self, *days):
        for day in days:
            number = dt.date.fromisoformat(str(day)).toordinal() % 300
            self.deliver(day, book(20, number), book(30, number))

    def __call__(self, *arguments, expect=0):
        environment = {"POSITIONS_CONFIG": str(self.file)}
        done = CliRunner().invoke(
            main, list(map(str, arguments)), env=environment, catch_exceptions=False
        )
        assert expect is None or done.exit_code == expect, done.output
        assert "Traceback" not in done.output, done.output
        return done

    def run(self, first, last=None, stages=None, stored=False, feeds=()):
        """Runs the days through Dagster. Returns the messages of what went wrong; a bug raises."""
        with self.open() as pipeline:
            ends = (dt.date.fromisoformat(str(day)) for day in (first, last or first))
            stages = stages or stages_of(pipeline.settings)
            asked = feeds if stored or feeds else None
            launches = [Launch(day, stages, asked) for day in pipeline.trading_days(*ends)]
            ran = materialize(pipeline, launches, as_backfill=len(launches) > 1)
            tried = [row for run in ran.run_ids for row in pipeline.attempts.of_run(run)]
        said = "\n".join(row.message for row in tried if attempts.exit_of(row) != Exit.OK)
        assert not ran.faults, ran.faults
        assert "code or infrastructure failed" not in said, said
        return said

    @contextmanager
    def before_publishing(self, meddle):
        """Calls `meddle` once, when the next table has passed its checks and is not yet stored."""
        waiting = [meddle]

        def publish(*arguments):
            while waiting:
                waiting.pop()()
            return publishing.publish(*arguments)

        with mock.patch("positions_pipeline.defs.io_manager.publish", publish):
            yield
        assert not waiting, "no table came to be published"

    def start(self, *command, **options):
        """In a process of its own."""
        environment = {
            **os.environ,
            "POSITIONS_CONFIG": str(self.file),
            "PATH": f"{TOOLS}:{os.environ['PATH']}",
        }
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "cwd": self.folder,
            **options,
        }
        return subprocess.Popen(
            list(map(str, command)), env=environment, text=True, start_new_session=True, **options
        )

    def status(self, day):
        return json.loads(self("status", day, "--json", expect=None).stdout)[0]

    def states(self, first=MON, last=FRI):
        days = json.loads(self("status", first, "--to", last, "--json", expect=None).stdout)
        return [day["state"] for day in days]

    def show(self, stage, day, *flags):
        return pd.DataFrame(json.loads(self("show", stage, day, *flags, "--format", "json").stdout))

    def period(self, day):
        return self.show("attribution_input", day).set_index("security_id")

    def sql(self, query):
        return json.loads(self("sql", query, "--format", "json").stdout)

    def check(self, name, day, stage):
        where = f"check_name = '{name}' and logical_period = '{day}' and task = '{stage}'"
        return self.sql(f"select * from check_results where {where} order by id")[-1]

    def published(self):
        """Every published file's bytes."""
        with self.open() as pipeline:
            return {path: pipeline.folder.read(path) for path in pipeline.folder.find("published")}

    def open(self):
        return Pipeline(load_settings(self.file))

    def instance(self):
        from positions_pipeline.defs.instance import dagster_home

        return dg.DagsterInstance.from_config(str(dagster_home(load_settings(self.file))))
