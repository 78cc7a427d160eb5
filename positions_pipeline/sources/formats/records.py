"""Reads JSON: finds the list of records in a document, and lays it out as a table."""

import json
import re
from collections.abc import Iterator
from typing import Any

from positions_pipeline.model.delivery import Part
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats.grid import Grid, HeaderFinder, decoded, from_rows, quoted
from positions_pipeline.sources.formats.limits import require_columns, require_share
from positions_pipeline.sources.request import refusal

_START = re.compile(rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*(\{\s*["}]|\[\s*[\[\]{])')
_HEAD_BYTES = 4096
_MOST_ENVELOPES = 50

Records = list[dict[str, Any]]


def is_json(content: bytes) -> bool:
    """True if the content starts like JSON. Zero bytes are ignored, so UTF-16 is detected too."""
    return bool(_START.match(content[:_HEAD_BYTES].replace(b"\0", b"")))


def read(part: Part, feed: Feed, finder: HeaderFinder) -> Grid:
    document = parse(part, feed)
    try:
        path, records = find(document, part, feed, finder)
        rows = [flatten(record) for record in records]
        header = list(dict.fromkeys(key for row in rows for key in row))
        require_columns(feed, part.name, len(header))
        require_share(feed, part.name, 4 * len(rows) * len(header), "JSON")
        facts = flatten(document) if isinstance(document, dict) else {}
        titles = [[key, str(value)] for key, value in facts.items() if type(value) in (str, int)]
        cells = [[row.get(key) for key in header] for row in rows]
        return from_rows(header, cells, 1, titles=titles, has_margins=False, records=path)
    except (RecursionError, UnicodeError):
        problem = "it is nested too deeply, or has invalid Unicode. Ask for a corrected file."
        raise refusal(feed, part.name, problem) from None


def parse(part: Part, feed: Feed) -> Any:
    require_share(feed, part.name, len(part.content), "JSON")
    try:
        return json.loads(decoded(part, feed))
    except (ValueError, RecursionError) as error:
        problem = f"it is not whole JSON ({error}). Ask for it again."
        if str(error).startswith("Extra data"):
            problem = (
                "it holds several JSON documents, as JSON Lines does, a format that is not "
                "supported. Ask for one document with a list of records."
            )
        raise refusal(feed, part.name, problem) from None


def find(
    document: Any, part: Part, feed: Feed, finder: HeaderFinder | None = None
) -> tuple[str, Records]:
    """Returns the document's list of records, and its dotted path, such as "data.rows".

    The feed's `records` setting gives the path. If that is not set, the document must contain only
    one list of objects.
    """
    if feed.records is not None and _is_records(found := follow(document, feed.records)):
        return feed.records, found
    lists = dict(_lists(document, (), finder))
    filled = [path for path in lists if lists[path]] or list(lists)[:1]
    if feed.records is None and len(filled) == 1:
        return filled[0], lists[filled[0]]
    if lists:
        best = sorted(lists, key=lambda path: -_score(lists[path], finder))[:8]
        choices = ", ".join(f"{quoted(path)} ({len(lists[path])} rows)" for path in best)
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


def _lists(
    value: Any, path: tuple[str, ...], finder: HeaderFinder | None
) -> Iterator[tuple[str, Records]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _lists(inner, (*path, key), finder)
    elif _is_records(value):
        # A short list may only be a wrapper around the records. It counts as a wrapper if it has
        # one item, or if a list inside it matches more of the wanted columns.
        items = enumerate(value if len(value) <= _MOST_ENVELOPES else [])
        inside = [f for n, item in items for f in _lists(item, (*path, str(n)), finder) if f[1]]
        fits_better = any(_score(found, finder) > _score(value, finder) for _, found in inside)
        is_envelope = inside and (len(value) == 1 or fits_better)
        yield from inside if is_envelope else [(".".join(path), value)]


def _score(records: Records, finder: HeaderFinder | None) -> int:
    return len(finder.match(list(flatten(records[0])))) if finder and records else 0
