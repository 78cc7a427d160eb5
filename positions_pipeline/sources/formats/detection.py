"""Detects a file's format from its first bytes, and passes the file to that format's reader."""

import re
from dataclasses import replace

from positions_pipeline.sources.formats import delimited, fixed_width, records, statements, xml
from positions_pipeline.sources.formats.archives import OLD_EXCEL, PARQUET, ZIP, decrypted, unpack
from positions_pipeline.sources.formats.file import File
from positions_pipeline.sources.formats.grid import Grid, HeaderFinder

_HEAD_BYTES = 1000
_UNSUPPORTED = {
    "OFX": rb"\s*(OFXHEADER:|(<\?xml[^>]*>\s*)?<\??OFX)",
    "QIF": rb"!(Type:|Account\s)",
    "a SWIFT message": rb"\s*(\{1:F|:16R:|:20C?:)",
    "PDF": rb"%PDF-",
    "RTF": rb"\{\\rtf",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "an SQLite database": rb"SQLite format 3",
    "Arrow IPC": rb"ARROW1",
    "Avro": rb"Obj\x01",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive": rb"(?s).{257}ustar",
    "bzip2": rb"BZh\d1AY",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "an Excel 2003 XML workbook": rb"(?s)\s*<.*office:spreadsheet",
    "a web page": rb"(?i)\s*(<\?[^>]*>\s*)?<(!doctype html|html|head|body|title|h1|div|p)[ >]",
}


def opened(file: File) -> File:
    """Returns the file, decrypted and unpacked. A vendor may have done these in either order."""
    try:
        return unpack(decrypted(unpack(file)))
    except MemoryError:
        raise file.out_of_memory() from None


def read_grid(file: File, finder: HeaderFinder) -> Grid:
    file, feed = opened(file), file.feed
    _require_supported(file)
    if (feed.section or feed.widths) and not _is_text(file):
        raise file.refuse("`section` and `widths` are for text. Set `sheet` or `records` instead.")
    # These readers' libraries are slow to import, and most feeds need none of them.
    if file.content.startswith((ZIP, OLD_EXCEL)):
        from positions_pipeline.sources.formats import workbooks

        return workbooks.read(file, finder)
    if file.content.startswith(PARQUET):
        from positions_pipeline.sources.formats import parquet

        return parquet.read(file, finder)
    if not _is_text(file):
        return (xml.read if xml.is_xml(file.content) else records.read)(file, finder)
    if feed.widths:
        return fixed_width.read(file, finder)
    file = _as_utf8(file)
    is_statement = feed.section or statements.is_tagged(file.content)
    return (statements.read if is_statement else delimited.read)(file, finder)


def tables(file: File) -> tuple[str, list[str]]:
    """Returns the key that chooses among an opened file's tables, and the names it may have."""
    _require_supported(file)
    if xml.is_xml(file.content):
        return "records", [file.feed.records] if file.feed.records else xml.element_names(file)
    if file.feed.section or not is_small_text(file):
        return "section", [file.feed.section] if file.feed.section else []
    return "section", statements.section_names(_as_utf8(file))


def is_small_text(file: File) -> bool:
    return _is_text(file) and len(file.content) <= file.share


def _is_text(file: File) -> bool:
    is_binary = file.content.startswith((ZIP, OLD_EXCEL, PARQUET))
    return not (is_binary or records.is_json(file.content) or xml.is_xml(file.content))


def _require_supported(file: File) -> None:
    head = file.content[:_HEAD_BYTES]
    as_ascii = head.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"")  # from UTF-16 too
    for name, start in _UNSUPPORTED.items():
        if re.match(start, head) or re.match(start, as_ascii):
            advice = "If it is not an error page, ask for CSV, xlsx, JSON, XML or Parquet."
            raise file.refuse(f"this is {name}, a format that is not supported. {advice}")


def _as_utf8(file: File) -> File:
    if file.feed.encoding == "utf-8" and file.content.isascii():
        return file  # avoids copying a large file twice
    return replace(file, content=file.text().encode())
