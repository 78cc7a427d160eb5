"""Downloads every page from an HTTP source, without retries. An incomplete reply is refused."""

import re
from collections.abc import Callable, Collection
from urllib.parse import quote, unquote_plus, urlencode, urljoin, urlsplit

from positions_pipeline.errors import (
    DeliveryError,
    NotDeliveredError,
    SourceDownError,
    SourceRefusedError,
)
from positions_pipeline.model.delivery import Part
from positions_pipeline.redaction import redact
from positions_pipeline.sources.request import Request, refusal, require_within
from positions_pipeline.sources.transport.echoes import without_credentials
from positions_pipeline.sources.transport.http import Client, is_same_server
from positions_pipeline.sources.transport.pages import Fact, Page

# If `page_parameter` has one of these names, it is a row offset from 0, not a page number from 1.
_OFFSET = re.compile(r".*(offset|skip|startat)\]?", re.I)
_RANGE = re.compile(r"(\w+)?[ =]?(\d+)-(\d+)/(\d+|\*)")


def download(
    request: Request, throttle: Callable[[], None], entities: Collection[str]
) -> list[Part]:
    """Downloads every page of the reply, and masks any credential that the pages contain."""
    feed, walk = request.feed, _Walk(request)
    with Client(feed, walk.source, throttle) as client:
        walk.read_all(client)
    return [without_credentials(part, feed, entities) for part in walk.parts]


class _Walk:
    def __init__(self, request: Request) -> None:
        self._feed, self._entity = request.feed, request.entity
        self.source = request.fill(self._feed.source, lambda entity: quote(entity, safe=""))
        self.parts: list[Part] = []
        self._is_numbered = bool(self._feed.page_parameter and not self._feed.next_page)
        self._counts_rows = bool(_OFFSET.fullmatch(self._feed.page_parameter or ""))
        self._last: Page | None = None
        self._row_counts: list[int | None] = []
        self._size = 0
        self._stated_rows: dict[str, Fact] = {}

    def read_all(self, client: Client) -> None:
        url: str | None = self.source
        if self._is_numbered and self._position(self.source) is None:
            url = self._at(self.source, "0" if self._counts_rows else "1")
        asked = set()
        while url and (page := self._read(client, url)):
            asked |= {url, page.reply.url}
            self._add(page)
            url = self._next_url(url, page)
            if url in asked:
                raise self._refusal(page, "the next page was already read. Check `next_page`.")
        assert self._last
        self._require_whole(self._last)

    def _read(self, client: Client, url: str) -> Page | None:
        """Fetches one page. Returns None if the page number is past the last page."""
        feed, last = self._feed, self._last
        name = redact(self.source) + (f" page {len(self.parts) + 1}" if last else "")
        absent = SourceDownError(f"{feed.name}: {name} was announced and is not there.")
        try:
            reply = client.read(url, name, self._size)
        except NotDeliveredError as error:
            if not last or isinstance(error, SourceDownError):
                raise
            if self._is_numbered and not last.sign_of_more:
                return None
            raise absent from None
        page = Page(reply, Part(name, reply.content, self._entity), feed)
        if not last:
            return page
        is_blank = not reply.content.strip()
        if is_blank and not (self._is_numbered and not last.sign_of_more):
            raise absent
        if not (is_blank or _is_alike(last, page)):
            raise SourceDownError(f"{feed.name}: {name} holds no rows like the page before it.")
        is_past_the_end = is_blank or (page.rows == [] and not page.says_there_is_more)
        return None if self._is_numbered and is_past_the_end else page

    def _add(self, page: Page) -> None:
        if self._feed.page_parameter and self._last and _overlaps(self._last, page):
            problem = "this repeats rows of the page before. Check `page_parameter`."
            raise self._refusal(page, problem)
        if not self._last and (sign := page.sign_of_earlier):
            problem = (
                f"this is not the first page ({sign}). Put the first one's number in `source`."
            )
            raise self._refusal(page, problem)
        for count in page.row_counts:
            if count.value <= (page.row_count or 0):
                continue  # it counts this page alone
            earlier = self._stated_rows.setdefault(count.path, count)
            if earlier != count:
                raise SourceDownError(
                    f"{self._feed.name}: {page.part.name}: the data changed between pages "
                    f"({earlier}, then {count.value})."
                )
        self.parts.append(page.part)
        self._size += len(page.part.content)
        require_within(self._feed, "max_bytes", self._size, page.part.name)
        require_within(self._feed, "max_pages", len(self.parts), page.part.name)
        self._row_counts.append(page.row_count)
        self._last = page

    def _next_url(self, url: str, page: Page) -> str | None:
        feed = self._feed
        if self._is_numbered:
            counted = [count.value for count in page.page_counts]
            if page.says_it_is_last or (counted and len(self.parts) >= max(counted)):
                return None
            step = page.row_count if self._counts_rows else 1
            return self._at(url, str((self._position(url) or 0) + step)) if step else None
        pointer = page.pointer(feed.next_page) if feed.next_page else None
        if isinstance(pointer, bool | dict | list) and pointer:
            raise self._refusal(
                page, f"`next_page` must lead to a URL or a cursor: {feed.next_page}"
            )
        if page.header_link is not None:
            return self._resolve(page.header_link, page)
        if pointer and feed.page_parameter and not str(pointer).startswith(("http:", "https:")):
            return None if page.says_it_is_last else self._at(url, str(pointer))
        link = str(pointer) if pointer else page.link
        is_spent = page.says_it_is_last and not page.rows
        return self._resolve(link, page) if link and not is_spent else None

    def _resolve(self, link: str, page: Page) -> str:
        base = page.reply.url
        try:
            url = urljoin(base, link)
        except ValueError:
            raise self._refusal(page, "the link to the next page is not an address.") from None
        if base.startswith("https:") and url.startswith("http:"):
            # A server behind a proxy often does not know that it is reached by https.
            url = f"https:{url.removeprefix('http:')}"
        if not (is_same_server(base, url) or is_same_server(self.source, url)):
            problem = "the next page is on another server. Put that server in `source`."
            raise self._refusal(page, problem)
        return url

    def _require_whole(self, last: Page) -> None:
        signs = [count for count in last.page_counts if count.value > len(self.parts)]
        rows = sum(count or 0 for count in self._row_counts)
        if None not in self._row_counts:
            signs += [count for count in self._stated_rows.values() if count.value > rows]
        if not self._is_numbered:
            signs += filter(None, [last.sign_of_more])
            if len(self.parts) == 1:
                signs += filter(None, [last.misspelled_pointer, last.hint_of_more])
        if short := _short_range(last, followed=len(self.parts) > 1 or self._is_numbered):
            signs.append(short)
        if not signs:
            return
        feed, count = self._feed, len(self.parts)
        advice = "Say how to reach them: `next_page`, `page_parameter`."
        if feed.next_page:
            advice = f"Check `next_page`: there is nothing at `{feed.next_page}`."
        elif feed.page_parameter:
            advice = "Check `page_parameter`; if pages count from 0, put the 0 in `source`."
        read = f"{count} page{'s' * (count > 1)}"
        read += f" with {rows:,} rows" if rows else ""
        raise self._refusal(last, f"the reply has more pages ({signs[0]}, after {read}). {advice}")

    def _position(self, url: str) -> int | None:
        for pair in urlsplit(url).query.split("&"):
            key, _, value = map(unquote_plus, pair.partition("="))
            if key == self._feed.page_parameter:
                if not value.isdecimal():
                    raise SourceRefusedError(
                        f"{self._feed.name}: `page_parameter` counts, so `{key}` in `source` must "
                        "be a number. For a cursor, set `next_page` too."
                    )
                return int(value)
        return None

    def _at(self, url: str, position: str) -> str:
        """Returns `url` with the feed's page parameter set to `position`.

        The other query parameters are not re-encoded, since that could break a URL's signature.
        """
        address, name = urlsplit(url), str(self._feed.page_parameter)
        pairs = filter(None, address.query.split("&"))
        others = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) != name]
        return address._replace(query="&".join([*others, urlencode({name: position})])).geturl()

    def _refusal(self, page: Page, problem: str) -> DeliveryError:
        return refusal(self._feed, page.part.name, problem)


