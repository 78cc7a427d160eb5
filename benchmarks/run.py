"""`python benchmarks/run.py [small] [history] [large]` prints the tables in docs/performance.md."""

import datetime as dt
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dagster as dg
import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from pyarrow import csv

from positions_pipeline.config import load_settings
from positions_pipeline.defs.project import build_definitions
from positions_pipeline.demo import BENCHMARK
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import schema

HERE, TOOLS = Path(__file__).parent, Path(sys.executable).parent
LAST = dt.date(2024, 6, 28)


def configure(folder, start, positions="demo://positions", constituents="demo://constituents"):
    feeds = {"positions": positions, "constituents": constituents}
    blocks = [f'[{name}]\nsource = "{source}"\ntiming = "open"' for name, source in feeds.items()]
    top = f'calendar = "XNYS"\nstart = {start}\nend = {LAST}\n[portfolios]\n"*" = "{BENCHMARK}"'
    (folder / "positions.toml").write_text("\n".join([top, *blocks]))
    return folder / "positions.toml"


def measure(folder, *command, times=1, **environment):
    """The median seconds and GiB of a command, in a process of its own."""
    inherited = {
        k: v for k, v in os.environ.items() if k not in ("DAGSTER_HOME", "PYTHONDONTWRITEBYTECODE")
    }
    environment = {**inherited, "POSITIONS_CONFIG": "positions.toml", **environment}
    samples = []
    for _ in range(times):
        started = time.perf_counter()
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [TOOLS / command[0], *map(str, command[1:])],
                cwd=folder,
                env=environment,
                stdout=log,
                stderr=log,
            )
        _, failure, usage = os.wait4(process.pid, 0)
        if failure:
            sys.exit((folder / "log").read_text())
        samples.append((time.perf_counter() - started, usage.ru_maxrss / 2**20))
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def small(folder):
    configure(folder, "2024-04-03")
    (folder / "home").mkdir()
    (folder / "home/dagster.yaml").write_text("telemetry: {enabled: false}")
    empty = (
        "dagster",
        "asset",
        "materialize",
        "-f",
        HERE / "empty_assets.py",
        "--select",
        "*",
        "--partition",
        LAST,
    )
    floor = measure(folder, *empty, times=5, DAGSTER_HOME=str(folder / "home"))[0]
    seconds = {
        "five empty Dagster assets": floor,
        "a day within a 60-day backfill": measure(
            folder, "positions", "run", "2024-04-03", "--to", "2024-06-27"
        )[0]
        / 60,
        "one ordinary day": measure(folder, "positions", "run", LAST, times=5)[0],
        "`positions status`": measure(folder, "positions", "status", times=5)[0],
    }
    for work, taken in seconds.items():
        print(f"| {work} | {taken:.2f} s | {taken / floor:.2f}x |")


def history(folder):
    places = {"one month": "2024-05-29", "ten years": "2014-06-30"}
    samples = {label: [] for label in places}
    for label, start in places.items():
        (folder / label).mkdir()
        settings = load_settings(configure(folder / label, start))
        measure(folder / label, "positions", "run", "2024-05-29", "--to", LAST)
        with Pipeline(settings) as pipeline:
            _repeat_first_day(pipeline, dt.date(2024, 5, 29))
    for label in list(places) * 7:  # in turn, so that a busy moment falls on both
        day, status = (measure(folder / label, "positions", c, LAST)[0] for c in ("run", "status"))
        samples[label].append((day, status, _tick(folder / label)))
    for label, rows in samples.items():
        medians = (f"{statistics.median(column):.3g} s" for column in zip(*rows, strict=True))
        print(f"| {label} | {' | '.join(medians)} |")


def _tick(place):
    definitions = build_definitions(load_settings(place / "positions.toml"))
    with dg.DagsterInstance.from_config(str(place / "store/dagster_home")) as instance:
        contexts = [dg.build_sensor_context(instance, definitions=definitions) for _ in range(2)]
        started = time.perf_counter()
        for sensor, context in zip(definitions.sensors, contexts, strict=True):
            sensor.evaluate_tick(context)
        return time.perf_counter() - started


def _repeat_first_day(pipeline, first):
    """Copies one real day's history rows to every earlier trading day."""
    days = pipeline.calendar.between(last=first - dt.timedelta(1))
    for table in (
        (schema.facts, schema.check_results, schema.versions, schema.version_inputs) if days else ()
    ):
        rows = [
            row._asdict()
            for row in pipeline.database.rows(
                sa.select(table).where(table.c.logical_period == first)
            )
        ]
        copies = [
            {
                **row,
                "logical_period": day,
                "input_period": day,
                "version": f"{row.get('version')}{day}",
                "id": None,
                "run_id": str(day),
                "backfill_id": None,
            }
            for day in days
            for row in rows
        ]
        with pipeline.database.engine.begin() as connection:
            connection.execute(
                table.insert(), [{c.name: row[c.name] for c in table.c} for row in copies]
            )


def large(folder):
    for lots in (1_000_000, 10_000_000):
        (place := folder / str(lots)).mkdir()
        configure(place, LAST, "lots.csv", "members.csv")
        subprocess.run([sys.executable, __file__, "write_lots", place, str(lots)], check=True)
        fused, ours = (
            measure(place, "python", HERE / "fused.py"),
            measure(place, "positions", "run", LAST),
        )
        cells = [f"{seconds:.1f} s, {memory:.2f} GiB" for seconds, memory in (fused, ours)]
        print(f"| {lots:,} | {' | '.join(cells)} | {ours[0] / fused[0]:.2f}x |")


def write_lots(folder, lots):
    random, lots = np.random.default_rng(1), int(lots)
    ids = pa.array([f"SEC{number:05}" for number in range(550)])
    returns, prices = random.normal(0, 0.01, 550).round(6), random.lognormal(4, 1, 550).round(2)
    held, quantity = random.integers(0, 550, lots), random.integers(1, 900, lots)
    accounts = pa.array([f"ACC{number:05}" for number in range(lots // 1000)])
    tables = {
        "lots.csv": {
            "as_of": pa.repeat(LAST, lots),
            "portfolio_id": accounts.take(np.arange(lots) // 1000),
            "lot_number": np.arange(lots),
            "security_id": ids.take(held),
            "quantity": quantity,
            "market_value": (quantity * prices[held]).round(2),
            "return": returns[held],
        },
        "members.csv": {
            "security_id": ids[:500],
            "sector": ["Any"] * 500,
            "weight": [1 / 500] * 500,
            "return": returns[:500],
        },
    }
    for name, columns in tables.items():
        csv.write_csv(pa.table(columns), Path(folder, name), csv.WriteOptions(quoting_style="none"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["write_lots"]:  # apart, so that its memory is not counted in the others'
        write_lots(*sys.argv[2:])
    else:
        for part in (small, history, large):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                print(f"\n{part.__name__}")
                with tempfile.TemporaryDirectory() as scratch:
                    part(Path(scratch))
