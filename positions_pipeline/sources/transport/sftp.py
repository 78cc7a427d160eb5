"""Connects to SFTP sources through fsspec, adding host key checks, timeouts and clean-up."""

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

try:
    import paramiko
except ImportError:
    raise ImportError('it needs the extra: pip install ".[sftp]"') from None
from fsspec.implementations.sftp import SFTPFileSystem

from positions_pipeline.background import within
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.transport.host_keys import KnownKeys


class _Files(SFTPFileSystem):  # type: ignore[misc]
    cachable = False

    def __init__(self, session: paramiko.SFTPClient) -> None:
        self.ftp = session
        super().__init__(host="")

    def _connect(self) -> None:
        """Does nothing, because `connected()` has already opened the connection."""

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path  # parsed as a URL, a pattern would lose everything after its "?"

    def cat_file(self, path: str) -> bytes:
        content = io.BytesIO()
        self.ftp.getfo(path, content)  # asks for many blocks at once, where `read` waits for each
        return content.getvalue()


@contextmanager
def connected(url: str, feed: Feed) -> Iterator[tuple[Any, str]]:
    """Opens an SFTP connection, and yields its fsspec filesystem and the URL's path.

    If the URL has no password, the user's SSH keys and SSH agent are tried.
    """
    server, _, path = url.partition("://")[2].partition("/")
    address, timeout = urlsplit(f"//{server}"), feed.timeout_seconds
    host, port = address.hostname or "", address.port or 22
    known = KnownKeys(feed, host, port)
    limits: dict[str, Any] = dict.fromkeys(
        ("timeout", "banner_timeout", "auth_timeout", "channel_timeout"), timeout
    )
    with closing(paramiko.SSHClient()) as client:
        # The client loads no host keys, so it asks this policy about every server before login.
        client.set_missing_host_key_policy(known)
        try:
            client.connect(
                host,
                port,
                address.username and unquote(address.username),
                address.password and unquote(address.password),
                allow_agent=not address.password,
                look_for_keys=not address.password,
                transport_factory=known.transport,
                **limits,
            )
        except paramiko.SSHException as error:
            is_login = "authentication" in str(error).lower() and "timeout" not in str(error)
            raise (PermissionError if is_login else ConnectionError)(
                str(error).rstrip(".")
            ) from None
        session = within(timeout, client.open_sftp)  # paramiko would wait for ever
        if channel := session.get_channel():
            channel.settimeout(timeout)
        yield _Files(session), f"/{path}"
