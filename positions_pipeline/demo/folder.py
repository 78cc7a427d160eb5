"""Writes the demo: a month of made-up feed files, six with faults, and their configuration."""

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

from positions_pipeline.demo import layouts
from positions_pipeline.demo.ledger import SPIN_OFF_HOLDER, keep_books, security

REPORTED = "BALANCED"
"""The portfolio that the demo reports on. No planted fault affects it within the month."""
DAYS_AFTER_THE_MONTH = 2
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Fault:
    """A fault planted in the demo's files, and how the pipeline is expected to react."""

    day: dt.date
    story: str
    file: str
    content: str | None
    """The text of the faulty file, or None if the fault is that the file is missing."""
    withheld: Sequence[str]
    """The portfolios that should be held back. Empty if the fault blocks the whole day."""
    named: str
    """Text that the day's status message must contain."""
    holds_up: dt.date | None
    """The next trading day, if it depends on the faulty file too."""


def days_of_the_demo(runnable: Sequence[dt.date]) -> list[dt.date]:
    """Returns the latest whole month, from the close at which the history ends, and two days."""
    days = runnable[: 1 - DAYS_AFTER_THE_MONTH]
    *_, first, last = (n for n, two in enumerate(pairwise(days)) if two[0].month != two[1].month)
    return list(runnable[first : last + 1 + DAYS_AFTER_THE_MONTH])


def write_demo(folder: Path, days: Sequence[dt.date]) -> list[Fault]:
    """Writes the feeds, their configuration, and a correct copy of each faulty file."""
    half, spin_off, typo, unbooked, late, empty = (days[n] for n in (3, 6, 8, 12, 15, -2))
    ledger, after = keep_books(days, spin_off), dict(pairwise([*days, days[-1] + dt.timedelta(1)]))
    whole = {
        "rates.csv": layouts.rates(ledger),
        "history.csv": layouts.history(days[0]),
        "official.csv": layouts.official_levels(ledger),
        "corporate_actions.csv": layouts.corporate_actions(ledger.actions),
    }
    for close in ledger.closes:
        whole[f"new_york-{close.date}.csv"] = layouts.new_york_holdings(close)
        whole[f"trades-{close.date}.csv"] = layouts.new_york_transactions(close, after[close.date])
        whole[f"frankfurt-{close.date}.csv"] = layouts.frankfurt_holdings(close)
        whole[f"constituents-{close.date}.csv"] = layouts.constituents(close)
    faults: list[Fault] = []

    def plant(
        day: dt.date, story: str, feed: str, content: str | None, whose: Sequence[str], named: str
    ) -> None:
        file = f"{feed}.csv" if day == spin_off else f"{feed}-{day}.csv"
        holds_up = None if day == spin_off else after[day]
        faults.append(Fault(day, story, file, content, whose, named, holds_up))

    lines, frankfurt = whole[f"frankfurt-{half}.csv"].splitlines(True), layouts.FRANKFURT_PORTFOLIOS
    cut = "".join(lines[: len(lines) * 3 // 4])
    story = "the Frankfurt custodian's file is cut short"
    plant(half, story, "frankfurt", cut, frankfurt[1:], "rows")

    parent = next(security(action.security).ticker for action in ledger.actions if action.receives)
    others = layouts.corporate_actions(action for action in ledger.actions if not action.receives)
    story = f"a spin-off from {parent} is not in the corporate-actions file"
    plant(spin_off, story, "corporate_actions", others, [SPIN_OFF_HOLDER], f"Suspects: {parent}")

    unproved, close = layouts.WITHOUT_OFFICIAL_RETURN, ledger.closes[days.index(typo)]
    # No index or other portfolio holds this security, so there is no other price to compare with.
    mispriced = max(close.shares[unproved])
    close = replace(close, prices={**close.prices, mispriced: 10 * close.prices[mispriced]})
    story = f"the price of {security(mispriced).ticker} is ten times too high"
    plant(typo, story, "new_york", layouts.new_york_holdings(close), [unproved], "At stake")

    close = ledger.closes[days.index(unbooked)]
    booked = [t for t in close.transactions if (t.portfolio, t.type) != (unproved, "buy")]
    trades = layouts.new_york_transactions(replace(close, transactions=booked), after[unbooked])
    story = f"a purchase is missing for {unproved}, which has no official return"
    plant(unbooked, story, "trades", trades, [unproved], "a missing purchase")

    plant(late, "the Frankfurt custodian is late", "frankfurt", None, frankfurt, "frankfurt")
    header = whole[f"constituents-{empty}.csv"].splitlines(True)[0]
    plant(empty, "the benchmark's file is empty", "constituents", header, (), "not_empty")

    _write(folder / "feeds", {**whole, **{fault.file: fault.content for fault in faults}})
    _write(folder / "corrected", {fault.file: whole[fault.file] for fault in faults})
    dated = _configuration().replace(str(dt.date.min), str(days[0]))
    _write(folder, {"positions.toml": dated.replace(str(dt.date.max), str(days[-1]))})
    return faults


def is_untouched_demo(folder: Path) -> bool:
    """Only such a folder may be cleared, since a user may have made a real pipeline of a demo."""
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
