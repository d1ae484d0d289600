"""Places in a log: the id of an entry, and how far a reader has come."""

from dataclasses import dataclass
from typing import NamedTuple, Self

# As milliseconds this is the year 5138, and as microseconds 1973.
FINER_UNITS_FROM = 10**14


class EntryId(NamedTuple):
    """Orders entries, and says when each arrived."""

    milliseconds: int
    sequence: int

    @classmethod
    def parse(cls, text: bytes) -> Self:
        milliseconds, sequence = text.split(b"-")
        return cls(int(milliseconds), int(sequence))

    @property
    def time(self) -> float:
        """When the entry arrived, in seconds."""
        if self.milliseconds < FINER_UNITS_FROM:
            return self.milliseconds / 1000
        # A producer chose an id in micro- or nanoseconds, and Redis only counts on from there.
        per_second = 10**6 if self.milliseconds < 1000 * FINER_UNITS_FROM else 10**9
        return self.milliseconds / per_second + min(self.sequence, 10**10) / 10**6

    @property
    def latest_time(self) -> float:
        """The latest that it can have arrived, against which its events' timestamps are checked."""
        return min(self.milliseconds, FINER_UNITS_FROM * 0.99) / 1000

    def __str__(self) -> str:
        return f"{self.milliseconds}-{self.sequence}"


START = EntryId(0, 0)


@dataclass(frozen=True, slots=True)
class Position:
    """How far a reader has come."""

    identity: str | None = None
    entry: EntryId = START
    count: int = 0
    """How many entries were ever added up to `entry`. Ids alone would not show a gap."""
