"""Fills in `${NAME}` in the configuration from the environment, and registers secret values."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from positions_pipeline.errors import UsageError
from positions_pipeline.redaction import keep_secret

_VARIABLE = re.compile(r"\$\{(\w+)\}")
# Under these keys, every environment variable is a secret. Under other keys, a variable is a secret
# only if it is part of a URL.
_SECRET_KEYS = {"headers", "alerts", "ping_url", "query", "pgp_key", "pgp_passphrase"}
_CREDENTIAL_NAME = re.compile("auth|token|key|secret|sig|pass|pwd|cookie|credential|session", re.I)
_USER_AND_PASSWORD = re.compile(r"://([^/:]*):(?!\d+[/?])(\S*)@[^@/]*(?:/|$)")
# A shorter value typed directly into a URL may be ordinary data, as in ?sortKey=market_value.
_SHORTEST_WRITTEN_KEY = 16


def expand_variables(value: Any, place: tuple[str, ...] = ()) -> Any:
    """Returns the parsed TOML with each `${NAME}` replaced by that environment variable's value."""
    if isinstance(value, dict):
        return {key: expand_variables(inner, (*place, key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [expand_variables(inner, place) for inner in value]
    if not isinstance(value, str):
        return value
    variables = {name: os.environ.get(name, "") for name in _VARIABLE.findall(value)}
    for name, content in variables.items():
        if not content:
            raise UsageError(f"{'.'.join(place)}: set the environment variable {name}")
    text = _VARIABLE.sub(lambda found: variables[found[1]], value)
    if _SECRET_KEYS & set(place) or ("://" in text and place != ("store",)):
        for name, content in variables.items():
            is_credential = bool(_CREDENTIAL_NAME.search(name)) and "://" not in content
            keep_secret(content, f"${{{name}}}", is_credential=is_credential)
    for credential in _credentials(text, place):
        keep_secret(credential, is_credential=True)
    for name, parameter in re.findall(r"[?&]([^=&]+)=([^&#]+)", text) if "://" in text else ():
        if _CREDENTIAL_NAME.search(name):
            is_credential = len(parameter) >= _SHORTEST_WRITTEN_KEY or parameter not in value
            keep_secret(unquote(parameter), is_credential=is_credential)
    return text


def _credentials(text: str, place: tuple[str, ...]) -> Iterator[str]:
    """Yields the bare tokens, cookies and passwords in a header value or a URL.

    They are masked separately because a server may echo one without the text around it.
    """
    if "headers" in place and _CREDENTIAL_NAME.search(place[-1]):
        if "cookie" in place[-1].lower():
            yield from (cookie.partition("=")[2].strip('" ') for cookie in text.split(";"))
        else:
            yield from text.split()[-1:]  # without the "Bearer" before it
    if login := _USER_AND_PASSWORD.search(text):
        yield unquote(login[2])
        yield b64encode(unquote(f"{login[1]}:{login[2]}").encode()).decode()
