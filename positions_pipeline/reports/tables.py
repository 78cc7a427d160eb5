"""What every report gives to the terminal, to a workbook and to a page."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from positions_pipeline.model.findings import BASIS_POINT
from positions_pipeline.reports.standing import Standing

PERCENT, BP, AMOUNT, RATIO = "%", "bp", "amount", "ratio"
_UNITS = {
    **dict.fromkeys(("name", "ticker", "security_id", "sector", "answer")),
    **dict.fromkeys(("allocation", "selection", "currency", "total", "effect", "contribution"), BP),
    **dict.fromkeys(("accounts", "assets"), AMOUNT),
    "information_ratio": RATIO,
}
_HEADINGS = {
    "security_id": "Identifier",
    "currency": "Currency effect",
    "money_weighted": "Money-weighted",
    "max_drawdown": "Largest drawdown",
    "deviation": "3-year deviation",
}


@dataclass(frozen=True)
class Table:
    title: str
    first_heading: str
    keys: Sequence[str]
    """The other columns. Each is a percentage unless `_UNITS` says otherwise."""
    records: Sequence[tuple[Any, Mapping[str, Any]]]
    """Each row's first cell, and its other cells by key. A cell that is absent is blank."""
    is_printed: bool = False
    """True if the terminal shows it too."""

    @property
    def units(self) -> list[str | None]:
        return [None, *(_UNITS.get(key, PERCENT) for key in self.keys)]

    @property
    def headings(self) -> list[str]:
        names = (_HEADINGS.get(key, key.replace("_", " ").capitalize()) for key in self.keys)
        pairs = zip([self.first_heading, *names], self.units, strict=True)
        return [f"{name} (bp)" if unit == BP else name for name, unit in pairs]

    @property
    def rows(self) -> list[list[Any]]:
        return [[first, *map(cells.get, self.keys)] for first, cells in self.records]

    @property
    def as_shown(self) -> list[list[str]]:
        return [list(map(shown, row, self.units)) for row in self.rows]


class Report(Protocol):
    """The attribution, or the returns, of one portfolio or composite."""

    template: ClassVar[str]

    @property
    def standing(self) -> Standing: ...
    @property
    def growth(self) -> Sequence[tuple[dt.date, float, float | None]]: ...
    @property
    def summary(self) -> str: ...
    def tables(self) -> list[Table]: ...
    def as_json(self) -> dict[str, Any]: ...
    def as_csv(self) -> list[dict[str, Any]]: ...


def shown(value: Any, unit: str | None) -> str:
    if value is None or unit is None:
        return "" if value is None else str(value)
    if unit == BP:
        return f"{value / BASIS_POINT:+z,.1f}"
    return format(value, {PERCENT: "z.2%", AMOUNT: "z,.0f", RATIO: "z.2f"}[unit])


def heading_of(standing: Standing) -> str:
    against = f" against {', '.join(standing.benchmarks)}" if standing.benchmarks else ""
    currency = f", in {standing.currency}" if standing.currency else ""
    return f"{standing.name}{against}, {standing.first} to {standing.last}{currency}"
