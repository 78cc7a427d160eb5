"""Writes a few weeks of made-up files, three of them bad, with a configuration to run them."""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path

from positions_pipeline.demo import BENCHMARK, PORTFOLIOS
from positions_pipeline.demo.feeds import made_up_file

MARK = "# Made-up feeds, written by `positions demo`."
DAYS = 15


def write_demo(folder: Path, days: Sequence[dt.date]) -> dict[dt.date, str]:
    """Returns the planted faults by day. Each bad file's good twin goes to `corrected/`."""
    empty, half, missing = days[-9], days[-6], days[-3]
    for day in days:
        for feed in ("positions", "constituents"):
            whole = made_up_file(feed, day)
            lines = whole.splitlines(keepends=True)
            faults = {
                ("positions", empty): lines[0],
                ("constituents", half): b"".join(lines[: len(lines) // 2]),
                ("positions", missing): None,
            }
            files = {
                "feeds": faults.get((feed, day), whole),
                "corrected": whole if (feed, day) in faults else None,
            }
            for area, content in files.items():
                if content is not None:
                    (folder / area).mkdir(parents=True, exist_ok=True)
                    (folder / area / f"{feed}-{day}.csv").write_bytes(content)
    feeds = [
        f'[{feed}]\nsource = "feeds/{feed}-{{date}}.csv"\ntiming = "open"\n'
        for feed in ("positions", "constituents")
    ]
    portfolios = "".join(f'{portfolio} = "{BENCHMARK}"\n' for portfolio in PORTFOLIOS)
    top = f'{MARK}\ncalendar = "XNYS"\nstart = {days[0]}\nend = {days[-1]}\nstore = "store"\n'
    (folder / "positions.toml").write_text("\n".join([top, f"[portfolios]\n{portfolios}", *feeds]))
    return {
        empty: "an empty positions file",
        half: "half a constituents file",
        missing: "no positions file",
    }
