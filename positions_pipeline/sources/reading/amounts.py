"""Reads a part's numeric columns, with their units and signs."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from positions_pipeline.core.columns import Mask, Numbers, where_text
from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.feeds import AMOUNTS
from positions_pipeline.sources.reading import numbers
from positions_pipeline.sources.reading.cells import Cells

NUMERIC_COLUMNS = (*AMOUNTS, "split", "dividend")


def read_amounts(cells: Cells, body: Mask) -> dict[str, Numbers]:
    names = [name for name in cells.columns if name in NUMERIC_COLUMNS]
    written = {name: _written(cells, name, body) for name in names}
    marks = _decimal_marks(cells, written, body)
    amounts = {name: _parse(cells, name, written[name], marks[name], body) for name in written}
    if "return" in amounts:
        advice = 'If these are percents, set `return_unit = "percent"`.'
        cells.flag(amounts["return"] < -1, "return", f"is a loss of more than 100%. {advice}")
    if "split" in amounts:
        cells.flag(amounts["split"] <= 0, "split", "is not a split. Write 2 or 2:1.")
    is_valued = "market_value" in amounts or "weight" in amounts
    if not is_valued and {"quantity", "price"} <= amounts.keys():
        amounts["market_value"] = amounts["quantity"] * amounts["price"]
    return amounts


def signed(cells: Cells, amounts: dict[str, Numbers], side: pd.Categorical) -> dict[str, Numbers]:
    """The amounts of rows marked short, made negative."""
    unknown = where_text(side, lambda word: fold(word) not in ("long", "l", "short", "s"))
    cells.flag(unknown, "long_short", "is neither long nor short.")
    short = where_text(side, lambda word: fold(word).startswith("s"))
    sized = amounts.keys() & {"quantity", "market_value", "weight"}
    return {name: np.where(short, -np.abs(amounts[name]), amounts[name]) for name in sized}


def _written(cells: Cells, name: str, body: Mask) -> pa.ChunkedArray:
    column = cells.column(name)
    if name == "split" and column.type != pa.float64():
        ratios = [(cell, numbers.split_ratio(cell)) for cell in column.to_pylist()]
        plain = [f"{ratio:.17e}" if ratio else cell for cell, ratio in ratios]
        column = pa.chunked_array([plain], pa.string())
    if not body.all():
        column = column.filter(body)
    return column.cast(pa.string()) if pa.types.is_dictionary(column.type) else column


def _decimal_marks(cells: Cells, written: dict[str, pa.ChunkedArray], body: Mask) -> dict[str, str]:
    """Each column's own cells decide; where they cannot, the other columns do."""
    if cells.feed.decimal:
        return dict.fromkeys(written, cells.feed.decimal)
    found = {name: numbers.decimal_marks(column) for name, column in written.items()}
    proven = {marks[0] for marks in found.values() if marks}
    for name, marks in found.items():
        if marks or len(proven) == 1:
            continue
        if (index := numbers.first_ambiguous(written[name])) is not None:
            problem = 'can be read two ways. Set `decimal = "."` or `decimal = ","`.'
            raise cells.refuse_cell(int(np.flatnonzero(body)[index]), name, problem)
    return {name: marks[0] if marks else max(proven, default=".") for name, marks in found.items()}


def _parse(cells: Cells, name: str, written: pa.ChunkedArray, decimal: str, body: Mask) -> Numbers:
    parsed = numbers.parse(written, decimal)
    values, unreadable, percent = parsed.values, parsed.unreadable, parsed.has_percent_sign
    if name not in ("weight", "return"):
        unreadable = unreadable | percent
    elif getattr(cells.feed, f"{name}_unit") == "percent":
        values = values / 100
    elif percent.any():
        values = np.where(percent, values / 100, values)
    problem = "is not a number. Ask for a corrected file, or set `decimal`."
    cells.flag(_spread(unreadable, body, False), name, problem)
    whole: Numbers = _spread(values, body, np.nan)
    return whole


def _spread(values: Any, body: Mask, elsewhere: Any) -> Any:
    if len(values) == len(body):
        return values
    whole = np.full(len(body), elsewhere)
    whole[body] = values
    return whole
