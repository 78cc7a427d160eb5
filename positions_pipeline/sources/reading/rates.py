"""Handles two layouts of exchange rate files: a column per currency, and rates per 100 units."""

import re
from dataclasses import replace

import polars as pl

from positions_pipeline.sources.formats.grid import Grid, cell_text, quoted
from positions_pipeline.sources.reading.cells import Cells, distinct, tidied
from positions_pipeline.sources.reading.headers import currency_headers
from positions_pipeline.sources.reading.numbers import looks_like_number
from positions_pipeline.sources.reading.vocabulary import UNIT_HEADER

_ONE = re.compile(r"[01]([.,]00?)?")


def has_column_per_currency(cells: Cells) -> bool:
    """For a header such as Date, USD, JPY, `currency` and `rate` are both the first currency."""
    return "rate" in cells.columns and cells.columns["rate"] == cells.columns["currency"]


def one_rate_to_a_row(cells: Cells) -> Cells:
    grid = cells.grid
    for index, row in grid.ragged.items():
        if any(map(looks_like_number, row)):
            raise cells.refuse_row(index, cells.about_ragged(index))
    currencies = currency_headers(grid.header)
    currencies.pop(cells.columns.get("as_of", -1), None)
    if len(set(currencies.values())) < len(currencies):
        raise cells.file.refuse("two columns are headed by one currency. Ask for a corrected file.")
    wide = {code: tidied(grid.column(n)).cast(pl.String) for n, code in currencies.items()}
    fixed = {"row": grid.row_numbers}
    if "as_of" in cells.columns:
        fixed["as_of"] = cells.column("as_of")
    rows = pl.DataFrame(fixed | wide)
    rows = rows.unpivot(index=list(fixed), variable_name="currency", value_name="rate")
    rows = rows.drop_nulls("rate").sort("row", maintain_order=True)
    names = rows.columns[1:]
    header = [grid.header[cells.columns[name]] if name == "as_of" else name for name in names]
    long = Grid(header, rows.drop("row"), rows["row"], grid.titles, has_margins=False)
    return replace(cells, grid=long, columns={name: n for n, name in enumerate(names)})


def require_no_unmapped_unit(cells: Cells) -> None:
    """With a column of units that is not mapped, a rate for 100 yen would be read as for one."""
    if "unit" in cells.columns or "unit" in cells.feed.columns:
        return
    for position, heading in enumerate(cells.grid.header):
        if position not in cells.columns.values() and UNIT_HEADER.search(heading):
            values = map(cell_text, distinct(cells.grid.column(position)))
            if any(re.search(r"\d", v) and not _ONE.fullmatch(v.strip()) for v in values):
                raise cells.file.refuse(
                    f"the column {quoted(heading)} may say how many of the currency each rate is "
                    f"for. Under [fx.columns], set `unit = {quoted(heading)}`; or `unit = []` if "
                    "it means something else."
                )
