"""The replies of the routes that let a client do without a store of its own."""

from dataclasses import dataclass
from typing import Any

CATALOG = "catalog"
"""The `part` of a dump that holds the catalog."""


@dataclass(slots=True)
class LogSettings:
    store: str
    """Where the log is. It never holds a password."""
    namespace: str
    recorded: dict[str, Any]
    """The settings that the log records, such as `scale` and `event_types`."""


@dataclass(slots=True)
class Appended:
    accepted: int


@dataclass(slots=True)
class DumpPart:
    frames: list[str]
    """Packed entries, as the log holds them."""
    next: str | None
    """Give it as `part` to get the next one. None after the last."""
