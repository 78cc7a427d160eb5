"""Reads JSON: finds the list of records in a document, and lays it out as a table."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from positions_pipeline.redaction import redact
from positions_pipeline.sources.formats.file import LONGEST_KEY, MOST_COLUMNS, MOST_DEPTH, File
from positions_pipeline.sources.formats.grid import (
    HEADER_SEARCH_ROWS,
    Grid,
    HeaderFinder,
    from_records,
    quoted,
)

_START = re.compile(rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*(\{\s*["}]|\[\s*[\[\]{])')
_HEAD_BYTES = 4096
_MOST_ENVELOPES = 50

Path = tuple[str, ...]
Records = list[dict[str, Any]]


def is_json(content: bytes) -> bool:
    """True if the content starts like JSON. Zero bytes are ignored, so UTF-16 is detected too."""
    return bool(_START.match(content[:_HEAD_BYTES].replace(b"\0", b"")))


def read(file: File, finder: HeaderFinder) -> Grid:
    document = _parse(file)
    path, records = _find(document, file, finder)
    facts = islice(leaves(document), HEADER_SEARCH_ROWS)
    titles = [[".".join(key), str(value)] for key, value in facts if type(value) in (str, int)]
    try:
        return from_records(file, "JSON", map(leaves, records), titles=titles, records=path)
    except UnicodeError:
        raise file.refuse("it has invalid Unicode. Ask for a corrected file.") from None


def require_shallow(document: Any, file: File) -> None:
    level = [document]
    for _ in range(MOST_DEPTH + 1):
        if any(len(key) > LONGEST_KEY for each in level if type(each) is dict for key in each):
            raise file.refuse(f"it has a key of over {LONGEST_KEY} characters. Ask for a table.")
        branches = (n.values() if type(n) is dict else n for n in level if type(n) in (dict, list))
        level = [inner for branch in branches for inner in branch]
    if level:
        raise file.too_deep()


def follow(document: Any, path: str) -> Any:
    if isinstance(document, dict) and path in document:
        return document[path]
    for step in filter(None, path.split(".")):
        document = steps(document) if isinstance(document, list) else document
        document = document.get(step) if isinstance(document, dict) else None
    return document


def steps(items: list[Any]) -> dict[str, Any]:
    """Names each item of a list: a link by its `rel`, and anything else by its number."""
    links = (item if isinstance(item, dict) else {} for item in items)
    names = (str(link.get("rel", link.get("relation", n))) for n, link in enumerate(links))
    return dict(zip(names, items, strict=True))


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields each value in nested objects, with the keys that lead to it. A list is one value."""
    if not isinstance(value, dict):
        yield path, value
        return
    for key, inner in value.items():
        yield from leaves(inner, (*path, key))


def lists(
    value: Any, finder: HeaderFinder | None, path: Path = ()
) -> Iterator[tuple[str, Records]]:
    """Yields each list of objects in the document, with its dotted path, such as "data.rows"."""
    for place, found in leaves(value, path):
        if not is_records(found):
            continue
        # A short list may only be a wrapper around the records. It counts as a wrapper if it has
        # one item, or if a list inside it matches more of the wanted columns.
        items = enumerate(found if len(found) <= _MOST_ENVELOPES else [])
        inside = [f for n, item in items for f in lists(item, finder, (*place, str(n))) if f[1]]
        fits_better = any(_score(inner, finder) > _score(found, finder) for _, inner in inside)
        is_envelope = inside and (len(found) == 1 or fits_better)
        yield from inside if is_envelope else [(".".join(place), found)]


def _parse(file: File) -> Any:
    file.require_share(len(file.content), "JSON")
    try:
        document = json.loads(file.text())
    except (ValueError, RecursionError) as error:
        problem = f"it is not whole JSON ({error}). Ask for it again."
        if str(error).startswith("Extra data"):
            problem = "it holds several JSON documents, as JSON Lines does, a format that is not "
            problem += "supported. Ask for one document with a list of records."
        raise file.refuse(problem) from None
    require_shallow(document, file)
    return document


def _find(document: Any, file: File, finder: HeaderFinder) -> tuple[str, Records]:
    """Returns the list that the feed's `records` names, or else the document's only list."""
    wanted = file.feed.records
    if wanted is not None and is_records(named := follow(document, wanted)):
        return wanted, named
    found = dict(islice(lists(document, finder), MOST_COLUMNS))
    filled = [path for path in found if found[path]] or list(found)[:1]
    if wanted is None and len(filled) == 1:
        return filled[0], found[filled[0]]
    if found:
        best = sorted(found, key=lambda path: -_score(found[path], finder))[:8]
        choices = ", ".join(f"{quoted(path)} ({len(found[path])} rows)" for path in best)
        raise file.refuse(f"set `records` to one of {choices}.")
    start = redact(json.dumps(document, ensure_ascii=False))[:120]
    raise file.refuse(f"it holds no list of records: {start}. Ask for it again.")


def is_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _score(records: Records, finder: HeaderFinder | None) -> int:
    header = [".".join(key) for key, _ in islice(leaves(next(iter(records), {})), MOST_COLUMNS)]
    return len(finder.match(header)) if finder else 0
