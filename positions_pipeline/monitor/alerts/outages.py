"""Pages engineering when the watchdog or the overdue sensor fails, and again when it recovers.

These alerts are not queued in the run history, which may be what has failed. A local file records
who has been paged. If it cannot be written, the page repeats on every round.
"""

import datetime as dt
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from platformdirs import user_state_path
from pydantic import BaseModel

from positions_pipeline.errors import PipelineError
from positions_pipeline.model.calendar import utc_now
from positions_pipeline.monitor.alerts.addresses import ALL_CLEAR, addresses, everyone
from positions_pipeline.monitor.alerts.infrastructure import store_fault
from positions_pipeline.redaction import redact
from positions_pipeline.settings import Settings
from positions_pipeline.store.folder import Folder

_REMINDER = dt.timedelta(hours=1)


class OutageError(PipelineError):
    """Raised when the watchdog or the overdue sensor fails, after trying to page engineering."""


class _Outage(BaseModel):
    title: str
    key: str
    told: dict[str, dt.datetime] = {}
    """When each address was last paged, by its fingerprint."""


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
    now, file = utc_now(), _file(settings, monitor)
    outage = _recall(file) or _Outage(title=title, key=f"outage-{now:%Y%m%dT%H%M%S%f}")
    own, is_heard = addresses(settings, "engineering/page"), False
    for address in dict.fromkeys([*own, *everyone(settings)]):
        if is_heard and address not in own:
            break
        if (last := outage.told.get(address.fingerprint)) and now - last < _REMINDER:
            is_heard = True
        elif address.send(title, f"{said}\nRun: positions doctor", outage.key):
            outage.told[address.fingerprint], is_heard = now, True
    _note(file, outage)


def _clear(settings: Settings, monitor: str) -> None:
    if outage := _recall(file := _file(settings, monitor)):
        title, told = f"Cleared: {outage.title}", outage.told
        paged = [each for each in everyone(settings) if each.fingerprint in told]
        left = [a for a in paged if not a.send(title, ALL_CLEAR, outage.key, is_all_clear=True)]
        outage.told = {each.fingerprint: told[each.fingerprint] for each in left}
        _note(file, outage)


def _recall(file: Path) -> _Outage | None:
    # Opened for writing too: a read-only file could not be removed, and would mute the next outage.
    with suppress(OSError, ValueError), file.open("r+") as note:
        return _Outage.model_validate_json(note.read())
    return None


def _note(file: Path, outage: _Outage) -> None:
    with suppress(OSError):
        if outage.told:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(outage.model_dump_json())
        else:
            file.unlink(missing_ok=True)


def _file(settings: Settings, monitor: str) -> Path:
    pipeline = hashlib.sha256(str(settings.file or settings.store).encode()).hexdigest()[:16]
    return user_state_path("positions_pipeline") / f"outage-{monitor}-{pipeline}.json"
