"""Atomic writes of local files, and a disk cache for the results of slow libraries."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write to, which then replaces `target` whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def remembered(library: str, question: object, ask: Callable[[], Any]) -> Any:
    """Returns the result of `ask()`, cached as JSON until `library` is upgraded.

    `question` is the cache key. It can safely contain a secret, because only its hash is stored.
    """
    # An upgrade rewrites the library's files, and so makes a new key.
    found = find_spec(library)
    installed = Path(str(found and found.origin)).stat().st_mtime_ns
    key = hashlib.sha256(repr((question, installed)).encode()).hexdigest()[:24]
    file = user_cache_path("positions_pipeline") / f"{library}-{key}.json"
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    if answer := ask():  # a false result is not cached: installing a package may change it
        with suppress(OSError), replacing(file) as partial:  # a read-only home only costs time
            partial.write_text(json.dumps(answer))
    return answer
