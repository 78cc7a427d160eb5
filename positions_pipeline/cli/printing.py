"""Prints tables and day states. A feed's text is never read as markup or as a formula."""

import datetime as dt
import json
import sys
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

import click

from positions_pipeline.model.wording import command

if TYPE_CHECKING:
    import pyarrow as pa

    from positions_pipeline.monitor.states import Caution, Status

_ROWS_ON_SCREEN = 1000
_COLOURS = {
    "published": "green",
    "skipped": None,
    "pending": None,
    "running": "cyan",
    "waiting": "yellow",
    "outdated": "yellow",
    "partial": "yellow",
}


def print_status(status: "Status", *, brief: bool = False, whole: bool = False) -> None:
    state = click.style(f"{status.state:9}", fg=_COLOURS.get(status.state, "red"))
    first, *rest = ("" if brief else status.message or "").splitlines() or [""]
    click.echo(f"{status.date}  {state}  {first}".rstrip())
    for line in rest if whole else ():
        click.echo(f"{'':23}{line}")


def print_warnings(
    date: dt.date, warnings: Sequence["Caution"], *, with_advice: bool = False
) -> None:
    for each in warnings:
        check, advice = f"{each.check}: " if each.check else "", each.next_step * with_advice
        said = f"{check}{each.message} {advice}".strip()
        click.echo(f"{date}  {click.style('warning:', fg='yellow')} {said}")


def print_days_in_doubt(days: Sequence["Status"]) -> None:
    for status in days:
        state = "outdated" if status.observed.stale else "partial"
        look = command("status", status.date)
        click.echo(f"{status.date} is {state}, so its rows are not final. See: {look}", err=True)


def status_as_json(status: "Status") -> dict[str, Any]:
    """`withheld` and `warnings` appear only where they can say something."""
    said = {key: getattr(status, key) for key in ("date", "state", "stage", "check", "message")}
    if status.withheld or status.observed.day.settings.withholds:
        said["withheld"] = [
            {
                "portfolio": each.holder,
                "stage": each.stage,
                "check": each.check,
                "message": each.message,
            }
            for each in status.withheld
        ]
    if status.warnings:
        said["warnings"] = [
            {"stage": each.stage, "check": each.check, "message": each.message}
            for each in status.warnings
        ]
    return said


def print_table(table: "pa.Table", style: str) -> None:
    if style == "csv":
        from positions_pipeline.store.spreadsheets import write_csv

        write_csv(table, sys.stdout)
    elif style == "json":
        click.echo(json.dumps(table.to_pylist(), default=_plain))
    else:
        shown = table.slice(0, _ROWS_ON_SCREEN)
        print_rows(
            shown.column_names, list(zip(*(c.to_pylist() for c in shown.columns), strict=True))
        )
        more = f", {len(shown):,} shown; --format csv gives all" if len(shown) < len(table) else ""
        click.echo(f"{len(table):,} rows{more}")


def print_rows(
    header: Sequence[str], rows: Sequence[Sequence[Any]], right: Container[int] = ()
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, name in enumerate(header):
        is_number = number in right or any(
            isinstance(row[number], int | float) for row in rows[:50]
        )
        table.add_column(Text(name), justify="right" if is_number else "left")
    for row in rows:
        table.add_row(
            *(
                Text("" if v is None else f"{v:.10g}" if isinstance(v, float) else str(v))
                for v in row
            )
        )
    # As wide as it needs to be: a number cut to fit would be a wrong number.
    Console(width=10_000).print(table)


def _plain(value: Any) -> Any:
    if hasattr(value, "is_finite"):  # DuckDB sums integers to decimals
        return int(value) if value == int(value) else float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
