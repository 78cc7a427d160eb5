"""A disk cache for the results of slow libraries. Upgrading a library invalidates them."""

import hashlib
import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path


def remembered(library: str, question: object, ask: Callable[[], Any]) -> Any:
    """Returns the result of `ask()`, cached on disk until `library` is upgraded.

    `question` is the cache key. It can safely contain a secret, because only its hash is stored.
    The result must be JSON-serialisable.
    """
    # An upgrade rewrites the library's files, and so makes a new key.
    found = find_spec(library)
    installed = Path(str(found and found.origin)).stat().st_mtime_ns
    key = hashlib.sha256(repr((question, installed)).encode()).hexdigest()[:24]
    file = user_cache_path("positions_pipeline") / f"{library}-{key}.json"
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    if answer := ask():  # a false result is not cached: installing a package may change it
        with suppress(OSError):  # a read-only home costs time and nothing else
            file.parent.mkdir(parents=True, exist_ok=True)
            partial = file.with_suffix(f".{uuid.uuid4().hex}")
            partial.write_text(json.dumps(answer))
            partial.replace(file)
    return answer
