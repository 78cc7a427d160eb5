"""Alerts the engineering team when monitoring itself fails, and again when it recovers.

Monitoring here means the watchdog and the overdue sensor. These alerts are sent directly and are
not queued in the run history, which may be what has failed. A local file records which addresses
have been alerted. If that file cannot be written, the alert repeats on every round.
"""

import datetime as dt
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import sqlalchemy as sa
from platformdirs import user_state_path

from positions_pipeline.errors import PipelineError
from positions_pipeline.monitor.addresses import addresses, configured, fingerprint, send
from positions_pipeline.monitor.problems import ALL_CLEAR, Audience, Level, route_to
from positions_pipeline.monitor.store_probe import store_fault
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.store.database import utc_now
from positions_pipeline.store.folder import Folder

_REMINDER = dt.timedelta(hours=1)


class OutageError(PipelineError):
    """Raised when the watchdog or the overdue sensor fails, after trying to page engineering."""


@dataclass
class _Outage:
    title: str
    key: str
    told: dict[str, str] = field(default_factory=dict)
    """When each address was last paged, as an ISO time, by the hash of the address."""


@contextmanager
def paging_on_failure(settings: Settings, monitor: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        title, cause = _diagnose(settings, error)
        said = f"The {monitor} cannot finish its round, so it raises no other alert. {cause}"
        page(settings, monitor, title, said)
        raise OutageError(f"{title}. {said}") from None
    _clear(settings, monitor)


def _diagnose(settings: Settings, error: Exception) -> tuple[str, str]:
    cause = getattr(error, "orig", error)
    said = redact(f"{type(cause).__name__}: {str(cause).strip()}")
    if isinstance(error, sa.exc.DBAPIError):
        return "The run history is out of reach", said
    with suppress(PipelineError):
        if fault := store_fault(Folder(settings.store)):
            return "The store is out of reach", fault
    return "The monitoring has failed", said


def page(settings: Settings, monitor: str, title: str, said: str) -> None:
    now = utc_now()
    outage = _recall(settings, monitor) or _Outage(title, f"outage-{now:%Y%m%dT%H%M%S%f}")

    def tell(url: str) -> bool:
        last = outage.told.get(fingerprint(url))
        if last and now - dt.datetime.fromisoformat(last) < _REMINDER:
            return True
        if is_sent := send(url, title, f"{said}\nRun: positions doctor", outage.key):
            outage.told[fingerprint(url)] = now.isoformat()
        return is_sent

    own = addresses(settings, route_to(Audience.ENGINEERING, Level.PAGE))
    if not sum(map(tell, own)):
        any(tell(url) for url in _everyone(settings) if url not in own)
    _note(settings, monitor, outage)


def _clear(settings: Settings, monitor: str) -> None:
    if not (outage := _recall(settings, monitor)):
        return
    title, body = f"Cleared: {outage.title}", ALL_CLEAR
    outage.told = {
        fingerprint(url): outage.told[fingerprint(url)]
        for url in _everyone(settings)
        if fingerprint(url) in outage.told
        and not send(url, title, body, outage.key, is_all_clear=True)
    }
    _note(settings, monitor, outage)


def _everyone(settings: Settings) -> list[str]:
    return list(dict.fromkeys(url for urls in configured(settings).values() for url in urls))


def _recall(settings: Settings, monitor: str) -> _Outage | None:
    # Opened for writing too: a read-only file could not be removed, and would mute the next outage.
    with suppress(OSError, ValueError, TypeError), _file(settings, monitor).open("r+") as note:
        return _Outage(**json.load(note))
    return None


def _note(settings: Settings, monitor: str, outage: _Outage) -> None:
    file = _file(settings, monitor)
    with suppress(OSError):
        if outage.told:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(asdict(outage)))
        else:
            file.unlink(missing_ok=True)


def _file(settings: Settings, monitor: str) -> Path:
    pipeline = hashlib.sha256(str(settings.file or settings.store).encode()).hexdigest()[:16]
    return user_state_path("positions_pipeline") / f"outage-{monitor}-{pipeline}.json"
