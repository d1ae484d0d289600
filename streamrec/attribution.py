"""The id by which events name the list that led to them, and the windows in which they count.

An id holds the names of the pipeline and of any experiment, so a query has nothing to write down.
"""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote
from zlib import crc32

DAY = 86_400
REPORT_DAYS = 30
"""The report covers so many days in UTC, up to that of the newest event. Older impressions go."""
ATTRIBUTION_SECONDS = 7 * DAY
"""A purchase that names no list counts for the user's last click on the item within this time."""


class Origin(NamedTuple):
    """Who answered. `experiment` is empty outside one."""

    pipeline: str
    experiment: str = ""


@lru_cache(maxsize=1024)
def list_id(pipeline: str, experiment: str = "", is_control: bool = False) -> str:
    """Safe in a URL. The checksum keeps an id that was cut short from naming another pipeline."""
    names = ":".join(quote(name, safe="") for name in (pipeline, experiment))
    names += ":control" if is_control else ""
    return f"{names}:{crc32(names.encode()):08x}"


def origin_of(id: str) -> Origin | None:
    """None for anything but an id that `list_id` gives."""
    parts = id.split(":")
    if len(parts) < 3:
        return None
    origin = Origin(unquote(parts[0]), unquote(parts[1]))
    return origin if list_id(*origin, names_a_control(id)) == id else None


def names_a_control(id: str) -> bool:
    """Whether a valid id is of its experiment's control, which no setting says once that ends."""
    return id.count(":") == 3


def report_start(newest: float) -> float:
    return (newest // DAY - REPORT_DAYS + 1) * DAY
