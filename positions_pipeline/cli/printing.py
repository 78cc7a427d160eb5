"""Prints tables in the terminal. Text from a feed is never treated as markup or as a formula."""

import json
import sys
from collections.abc import Container, Sequence
from typing import Any

import click
import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from positions_pipeline.model.wording import counted
from positions_pipeline.reports.files import write_csv

_ROWS_ON_SCREEN = 1000


def print_table(table: pa.Table, style: str) -> None:
    if style == "csv":
        write_csv(table, sys.stdout)
    elif style == "json":
        click.echo(json.dumps(table.to_pylist(), default=_plain))
    else:
        shown = table.slice(0, _ROWS_ON_SCREEN)
        print_rows(shown.column_names, [*zip(*(c.to_pylist() for c in shown.columns), strict=True)])
        more = f", {len(shown):,} shown; --format csv gives all" if len(shown) < len(table) else ""
        click.echo(counted(len(table), "row") + more)


def print_rows(
    header: Sequence[str], rows: Sequence[Sequence[Any]], right: Container[int] = ()
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, name in enumerate(header):
        is_number = number in right or any(isinstance(r[number], int | float) for r in rows[:50])
        table.add_column(Text(name), justify="right" if is_number else "left")
    for row in rows:
        cells = ("" if v is None else f"{v:.10g}" if isinstance(v, float) else str(v) for v in row)
        table.add_row(*map(Text, cells))
    # As wide as it needs to be: a number cut to fit would be a wrong number.
    Console(width=10_000).print(table)


def _plain(value: Any) -> Any:
    if hasattr(value, "is_finite"):  # DuckDB sums integers to decimals
        return int(value) if value == int(value) else float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
