"""Unpacks a delivered gzip or zip file."""

import gzip
import io
import lzma
import zipfile
import zlib
from dataclasses import replace

from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.delivery import Part
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats.grid import DAMAGED
from positions_pipeline.sources.formats.limits import MIB
from positions_pipeline.sources.request import refusal, require_within

# The first bytes of each format that is not text.
GZIP, ZIP, OLD_EXCEL, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
# These unsupported formats are zip files too. Each is recognised by a file that it contains.
_UNSUPPORTED = {
    "xl/workbook.bin": "a binary workbook (xlsb)",
    "content.xml": "an OpenDocument file (ods)",
    "word/document.xml": "a Word document",
}
BROKEN = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


def unpack(part: Part, feed: Feed) -> Part:
    """Returns the file inside a gzip or zip. Any other file, xlsx included, is left as it is."""
    content = part.content
    try:
        if content.startswith(GZIP):
            content = gunzipped(content, feed, part.name)
        if content.startswith(ZIP):
            content = _only_file(content, feed, part.name)
    except BROKEN as error:
        raise damaged(feed, part.name, error) from None
    return replace(part, content=content)


def gunzipped(content: bytes, feed: Feed, name: str) -> bytes:
    unpacked = io.BytesIO()
    with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
        while chunk := stream.read(4 * MIB):
            unpacked.write(chunk)
            require_within(feed, "max_unpacked_bytes", unpacked.tell(), name)
    return unpacked.getvalue()


def open_zip(content: bytes, feed: Feed, name: str) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    for member in _UNSUPPORTED.keys() & archive.namelist():
        problem = f"this is {_UNSUPPORTED[member]}, a format that is not supported. Ask for xlsx."
        raise refusal(feed, name, problem)
    size = sum(member.file_size for member in archive.infolist())
    require_within(feed, "max_unpacked_bytes", size, name)
    return archive


def damaged(feed: Feed, name: str, error: Exception) -> DeliveryError:
    return refusal(feed, name, f"it cannot be unpacked ({redact(str(error))}). {DAMAGED}")


def _only_file(content: bytes, feed: Feed, name: str) -> bytes:
    archive = open_zip(content, feed, name)
    if "[Content_Types].xml" in archive.namelist():
        return content
    files = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX/" not in m.filename]
    if len(files) != 1:
        names = ", ".join(file.filename for file in files[:5])
        raise refusal(feed, name, f"the zip holds {len(files)} files ({names}). Send one alone.")
    with archive.open(files[0]) as file:
        inside = file.read(files[0].file_size + 1)  # the stated size limits what is unpacked
    if inside.startswith(ZIP):
        open_zip(inside, feed, name)
    return inside
