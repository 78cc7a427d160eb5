"""Reads XML. Each element that the feed's `records` names is a row; what it holds are columns."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml.ElementTree import XMLParser

from positions_pipeline.model.spelling import fold
from positions_pipeline.sources.formats.file import DAMAGED, MOST_DEPTH, File
from positions_pipeline.sources.formats.grid import Grid, HeaderFinder, from_records, quoted
from positions_pipeline.sources.formats.statements import at_one_level

_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*<[!?A-Za-z_]")
_TROUBLE = re.compile("error|fault|fail|exception|status|message", re.I)
# An element takes as long to read as this many bytes of text.
_ELEMENT_BYTES = 30
# These attributes tell apart the children of one name, such as an amount in each currency.
_QUALIFIERS = ("ccy", "currency", "type")

Lineage = tuple[Element, ...]
"""An element's ancestors from the root down, and last the element itself."""


def is_xml(content: bytes) -> bool:
    """True if the content starts like XML. Zero bytes are ignored, so UTF-16 is detected too."""
    return bool(_START.match(content[:1000].replace(b"\0", b"")))


def read(file: File, finder: HeaderFinder) -> Grid:
    feed, root = file.feed, _parse(file)
    *outer, name = re.split("[./]", feed.records or "")
    found = [n for n in _find((root,), name) if [e.tag for e in n[-1 - len(outer) : -1]] == outer]
    if not found and not (name and _is_quiet_day(root, [name, *outer][-1])):
        choices = ", ".join(f"{quoted(tag)} ({n})" for tag, n in _row_like(root).most_common(8))
        start = f"it has no element {feed.records!r}" if feed.records else "it is XML"
        advice = f"If it is not an error page, set `records` to the element of a row. {choices}"
        raise file.refuse(f"{start}. {advice}")
    rows = at_one_level(dict(enumerate(_rows(file, found))))
    paths = ((((key,), value) for key, value in row.items()) for row in rows.values())
    grid = from_records(file, "XML", paths, records=feed.records)
    entity = feed.entity_column
    is_told = not feed.has_entities or entity in (*finder.match(grid.header), *feed.columns)
    if not is_told and len(parents := {each[:-1] for each in found}) > 1:
        raise file.refuse(
            f"its rows are in {len(parents)} lists, which may be of different {feed.entity}s. Set "
            f"`columns.{entity}` to the field that names each, or to [] if there is only one."
        )
    return grid


def element_names(file: File) -> list[str]:
    """Returns the names of the elements that could be rows, the most frequent first."""
    return [name for name, _ in _row_like(_parse(file)).most_common(20)]


class _Builder(TreeBuilder):
    """Builds the tree without namespaces, and stops at the limits."""

    def __init__(self, file: File) -> None:
        super().__init__()
        self._file, self._depth, self._cost = file, 0, 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self._depth += 1
        self._cost += _ELEMENT_BYTES + len(tag) + sum(map(len, attributes))
        self._file.require_share(self._cost, "XML")
        if self._depth > MOST_DEPTH:
            raise self._file.too_deep()
        return super().start(_local(tag), {_local(key): text for key, text in attributes.items()})

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(_local(tag))


def _parse(file: File) -> Element:
    def refuse_own_definitions(*declaration: Any) -> None:
        if declaration[-1]:
            raise file.refuse("it has a DTD of its own, which is never read. Ask for plain XML.")

    file.require_share(len(file.content), "XML")
    parser = XMLParser(target=_Builder(file))
    parser.parser.StartDoctypeDeclHandler = refuse_own_definitions
    try:
        # XML states its own encoding, unless the feed knows better.
        parser.feed((file.content if file.feed.encoding == "utf-8" else file.text()).lstrip())
        root: Element = parser.close()
    except (ParseError, ValueError, LookupError) as error:
        problem = f"it is a web page or not whole XML ({error}). {DAMAGED} Or set `encoding`."
        raise file.refuse(problem) from None
    return root


def _find(lineage: Lineage, name: str) -> Iterator[Lineage]:
    if lineage[-1].tag == name:
        yield lineage
    else:
        for child in lineage[-1]:
            yield from _find((*lineage, child), name)


def _row_like(root: Element) -> Counter[str]:
    """Counts the elements that have several fields, apart from lists such as <Trades>."""
    inner = (each for each in root.iter() if each is not root)
    fields = ((each.tag, {*each.attrib, *(child.tag for child in each)}) for each in inner)
    return Counter(tag for tag, names in fields if len(names) > 1 and tag[:-1] not in names)


def _is_quiet_day(root: Element, name: str) -> bool:
    """True if a file without rows has an empty list such as <Trades/>, or nothing like a row."""
    if any(_TROUBLE.search(" ".join([each.tag, *each.attrib])) for each in [root, *root]):
        return False
    row_like = _row_like(root)
    empty = (each.tag for each in root.iter() if not len(each) and each.tag not in row_like)
    return not row_like or any(tag.startswith(name) for tag in empty)


def _rows(file: File, found: list[Lineage]) -> Iterator[dict[str, str]]:
    mapped = [*filter(None, (file.feed.preset_columns | file.feed.columns).values())]
    wanted = [*(name for names in mapped for name in names), *file.feed.keep, *file.feed.drop]
    inherited = {above: _from_above(above, wanted) for above in {each[:-1] for each in found}}
    cost = 0
    for *above, element in found:
        row = dict(inherited[tuple(above)])
        for name, text in _fields(element, ""):
            file.require_share(cost := cost + len(name) + len(row.get(name, "")), "XML")
            # A field that is there twice is never read as one of its values.
            row[name] = text if row.get(name, text) == text else f"{row[name]} | {text}"
        # Rows differ in shape: a share has its units in one field, and a bond in another.
        spelled = {fold(name): name for name in row}
        for first, *others in mapped:
            present = [spelled[name] for name in map(fold, others) if name in spelled]
            if present and fold(first) not in spelled:
                row[first] = row[present[0]]
        yield row


def _fields(element: Element, path: str) -> Iterator[tuple[str, str]]:
    if text := (element.text or "").strip():
        yield path or element.tag, text
        yield from ((f"{path}[{v}]", text) for k, v in element.items() if k in _QUALIFIERS and path)
    prefix = path and f"{path}."
    yield from ((prefix + key, value) for key, value in element.items())
    for child in element:
        yield from _fields(child, prefix + child.tag)


def _from_above(ancestors: Lineage, wanted: list[str]) -> dict[str, str]:
    """Returns the wanted fields that start at an ancestor, such as "Portfolio.NavDate"."""
    by_tag, found = {ancestor.tag: ancestor for ancestor in ancestors}, {}
    for name in wanted:
        first, *steps = name.split(".")
        element, text = by_tag.get(first), None
        for step in steps:
            if element is not None:
                text, element = element.get(step), next((c for c in element if c.tag == step), None)
        if steps and (text := text if element is None else element.text):
            found[name] = text
    return found


def _local(name: str) -> str:
    return name.rpartition("}")[2]