def _is_alike(last: Page, page: Page) -> bool:
    """True if `page` has the same structure as the previous page, `last`.

    This stops an error sent with status 200 from being mistaken for an empty final page.
    """
    if last.document is None:
        return page.document is None and (page.rows != [] or page.lines == last.lines[:1])
    if page.records is None:
        return last.records is None
    paths = sorted([last.records_path, page.records_path], key=len)
    return bool(page.records) or paths[1].startswith(paths[0])


def _overlaps(last: Page, page: Page) -> bool:
    """True if `page` repeats the rows of the previous page, `last`.

    That happens when the server ignores the page parameter, or treats it as a row offset.
    """
    if page.rows is None or last.rows is None:
        return page.part.content == last.part.content
    shifted = last.rows[1:]
    is_shifted = len(shifted) > 1 and page.rows[: len(shifted)] == shifted
    return bool(page.rows) and (page.rows == last.rows or is_shifted)


def _short_range(last: Page, *, followed: bool) -> Fact | None:
    """Returns the last page's Content-Range header if it suggests that data is missing.

    For example, "items 0-99/250" stops before its total. An unknown total ("*") is accepted only if
    `followed` is true, meaning that further pages were requested.
    """
    found = _RANGE.fullmatch(last.reply.headers.get("Content-Range", "").strip())
    if not found:
        return None
    unit, first, end, total = found.groups()
    if total == "*":
        is_whole = followed
    else:
        is_whole = int(end) + 1 >= int(total) and (
            int(first) <= 1 or (followed and unit != "bytes")
        )
    return None if is_whole else Fact(f"Content-Range: {found[0]}", "", None)
