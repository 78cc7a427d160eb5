"""Masks secrets in text that is logged, stored or sent.

Mask a text before shortening it, or a secret that was cut in two may be missed.
"""

import html
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import AnyStr, NamedTuple
from urllib.parse import quote, quote_plus

# Shorter values are ports and flags, and replacing them would garble dates and numbers.
_SHORTEST_SECRET = 6
# A server may echo only part of a credential, so parts of these lengths are masked too. The minimum
# is higher for delivered data, where masking a chance match would do more harm.
_SHORTEST_PIECE_IN_TEXT, _SHORTEST_PIECE_IN_DATA = 10, 16
_URL = re.compile(r"(\b[a-z][a-z0-9+]*://)([^/\s]*@)?([^\s?]*)(\?[^\s'\")]*[^\s'\").,:])?", re.I)


class Secret(NamedTuple):
    stand_in: str
    spellings: set[str]
    is_credential: bool


_secrets: dict[str, Secret] = {}


def keep_secret(value: str, stand_in: str = "***", *, is_credential: bool = False) -> None:
    """Shows `stand_in` for `value` in messages. A credential is masked in pieces and replies."""
    if len(value) < _SHORTEST_SECRET:
        return
    in_json = json.dumps(value)[1:-1]
    spellings = {value, html.escape(value), in_json, in_json.replace("/", r"\/")}
    for escaped in (quote(value), quote(value, safe=""), quote_plus(value)):
        spellings |= {escaped, re.sub("%..", lambda code: code[0].lower(), escaped)}
    known = _secrets.get(value, Secret(stand_in, spellings, False))
    _secrets[value] = known._replace(is_credential=is_credential or known.is_credential)


def redact(text: str) -> str:
    """Returns the text with known secrets masked, and each URL's login and query string removed."""
    text = _URL.sub(r"\1\3", text)
    spans = []
    for secret in list(_secrets.values()):
        for each in secret.spellings:
            shortest = _SHORTEST_PIECE_IN_TEXT if secret.is_credential else len(each)
            spans += [(*span, secret.stand_in) for span in _find(text, each, shortest)]
    return _replace(text, spans)


def echoable_secrets(sent: str, spared: Collection[str]) -> list[Secret]:
    """Returns the credentials in the request text `sent`, which the server's reply may repeat.

    One is left out if it could also be real data: a short word or number, or a name in `spared`.
    """
    return [
        secret
        for value, secret in list(_secrets.items())
        if secret.is_credential
        and any(spelling in sent for spelling in secret.spellings)
        and value not in spared
        and not (len(value) < _SHORTEST_PIECE_IN_DATA and (value.isalpha() or value.isdigit()))
    ]


def redact_reply(content: bytes, codec: str, secrets: Iterable[Secret]) -> bytes:
    """Returns a server's reply with the given secrets masked and every other byte unchanged."""
    shortest = len(("x" * _SHORTEST_PIECE_IN_DATA).encode(codec))
    spans = [
        (*span, secret.stand_in.encode(codec))
        for secret in secrets
        for spelling in secret.spellings
        for span in _find(content, spelling.encode(codec, "replace"), shortest)
    ]
    return _replace(content, spans)


def _find(text: AnyStr, secret: AnyStr, shortest: int) -> Iterator[tuple[int, int]]:
    """Yields the span of each match of the secret, or of a piece at least `shortest` long."""
    # Every fragment that is long enough contains a whole block of half the minimum length, and
    # `find` can search for those blocks at C speed.
    block = len(secret) if len(secret) <= shortest else shortest // 2
    for offset in range(0, len(secret) - block + 1, block):
        at = -1
        while (at := text.find(secret[offset : offset + block], at + 1)) >= 0:
            origin, start, end = at - offset, at, at + block
            while start > max(origin, 0) and text[start - 1] == secret[start - 1 - origin]:
                start -= 1
            while end < min(origin + len(secret), len(text)) and text[end] == secret[end - origin]:
                end += 1
            if end - start >= min(shortest, len(secret)):
                yield start, end


def _replace(text: AnyStr, spans: Iterable[tuple[int, int, AnyStr]]) -> AnyStr:
    """Replaces each (start, end, replacement) span. Overlapping spans get a single replacement."""
    pieces: list[AnyStr] = []
    done = 0
    for start, end, stand_in in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            pieces += [text[done:start], stand_in]
        done = max(done, end)
    pieces.append(text[done:])
    return text[:0].join(pieces)
