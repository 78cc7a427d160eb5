"""Decompresses and decodes the body of an HTTP reply, and judges whether it is complete."""

import json
import zlib
from typing import Any

from positions_pipeline.errors import SourceDownError, SourceRefusedError
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats import archives, records
from positions_pipeline.sources.request import require_within

ACCEPTED_ENCODINGS = "gzip, deflate"
_READABLE, _UNREADABLE = ("gzip", "x-gzip", "deflate"), ("br", "zstd", "compress")
# These formats have a checksum or an index, so their readers detect a truncated file.
_PACKED = (archives.GZIP, archives.ZIP, archives.OLD_EXCEL, archives.PARQUET)


def codings(header: str) -> list[str]:
    """Returns the compression methods listed in a Content-Encoding header.

    Other values that some servers send, such as "none" or "utf-8", are ignored.
    """
    names = (name.strip() for name in header.lower().split(","))
    return [name for name in names if name in (*_READABLE, *_UNREADABLE)]


def decompress(content: bytes, applied: list[str], feed: Feed, name: str) -> bytes:
    for coding in reversed(applied):
        if coding in _UNREADABLE:
            raise SourceRefusedError(
                f"{feed.name}: {name} is compressed with {coding}, which cannot be read. "
                "Take Accept-Encoding out of `headers`, or ask the vendor for gzip."
            )
        unpack = archives.gunzipped if content.startswith(archives.GZIP) else _inflated
        try:
            content = unpack(content, feed, name)
        except archives.BROKEN:
            raise SourceDownError(
                f"{feed.name}: {name}: the compressed reply was cut short or damaged."
            ) from None
        require_within(feed, "max_bytes", len(content), name)
    return content


def as_text(content: bytes, feed: Feed) -> str:
    """Decodes a reply for inspection, replacing any invalid bytes.

    The encoding is checked strictly later, when the stored reply is read as a table.
    """
    return content.decode(feed.encoding, "replace").removeprefix("\ufeff")


def as_json(content: bytes, feed: Feed) -> Any:
    """Returns the parsed JSON, or None if the content is not complete, valid JSON."""
    try:
        return json.loads(as_text(content, feed)) if records.is_json(content) else None
    except (ValueError, RecursionError):
        return None


def count_lines(content: bytes) -> int:
    return content.count(b"\n") + (not _ends_in_line_break(content))


def is_packed(content: bytes) -> bool:
    return content.startswith(_PACKED)


def looks_finished(content: bytes, feed: Feed) -> bool:
    if records.is_json(content):
        return as_json(content, feed) is not None
    return is_packed(content) or _ends_in_line_break(content)


def _ends_in_line_break(content: bytes) -> bool:
    return content[-4:].rstrip(b"\0").endswith(b"\n")  # UTF-16 puts a zero byte after it


def _inflated(content: bytes, feed: Feed, name: str) -> bytes:
    """Decompresses deflate data, which servers send either with or without a zlib header."""
    has_header = int.from_bytes(content[:2]) % 31 == 0
    stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    inflated = stream.decompress(content, feed.max_unpacked_bytes + 1)
    require_within(feed, "max_unpacked_bytes", len(inflated), name)
    if not stream.eof:
        raise EOFError
    return inflated
