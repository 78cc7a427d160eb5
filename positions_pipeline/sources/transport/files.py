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
from positions_pipeline.model.delivery import Part
from positions_pipeline.redaction import redact
from positions_pipeline.settings.section import EVERY_OTHER
from positions_pipeline.sources.request import Request, refusal, require_within

_ANY_ENTITY = "ANYENTITYPLACEHOLDER"
_CHANGE_MARKS = (
    "size",
    "mtime",
    "LastModified",
    "ETag",
    "etag",
    "updated",
    "last_modified",
    "modify",
)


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
    """Finds the file that matches the request, without reading it.

    A request for "*" finds one file for each portfolio or benchmark not in `named_entities`.
    """
    with _opened(request) as (filesystem, pattern):
        return _match(request, named_entities, filesystem, pattern)


def _match(
    request: Request, named_entities: set[str], filesystem: Any, pattern: str
) -> list[Match]:
    wanted = pattern.replace(_ANY_ENTITY, "*")
    found = _list(filesystem, wanted)
    by_entity: dict[str | None, Match] = {}
    for path, info in sorted(found.items()):
        entity = _entity_in(path, pattern) if request.entity == EVERY_OTHER else request.entity
        if info["type"] == "directory":
            continue
        if request.entity == EVERY_OTHER and (entity is None or entity in named_entities):
            continue
        if entity in by_entity:
            problem = (
                f"matches both {by_entity[entity].path} and {path}. Remove one, or narrow `source`."
            )
            raise refusal(request.feed, wanted, problem)
        stamp = (path, *(str(info.get(mark)) for mark in _CHANGE_MARKS))
        size = info["size"] if info["type"] == "file" else None  # a symlink lists its own size
        by_entity[entity] = Match(path, entity, size, stamp)
    if not by_entity:
        raise NotDeliveredError(
            f"{request.feed.name}: there is no file at {wanted}. Ask for it, or check `source`."
        )
    return list(by_entity.values())


def _list(filesystem: Any, wanted: str) -> dict[str, dict[str, Any]]:
    """Returns the details of each file that matches the path or glob `wanted`, keyed by path.

    fsspec's glob reports any error as "no match", so an empty result is confirmed by listing the
    folder, which raises the real error.
    """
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
    url = request.fill(
        feed.source, lambda entity: _ANY_ENTITY if entity == EVERY_OTHER else glob.escape(entity)
    )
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
        raise SourceRefusedError(
            f"{feed.name}: {shown} cannot be opened: {error}. Check `source` and its credentials."
        ) from None
    except Exception as error:  # each fsspec back end has exceptions of its own
        raise SourceDownError(
            f"{feed.name}: {shown} cannot be reached: {str(error) or type(error).__name__}."
        ) from None


def _options(url: str, timeout: float) -> dict[str, Any]:
    """Returns the fsspec options for this URL.

    Directory listings are never cached, because the vendor may deliver a file at any time.
    """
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
