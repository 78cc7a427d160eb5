"""Scales a day-by-day series into the coordinates that the board's template draws."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH, HEIGHT, MARGIN = 300, 90, 6


@dataclass(frozen=True)
class Point:
    day: dt.date
    value: float | None
    low: float | None = None
    high: float | None = None
    is_bad: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    points: Sequence[Point]
    unit: str = ""
    from_zero: bool = False

    @property
    def span(self) -> tuple[float, float]:
        known = [v for p in self.points for v in (p.value, p.low, p.high) if v is not None]
        low, high = 0 if self.from_zero else min(known, default=0), max(known, default=1)
        return low, high if high > low else low + 1

    @property
    def step(self) -> float:
        return WIDTH / len(self.points)

    def y(self, value: float) -> float:
        low, high = self.span
        return round(HEIGHT - MARGIN - (value - low) / (high - low) * (HEIGHT - 2 * MARGIN), 1)
