"""Detects a file's format from its first bytes, and passes the file to that format's reader."""

import re
from dataclasses import replace

from positions_pipeline.model.delivery import Part
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats import delimited, records, statements
from positions_pipeline.sources.formats.archives import OLD_EXCEL, PARQUET, ZIP, unpack
from positions_pipeline.sources.formats.grid import Grid, HeaderFinder, decoded
from positions_pipeline.sources.request import refusal

_HEAD_BYTES = 1000
_UNSUPPORTED = {
    "OFX": rb"\s*(OFXHEADER:|(<\?xml[^>]*>\s*)?<\??OFX)",
    "QIF": rb"!(Type:|Account\s)",
    "a SWIFT message": rb"\s*(\{1:F|:16R:|:20C?:)",
    "PDF": rb"%PDF-",
    "RTF": rb"\{\\rtf",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "a PGP message": rb"-----BEGIN PGP",
    "an SQLite database": rb"SQLite format 3",
    "Arrow IPC": rb"ARROW1",
    "Avro": rb"Obj\x01",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive": rb"(?s).{257}ustar",
    "bzip2": rb"BZh\d1AY",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "a web page or XML": rb"\s*<[!?A-Za-z]",
}


def read_grid(part: Part, feed: Feed, finder: HeaderFinder) -> Grid:
    part = unpack(part, feed)
    if feed.section and not _is_text(part):
        raise refusal(feed, part.name, "`section` is for CSV. Set `sheet` or `records` instead.")
    # These readers' libraries are slow to import, and most feeds need none of them.
    if part.content.startswith((ZIP, OLD_EXCEL)):
        from positions_pipeline.sources.formats import workbooks

        return workbooks.read(part, feed, finder)
    if part.content.startswith(PARQUET):
        from positions_pipeline.sources.formats import parquet

        return parquet.read(part, feed, finder)
    _require_supported(part, feed)
    if records.is_json(part.content):
        return records.read(part, feed, finder)
    part = replace(part, content=_as_utf8(part, feed))
    _require_supported(part, feed)
    is_statement = feed.section or statements.is_tagged(part.content)
    read = statements.read if is_statement else delimited.read
    return read(part, feed, finder)


def section_names(part: Part, feed: Feed) -> list[str]:
    """Returns the names of the tables in a broker's statement, or [] for any other file."""
    part = unpack(part, feed)
    if not _is_text(part):
        return []
    _require_supported(part, feed)
    return statements.section_names(replace(part, content=_as_utf8(part, feed)), feed)


def _is_text(part: Part) -> bool:
    return not (part.content.startswith((ZIP, OLD_EXCEL, PARQUET)) or records.is_json(part.content))


def _require_supported(part: Part, feed: Feed) -> None:
    for name, start in _UNSUPPORTED.items():
        if re.match(start, part.content[:_HEAD_BYTES]):
            problem = (
                f"this is {name}, a format that is not supported. If it is not an error page, "
                "ask for CSV, xlsx, JSON or Parquet."
            )
            raise refusal(feed, part.name, problem)


def _as_utf8(part: Part, feed: Feed) -> bytes:
    if feed.encoding == "utf-8" and part.content.isascii():
        return part.content  # avoids copying a large file twice
    return decoded(part, feed).encode()
