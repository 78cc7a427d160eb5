"""`python run.py [PART ...]` prints the manual's tables. The parts are listed at the end."""

import datetime as dt
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dagster as dg
import sqlalchemy as sa

from positions_pipeline import build_definitions
from positions_pipeline.config import load_settings
from positions_pipeline.demo import BENCHMARK
from positions_pipeline.pipeline import Pipeline
from positions_pipeline.store import schema

HERE, TOOLS = Path(__file__).parent, Path(sys.executable).parent
LAST = dt.date(2024, 6, 28)
RECENT = dt.timedelta(days=90)  # the checks read no measures from further back


def configure(folder, start, positions="demo://positions", constituents="demo://constituents"):
    feeds = {"positions": positions, "constituents": constituents}
    blocks = [f'[{name}]\nsource = "{source}"\ntiming = "open"' for name, source in feeds.items()]
    top = f'calendar = "XNYS"\nstart = {start}\nend = {LAST}\n[portfolios]\n"*" = "{BENCHMARK}"'
    (folder / "positions.toml").write_text("\n".join([top, *blocks]))
    return folder / "positions.toml"


def measure(folder, *command, times=1, expect=0, **environment):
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
        _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) != expect:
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


def accounts(folder):
    """`status` for 10,000 accounts, with one day behind it and with ten years."""
    ids = [f"SEC{number}" for number in range(10)]
    held = [f"ACC{account},{each},1,100,0.01" for account in range(10_000) for each in ids]
    header = "portfolio_id,security_id,quantity,market_value,return"
    (folder / "lots.csv").write_text("\n".join([header, *held]))
    members = ["security_id,sector,weight,return", *(f"{each},Any,0.1,0.01" for each in ids)]
    (folder / "members.csv").write_text("\n".join(members))
    configure(folder, LAST, "lots.csv", "members.csv")
    measure(folder, "positions", "run", LAST)
    for label, start in (("one day", LAST), ("ten years", "2014-06-30")):
        with Pipeline(
            load_settings(configure(folder, start, "lots.csv", "members.csv"))
        ) as pipeline:
            _repeat_first_day(pipeline, LAST)
        print(f"| {label} | {measure(folder, 'positions', 'status', LAST, times=5)[0]:.2f} s |")


def _tick(place):
    definitions = build_definitions(place / "positions.toml")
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
        copies = [_copy_for(day, row, first) for day in days for row in rows]
        with pipeline.database.engine.begin() as connection:
            connection.execute(
                table.insert(), [{c.name: row[c.name] for c in table.c} for row in copies]
            )


def _copy_for(day, row, first):
    version = f"{row.get('version')}{day}"
    return {
        **row,
        "logical_period": day,
        "input_period": day,
        "version": version,
        "id": None,
        "run_id": str(day),
        "backfill_id": None,
        "manifest": {**row.get("manifest", {}), "day": str(day), "inputs": [], "version": version},
        "measures": row.get("measures") if day >= first - RECENT else {},
    }


def large(folder):
    for lots in (1_000_000, 10_000_000):
        place = _large_feeds(folder, lots, "plain")
        fused = measure(place, "python", HERE / "fused.py")
        ours = measure(place, "positions", "run", LAST)
        print(f"| {lots:,} | {_cost(fused)} | {_cost(ours)} | {ours[0] / fused[0]:.2f}x |")


def firm(folder, lots=10_000_000):
    costs = {}
    for kind, code in (("plain", 0), ("global", 0), ("custodians", 3)):
        place = _large_feeds(folder, lots, kind)
        costs[kind] = measure(place, "positions", "run", LAST, expect=code)
    subprocess.run([sys.executable, HERE / "large_feeds.py", place, str(lots), "fixed"], check=True)
    measure(place, "positions", "run", LAST)
    costs["diff"] = measure(place, "positions", "diff", LAST)
    for work, cost in costs.items():
        print(f"| {work} | {_cost(cost)} | {cost[0] / costs['plain'][0]:.2f}x |")


def trading(folder):
    """A large day of closing files, without and with its transactions."""
    for count in (1_000, 10_000):
        place = _trading_feeds(folder, accounts=count, lots=1000, trades=50, days=1)
        costs = []
        for file in ("holdings.toml", "positions.toml"):
            measure(place, "positions", "run", "2024-06-27", POSITIONS_CONFIG=file)
            costs.append(measure(place, "positions", "run", LAST, POSITIONS_CONFIG=file))
        ratios = ", ".join(f"{after / before:.2f}x" for before, after in zip(*costs, strict=True))
        print(f"| {count * 1000:,} | {' | '.join(map(_cost, costs))} | {ratios} |")


def month(folder):
    """A page for every account, over June and over the whole quarter."""
    for count in (250, 1_000):
        place = _trading_feeds(folder, accounts=count, lots=50, trades=2, days=63)
        measure(place, "positions", "run", "2024-03-28", "--to", LAST)
        every_page = ("--to", "2024-06", "--all", "--out", "pages")
        costs = [
            measure(place, "positions", "attribution", first, *every_page)
            for first in ("2024-06", "2024-04")
        ]
        print(f"| {count:,} | {' | '.join(map(_cost, costs))} |")


def _trading_feeds(folder, *, accounts, lots, trades, days):
    (place := folder / f"trading-{accounts}").mkdir()
    sizes = map(str, (accounts, lots, trades, days))
    subprocess.run([sys.executable, HERE / "trading_feeds.py", place, *sizes], check=True)
    return place


def _large_feeds(folder, lots, kind):
    """Written by another process, so that its memory is not counted in a measured one's."""
    (place := folder / f"{kind}-{lots}").mkdir()
    subprocess.run([sys.executable, HERE / "large_feeds.py", place, str(lots), kind], check=True)
    return place


def _cost(measured):
    return "{:.1f} s, {:.2f} GiB".format(*measured)


if __name__ == "__main__":
    for part in (small, history, accounts, large, firm, trading, month):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{part.__name__}", flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
