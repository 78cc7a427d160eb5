"""Writes what `positions inspect` found as TOML."""

import json
from typing import Any

import polars as pl

from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.reading.proposal import Proposal

_TOTALS = (("market_value", ",.2f"), ("weight", ".2%"))


def as_toml(proposal: Proposal, feed: Feed, keys: dict[str, str]) -> str:
    """What was found, as comments, above a block that can be pasted."""
    rows = proposal.reading.rows
    shown = rows.select(name for name in proposal.columns if name in rows).head(5)
    aside = [f"{n} {kind.replace('_', ' ')}" for kind, n in proposal.reading.set_aside.items() if n]
    notes = [
        "header: " + " | ".join(" ".join(cell.split()) for cell in proposal.grid.header),
        f"{len(rows)} rows" + (f", besides {', '.join(aside)}" if aside else ""),
        *(
            f"{name} comes to {rows[name].sum():{style}}"
            for name, style in _TOTALS
            if rows[name].is_not_null().any()
        ),
        *(
            f"dated {date:%Y-%m-%d}"
            for date in rows["as_of"].drop_nulls().unique(maintain_order=True)[:3]
        ),
        "",
        *_aligned(shown),
        "",
        *proposal.doubts,
        "In `source`, write {date:%Y%m%d} or the like where the name holds the date.",
    ]
    lines = [*(f"# {note}".rstrip() for note in notes), "", f"[{feed.kind}]"]
    lines += _assignments(keys | proposal.keys)
    return "\n".join([*lines, "", f"[{feed.kind}.columns]", *_assignments(proposal.columns)])


def _aligned(rows: pl.DataFrame) -> list[str]:
    lines = [rows.columns, *([_shown(cell) for cell in row] for row in rows.rows())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [" ".join(map(str.rjust, line, widths)) for line in lines]


def _shown(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell or "")


def _assignments(keys: dict[str, Any]) -> list[str]:
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
