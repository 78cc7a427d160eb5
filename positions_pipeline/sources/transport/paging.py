"""Downloads the pages that an HTTP feed declares, without retries. Refuses an incomplete reply."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, quote, unquote_plus, urlencode, urljoin, urlsplit

from positions_pipeline.errors import NotDeliveredError, SourceDownError, SourceRefusedError
from positions_pipeline.model.delivery import Part, Request, require_within
from positions_pipeline.redaction import redact
from positions_pipeline.sources.formats import records, xml
from positions_pipeline.sources.formats.file import File
from positions_pipeline.sources.transport import bodies
from positions_pipeline.sources.transport.bodies import without_credentials
from positions_pipeline.sources.transport.http import Client, Reply, is_same_server
from positions_pipeline.sources.transport.signs import Sign, Signs

# requests' own parser cuts an address at its first semicolon.
_LINK = re.compile(r'<([^>]*)>((?:"[^"]*"|[^"<])*)')
_IS_NEXT = re.compile(r""";\s*rel\s*=\s*(["']([^"']*\s)?)?next(?![\w-])""", re.I)
_RANGE = re.compile(r"(\w+)?[ =]?(\d+)-(\d+)/(\d+|\*)")
_XML_POINTER = re.compile(rb'(?i)[< :]((?:next|has|more|istruncated)\w*)(?:>|=")\s*([^<"\s]+)')
_URL_STARTS = ("http://", "https://", "/", "?", "./", "../")


def download(request: Request, throttle: Callable[[], None], entities: set[str]) -> list[Part]:
    """Downloads every page of the reply, and masks any credential that the pages contain."""
    walk = _Walk(request)
    with Client(request.feed, walk.source, throttle) as client:
        walk.read_all(client)
    return [Part(f.name, without_credentials(f, entities), request.entity) for f in walk.files]


class _Page:
    def __init__(self, reply: Reply, file: File) -> None:
        self.reply, self.file, self.document = reply, file, bodies.as_json(file)
        # If `records` is wrong, every page is still needed: it is read again once that is fixed.
        self.path = file.feed.records or ""
        self.records = records.follow(self.document, self.path)
        if not (self.path and records.is_records(self.records)):
            found = records.lists(self.document, None)
            self.path, self.records = max(found, key=lambda each: len(each[1]), default=(".", None))
        is_xml = xml.is_xml(file.content)
        self.is_text = self.document is None and not (is_xml or bodies.is_packed(file.content))
        in_xml = _XML_POINTER.findall(file.content) if is_xml else []
        facts = {name.decode(): value.decode(errors="replace") for name, value in in_xml}
        self.signs = Signs({**reply.headers} | facts, self.document, self.path, file.feed.next_page)

    @cached_property
    def rows(self) -> list[Any] | None:
        """The page's JSON records, or its lines below the header. None for other formats."""
        return self.file.content.strip().splitlines()[1:] if self.is_text else self.records

    @property
    def row_count(self) -> int | None:
        if self.is_text:  # counted without splitting, since a single page may be very large
            return self.file.content.count(b"\n", 0, -2)
        return None if self.records is None else len(self.records)

    @property
    def link(self) -> str | None:
        links = _LINK.findall(self.reply.headers.get("Link", ""))
        return next((url.strip() for url, parameters in links if _IS_NEXT.search(parameters)), None)

    def pointer(self, path: str) -> Any:
        """Returns the value at `path` in the JSON, or else that of the header of this name."""
        if (found := records.follow(self.document, path)) is not None:
            return found
        return self.link if path.lower() == "link" else self.reply.headers.get(path)

    def is_like(self, last: "_Page") -> bool:
        """False for an error that was sent with status 200, which is no empty final page."""
        if last.records is not None:
            paths = sorted([last.path, self.path], key=len)
            return bool(self.records) or (self.records == [] and paths[1].startswith(paths[0]))
        is_header = last.file.content.startswith(self.file.content.strip())
        return self.is_text == last.is_text and (self.rows != [] or is_header)

    def repeats(self, last: "_Page") -> bool:
        """True if the server ignored the page's number, or took it for a row's."""
        if self.rows is None or last.rows is None:
            return self.file.content == last.file.content
        shifted = last.rows[1:]
        is_shifted = len(shifted) > 1 and self.rows[: len(shifted)] == shifted
        return bool(self.rows) and (self.rows == last.rows or is_shifted)


class _Walk:
    def __init__(self, request: Request) -> None:
        self._feed = feed = request.feed
        self.source = request.fill(feed.source, lambda entity: quote(entity, safe=""))
        self.files: list[File] = []
        self._parameter = feed.page_parameter or feed.offset_parameter or ""
        self._is_numbered = bool(self._parameter and not feed.next_page)
        self._size = self._rows = 0
        self._stated_rows: dict[str, Sign] = {}

    def read_all(self, client: Client) -> None:
        url: str | None = self.source
        if self._is_numbered:
            url = self._at(self.source, self._position(self.source))
        asked, last = set(), None
        while url and (page := self._read(client, url, last)):
            asked |= {url, page.reply.url}
            self._add(page, last)
            url, last = self._next_url(url, page), page
            if url in asked:
                raise page.file.refuse("the next page was already read. Check `next_page`.")
        if last and not self._feed.one_page:
            self._require_whole(last)

    def _read(self, client: Client, url: str, last: _Page | None) -> _Page | None:
        """Fetches one page. Returns None if the page's number is past the last page."""
        feed = self._feed
        name = redact(self.source) + (f" page {len(self.files) + 1}" if last else "")
        reply = None
        try:
            reply = client.read(url, name, self._size)
        except NotDeliveredError as error:
            if not last or isinstance(error, SourceDownError):
                raise
        if reply is None or (last and not reply.content.strip()):
            if last and self._is_numbered and not last.signs.of_more:
                return None
            raise SourceDownError(f"{feed.name}: {name} was announced and is not there.")
        page = _Page(reply, File(name, reply.content, feed))
        if last and not page.is_like(last):
            raise SourceDownError(f"{feed.name}: {name} holds no rows like the page before it.")
        is_past_the_end = last and page.rows == [] and not page.signs.flags("more", True)
        return None if self._is_numbered and is_past_the_end else page

    def _add(self, page: _Page, last: _Page | None) -> None:
        feed, file, rows = self._feed, page.file, (page.row_count or 0)
        if self._parameter and last and page.repeats(last):
            problem = "this repeats rows of the page before. Check `page_parameter`; one that"
            raise file.refuse(f"{problem} counts rows is an `offset_parameter`.")
        for sign in [] if last or feed.one_page else page.signs.of_earlier:
            advice = "Put the first one's number in `source`."
            raise file.refuse(f"this is not the first page ({sign}). {advice}")
        for count in page.signs.counts("rows"):
            # A count that is no larger than the page is of that page alone.
            if count.value > rows and self._stated_rows.setdefault(count.path, count) != count:
                raise SourceDownError(f"{feed.name}: {file.name}: {count} changed between pages.")
        self.files.append(file)
        self._size, self._rows = self._size + len(file.content), self._rows + rows
        require_within(feed, "max_bytes", self._size, file.name)
        require_within(feed, "max_pages", len(self.files), file.name)

    def _next_url(self, url: str, page: _Page) -> str | None:
        feed, signs = self._feed, page.signs
        if self._is_numbered:
            counted = [count.value for count in signs.counts("pages")]
            is_last = signs.is_last or (counted and len(self.files) >= max(counted))
            step = (page.row_count or 0) if feed.offset_parameter else 1
            return self._at(url, self._position(url) + step) if step and not is_last else None
        if not (pointer := feed.next_page and page.pointer(feed.next_page)):
            return None
        if isinstance(pointer, bool | dict | list):
            raise page.file.refuse(f"`next_page` must lead to a URL or a cursor: {feed.next_page}")
        if self._parameter and not str(pointer).startswith(("http:", "https:")):
            return None if signs.is_last else self._at(url, pointer)
        return None if signs.is_last and not page.rows else self._resolve(str(pointer), page)

    def _resolve(self, link: str, page: _Page) -> str:
        base = page.reply.url
        try:
            url = urljoin(base, link)
        except ValueError:
            raise page.file.refuse("the link to the next page is not an address.") from None
        if base.startswith("https:") and url.startswith("http:"):
            # A server behind a proxy often does not know that it is reached by https.
            url = f"https:{url.removeprefix('http:')}"
        if not (is_same_server(base, url) or is_same_server(self.source, url)):
            raise page.file.refuse("the next page is on another server. Put that one in `source`.")
        return url

    def _require_whole(self, last: _Page) -> None:
        pages, signs = len(self.files), last.signs
        found = [count for count in signs.counts("pages") if count.value > pages]
        if last.row_count is not None:
            found += [count for count in self._stated_rows.values() if count.value > self._rows]
        links = [Sign("Link", last.link)] if last.link and not signs.is_last else []
        if not self._is_numbered:
            found += links + signs.of_more + (signs.hints(self._rows) if pages == 1 else [])
        found += _short_range(last, is_followed=pages > 1 or self._is_numbered)
        if found:
            read = f"{pages} page{'s' * (pages > 1)} with {self._rows:,} rows"
            advice = _keys_for(links + signs.pointers("next") + signs.pointers("cursor"))
            raise last.file.refuse(
                f"the reply has more pages ({found[0]}, after {read}). In the feed, set {advice}. "
                "If the reply is whole, set `one_page = true`."
            )

    def _position(self, url: str) -> int:
        first = "0" if self._feed.offset_parameter else "1"
        written = parse_qs(urlsplit(url).query).get(self._parameter, [first])[0]
        if not written.isdecimal():
            said = f"{self._feed.name}: `{self._parameter}` in `source` must be a number."
            raise SourceRefusedError(f"{said} For a cursor, set `next_page` too.")
        return int(written)

    def _at(self, url: str, position: object) -> str:
        """Sets the page's parameter. The others are not re-encoded, which may break a signature."""
        address, name = urlsplit(url), self._parameter
        pairs = filter(None, address.query.split("&"))
        others = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) != name]
        return address._replace(query="&".join([*others, urlencode({name: position})])).geturl()


def _keys_for(pointers: list[Sign]) -> str:
    """Returns the keys that would follow the first of these pointers, for the user to paste."""
    for path, value in pointers:
        if str(value).startswith(_URL_STARTS):
            return f'`next_page = "{path}"`'
        if value is not True:
            return f'`next_page = "{path}"`, and `page_parameter` to the parameter that takes it'
    return (
        '`page_parameter = "page"` or `offset_parameter = "offset"`, under the server\'s own name '
        "for it (if pages count from 0, put the 0 in `source`); or `next_page` to a link's path"
    )


def _short_range(last: _Page, *, is_followed: bool) -> list[Sign]:
    """Returns a Content-Range that stops short, as "items 0-99/250" does, or has an unknown end."""
    found = _RANGE.fullmatch(last.reply.headers.get("Content-Range", "").strip())
    if not found:
        return []
    unit, first, end, total = found.groups()
    has_start = int(first) <= 1 or (is_followed and unit != "bytes")
    is_whole = is_followed if total == "*" else has_start and int(end) + 1 >= int(total)
    return [] if is_whole else [Sign(f"Content-Range: {found[0]}", None)]
