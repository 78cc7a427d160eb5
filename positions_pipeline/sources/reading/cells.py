"""One part's cells under our column names, and the faults found in them so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from positions_pipeline.core.columns import Mask
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.delivery import Part
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats.grid import Grid
from positions_pipeline.sources.request import refusal


class Fault(NamedTuple):
    rows: Mask
    column: str
    problem: str


@dataclass(frozen=True)
class Cells:
    part: Part
    feed: Feed
    grid: Grid
    columns: Mapping[str, int]
    """Our column to its position in the grid."""
    faults: list[Fault] = field(default_factory=list)

    def column(self, name: str) -> pa.ChunkedArray:
        return self.grid.columns[self.columns[name]]

    def flag(self, rows: Mask, column: str, problem: str) -> None:
        """Note a fault. It is raised later, once it is known which rows count."""
        self.faults.append(Fault(rows, column, problem))

    def refuse(self, problem: str, place: str | None = None) -> DeliveryError:
        name = self.part.name
        return refusal(self.feed, f"{name}, {place}" if place else name, problem)

    def refuse_row(self, index: int, problem: str) -> DeliveryError:
        return self.refuse(problem, f"row {self.grid.row_numbers[index]}")

    def refuse_cell(self, index: int, column: str, problem: str) -> DeliveryError:
        grid, position = self.grid, self.columns[column]
        heading, cell = grid.header[position].strip(), grid.row(index)[position]
        place = f"row {grid.row_numbers[index]}, column {heading!r} ({column})"
        return self.refuse(f"{cell[:60]!r} {problem}", place)
