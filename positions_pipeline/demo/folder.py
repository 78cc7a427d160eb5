"""Writes three weeks of made-up files, four of them bad, with a configuration to run them."""

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

from positions_pipeline.demo import layouts
from positions_pipeline.demo.ledger import SPIN_OFF_HOLDER, keep_books, security

DAYS = 15
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Fault:
    """A planted fault, and what the pipeline should make of it."""

    day: dt.date
    story: str
    file: str
    content: str | None
    """None for a file that has not come."""
    withheld: Sequence[str]
    """Empty if it stops the whole day."""
    named: str
    """What the day's message must mention."""
    holds_up: dt.date | None
    """The next trading day, if that day's period opens on the bad file."""


def write_demo(folder: Path, days: Sequence[dt.date]) -> list[Fault]:
    """Each bad file's mended twin goes to `corrected/`."""
    empty, half, spin_off, late = days[3], days[6], days[9], days[12]
    ledger, after = keep_books(days, spin_off), dict(pairwise(days))
    whole = {
        "rates.csv": layouts.rates(ledger),
        "official.csv": layouts.official_levels(ledger),
        "corporate_actions.csv": layouts.corporate_actions(ledger.actions),
    }
    for close in ledger.closes:
        whole[f"new_york-{close.date}.csv"] = layouts.new_york_holdings(close)
        whole[f"frankfurt-{close.date}.csv"] = layouts.frankfurt_holdings(close)
        whole[f"constituents-{close.date}.csv"] = layouts.constituents(close)

    (unlisted,) = (action for action in ledger.actions if action.receives)
    parent = security(unlisted.security).ticker
    members = whole[f"constituents-{empty}.csv"].splitlines(keepends=True)
    holdings = whole[f"new_york-{half}.csv"].splitlines(keepends=True)
    faults = [
        Fault(
            empty,
            "the benchmark's file is empty",
            f"constituents-{empty}.csv",
            members[0],
            withheld=(),
            named="not_empty",
            holds_up=after[empty],
        ),
        Fault(
            half,
            "the New York custodian sent half a file",
            f"new_york-{half}.csv",
            "".join(holdings[: len(holdings) // 2]),
            withheld=layouts.NEW_YORK_PORTFOLIOS[1:],
            named="rows",
            holds_up=after[half],
        ),
        Fault(
            spin_off,
            f"a spin-off from {parent} is not in the corporate-actions file",
            "corporate_actions.csv",
            layouts.corporate_actions(action for action in ledger.actions if action != unlisted),
            withheld=[SPIN_OFF_HOLDER],
            named=f"Suspects: {parent}",
            holds_up=None,
        ),
        Fault(
            late,
            "the Frankfurt custodian is late",
            f"frankfurt-{late}.csv",
            None,
            withheld=layouts.FRANKFURT_PORTFOLIOS,
            named="frankfurt",
            holds_up=after[late],
        ),
    ]
    _write(folder / "feeds", {**whole, **{fault.file: fault.content for fault in faults}})
    _write(folder / "corrected", {fault.file: whole[fault.file] for fault in faults})
    dated = _configuration().replace(str(dt.date.min), str(days[0]))
    _write(folder, {"positions.toml": dated.replace(str(dt.date.max), str(days[-1]))})
    return faults


def is_untouched_demo(folder: Path) -> bool:
    """Only then may it be cleared: someone may have grown a real pipeline out of a demo."""
    file = folder / "positions.toml"
    written = file.read_text(errors="replace") if file.is_file() else ""
    return _DATE.sub("date", written) == _DATE.sub("date", _configuration())


def _configuration() -> str:
    return files(__package__).joinpath("positions.toml").read_text(encoding="utf-8")


def _write(folder: Path, contents: Mapping[str, str | None]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        if content is not None:
            (folder / name).write_text(content, encoding="utf-8")
