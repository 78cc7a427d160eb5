"""Chooses the addresses for an alert, and sends it through Apprise within each service's limits."""

import hashlib
import re
from functools import cache, partial
from typing import Any

from positions_pipeline.background import within
from positions_pipeline.monitor.problems import Audience, Level, route_to
from positions_pipeline.settings import Settings

_SEND_SECONDS = 15
# Under the strictest common limit, PagerDuty's 1,024. A webhook's own limit cannot be known.
_SHORT_BYTES = 1000
_LONGEST_TITLE = 120
_SHORTENED = "Shortened. For all of it, run: positions watchdog"
# What Apprise's services call the key that ties an all-clear to its alert.
_INCIDENT_KEYS = ("dedup", "alias", "entity_id", "external_id", "thirdparty")
_PLAIN_ACTIONS = ("map", "trigger", "create", "new", "critical")


def configured(settings: Settings) -> dict[str, list[str]]:
    """Returns the configured alert URLs, keyed by route, with the urgent routes first.

    A route is a team and an alert level, such as "data/page".
    """
    return {
        route_to(audience, level): [
            each
            for url in getattr(getattr(settings.alerts, audience), level)
            for each in _one_for_each_recipient(url)
        ]
        for level in (Level.PAGE, Level.TICKET)
        for audience in Audience
    }


def addresses(settings: Settings, route: str) -> list[str]:
    """Returns the URLs to alert for a route, such as "data/page".

    If the route has no URL, the engineering team's URLs are used. If there are none of those
    either, an urgent alert (a page) goes to the URLs of any other route.
    """
    audience, level = route.split("/")
    own = configured(settings)
    nearest = {
        "page": [route, "engineering/page", f"{audience}/ticket", "engineering/ticket", *own],
        "ticket": [route, "engineering/ticket"],
    }
    return next((own[name] for name in nearest.get(level, []) if own[name]), [])


def fingerprint(url: str) -> str:
    """Returns a hash that identifies an alert URL in the run history. The URL itself is secret."""
    return hashlib.sha256(url.encode()).hexdigest()[:12]


def keeps_incidents(url: str) -> bool:
    """True if the URL's service keeps an incident open until it is told to resolve it.

    PagerDuty is such a service.
    """
    return _keeps_incidents(_service(url))


def webhook_server(url: str) -> tuple[str, int] | None:
    """Returns a plain webhook's host and port. Returns None for other kinds of alert URL, which may
    have a secret token in place of the host.
    """
    if not re.match("(json|xml|form)s?://", url, re.I):
        return None
    service = _service(url)
    return service.host.strip("[]"), service.port or (443 if service.secure else 80)


def send(url: str, title: str, body: str, key: str, *, is_all_clear: bool = False) -> bool:
    """Sends one message to one URL, and returns True if the service accepted it.

    An all-clear resolves the incident that was opened with the same `key`.
    """
    import apprise

    service = _service(url)
    # Apprise would give up on a slow answer after 4 seconds, though the message has been taken.
    service.socket_read_timeout = max(service.socket_read_timeout, _SEND_SECONDS + 1)
    service.overflow_mode = "truncate"  # in case escaping makes the text too long
    if _keeps_incidents(service) and service.action in _PLAIN_ACTIONS:
        service.action = "map"
        for name in _INCIDENT_KEYS:
            if hasattr(service, name) and (name == "entity_id" or not getattr(service, name)):
                setattr(service, name, f"positions-{key}")
    kind = apprise.NotifyType.SUCCESS if is_all_clear else apprise.NotifyType.FAILURE
    title = _cut(title, _LONGEST_TITLE)
    # The long text leaves room for escaping. The short one is sent if the long one is refused.
    short = min(service.body_maxlen, _SHORT_BYTES)
    rooms = (max(service.body_maxlen // 2, short), short)
    texts = dict.fromkeys(_fit(body, room - len(title.encode()) - 4) for room in rooms)
    notify = partial(
        # Declared as plain text, so that Apprise escapes it for a service that takes markup.
        apprise.Apprise(service).notify,
        title=title,
        notify_type=kind,
        body_format=apprise.NotifyFormat.TEXT,
    )
    try:
        return any(within(_SEND_SECONDS, partial(notify, text)) for text in texts)
    except TimeoutError:
        return False


@cache
def _one_for_each_recipient(url: str) -> list[str]:
    """Splits an e-mail URL into one URL per recipient. Any other URL is left as it is.

    Apprise reports an e-mail as failed if any recipient bounces, and a retry would go to them all.
    """
    if not re.match("mailtos?://", url, re.I) or len((service := _service(url)).targets) < 2:
        return [url]
    urls = []
    for recipient in list(service.targets):
        service.targets = [recipient]
        urls.append(service.url(privacy=False))
        service.cc, service.bcc = set(), set()  # only the first message is copied to cc and bcc
    return urls


def _service(url: str) -> Any:
    import apprise

    return apprise.Apprise.instantiate(url)


def _keeps_incidents(service: Any) -> bool:
    return "map" in service.template_args.get("action", {}).get("values", ())


def _fit(body: str, room: int) -> str:
    """Shortens an alert's text to `room` bytes.

    Keeps the first line, the first line that has a command, and then as many other lines as fit.
    """
    if len(body.encode()) <= room:
        return body
    room -= len(_SHORTENED)
    lines, longest = body.splitlines(), room * 2 // 3
    first_command = next((n for n, line in enumerate(lines) if _has_command(line)), 0)
    kept: dict[int, str] = {}
    for number in dict.fromkeys([0, first_command, *range(len(lines))]):
        line = _cut(lines[number], longest)
        room -= len(line.encode()) + 1
        if room < 0:
            break
        kept[number] = line
    return "\n".join([*(kept[number] for number in sorted(kept)), _SHORTENED])


def _has_command(line: str) -> bool:
    return ": positions " in " ".join(line.split())


def _cut(text: str, size: int) -> str:
    if len(text.encode()) <= size:
        return text
    start = text.encode()[: max(size - 3, 0)].decode(errors="ignore")
    return start.partition(": positions ")[0] + "..."  # half a command would not run
