"""Takes a delivery out of its gzip or zip."""

import gzip
import io
import lzma
import zipfile
import zlib
from dataclasses import replace
from typing import IO

from positions_pipeline.model.delivery import Part
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats.grid import DAMAGED
from positions_pipeline.sources.formats.limits import MIB, require_memory
from positions_pipeline.sources.request import refusal, require_within

_GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
# These documents are zips too. Each is known by a member.
_UNSUPPORTED = {
    "xl/workbook.bin": "a binary workbook (xlsb)",
    "content.xml": "an OpenDocument file (ods)",
    "word/document.xml": "a Word document",
}
_BROKEN = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


def unpack(part: Part, feed: Feed) -> Part:
    """The file inside, if there is one. An xlsx workbook stays the zip that it is."""
    try:
        if part.content.startswith(_GZIP):
            part = _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(part.content)), part, feed)
        if not part.content.startswith(ZIP):
            return part
        archive = _open_zip(part, feed)
        if "[Content_Types].xml" in archive.namelist():
            return part
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
        if len(names) != 1:
            problem = f"the zip holds {len(names)} files ({', '.join(names[:5])}). Send one alone."
            raise refusal(feed, part.name, problem)
        part = _read_within_limit(archive.open(names[0]), part, feed)
        if part.content.startswith(ZIP):
            _open_zip(part, feed)
    except _BROKEN as error:
        raise refusal(feed, part.name, f"it cannot be unpacked ({error}). {DAMAGED}") from None
    return part


def _open_zip(part: Part, feed: Feed) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(part.content))
    for member in _UNSUPPORTED.keys() & archive.namelist():
        problem = f"this is {_UNSUPPORTED[member]}, a format that is not supported. Ask for xlsx."
        raise refusal(feed, part.name, problem)
    size = sum(member.file_size for member in archive.infolist())
    require_within(feed, "max_unpacked_bytes", size, part.name)
    return archive


def _read_within_limit(stream: IO[bytes] | gzip.GzipFile, part: Part, feed: Feed) -> Part:
    content = io.BytesIO()
    with stream:
        while chunk := stream.read(4 * MIB):
            content.write(chunk)
            require_within(feed, "max_unpacked_bytes", content.tell(), part.name)
            # Its rows will take at least as much again.
            require_memory(feed, part.name, content.tell())
    return replace(part, content=content.getvalue())
