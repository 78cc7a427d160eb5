"""Paths, globs and fsspec URLs."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import fsspec
from fsspec.utils import glob_translate

from positions_pipeline.errors import (
    NotDeliveredError,
    PipelineError,
    SourceDownError,
    SourceRefusedError,
)
from positions_pipeline.model.delivery import Part
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.sources.request import Request, refusal, require_within

_ANY_BOOK = "ANYBOOKPLACEHOLDER"
_CHANGE_MARKS = ("size", "mtime", "LastModified", "ETag", "etag", "updated", "last_modified")


@dataclass(frozen=True)
class Match:
    path: str
    holder: str | None
    size: int
    stamp: tuple[str, ...]


def read(request: Request, named_holders: set[str]) -> list[Part]:
    matches = locate(request, named_holders)
    require_within(request.feed, "max_bytes", sum(m.size for m in matches), matches[0].path)
    with _opened(request) as (filesystem, _):
        return [Part(m.path, filesystem.cat_file(m.path), m.holder) for m in matches]


def locate(request: Request, named_holders: set[str]) -> list[Match]:
    """The one file for the request; for "*", one for each holder that is not named."""
    with _opened(request) as (filesystem, pattern):
        wanted = pattern.replace(_ANY_BOOK, "*")
        found = filesystem.glob(wanted, detail=True)
    by_holder: dict[str | None, Match] = {}
    for path, info in sorted(found.items()):
        holder = _holder_in(path, pattern) if request.holder == EVERY_OTHER else request.holder
        if info["type"] == "directory":
            continue
        if request.holder == EVERY_OTHER and (holder is None or holder in named_holders):
            continue
        if holder in by_holder:
            problem = (
                f"matches both {by_holder[holder].path} and {path}. Remove one, or narrow `source`."
            )
            raise refusal(request.feed, wanted, problem)
        stamp = (path, *(str(info.get(mark)) for mark in _CHANGE_MARKS))
        by_holder[holder] = Match(path, holder, info["size"], stamp)
    if not by_holder:
        raise NotDeliveredError(
            f"{request.feed.name}: there is no file at {wanted}. Ask for it, or check `source`."
        )
    return list(by_holder.values())


def _holder_in(path: str, pattern: str) -> str | None:
    expression = glob_translate(pattern).replace(_ANY_BOOK, "(?P<holder>[^/]+)", 1)
    found = re.match(expression.replace(_ANY_BOOK, "(?P=holder)"), path)
    return found["holder"] if found else None


@contextmanager
def _opened(request: Request) -> Iterator[tuple[Any, str]]:
    feed = request.feed
    url = request.fill(
        feed.source, lambda holder: _ANY_BOOK if holder == EVERY_OTHER else glob.escape(holder)
    )
    try:
        options = _options(url, feed.timeout_seconds)
        yield fsspec.core.url_to_fs(url, use_listings_cache=False, **options)
    except PipelineError:
        raise
    except FileNotFoundError:
        raise NotDeliveredError(f"{feed.name}: there is no file at {url}. Ask for it.") from None
    except (PermissionError, ImportError, ValueError) as error:
        raise SourceRefusedError(
            f"{feed.name}: {url} cannot be opened: {error}. Check `source` and its credentials."
        ) from None
    except Exception as error:  # each fsspec back end has exceptions of its own
        raise SourceDownError(f"{feed.name}: {url} cannot be reached: {error}.") from None


def _options(url: str, timeout: float) -> dict[str, Any]:
    if url.startswith("s3://"):
        limits = {"connect_timeout": timeout, "read_timeout": timeout}
        # One request for a file, which the vendor may replace between two.
        return {
            "config_kwargs": {**limits, "retries": {"total_max_attempts": 1}},
            "max_concurrency": 1,
        }
    return {"timeout": timeout} if url.startswith(("ftp://", "sftp://", "ssh://")) else {}
