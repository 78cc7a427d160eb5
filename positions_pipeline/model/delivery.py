"""A delivery is the list of raw files or pages (parts) fetched from a feed for one day."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Part:
    """One file or HTTP page of a feed's delivery, exactly as it was received."""

    name: str
    content: bytes = field(repr=False)
    entity: str | None = None
    """The portfolio or benchmark that this file was requested for, if any."""
