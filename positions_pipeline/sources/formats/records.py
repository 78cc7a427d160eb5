"""JSON: finds the list of records, and lays it out as a table."""

import json
import re
from collections.abc import Iterator
from typing import Any

from positions_pipeline.model.delivery import Part
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats.grid import Grid, from_rows
from positions_pipeline.sources.request import refusal

_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[\[\]{])')


def is_json(content: bytes) -> bool:
    return bool(_START.match(content))


def read(part: Part, feed: Feed) -> Grid:
    document = parse(part, feed)
    path, records = find(document, part, feed)
    rows = [flatten(record) for record in records]
    header = list(dict.fromkeys(key for row in rows for key in row))
    facts = flatten(document) if isinstance(document, dict) else {}
    titles = [[key, value] for key, value in facts.items() if isinstance(value, str)]
    cells = [[row.get(key) for key in header] for row in rows]
    return from_rows(header, cells, 1, titles=titles, has_margins=False, records=path)


def parse(part: Part, feed: Feed) -> Any:
    try:
        return json.loads(part.content)
    except (ValueError, RecursionError) as error:
        problem = f"it is not whole JSON ({error}). Ask for it again."
        raise refusal(feed, part.name, problem) from None


def find(document: Any, part: Part, feed: Feed) -> tuple[str, list[dict[str, Any]]]:
    """The path and the records: those at `records`, else the only list of objects there is."""
    lists = dict(_lists(document, ()))
    if feed.records is not None:
        found = follow(document, feed.records)
        if _is_records(found):
            return feed.records, found
    elif len(filled := [path for path in lists if lists[path]] or list(lists)[:1]) == 1:
        return filled[0], lists[filled[0]]
    if lists:
        choices = ", ".join(
            f"{path!r} ({len(found)} rows)" for path, found in list(lists.items())[:8]
        )
        raise refusal(feed, part.name, f"set `records` to one of {choices}.")
    start = redact(json.dumps(document, ensure_ascii=False))[:120]
    raise refusal(feed, part.name, f"it holds no list of records: {start}. Ask for it again.")


def follow(document: Any, path: str) -> Any:
    if isinstance(document, dict) and path in document:
        return document[path]
    for step in filter(None, path.split(".")):
        if isinstance(document, list) and step.isdigit() and int(step) < len(document):
            document = document[int(step)]
        else:
            document = document.get(step) if isinstance(document, dict) else None
    return document


def flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= (
            flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _lists(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _lists(inner, (*path, key))
    elif _is_records(value):
        # A list of one is often an envelope around the real list.
        inner = list(_lists(value[0], (*path, "0"))) if len(value) == 1 else []
        yield from [found for found in inner if found[1]] or [(".".join(path), value)]
