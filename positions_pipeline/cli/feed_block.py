"""Writes what `positions inspect` found as TOML."""

import json
from typing import Any

from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.reading.proposal import Proposal

_TOTALS = (("market_value", ",.2f"), ("weight", ".2%"))


def as_toml(proposal: Proposal, feed: Feed, keys: dict[str, str]) -> str:
    """What was found, as comments, above a block that can be pasted."""
    rows = proposal.reading.rows
    shown = rows[[name for name in proposal.columns if name in rows]].head(5)
    aside = [f"{n} {kind.replace('_', ' ')}" for kind, n in proposal.reading.set_aside.items() if n]
    notes = [
        "header: " + " | ".join(" ".join(cell.split()) for cell in proposal.grid.header),
        f"{len(rows)} rows" + (f", besides {', '.join(aside)}" if aside else ""),
        *(
            f"{name} comes to {rows[name].sum():{style}}"
            for name, style in _TOTALS
            if rows[name].notna().any()
        ),
        *(f"dated {date:%Y-%m-%d}" for date in rows["as_of"].dropna().unique()[:3]),
        "",
        *shown.to_string(index=False, na_rep="", float_format="{:.15g}".format).splitlines(),
        "",
        *proposal.doubts,
        "In `source`, write {date:%Y%m%d} or the like where the name holds the date.",
    ]
    lines = [*(f"# {note}".rstrip() for note in notes), "", f"[{feed.name}]"]
    lines += _assignments(keys | proposal.keys)
    return "\n".join([*lines, "", f"[{feed.name}.columns]", *_assignments(proposal.columns)])


def _assignments(keys: dict[str, Any]) -> list[str]:
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
