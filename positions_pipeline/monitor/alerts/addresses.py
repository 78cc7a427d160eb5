"""Chooses the addresses for an alert, and sends it through Apprise within each service's limits."""

import hashlib
import re
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, partial
from itertools import chain, product
from typing import Any

from positions_pipeline.background import within
from positions_pipeline.settings import Settings

ALL_CLEAR = "This is resolved; there is nothing to do."
_SEND_SECONDS = 15
# Under the strictest common limit, PagerDuty's 1,024. A webhook's own limit cannot be known.
_SHORT_BYTES = 1000
_LONGEST_TITLE = 120
_SHORTENED = "Shortened. For all of it, run: positions watchdog"
# What Apprise's services call the key that ties an all-clear to its alert.
_INCIDENT_KEYS = ("dedup", "alias", "entity_id", "external_id", "thirdparty")
_PLAIN_ACTIONS = ("map", "trigger", "create", "new", "critical")


class Audience(StrEnum):
    ENGINEERING = "engineering"
    DATA = "data"


class Level(StrEnum):
    PAGE = "page"
    TICKET = "ticket"
    BOARD = "board"
    NONE = "none"
    """This level opens no incident, but keeps an open one from clearing."""


@dataclass(frozen=True)
class Address:
    """An Apprise URL, or one of an e-mail URL's recipients. The URL is a secret."""

    url: str = field(repr=False)
    recipient: int | None = None

    @property
    def fingerprint(self) -> str:
        """A hash that stands for the address in the run history."""
        return hashlib.sha256(f"{self.url}{self.recipient or ''}".encode()).hexdigest()[:12]

    @property
    def keeps_incidents(self) -> bool:
        """True for a service such as PagerDuty, where an incident is open until it is resolved."""
        return "map" in self.service().template_args.get("action", {}).get("values", ())

    def service(self) -> Any:
        import apprise

        # Always from the URL as it was written: the one that Apprise writes back loses details.
        service: Any = apprise.Apprise.instantiate(self.url)
        if self.recipient is not None:
            service.targets = [service.targets[self.recipient]]
        if self.recipient:  # only the first recipient's message is copied to cc and bcc
            service.cc, service.bcc = set(), set()
        return service

    def send(self, title: str, body: str, key: str, *, is_all_clear: bool = False) -> bool:
        """True if the service took it. An all-clear resolves the incident of the same `key`."""
        import apprise

        service = self.service()
        # Apprise would give up on a slow answer after 4 seconds, though the message has been taken.
        service.socket_read_timeout = max(service.socket_read_timeout, _SEND_SECONDS + 1)
        service.overflow_mode = "truncate"  # in case escaping makes the text too long
        if self.keeps_incidents and service.action in _PLAIN_ACTIONS:
            service.action = "map"
            for name in _INCIDENT_KEYS:
                if hasattr(service, name) and (name == "entity_id" or not getattr(service, name)):
                    setattr(service, name, f"positions-{key}")
        title = _cut(title, _LONGEST_TITLE)
        # The long text leaves room for escaping. The short one is sent if the long one is refused.
        short = min(service.body_maxlen, _SHORT_BYTES)
        rooms = (max(service.body_maxlen // 2, short), short)
        texts = dict.fromkeys(_fit(body, room - len(title.encode()) - 4) for room in rooms)
        notify = partial(
            apprise.Apprise(service).notify,
            title=title,
            notify_type=apprise.NotifyType.SUCCESS if is_all_clear else apprise.NotifyType.FAILURE,
            body_format=apprise.NotifyFormat.TEXT,  # so that it is escaped where markup is taken
        )
        try:
            return any(within(_SEND_SECONDS, partial(notify, text)) for text in texts)
        except TimeoutError:
            return False


def configured(settings: Settings) -> dict[str, list[Address]]:
    """Returns the addresses by route, the urgent routes first. A route is such as "data/page"."""
    found = {}
    for level, audience in product((Level.PAGE, Level.TICKET), Audience):
        urls = getattr(getattr(settings.alerts, audience), level)
        found[f"{audience}/{level}"] = [*chain(*map(_one_for_each_recipient, urls))]
    return found


def everyone(settings: Settings) -> list[Address]:
    return list(dict.fromkeys(each for own in configured(settings).values() for each in own))


def addresses(settings: Settings, route: str) -> list[Address]:
    """Returns a route's addresses, or else engineering's. A page goes to any that there are."""
    audience, level = route.split("/")
    own = configured(settings)
    nearest = {
        "page": [route, "engineering/page", f"{audience}/ticket", "engineering/ticket", *own],
        "ticket": [route, "engineering/ticket"],
    }
    return next((own[name] for name in nearest.get(level, []) if own[name]), [])


@cache
def _one_for_each_recipient(url: str) -> list[Address]:
    """Apprise reports an e-mail as failed if any recipient bounces, and a retry would go to all."""
    count = len(Address(url).service().targets) if re.match("mailtos?://", url, re.I) else 1
    return [Address(url, number) for number in range(count)] if count > 1 else [Address(url)]


def _fit(body: str, room: int) -> str:
    """Shortens a text to `room` bytes. Its first line and its first command are kept first."""
    if len(body.encode()) <= room:
        return body
    room -= len(_SHORTENED)
    lines, longest = body.splitlines(), room * 2 // 3
    commands = (n for n, line in enumerate(lines) if re.search(r":\s+positions ", line))
    kept: dict[int, str] = {}
    for number in dict.fromkeys([0, next(commands, 0), *range(len(lines))]):
        line = _cut(lines[number], longest)
        room -= len(line.encode()) + 1
        if room < 0:
            break
        kept[number] = line
    return "\n".join([*(kept[number] for number in sorted(kept)), _SHORTENED])


def _cut(text: str, size: int) -> str:
    if len(text.encode()) <= size:
        return text
    start = text.encode()[: max(size - 3, 0)].decode(errors="ignore")
    return start.partition(": positions ")[0] + "..."  # half a command would not run
