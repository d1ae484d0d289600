"""Places in a log: the id of an entry, and how far a reader has come."""

from dataclasses import dataclass
from typing import NamedTuple, Self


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
        return self.milliseconds / 1000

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
