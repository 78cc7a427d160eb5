"""Finds the paging information in an HTTP reply: a next link, a "has more" flag or a row count.

Field names are compared in lower case, without punctuation or a header's "X-" prefix, so
`has_more`, `hasMore` and `X-Has-More` are the same name.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.delivery import Part
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats import records
from positions_pipeline.sources.transport import bodies
from positions_pipeline.sources.transport.http import Reply

_ROWS = "(rows?|records?|items?|results?|elements|entries|hits|holdings|positions|constituents)"
_HANDLE = "(page|url|uri|link|href|cursor|token|offset|marker|key|id|number|start|records)"
_NEXT = re.compile(rf"(odata)?next{_HANDLE}*|(ms)?(continuation|resumption){_HANDLE}*|pagetoken")
# Servers send a cursor on the last page too, so a cursor suggests more pages only if nothing else
# marks the page as the last.
_CURSOR = re.compile(
    r"(end|page|pagination)?cursor|after|bookmark|continue|marker|scrollid|lastevaluatedkey"
    r"|pag(ing|ination)(token|key|state)"
)
_HAS_MORE = re.compile(
    rf"(has|is)?(more|next)(pages?|data|{_ROWS})?(available)?|(is)?(truncated|partial|incomplete)"
    rf"{_ROWS}?|exceededtransferlimit"
)
_IS_LAST = re.compile(r"(is)?(last|final)(page)?|(is)?(done|complete)|endof(stream|list|results)")
_IS_FIRST = re.compile(r"(is)?first(page)?")
_PREVIOUS = re.compile(rf"(has)?prev(ious)?{_HANDLE}*")
_ROW_COUNT = re.compile(
    rf"(odata)?count|total(count|size)?|(total|num|numberof)+{_ROWS}(count)?|{_ROWS}(count|total)"
    r"|numfound"
)
_PAGE_COUNT = re.compile(r"(total|num|numberof|nb)?pages|(total)?pagecount|lastpage")
_PAGE_SIZE = re.compile(rf"limit|{_ROWS}?perpage|pagesize|maxresults")
_POSITION = re.compile(r"(current)?page(number)?|offset|skip|start(at|index)?")
# JSON objects that hold paging metadata. A `count` or `done` in any other object is ignored.
_ABOUT_THE_REPLY = re.compile(
    r"(response|result|resultset)?(meta(data)?|info)|pag(e|es|ing|er|ination|eable|einfo)"
    r"|links?|cursors?|next|prev(ious)?|total|\d+"
)
# requests' own parser cuts an address at its first semicolon.
_LINK = re.compile(r'<([^>]*)>((?:"[^"]*"|[^"<])*)')
_IS_NEXT = re.compile(r""";\s*rel\s*=\s*(["']([^"']*\s)?)?next(?![\w-])""", re.I)
_URL_STARTS = ("http://", "https://", "/", "?", "./", "../")
# A list outside the records is searched for paging metadata only if it is at most this long.
_LONGEST_LIST_OF_FACTS = 10
# The same tolerance as for a total line in a file, which may be rounded or include accruals.
_AMOUNT_TOLERANCE = 0.015
_LIKENESS_OF_A_TYPO = 0.8


@dataclass(frozen=True)
class Fact:
    """A piece of a reply's metadata: an HTTP header, or a JSON value outside the records."""

    path: str
    name: str
    value: Any
    is_about_the_reply: bool = True

    def __str__(self) -> str:
        shown = f" = {str(self.value).lower()}" if isinstance(self.value, int) else ""
        return f"`{self.path}`{shown}"


class Page:
    def __init__(self, reply: Reply, part: Part, feed: Feed) -> None:
        self.reply, self.part, self._feed = reply, part, feed
        self.document = bodies.as_json(reply.content, feed)
        self.records_path, self.records = self._find_records()
        self._facts = [*self._of_headers(), *self._of_document(self.document, ())]

    @cached_property
    def rows(self) -> list[Any] | None:
        """The page's JSON records, or its text lines below the header line.

        None for a binary reply, or for JSON that contains no list.
        """
        if self.document is not None or bodies.is_packed(self.reply.content):
            return self.records
        return self.lines[1:]

    @property
    def row_count(self) -> int | None:
        if self.document is not None or bodies.is_packed(self.reply.content):
            return None if self.records is None else len(self.records)
        return max(bodies.count_lines(self.reply.content) - 1, 0)

    @cached_property
    def lines(self) -> list[str]:
        return bodies.as_text(self.reply.content, self._feed).strip().splitlines()

    @cached_property
    def link(self) -> str | None:
        """The URL of the next page, if a JSON field or header named like `next` gives one."""
        links = (fact.value for fact in self._named(_NEXT, anywhere=True))
        return next((v for v in links if isinstance(v, str) and v.startswith(_URL_STARTS)), None)

    @cached_property
    def header_link(self) -> str | None:
        for address, parameters in _LINK.findall(self.reply.headers.get("Link", "")):
            if _IS_NEXT.search(parameters):
                return str(address).strip()
        return None

    @cached_property
    def sign_of_more(self) -> Fact | None:
        signs = [
            *(fact for fact in self._named(_HAS_MORE, anywhere=True) if fact.value is True),
            *(fact for fact in self._named(_IS_LAST) if fact.value is False),
        ]
        if not self.says_it_is_last:
            signs += [fact for fact in self._named(_NEXT, anywhere=True) if fact.value]
        return next(iter(signs), None)

    @property
    def says_there_is_more(self) -> bool:
        return any(fact.value is True for fact in self._named(_HAS_MORE))

    @property
    def says_it_is_last(self) -> bool:
        has_more = [fact.value for fact in self._named(_HAS_MORE) if isinstance(fact.value, bool)]
        is_last = [fact.value for fact in self._named(_IS_LAST) if isinstance(fact.value, bool)]
        return bool(has_more or is_last) and not any(has_more) and all(is_last)

    @property
    def hint_of_more(self) -> Fact | None:
        """A weak sign that more pages follow: a cursor, or a page that is exactly full.

        None if the reply has a next link, a row count or a last-page flag. Those are more reliable,
        and are used instead.
        """
        if self.says_it_is_last or self._named(_NEXT) or self.row_counts or self.page_counts:
            return None
        cursors = self._named(_CURSOR)
        # Airtable's `offset` is a cursor, where others give a number.
        cursors += [f for f in self._facts if f.path == "offset" and isinstance(f.value, str)]
        full = [fact for fact in self._counts(_PAGE_SIZE) if 0 < fact.value == self.row_count]
        return next((fact for fact in cursors or full if fact.value), None)

    @property
    def misspelled_pointer(self) -> Fact | None:
        """The field in the reply whose name is similar to the `next_page` setting.

        It is suggested to the user when the setting seems to be misspelled.
        """
        facts = {fact.path: fact for fact in self._facts}
        if not (path := self._feed.next_page) or path in facts or self.says_it_is_last:
            return None
        pointers = [p for p, fact in facts.items() if fact.value and isinstance(fact.value, str)]
        pointers = [p for p in pointers if not re.search("prev|self|first|last|current", p, re.I)]
        close = get_close_matches(path, pointers, 1, _LIKENESS_OF_A_TYPO)
        return facts[close[0]] if close else None

    @property
    def sign_of_earlier(self) -> Fact | None:
        signs = [fact for fact in self._named(_IS_FIRST) if fact.value is False]
        signs += [fact for fact in self._named(_PREVIOUS) if fact.value is True]
        return next(iter(signs), None)

    @cached_property
    def row_counts(self) -> list[Fact]:
        return [fact for fact in self._counts(_ROW_COUNT) if not self._is_an_amount(fact)]

    @property
    def page_counts(self) -> list[Fact]:
        return self._counts(_PAGE_COUNT)

    def pointer(self, path: str) -> Any:
        """Returns the value at `path` in the reply's JSON.

        If there is none, returns the value of the HTTP header named `path`.
        """
        found = records.follow(self.document, path)
        return self.reply.headers.get(path) if found is None else found

    def _named(self, pattern: re.Pattern[str], *, anywhere: bool = False) -> list[Fact]:
        return [
            fact
            for fact in self._facts
            if pattern.fullmatch(fact.name) and (anywhere or fact.is_about_the_reply)
        ]

    def _counts(self, pattern: re.Pattern[str]) -> list[Fact]:
        return [fact for fact in self._named(pattern) if type(fact.value) is int]

    def _is_an_amount(self, fact: Fact) -> bool:
        """True if a field named `total` is the sum of a column, rather than a count of rows."""
        if fact.name != "total" or self._counts(_PAGE_SIZE) or self._counts(_POSITION):
            return False
        sums: dict[str, float] = {}
        for record in self.records or ():
            for key, value in records.flatten(record).items() if isinstance(record, dict) else ():
                with suppress(ValueError):
                    sums[key] = sums.get(key, 0) + float(str(value).replace(",", ""))
        return any(
            total != len(self.records or ())
            and abs(total - fact.value) <= _AMOUNT_TOLERANCE * fact.value
            for total in sums.values()
        )

    def _find_records(self) -> tuple[str, list[Any] | None]:
        if self.document is None:
            return "", None
        try:
            return records.find(self.document, self.part, self._feed)
        except DeliveryError:
            # The reader will refuse this reply after it is stored. Every page is still needed,
            # because the stored reply may be read again once the `records` setting is fixed.
            lists = _lists(self.document, ())
            return max(lists, key=lambda found: len(found[1]), default=("", None))

    def _of_headers(self) -> Iterator[Fact]:
        for header, value in self.reply.headers.items():
            name = _plain(re.sub("^(x-)?(wp-|pagination-|paging-)?", "", header.lower()))
            yield Fact(header, name, _typed(name, value))
        extent = re.fullmatch(
            r"(?!bytes)(?:\w+[ =])?\d+-\d+/(\d+)", self.reply.headers.get("Content-Range", "")
        )
        if extent:
            yield Fact("Content-Range", "totalcount", int(extent[1]))

    def _of_document(self, value: Any, path: tuple[str, ...]) -> Iterator[Fact]:
        if isinstance(value, list):
            if value is not self.records and len(value) <= _LONGEST_LIST_OF_FACTS:
                for number, item in enumerate(value):
                    yield from self._of_document(item, (*path, str(number)))
        elif isinstance(value, dict):
            for key, inner in value.items():
                yield from self._of_document(inner, (*path, key))
        elif path:
            name = self._name_at(path)
            yield Fact(".".join(path), name, _typed(name, value), self._is_envelope(path))

    def _name_at(self, path: tuple[str, ...]) -> str:
        """Returns the normalised field name of the JSON value at `path`.

        A link takes the name of its parent or its `rel`: the URL is named "next" in both {"next":
        {"href": ...}} and {"rel": "next", "href": ...}.
        """
        name, parent = _plain(path[-1]), records.follow(self.document, ".".join(path[:-1]))
        outer = _plain(path[-2]) if len(path) > 1 else ""
        if name in ("href", "url", "uri") and isinstance(parent, dict):
            outer = _plain(str(parent.get("rel", parent.get("relation", outer))))
        if _NEXT.fullmatch(outer) and (_NEXT.fullmatch(outer + name) or _CURSOR.fullmatch(name)):
            return outer
        return outer if (outer, name) == ("total", "value") or outer == "lastevaluatedkey" else name

    def _is_envelope(self, path: tuple[str, ...]) -> bool:
        around = self.records_path.split(".")
        return all(
            step in around
            or any(name.fullmatch(_plain(step)) for name in (_ABOUT_THE_REPLY, _NEXT, _CURSOR))
            for step in path[:-1]
        )


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def _typed(name: str, value: Any) -> Any:
    """Converts a number or flag that was sent as text, such as "12" or "true", to its type."""
    if name.startswith(("has", "is", "more")) and str(value).upper() in ("0", "1", "N", "Y"):
        return str(value).upper() in ("1", "Y")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    words = {"true": True, "yes": True, "false": False, "no": False, "null": None, "none": None}
    return int(value) if re.fullmatch("[0-9]{1,18}", value) else words.get(value.lower(), value)


def _lists(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _lists(inner, (*path, key))
    elif isinstance(value, list):
        if len({type(item) for item in value}) <= 1:
            yield ".".join(path), value
        for number, item in enumerate(value[:_LONGEST_LIST_OF_FACTS]):
            yield from _lists(item, (*path, str(number)))
