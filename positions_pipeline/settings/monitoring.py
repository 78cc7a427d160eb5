"""Settings for alert addresses and for monitoring. docs/alerts.md explains the keys."""

import datetime as dt
import re
from functools import partial

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from positions_pipeline.caching import remembered
from positions_pipeline.settings.section import Section, Texts


class Channels(Section):
    page: Texts = Field(default=[], repr=False)
    ticket: Texts = Field(default=[], repr=False)

    @field_validator("page", "ticket")
    @classmethod
    def _apprise_takes_them(cls, addresses: list[str]) -> list[str]:
        for number, address in enumerate(addresses, 1):
            # Cached, because Apprise takes a second to load and would slow every command.
            if not remembered("apprise", address, partial(_is_usable, address)):
                scheme = re.match(r"[\w+]{1,20}://", address)
                raise ValueError(
                    f"address {number} ({scheme[0] if scheme else 'no scheme'}) is not one that "
                    "Apprise can use. Check its scheme and keys: https://appriseit.com/services/"
                )
        return addresses


def _is_usable(address: str) -> bool:
    import apprise

    service = apprise.Apprise.instantiate(address)
    return service is not None and bool(service.enabled)


class Alerts(Section):
    engineering: Channels = Channels()
    data: Channels = Channels()


class Monitor(Section):
    tick_seconds: PositiveInt = 30
    watch_from: dt.date = dt.date.min
    catch_up_days: NonNegativeInt = 30
    correction_days: NonNegativeInt = 10
    max_launches: PositiveInt = 24
    heartbeat_minutes: PositiveFloat = 10
    queued_minutes: PositiveFloat = 30
    hung_minutes: PositiveFloat = 60
    ping_url: str | None = Field(default=None, repr=False)

    @field_validator("ping_url")
    @classmethod
    def _can_be_called(cls, url: str | None) -> str | None:
        if url and not re.match(r"https?://[^/]", url, re.I):
            raise ValueError("write an http:// or https:// URL")
        return url
