"""Exchange rates in a column for each currency, as the ECB writes them, laid out as rows."""

from dataclasses import replace

import polars as pl

from positions_pipeline.sources.formats.grid import Grid, cell_text
from positions_pipeline.sources.reading.cells import Cells
from positions_pipeline.sources.reading.headers import currency_headers
from positions_pipeline.sources.reading.numbers import looks_like_number


def has_column_per_currency(cells: Cells) -> bool:
    """`Headers` points both `currency` and `rate` at the first such column."""
    return "rate" in cells.columns and cells.columns["rate"] == cells.columns["currency"]


def one_rate_to_a_row(cells: Cells) -> Cells:
    grid = cells.grid
    for index, row in grid.ragged.items():
        if any(map(looks_like_number, row)):
            raise cells.refuse_row(index, cells.about_ragged(index))
    currencies = currency_headers(grid.header)
    currencies.pop(cells.columns.get("as_of", -1), None)
    if len(set(currencies.values())) < len(currencies):
        raise cells.refuse("two columns are headed by one currency. Ask for a corrected file.")
    wide = {code: _as_text(grid.column(n)) for n, code in currencies.items()}
    fixed = {"row": grid.row_numbers}
    if "as_of" in cells.columns:
        fixed["as_of"] = cells.column("as_of")
    rows = (
        pl.DataFrame(fixed | wide)
        .unpivot(index=list(fixed), variable_name="currency", value_name="rate")
        .filter(pl.col("rate").str.strip_chars() != "")
        .sort("row", maintain_order=True)
    )
    names = rows.columns[1:]
    header = [grid.header[cells.columns[name]] if name == "as_of" else name for name in names]
    long = Grid(header, rows.drop("row"), rows["row"], grid.titles, has_margins=False)
    return replace(cells, grid=long, columns={name: n for n, name in enumerate(names)})


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Float64:
        return pl.Series(list(map(cell_text, column)), dtype=pl.String)
    return column.cast(pl.String)
