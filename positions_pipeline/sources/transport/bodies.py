"""Decompresses an HTTP reply's body, judges whether it is whole, and masks credentials in it."""

import gzip
import io
import json
import zipfile
import zlib
from base64 import b64encode
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from requests.utils import get_auth_from_url

from positions_pipeline.errors import SourceDownError, SourceRefusedError
from positions_pipeline.redaction import echoable_secrets, redact_reply
from positions_pipeline.sources.formats import archives, records
from positions_pipeline.sources.formats.file import File

ACCEPTED_ENCODINGS = "gzip, deflate"
_READABLE, _UNREADABLE = ("gzip", "x-gzip", "deflate"), ("br", "zstd", "compress")
# These formats have a checksum or an index, so their readers detect a truncated file.
_PACKED = (archives.GZIP, archives.ZIP, archives.OLD_EXCEL, archives.PARQUET)
# A workbook in a zip in a gzip is three deep.
_DEEPEST_PACKING = 4


def codings(header: str) -> list[str]:
    """Returns the compressions in a Content-Encoding header, and ignores "none" or "utf-8"."""
    names = (name.strip() for name in header.lower().split(","))
    return [name for name in names if name in (*_READABLE, *_UNREADABLE)]


def decompress(file: File, applied: list[str]) -> bytes:
    place = f"{file.feed.name}: {file.name}"
    for coding in reversed(applied):
        if coding in _UNREADABLE:
            said = f"{place} is compressed with {coding}, which cannot be read."
            advice = "Take Accept-Encoding out of `headers`, or ask the vendor for gzip."
            raise SourceRefusedError(f"{said} {advice}")
        unpack = archives.gunzipped if file.content.startswith(archives.GZIP) else _inflated
        try:
            file = replace(file, content=unpack(file))
        except archives.BROKEN:
            problem = "the compressed reply was cut short or damaged."
            raise SourceDownError(f"{place}: {problem}") from None
    return file.content


def as_json(file: File) -> Any:
    """Returns the parsed JSON, or None. Its encoding is checked later, when it is read."""
    if not records.is_json(file.content):
        return None
    try:
        document = json.loads(file.content.decode(file.feed.encoding, "replace").lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return None
    records.require_shallow(document, file)
    return document


def is_packed(content: bytes) -> bool:
    return content.startswith(_PACKED)


def looks_finished(file: File) -> bool:
    if records.is_json(file.content):
        return as_json(file) is not None
    # UTF-16 puts a zero byte after the line break.
    return is_packed(file.content) or file.content[-4:].rstrip(b"\0").endswith(b"\n")


def _inflated(file: File) -> bytes:
    """Decompresses deflate data, which servers send either with or without a zlib header."""
    has_header = int.from_bytes(file.content[:2]) % 31 == 0
    stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    inflated = stream.decompress(file.content, archives.most_unpacked(file) + 1)
    archives.require_unpackable(file, len(inflated))
    if not stream.eof:
        raise EOFError
    return inflated


def without_credentials(reply: File, entities: Collection[str]) -> bytes:
    """A link, an error or a login page may echo them. A reply is packed again only if it did."""
    feed = reply.feed
    basic = b64encode(":".join(get_auth_from_url(feed.source)).encode()).decode()
    secrets = echoable_secrets(" ".join([feed.source, basic, *feed.headers.values()]), entities)

    def as_text(content: bytes) -> bytes:
        # An error page is seldom in the feed's own encoding, so try these three. Other common
        # encodings write ASCII as UTF-8 does.
        for codec in ("utf-8", "utf-16-le", "utf-32-le"):
            content = redact_reply(content, codec, secrets)
        return content

    def masked(content: bytes, depth: int) -> bytes:
        file = replace(reply, content=content)
        if depth > _DEEPEST_PACKING:
            raise ValueError("it is packed too many times")
        if content.startswith(archives.GZIP):
            inside = archives.gunzipped(file)
            clean = masked(inside, depth + 1)
            is_clean = clean == inside and as_text(content) == content
            return content if is_clean else gzip.compress(clean, mtime=0)
        if content.startswith(archives.ZIP):
            archive = archives.open_zip(file)
            files = {name: archive.read(name) for name in archive.namelist()}
            cleaned = {as_text(n.encode()).decode(): masked(files[n], depth + 1) for n in files}
            return content if cleaned == files and as_text(content) == content else _zipped(cleaned)
        if content.startswith((archives.PARQUET, archives.OLD_EXCEL)):
            from positions_pipeline.sources.formats import parquet

            plain = parquet.uncompressed(file) if content.startswith(archives.PARQUET) else content
            if as_text(plain) != plain:
                problem = "it repeats a credential, which cannot be masked in this format, so it "
                raise file.refuse(f"{problem}is not stored. Ask for it without.")
            return content
        return as_text(content)

    try:
        return masked(reply.content, 0) if secrets else reply.content
    except archives.BROKEN as error:  # a reply that cannot be searched is not stored
        raise archives.damaged(reply, error) from None


def _zipped(files: dict[str, bytes]) -> bytes:
    """Zips the files without timestamps, so that the same files always give the same bytes."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()
