"""Keeps secrets out of every message that is logged, stored or sent."""

import re
from urllib.parse import quote, quote_plus

# Shorter values are ports and flags, and replacing them would garble dates and numbers.
_SHORTEST_SECRET = 6
_URL = re.compile(r"(\b[a-z][a-z0-9+]*://)([^/\s]*@)?([^\s?]*)(\?[^\s'\")]*[^\s'\").,:])?", re.I)
_stand_ins: dict[str, str] = {}


def keep_secret(value: str, stand_in: str = "***") -> None:
    if len(value) >= _SHORTEST_SECRET:
        for spelling in (value, quote(value, safe=""), quote_plus(value)):
            _stand_ins.setdefault(spelling, stand_in)


def redact(text: str) -> str:
    """Drop each URL's credentials and query, and replace every known secret."""
    text = _URL.sub(r"\1\3", text)
    for secret in sorted(_stand_ins, key=len, reverse=True):
        text = text.replace(secret, _stand_ins[secret])
    return text
