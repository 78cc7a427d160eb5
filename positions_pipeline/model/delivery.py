"""What a source hands over and the store keeps: a delivery is a list of parts."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Part:
    """One file or page, byte for byte."""

    name: str
    content: bytes = field(repr=False)
    entity: str | None = None
    """The portfolio or benchmark that it was fetched for."""
