"""Which partition a user belongs to, and what each partition's stream is called."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple


def partition_of(user: str, partitions: int) -> int:
    """The CRC-32 of the id's UTF-8, modulo `partitions`. Producers compute it: it never changes."""
    return zlib.crc32(user.encode(errors="surrogateescape")) % partitions


def of_partitions(messages: Sequence[Sequence[str]]) -> list[str]:
    """Each partition's messages in one list, saying whose they are if there are several."""
    if len(messages) == 1:
        return list(messages[0])
    return [f"partition {n}: {message}" for n, some in enumerate(messages) for message in some]


class Place(NamedTuple):
    """One partition of a namespace."""

    namespace: str
    partition: int = 0
    partitions: int = 1

    @property
    def stream(self) -> str:
        return f"{self.namespace}:events{self._suffix(':')}"

    @property
    def file(self) -> str:
        return f"{self.namespace}{self._suffix('@')}.sqlite3"

    def _suffix(self, separator: str) -> str:
        # With the count in it, a producer that hashes for a former count is noticed.
        return f"{separator}{self.partition}-of-{self.partitions}" if self.partitions > 1 else ""

    def holds(self, user: str) -> bool:
        return self.partitions == 1 or partition_of(user, self.partitions) == self.partition

    def fault(self, user: str | None) -> str | None:
        """Why a producer's event of `user`, or with None of an item, is refused here, if it is."""
        if user is None:
            # Answers go by the first partition's items, so here it would do nothing, unnoticed.
            first = self._replace(partition=0).stream
            return f"items belong to partition 0; send it to {first}" if self.partition else None
        if self.holds(user):
            return None
        right = self._replace(partition=partition_of(user, self.partitions))
        return f"its user belongs to partition {right.partition}; send it to {right.stream}"


class Placed:
    """What every kind of log knows of its place."""

    place: Place

    @property
    def partition(self) -> int:
        return self.place.partition

    @property
    def partitions(self) -> int:
        return self.place.partitions
