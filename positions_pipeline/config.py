"""Loads the configuration file, resolving environment variables, presets and relative paths."""

import glob
import os
import re
import tomllib
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from positions_pipeline.demo import built_in_configuration
from positions_pipeline.environment import expand_variables
from positions_pipeline.errors import UsageError
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.settings import Settings
from positions_pipeline.settings.feeds import PGP_KEY_NAME, Feed
from positions_pipeline.settings.kinds import BOND_TERMS, Kind
from positions_pipeline.settings.sections import Alerts, Channels

CONFIG_VARIABLE = "POSITIONS_CONFIG"


def load_settings(file: str | Path | None = None) -> Settings:
    """Loads the settings from `file`, or else from the file that POSITIONS_CONFIG names.

    With neither, returns the settings of the built-in demo.
    """
    file = file or os.environ.get(CONFIG_VARIABLE)
    if not file:
        return built_in_settings()
    path = Path(file).expanduser().absolute()
    try:
        return _validate(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
    except OSError as error:
        advice = f" Check {CONFIG_VARIABLE}." if file == os.environ.get(CONFIG_VARIABLE) else ""
        raise UsageError(f"{path}: {error.strerror}.{advice}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, UsageError) as error:
        is_repeated = re.search("overwrite a value|declare .* twice", str(error))
        advice = ". A key is there twice. Two feeds of one kind both need [[double brackets]]."
        raise UsageError(f"{path}: {error}{advice if is_repeated else ''}") from None


def alerts_alone() -> Settings:
    """Reads only the alert addresses from a configuration file that cannot be loaded.

    Returns them with default settings, so that the watchdog can report the broken file.
    """
    path, alerts = Path(os.environ.get(CONFIG_VARIABLE, "")).expanduser().absolute(), {}
    with suppress(OSError, ValueError):
        text = path.read_text(encoding="utf-8-sig")
        try:
            written = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            written = tomllib.loads("".join(re.findall(r"(?ms)^\[alerts.*?(?=^\[|\Z)", text)))
        for audience, channels in written.get("alerts", {}).items():
            with suppress(UsageError, ValidationError):
                alerts[audience] = Channels.model_validate(expand_variables(channels, ("alerts",)))
    alerts_only = Alerts().model_copy(update=alerts)
    return built_in_settings().model_copy(update={"file": path, "alerts": alerts_only})


def built_in_settings(**keys: Any) -> Settings:
    return _validate(built_in_configuration(utc_now().date()) | keys, None)


def build_feed(kind: str, keys: dict[str, Any]) -> Feed:
    try:
        return Feed.model_validate(_with_preset(kind, keys))
    except ValidationError as error:
        raise UsageError(_explain(error, {})) from None


@cache
def presets(file: str = "presets.toml") -> dict[str, dict[str, Any]]:
    return tomllib.loads(files(__package__).joinpath(file).read_text(encoding="utf-8"))


def _validate(raw: dict[str, Any], file: Path | None) -> Settings:
    folder = file.parent if file else Path.cwd()
    keys = expand_variables(raw)
    _refuse_reserved(keys, ["file", "is_store_named"], "")
    keys["is_store_named"] = "store" in keys
    keys["store"] = store = _locate(str(keys.get("store", "store")), folder)
    if "facts" not in keys and "://" in store:
        raise UsageError("a remote `store` needs `facts`, the URL of a run history database")
    keys["facts"] = _database_url(str(keys.get("facts", f"sqlite:///{store}/history.db")), folder)
    needed = {"needed_by_holdings": _needed_by(_tables("positions", keys.get("positions", [])))}
    for kind in Kind:
        if kind in keys:
            keys[kind] = [
                _locate_source(_with_preset(kind, feed), folder)
                | (needed if kind in (Kind.TRANSACTIONS, Kind.SECURITIES) else {})
                for feed in _tables(kind, keys[kind])
            ]
    try:
        settings = Settings.model_validate({**keys, "file": file})
    except ValidationError as error:
        raise UsageError(_explain(error, raw)) from None
    if settings.checks:
        # Imported late because the checks import Polars, which `status` does not otherwise need.
        from positions_pipeline.checks import validate

        validate(settings)
    return settings


def _tables(kind: str, written: Any) -> list[dict[str, Any]]:
    """Returns a list of feed tables, whether the TOML has one `[positions]` or `[[positions]]`."""
    tables = written if isinstance(written, list) else [written]
    if not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{kind}: write a table, [{kind}], with a `source`")
    return tables


def _needed_by(positions: list[dict[str, Any]]) -> list[str]:
    """Returns the columns of other feeds that these positions feeds' settings rely on."""
    is_settled = any(feed.get("cash_basis") == "settled" for feed in positions)
    has_bonds = any("accrued_in_value" in feed for feed in positions)
    return [*(["settle_date"] if is_settled else []), *(BOND_TERMS if has_bonds else [])]


def _with_preset(kind: str, keys: dict[str, Any]) -> dict[str, Any]:
    _refuse_reserved(keys, ["kind", "preset_columns", "needed_by_holdings"], f"{kind}.")
    keys = {"name": str(kind), "kind": kind, **keys}
    if "preset" not in keys:
        preset = presets("xml_layouts.toml").get(str(keys.get("records")))
        if preset is None:
            return keys
    elif (preset := presets().get(str(keys["preset"]).lower())) is None:
        raise UsageError(f"{kind}.preset: {keys['preset']!r} is not one of {', '.join(presets())}")
    return {**preset, "columns": {}, **keys, "preset_columns": preset["columns"]}


def _refuse_reserved(keys: dict[str, Any], reserved: list[str], prefix: str) -> None:
    for key in reserved:
        if key in keys:
            raise UsageError(f"{prefix}{key}: unknown key")


def _locate(location: str, folder: Path) -> str:
    location = location.removeprefix("file://")
    return location.rstrip("/") if "://" in location else str(folder / Path(location).expanduser())


def _locate_source(feed: dict[str, Any], folder: Path) -> dict[str, Any]:
    source, key = feed.get("source"), feed.get("pgp_key")
    if isinstance(key, str) and "-----BEGIN" not in key and not PGP_KEY_NAME.fullmatch(key):
        feed = {**feed, "pgp_key": _locate(key, folder)}
    if not isinstance(source, str):
        return feed
    if feed.get("query"):
        return {**feed, "source": _database_url(source, folder)}
    if "://" in source:
        return feed
    return {**feed, "source": _locate(source, Path(glob.escape(str(folder))))}


def _database_url(url: str, folder: Path) -> str:
    if url.startswith("sqlite:///"):
        return f"sqlite:///{folder / url.removeprefix('sqlite:///')}"
    # SQLAlchemy 2.1 defaults to psycopg 3, and dagster-postgres installs psycopg2. Both read the
    # same URLs.
    return re.sub(r"^postgres(ql)?(\+psycopg)?://", "postgresql+psycopg2://", url)


def _explain(error: ValidationError, written: dict[str, Any]) -> str:
    wording = {"extra_forbidden": "unknown key", "missing": "this key is required"}
    lines = []
    for fault in error.errors():
        path = list(fault["loc"])
        if path[1:2] == [0] and isinstance(written.get(str(path[0])), dict):
            del path[1]  # a single feed has no number in the file
        place = ".".join(map(str, path))
        said = wording.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        lines.append(f"{place}: {said}" if place else said)
    return "; ".join(lines)
