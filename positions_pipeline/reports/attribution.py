"""The attribution of one portfolio or composite, and the tables that present it."""

import datetime as dt
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from positions_pipeline.model.schemas import RETURNS, WEIGHTS
from positions_pipeline.reports.standing import Standing
from positions_pipeline.reports.tables import PERCENT, Table, shown

OTHER_LINES = {
    "trading": "Trading",
    "fees": "Fees and taxes",
    "unexplained_cash": "Unexplained cash",
    "income_and_price_differences": "Income timing and price differences",
}

_OUR_FIGURES = ("portfolio_weight", "portfolio_return", "contribution")
Group = dict[str, Any]


@dataclass(frozen=True)
class Grouping:
    by: Sequence[str] = ("sector",)
    """The classifications to group by, each within the one before."""
    split_currency: bool = False


@dataclass(frozen=True)
class Attribution:
    """Why one portfolio or composite earned what it did. Weights are averages over the range."""

    template: ClassVar = "attribution.html"
    standing: Standing
    grouping: Grouping
    growth: Sequence[tuple[dt.date, float, float | None]]
    """Each close with both cumulative returns, from the close before the range."""
    has_effects: bool
    """False if on some day there is no benchmark, or only its level is known."""
    groups: Sequence[Group]
    """Each has the groups within it, under `within`, if there is a further classification."""
    holdings: Sequence[dict[str, Any]]
    other: dict[str, float]

    @property
    def portfolio_return(self) -> float:
        return self.growth[-1][1]

    @property
    def benchmark_return(self) -> float | None:
        return self.growth[-1][2]

    @property
    def active_return(self) -> float | None:
        theirs = self.benchmark_return
        return None if theirs is None else self.portfolio_return - theirs

    @property
    def figures(self) -> tuple[str, ...]:
        """The figures of a group that add up to its part of the return that is explained."""
        if not self.has_effects:
            return ("contribution",)
        return ("allocation", "selection", *["currency"] * self.grouping.split_currency)

    @property
    def lines(self) -> list[tuple[Sequence[str], Group]]:
        """The groups in reading order, each with its name after those of the groups it is in."""

        def below(path: list[str], groups: Sequence[Group]) -> Iterator[tuple[list[str], Group]]:
            for group in (each for each in groups if each["is_held"] or not self.has_effects):
                yield [*path, group["group"]], group
                yield from below([*path, group["group"]], group["within"])

        return list(below([], self.groups))

    @property
    def other_lines(self) -> dict[str, float]:
        """What the groups' effects leave of the active return. Zeros are mostly left out."""
        always = ("trading", "fees") if self.standing.has_transactions else ()
        return {OTHER_LINES[n]: v for n, v in self.other.items() if n in always or abs(v) > 1e-12}

    @property
    def summary(self) -> str:
        figures = {"Portfolio": self.portfolio_return, "benchmark": self.benchmark_return}
        figures["active"] = self.active_return
        known = (f"{name} {shown(r, PERCENT)}" for name, r in figures.items() if r is not None)
        return f"{', '.join(known)}."

    def total(self, figure: str) -> float:
        return math.fsum(group[figure] for group in self.groups)

    def as_json(self) -> dict[str, Any]:
        def entries(groups: Sequence[Group], key: str, names: Sequence[str]) -> list[Group]:
            return [
                {name: group[name] for name in ("group", *names)}
                | ({key: entries(group["within"], key, names)} if group["within"] else {})
                for group in groups
                if group["is_held"] or key == "contributions"
            ]

        explained = self.groups if self.has_effects else []
        return self.standing.as_json() | {
            "by": ", ".join(self.grouping.by),
            "portfolio_return": self.portfolio_return,
            "benchmark_return": self.benchmark_return,
            "active_return": self.active_return,
            "effects": entries(explained, "effects", (*WEIGHTS, *RETURNS, *self.figures)),
            "contributions": entries(self.groups, "contributions", _OUR_FIGURES),
            "other": self.other,
        }

    def as_csv(self) -> list[dict[str, Any]]:
        """One row for each group and each other line. Those of `level` 1 add up to the whole."""
        keys = [*WEIGHTS, "allocation", "selection", "total", *RETURNS, "contribution"]
        keys += ["currency"] if self.grouping.split_currency else []
        known = {*self._keys, "total", "contribution"}
        return [
            {"portfolio": self.standing.name, "group": label}
            | {key: cells.get(key) if key in known else None for key in keys}
            | {"level": cells.get("level", 1)}
            for label, cells in self._records
        ]

    def tables(self) -> list[Table]:
        ours, theirs, active = self.portfolio_return, self.benchmark_return, self.active_return
        whole: Group = {key: self.total(key) for key in (*WEIGHTS, *self.figures)}
        whole |= {"portfolio_return": ours, "benchmark_return": theirs, "total": active}
        title, last, of_a_holding = "Effects", "Active return", [*WEIGHTS, "return", "effect"]
        if not self.has_effects:
            title, last = "Contributions", "Return"
            of_a_holding = [WEIGHTS[0], "return", "contribution"]
        by, benchmarks = " / ".join(self.grouping.by), ", ".join(self.standing.benchmarks)
        returns = {self.standing.name: ours, benchmarks: theirs, "Active return": active}
        known = [(name, {"return": r}) for name, r in returns.items() if r is not None]
        holdings = [(r["name"], r | {"return": r["portfolio_return"]}) for r in self.holdings]
        records = [*self._records, (last, whole)]
        growth = [(date, {"portfolio": a, "benchmark": b}) for date, a, b in self.growth]
        return [
            Table(title, by.capitalize(), self._keys, records, is_printed=True),
            Table("Returns", "", ["return"], known),
            Table("Holdings", "Name", ("ticker", "security_id", "sector", *of_a_holding), holdings),
            Table("Cumulative", "Date", ("portfolio", "benchmark"), growth),
        ]

    @property
    def _keys(self) -> tuple[str, ...]:
        return (*WEIGHTS, *RETURNS, *self.figures, "total") if self.has_effects else _OUR_FIGURES

    @property
    def _records(self) -> list[tuple[str, Group]]:
        groups = [(" / ".join(path), group | {"level": len(path)}) for path, group in self.lines]
        others = self.other_lines.items() if self.has_effects else ()
        return [*groups, *((line, {"total": value}) for line, value in others)]
