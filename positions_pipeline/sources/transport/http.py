"""HTTP sources: one try at every page. The runner retries, so that each try is recorded."""

import datetime as dt
import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urljoin, urlsplit

import requests
import urllib3

from positions_pipeline.errors import NotDeliveredError, SourceDownError, SourceRefusedError
from positions_pipeline.model.delivery import Part
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats import records
from positions_pipeline.sources.request import Request, refusal, require_within

_NOTHING_THERE = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
_TRY_AGAIN = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)
_NEXT_KEY = re.compile(r"(@odata\.)?next(_?(page|url|link|cursor|token|offset))*", re.I)
_MORE_KEY = re.compile(r"has_?(more|next)(_?pages?)?|more", re.I)


def download(request: Request, throttle: Callable[[], None]) -> list[Part]:
    feed = request.feed
    first = request.fill(feed.source, lambda holder: quote(holder, safe=""))
    numbered = feed.page_parameter and not feed.next_page
    url: str | None = first
    if numbered and feed.page_parameter not in dict(parse_qsl(urlsplit(first).query)):
        url = _with_page(first, feed, "1")
    parts: list[Part] = []
    asked, size = set(), 0
    with _Session(feed) as session:
        while url:
            name = redact(first) + (f" page {len(parts) + 1}" if parts else "")
            if url in asked or _origin(url) != _origin(first):
                raise refusal(feed, name, "the next page is on another server or was already read.")
            asked.add(url)
            throttle()
            try:
                response, content = session.read(url, name, size)
            except NotDeliveredError as error:
                if not parts or isinstance(error, SourceDownError):
                    raise
                if numbered:
                    break
                raise SourceDownError(
                    f"{feed.name}: {name} was announced and is not there."
                ) from None
            part = Part(name, content, request.holder)
            if numbered and parts and _is_empty(part, feed):
                break
            if numbered and parts and content == parts[-1].content:
                raise refusal(feed, name, "this repeats the page before. Check `page_parameter`.")
            parts.append(part)
            size += len(content)
            require_within(feed, "max_pages", len(parts), name)
            url = _next_url(url, response, part, feed)
    return parts


class _Session(requests.Session):
    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self._feed = feed

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """On a redirect to another server, requests drops only Authorization; tokens go too."""
        super().rebuild_auth(prepared_request, response)  # type: ignore[no-untyped-call]
        if _origin(prepared_request.url) != _origin(response.request.url):
            for header in self._feed.headers:
                prepared_request.headers.pop(header, None)

    def read(self, url: str, name: str, size_so_far: int) -> tuple[requests.Response, bytes]:
        feed, content = self._feed, bytearray()
        deadline = time.monotonic() + feed.timeout_seconds
        try:
            with self.get(
                url, headers=feed.headers, timeout=feed.timeout_seconds, stream=True
            ) as reply:
                _require_success(reply, name, feed)
                announced = reply.headers.get("Content-Length", "")
                require_within(
                    feed, "max_bytes", int(announced) if announced.isdigit() else 0, name
                )
                while chunk := reply.raw.read1(1 << 20, decode_content=True):
                    content += chunk
                    require_within(feed, "max_bytes", size_so_far + len(content), name)
                    if time.monotonic() > deadline:
                        raise requests.Timeout
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            raise SourceDownError(
                f"{feed.name}: {name} timed out after {feed.timeout_seconds:g} s "
                "(`timeout_seconds`)."
            ) from None
        except (ValueError, requests.exceptions.SSLError, requests.TooManyRedirects) as error:
            # Only the error's kind: its text may quote the address or a header.
            raise SourceRefusedError(
                f"{feed.name}: {name}: {type(error).__name__}. Check `source` and `headers`."
            ) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise SourceDownError(
                f"{feed.name}: {name}: no connection, or a reply cut short "
                f"({type(error).__name__})."
            ) from None
        return reply, bytes(content)


def _require_success(reply: requests.Response, name: str, feed: Feed) -> None:
    status = reply.status_code
    said = f"{feed.name}: {name} answered {status}"
    if status == HTTPStatus.OK:
        return
    if status in _NOTHING_THERE:
        raise NotDeliveredError(f"{said}. Ask for the day's data, or check `source`.")
    if status in _TRY_AGAIN or status == HTTPStatus.ACCEPTED or status >= 500:
        raise SourceDownError(f"{said}.", _retry_after(reply.headers.get("Retry-After", "")))
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        sent = redact(" ".join(feed.headers.values()))
        names = [f"headers.{header}" for header in feed.headers] or ["`source` or `headers`"]
        names += re.findall(r"\$\{\w+\}", sent)
        raise SourceRefusedError(f"{said}. Renew the credential in {', '.join(names)}.")
    raise SourceRefusedError(f"{said}. Check `source` and `headers`.")


def _retry_after(header: str) -> float | None:
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    try:
        return (parsedate_to_datetime(header) - dt.datetime.now(dt.UTC)).total_seconds()
    except (TypeError, ValueError):
        return None


def _origin(url: str) -> tuple[str, str]:
    address = urlsplit(url)
    return address.scheme, address.netloc.rpartition("@")[2].lower()


def _with_page(url: str, feed: Feed, page: str) -> str:
    address = urlsplit(url)
    query = [pair for pair in parse_qsl(address.query, True) if pair[0] != feed.page_parameter]
    return address._replace(query=urlencode([*query, (str(feed.page_parameter), page)])).geturl()


def _is_empty(part: Part, feed: Feed) -> bool:
    if records.is_json(part.content):
        return not records.find(records.parse(part, feed), part, feed)[1]
    return len(part.content.strip().splitlines()) <= 1


def _next_url(url: str, response: requests.Response, part: Part, feed: Feed) -> str | None:
    if feed.page_parameter and not feed.next_page:
        page = dict(parse_qsl(urlsplit(url).query))[feed.page_parameter]
        return _with_page(url, feed, str(int(page) + 1))
    if link := response.links.get("next"):
        return urljoin(url, link["url"])
    if not records.is_json(part.content):
        return None
    document = records.parse(part, feed)
    if feed.next_page:
        if not (pointer := records.follow(document, feed.next_page)):
            return None
        return (
            _with_page(url, feed, str(pointer))
            if feed.page_parameter
            else urljoin(url, str(pointer))
        )
    # A reply that says there is more is never taken for the whole.
    fields = records.flatten(document) if isinstance(document, dict) else {}
    hints = {path: value for path, value in fields.items() if value and _points_on(path)}
    for value in hints.values():
        if isinstance(value, str) and value.startswith(("http://", "https://", "/", "?")):
            return urljoin(url, value)
    last = {path.rpartition(".")[2].replace("_", "").lower(): v for path, v in fields.items()}
    if hints or last.get("totalpages") not in (None, 0, 1, last.get("page")):
        problem = "the reply has more pages. Say how to reach them: `next_page`, `page_parameter`."
        raise refusal(feed, part.name, problem)
    return None


def _points_on(path: str) -> bool:
    keys = [path, *path.split(".")[-2:]]
    return any(_NEXT_KEY.fullmatch(key) or _MORE_KEY.fullmatch(key) for key in keys)
