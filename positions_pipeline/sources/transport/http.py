"""Makes a single HTTP request, and raises an error if the reply is late or cut short."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import requests
import urllib3

from positions_pipeline.background import within
from positions_pipeline.errors import NotDeliveredError, SourceDownError, SourceRefusedError
from positions_pipeline.model.delivery import require_within, timed_out
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.formats.file import File
from positions_pipeline.sources.transport import bodies

_NOTHING_THERE = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
_NOT_YET = (HTTPStatus.ACCEPTED, HTTPStatus.TOO_EARLY)
_TRY_AGAIN = (*_NOT_YET, HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_BAD_CERTIFICATE = re.compile("CERTIFICATE_VERIFY_FAILED|CertificateError|CertVerificationError")


@dataclass(frozen=True)
class Reply:
    url: str = field(repr=False)
    """The URL that the reply came from, after any redirects."""
    headers: Mapping[str, str] = field(repr=False)
    content: bytes = field(repr=False)
    marks_its_end: bool
    """Without a length, chunks or compression, a reply's end looks like a dropped connection."""


class Client(requests.Session):
    """An HTTP client that sends the feed's credentials only to the server in its `source`."""

    def __init__(self, feed: Feed, source: str, throttle: Callable[[], None]) -> None:
        super().__init__()
        self._feed, self._source, self._throttle = feed, source, throttle
        self.headers["Accept-Encoding"] = bodies.ACCEPTED_ENCODINGS

    def read(self, url: str, name: str, size_so_far: int) -> Reply:
        feed = self._feed
        reply = self._read_in_time(url, name, size_so_far)
        if reply.marks_its_end or bodies.looks_finished(File(name, reply.content, feed)):
            return reply
        # Many complete files lack a final line break, so download the reply again and compare
        # lengths. A connection seldom breaks twice at the same byte.
        if len(self._read_in_time(url, name, size_so_far).content) != len(reply.content):
            raise SourceDownError(f"{feed.name}: {name}: the reply was cut short.")
        return reply

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """On a redirect to another server, drops the feed's headers, as any may hold a token."""
        if not is_same_server(self._source, prepared_request.url):
            for header in {*self._feed.headers, "Authorization"}:
                prepared_request.headers.pop(header, None)
        if "Authorization" not in prepared_request.headers:
            super().rebuild_auth(prepared_request, response)  # type: ignore[no-untyped-call]

    def _read_in_time(self, url: str, name: str, size_so_far: int) -> Reply:
        feed, place = self._feed, f"{self._feed.name}: {name}"
        self._throttle()
        try:
            # The socket's timeout restarts with each byte, so it cannot stop a very slow reply.
            return within(feed.timeout_seconds, lambda: self._read(url, name, size_so_far))
        except (TimeoutError, requests.Timeout, urllib3.exceptions.TimeoutError):
            raise timed_out(feed, name) from None
        # Only the error's type is reported, since its text may quote the URL or a header.
        except (ValueError, requests.TooManyRedirects) as error:
            said = f"{place}: {type(error).__name__}. Check `source` and `headers`."
            raise SourceRefusedError(said) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if _BAD_CERTIFICATE.search(repr(error)):
                raise SourceRefusedError(
                    f"{place}: the server's certificate is not trusted. Check `source`, or name "
                    "your firm's certificate authority in REQUESTS_CA_BUNDLE."
                ) from None
            said = f"{place}: no connection, or a reply cut short ({type(error).__name__})."
            raise SourceDownError(said) from None

    def _read(self, url: str, name: str, size_so_far: int) -> Reply:
        feed, chunks, size = self._feed, [], size_so_far
        deadline = time.monotonic() + feed.timeout_seconds
        options = self._credentials() if is_same_server(self._source, url) else {}
        with self.get(url, timeout=feed.timeout_seconds, stream=True, **options) as response:
            _require_success(response, name, feed)
            announced = response.raw.length_remaining
            require_within(feed, "max_bytes", size + (announced or 0), name)
            # Decompressed later, because urllib3 accepts truncated gzip as complete.
            while chunk := response.raw.read1(1 << 20, decode_content=False):
                chunks.append(chunk)
                size += len(chunk)
                require_within(feed, "max_bytes", size, name)
                if time.monotonic() > deadline:
                    raise TimeoutError
        codings = bodies.codings(response.headers.get("Content-Encoding", ""))
        content = bodies.decompress(File(name, b"".join(chunks), feed), codings)
        marks_its_end = announced is not None or response.raw.chunked or bool(codings)
        return Reply(response.url, response.headers, content, marks_its_end)

    def _credentials(self) -> dict[str, Any]:
        """Without an explicit `auth`, requests would send a .netrc entry's credentials."""
        headers = self._feed.headers
        if "authorization" in map(str.lower, headers):
            return {"headers": headers, "auth": lambda request: request}
        login = requests.utils.get_auth_from_url(self._source)
        return {"headers": headers, "auth": login if any(login) else None}


def is_same_server(known: str, url: str) -> bool:
    """True if both URLs have one host, scheme and port, or the second only upgrades to https."""
    try:
        # Respelled by urllib3, which would make the connection, so that both read the same host.
        old, new = (urllib3.util.parse_url(each).url for each in (known, url))
        return not requests.Session().should_strip_auth(old, new)  # type: ignore[no-untyped-call]
    except ValueError:
        return False


def _require_success(response: requests.Response, name: str, feed: Feed) -> None:
    status = response.status_code
    said = f"{feed.name}: {name} answered {status}"
    is_range = status == HTTPStatus.PARTIAL_CONTENT and "Content-Range" in response.headers
    if status == HTTPStatus.OK or is_range:  # `paging` checks that the range is complete
        return
    if status in _NOTHING_THERE:
        raise NotDeliveredError(f"{said}. Ask for the day's data, or check `source`.")
    if status in _TRY_AGAIN or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        raise SourceDownError(f"{said}.", _retry_after(response.headers.get("Retry-After", "")))
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        sent = redact(" ".join(feed.headers.values()))
        names = [f"headers.{header}" for header in feed.headers] or ["`source` or `headers`"]
        names += re.findall(r"\$\{\w+\}", sent)
        raise SourceRefusedError(f"{said}. Renew the credential in {', '.join(names)}.")
    raise SourceRefusedError(f"{said}. Check `source` and `headers`.")


def _retry_after(header: str) -> float | None:
    try:
        return urllib3.Retry().parse_retry_after(re.sub(r"^(\d+)\.\d+$", r"\1", header))
    except urllib3.exceptions.InvalidHeader:
        return None
