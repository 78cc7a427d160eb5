"""Writes a few weeks of made-up files, three of them bad, with a configuration to run them."""

import datetime as dt
import re
from collections.abc import Sequence
from pathlib import Path

from positions_pipeline.demo import BENCHMARK, PORTFOLIOS
from positions_pipeline.demo.feeds import made_up_file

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
    (folder / "positions.toml").write_text(_configuration(days[0], days[-1]))
    return {
        empty: "an empty positions file",
        half: "half a constituents file",
        missing: "no positions file",
    }


def is_untouched_demo(folder: Path) -> bool:
    """Only then may it be cleared: someone may have grown a real pipeline out of a demo."""
    file = folder / "positions.toml"
    written = file.read_text(errors="replace") if file.is_file() else ""
    return re.sub(r"\d{4}-\d\d-\d\d", str(dt.date.min), written) == _configuration(
        dt.date.min, dt.date.min
    )


def _configuration(first: dt.date, last: dt.date) -> str:
    lines = ["# Made-up feeds, written by `positions demo`.", 'calendar = "XNYS"']
    lines += [f"start = {first}", f"end = {last}", 'store = "store"', "", "[portfolios]"]
    lines += [f'{portfolio} = "{BENCHMARK}"' for portfolio in PORTFOLIOS]
    for feed in ("positions", "constituents"):
        lines += ["", f"[{feed}]", f'source = "feeds/{feed}-{{date}}.csv"', 'timing = "open"']
    return "\n".join([*lines, ""])
