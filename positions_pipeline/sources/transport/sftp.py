"""Connects to SFTP sources through fsspec, adding host key checks, timeouts and clean-up."""

import io
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from getpass import getuser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from positions_pipeline.background import within
from positions_pipeline.errors import SourceRefusedError
from positions_pipeline.settings.feeds import Feed

try:
    import paramiko
    from fsspec.implementations.sftp import SFTPFileSystem
except ImportError:
    raise ImportError('it needs the extra: pip install ".[sftp]"') from None


_KEY_FILES = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")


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
    """Opens an SFTP connection, and yields its fsspec filesystem and the URL's path."""
    server, _, path = url.partition("://")[2].partition("/")
    address, timeout = urlsplit(f"//{server}"), feed.timeout_seconds
    host, port = address.hostname or "", address.port or 22
    with closing(paramiko.Transport(socket.create_connection((host, port), timeout))) as transport:
        transport.banner_timeout = transport.auth_timeout = timeout
        shake_hands(transport, feed, host if port == 22 else f"[{host}]:{port}")
        _log_in(transport, unquote(address.username or getuser()), unquote(address.password or ""))
        session = within(timeout, transport.open_sftp_client)  # paramiko would wait for ever
        assert session
        if channel := session.get_channel():
            channel.settimeout(timeout)
        yield _Files(session), f"/{path}"


def _log_in(transport: paramiko.Transport, user: str, password: str) -> None:
    """Tries the password, and then the user's keys. A server may want both, in either order."""

    def is_accepted(method: Callable[[str, Any], object], credential: object) -> bool:
        try:
            method(user, credential)
        except paramiko.AuthenticationException as error:
            if not transport.is_active() or "timeout" in str(error):
                raise ConnectionError("the connection was lost in the login") from None
            return False
        return True

    is_password_taken = bool(password) and is_accepted(transport.auth_password, password)
    if transport.is_authenticated():
        return
    locked: list[str] = []
    with closing(paramiko.Agent()) as agent:
        keys = [*agent.get_keys(), *_key_files(locked)]
        is_key_taken = any(is_accepted(transport.auth_publickey, key) for key in keys)
    if is_key_taken and password and not (is_password_taken or transport.is_authenticated()):
        is_accepted(transport.auth_password, password)
    if not transport.is_authenticated():
        wants = "the server wants both a key and a password"
        notes = [f"; {name} has a passphrase, so add it to the SSH agent" for name in locked]
        start = wants if is_key_taken or is_password_taken else "authentication failed"
        raise PermissionError(start + "".join(notes))


def _key_files(locked: list[str]) -> Iterator[paramiko.PKey]:
    """Yields the keys in ~/.ssh, and adds to `locked` the names of those that cannot be opened."""
    for name in _KEY_FILES:
        try:
            yield paramiko.PKey.from_path(Path(name).expanduser())
        except OSError:
            continue
        except (TypeError, ValueError, paramiko.SSHException):
            locked.append(name)


def shake_hands(transport: paramiko.Transport, feed: Feed, server: str) -> None:
    """Starts the session, and refuses a server whose key is not trusted."""
    listed = list(_known_hosts(server))
    revoked = {key.split()[1] for marker, key in listed if marker == "@revoked"}
    # A key is written as its type and its base64 text, or as its fingerprint.
    trusted = " ".join(feed.host_key or [key for marker, key in listed if not marker]).split()
    # A server has keys of several types, so ask first for the types that are trusted.
    security = transport.get_security_options()
    listed_as = {
        name: "ssh-rsa" if name.startswith("rsa-") else name for name in security.key_types
    }
    security.key_types = sorted(listed_as, key=lambda name: listed_as[name] not in trusted)
    transport.start_client(timeout=feed.timeout_seconds)
    key = transport.get_remote_server_key()
    digits = key.get_base64()
    if digits in revoked or not (digits in trusted or key.fingerprint in trusted):
        state = "is not the one that is known for it" if trusted else "is not known"
        raise SourceRefusedError(
            f"{feed.name}: the host key of {server} {state}, so no password was sent. "
            f"If the vendor confirms the fingerprint {key.fingerprint}, add this to the feed: "
            f'host_key = "{key.get_name()} {digits}"'
        )


def _known_hosts(server: str) -> Iterator[tuple[str | None, str]]:
    """Yields each line's marker and key, as paramiko supports neither markers nor wildcards."""
    for path in (Path(name).expanduser() for name in _KNOWN_HOSTS):
        for line in path.read_text(errors="replace").splitlines() if path.is_file() else []:
            words = line.split()
            marker = words.pop(0) if words and words[0].startswith("@") else None
            if len(words) >= 3 and not words[0].startswith("#") and _names(words[0], server):
                yield marker, " ".join(words[1:3])


def _names(patterns: str, server: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return paramiko.HostKeys.hash_host(server, patterns) == patterns
        except (ValueError, AssertionError):  # a damaged line, which OpenSSH skips too
            return False
    each = patterns.lower().replace("[", "[[]").split(",")
    fitting = [pattern for pattern in each if fnmatchcase(server, pattern.removeprefix("!"))]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)
