"""Fills `${NAME}` in the configuration from the environment, and notes which values are secret."""

import os
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from positions_pipeline.errors import UsageError
from positions_pipeline.redaction import keep_secret

_VARIABLE = re.compile(r"\$\{(\w+)\}")
# A variable under one of these keys is a secret whatever it holds; under others, inside a URL.
_SECRET_KEYS = {"headers", "alerts", "ping_url", "query"}
_SENSITIVE_NAME = re.compile("auth|token|key|secret|sig|pass|cookie", re.I)


def expand_variables(value: Any, place: tuple[str, ...] = ()) -> Any:
    """The parsed TOML, with its variables filled in."""
    if isinstance(value, dict):
        return {key: expand_variables(inner, (*place, key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [expand_variables(inner, place) for inner in value]
    if not isinstance(value, str):
        return value
    names = _VARIABLE.findall(value)
    for name in names:
        if not os.environ.get(name):
            raise UsageError(f"{'.'.join(place)}: set the environment variable {name}")
    text = _VARIABLE.sub(lambda found: os.environ[found[1]], value)
    if _SECRET_KEYS & set(place) or ("://" in text and place != ("store",)):
        for name in names:
            keep_secret(os.environ[name], f"${{{name}}}")
    _keep_credentials_secret(text, place)
    return text


def _keep_credentials_secret(text: str, place: tuple[str, ...]) -> None:
    """A server may echo a credential without the header or URL that it came in."""
    if "headers" in place and _SENSITIVE_NAME.search(place[-1]) and text.strip():
        keep_secret(text.split()[-1])
    if password := re.search(r"://[^/:]*:([^/]*)@", text):
        keep_secret(unquote(password[1]))
    if "://" in text:
        for name, value in parse_qsl(text.partition("?")[2]):
            if _SENSITIVE_NAME.search(name):
                keep_secret(value)
