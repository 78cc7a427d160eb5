"""Finds and reads a feed's files, given a local path, a glob or an fsspec URL."""

import ftplib
import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
from positions_pipeline.model.delivery import Part, Request, refusal, require_within
from positions_pipeline.redaction import redact
from positions_pipeline.settings.sections import EVERY_OTHER

_ANY_ENTITY = "ANYENTITYPLACEHOLDER"
_TIMES = ("mtime", "LastModified", "ETag", "etag", "updated", "last_modified", "modify")
"""Where the file systems say when, or whether, a file has changed."""


@dataclass(frozen=True)
class Match:
    path: str
    entity: str | None
    size: int | None
    stamp: tuple[str, ...]


def read(request: Request, named_entities: set[str]) -> list[Part]:
    feed, parts = request.feed, []
    with _opened(request) as (filesystem, pattern):
        matches = _match(request, named_entities, filesystem, pattern)
        require_within(feed, "max_bytes", sum(m.size or 0 for m in matches), matches[0].path)
        for match in matches:
            content = filesystem.cat_file(match.path)
            if match.size is not None and len(content) != match.size:
                raise SourceDownError(
                    f"{feed.name}: {match.path} was cut short, or is still being written: "
                    f"it was listed with {match.size:,} bytes, and {len(content):,} came."
                )
            parts.append(Part(match.path, content, match.entity))
    return parts


def locate(request: Request, named_entities: set[str]) -> list[Match]:
    """Finds the request's file. For "*", finds one for each account not in `named_entities`."""
    with _opened(request) as (filesystem, pattern):
        return _match(request, named_entities, filesystem, pattern)


def _match(request: Request, named: set[str], filesystem: Any, pattern: str) -> list[Match]:
    wanted, by_entity = pattern.replace(_ANY_ENTITY, "*"), dict[str | None, Match]()
    for path, info in sorted(_list(filesystem, wanted).items()):
        entity = _entity_in(path, pattern) if request.entity == EVERY_OTHER else request.entity
        is_unwanted = request.entity == EVERY_OTHER and (entity is None or entity in named)
        if is_unwanted or info["type"] == "directory":
            continue
        if other := by_entity.get(entity):
            problem = f"matches both {other.path} and {path}. Remove one, or narrow `source`."
            raise refusal(request.feed, wanted, problem)
        stamp = (path, *(str(info.get(mark)) for mark in ("size", *_TIMES)))
        size = info["size"] if info["type"] == "file" else None  # a symlink lists its own size
        by_entity[entity] = Match(path, entity, size, stamp)
    if not by_entity:
        said = f"there is no file at {wanted}. Ask for it, or check `source`."
        raise NotDeliveredError(f"{request.feed.name}: {said}")
    return list(by_entity.values())


def _list(filesystem: Any, wanted: str) -> dict[str, dict[str, Any]]:
    """fsspec's glob reports any error as no match, so listing the folder must confirm that."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if not glob.has_magic(wanted):
            return {wanted: filesystem.info(wanted)}
        if found := filesystem.glob(wanted, detail=True):
            return dict(found)
        if folder := re.split(r"[*?\[]", wanted)[0].rpartition("/")[0]:
            filesystem.ls(folder)
    return {}


def _entity_in(path: str, pattern: str) -> str | None:
    expression = glob_translate(pattern).replace(_ANY_ENTITY, "(?P<entity>[^/]+)", 1)
    found = re.match(expression.replace(_ANY_ENTITY, "(?P=entity)"), path)
    return found["entity"] if found else None


@contextmanager
def _opened(request: Request) -> Iterator[tuple[Any, str]]:
    feed = request.feed
    url = request.fill(feed.source, lambda n: _ANY_ENTITY if n == EVERY_OTHER else glob.escape(n))
    shown = redact(url.replace(_ANY_ENTITY, "*"))
    try:
        if url.startswith(("sftp://", "ssh://")):
            from positions_pipeline.sources.transport import sftp

            with sftp.connected(url, feed) as opened:
                yield opened
        else:
            yield fsspec.core.url_to_fs(url, **_options(url, feed.timeout_seconds))
    except PipelineError:
        raise
    except FileNotFoundError:
        raise NotDeliveredError(f"{feed.name}: there is no file at {shown}. Ask for it.") from None
    except (PermissionError, ImportError, ValueError, ftplib.error_perm) as error:
        said = f"{shown} cannot be opened: {error}. Check `source` and its credentials."
        raise SourceRefusedError(f"{feed.name}: {said}") from None
    except Exception as error:  # each fsspec back end has exceptions of its own
        said = f"{shown} cannot be reached: {str(error) or type(error).__name__}."
        raise SourceDownError(f"{feed.name}: {said}") from None


def _options(url: str, timeout: float) -> dict[str, Any]:
    """Listings are never cached, because the vendor may deliver a file at any time."""
    if url.startswith("s3://"):
        limits = {"connect_timeout": timeout, "read_timeout": timeout}
        return {
            "use_listings_cache": False,
            "config_kwargs": {**limits, "retries": {"total_max_attempts": 1}},
            # Download each file in one request, since the vendor may replace it between requests.
            "max_concurrency": 1,
        }
    # A new filesystem object has no cached listings and no stale connection.
    fresh = {"skip_instance_cache": True}
    return {**fresh, "timeout": timeout} if url.startswith("ftp://") else fresh
