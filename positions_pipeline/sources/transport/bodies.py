"""The body of an HTTP reply: its compression, its text, and any credential that it repeats."""

import codecs
import json
import zlib
from base64 import b64encode
from collections.abc import Collection, Iterator
from typing import Any

from requests.utils import get_auth_from_url

from positions_pipeline.errors import SourceDownError, SourceRefusedError
from positions_pipeline.redaction import redact_reply
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats import records
from positions_pipeline.sources.request import require_within

ACCEPTED_ENCODINGS = "gzip, deflate"
_READABLE, _UNREADABLE = ("gzip", "x-gzip", "deflate"), ("br", "zstd", "compress")
_GZIP = b"\x1f\x8b"
# Each of these has a checksum or an index at its end, by which its reader knows it whole.
_PACKED = (_GZIP, b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_WITHOUT_MARK = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_CHUNK = 1 << 20


def codings(header: str) -> list[str]:
    """The compressions in Content-Encoding, where some servers put "none" or "utf-8"."""
    names = (name.strip() for name in header.lower().split(","))
    return [name for name in names if name in (*_READABLE, *_UNREADABLE)]


def decompress(content: bytes, applied: list[str], feed: Feed, name: str) -> bytes:
    for coding in reversed(applied):
        if coding in _UNREADABLE:
            raise SourceRefusedError(
                f"{feed.name}: {name} is compressed with {coding}, which cannot be read. "
                "Take Accept-Encoding out of `headers`, or ask the vendor for gzip."
            )
        try:
            # Measured before it is kept, so that what is past the limit never fills the memory.
            size = 0
            for chunk in _inflate(content):
                size += len(chunk)
                require_within(feed, "max_unpacked_bytes", size, name)
                require_within(feed, "max_bytes", size, name)
            content = b"".join(_inflate(content))
        except (EOFError, zlib.error):
            raise SourceDownError(
                f"{feed.name}: {name}: the compressed reply was cut short or damaged."
            ) from None
    return content


def as_text(content: bytes, feed: Feed) -> str:
    """For looking at only: the reader refuses what is not in the feed's encoding."""
    return content.decode(_codec(content, feed), "replace").removeprefix("\ufeff")


def as_json(content: bytes, feed: Feed) -> Any:
    """None if it is not whole JSON."""
    if not records.is_json(as_text(content[:4096], feed).encode()):
        return None
    try:
        return json.loads(as_text(content, feed))
    except (ValueError, RecursionError):
        return None


def count_lines(content: bytes, feed: Feed) -> int:
    line_break = "\n".encode(_codec(content, feed))
    return content.count(line_break) + (not content.endswith(line_break))


def is_packed(content: bytes) -> bool:
    return content.startswith(_PACKED)


def looks_finished(content: bytes, feed: Feed) -> bool:
    if is_packed(content) or as_json(content, feed) is not None:
        return True
    is_broken_json = records.is_json(as_text(content[:4096], feed).encode())
    return content.endswith("\n".encode(_codec(content, feed))) and not is_broken_json


def without_credentials(content: bytes, feed: Feed, holders: Collection[str]) -> bytes:
    """A link to the next page, an error or a login page may repeat what was sent."""
    if is_packed(content):
        return content
    basic = b64encode(":".join(get_auth_from_url(feed.source)).encode()).decode()
    sent = " ".join([feed.source, basic, *feed.headers.values()])
    # An error page is seldom in the feed's own encoding.
    for codec in {_codec(content, feed), "utf-8"}:
        content = redact_reply(content, codec, sent, holders)
    return content


def _codec(content: bytes, feed: Feed) -> str:
    """One that neither reads nor writes a byte-order mark."""
    marked = (codec for mark, codec in _MARKS.items() if content.startswith(mark))
    return next(marked, _WITHOUT_MARK.get(feed.encoding, feed.encoding))


def _inflate(content: bytes) -> Iterator[bytes]:
    """Reads gzip of one member or several, and deflate with or without its zlib header."""
    has_header = content.startswith(_GZIP) or int.from_bytes(content[:2]) % 31 == 0
    window = 32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
    stream = zlib.decompressobj(window)
    for start in range(0, len(content), _CHUNK):
        data = content[start : start + _CHUNK]
        while data:
            if stream.eof:
                if not data.strip(b"\0\r\n"):
                    break  # padding
                stream = zlib.decompressobj(window)
            yield stream.decompress(data, _CHUNK)
            data = stream.unused_data if stream.eof else stream.unconsumed_tail
    yield stream.flush()
    if not stream.eof:
        raise EOFError
