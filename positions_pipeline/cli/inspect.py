"""`positions inspect`: proposes a feed's block from a sample file, and prints it as TOML."""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import polars as pl

from positions_pipeline.config import build_feed
from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.delivery import Part, require_within
from positions_pipeline.model.tables import filled
from positions_pipeline.model.wording import counted
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.reading.guessing import GAP
from positions_pipeline.sources.reading.proposal import Proposal, propose_all
from positions_pipeline.sources.reading.rows import Reading

_TOTALS = {"market_value": ",.2f", "weight": ".2%", "amount": ",.2f"}

_KINDS = ["positions", "constituents", "transactions", "securities", "corporate_actions"]


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--feed", "kind", type=click.Choice(_KINDS), help="Else positions or transactions.")
@click.option("--encoding", help="The file's encoding, if it is not UTF-8.")
@click.option("--sheet", help="The sheet, if a workbook has several tables.")
@click.option("--section", help="The section, if a statement has several tables.")
@click.option("--records", help="The list of rows in JSON, or the element of a row in XML.")
@click.option(
    "--pgp-key",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="The secret key of an encrypted file. Its passphrase is read from PGP_PASSPHRASE.",
)
@click.option("--column", "columns", multiple=True, metavar="OURS=HEADER", help="Corrects a guess.")
def inspect(file: Path, kind: str | None, columns: tuple[str, ...], **given: str | None) -> None:
    """Show how a vendor's file is read, and propose its feed block. The output is TOML."""
    keys = {key: value for key, value in given.items() if value}
    told = dict(column.partition("=")[::2] for column in columns)
    passphrase = os.environ.get("PGP_PASSPHRASE") if "pgp_key" in keys else None

    def build(kind: str, **more: Any) -> Feed:
        block = {"source": "inspected", "columns": told, "pgp_passphrase": passphrase}
        return build_feed(kind, block | keys | more)

    kinds = [kind or "positions"] if kind or told else ["positions", "transactions"]
    require_within(build(kinds[0]), "max_bytes", file.stat().st_size, str(file))
    proposals = propose_all(Part(str(file), file.read_bytes()), kinds, build)
    keys = {"source": glob.escape(str(file.absolute())), **keys}
    keys |= {"pgp_passphrase": "${PGP_PASSPHRASE}"} if passphrase else {}
    counts = Counter(proposal.feed.kind for proposal in proposals)
    click.echo("\n\n".join(as_toml(each, keys, counts[each.feed.kind] > 1) for each in proposals))
    if not all(proposal.reading for proposal in proposals):
        raise DeliveryError(f"{file}: fill in the gaps in the block, or name them with --column.")


def as_toml(proposal: Proposal, keys: dict[str, Any], is_one_of_several: bool) -> str:
    """Returns a feed's proposed TOML block, below comments that describe the inspected file."""
    header, kind = [" ".join(cell.split()) for cell in proposal.grid.header], proposal.feed.kind
    unused = [cell for n, cell in enumerate(header) if cell and n not in proposal.found.values()]
    notes = [
        f"header: {' | '.join(header)}",
        *(_about_rows(proposal.reading, proposal.found) if proposal.reading else []),
        "",
        *proposal.doubts,
        *([f"Not used: {' | '.join(unused)}"] if unused else []),
        "In `source`, write {date:%Y%m%d} or the like where the name holds the date.",
    ]
    keys = keys | proposal.keys
    tables = {"columns": proposal.columns} | {n: keys.pop(n, {}) for n in ("widths", "types")}
    lines = [*(f"# {' '.join(note.splitlines())}".rstrip() for note in notes), ""]
    if is_one_of_several:
        table_name = keys.get("section") or keys["records"]
        keys = {"name": re.sub(r"\W+", "_", table_name.lower())} | keys
    lines += [f"[[{kind}]]" if is_one_of_several else f"[{kind}]", *_assignments(keys)]
    for name, table in tables.items():
        lines += ["", f"[{kind}.{name}]", *_assignments(table)] if table else []
    return "\n".join(lines)


def _about_rows(reading: Reading, columns: Iterable[str]) -> list[str]:
    rows = reading.rows
    dates = rows["as_of"].drop_nulls().unique(maintain_order=True) if "as_of" in rows else None
    days = [] if dates is None else dates.head(3).to_list()
    aside = [
        counted(n, kind.replace("_rows", " row")) for kind, n in reading.set_aside.items() if n
    ]
    return [
        counted(len(rows), "row") + (f", besides {', '.join(aside)}" if aside else ""),
        *(f"{name} comes to {rows[name].sum():{_TOTALS[name]}}" for name in filled(rows, _TOTALS)),
        *(f"dated {date:%Y-%m-%d}" for date in days),
        "",
        *_aligned(rows.select(name for name in columns if name in rows).head(5)),
    ]


def _aligned(rows: pl.DataFrame) -> list[str]:
    lines = [rows.columns, *([_shown(cell) for cell in row] for row in rows.rows())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [" ".join(map(str.rjust, line, widths)) for line in lines]


def _shown(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell or "")


def _assignments(keys: dict[str, Any]) -> list[str]:
    return [
        f"{key if re.fullmatch('[A-Za-z_]+', key) else _literal(key)} = {_literal(value)}"
        + ("  # fill this in" if value == GAP else "")
        for key, value in keys.items()
    ]


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
